/* What a public checkpoint is: opened sources, or one tensor that an editor has lent. A tensormount_tensor is
 * a TmTensor. */
#pragma once

#include "api/call.h"

typedef struct TmLender TmLender;

struct TmLender {
    TmCall (*begin)(
        const tensormount_checkpoint *checkpoint);         /* sets the error if it can no longer be read */
    void (*take_back)(tensormount_checkpoint *checkpoint); /* in place of freeing it */
};

struct tensormount_checkpoint {
    TmCheckpoint *inner;    /* NULL if it is lent */
    const TmLender *lender; /* NULL unless it is */
    TmNpyStyle style;
    unsigned threads;
    GPtrArray *sorted;
    GTree *metadata;
    GPtrArray *keys;
    pthread_mutex_t lock;
    GHashTable *mappings; /* TmFile -> all of it; under the lock */
};

/* Takes over `sorted` and `metadata`. Clearing leaves `inner`. */
void tm_public_init(tensormount_checkpoint *checkpoint, GPtrArray *sorted, GTree *metadata,
                    const TmOptions *options);
void tm_public_clear(tensormount_checkpoint *checkpoint);

/* Begins a call that reads it. The caller must test the error. */
TmCall tm_call_on(const tensormount_checkpoint *checkpoint);

static inline const TmTensor *tm_inner(const tensormount_tensor *tensor)
{
    return (const TmTensor *)tensor;
}
