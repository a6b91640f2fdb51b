#include "vfs/content.h"

#include "format/metadata.h"
#include "stage/blob.h"
#include "stage/record.h"

#include <string.h>

TmRole tm_role_at(const TmNode *parent, const char *name)
{
    if (tm_names_is_tensor(name))
        return TM_ROLE_TENSOR;
    return parent->ino == TM_ROOT && strcmp(name, TM_METADATA_FILE) == 0 ? TM_ROLE_METADATA : TM_ROLE_SCRATCH;
}

TmRole tm_role_of(const TmNode *node)
{
    return node->parent && !node->folder ? tm_role_at(node->parent, node->name) : TM_ROLE_SCRATCH;
}

static TmVerdict judge_tensor(TmBlob *blob, const TmDtype *replaces, GError **why)
{
    if (!tm_blob_parse(blob, why))
        return TM_VERDICT_UNKNOWN;
    if (blob->header != TM_NPY_OK) {
        g_propagate_error(why, g_error_copy(blob->npy_problem));
        return blob->header == TM_NPY_BAD ? TM_VERDICT_REFUSED : TM_VERDICT_UNFINISHED;
    }
    if (!tm_npy_type(&blob->npy, replaces, why))
        return TM_VERDICT_REFUSED;
    return tm_npy_check_size(&blob->npy, blob->size, why) ? TM_VERDICT_GOOD : TM_VERDICT_UNFINISHED;
}

static TmVerdict judge_metadata(TmBlob *blob, GError **why)
{
    if (!tm_blob_parse_metadata(blob, why))
        return TM_VERDICT_UNKNOWN;
    if (blob->metadata)
        return TM_VERDICT_GOOD;
    tm_set_error(why, EINVAL, "invalid metadata: %s", blob->metadata_problem->message);
    return TM_VERDICT_UNFINISHED;
}

TmVerdict tm_judge(TmContent content, TmRole role, GError **why)
{
    if (role == TM_ROLE_SCRATCH) {
        tm_set_error(why, EINVAL, "a scratch file: only NAME" TM_NPY_SUFFIX " is a tensor");
        return TM_VERDICT_UNFINISHED;
    }
    if (!content.blob) {
        if (content.origin && (content.origin->dtype != NULL) == (role == TM_ROLE_TENSOR))
            return TM_VERDICT_GOOD;
        tm_set_error(why, EINVAL, role == TM_ROLE_TENSOR ? "not a .npy file" : "not JSON");
        return TM_VERDICT_REFUSED;
    }
    if (content.blob->damaged) {
        tm_set_error(why, EIO, "a write into it failed; write the whole file again");
        return TM_VERDICT_UNFINISHED;
    }
    return role == TM_ROLE_TENSOR ? judge_tensor(content.blob, content.replaces, why)
                                  : judge_metadata(content.blob, why);
}

/* The type that a good blob hands on to the file that replaces it. */
static const TmDtype *type_handed_on(const TmVfs *vfs, TmContent content)
{
    const TmNpy *npy = &content.blob->npy;
    const TmDtype *type = tm_npy_type(npy, content.replaces, NULL);
    if (npy->mark && !(vfs->config->cast.keep && content.replaces))
        return npy->mark;
    return content.replaces && content.replaces->kind == TM_KIND_FLOAT && tm_dtype_castable(type)
               ? content.replaces
               : type;
}

bool tm_content_fallback(const TmVfs *vfs, TmContent old, TmRole role, bool trust, TmContent *fallback,
                         GError **error)
{
    *fallback = (TmContent){.replaces = !old.blob && old.origin ? old.origin->dtype : old.replaces};
    if (role == TM_ROLE_SCRATCH)
        return true;
    fallback->origin = old.origin;
    fallback->spare = old.spare;
    if (!old.blob || !trust)
        return true;
    g_autoptr(GError) why = NULL;
    TmVerdict verdict = tm_judge(old, role, &why);
    if (verdict == TM_VERDICT_UNKNOWN) {
        g_propagate_error(error, g_steal_pointer(&why));
        return false;
    }
    if (verdict == TM_VERDICT_GOOD) {
        fallback->spare = old.blob;
        fallback->replaces = role == TM_ROLE_TENSOR ? type_handed_on(vfs, old) : NULL;
    }
    return true;
}

