#include "fuse/control.h"

#include "control/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum { MAX_WORD = 40, PATIENCE_SECONDS = 60, PROGRESS_US = 100 * 1000 };

static void send_json(int fd, const cJSON *reply)
{
    g_autofree char *line = cJSON_PrintUnformatted(reply);
    /* A command that has gone away needs no reply. */
    if (line)
        (void)tm_channel_send(fd, line);
}

int tm_result_status(const TmReport *report, const GError *error)
{
    if (error)
        return TM_EXIT_FAILED;
    return report && report->left_out && report->left_out->len ? TM_EXIT_LEFT_OUT : TM_EXIT_OK;
}

static void send_result(int fd, const TmReport *report, const GError *error)
{
    g_autoptr(cJSON) reply = cJSON_CreateObject();
    cJSON_AddNumberToObject(reply, "exit", tm_result_status(report, error));
    if (report && (report->summary || !error))
        cJSON_AddItemToObject(reply, "report", tm_report_json(report));
    if (error)
        cJSON_AddStringToObject(reply, "error", error->message);
    send_json(fd, reply);
}

typedef struct {
    int fd;
    int64_t next_at;
} Watcher;

static bool send_progress(const TmProgress *progress)
{
    Watcher *watcher = progress->data;
    int64_t now = g_get_monotonic_time();
    if (now < watcher->next_at)
        return true;
    watcher->next_at = now + PROGRESS_US;
    g_autofree char *line =
        g_strdup_printf("{\"done\":%" G_GUINT64_FORMAT ",\"total\":%" G_GUINT64_FORMAT "}\n", progress->done,
                        progress->total);
    /* A short line goes whole or not at all, and a stopped command must not stop the publish. */
    (void)send(watcher->fd, line, strlen(line), MSG_NOSIGNAL | MSG_DONTWAIT);
    return true;
}

static bool read_word(int fd, char *word)
{
    for (size_t length = 0; length < MAX_WORD && recv(fd, word + length, 1, 0) == 1; length++) {
        if (word[length] == '\n') {
            word[length] = '\0';
            return true;
        }
    }
    return false;
}

/* Keeps the connection for the final result. Of the endings that commands ask for, a discard wins. */
static void park(TmServer *server, int *fd, TmPublishMode ending)
{
    pthread_mutex_lock(&server->lock);
    g_array_append_val(server->waiting, *fd);
    server->ending = MAX(server->ending, ending);
    pthread_mutex_unlock(&server->lock);
    *fd = -1;
}

/* Publishes for a command, which gets the progress and the result. */
static bool publish(TmServer *server, int fd, bool last)
{
    g_auto(TmReport) report = {0};
    g_autoptr(GError) error = NULL;
    TmProgress progress = {.report = send_progress, .data = &(Watcher){.fd = fd}};
    tm_server_flush_mappings(server);
    g_auto(TmPublish) job = {last ? TM_PUBLISH_UNMOUNT : TM_PUBLISH_COMMIT, &progress,
                             .report = last ? NULL : &report};
    if (!tm_publish(server->session, &job, &error))
        tm_log(server->session->log, "%s", error->message);
    send_result(fd, job.report, error);
    return !error;
}

static void send_staying(int fd, bool discard)
{
    g_autoptr(cJSON) reply = cJSON_CreateObject();
    cJSON_AddNumberToObject(reply, "exit", discard ? TM_EXIT_FAILED : TM_EXIT_OK);
    cJSON_AddTrueToObject(reply, "stays");
    if (discard)
        cJSON_AddStringToObject(reply, "error",
                                "that was a copy of a mount which stays up, so nothing was discarded");
    send_json(fd, reply);
}

/* `id` is the mount that the command is about to unmount. */
static void serve_unmount(TmServer *server, int *fd, TmPublishMode ending, uint64_t id)
{
    bool discard = ending != TM_PUBLISH_UNMOUNT;
    bool copy = id != server->mount.id;
    bool had_own = copy && tm_mount_exists(&server->mount);
    if (discard)
        tm_autosave_hold(server->session->autosave, true);
    if (copy)
        send_staying(*fd, false);
    else if (discard)
        send_result(*fd, NULL, NULL);
    else if (!publish(server, *fd, true))
        return;
    char word[MAX_WORD];
    bool heard = read_word(*fd, word);
    bool unmounted = heard && strcmp(word, TM_SAY_UNMOUNTED) == 0;
    if (heard && !copy && strcmp(word, TM_SAY_DETACHING) == 0) {
        park(server, fd, ending);
        return;
    }
    /* Unmounting a copy can propagate to our own. */
    if ((unmounted && (!copy || (had_own && !tm_mount_exists(&server->mount)))) ||
        tm_server_is_ending(server)) {
        park(server, fd, ending);
        /* Any other copy would keep the loop alive. */
        tm_server_stop(server);
        return;
    }
    if (discard)
        tm_autosave_hold(server->session->autosave, false);
    if (unmounted)
        send_staying(*fd, discard);
}

