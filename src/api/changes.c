/* What an editor holds, and changing it. */
#include "api/editor.h"
#include "api/values.h"
#include "format/metadata.h"
#include "format/text.h"
#include "tensor/dlpack.h"

#include <string.h>

enum { MAX_FILE = 256 << 20 };

static bool check_once(const tensormount_editor *editor, const char *name, GError **error)
{
    return !editor->inherited_lent || !g_hash_table_contains(editor->inherited, name) ||
           tm_fail(error, EALREADY,
                   "the interrupted edit that this one resumes has changed it already; ask to resume to "
                   "change it again, or discard that work to start over");
}

/* The path of a tensor that is to change, in a call that may have failed already. */
static char *path_to_change(TmCall *call, tensormount_editor *editor, const char *name)
{
    bool ok = !call->error && (name || tm_fail(&call->error, EINVAL, "it has no name")) &&
              check_once(editor, name, &call->error);
    return ok ? tm_tensor_path(editor->session->vfs, name, &call->error) : NULL;
}

static int conclude(TmCall *call, tensormount_editor *editor, const char *name)
{
    if (call->error)
        g_prefix_error(&call->error, "tensor '%.200s': ", name ? name : "");
    else
        g_hash_table_remove(editor->inherited, name);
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
    g_autofree char *path = path_to_change(&call, editor, name);
    TmMemory memory;
    TmFilling filling;
    if (path && tm_filling_of_memory(type, rank, shape, strides, data, &memory, &filling, &call.error))
        write_tensor(&call, editor, path, filling);
    return conclude(&call, editor, name);
}

int tensormount_put_dlpack(tensormount_editor *editor, const char *name, const void *dl_tensor)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autofree char *path = path_to_change(&call, editor, name);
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

int tensormount_put_tensor(tensormount_editor *editor, const char *name,
                           const tensormount_checkpoint *checkpoint, const tensormount_tensor *tensor)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autofree char *path = path_to_change(&call, editor, name);
    const TmLent *lent = tm_lent_of(checkpoint);
    bool placed = false;
    bool ok =
        path &&
        (!lent || lent->editor == editor ||
         tm_fail(&call.error, EXDEV, "it belongs to another edit; read its values, or publish that first")) &&
        (!lent || tm_snapshot_place(editor->session->vfs, &lent->snapshot, path, &placed, &call.error));
    mode_t readers = lent ? tm_readers(lent->snapshot.attrs.mode) : checkpoint->inner->readers;
    if (ok && !placed)
        write_tensor(&call, editor, path, tm_filling_of_tensor(tm_inner(tensor), readers));
    return conclude(&call, editor, name);
}

int tensormount_remove(tensormount_editor *editor, const char *name)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autofree char *path = path_to_change(&call, editor, name);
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
    editor->inherited_lent |= g_hash_table_contains(editor->inherited, name);
    return &lent->checkpoint;
}

char *tensormount_names(tensormount_editor *editor)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autoptr(TmPlan) plan = call.error ? NULL : tm_editor_plan(editor, &call.error);
    if (!plan)
        return NULL;
    g_autoptr(GPtrArray) names = g_ptr_array_sized_new(plan->items->len);
    for (guint i = 0; i < plan->items->len; i++)
        g_ptr_array_add(names, (char *)g_array_index(plan->items, TmItem, i).name);
    g_ptr_array_sort(names, tm_compare_natural_indirect);
    GString *text = g_string_new("[");
    for (guint i = 0; i < names->len; i++)
        tm_json_quote(g_string_append(text, i ? "," : ""), names->pdata[i]);
    return g_string_free(g_string_append_c(text, ']'), FALSE);
}

char *tensormount_get_metadata(tensormount_editor *editor)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autoptr(TmPlan) plan = call.error ? NULL : tm_editor_plan(editor, &call.error);
    if (!plan)
        return NULL;
    g_autoptr(GTree) all = tm_metadata_new();
    for (guint i = 0; i < plan->metadata->len; i++)
        tm_component_add_metadata(tm_checkpoint_component(editor->session->source, i),
                                  plan->metadata->pdata[i], all);
    GString *text = g_string_new(NULL);
    tm_metadata_append_compact(text, all);
    return g_string_free(text, FALSE);
}

