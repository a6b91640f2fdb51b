/* Attributes: stat, chmod and their kin, extended attributes and statfs. */
#include "format/text.h"
#include "tensor/payload.h"
#include "vfs/content.h"
#include "vfs/durable/recorder.h"
#include "vfs/durable/whole.h"
#include "vfs/live/names.h"
#include "vfs/write.h"

#include <limits.h>
#include <string.h>

#define XATTR_PREFIX "user.tensor."

enum { BLOCK = 4096 };

int tm_vfs_getattr(TmVfs *vfs, TmIno ino, struct stat *st)
{
    TM_LOCKED(vfs);
    const TmNode *node = tm_node_get(vfs->tree, ino);
    if (node)
        tm_node_stat(vfs->tree, node, st);
    return node ? 0 : ESTALE;
}

static struct timespec given_time(struct timespec time)
{
    return time.tv_nsec == UTIME_NOW ? tm_now() : time;
}

static int set_attrs(TmVfs *vfs, TmNode *node, unsigned fields, const struct stat *st)
{
    int failure = tm_begin_change(vfs, node);
    if (failure)
        return failure;
    TmAttrs attrs = tm_node_attrs(vfs->tree, node);
    if (fields & TM_SET_MODE)
        attrs.mode = (attrs.mode & S_IFMT) | (st->st_mode & ALLPERMS);
    if (fields & TM_SET_UID)
        attrs.uid = st->st_uid;
    if (fields & TM_SET_GID)
        attrs.gid = st->st_gid;
    if (fields & TM_SET_ATIME)
        attrs.atime = given_time(st->st_atim);
    if (fields & TM_SET_MTIME)
        attrs.mtime = given_time(st->st_mtim);
    attrs.ctime = tm_now();
    g_autoptr(GError) error = NULL;
    if (!tm_recorder_node(vfs, node, attrs, tm_node_content(node), &error))
        return tm_node_failure(vfs, node, error);
    tm_node_detail(vfs->tree, node)->attrs = attrs;
    /* A plain touch accepts what is unfinished. Programs that copy times give their own. */
    TmBlob *blob = node->detail->content.blob;
    if (!blob || !(blob->state == TM_BLOB_UNFINISHED || tm_blob_has_gaps(blob)) || (fields & TM_SET_SIZE) ||
        !(fields & TM_SET_MTIME) || st->st_mtim.tv_nsec != UTIME_NOW)
        return 0;
    return tm_whole_accept(vfs, blob, &error) ? 0 : tm_node_failure(vfs, node, error);
}

int tm_vfs_setattr(TmVfs *vfs, TmIno ino, TmHandle *handle, unsigned fields, struct stat *st)
{
    TM_LOCKED(vfs);
    TmNode *node = tm_node_get(vfs->tree, ino);
    if (!node)
        return ESTALE;
    int failure = tm_live_check(vfs, node);
    if (!failure && (fields & TM_SET_SIZE))
        failure = tm_truncate(vfs, node, handle, (uint64_t)st->st_size);
    if (!failure && (fields & ~(unsigned)TM_SET_SIZE))
        failure = set_attrs(vfs, node, fields, st);
    tm_node_stat(vfs->tree, node, st);
    return failure;
}

static void add_attribute(GPtrArray *pairs, const char *key, char *value)
{
    g_ptr_array_add(pairs, g_strconcat(XATTR_PREFIX, key, NULL));
    g_ptr_array_add(pairs, value);
}

/* Names and values in turn. A staged tensor has no source and no offset yet. */
static GPtrArray *describe(const TmVfs *vfs, const TmNode *node)
{
    GPtrArray *pairs = g_ptr_array_new_with_free_func(g_free);
    TmContent content = tm_node_content(node);
    if (tm_role_of(vfs, node) != TM_ROLE_TENSOR || tm_judge(content, TM_ROLE_TENSOR, NULL) != TM_VERDICT_GOOD)
        return pairs;
    const TmTensor *tensor =
        content.blob ? &content.blob->npy.tensor : tm_origin_tensor(vfs->origins, content.origin);
    g_autofree char *name = vfs->stage ? tm_node_tensor_name(vfs->tree, node, NULL) : g_strdup(tensor->name);
    if (name) {
        const TmComponent *component =
            tm_checkpoint_component(vfs->source, (size_t)tm_checkpoint_place(vfs->source, name));
        add_attribute(pairs, "name", g_strdup(name + strlen(component->prefix)));
    }
    add_attribute(pairs, "dtype", g_strdup(tm_payload_undecoded(tensor).dtype->name));
    add_attribute(pairs, "shape", tm_shape_text(tensor->shape, tensor->rank));
    if (!content.blob) {
        add_attribute(pairs, "source", g_strdup(tm_file_path(tensor->file)));
        add_attribute(pairs, "offset", g_strdup_printf("%" G_GUINT64_FORMAT, tensor->offset));
    }
    return pairs;
}

int tm_vfs_xattr(TmVfs *vfs, TmIno ino, const char *name, GString *out)
{
    /* This answer makes ls stop asking each file for its label and its ACL. */
    if (name && !g_str_has_prefix(name, "user."))
        return EOPNOTSUPP;
    TM_LOCKED(vfs);
    const TmNode *node = tm_node_get(vfs->tree, ino);
    if (!node)
        return ESTALE;
    g_autoptr(GPtrArray) pairs = describe(vfs, node);
    for (guint i = 0; i < pairs->len; i += 2) {
        const char *key = pairs->pdata[i];
        if (!name) {
            g_string_append_len(out, key, (gssize)strlen(key) + 1);
        } else if (strcmp(name, key) == 0) {
            for (const char *at = pairs->pdata[i + 1]; *at; at += tm_at_nul(at) ? 2 : 1)
                g_string_append_c(out, tm_at_nul(at) ? '\0' : *at);
            return 0;
        }
    }
    return name ? ENODATA : 0;
}

int tm_vfs_statfs(TmVfs *vfs, struct statvfs *st)
{
    *st = (struct statvfs){.f_bsize = BLOCK, .f_frsize = BLOCK, .f_files = vfs->source->tensors->len};
    for (guint i = 0; i < vfs->source->shards->len; i++)
        st->f_blocks += (tm_file_size(tm_checkpoint_file(vfs->source, i)) + BLOCK - 1) / BLOCK;
    if (vfs->stage && statvfs(vfs->stage->blobs.folder, st) != 0)
        return errno;
    st->f_namemax = NAME_MAX;
    return 0;
}

double tm_vfs_bytes(TmVfs *vfs)
{
    TM_LOCKED(vfs);
    double bytes = 0;
    for (const TmNode *node = vfs->tree->root; node; node = tm_node_next(vfs->tree, node)) {
        TmContent content = tm_node_content(node);
        const TmTensor *tensor = tm_origin_tensor(vfs->origins, content.origin);
        if (tm_role_of(vfs, node) == TM_ROLE_TENSOR && (content.blob || tensor))
            bytes += (double)(content.blob ? content.blob->size : tensor->size);
    }
    return bytes;
}
