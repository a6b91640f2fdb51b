#include "vfs/durable/replay.h"

#include "vfs/durable/recorder.h"

#include <string.h>

enum { NANOSECONDS = 1000000000 };

typedef struct {
    TmVfs *vfs;
    TmBlobs *blobs;
    GHashTable *named;
} Replay;

/* Where a path leads: a folder that exists, and a name in it. */
typedef struct {
    TmNode *parent;
    const char *name;
    TmNode *node; /* NULL if the name is free */
    bool live;
} Place;

/* The companions may have changed since a record was made, so in the live model it finds its way. */
static bool resolve(const TmVfs *vfs, const char *path, Place *place)
{
    TmNode *root = vfs->tree->root;
    if (strstr(path, "/../"))
        return false;
    const char *slash = strrchr(path, '/');
    *place = (Place){root, slash ? slash + 1 : path, .live = g_str_has_prefix(path, TM_LIVE_NAME "/")};
    if (place->live) {
        place->parent = tm_node_make_way(vfs->tree, root, path, true);
    } else if (slash) {
        g_autofree char *folder = g_strndup(path, (gsize)(slash - path));
        place->parent = tm_node_at(vfs->tree, root, folder);
    }
    if (!place->parent || !place->parent->folder)
        return false;
    place->node = tm_node_child(vfs->tree, place->parent, place->name);
    return *place->name && strcmp(place->name, ".") != 0 && strcmp(place->name, "..") != 0;
}

/* Fails for the live model itself, and outside it for a folder that is not empty. */
static bool vacate(const TmVfs *vfs, Place *place)
{
    if (place->node && (place->node->ino <= TM_ROOT || (!place->live && tm_node_has_children(place->node))))
        return false;
    if (place->node) {
        tm_node_remove_children(vfs->tree, place->node);
        tm_node_remove(vfs->tree, g_steal_pointer(&place->node));
    }
    return true;
}

static const char *optional(const char *field)
{
    return field[0] == ':' ? field + 1 : NULL;
}

static bool find_blob(const Replay *replay, const char *file_name, TmBlob **blob)
{
    *blob = file_name ? g_hash_table_lookup(replay->named, file_name) : NULL;
    if (file_name && !*blob && (*blob = tm_blob_adopt(replay->blobs, file_name)))
        g_hash_table_insert(replay->named, (char *)tm_blob_file_name(*blob), *blob);
    return !file_name || *blob;
}

static bool play_blob(const Replay *replay, char *const *fields)
{
    TmBlob *blob = NULL;
    if (!find_blob(replay, fields[0], &blob) || !blob || !tm_line_read_numbers(fields + 1, &blob->size, 1) ||
        !tm_line_read_numbers(fields + 2, &blob->sum, 1))
        return false;
    if (g_str_equal(fields[3], "damaged"))
        blob->state = TM_BLOB_DAMAGED;
    else if (blob->state != TM_BLOB_DAMAGED)
        blob->state = g_str_equal(fields[3], "durable") ? TM_BLOB_DURABLE : TM_BLOB_WHOLE;
    return true;
}

static bool read_content(const Replay *replay, char *const *fields, bool live, TmContent *content)
{
    const char *origin = optional(fields[0]);
    content->origin =
        live && origin ? tm_origin(TM_ORIGIN_COMPANION, 0) : tm_origin_find(replay->vfs->origins, origin);
    content->replaces = optional(fields[3]) ? tm_dtype_resolve(optional(fields[3]), NULL) : NULL;
    bool ok = (!origin || content->origin.kind) && find_blob(replay, optional(fields[1]), &content->blob);
    g_auto(GStrv) spares = g_strsplit(optional(fields[2]) ? optional(fields[2]) : "", "/", TM_MAX_SPARES);
    for (size_t i = 0; ok && spares[i]; i++)
        ok = find_blob(replay, spares[i], &content->spares[i]);
    if (content->blob && !g_str_equal(fields[4], "0"))
        content->blob->state = TM_BLOB_DAMAGED;
    return ok;
}

