/* commit, unmount and status: the commands that talk to a daemon. */
#include "command/commands.h"
#include "control/holders.h"
#include "control/utab.h"
#include "format/text.h"
#include "publish/report.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    char *path;
    TmMountInfo info;
    TmClient client;
    bool json;
    bool stays; /* the last reply was for a copy of the mount */
} Remote;

static void remote_clear(Remote *remote)
{
    g_free(remote->path);
    tm_client_clear(&remote->client);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Remote, remote_clear)

static bool find(const TmOptions *options, Remote *remote, GError **error)
{
    remote->json = options->json;
    remote->path = tm_mount_path(options->arguments[0], error);
    return remote->path && tm_mount_find(remote->path, &remote->info, error);
}

static bool reach(Remote *remote, GError **error)
{
    return tm_client_connect(&remote->client, &remote->info, error) ||
           tm_fail_prefix(error, "%s: ", remote->path);
}

static const char *text_of(const cJSON *object, const char *key)
{
    return cJSON_GetStringValue(cJSON_GetObjectItem(object, key));
}

static int number_of(const cJSON *object, const char *key)
{
    const cJSON *number = cJSON_GetObjectItem(object, key);
    return number ? number->valueint : 0;
}

/* Prints what the reply has to say, and returns it unless it tells of a failure. */
static cJSON *ask(Remote *remote, TmConsole *console, const char *word, GError **error)
{
    TmProgress progress = tm_meter(console, "publishing", 0);
    g_autoptr(cJSON) reply = tm_client_ask(&remote->client, word, &progress);
    remote->stays = cJSON_HasObjectItem(reply, "stays");
    if (cJSON_HasObjectItem(reply, "report"))
        tm_give_report(console, cJSON_GetObjectItem(reply, "report"), remote->json);
    if (!reply && !tm_progress_add(&progress, 0, error))
        return NULL;
    if (!reply)
        tm_set_error(error, EIO,
                     "%s: the daemon ended without an answer; the same mount command resumes its work",
                     remote->path);
    else if (text_of(reply, "error"))
        tm_set_error(error, EIO, "%s", text_of(reply, "error"));
    else
        return g_steal_pointer(&reply);
    return NULL;
}

int tm_run_commit(TmOptions *options, TmConsole *console, GError **error)
{
    g_auto(Remote) remote = {0};
    g_autoptr(cJSON) reply = find(options, &remote, error) && reach(&remote, error)
                                 ? ask(&remote, console, TM_ASK_COMMIT, error)
                                 : NULL;
    return number_of(reply, "exit");
}

static int report_nothing(const Remote *remote, TmConsole *console)
{
    g_autoptr(cJSON) report = tm_report_json(&(TmReport){0});
    tm_give_report(console, report, remote->json);
    return TM_EXIT_OK;
}

static bool clear_dead(const Remote *remote, bool discard, GError **error)
{
    if (!tm_mount_detach(remote->path, true, error))
        return false;
    tm_utab_remove(remote->path);
    return !remote->info.writable ||
           tm_fail(error, ENOTCONN,
                   "%s is unmounted, but its daemon had died; the same mount command resumes what was not "
                   "published%s",
                   remote->path,
                   discard ? ". Nothing was discarded: mount again, and then unmount with --discard" : "");
}

/* Publishing can take long, and another mount may have come to lie on top meanwhile. */
static bool detach(const Remote *remote, GError **error)
{
    if (tm_mount_is_on_top(remote->path, &remote->info))
        return tm_mount_detach(remote->path, false, error);
    return !tm_mount_exists(&remote->info) || tm_fail(error, EEXIST, "another mount now covers it");
}

static char *why_busy(const Remote *remote)
{
    g_autoptr(GPtrArray) holders = tm_mount_holders(&remote->info);
    g_autofree char *list = tm_list_text(holders);
    return g_strconcat(" until no program has a file or its working folder there",
                       holders->len ? "; it is held by " : "", list, NULL);
}

/* The daemon serves those who still use it, and ends after the last. Only a commit can report before that. */
static int leave_busy(Remote *remote, TmConsole *console, bool discard, GError **error)
{
    bool commits = remote->info.writable && !discard && !remote->stays;
    if (discard && !tm_channel_send(fileno(remote->client.stream), TM_SAY_DETACHING)) {
        tm_set_errno(error, "%s stays mounted, as its daemon is out of reach", remote->path);
        return TM_EXIT_FAILED;
    }
    tm_client_clear(&remote->client);
    g_autoptr(cJSON) reply =
        commits && reach(remote, error) ? ask(remote, console, TM_ASK_COMMIT, error) : NULL;
    if ((commits && !reply) || !tm_mount_detach(remote->path, true, error))
        return TM_EXIT_FAILED;
    return commits ? number_of(reply, "exit") : report_nothing(remote, console);
}

