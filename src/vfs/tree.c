#include "vfs/tree.h"

#include "format/metadata.h"

#include <string.h>
#include <unistd.h>

enum { BLOCK = 4096, SECTOR = 512 };

struct TmTree {
    const TmOrigins *origins;
    TmNames names;
    TmArena arena;
    TmAttrs defaults;
    GPtrArray *nodes;    /* by inode number; NULL once gone */
    GHashTable *entries; /* nodes, by parent and name */
};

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

TmNode *tm_node_get(const TmTree *tree, TmIno ino)
{
    return ino < tree->nodes->len ? tree->nodes->pdata[ino] : NULL;
}

TmNode *tm_node_child(const TmTree *tree, const TmNode *parent, const char *name)
{
    return g_hash_table_lookup(tree->entries, &(TmNode){.parent = (TmNode *)parent, .name = name});
}

static void attach(TmTree *tree, TmNode *node, TmNode *parent)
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
    g_hash_table_add(tree->entries, node);
}

static void detach(TmTree *tree, TmNode *node)
{
    TmDetail *folder = node->parent->detail;
    g_hash_table_remove(tree->entries, node);
    *(node->previous ? &node->previous->next : &folder->first_child) = node->next;
    if (node->next)
        node->next->previous = node->previous;
    folder->subfolders -= node->folder;
    g_clear_pointer(&folder->listing, g_array_unref);
    node->parent = node->previous = node->next = NULL;
}

static TmNode *node_new(TmTree *tree, const char *name, bool folder)
{
    TmNode *node = g_new(TmNode, 1);
    *node = (TmNode){.name = name, .ino = tree->nodes->len, .refs = 1, .folder = folder};
    g_ptr_array_add(tree->nodes, node);
    if (folder)
        tm_node_detail(tree, node);
    return node;
}

TmNode *tm_node_add(TmTree *tree, TmNode *parent, const char *name, bool folder)
{
    TmNode *node = node_new(tree, g_strdup(name), folder);
    node->owns_name = true;
    attach(tree, node, parent);
    return node;
}

void tm_node_move(TmTree *tree, TmNode *node, TmNode *parent, const char *name)
{
    char *copy = g_strdup(name);
    detach(tree, node);
    if (node->owns_name)
        g_free((char *)node->name);
    node->name = copy;
    node->owns_name = true;
    attach(tree, node, parent);
}

static void node_free(TmTree *tree, TmNode *node)
{
    tree->nodes->pdata[node->ino] = NULL;
    if (node->detail) {
        tm_node_set_content(tree, node, (TmContent){0});
        g_clear_pointer(&node->detail->listing, g_array_unref);
        g_free(node->detail->refusal);
        g_free(node->detail);
    }
    if (node->owns_name)
        g_free((char *)node->name);
    g_free(node);
}

void tm_node_unref(TmTree *tree, TmNode *node, uint64_t count)
{
    node->refs -= MIN(count, node->refs - tm_node_linked(node));
    if (node->refs == 0)
        node_free(tree, node);
}

