/* What the user has asked of opening a source. */
#pragma once

#include <stdbool.h>

typedef struct TmSelection TmSelection;

typedef struct {
    bool salvage;
    bool dequantize;
    char **metadata;        /* globs for the strings of a pickle that become metadata, or NULL */
    TmSelection *selection; /* what that leaves out need not be readable; or NULL. The caller applies it */
} TmOpening;
