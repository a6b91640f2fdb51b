#include "vfs/tree.h"

#include "format/metadata.h"

#include <string.h>
#include <unistd.h>

enum {
    BLOCK = 4096,
    SECTOR = 512,
    SLAB_NODES = 1024,
    /* Names repeat, as `weight.npy` does with --tree. This many recent ones are shared. */
    RECENT_NAMES = 32768,
    MAX_FOLDERS = 4000000,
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
    if (ino == TM_LIVE_ROOT)
        return tree->live;
    ino &= ~TM_LIVE_ROOT;
    if (ino >= tree->first_later)
        return ino - tree->first_later < tree->later->len ? tree->later->pdata[ino - tree->first_later]
                                                          : NULL;
    TmNode *node = (TmNode *)tree->slabs->pdata[ino / SLAB_NODES] + ino % SLAB_NODES;
    return node->refs ? node : NULL;
}

TmNode *tm_node_child(const TmTree *tree, const TmNode *parent, const char *name)
{
    return g_hash_table_lookup(tree->entries, &(TmNode){.parent = (TmNode *)parent, .name = name});
}

TmNode *tm_node_at(const TmTree *tree, const TmNode *folder, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", 0);
    for (char **name = names; folder && *name; name++)
        folder = tm_node_child(tree, folder, *name);
    return (TmNode *)folder;
}

bool tm_node_is_live(const TmNode *node)
{
    while (node && node->ino)
        node = node->parent;
    return node != NULL;
}

static void forget_listing(TmNode *folder)
{
    if (folder->detail)
        g_clear_pointer(&folder->detail->listing, g_array_unref);
}

static void attach(TmTree *tree, TmNode *node, TmNode *parent)
{
    node->parent = parent;
    node->previous = 0;
    node->next = parent->first_child;
    if (node->next)
        tm_node_get(tree, node->next)->previous = node->ino;
    parent->first_child = node->ino;
    if (node->folder)
        parent->subfolders++;
    forget_listing(parent);
    g_hash_table_add(tree->entries, node);
}

static void detach(TmTree *tree, TmNode *node)
{
    TmNode *parent = node->parent;
    g_hash_table_remove(tree->entries, node);
    *(node->previous ? &tm_node_get(tree, node->previous)->next : &parent->first_child) = node->next;
    if (node->next)
        tm_node_get(tree, node->next)->previous = node->previous;
    if (node->folder)
        parent->subfolders--;
    forget_listing(parent);
    node->parent = NULL;
    node->previous = node->next = 0;
}

TmNode *tm_node_add(TmTree *tree, TmNode *parent, const char *name, bool folder)
{
    TmNode *node = g_new(TmNode, 1);
    *node = (TmNode){.name = g_strdup(name),
                     .ino = tree->first_later + tree->later->len,
                     .refs = 1,
                     .born_live = parent->born_live,
                     .folder = folder,
                     .owns_name = true};
    g_ptr_array_add(tree->later, node);
    attach(tree, node, parent);
    return node;
}

TmNode *tm_node_make_way(TmTree *tree, TmNode *folder, const char *path, bool force)
{
    g_auto(GStrv) names = g_strsplit(path, "/", 0);
    for (char **name = names; *name && name[1]; name++) {
        TmNode *child = tm_node_child(tree, folder, *name);
        if (child && !child->folder && !force)
            return NULL;
        if (child && !child->folder)
            tm_node_remove(tree, g_steal_pointer(&child));
        folder = child ? child : tm_node_add(tree, folder, *name, true);
    }
    return folder;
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
    if (node->detail) {
        tm_node_set_content(tree, node, (TmContent){0});
        g_clear_pointer(&node->detail->listing, g_array_unref);
        g_clear_pointer(&node->detail->shown, tm_shown_free);
        g_free(node->detail->refusal);
        g_free(node->detail);
    }
    if (node->owns_name)
        g_free((char *)node->name);
    node->refs = 0;
    if (node->ino >= tree->first_later)
        g_clear_pointer(&tree->later->pdata[node->ino - tree->first_later], g_free);
}

void tm_node_unref(TmTree *tree, TmNode *node, uint64_t count)
{
    if (node->refs < UINT32_MAX)
        node->refs -= (uint32_t)MIN(count, node->refs - tm_node_linked(node));
    if (node->refs == 0)
        node_free(tree, node);
}

void tm_node_remove(TmTree *tree, TmNode *node)
{
    detach(tree, node);
    tm_node_unref(tree, node, 1);
}

void tm_node_remove_children(TmTree *tree, TmNode *folder)
{
    for (TmNode *node = folder; tm_node_has_children(folder);) {
        while (tm_node_has_children(node))
            node = tm_node_get(tree, node->first_child);
        TmNode *parent = node->parent;
        tm_node_remove(tree, node);
        node = parent;
    }
}

