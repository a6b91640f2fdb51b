/* Mutexes and conditions. They are POSIX's, as ThreadSanitizer cannot see GLib's. */
#pragma once

#include <glib.h>
#include <pthread.h>
#include <stdint.h>

/* Holds a mutex to the end of a block. */
typedef pthread_mutex_t TmHeld;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmHeld, pthread_mutex_unlock)
#define TM_HOLDING(mutex) G_GNUC_UNUSED g_autoptr(TmHeld) held = (pthread_mutex_lock(mutex), (mutex))

/* A condition that can be waited on until a time of g_get_monotonic_time. With glibc none of this can fail.
 */
static inline void tm_cond_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

static inline void tm_cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t time)
{
    pthread_cond_timedwait(condition, mutex,
                           &(struct timespec){time / G_USEC_PER_SEC, time % G_USEC_PER_SEC * 1000});
}
