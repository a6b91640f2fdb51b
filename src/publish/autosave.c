#include "publish/autosave.h"

#include "io/patience.h"

#include <semaphore.h>
#include <time.h>

enum { TICK_NS = 100 * 1000 * 1000, SECOND_NS = 1000 * 1000 * 1000, SECONDS_PER_GIB = 10 };

struct TmAutosave {
    TmSession *session;
    pthread_t thread;
    sem_t wake;
    atomic_bool stop;
    atomic_uint holds;
    uint64_t saving; /* the count of changes that the save under way is for */
};

static bool is_wanted(void *data)
{
    const TmAutosave *autosave = data;
    return tm_vfs_changes(autosave->session->vfs) == autosave->saving && autosave->holds == 0;
}

static bool undisturbed(const TmProgress *progress)
{
    return is_wanted(progress->data);
}

/* Only a mount with unsaved changes looks at the clock. */
static void rest(TmAutosave *autosave, uint64_t saved)
{
    tm_vfs_watch(autosave->session->vfs, saved, &autosave->stop);
    struct timespec until = tm_now();
    until.tv_nsec += TICK_NS;
    until.tv_sec += until.tv_nsec / SECOND_NS;
    until.tv_nsec %= SECOND_NS;
    (void)sem_timedwait(&autosave->wake, &until);
}

/* Returns false if it was abandoned. */
static bool save(TmAutosave *autosave)
{
    g_autoptr(GError) error = NULL;
    g_auto(TmPublish) publish = {TM_PUBLISH_AUTOSAVE,
                                 .progress = &(TmProgress){undisturbed, .data = autosave}};
    if (!tm_publish(autosave->session, &publish, &error) && error->code != ECANCELED)
        tm_log(autosave->session->log, "autosave: %s", error->message);
    if (!error && publish.withheld && publish.plan->pledged)
        tm_log(autosave->session->log,
               "autosave: the disk has little room for a copy, so the changes are synced in %s, and a commit "
               "or the unmount publishes them",
               autosave->session->output->work.path);
    return !error || error->code != ECANCELED;
}

static void *run(void *data)
{
    TmAutosave *autosave = data;
    TmVfs *vfs = autosave->session->vfs;
    tm_patience_set((TmPatience){is_wanted, autosave});
    uint64_t saved = 0;
    double seconds = 0;
    for (rest(autosave, saved); !autosave->stop; rest(autosave, saved)) {
        uint64_t changes = tm_vfs_changes(vfs);
        TmActivity activity = tm_vfs_activity(vfs);
        if (activity.writers || autosave->holds || activity.quiet < G_USEC_PER_SEC)
            continue;
        /* So saving never takes much of the disk's time. */
        if (autosave->saving != changes)
            seconds = 1 + SECONDS_PER_GIB * tm_vfs_bytes(vfs) / (1 << 30);
        autosave->saving = changes;
        if ((double)activity.quiet >= seconds * G_USEC_PER_SEC && save(autosave))
            saved = changes;
    }
    return NULL;
}

TmAutosave *tm_autosave_start(TmSession *session, GError **error)
{
    g_autofree TmAutosave *autosave = g_new0(TmAutosave, 1);
    autosave->session = session;
    if (sem_init(&autosave->wake, 0, 0) == 0 &&
        (errno = pthread_create(&autosave->thread, NULL, run, autosave)) == 0)
        return g_steal_pointer(&autosave);
    tm_set_errno(error, "cannot start a thread");
    return NULL;
}

void tm_autosave_hold(TmAutosave *autosave, bool hold)
{
    if (autosave)
        autosave->holds += hold ? 1U : -1U;
}

void tm_autosave_stop(TmAutosave *autosave)
{
    autosave->stop = true;
    autosave->holds++;
    sem_post(&autosave->wake);
    tm_vfs_rouse(autosave->session->vfs);
    pthread_join(autosave->thread, NULL);
    g_free(autosave);
}