bool tm_node_within(const TmNode *node, const TmNode *folder)
{
    while (node && node != folder)
        node = node->parent;
    return node != NULL;
}

TmNode *tm_node_next(const TmTree *tree, const TmNode *node)
{
    if (tm_node_has_children(node))
        return tm_node_get(tree, node->first_child);
    while (!node->next && node->ino > TM_ROOT)
        node = node->parent;
    if (node->ino <= TM_ROOT)
        return node->ino ? tree->live : NULL;
    return tm_node_get(tree, node->next);
}

static char *path_from_top(const TmNode *node, const char *name, bool within_live)
{
    GString *path = g_string_new(name);
    for (; node->ino != TM_ROOT && !(within_live && node->ino == 0); node = node->parent) {
        g_string_prepend(path->len ? g_string_prepend_c(path, '/') : path, node->name);
        if (!node->parent)
            break;
    }
    return g_string_free(path, FALSE);
}

char *tm_node_path(const TmNode *node, const char *name)
{
    return path_from_top(node, name, false);
}

char *tm_node_model_path(const TmNode *node, const char *name)
{
    return path_from_top(node, name, true);
}

char *tm_node_tensor_name(TmTree *tree, const TmNode *node, GError **error)
{
    g_autofree char *path = tm_node_path(node, NULL);
    return tm_checkpoint_name_at(tree->origins->source, path, &tree->names, error);
}

TmAttrs tm_node_attrs(const TmTree *tree, const TmNode *node)
{
    if (node->detail)
        return node->detail->attrs;
    TmAttrs attrs = tree->defaults;
    const TmCheckpoint *source = tree->origins->source;
    attrs.mode = node->folder ? S_IFDIR | (0755 & tm_checkpoint_tree_readers(source))
                              : S_IFREG | (0644 & source->readers);
    const TmTensor *tensor = tm_origin_tensor(tree->origins, tm_node_content(node).origin);
    if (tensor)
        attrs.atime = attrs.mtime = attrs.ctime = tm_file_mtime(tensor->file);
    return attrs;
}

TmDetail *tm_node_detail(TmTree *tree, TmNode *node)
{
    if (!node->detail) {
        TmAttrs attrs = tm_node_attrs(tree, node);
        TmContent content = tm_node_content(node);
        node->detail = g_new(TmDetail, 1);
        *node->detail = (TmDetail){.attrs = attrs, .content = content};
    }
    return node->detail;
}

TmContent tm_node_content(const TmNode *node)
{
    if (node->detail)
        return node->detail->content;
    return node->folder ? (TmContent){0} : (TmContent){.origin = node->origin};
}

void tm_content_ref(const TmContent *content)
{
    tm_blob_ref(content->blob);
    for (size_t i = 0; i < TM_MAX_SPARES; i++)
        tm_blob_hold(content->spares[i]);
}

void tm_content_unref(const TmContent *content)
{
    tm_blob_unref(content->blob);
    for (size_t i = 0; i < TM_MAX_SPARES; i++)
        tm_blob_let_go(content->spares[i]);
}

void tm_spares_renew(TmContent *content, TmBlob *newest)
{
    TmBlob *kept[TM_MAX_SPARES] = {newest};
    size_t count = newest != NULL;
    for (size_t i = 0;
         i < TM_MAX_SPARES && content->spares[i] && !(count && tm_blob_is_promised(kept[count - 1])); i++) {
        TmBlob *spare = content->spares[i];
        if (spare == newest || spare->state == TM_BLOB_DAMAGED ||
            !(tm_blob_is_promised(spare) || spare->pins))
            continue;
        count = MIN(count + 1, TM_MAX_SPARES);
        kept[count - 1] = spare;
    }
    memcpy((void *)content->spares, (void *)kept, sizeof kept);
}

void tm_spares_push(TmContent *content, TmBlob *newest)
{
    TmBlob **spares = content->spares;
    size_t moved = spares[TM_MAX_SPARES - 1] ? TM_MAX_SPARES - 2 : TM_MAX_SPARES - 1;
    memmove((void *)(spares + 1), (void *)spares, moved * sizeof(TmBlob *));
    spares[0] = newest;
}

void tm_node_set_content(TmTree *tree, TmNode *node, TmContent content)
{
    TmDetail *detail = tm_node_detail(tree, node);
    tm_content_ref(&content);
    tm_content_unref(&detail->content);
    detail->content = content;
    if (content.blob)
        content.blob->node = node->ino;
}

uint64_t tm_node_size(const TmTree *tree, const TmNode *node)
{
    if (node->detail && node->detail->content.blob)
        return node->detail->content.blob->size;
    return tm_node_shown(node) ? tm_node_shown(node)->size
                               : tm_origin_size(tree->origins, tm_node_content(node).origin);
}

