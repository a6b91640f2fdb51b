/* Holding a mutex to the end of a block. It is POSIX's, as ThreadSanitizer cannot see GLib's. */
#pragma once

#include <glib.h>
#include <pthread.h>

typedef pthread_mutex_t TmHeld;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmHeld, pthread_mutex_unlock)
#define TM_HOLDING(mutex) G_GNUC_UNUSED g_autoptr(TmHeld) held = (pthread_mutex_lock(mutex), (mutex))