/* Gives each component the keys that begin with its prefix, in the metadata of a plan. */
static TmPlan *share_out(const TmCheckpoint *source, const char *object, GError **error)
{
    g_autoptr(GBytes) text = g_bytes_new_static(object, strlen(object));
    g_autoptr(GTree) all = tm_metadata_parse(text, error);
    g_autoptr(TmPlan) plan = tm_plan_new(source);
    if (!all) {
        g_prefix_error(error, "invalid metadata: ");
        return NULL;
    }
    TM_METADATA_FOREACH (pair, all) {
        const char *key = g_tree_node_key(pair);
        int place = tm_checkpoint_place(source, key);
        if (place < 0) {
            tm_set_error(error, EINVAL, "the key '%.200s' is in none of the model's components, such as %s",
                         key, tm_checkpoint_component(source, 0)->prefix);
            return NULL;
        }
        g_tree_replace(plan->metadata->pdata[place],
                       g_strdup(key + strlen(tm_checkpoint_component(source, (size_t)place)->prefix)),
                       g_strdup(g_tree_node_value(pair)));
    }
    return g_steal_pointer(&plan);
}

int tensormount_put_metadata(tensormount_editor *editor, const char *object)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autoptr(TmPlan) old = call.error ? NULL : tm_editor_plan(editor, &call.error);
    g_autoptr(TmPlan) new =
        old ? share_out(editor->session->source, object ? object : "", &call.error) : NULL;
    for (guint i = 0; new && !call.error && i < new->metadata->len; i++) {
        if (tm_metadata_equal(old->metadata->pdata[i], new->metadata->pdata[i]))
            continue;
        g_autofree char *path =
            g_strconcat(tm_checkpoint_component(editor->session->source, i)->prefix, TM_METADATA_FILE, NULL);
        g_autoptr(GBytes) text = tm_metadata_format(new->metadata->pdata[i]);
        tm_path_replace(editor->session->vfs, path, &(TmFilling){text, .readers = ACCESSPERMS}, NULL,
                        &call.error);
    }
    return call.error ? -1 : 0;
}

static char *live_path(TmCall *call, const char *path)
{
    g_autofree char *framed = g_strconcat("/", path ? path : "", "/", NULL);
    bool ok = !call->error &&
              ((path && tm_path_stays_inside(path) && !strstr(framed, "/./") && !strstr(framed, "//")) ||
               tm_fail(&call->error, EINVAL, "it is no plain path within the model"));
    return ok ? g_strconcat(TM_LIVE_NAME "/", path, NULL) : NULL;
}

void *tensormount_get_file(tensormount_editor *editor, const char *path, size_t *size)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autofree char *whole = live_path(&call, path);
    g_autoptr(GBytes) bytes = whole ? tm_path_read(editor->session->vfs, whole, MAX_FILE, &call.error) : NULL;
    if (!bytes) {
        g_prefix_error(&call.error, "%.200s: ", path ? path : "");
        return NULL;
    }
    const char *data = g_bytes_get_data(bytes, size);
    return g_string_free(g_string_new_len(data, (gssize)*size), FALSE);
}

int tensormount_put_file(tensormount_editor *editor, const char *path, const void *data, size_t size)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autofree char *whole = live_path(&call, path);
    g_autoptr(GBytes) bytes = g_bytes_new_static(data, size);
    if (whole && !editor->session->output->is_folder)
        tm_set_error(&call.error, EROFS, "only a model folder has such files; end the output with /");
    else if (whole)
        tm_path_write(editor->session->vfs, whole, &(TmFilling){bytes, .readers = ACCESSPERMS}, NULL,
                      &call.error);
    g_prefix_error(&call.error, "%.200s: ", path ? path : "");
    return call.error ? -1 : 0;
}
