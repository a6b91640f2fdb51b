/* What the user has asked of opening a source. */
#pragma once

#include <stdbool.h>

typedef struct TmSelection TmSelection;
typedef struct TmComputing TmComputing;

typedef enum {
    TM_FOR_READING,
    TM_FOR_FILE,    /* as an output */
    TM_FOR_FOLDER,  /* likewise */
    TM_FOR_ITSELF,  /* it is its own output, so only its SafeTensors files count */
    TM_FOR_ADAPTER, /* a folder stands for the adapter in it */
    TM_FOR_FILES,   /* each file is what it seems, as in an output and in the work folders of 0.2.0 */
} TmPurpose;

typedef struct {
    bool salvage;
    bool dequantize;
    char **metadata;        /* globs for the strings of a pickle that become metadata, or NULL */
    TmSelection *selection; /* what that leaves out need not be readable; or NULL. The caller applies it */
    char *unwrap;           /* a key, "auto" or "none"; or NULL for what the purpose implies */
    TmComputing *computing; /* or NULL */
    char *const *pins;      /* pairs of a source, as it is shown, and what to open for it; or NULL */
    TmPurpose purpose;
    const char *output; /* or NULL. A source that is the output is opened for itself */
} TmOpening;
