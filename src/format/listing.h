/* What the reader of a source format finds in a file. Several files may share one listing. */
#pragma once

#include "format/arena.h"
#include "format/tensor.h"

enum { TM_MAX_TENSORS = 2000000 };

#define TM_TOO_MANY_TENSORS "over the limit of 2,000,000 tensors"

typedef struct {
    GArray *tensors; /* of TmTensor */
    TmArena *arena;  /* their names and shapes */
    GTree *metadata;
    GPtrArray *warnings; /* of owned strings */
    bool salvage;        /* drop the tensors that a truncated file lacks, and do not fail */
} TmListing;
