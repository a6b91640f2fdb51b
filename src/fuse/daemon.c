#include "fuse/daemon.h"

#include "control/channel.h"
#include "fuse/control.h"
#include "fuse/direct.h"
#include "fuse/loop.h"
#include "fuse/operations.h"
#include "fuse/point.h"
#include "io/say.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum { STACK_SIZE = 1 << 20 };

static void say_message(const char *message, void *unused)
{
    tm_say("%s", message);
}

const char *tm_fuse_version(void)
{
    return fuse_pkgversion();
}

static bool create_session(TmServer *server)
{
    const TmMountConfig *config = server->config;
    g_autofree char *name = g_strconcat("fsname=", config->name, NULL);
    g_autofree char *options = NULL;
    int failed = fuse_opt_add_opt_escaped(&options, name);
    for (guint i = 0; i < config->fuse_options->len; i++) {
        const char *option = config->fuse_options->pdata[i];
        failed |= fuse_opt_add_opt_escaped(&options, option);
        server->allow_other |= strcmp(option, "allow_other") == 0;
        if (g_str_has_prefix(option, "max_read="))
            server->max_read = (unsigned)g_ascii_strtoull(option + strlen("max_read="), NULL, 10);
    }
    failed |= fuse_opt_add_opt(&options, "subtype=" TM_SUBTYPE ",default_permissions,noatime");
    failed |= fuse_opt_add_opt(&options, config->session->output ? "rw" : "ro");
    char *argv[] = {TM_SUBTYPE, "-o", options, "-d"};
    struct fuse_args args = FUSE_ARGS_INIT(config->debug ? 4 : 3, argv);
    server->fuse = failed ? NULL : fuse_session_new(&args, &tm_operations, sizeof tm_operations, server);
    fuse_opt_free_args(&args);
    return server->fuse != NULL;
}

/* Before mounting, or one could leave a dead mount; and before any thread starts, so that all of them inherit
 * the mask. */
static bool catch_signals(TmServer *server, GError **error)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    struct sigaction hangup;
    /* nohup keeps its meaning. */
    if (!server->config->foreground ||
        (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN))
        sigaddset(&set, SIGHUP);
    const struct sigaction ignore = {.sa_handler = SIG_IGN};
    if (sigprocmask(SIG_BLOCK, &set, NULL) != 0 || sigaction(SIGPIPE, &ignore, NULL) != 0 ||
        sigaction(SIGXFSZ, &ignore, NULL) != 0 || sigaction(SIGUSR1, &ignore, NULL) != 0 ||
        (server->stop = eventfd(0, EFD_CLOEXEC)) < 0 ||
        (server->signals = signalfd(-1, &set, SFD_CLOEXEC)) < 0 ||
        (server->ended = eventfd(0, EFD_CLOEXEC)) < 0)
        return tm_fail_errno(error, "cannot set up signals");
    return true;
}

/* A thread would reserve 8 MiB for its stack and 64 for its own heap, which counts against ulimit -v. */
static void shrink_threads(void)
{
    pthread_attr_t attributes;
    if (pthread_getattr_default_np(&attributes) == 0) {
        (void)(pthread_attr_setstacksize(&attributes, STACK_SIZE) || pthread_setattr_default_np(&attributes));
        pthread_attr_destroy(&attributes);
    }
    struct rlimit space;
    if (getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY)
        (void)mallopt(M_ARENA_MAX, 1);
}

/* A daemon would not inherit a signal that waits. */
static bool check_uninterrupted(const TmServer *server, GError **error)
{
    struct pollfd signals = {.fd = server->signals, .events = POLLIN};
    int waiting = poll(&signals, 1, 0);
    if (waiting < 0)
        return tm_fail_errno(error, "cannot look for signals");
    return !waiting || tm_fail(error, EINTR, "interrupted; nothing is mounted");
}

