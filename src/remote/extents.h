/* The ranges of objects that are in memory or on their way there, for all sites together, and the threads
 * that fetch them. A thread lives for one range, so none is left when nothing is wanted. The lock guards it
 * all. */
#pragma once

#include "remote/state.h"

#include <pthread.h>

typedef enum { TM_FETCH_QUEUED, TM_FETCH_FETCHING, TM_FETCH_READY, TM_FETCH_FAILED } TmFetchState;

typedef struct {
    TmObject *object;
    uint64_t offset;
    uint64_t size;
    const void *owner; /* who has said that it will be read, or NULL */
    uint64_t run;      /* where the run of reads began that it was fetched for or that has read it */
    bool expected;
    bool guessed;

    TmFetchState state;
    char *data;
    GError *error;
    unsigned users;  /* readers and its thread */
    uint64_t served; /* the bytes that were read of it */
    int64_t touched;
    atomic_bool dropped; /* it cannot be found any more */
    GList link;          /* in the queue, or among the others by when they were touched */
} TmFetched;

pthread_mutex_t *tm_extents_lock(void);

/* Waits a moment for any change. It releases the lock, and fails if patience has run out. */
bool tm_extents_wait(GError **error);
void tm_extents_signal(void);

/* The last that begins at or before the offset, which may end before it; or NULL. */
TmFetched *tm_extent_before(TmObject *object, uint64_t offset);

/* The first that begins after it, or NULL. */
TmFetched *tm_extent_after(TmObject *object, uint64_t offset);

/* Queues one like the pattern, where there is none. */
TmFetched *tm_extent_add(TmFetched pattern);

/* Starts it at once if it is queued, whatever the limits. */
void tm_extent_demand(TmFetched *extent);

/* Whether one more of this size could start now. It makes the room. */
bool tm_extents_have_room(uint64_t size);

/* Starts those at the head of the queue that can. */
void tm_extents_pump(void);

void tm_extent_touch(TmFetched *extent);
void tm_extent_serve(TmFetched *extent, uint64_t bytes, bool to_its_end);

/* Ends one use. */
void tm_extent_release(TmFetched *extent);

/* These take the lock. The first drops what only that owner wanted. The second drops all of a site, and waits
 * for its threads. */
void tm_extents_forget(const void *owner);
void tm_extents_purge(const TmSite *site);
