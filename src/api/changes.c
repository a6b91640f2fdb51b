/* An editor's tensors. */
#include "api/editor.h"
#include "api/values.h"
#include "format/json.h"
#include "format/text.h"
#include "tensor/dlpack.h"

/* The path of a tensor that is to change, in a call that may have failed already. */
static char *path_to_change(TmCall *call, tensormount_editor *editor, const char *name, bool removes)
{
    bool ok = !call->error && (name || tm_fail(&call->error, EINVAL, "it has no name")) &&
              tm_rerun_check(&editor->rerun, TM_RERUN_TENSOR, name, removes, &call->error);
    return ok ? tm_tensor_path(editor->session->vfs, name, &call->error) : NULL;
}

static int conclude(TmCall *call, tensormount_editor *editor, const char *name)
{
    if (call->error)
        g_prefix_error(&call->error, "tensor '%.200s': ", name ? name : "");
    else
        tm_rerun_note_changed(&editor->rerun, TM_RERUN_TENSOR, name);
    return call->error ? -1 : 0;
}

/* Frees the head. */
static void write_tensor(TmCall *call, tensormount_editor *editor, const char *path, TmFilling filling)
{
    TmProgress progress = tm_meter(&call->console, "writing", filling.size);
    tm_path_replace(editor->session->vfs, path, &filling, &progress, &call->error);
    g_bytes_unref(filling.head);
}

int tensormount_put(tensormount_editor *editor, const char *name, const char *type, size_t rank,
                    const uint64_t *shape, const int64_t *strides, const void *data)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autofree char *path = path_to_change(&call, editor, name, false);
    TmMemory memory;
    TmFilling filling;
    if (path && tm_filling_of_memory(type, rank, shape, strides, data, &memory, &filling, &call.error))
        write_tensor(&call, editor, path, filling);
    return conclude(&call, editor, name);
}

int tensormount_put_dlpack(tensormount_editor *editor, const char *name, const void *dl_tensor)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autofree char *path = path_to_change(&call, editor, name, false);
    const TmDlTensor *given = dl_tensor;
    int64_t strides[TM_NPY_MAX_RANK];
    const TmDtype *type = path ? tm_dlpack_read(given, strides, &call.error) : NULL;
    TmMemory memory;
    TmFilling filling;
    if (type && tm_filling_of_memory(
                    type->name, (size_t)given->rank, given->shape, given->strides ? strides : NULL,
                    given->data ? (char *)given->data + given->offset : NULL, &memory, &filling, &call.error))
        write_tensor(&call, editor, path, filling);
    return conclude(&call, editor, name);
}

/* No call holds two editors, as two threads could then wait for each other. */
static int put_anothers(tensormount_editor *editor, const char *name, const TmLent *lent)
{
    const TmTensor *tensor = &lent->snapshot.tensor;
    tensormount_values *values =
        tensormount_load(&lent->checkpoint, (const tensormount_tensor *)tensor, tensor->dtype->name, NULL, 0);
    if (!values)
        return -1;
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autofree char *path = path_to_change(&call, editor, name, false);
    TmFilling filling = tm_filling_of_tensor(tensor, tm_readers(lent->snapshot.attrs.mode));
    TmMemory memory;
    tm_filling_from(&filling, values->data, &memory);
    if (path)
        write_tensor(&call, editor, path, filling);
    else
        g_bytes_unref(filling.head);
    tensormount_release(values);
    return conclude(&call, editor, name);
}

int tensormount_put_tensor(tensormount_editor *editor, const char *name,
                           const tensormount_checkpoint *checkpoint, const tensormount_tensor *tensor)
{
    const TmLent *lent = tm_lent_of(checkpoint);
    if (lent && lent->editor != editor)
        return put_anothers(editor, name, lent);
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autofree char *path = path_to_change(&call, editor, name, false);
    bool placed = false;
    bool ok = path &&
              (!lent || tm_snapshot_place(editor->session->vfs, &lent->snapshot, path, &placed, &call.error));
    mode_t readers = lent ? tm_readers(lent->snapshot.attrs.mode) : checkpoint->inner->readers;
    if (ok && !placed)
        write_tensor(&call, editor, path, tm_filling_of_tensor(tm_inner(tensor), readers));
    return conclude(&call, editor, name);
}

int tensormount_remove(tensormount_editor *editor, const char *name)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autofree char *path = path_to_change(&call, editor, name, true);
    if (path)
        tm_path_remove(editor->session->vfs, path, &call.error);
    return conclude(&call, editor, name);
}

int tensormount_has(tensormount_editor *editor, const char *name)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    if (call.error || !name)
        return call.error ? -1 : 0;
    TmSnapshot snapshot;
    if (tm_snapshot_take(editor->session->vfs, name, &snapshot, &call.error)) {
        tm_snapshot_drop(editor->session->vfs, &snapshot);
        return 1;
    }
    if (call.error->code == ENOENT)
        g_clear_error(&call.error);
    return call.error ? -1 : 0;
}

tensormount_checkpoint *tensormount_get(tensormount_editor *editor, const char *name)
{
    if (!name)
        return tm_call_refuse(ENOENT, "no tensor of that name");
    g_auto(TmCall) call = tm_call_to_edit(editor);
    TmLent *lent = call.error ? NULL : tm_editor_lend(editor, name, &call.error);
    if (!lent)
        return NULL;
    tm_rerun_note_shown(&editor->rerun, TM_RERUN_TENSOR, name);
    return &lent->checkpoint;
}

char *tensormount_names(tensormount_editor *editor)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autoptr(TmPlan) plan = call.error ? NULL : tm_editor_plan(editor, &call.error);
    if (!plan)
        return NULL;
    editor->rerun.listed = true;
    g_autoptr(GPtrArray) names = g_ptr_array_sized_new(plan->items->len);
    for (guint i = 0; i < plan->items->len; i++)
        g_ptr_array_add(names, (char *)g_array_index(plan->items, TmItem, i).name);
    g_ptr_array_sort(names, tm_compare_natural_indirect);
    GString *text = g_string_new("[");
    for (guint i = 0; i < names->len; i++)
        tm_json_quote(g_string_append(text, i ? "," : ""), names->pdata[i]);
    return g_string_free(g_string_append_c(text, ']'), FALSE);
}