void tm_node_remove(TmTree *tree, TmNode *node)
{
    detach(tree, node);
    tm_node_unref(tree, node, 1);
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

TmAttrs tm_node_attrs(const TmTree *tree, const TmNode *node)
{
    if (node->detail)
        return node->detail->attrs;
    TmAttrs attrs = tree->defaults;
    attrs.mode = node->folder ? S_IFDIR | 0755 : S_IFREG | 0644;
    const TmTensor *tensor = tm_origin_tensor(tree->origins, node->origin);
    if (tensor)
        attrs.atime = attrs.mtime = attrs.ctime = tm_file_mtime(tensor->file);
    return attrs;
}

TmDetail *tm_node_detail(TmTree *tree, TmNode *node)
{
    if (!node->detail) {
        TmAttrs attrs = tm_node_attrs(tree, node);
        node->detail = g_new(TmDetail, 1);
        *node->detail = (TmDetail){.attrs = attrs, .content.origin = node->origin};
    }
    return node->detail;
}

TmContent tm_node_content(const TmNode *node)
{
    return node->detail ? node->detail->content : (TmContent){.origin = node->origin};
}

void tm_content_ref(const TmContent *content)
{
    tm_blob_ref(content->blob);
    /* A handle on the file that a spare came from may still be open. */
    for (size_t i = 0; i < TM_MAX_SPARES && content->spares[i]; i++)
        tm_blob_ref(content->spares[i])->sealed = true;
}

void tm_content_unref(const TmContent *content)
{
    tm_blob_unref(content->blob);
    for (size_t i = 0; i < TM_MAX_SPARES; i++)
        tm_blob_unref(content->spares[i]);
}

void tm_spares_renew(TmContent *content, TmBlob *newest)
{
    TmBlob *kept[TM_MAX_SPARES] = {newest};
    size_t count = newest != NULL;
    for (size_t i = 0; i < TM_MAX_SPARES && content->spares[i] && !(count && kept[count - 1]->precious);
         i++) {
        TmBlob *spare = content->spares[i];
        if (spare == newest || spare->damaged || !(spare->precious || spare->pins))
            continue;
        count = MIN(count + 1, TM_MAX_SPARES);
        kept[count - 1] = spare;
    }
    memcpy((void *)content->spares, (void *)kept, sizeof kept);
}

void tm_node_set_content(TmTree *tree, TmNode *node, TmContent content)
{
    TmDetail *detail = tm_node_detail(tree, node);
    tm_content_ref(&content);
    tm_content_unref(&detail->content);
    detail->content = content;
    node->origin = content.origin;
}

uint64_t tm_node_size(const TmTree *tree, const TmNode *node)
{
    if (node->detail && node->detail->content.blob)
        return node->detail->content.blob->size;
    return tm_origin_size(tree->origins, node->origin);
}

void tm_node_stat(const TmTree *tree, const TmNode *node, struct stat *st)
{
    TmAttrs attrs = tm_node_attrs(tree, node);
    uint64_t size = tm_node_size(tree, node);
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
static void add_origin(TmTree *tree, char *path, TmOrigin origin)
{
    TmNode *parent = tm_node_get(tree, TM_ROOT);
    for (char *slash; (slash = strchr(path, '/')); path = slash + 1) {
        *slash = '\0';
        TmNode *folder = tm_node_child(tree, parent, path);
        parent = folder && folder->folder ? folder : tm_node_add(tree, parent, path, true);
    }
    TmNode *node = node_new(tree, tm_arena_copy(&tree->arena, path, strlen(path) + 1), false);
    node->origin = origin;
    attach(tree, node, parent);
}

static void add_metadata(TmTree *tree, const GPtrArray *components)
{
    for (guint i = 0; i < components->len; i++) {
        const TmComponent *component = components->pdata[i];
        g_autofree char *path = g_strconcat(component->prefix, TM_METADATA_FILE, NULL);
        if (g_tree_nnodes(component->metadata) > 0)
            add_origin(tree, path, tm_origin(TM_ORIGIN_METADATA, i));
    }
}

TmTree *tm_tree_new(const TmOrigins *origins, bool split)
{
    const TmCheckpoint *source = tm_origins_source(origins);
    TmTree *tree = g_new0(TmTree, 1);
    tree->origins = origins;
    tm_names_init(&tree->names, split);
    struct timespec time = source->shards->len ? tm_file_mtime(tm_checkpoint_file(source, 0)) : tm_now();
    tree->defaults = (TmAttrs){.uid = getuid(), .gid = getgid(), .atime = time, .mtime = time, .ctime = time};
    tree->entries = g_hash_table_new(hash_entry, same_entry);
    tree->nodes = g_ptr_array_sized_new(source->tensors->len + 3);
    g_ptr_array_add(tree->nodes, NULL);
    node_new(tree, "", true);

    g_autoptr(GString) path = g_string_new(NULL);
    for (guint i = 0; i < source->tensors->len; i++) {
        tm_checkpoint_path(source, tm_checkpoint_tensor(source, i), &tree->names, path);
        add_origin(tree, path->str, tm_origin(TM_ORIGIN_TENSOR, i));
    }
    add_metadata(tree, source->components);
    return tree;
}

TmNames *tm_tree_names(TmTree *tree)
{
    return &tree->names;
}

void tm_tree_free(TmTree *tree)
{
    g_hash_table_unref(tree->entries);
    for (guint i = 0; i < tree->nodes->len; i++)
        if (tree->nodes->pdata[i])
            node_free(tree, tree->nodes->pdata[i]);
    g_ptr_array_unref(tree->nodes);
    tm_arena_clear(&tree->arena);
    tm_names_clear(&tree->names);
    g_free(tree);
}
