/* An editor from start to finish. */
#include "api/editor.h"

#include "command/source.h"
#include "control/channel.h"
#include "format/metadata.h"
#include "publish/migrate/exchange.h"
#include "vfs/plan.h"

#include <unistd.h>

static void free_returned(tensormount_editor *editor)
{
    for (TmLent *next = atomic_exchange(&editor->returned, NULL); next;) {
        g_autofree TmLent *lent = next;
        next = lent->next;
        if (g_hash_table_remove(editor->lent, lent))
            tm_snapshot_drop(editor->session->vfs, &lent->snapshot);
        tm_public_clear(&lent->checkpoint);
        g_free(lent->name);
        g_free(lent->shape);
    }
}

static void recall_all(tensormount_editor *editor)
{
    g_autoptr(GList) all = g_hash_table_get_keys(editor->lent);
    for (const GList *each = all; each; each = each->next)
        tm_snapshot_drop(editor->session->vfs, &((TmLent *)each->data)->snapshot);
    g_hash_table_remove_all(editor->lent);
}

/* It comes outside any call. */
static void let_go(tensormount_editor *editor)
{
    if (--editor->refs > 0)
        return;
    g_auto(TmCall) call = tm_call_begin(NULL, 0);
    free_returned(editor);
    g_hash_table_unref(editor->lent);
    g_clear_pointer(&editor->metadata, g_tree_unref);
    tm_rerun_clear(&editor->rerun);
    tm_options_clear(&editor->options);
    g_free(editor);
}

TmCall tm_call_to_edit(tensormount_editor *editor)
{
    bool forked = editor->process != getpid();
    TmCall call = tm_call_begin(forked ? NULL : &editor->lock, editor->options.threads);
    if (forked)
        tm_set_error(&call.error, EPERM, "an edit works only in the process that began it");
    if (call.error)
        return call;
    free_returned(editor);
    if (!editor->session)
        tm_set_error(&call.error, EBADF, "the edit has ended");
    return call;
}

static TmCall begin_reading(const tensormount_checkpoint *checkpoint)
{
    return tm_call_to_edit(((const TmLent *)checkpoint)->editor);
}

static void take_back(tensormount_checkpoint *checkpoint)
{
    TmLent *lent = (TmLent *)checkpoint;
    tensormount_editor *editor = lent->editor;
    if (editor->process != getpid())
        return;
    lent->next = editor->returned;
    while (!atomic_compare_exchange_weak(&editor->returned, &lent->next, lent))
        continue;
    let_go(editor);
}

static const TmLender lender = {begin_reading, take_back};

const TmLent *tm_lent_of(const tensormount_checkpoint *checkpoint)
{
    return checkpoint->lender == &lender ? (const TmLent *)checkpoint : NULL;
}

TmLent *tm_editor_lend(tensormount_editor *editor, const char *name, GError **error)
{
    TmSnapshot snapshot;
    if (!tm_snapshot_take(editor->session->vfs, name, &snapshot, error))
        return NULL;
    TmLent *lent = g_new(TmLent, 1);
    *lent = (TmLent){.editor = editor, .snapshot = snapshot, .name = g_strdup(name)};
    TmTensor *tensor = &lent->snapshot.tensor;
    tensor->name = lent->name;
    tensor->shape = lent->shape = g_memdup2(tensor->shape, tensor->rank * sizeof *tensor->shape);
    tm_public_init(&lent->checkpoint, g_ptr_array_new(), tm_metadata_new(), &editor->options);
    g_ptr_array_add(lent->checkpoint.sorted, tensor);
    lent->checkpoint.lender = &lender;
    g_hash_table_add(editor->lent, lent);
    editor->refs++;
    return lent;
}

TmPlan *tm_editor_plan(tensormount_editor *editor, GError **error)
{
    TmVfs *vfs = editor->session->vfs;
    tm_vfs_pause(vfs, false);
    TmPlan *plan = tm_vfs_plan(vfs, false, error);
    if (plan)
        tm_vfs_release_plan(vfs, plan);
    tm_vfs_proceed(vfs);
    return plan;
}

static bool guard_against_rerun(tensormount_editor *editor, GError **error)
{
    g_autoptr(TmPlan) plan = tm_editor_plan(editor, error);
    return plan && tm_rerun_find(&editor->rerun, plan, editor->session->source,
                                 editor->options.config.selection, error);
}

static void relay(const char *message, void *data)
{
    const tensormount_editor *editor = data;
    if (editor->console)
        tm_tell_logged(message, editor->console);
}

