/* Who decides whether a thread goes on waiting for something that may never come, such as a server. */
#pragma once

#include "format/error.h"

#include <pthread.h>
#include <stdint.h>

/* A waiting thread asks this often. */
enum { TM_PATIENCE_US = 50 * 1000 };

typedef struct {
    bool (*lasts)(void *data); /* NULL: for ever. The workers of tm_work call it too */
    void *data;
} TmPatience;

/* Of this thread. Setting it gives the one before. */
TmPatience tm_patience(void);
TmPatience tm_patience_set(TmPatience patience);

/* Fails with ECANCELED once it has run out. */
bool tm_patience_lasts(GError **error);

/* Takes a lock whose holder may be waiting, unless it runs out. */
bool tm_patience_lock(pthread_mutex_t *lock, GError **error);

/* Sleeps, unless it runs out. */
bool tm_patience_sleep(int64_t microseconds, GError **error);