void tm_node_stat(const TmTree *tree, const TmNode *node, struct stat *st)
{
    TmAttrs attrs = tm_node_attrs(tree, node);
    uint64_t size = tm_node_size(tree, node);
    nlink_t links = node->folder ? 2U + node->subfolders : 1;
    *st = (struct stat){
        .st_ino = tm_node_number(node),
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

typedef struct {
    TmTree *tree;
    const char **recent;
    unsigned folders;
} Builder;

static TmNode *build_node(Builder *builder, TmNode *parent, const char *name, bool folder)
{
    TmTree *tree = builder->tree;
    const char **shared = &builder->recent[g_str_hash(name) % RECENT_NAMES];
    if (!*shared || strcmp(*shared, name) != 0)
        *shared = tm_arena_copy(&tree->arena, name, strlen(name) + 1);
    uint32_t ino = tree->first_later++;
    if (ino / SLAB_NODES == tree->slabs->len)
        g_ptr_array_add(tree->slabs, g_new0(TmNode, SLAB_NODES));
    TmNode *node = (TmNode *)tree->slabs->pdata[ino / SLAB_NODES] + ino % SLAB_NODES;
    *node = (TmNode){.name = *shared, .ino = ino, .refs = 1, .folder = folder};
    if (parent)
        attach(tree, node, parent);
    builder->folders += folder && parent;
    return node;
}

/* Adds a file of the source, and the folders on its way. Cuts `path` up. */
static void add_origin(Builder *builder, char *path, TmOrigin origin)
{
    TmNode *parent = builder->tree->root;
    for (char *slash; (slash = strchr(path, '/')); path = slash + 1) {
        *slash = '\0';
        TmNode *folder = tm_node_child(builder->tree, parent, path);
        parent = folder && folder->folder ? folder : build_node(builder, parent, path, true);
    }
    build_node(builder, parent, path, false)->origin = origin;
}

static bool build(TmTree *tree, const TmCheckpoint *source, const char *const *names)
{
    g_autofree const char **recent = g_new0(const char *, RECENT_NAMES);
    Builder builder = {tree, recent, 0};
    TmNode *root = tree->root = build_node(&builder, NULL, "", true);
    /* Its own number is 0, which no link can name. */
    tree->live = g_memdup2(
        &(TmNode){TM_LIVE_NAME, root, .refs = UINT32_MAX, .born_live = true, .folder = true}, sizeof *root);
    g_hash_table_add(tree->entries, tree->live);
    tm_node_detail(tree, tree->live)->attrs.mode = S_IFDIR | (0755 & source->folder_readers);
    g_autoptr(GString) path = g_string_new(NULL);
    for (guint i = 0; i < source->tensors->len && builder.folders <= MAX_FOLDERS; i++) {
        const char *name = names ? names[i] : tm_checkpoint_tensor(source, i)->name;
        if (!name)
            continue;
        tm_checkpoint_path(source, name, &tree->names, path);
        add_origin(&builder, path->str, tm_origin(TM_ORIGIN_TENSOR, i));
    }
    for (guint i = 0; i < source->components->len; i++) {
        const TmComponent *component = source->components->pdata[i];
        g_string_append(g_string_assign(path, component->prefix), TM_METADATA_FILE);
        if (g_tree_nnodes(component->metadata) > 0 || g_tree_nnodes(component->disputed) > 0)
            add_origin(&builder, path->str, tm_origin(TM_ORIGIN_METADATA, i));
    }
    return builder.folders <= MAX_FOLDERS;
}

TmTree *tm_tree_new(const TmOrigins *origins, const char *const *names, bool split, GError **error)
{
    const TmCheckpoint *source = origins->source;
    struct timespec time = source->shards->len ? tm_file_mtime(tm_checkpoint_file(source, 0)) : tm_now();
    TmTree *tree = g_new(TmTree, 1);
    *tree = (TmTree){
        .origins = origins,
        .defaults = {.uid = getuid(), .gid = getgid(), .atime = time, .mtime = time, .ctime = time},
        .entries = g_hash_table_new(hash_entry, same_entry),
        .slabs = g_ptr_array_new_with_free_func(g_free),
        .first_later = TM_ROOT,
        .later = g_ptr_array_new(),
    };
    tm_names_init(&tree->names, split);
    if (build(tree, source, names))
        return tree;
    tm_set_error(error, EFBIG, "the tensors' names make folders over the limit of 4,000,000%s",
                 split ? "; mount without --tree" : "");
    tm_tree_free(tree);
    return NULL;
}

void tm_tree_free(TmTree *tree)
{
    g_hash_table_unref(tree->entries);
    for (TmIno ino = TM_ROOT; ino < tree->first_later + tree->later->len; ino++)
        if (tm_node_get(tree, ino))
            node_free(tree, tm_node_get(tree, ino));
    node_free(tree, tree->live);
    g_free(tree->live);
    g_ptr_array_unref(tree->slabs);
    g_ptr_array_unref(tree->later);
    tm_arena_clear(&tree->arena);
    tm_names_clear(&tree->names);
    g_free(tree);
}