static bool find_paths(TmCall *call, TmOptions *options)
{
    TmConfig *config = &options->config;
    g_autofree char *output = tm_absolute(config->output, &call->error);
    if (!output)
        return tm_fail_prefix(&call->error, "cannot write ");
    g_autofree char *given = config->output;
    config->output = g_strconcat(output, g_str_has_suffix(given, "/") ? "/" : "", NULL);
    bool ok = tm_wait_for_writer(&call->console, output, &call->error) && tm_recover(output, &call->error) &&
              tm_call_anchor(call, options);
    config->sources = g_strdupv(options->arguments);
    for (char **source = config->sources; ok && *source; source++)
        ok = tm_wait_for_writer(&call->console, *source, &call->error);
    return ok;
}

/* A command that names the output waits while it is `busy`. */
static bool announce(const tensormount_editor *editor, bool busy, GError **error)
{
    return tm_workdir_announce(&editor->session->output->work, busy ? "" : TM_WRITER_IDLE, error);
}

static bool start(tensormount_editor *editor, const char *const *sources, const char *const *options,
                  unsigned flags)
{
    g_auto(TmCall) call = tm_call_begin(NULL, 0);
    if (!tm_call_options(&call, TM_EDIT, sources, options, &editor->options) ||
        !find_paths(&call, &editor->options))
        return false;
    const TmConfig *config = &editor->options.config;
    editor->console = &call.console;
    TmSession *session = editor->session = tm_session_new(config, relay, editor, &call.error);
    editor->console = NULL;
    editor->resumed = session && session->resumed;
    return session && (!config->layout.companions || tm_vfs_prepare_live(session->vfs, true, &call.error)) &&
           tm_tensors_tidy(session->vfs, &call.error) &&
           (!session->resumed || (flags & TENSORMOUNT_RESUME) || guard_against_rerun(editor, &call.error)) &&
           announce(editor, false, &call.error);
}

tensormount_editor *tensormount_edit(const char *const *sources, const char *const *options, unsigned flags)
{
    if (flags & ~TENSORMOUNT_RESUME)
        return tm_call_refuse(EINVAL, "unknown flags");
    tensormount_editor *editor = g_new(tensormount_editor, 1);
    *editor = (tensormount_editor){
        .process = getpid(),
        .refs = 1,
        .lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP,
        .lent = g_hash_table_new(NULL, NULL),
    };
    if (start(editor, sources, options, flags))
        return editor;
    tensormount_close_editor(editor);
    return NULL;
}

int tensormount_resumed(const tensormount_editor *editor)
{
    return editor->resumed;
}

static int give_report(TmCall *call, const TmReport *report, char **json)
{
    g_autoptr(cJSON) value = tm_report_json(report);
    tm_give_report(&call->console, value, true);
    bool whole = cJSON_IsTrue(cJSON_GetObjectItem(value, "ok"));
    return tm_call_result(call, whole ? TM_EXIT_OK : TM_EXIT_LEFT_OUT, json);
}

int tensormount_commit(tensormount_editor *editor, char **json)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    if (call.error || !announce(editor, true, &call.error))
        return tm_call_result(&call, -1, json);
    TmProgress progress = tm_meter(&call.console, "publishing", 0);
    g_auto(TmReport) report = {0};
    g_auto(TmPublish) publish = {TM_PUBLISH_COMMIT, &progress, .report = &report};
    tm_publish(editor->session, &publish, &call.error);
    /* If it fails, others wait until the edit ends. */
    (void)announce(editor, false, NULL);
    return give_report(&call, &report, json);
}

int tensormount_finish(tensormount_editor *editor, tensormount_ending ending, char **json)
{
    static const TmPublishMode modes[] = {[TENSORMOUNT_PUBLISH] = TM_PUBLISH_UNMOUNT,
                                          [TENSORMOUNT_DISCARD] = TM_PUBLISH_NOTHING,
                                          [TENSORMOUNT_ABANDON] = TM_PUBLISH_ABANDON};
    g_auto(TmCall) call = tm_call_to_edit(editor);
    if (call.error || !tm_call_check_ending(&call, ending))
        return tm_call_result(&call, -1, json);
    recall_all(editor);
    /* If it fails, others do not wait, and find the output old or new. */
    (void)announce(editor, true, NULL);
    TmProgress progress = tm_meter(&call.console, "publishing", 0);
    g_auto(TmReport) report = {0};
    tm_session_finish(editor->session, modes[ending], &progress, &report, &call.error);
    g_clear_pointer(&editor->session, tm_session_free);
    return give_report(&call, &report, json);
}

static void end(tensormount_editor *editor)
{
    g_auto(TmCall) call = tm_call_begin(&editor->lock, 0);
    recall_all(editor);
    g_clear_pointer(&editor->session, tm_session_free);
}

/* In a forked child it is left as it is, since freeing it would touch the work folder. */
void tensormount_close_editor(tensormount_editor *editor)
{
    if (!editor || editor->process != getpid())
        return;
    int code = errno;
    end(editor);
    let_go(editor);
    errno = code;
}
