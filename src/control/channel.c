#include "control/channel.h"

#include "format/text.h"
#include "io/io.h"
#include "io/linux.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

enum { CONNECT_SECONDS = 5 };

static socklen_t make_address(struct sockaddr_un *un, const char *address)
{
    *un = (struct sockaddr_un){.sun_family = AF_UNIX};
    g_strlcpy(un->sun_path + 1, address, sizeof un->sun_path - 1);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(un->sun_path + 1));
}

int tm_channel_listen(const char *device, char **address, GError **error)
{
    /* The time tells the newest, and the random part keeps anyone from taking the name first. */
    *address = g_strdup_printf(TM_SUBTYPE "/%s/%" G_GINT64_FORMAT "/%08x", device ? device : "work",
                               g_get_monotonic_time(), g_random_int());
    struct sockaddr_un un;
    socklen_t length = make_address(&un, *address);
    g_auto(TmFd) fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&un, length) == 0 && listen(fd, SOMAXCONN) == 0)
        return g_steal_fd(&fd);
    tm_set_errno(error, "cannot make the control socket");
    return -1;
}

bool tm_channel_peer(int fd, struct ucred *peer)
{
    socklen_t size = sizeof *peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &size) == 0;
}

bool tm_channel_set_timeout(int fd, int seconds)
{
    struct timeval limit = {.tv_sec = seconds};
    return setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0 &&
           setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0;
}

bool tm_channel_send(int fd, const char *line)
{
    g_autofree char *text = g_strconcat(line, "\n", NULL);
    for (size_t done = 0, size = strlen(text); done < size;) {
        ssize_t count = send(fd, text + done, size - done, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR)
            return false;
        done += (size_t)MAX(count, 0);
    }
    return true;
}

/* `owner` is who must be at the other end, or NULL for anyone. */
static bool connect_to(TmClient *client, const char *address, const uid_t *owner)
{
    struct sockaddr_un un;
    socklen_t length = make_address(&un, address);
    struct ucred peer;
    g_auto(TmFd) fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || !tm_channel_set_timeout(fd, CONNECT_SECONDS) ||
        connect(fd, (struct sockaddr *)&un, length) != 0 || !tm_channel_set_timeout(fd, 0) ||
        !tm_channel_peer(fd, &peer) || (owner && peer.uid != *owner))
        return false;
    client->stream = fdopen(fd, "r");
    if (!client->stream)
        return false;
    (void)g_steal_fd(&fd);
    client->process = (int)syscall(SYS_pidfd_open, peer.pid, 0);
    return true;
}

bool tm_client_connect_to(TmClient *client, const char *address)
{
    return connect_to(client, address, NULL);
}

bool tm_client_connect(TmClient *client, const TmMountInfo *mount, GError **error)
{
    g_autofree char *table = NULL;
    if (!g_file_get_contents("/proc/self/net/unix", &table, NULL, NULL))
        return tm_fail(error, EIO, "cannot read /proc/self/net/unix");
    g_autofree char *prefix = g_strdup_printf(" @" TM_SUBTYPE "/%s/", mount->device);
    g_autoptr(GPtrArray) addresses = g_ptr_array_new_with_free_func(g_free);
    for (const char *at = table; (at = strstr(at, prefix));) {
        at += strlen(" @");
        g_ptr_array_add(addresses, g_strndup(at, strcspn(at, "\n")));
    }
    g_ptr_array_sort(addresses, tm_compare_natural_indirect);
    for (guint i = addresses->len; i-- > 0;)
        if (connect_to(client, addresses->pdata[i], &mount->owner))
            return true;
    return tm_fail(error, ENOTCONN, "its daemon has ended, or runs in another network namespace");
}

/* In a program that uses the library, a signal can cut a read short. */
static bool read_line(TmClient *client, GString *line, TmProgress *progress)
{
    g_string_truncate(line, 0);
    for (int c; (c = fgetc(client->stream)) != '\n';) {
        if (c != EOF) {
            g_string_append_c(line, (char)c);
            continue;
        }
        if (feof(client->stream) || errno != EINTR || !tm_progress_add(progress, 0, NULL))
            return false;
        clearerr(client->stream);
    }
    return true;
}

cJSON *tm_client_ask(TmClient *client, const char *word, TmProgress *progress)
{
    /* A daemon that refuses us has already replied and closed, so the reply is read in any case. */
    (void)tm_channel_send(fileno(client->stream), word);
    g_autoptr(GString) line = g_string_new(NULL);
    while (read_line(client, line, progress)) {
        g_autoptr(cJSON) reply = cJSON_Parse(line->str);
        const cJSON *total = cJSON_GetObjectItem(reply, "total");
        if (!total)
            return g_steal_pointer(&reply);
        if (progress) {
            progress->done = (uint64_t)cJSON_GetNumberValue(cJSON_GetObjectItem(reply, "done"));
            progress->total = (uint64_t)cJSON_GetNumberValue(total);
        }
        if (!tm_progress_add(progress, 0, NULL))
            break;
    }
    return NULL;
}

void tm_client_wait_for_exit(TmClient *client)
{
    while (fgetc(client->stream) != EOF)
        ;
    /* The socket closes a moment before the process is gone. */
    while (client->process >= 0 &&
           poll(&(struct pollfd){.fd = client->process, .events = POLLIN}, 1, -1) < 0 && errno == EINTR)
        ;
}

void tm_client_clear(TmClient *client)
{
    if (!client->stream)
        return;
    (void)fclose(client->stream);
    if (client->process >= 0)
        tm_close(client->process);
    client->stream = NULL;
}