static bool play_put(const Replay *replay, const char *from, const char *path, char *const *fields)
{
    TmVfs *vfs = replay->vfs;
    Place to = {.node = vfs->tree->root};
    uint64_t n[TM_ATTR_FIELDS];
    TmContent content = {0};
    if (((from || *path) && !resolve(vfs, path, &to)) || !tm_line_read_numbers(fields, n, TM_ATTR_FIELDS) ||
        !read_content(replay, fields + TM_ATTR_FIELDS, to.live, &content))
        return false;
    TmNode *old = from ? tm_node_at(vfs->tree, vfs->tree->root, from) : NULL;
    bool folder = S_ISDIR(n[0]);
    bool filled = content.origin.kind || content.blob;
    bool ok = (folder ? !filled && !content.spares[0] : S_ISREG(n[0]) && filled) &&
              (!from || (old && old->ino > TM_ROOT && !tm_node_within(old, to.node) &&
                         !tm_node_within(to.parent, old)));
    if (!ok || ((old || (to.live && to.node && to.node->folder != folder)) && !vacate(vfs, &to)))
        return false;
    if (old)
        tm_node_move(vfs->tree, to.node = old, to.parent, to.name);
    else if (!to.node)
        to.node = tm_node_add(vfs->tree, to.parent, to.name, folder);
    if (to.node->folder != folder)
        return false;
    tm_removed_settle(&vfs->removed, path);
    tm_node_set_content(vfs->tree, to.node, content);
    to.node->detail->attrs = (TmAttrs){(mode_t)n[0],
                                       (uid_t)n[1],
                                       (gid_t)n[2],
                                       {(time_t)n[3], (long)(n[4] % NANOSECONDS)},
                                       {(time_t)n[5], (long)(n[6] % NANOSECONDS)},
                                       {(time_t)n[7], (long)(n[8] % NANOSECONDS)}};
    return true;
}

/* An untouched companion is still there for an overwrite that fails to fall back on. */
static bool play_remove(TmVfs *vfs, const char *path)
{
    Place place;
    if (!resolve(vfs, path, &place))
        return false;
    TmContent content = place.node ? tm_node_content(place.node) : (TmContent){0};
    if (place.live && !content.blob)
        tm_removed_remember(&vfs->removed, path, content);
    return (place.node || place.live) && vacate(vfs, &place);
}

static bool play_line(GStrv fields, void *data, GError **error)
{
    static const char *const surveyed[] = {TM_WORK_MAGIC, "base",      "pins",   "manifest",
                                           "publish",     "installed", "synced", NULL};
    const Replay *replay = data;
    TmTree *tree = replay->vfs->tree;
    bool ok = true;
    if (tm_line_is(fields, "put", 1 + TM_STATE_FIELDS)) {
        ok = play_put(replay, NULL, fields[1], fields + 2);
    } else if (tm_line_is(fields, "move", 2 + TM_STATE_FIELDS)) {
        ok = play_put(replay, fields[1], fields[2], fields + 3);
    } else if (tm_line_is(fields, "blob", 4)) {
        ok = play_blob(replay, fields + 1);
    } else if (tm_line_is(fields, "remove", 1)) {
        ok = play_remove(replay->vfs, fields[1]);
    } else if (tm_line_is(fields, "clear", 0)) {
        tm_node_remove_children(tree, tree->root);
        tm_node_remove_children(tree, tree->live);
    } else {
        ok = g_strv_contains(surveyed, fields[0]);
        if (g_str_equal(fields[0], "publish"))
            tm_removed_forget(&replay->vfs->removed, false);
    }
    return ok || tm_fail(error, EINVAL, "a '%.20s' record of its journal does not fit the source", fields[0]);
}

bool tm_replay(TmVfs *vfs, TmJournal *journal, TmBlobs *blobs, GHashTable *named, GError **error)
{
    return tm_journal_read(journal, play_line, &(Replay){vfs, blobs, named}, &(bool){false}, error);
}