void tm_content_drop_spare(TmVfs *vfs, TmNode *node)
{
    TmContent content = tm_node_content(node);
    if (!content.spare || node->detail->writers > 0 || node->detail->busy ||
        (content.spare->precious && (!content.blob || content.blob->unsynced)) ||
        tm_judge(content, tm_role_of(node), NULL) != TM_VERDICT_GOOD)
        return;
    /* A resume takes a spare whose file is gone for none, so this needs no record. */
    content.spare = NULL;
    tm_node_set_content(vfs, node, content);
}

static bool copy_content(const TmVfs *vfs, TmContent from, uint64_t size, int fd, GError **error)
{
    if (from.blob)
        return tm_file_copy(from.blob->file, 0, size, fd, 0, error);
    if (from.origin->dtype)
        return tm_view_write(from.origin, &vfs->config->style, size, fd, NULL, error);
    GBytes *text = ((const TmMetadataOrigin *)from.origin)->text;
    return tm_pwrite(fd, g_bytes_get_data(text, NULL), size, 0) || tm_fail_errno(error, "cannot write");
}

static bool fill_blob(TmVfs *vfs, TmContent from, TmBlob *blob, uint64_t size, GError **error)
{
    if (!tm_blob_use(blob, error))
        return false;
    int fd = blob->fd;
    tm_blob_ref(from.blob);
    tm_unlock(vfs);
    bool ok = copy_content(vfs, from, size, fd, error);
    tm_lock(vfs);
    blob->size = size;
    blob->damaged = from.blob && from.blob->damaged;
    tm_blob_unref(vfs, from.blob);
    tm_blob_done(vfs, blob);
    return ok;
}

bool tm_content_restage(TmVfs *vfs, TmNode *node, uint64_t keep, bool trust, GError **error)
{
    TmBlob *blob = tm_blob_create(vfs, node->name, error);
    if (!blob)
        return false;
    TmContent content = {0};
    bool ok = (keep == 0 || fill_blob(vfs, tm_node_content(node), blob, keep, error)) &&
              tm_content_fallback(vfs, tm_node_content(node), tm_role_of(node), trust, &content, error);
    content.blob = blob;
    ok = ok && tm_record_node(vfs, node, tm_node_attrs(vfs, node), content, error);
    if (ok)
        tm_node_set_content(vfs, node, content);
    tm_blob_unref(vfs, blob);
    return ok;
}

static void release_remembered_blob(TmVfs *vfs)
{
    TmContent *content = vfs->removed_blob ? g_hash_table_lookup(vfs->removed, vfs->removed_blob) : NULL;
    if (content && content->spare) {
        tm_blob_unref(vfs, g_steal_pointer(&content->spare));
        /* The origin is older than what was removed, so it must not come back in its place. */
        content->origin = NULL;
    }
    g_clear_pointer(&vfs->removed_blob, g_free);
}

void tm_removed_remember(TmVfs *vfs, const char *path, TmContent fallback)
{
    if (tm_blob_ref(fallback.spare) || g_strcmp0(path, vfs->removed_blob) == 0) {
        release_remembered_blob(vfs);
        vfs->removed_blob = g_strdup(path);
    }
    if (fallback.origin || fallback.spare || fallback.replaces)
        g_hash_table_replace(vfs->removed, g_strdup(path), g_memdup2(&fallback, sizeof fallback));
}

TmContent tm_removed_recall(const TmVfs *vfs, const char *path)
{
    const TmContent *content = g_hash_table_lookup(vfs->removed, path);
    return content ? *content : (TmContent){0};
}

void tm_removed_settle(TmVfs *vfs, const char *path)
{
    release_remembered_blob(vfs);
    g_hash_table_remove(vfs->removed, path);
}

void tm_removed_forget(TmVfs *vfs, bool keep_types)
{
    release_remembered_blob(vfs);
    if (!keep_types)
        g_hash_table_remove_all(vfs->removed);
    GHashTableIter iter;
    gpointer content = NULL;
    for (g_hash_table_iter_init(&iter, vfs->removed); g_hash_table_iter_next(&iter, NULL, &content);)
        ((TmContent *)content)->origin = NULL;
}
