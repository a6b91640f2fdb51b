/* The thread that publishes once the mount has been quiet for long enough. */
#include "publish/publisher.h"

#include <time.h>

enum { TICK_NS = 100 * 1000 * 1000, SECOND_NS = 1000 * 1000 * 1000, SECONDS_PER_GIB = 10 };

typedef struct {
    TmVfs *vfs;
    uint64_t changes;
} Watch;

static bool undisturbed(const TmProgress *progress)
{
    const Watch *watch = progress->data;
    return watch->vfs->changes == watch->changes && watch->vfs->autosave_holds == 0;
}

/* One second, and ten for each GiB: so saving never takes much of the disk's time. */
static int64_t quiet_needed(TmVfs *vfs)
{
    g_autoptr(TmPlan) plan = tm_plan_of_tree(vfs, NULL);
    double bytes = 0;
    for (guint i = 0; plan && i < plan->items->len; i++)
        bytes += (double)g_array_index(plan->items, TmItem, i).from->size;
    return (int64_t)MIN((1 + SECONDS_PER_GIB * bytes / (1 << 30)) * G_USEC_PER_SEC, (double)(INT64_MAX / 2));
}

static void wait_a_tick(TmVfs *vfs)
{
    struct timespec until = tm_now();
    until.tv_nsec += TICK_NS;
    until.tv_sec += until.tv_nsec / SECOND_NS;
    until.tv_nsec %= SECOND_NS;
    pthread_cond_timedwait(&vfs->autosave_wake, &vfs->lock, &until);
}

/* Returns false if it was abandoned. After a failure, only a new change brings another try. */
static bool save(TmVfs *vfs, uint64_t changes)
{
    g_autoptr(GError) error = NULL;
    TmProgress progress = {.report = undisturbed, .data = &(Watch){vfs, changes}};
    tm_unlock(vfs);
    tm_publish(vfs, TM_PUBLISH_AUTOSAVE, &progress, NULL, NULL, &error);
    tm_lock(vfs);
    if (error && error->code != ECANCELED)
        tm_log(vfs, "autosave: %s", error->message);
    return !error || error->code != ECANCELED;
}

static void *run(void *data)
{
    TmVfs *vfs = data;
    TM_LOCKED(vfs);
    uint64_t saved = 0;
    uint64_t measured = 0;
    int64_t needed = 0;
    for (; vfs->autosave_running; wait_a_tick(vfs)) {
        uint64_t changes = vfs->changes;
        int64_t quiet = g_get_monotonic_time() - vfs->changed_at;
        if (changes == saved || vfs->writers || vfs->busy || vfs->autosave_holds || quiet < G_USEC_PER_SEC)
            continue;
        if (measured != changes)
            needed = quiet_needed(vfs);
        measured = changes;
        if (quiet >= needed && save(vfs, changes))
            saved = changes;
    }
    return NULL;
}

bool tm_vfs_start_autosave(TmVfs *vfs, GError **error)
{
    TM_LOCKED(vfs);
    if (!vfs->output || tm_output_is_folder(vfs->output))
        return true;
    errno = pthread_create(&vfs->autosaver, NULL, run, vfs);
    vfs->autosave_running = errno == 0;
    return vfs->autosave_running || tm_fail_errno(error, "cannot start a thread");
}

void tm_vfs_hold_autosave(TmVfs *vfs, bool hold)
{
    if (hold)
        vfs->autosave_holds++;
    else
        vfs->autosave_holds--;
}

void tm_autosave_stop(TmVfs *vfs)
{
    tm_lock(vfs);
    bool running = vfs->autosave_running;
    vfs->autosave_running = false;
    vfs->autosave_holds++;
    pthread_cond_signal(&vfs->autosave_wake);
    tm_unlock(vfs);
    if (running)
        pthread_join(vfs->autosaver, NULL);
}
