#include "fuse/loop.h"

#include "fuse/patience.h"
#include "io/lock.h"
#include "io/workers.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>

enum {
    MAX_WORKERS = 16, /* each may hold two buffers of a MiB */
    POLL_US = 500,
    PATIENCE_US = 1000,
    STREAM_PATIENCE_US = 10 * 1000,
    STREAM_LISTENERS = 2, /* a request wakes them all */
};

typedef struct {
    TmServer *server;
    size_t most; /* threads besides the first */
    size_t cores;
    bool own_policy; /* the user has chosen none for scheduling */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t threads[TM_MAX_WAITING];
    size_t started;
    size_t waiting;
    size_t listeners;
    gint64 reserved; /* until then the last listener is expected back */
    bool watched;    /* a waiting thread will notice if it is not */
    bool over;
    int failure;
} Loop;

static bool has_request(const Loop *loop)
{
    struct pollfd device = {.fd = fuse_session_fd(loop->server->fuse), .events = POLLIN};
    return poll(&device, 1, 0) > 0;
}

static bool is_streamed(const struct fuse_in_header *request)
{
    return request && request->opcode == FUSE_READ && tm_ino_is_live(request->nodeid);
}

/* A batch thread that wakes does not take its core from another. A refusal costs only speed. */
static void give_way(const Loop *loop, bool streaming)
{
    if (loop->own_policy)
        (void)sched_setscheduler(0, streaming ? SCHED_BATCH : SCHED_OTHER, &(struct sched_param){0});
}

static size_t count_awake(const Loop *loop)
{
    return loop->started + 1 - loop->waiting;
}

/* Returns false if the loop is over. `expected` is for the thread that made the reservation. */
static bool begin_listening(Loop *loop, bool expected, bool streaming)
{
    TM_HOLDING(&loop->lock);
    bool joins = streaming && loop->listeners < STREAM_LISTENERS && count_awake(loop) <= loop->cores;
    loop->waiting++;
    while (!loop->over && !joins) {
        bool reserved = g_get_monotonic_time() < loop->reserved;
        if (loop->listeners == 0 && (expected || !reserved))
            break;
        expected = false;
        if (reserved && !loop->watched) {
            loop->watched = true;
            tm_cond_wait_until(&loop->changed, &loop->lock, loop->reserved);
            loop->watched = false;
        } else {
            pthread_cond_wait(&loop->changed, &loop->lock);
        }
    }
    loop->waiting--;
    loop->listeners++;
    return !loop->over;
}

static void *work(void *data);

/* Returns whether another thread was called at once. */
static bool end_listening(Loop *loop, bool streaming)
{
    bool more = loop->most > 0 && has_request(loop);
    TM_HOLDING(&loop->lock);
    loop->listeners--;
    more = more && (!streaming || count_awake(loop) < loop->cores);
    loop->reserved = more ? 0 : g_get_monotonic_time() + (streaming ? STREAM_PATIENCE_US : PATIENCE_US);
    /* If none can be started, the requests wait for those that there are. */
    if (loop->waiting == 0 && loop->started < loop->most && !loop->over)
        loop->started += pthread_create(&loop->threads[loop->started], NULL, work, loop) == 0;
    else if (more || !loop->watched)
        pthread_cond_signal(&loop->changed);
    return more;
}

/* Returns the size of a request, 0 at the end, or a negative errno. */
static int receive(const Loop *loop, struct fuse_buf *buffer, bool polling)
{
    TmServer *server = loop->server;
    struct pollfd both[] = {{.fd = fuse_session_fd(server->fuse), .events = POLLIN},
                            {.fd = server->stop, .events = POLLIN}};
    gint64 sleepy = g_get_monotonic_time() + (polling ? POLL_US : 0);
    while (!fuse_session_exited(server->fuse)) {
        int ready = poll(both, 2, g_get_monotonic_time() < sleepy ? 0 : -1);
        if (ready > 0 && both[1].revents)
            break;
        int result = ready > 0   ? fuse_session_receive_buf(server->fuse, buffer)
                     : ready < 0 ? -errno
                                 : -EAGAIN;
        if (result != -EAGAIN && result != -EINTR)
            return result;
        if (ready == 0)
            sched_yield();
    }
    return 0;
}

static void *work(void *data)
{
    Loop *loop = data;
    struct fuse_buf buffer = {0}; // NOLINT(bugprone-invalid-enum-default-initialization): no flags
    int result = 0;
    bool more = true;
    bool streaming = false;
    tm_patience_set(tm_patience_of_worker(loop->server));
    give_way(loop, streaming); /* It has the policy of the thread that started it. */
    while (begin_listening(loop, !more, streaming) &&
           (result = receive(loop, &buffer, buffer.mem && !streaming)) > 0) {
        if (streaming != is_streamed(buffer.mem)) {
            streaming = !streaming;
            give_way(loop, streaming);
        }
        more = end_listening(loop, streaming);
        fuse_session_process_buf(loop->server->fuse, &buffer);
        if (!more)
            tm_vfs_read_ahead(loop->server->session->vfs);
    }
    free(buffer.mem);
    /* It ends the sleep of any other listener. Adding to a counter that is nearly empty cannot fail. */
    if (result < 0)
        (void)eventfd_write(loop->server->stop, 1);
    TM_HOLDING(&loop->lock);
    loop->over = true;
    loop->failure = result < 0 ? -result : loop->failure;
    pthread_cond_broadcast(&loop->changed);
    return NULL;
}

int tm_loop_run(TmServer *server)
{
    /* A request that poll has announced may be withdrawn before it is read. */
    if (fcntl(fuse_session_fd(server->fuse), F_SETFL, O_NONBLOCK) != 0)
        return errno;
    size_t most = tm_checkpoint_is_remote(server->session->source) ? TM_MAX_WAITING : MAX_WORKERS;
    Loop loop = {server, server->config->single_thread ? 0 : most - 1, tm_count_cores(),
                 .own_policy = sched_getscheduler(0) == SCHED_OTHER, .lock = PTHREAD_MUTEX_INITIALIZER};
    tm_cond_init(&loop.changed);
    work(&loop);
    tm_patience_set((TmPatience){0});
    for (size_t i = 0; i < loop.started; i++)
        pthread_join(loop.threads[i], NULL);
    return loop.failure;
}
