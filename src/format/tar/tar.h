/* The headers of a tar archive: ustar, with the long names and sizes of pax and GNU. */
#pragma once

#include "format/error.h"

#include <stdint.h>

enum { TM_TAR_BLOCK = 512, TM_MAX_TAR_EXTENSION = 64 << 10 };

typedef enum {
    TM_TAR_END,
    TM_TAR_FILE,
    TM_TAR_SPARSE,
    TM_TAR_EXTENSION, /* its content tells of the next member */
    TM_TAR_OTHER,
} TmTarKind;

/* Start with an empty `name`, and empty it again after each member that is no extension. */
typedef struct {
    GString *name;
    TmTarKind kind;
    uint64_t size;
    char type;
    bool extended_size;
    bool sparse;
} TmTarMember;

bool tm_tar_recognise(const char *block, uint64_t file_size);

bool tm_tar_parse(const char *block, TmTarMember *member, GError **error);

/* Takes the content of an extension, which a NUL follows. */
bool tm_tar_extend(const char *text, TmTarMember *member, GError **error);
