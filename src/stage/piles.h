/* The piles of a work folder: one for each file of an output that has no source. For any thread. */
#pragma once

#include "io/pile.h"

typedef struct {
    const char *folder;
    uint64_t limit; /* of the payloads in one, but for a single one; 0 if there are to be no piles */
    const char *_Atomic refusal; /* why there can be none */

    pthread_mutex_t lock;
    GHashTable *by_name;
    TmPile *last;
    uint64_t last_number;
} TmPiles;

/* `folder` must outlive them. Clearing deletes no file. */
TmPiles tm_piles_at(const char *folder);
void tm_piles_clear(TmPiles *piles);

/* For when their files are about to go: ends their watches, and appends to none of them again. */
void tm_piles_unwatch(TmPiles *piles);

/* Whether this is the name of a pile's file. */
bool tm_is_pile_name(const char *name);
const char *tm_pile_name(const TmPile *pile);

/* A slot at the end of the last pile, or of a new one. NULL if the payload has to lie elsewhere. */
TmSlot *tm_piles_append(TmPiles *piles, uint64_t size);

/* As tm_slot_free with `wipe`. A pile goes with its last slot. */
void tm_piles_release(TmPiles *piles, TmSlot *slot);

/* For a resume: opens those that are there, and finds one (or NULL) by its name. */
bool tm_piles_reopen(TmPiles *piles, GError **error);
TmPile *tm_piles_find(TmPiles *piles, const char *name);

/* Once every slot is reclaimed, and no record on the disk needs any other: frees the rest. */
void tm_piles_tidy(TmPiles *piles);
