#include "fuse/server.h"

#include "io/lock.h"
#include "io/patience.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

typedef struct {
    TmServer *server;
    void (*run)(TmServer *server, void *data);
    void *data;
} Job;

static void end_job(TmServer *server)
{
    pthread_mutex_lock(&server->lock);
    server->jobs--;
    pthread_cond_signal(&server->idle);
    pthread_mutex_unlock(&server->lock);
}

/* A job may be publishing, so it waits for a server until the changes are to be dropped. */
static bool is_kept(void *data)
{
    TmServer *server = data;
    TM_HOLDING(&server->lock);
    return server->ending < TM_PUBLISH_ABANDON;
}

static void *run_job(void *data)
{
    Job job = *(Job *)data;
    g_free(data);
    tm_patience_set((TmPatience){is_kept, job.server});
    job.run(job.server, job.data);
    end_job(job.server);
    return NULL;
}

bool tm_server_spawn(TmServer *server, void (*job)(TmServer *server, void *data), void *data)
{
    pthread_mutex_lock(&server->lock);
    server->jobs++;
    pthread_mutex_unlock(&server->lock);
    Job *start = g_memdup2(&(Job){server, job, data}, sizeof(Job));
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, run_job, start);
    if (!failure)
        return pthread_detach(thread) == 0;
    g_free(start);
    end_job(server);
    errno = failure;
    return false;
}

void tm_server_wait_for_jobs(TmServer *server)
{
    pthread_mutex_lock(&server->lock);
    while (server->jobs)
        pthread_cond_wait(&server->idle, &server->lock);
    pthread_mutex_unlock(&server->lock);
}

bool tm_server_admits(TmServer *server, uid_t uid, mode_t needed)
{
    struct stat root;
    if (uid == getuid() || uid == 0)
        return true;
    return server->allow_other && tm_vfs_getattr(server->session->vfs, TM_ROOT, &root) == 0 &&
           (root.st_mode >> (uid == root.st_uid ? 6 : 0) & needed);
}

void tm_server_flush_mappings(TmServer *server)
{
    g_autoptr(GArray) inos = tm_vfs_mappable(server->session->vfs);
    pthread_mutex_lock(&server->flush_lock);
    /* It fails only for a file that the kernel has forgotten, which has no pages. */
    for (guint i = 0; i < inos->len && !server->stopping; i++)
        (void)fuse_lowlevel_notify_inval_inode(server->fuse, g_array_index(inos, TmIno, i), 0, 0);
    pthread_mutex_unlock(&server->flush_lock);
}

bool tm_server_is_cut_off(TmServer *server)
{
    struct pollfd device = {.fd = fuse_session_fd(server->fuse)};
    return poll(&device, 1, 0) == 1 && (device.revents & POLLERR);
}

bool tm_server_is_ending(TmServer *server)
{
    struct pollfd stop = {.fd = server->stop, .events = POLLIN};
    return poll(&stop, 1, 0) == 1 || tm_server_is_cut_off(server);
}

void tm_server_stop(TmServer *server)
{
    pthread_mutex_lock(&server->flush_lock);
    server->stopping = true;
    pthread_mutex_unlock(&server->flush_lock);
    /* Adding one to a counter that is nearly empty cannot fail. */
    (void)eventfd_write(server->stop, 1);
    struct pollfd ended = {.fd = server->ended, .events = POLLIN};
    while (poll(&ended, 1, -1) < 0 && errno == EINTR)
        continue;
}
