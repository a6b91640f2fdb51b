#include "fuse/patience.h"

#include <signal.h>
#include <string.h>

static bool is_serving(void *server)
{
    return !tm_server_is_ending(server);
}

TmPatience tm_patience_of_worker(TmServer *server)
{
    return (TmPatience){is_serving, server};
}

static uint64_t signals_in(const char *status, const char *label)
{
    const char *line = strstr(status, label);
    return line ? g_ascii_strtoull(line + strlen(label), NULL, 16) : 0;
}

/* Any signal interrupts a request, even a timer's, and few programs try a read again. The kernel turns a
 * fatal one into SIGKILL. Of a caller that we cannot see, we must assume that. */
static bool is_told_to_end(pid_t thread)
{
    const uint64_t endings = 1U << (SIGKILL - 1) | 1U << (SIGINT - 1) | 1U << (SIGTERM - 1);
    g_autofree char *path = g_strdup_printf("/proc/%d/status", thread);
    g_autofree char *status = NULL;
    return !g_file_get_contents(path, &status, NULL, NULL) ||
           ((signals_in(status, "\nSigPnd:") | signals_in(status, "\nShdPnd:")) & endings);
}

static bool is_awaited(void *req)
{
    return is_serving(fuse_req_userdata(req)) &&
           !(fuse_req_interrupted(req) && is_told_to_end(fuse_req_ctx(req)->pid));
}

TmPatience tm_patience_of_request(fuse_req_t req)
{
    return (TmPatience){is_awaited, req};
}
