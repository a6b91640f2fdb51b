/* Where an output goes. */
#pragma once

#include "io/workdir.h"
#include "output/claims.h"

typedef struct {
    char *path; /* absolute */
    TmWorkdir work;
    TmClaims *claims;
    bool force;
    bool updating; /* a folder stood there when the output was last settled */
} TmTarget;
