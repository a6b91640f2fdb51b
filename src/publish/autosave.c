#include "publish/autosave.h"

#include "vfs/content.h"

#include <stdatomic.h>
#include <time.h>

enum { TICK_NS = 100 * 1000 * 1000, SECOND_NS = 1000 * 1000 * 1000, SECONDS_PER_GIB = 10 };

struct TmAutosave {
    TmVfs *vfs;
    TmPublisher *publisher;
    pthread_t thread;
    pthread_cond_t wake;
    bool running; /* under the vfs's lock */
    atomic_uint holds;
    uint64_t saving; /* the count of changes that the save under way is for */
};

static bool undisturbed(const TmProgress *progress)
{
    const TmAutosave *autosave = progress->data;
    return tm_gate_changes(autosave->vfs->gate) == autosave->saving && autosave->holds == 0;
}

/* One second, and ten for each GiB: so saving never takes much of the disk's time. */
static int64_t quiet_needed(TmVfs *vfs)
{
    double bytes = 0;
    for (const TmNode *node = tm_node_get(vfs->tree, TM_ROOT); node; node = tm_node_next(vfs->tree, node)) {
        TmContent content = tm_node_content(node);
        const TmTensor *tensor = tm_origin_tensor(vfs->origins, content.origin);
        if (tm_role_of(vfs, node) == TM_ROLE_TENSOR && (content.blob || tensor))
            bytes += (double)(content.blob ? content.blob->size : tensor->size);
    }
    return (int64_t)MIN((1 + SECONDS_PER_GIB * bytes / (1 << 30)) * G_USEC_PER_SEC, (double)(INT64_MAX / 2));
}

/* Only a mount with unsaved changes looks at the clock. */
static void rest(TmAutosave *autosave, uint64_t saved)
{
    if (!autosave->running)
        return;
    if (tm_gate_changes(autosave->vfs->gate) == saved) {
        tm_gate_watch(autosave->vfs->gate);
        return;
    }
    struct timespec until = tm_now();
    until.tv_nsec += TICK_NS;
    until.tv_sec += until.tv_nsec / SECOND_NS;
    until.tv_nsec %= SECOND_NS;
    pthread_cond_timedwait(&autosave->wake, &autosave->vfs->lock, &until);
}

/* Returns false if it was abandoned. After a failure, only a new change brings another try. */
static bool save(TmAutosave *autosave, uint64_t changes)
{
    TmVfs *vfs = autosave->vfs;
    autosave->saving = changes;
    g_autoptr(GError) error = NULL;
    TmProgress progress = {.report = undisturbed, .data = autosave};
    tm_unlock(vfs);
    tm_publish(autosave->publisher, TM_PUBLISH_AUTOSAVE, &progress, NULL, NULL, &error);
    tm_lock(vfs);
    if (error && error->code != ECANCELED)
        tm_log(vfs->log, "autosave: %s", error->message);
    return !error || error->code != ECANCELED;
}

static void *run(void *data)
{
    TmAutosave *autosave = data;
    TmVfs *vfs = autosave->vfs;
    TM_LOCKED(vfs);
    uint64_t saved = 0;
    uint64_t measured = 0;
    int64_t needed = 0;
    for (; autosave->running; rest(autosave, saved)) {
        uint64_t changes = tm_gate_changes(vfs->gate);
        int64_t quiet = tm_gate_quiet(vfs->gate);
        if (changes == saved || tm_handles_writers(vfs->handles) || autosave->holds || quiet < G_USEC_PER_SEC)
            continue;
        if (measured != changes)
            needed = quiet_needed(vfs);
        measured = changes;
        if (quiet >= needed && save(autosave, changes))
            saved = changes;
    }
    return NULL;
}

TmAutosave *tm_autosave_start(TmVfs *vfs, TmPublisher *publisher, GError **error)
{
    g_autofree TmAutosave *autosave = g_new(TmAutosave, 1);
    *autosave =
        (TmAutosave){.vfs = vfs, .publisher = publisher, .wake = PTHREAD_COND_INITIALIZER, .running = true};
    errno = pthread_create(&autosave->thread, NULL, run, autosave);
    if (errno == 0)
        return g_steal_pointer(&autosave);
    tm_set_errno(error, "cannot start a thread");
    return NULL;
}

void tm_autosave_hold(TmAutosave *autosave, bool hold)
{
    if (hold)
        autosave->holds++;
    else
        autosave->holds--;
}

void tm_autosave_stop(TmAutosave *autosave)
{
    tm_lock(autosave->vfs);
    autosave->running = false;
    autosave->holds++;
    pthread_cond_signal(&autosave->wake);
    tm_gate_rouse(autosave->vfs->gate);
    tm_unlock(autosave->vfs);
    pthread_join(autosave->thread, NULL);
    g_free(autosave);
}