static void serve_status(TmServer *server, int fd)
{
    g_autoptr(cJSON) reply = cJSON_CreateObject();
    cJSON *status = tm_session_status(server->session);
    cJSON_AddNumberToObject(status, "pid", getpid());
    cJSON_AddNumberToObject(reply, "exit", TM_EXIT_OK);
    cJSON_AddItemToObject(reply, "status", status);
    send_json(fd, reply);
}

static void refuse(int fd)
{
    g_autoptr(GError) error = NULL;
    tm_set_error(&error, EACCES, "permission denied: the mount belongs to another user");
    send_result(fd, NULL, error);
}

static void serve_request(TmServer *server, int *fd)
{
    struct ucred peer;
    char word[MAX_WORD];
    if (!tm_channel_peer(*fd, &peer) || !tm_channel_set_timeout(*fd, PATIENCE_SECONDS) ||
        !read_word(*fd, word))
        return;
    char *argument = strchrnul(word, ' ');
    uint64_t id = *argument ? g_ascii_strtoull(argument, NULL, 10) : server->mount.id;
    *argument = '\0';
    TmPublishMode ending = strcmp(word, TM_ASK_DISCARD) == 0   ? TM_PUBLISH_NOTHING
                           : strcmp(word, TM_ASK_ABANDON) == 0 ? TM_PUBLISH_ABANDON
                                                               : TM_PUBLISH_UNMOUNT;
    if (strcmp(word, TM_ASK_SETTLE) == 0) {
        tm_session_wait(server->session);
        if (tm_server_is_ending(server))
            park(server, fd, TM_PUBLISH_SIGNAL);
        else
            send_result(*fd, NULL, NULL);
    } else if (tm_server_is_cut_off(server)) {
        /* It is meant for a mount that has our device number now. */
    } else if (strcmp(word, TM_ASK_STATUS) == 0) {
        serve_status(server, *fd);
    } else if (strcmp(word, TM_ASK_COMMIT) == 0 && tm_server_admits(server, peer.uid, S_IWOTH)) {
        publish(server, *fd, false);
    } else if ((ending != TM_PUBLISH_UNMOUNT || strcmp(word, TM_ASK_UNMOUNT) == 0) &&
               tm_server_admits(server, peer.uid, 0)) {
        serve_unmount(server, fd, ending, id);
    } else {
        refuse(*fd);
    }
}

static void serve_connection(TmServer *server, void *data)
{
    g_auto(TmFd) fd = GPOINTER_TO_INT(data);
    serve_request(server, &fd);
}

/* With no descriptor left it gives up `reserve`, and with no thread it serves the connection itself. */
static void accept_connection(TmServer *server, int listener, int *reserve)
{
    g_auto(TmFd) fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    bool scarce = fd < 0 && (errno == EMFILE || errno == ENFILE) && *reserve >= 0;
    if (scarce) {
        tm_close(g_steal_fd(reserve));
        fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    }
    struct ucred peer;
    if (fd < 0 || !tm_channel_peer(fd, &peer))
        g_usleep(PROGRESS_US);
    else if (!tm_server_admits(server, peer.uid, S_IROTH))
        refuse(fd);
    else if (!scarce && tm_server_spawn(server, serve_connection, GINT_TO_POINTER(fd)))
        (void)g_steal_fd(&fd);
    else
        serve_request(server, &fd);
}

/* The output is in place before the mount goes. A failure shows again in the final publish. */
static void serve_signal(TmServer *server, void *unused)
{
    (void)unused;
    tm_server_flush_mappings(server);
    g_auto(TmPublish) job = {.mode = TM_PUBLISH_SIGNAL};
    (void)tm_publish(server->session, &job, NULL);
    tm_server_stop(server);
}

void tm_control_run(TmServer *server, void *unused)
{
    (void)unused;
    struct pollfd watched[] = {
        {.fd = server->ended, .events = POLLIN},
        {.fd = server->listener, .events = POLLIN},
        {.fd = server->signals, .events = POLLIN},
        {.fd = server->work_listener, .events = POLLIN},
    };
    g_auto(TmFd) reserve = -1;
    while (!watched[0].revents) {
        if (reserve < 0)
            reserve = fcntl(server->ended, F_DUPFD_CLOEXEC, 0);
        if (poll(watched, G_N_ELEMENTS(watched), -1) < 0)
            continue;
        if (watched[1].revents)
            accept_connection(server, server->listener, &reserve);
        if (watched[3].revents)
            accept_connection(server, server->work_listener, &reserve);
        struct signalfd_siginfo received;
        if (watched[2].revents && read(server->signals, &received, sizeof received) > 0 &&
            !tm_server_spawn(server, serve_signal, NULL))
            serve_signal(server, NULL);
    }
    tm_close(g_steal_fd(&server->listener));
}

void tm_control_conclude(TmServer *server, const TmReport *report, const GError *error)
{
    for (guint i = 0; i < server->waiting->len; i++)
        send_result(g_array_index(server->waiting, int, i), report, error);
}
