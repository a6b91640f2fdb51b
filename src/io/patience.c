#include "io/patience.h"

static _Thread_local TmPatience own;

TmPatience tm_patience(void)
{
    return own;
}

TmPatience tm_patience_set(TmPatience patience)
{
    TmPatience before = own;
    own = patience;
    return before;
}

bool tm_patience_lasts(GError **error)
{
    return !own.lasts || own.lasts(own.data) || tm_fail(error, ECANCELED, "interrupted");
}

bool tm_patience_sleep(int64_t microseconds, GError **error)
{
    for (int64_t end = g_get_monotonic_time() + microseconds, now; (now = g_get_monotonic_time()) < end;) {
        if (!tm_patience_lasts(error))
            return false;
        g_usleep((gulong)MIN(end - now, TM_PATIENCE_US));
    }
    return true;
}

bool tm_patience_lock(pthread_mutex_t *lock, GError **error)
{
    for (;;) {
        int64_t until = g_get_real_time() + TM_PATIENCE_US;
        if (pthread_mutex_timedlock(
                lock, &(struct timespec){until / G_USEC_PER_SEC, until % G_USEC_PER_SEC * 1000}) == 0)
            return true;
        if (!tm_patience_lasts(error))
            return false;
    }
}
