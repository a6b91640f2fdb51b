/* What a name tells of a file or a folder near some weights. docs/companions.md lists the names. */
#pragma once

#include <stdbool.h>

typedef enum {
    TM_FILE_NEEDED,  /* loaders read it */
    TM_FILE_CARD,    /* it tells people of the model */
    TM_FILE_WEIGHTS, /* weights or their index, as loaders name them */
    TM_FILE_TEXT,    /* other JSON, YAML, text, Python or a vocabulary */
    TM_FILE_OTHER,   /* anything else; and dot files, a trainer's state and logs, and what sounds secret */
} TmFileKind;

TmFileKind tm_file_kind(const char *name);

/* Whether a folder holds no part of a model: it is hidden, or has an export, logs or programs. */
bool tm_is_foreign_folder(const char *name);