int tm_unmount(TmOptions *options, TmConsole *console, GError **error)
{
    const char *asking = options->abandon   ? TM_ASK_ABANDON
                         : options->discard ? TM_ASK_DISCARD
                                            : TM_ASK_UNMOUNT;
    bool discard = options->abandon || options->discard;
    g_auto(Remote) remote = {0};
    g_autoptr(GError) cause = NULL;
    if (!find(options, &remote, error))
        return TM_EXIT_FAILED;
    if (!reach(&remote, &cause)) {
        if (tm_mount_is_dead(remote.path))
            return clear_dead(&remote, discard, error) ? report_nothing(&remote, console) : TM_EXIT_FAILED;
        g_propagate_error(error, g_steal_pointer(&cause));
        return TM_EXIT_FAILED;
    }

    g_autofree char *word = g_strdup_printf("%s %" PRIu64, asking, remote.info.id);
    g_autoptr(cJSON) ready = ask(&remote, console, word, &cause);
    if (!ready || !detach(&remote, &cause)) {
        if (ready && options->lazy && cause->code == EBUSY)
            return leave_busy(&remote, console, discard, error);
        bool published = ready && remote.info.writable && !discard && !remote.stays;
        g_autofree char *busy = cause->code == EBUSY ? why_busy(&remote) : NULL;
        tm_set_error(error, cause->code, "%s; %s%s stays mounted%s", cause->message,
                     published ? "the output is published, but " : "", remote.path, busy ? busy : "");
        return TM_EXIT_FAILED;
    }
    g_autoptr(cJSON) result = ask(&remote, console, TM_SAY_UNMOUNTED, error);
    if (result && remote.stays)
        return report_nothing(&remote, console);
    if (!remote.stays)
        tm_client_wait_for_exit(&remote.client);
    return number_of(result, "exit");
}

static void print_pending(TmConsole *console, const cJSON *pending)
{
    g_autoptr(GString) line = g_string_new(NULL);
    const cJSON *kind = NULL;
    cJSON_ArrayForEach (kind, pending) {
        if (cJSON_IsTrue(kind))
            g_string_append_printf(line, ", %s", kind->string);
        else if (strcmp(kind->string, "companions") == 0)
            g_string_append_printf(line, ", %d companion%s", kind->valueint,
                                   tm_plural((uint64_t)kind->valueint));
        else if (kind->valueint)
            g_string_append_printf(line, ", %d %s", kind->valueint, kind->string);
    }
    tm_print(console, "pending:  %s", line->len ? line->str + strlen(", ") : "nothing");
}

static void print_status(TmConsole *console, const cJSON *status)
{
    const cJSON *each = NULL;
    tm_print(console, "mount:    %s (pid %d)", text_of(status, "mountpoint"), number_of(status, "pid"));
    cJSON_ArrayForEach (each, cJSON_GetObjectItem(status, "sources"))
        tm_print(console, "source:   %s", cJSON_GetStringValue(each));
    const char *output = text_of(status, "output");
    tm_print(console, "output:   %s%s", output ? output : "none (read-only)",
             cJSON_IsTrue(cJSON_GetObjectItem(status, "publishing")) ? " (publishing)" : "");
    tm_print(console, "tensors:  %d", number_of(status, "tensors"));
    if (output)
        print_pending(console, cJSON_GetObjectItem(status, "pending"));
    cJSON_ArrayForEach (each, cJSON_GetObjectItem(status, "left_out"))
        tm_print(console, "left out: %s: %s", text_of(each, "path"), text_of(each, "reason"));
    cJSON_ArrayForEach (each, cJSON_GetObjectItem(status, "misfits"))
        tm_print(console, "misfit:   %s", cJSON_GetStringValue(each));
    cJSON_ArrayForEach (each, cJSON_GetObjectItem(status, "messages"))
        tm_print(console, "log:      %s", cJSON_GetStringValue(each));
}

int tm_run_status(TmOptions *options, TmConsole *console, GError **error)
{
    g_auto(Remote) remote = {0};
    g_autoptr(cJSON) reply = find(options, &remote, error) && reach(&remote, error)
                                 ? ask(&remote, console, TM_ASK_STATUS, error)
                                 : NULL;
    if (!reply)
        return TM_EXIT_FAILED;
    g_autoptr(cJSON) status = cJSON_DetachItemFromObject(reply, "status");
    g_autofree char *path = g_utf8_make_valid(remote.path, -1);
    cJSON_AddStringToObject(status, "mountpoint", path);
    if (options->json) {
        tm_print_json(console, g_steal_pointer(&status));
        tm_print_raw(console, "\n");
    } else {
        print_status(console, status);
    }
    return TM_EXIT_OK;
}
