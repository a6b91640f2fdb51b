/* What the user asked of a mount or of a command that writes. */
#pragma once

#include "output/cast.h"
#include "output/layout.h"
#include "source/open.h"
#include "source/selection.h"

typedef struct {
    char **sources; /* ends in NULL */
    char *output;   /* NULL: read-only */
    TmOpening opening;
    TmNpyStyle style;
    TmSelection *selection; /* may be NULL */
    TmCasts *casts;         /* may be NULL */
    TmLayoutOptions layout;
    bool tree;
    bool force;
    bool replace;
} TmConfig;

/* All that it asks of opening a source. */
TmOpening tm_config_opening(const TmConfig *config);
