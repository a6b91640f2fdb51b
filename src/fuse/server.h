/* What the parts of the daemon share. `lock` is never held while calling into the session. */
#pragma once

#define FUSE_USE_VERSION 312

#include "control/mounts.h"
#include "fuse/config.h"
#include "publish/session.h"

#include <fuse_lowlevel.h>
#include <pthread.h>
#include <stdatomic.h>

/* The requests that can wait for a server at once. */
enum { TM_MAX_WAITING = 256 };

typedef struct {
    const TmMountConfig *config;
    TmSession *session;
    struct fuse_session *fuse;
    atomic_bool direct_reads;   /* the kernel allows mmap on a file opened for direct I/O */
    atomic_uint_fast64_t offer; /* the request in which it says so, until that is answered */
    bool allow_other;
    unsigned max_read; /* libfuse wants it both as an option and at the start */
    bool abandoned;    /* `fuse` has lost its descriptor without being unmounted */
    TmMountInfo mount;
    /* Device numbers come round again while an old daemon still publishes. So the socket that goes by the
     * device closes with the mount, and those who wait for the output have another. */
    int listener;
    int work_listener;
    int signals;
    int ended; /* an eventfd, readable once the FUSE loop has returned */
    int stop;  /* another, which makes it return */

    pthread_mutex_t flush_lock; /* while the kernel is asked for dirty pages, the loop must go on */
    bool stopping;

    pthread_mutex_t lock;
    pthread_cond_t idle;
    unsigned jobs;
    TmPublishMode ending;
    GArray *waiting; /* connections that get the final result */
} TmServer;

/* Runs `job` on a thread of its own. The daemon waits for all of them before it ends. */
bool tm_server_spawn(TmServer *server, void (*job)(TmServer *server, void *data), void *data);
void tm_server_wait_for_jobs(TmServer *server);

/* The owner and root may do anything. With allow_other, others may if the mode of the mount's root
 * gives them `needed`: S_IROTH, S_IWOTH, or 0 for what nobody else may do. */
bool tm_server_admits(TmServer *server, uid_t uid, mode_t needed);

/* Has the kernel hand over what was written through mappings that are still open. Not for a FUSE
 * worker, which may be the only one that could serve those writes. */
void tm_server_flush_mappings(TmServer *server);

/* Whether the kernel has ended the connection, as it does when the last copy of the mount is gone. */
bool tm_server_is_cut_off(TmServer *server);

/* That, or the loop has been told to return. */
bool tm_server_is_ending(TmServer *server);

/* Makes the FUSE loop return. */
void tm_server_stop(TmServer *server);