/* Everything between mounting and serving. */
static bool start(TmServer *server, GError **error)
{
    const TmMountConfig *config = server->config;
    g_autofree char *address = NULL;
    g_autofree char *work_address = NULL;
    if ((server->listener = tm_channel_listen(server->mount.device, &address, error)) < 0 ||
        (server->work_listener = tm_channel_listen(NULL, &work_address, error)) < 0 ||
        (server->session->output &&
         !tm_workdir_announce(&server->session->output->work, work_address, error)) ||
        !check_uninterrupted(server, error))
        return false;
    if (fuse_daemonize(config->foreground) != 0)
        return tm_fail_errno(error, "cannot start the daemon");
    if (!config->foreground)
        tm_say_to_syslog();
    shrink_threads();
    /* Listening again puts this process, not its parent, into what clients see of their peer. */
    if (listen(server->listener, SOMAXCONN) != 0)
        return tm_fail_errno(error, "cannot listen on the control socket");
    return (config->no_autosave || tm_session_start_autosave(server->session, error)) &&
           (tm_server_spawn(server, tm_control_run, NULL) || tm_fail_errno(error, "cannot start a thread"));
}

static void serve(TmServer *server)
{
    tm_direct_prepare(server);
    int failure = tm_loop_run(server);
    if (failure)
        tm_say("the connection to the kernel failed: %s", g_strerror(failure));
    if (eventfd_write(server->ended, 1) != 0)
        tm_say("cannot stop the control thread: %s", g_strerror(errno));
    tm_server_wait_for_jobs(server);
    if (!tm_point_is_deserted(server))
        return;
    pthread_mutex_lock(&server->lock);
    bool orderly = server->ending != TM_PUBLISH_SIGNAL;
    /* Somebody has unmounted it, if not through us. */
    server->ending = MAX(server->ending, TM_PUBLISH_UNMOUNT);
    pthread_mutex_unlock(&server->lock);
    tm_vfs_release_writers(server->session->vfs, orderly);
}

static int finish(TmServer *server)
{
    g_auto(TmReport) report = {0};
    g_autoptr(GError) error = NULL;
    tm_session_finish(server->session, server->ending, NULL, &report, &error);
    g_clear_pointer(&server->session, tm_session_free);
    if (report.summary) {
        tm_say_lines(report.summary->str);
        tm_say_lines(report.warnings->str);
        tm_say_lines(report.left_out->str);
    }
    if (error)
        tm_say("%s", error->message);
    tm_control_conclude(server, &report, error);
    return tm_result_status(&report, error);
}

static bool mount_and_serve(TmServer *server, GError **error)
{
    TmVfs *vfs = server->session->vfs;
    bool globs = server->config->session->layout.companions;
    bool made = false;
    bool ok = (!(globs || server->config->hides_source) || tm_vfs_prepare_live(vfs, globs, error)) &&
              catch_signals(server, error) && tm_point_mount(server, &made, error);
    if (ok) {
        ok = start(server, error);
        if (ok)
            serve(server);
        tm_point_leave(server);
    }
    /* It stays if it has come into use since. */
    if (made)
        (void)rmdir(server->config->mountpoint);
    return ok;
}

int tm_daemon_run(const TmMountConfig *config)
{
    /* Static, as a job's thread may still be leaving its mutex when this returns. */
    static TmServer server = {
        .flush_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .idle = PTHREAD_COND_INITIALIZER,
    };
    server.config = config;
    if (!create_session(&server))
        return TM_EXIT_USAGE;
    server.waiting = g_array_new(FALSE, FALSE, sizeof(int));

    g_autoptr(GError) error = NULL;
    int status = TM_EXIT_FAILED;
    if (tm_point_check(config->mountpoint, &error) &&
        (server.session = tm_session_new(config->session, say_message, NULL, &error)) &&
        mount_and_serve(&server, &error))
        status = finish(&server);
    else
        tm_say("%s", error->message);
    g_clear_pointer(&server.session, tm_session_free);
    if (!server.abandoned)
        fuse_session_destroy(server.fuse);
    g_array_unref(server.waiting);
    return status;
}
