/* Where an output goes. */
#pragma once

#include "io/workdir.h"

typedef struct {
    char *path; /* absolute */
    TmWorkdir work;
    bool updating; /* a folder stood there when the output was last settled */
} TmTarget;
