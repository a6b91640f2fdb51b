#include "vfs/tree.h"

#include "format/metadata.h"
#include "stage/blob.h"

#include <string.h>
#include <unistd.h>

enum { BLOCK = 4096, SECTOR = 512 };

static guint hash_entry(gconstpointer data)
{
    const TmNode *node = data;
    return g_str_hash(node->name) + node->parent->ino * 0x9E3779B1U;
}

static gboolean same_entry(gconstpointer a, gconstpointer b)
{
    const TmNode *x = a;
    const TmNode *y = b;
    return x->parent == y->parent && strcmp(x->name, y->name) == 0;
}

TmNode *tm_node_get(const TmVfs *vfs, TmIno ino)
{
    return ino < vfs->nodes->len ? vfs->nodes->pdata[ino] : NULL;
}

TmNode *tm_node_child(const TmVfs *vfs, const TmNode *parent, const char *name)
{
    return g_hash_table_lookup(vfs->entries, &(TmNode){.parent = (TmNode *)parent, .name = name});
}

static void attach(TmVfs *vfs, TmNode *node, TmNode *parent)
{
    TmDetail *folder = parent->detail;
    node->parent = parent;
    node->previous = NULL;
    node->next = folder->first_child;
    if (node->next)
        node->next->previous = node;
    folder->first_child = node;
    folder->subfolders += node->folder;
    g_clear_pointer(&folder->listing, g_array_unref);
    g_hash_table_add(vfs->entries, node);
}

static void detach(TmVfs *vfs, TmNode *node)
{
    TmDetail *folder = node->parent->detail;
    g_hash_table_remove(vfs->entries, node);
    *(node->previous ? &node->previous->next : &folder->first_child) = node->next;
    if (node->next)
        node->next->previous = node->previous;
    folder->subfolders -= node->folder;
    g_clear_pointer(&folder->listing, g_array_unref);
    node->parent = node->previous = node->next = NULL;
}

static TmNode *node_new(TmVfs *vfs, const char *name, bool folder)
{
    TmNode *node = g_new(TmNode, 1);
    *node = (TmNode){.name = name, .ino = vfs->nodes->len, .refs = 1, .folder = folder};
    g_ptr_array_add(vfs->nodes, node);
    if (folder)
        tm_node_detail(vfs, node);
    return node;
}

TmNode *tm_node_add(TmVfs *vfs, TmNode *parent, const char *name, bool folder)
{
    TmNode *node = node_new(vfs, g_strdup(name), folder);
    node->owns_name = true;
    attach(vfs, node, parent);
    return node;
}

void tm_node_move(TmVfs *vfs, TmNode *node, TmNode *parent, const char *name)
{
    char *copy = g_strdup(name);
    detach(vfs, node);
    if (node->owns_name)
        g_free((char *)node->name);
    node->name = copy;
    node->owns_name = true;
    attach(vfs, node, parent);
}

static void node_free(TmVfs *vfs, TmNode *node)
{
    vfs->nodes->pdata[node->ino] = NULL;
    if (node->detail) {
        tm_node_set_content(vfs, node, (TmContent){0});
        g_clear_pointer(&node->detail->listing, g_array_unref);
        g_free(node->detail->refusal);
        g_free(node->detail);
    }
    if (node->owns_name)
        g_free((char *)node->name);
    g_free(node);
}

void tm_node_unref(TmVfs *vfs, TmNode *node, uint64_t count)
{
    node->refs -= MIN(count, node->refs - tm_node_linked(node));
    if (node->refs == 0)
        node_free(vfs, node);
}

void tm_node_remove(TmVfs *vfs, TmNode *node)
{
    detach(vfs, node);
    tm_node_unref(vfs, node, 1);
}

bool tm_node_within(const TmNode *node, const TmNode *folder)
{
    while (node && node != folder)
        node = node->parent;
    return node != NULL;
}

TmNode *tm_node_next(const TmNode *node)
{
    if (node->folder && node->detail->first_child)
        return node->detail->first_child;
    while (node && !node->next)
        node = node->parent;
    return node ? node->next : NULL;
}

char *tm_node_path(const TmNode *node, const char *name)
{
    GString *path = g_string_new(name);
    for (; node->ino != TM_ROOT; node = node->parent) {
        g_string_prepend(path->len ? g_string_prepend_c(path, '/') : path, node->name);
        if (!node->parent)
            break;
    }
    return g_string_free(path, FALSE);
}

TmAttrs tm_node_attrs(const TmVfs *vfs, const TmNode *node)
{
    if (node->detail)
        return node->detail->attrs;
    TmAttrs attrs = vfs->defaults;
    attrs.mode = node->folder ? S_IFDIR | 0755 : S_IFREG | 0644;
    if (node->origin && node->origin->file)
        attrs.atime = attrs.mtime = attrs.ctime = tm_file_mtime(node->origin->file);
    return attrs;
}

TmDetail *tm_node_detail(TmVfs *vfs, TmNode *node)
{
    if (!node->detail) {
        TmAttrs attrs = tm_node_attrs(vfs, node);
        node->detail = g_new(TmDetail, 1);
        *node->detail = (TmDetail){.attrs = attrs};
    }
    return node->detail;
}

TmContent tm_node_content(const TmNode *node)
{
    const TmDetail *detail = node->detail;
    if (!detail)
        return (TmContent){.origin = node->origin};
    return (TmContent){node->origin, detail->blob, detail->spare, detail->replaces};
}

void tm_node_set_content(TmVfs *vfs, TmNode *node, TmContent content)
{
    TmDetail *detail = tm_node_detail(vfs, node);
    TmContent old = tm_node_content(node);
    node->origin = content.origin;
    detail->blob = tm_blob_ref(content.blob);
    detail->spare = tm_blob_ref(content.spare);
    detail->replaces = content.replaces;
    /* A handle on the file that it came from may still be open. */
    if (content.spare)
        content.spare->sealed = true;
    tm_blob_unref(vfs, old.blob);
    tm_blob_unref(vfs, old.spare);
}

uint64_t tm_node_size(const TmVfs *vfs, const TmNode *node)
{
    if (node->detail && node->detail->blob)
        return node->detail->blob->size;
    if (!node->origin)
        return 0;
    return node->origin->dtype ? tm_view_size(node->origin, &vfs->config->style) : node->origin->size;
}

void tm_node_stat(const TmVfs *vfs, const TmNode *node, struct stat *st)
{
    TmAttrs attrs = tm_node_attrs(vfs, node);
    uint64_t size = tm_node_size(vfs, node);
    nlink_t links = node->folder ? 2 + node->detail->subfolders : 1;
    *st = (struct stat){
        .st_ino = node->ino,
        .st_mode = attrs.mode,
        .st_nlink = tm_node_linked(node) ? links : 0,
        .st_uid = attrs.uid,
        .st_gid = attrs.gid,
        .st_size = (off_t)size,
        .st_blocks = (blkcnt_t)((size + SECTOR - 1) / SECTOR),
        .st_blksize = BLOCK,
        .st_atim = attrs.atime,
        .st_mtim = attrs.mtime,
        .st_ctim = attrs.ctime,
    };
}

/* Adds a file of the source, and the folders on its way. Cuts `path` up. */
static void add_origin(TmVfs *vfs, char *path, const TmTensor *origin)
{
    TmNode *parent = tm_node_get(vfs, TM_ROOT);
    for (char *slash; (slash = strchr(path, '/')); path = slash + 1) {
        *slash = '\0';
        TmNode *folder = tm_node_child(vfs, parent, path);
        parent = folder && folder->folder ? folder : tm_node_add(vfs, parent, path, true);
    }
    TmNode *node = node_new(vfs, tm_arena_copy(&vfs->arena, path, strlen(path) + 1), false);
    node->origin = origin;
    attach(vfs, node, parent);
}

static void add_metadata(TmVfs *vfs)
{
    const GPtrArray *components = vfs->source->components;
    /* Nodes point into the array, so it must never move. */
    vfs->metadata_origins = g_array_sized_new(FALSE, FALSE, sizeof(TmMetadataOrigin), components->len);
    for (guint i = 0; i < components->len; i++) {
        const TmComponent *component = components->pdata[i];
        if (g_tree_nnodes(component->metadata) == 0)
            continue;
        TmMetadataOrigin origin = {.tensor.name = TM_METADATA_KEY,
                                   .text = tm_metadata_format(component->metadata)};
        origin.tensor.size = g_bytes_get_size(origin.text);
        g_array_append_val(vfs->metadata_origins, origin);
        g_autofree char *path = g_strconcat(component->prefix, TM_METADATA_FILE, NULL);
        add_origin(
            vfs, path,
            &g_array_index(vfs->metadata_origins, TmMetadataOrigin, vfs->metadata_origins->len - 1).tensor);
    }
}

void tm_tree_build(TmVfs *vfs)
{
    const TmCheckpoint *source = vfs->source;
    struct timespec time = source->shards->len ? tm_file_mtime(tm_checkpoint_file(source, 0)) : tm_now();
    vfs->defaults = (TmAttrs){.uid = getuid(), .gid = getgid(), .atime = time, .mtime = time, .ctime = time};
    vfs->entries = g_hash_table_new(hash_entry, same_entry);
    vfs->nodes = g_ptr_array_sized_new(source->tensors->len + 3);
    g_ptr_array_add(vfs->nodes, NULL);
    node_new(vfs, "", true);

    g_autoptr(GString) path = g_string_new(NULL);
    for (guint i = 0; i < source->tensors->len; i++) {
        tm_checkpoint_path(source, tm_checkpoint_tensor(source, i), &vfs->names, path);
        add_origin(vfs, path->str, tm_checkpoint_tensor(source, i));
    }
    add_metadata(vfs);
}

void tm_tree_free(TmVfs *vfs)
{
    if (!vfs->nodes)
        return;
    g_hash_table_unref(vfs->entries);
    for (guint i = 0; i < vfs->nodes->len; i++)
        if (vfs->nodes->pdata[i])
            node_free(vfs, vfs->nodes->pdata[i]);
    g_ptr_array_unref(vfs->nodes);
    for (guint i = 0; i < vfs->metadata_origins->len; i++)
        g_bytes_unref(g_array_index(vfs->metadata_origins, TmMetadataOrigin, i).text);
    g_array_unref(vfs->metadata_origins);
    tm_arena_clear(&vfs->arena);
}
