#include "vfs/durable/resume.h"

#include "io/lock.h"
#include "stage/verify.h"
#include "vfs/content.h"

#include <string.h>

enum { NAMED_FILES = 10 };

/* Where a path leads: a folder that exists, and a name in it. */
typedef struct {
    TmNode *parent;
    const char *name;
    TmNode *node; /* NULL if the name is free */
    bool live;
} Place;

/* The companions may have changed since a record was made, so in the live model it finds its way. Cuts `path`
 * up. */
static bool resolve(const TmVfs *vfs, char *path, Place *place)
{
    TmNode *root = tm_node_get(vfs->tree, TM_ROOT);
    if (strstr(path, "/../"))
        return false;
    char *slash = strrchr(path, '/');
    *place = (Place){root, slash ? slash + 1 : path, .live = g_str_has_prefix(path, TM_LIVE_NAME "/")};
    if (place->live) {
        place->parent = tm_node_make_way(vfs->tree, root, path, true);
    } else if (slash) {
        *slash = '\0';
        place->parent = tm_node_at(vfs->tree, root, path);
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

static bool play_put(void *data, char *from, char *path, const TmState *state)
{
    TmVfs *vfs = data;
    TmNode *old = NULL;
    Place to = {.node = tm_node_get(vfs->tree, TM_ROOT)};
    bool folder = S_ISDIR(state->attrs.mode);
    if ((from || *path) && !resolve(vfs, path, &to))
        return false;
    TmOrigin origin = to.live && state->origin ? tm_origin(TM_ORIGIN_COMPANION, 0)
                                               : tm_origin_find(vfs->origins, state->origin);
    TmContent content = {origin, .blob = state->blob, .replaces = state->replaces};
    memcpy((void *)content.spares, (void *)state->spares, sizeof content.spares);
    if (from && (!(old = tm_node_at(vfs->tree, tm_node_get(vfs->tree, TM_ROOT), from)) ||
                 old->ino <= TM_ROOT || tm_node_within(old, to.node) || tm_node_within(to.parent, old)))
        return false;
    if ((state->origin && !origin.kind) ||
        ((from || (to.live && to.node && to.node->folder != folder)) && !vacate(vfs, &to)))
        return false;
    if (from)
        tm_node_move(vfs->tree, to.node = old, to.parent, to.name);
    else if (!to.node)
        to.node = tm_node_add(vfs->tree, to.parent, to.name, folder);
    if (to.node->folder != folder)
        return false;
    tm_node_set_content(vfs->tree, to.node, content);
    to.node->detail->attrs = state->attrs;
    return true;
}

static bool play_remove(void *data, char *path)
{
    TmVfs *vfs = data;
    Place place;
    return resolve(vfs, path, &place) && (place.node || place.live) && vacate(vfs, &place);
}

static void play_clear(void *data)
{
    TmVfs *vfs = data;
    tm_node_remove_children(vfs->tree, tm_node_get(vfs->tree, TM_ROOT));
    tm_node_remove_children(vfs->tree, tm_tree_live(vfs->tree));
}

bool tm_resume_tree(TmVfs *vfs, TmJournal *journal, TmBlobs *blobs, GHashTable *named, GError **error)
{
    return tm_replay(journal, blobs, named, &(TmPlayer){play_put, play_remove, play_clear, vfs}, error);
}

static void drop_unsound_spares(TmVfs *vfs, TmNode *node)
{
    TmContent content = tm_node_content(node);
    size_t kept = 0;
    for (size_t i = 0; i < TM_MAX_SPARES && content.spares[i]; i++) {
        TmBlob *spare = g_steal_pointer(&content.spares[i]);
        if (spare->state == TM_BLOB_DURABLE)
            content.spares[kept++] = spare;
    }
    tm_node_set_content(vfs->tree, node, content);
}

/* Sets *lost if the file is not known to hold what was written. */
static bool restore_file(TmVfs *vfs, TmNode *node, bool *lost, GError **error)
{
    TmContent content = tm_node_content(node);
    TmBlob *blob = content.blob;
    if (content.spares[0])
        drop_unsound_spares(vfs, node);
    if (!blob)
        return true;
    *lost |= blob->state != TM_BLOB_DURABLE;
    struct stat st;
    if (lstat(tm_file_path(blob->file), &st) != 0)
        return errno == ENOENT ? tm_write_file(tm_file_path(blob->file), "", 0, error)
                               : tm_fail_errno(error, "%s", tm_file_path(blob->file));
    /* Writes leave no record. */
    TmAttrs *attrs = &node->detail->attrs;
    if (tm_is_later(st.st_mtim, attrs->ctime))
        attrs->mtime = attrs->ctime = st.st_mtim;
    return true;
}

static void name_unfinished(TmVfs *vfs)
{
    unsigned count = 0;
    for (TmNode *node = tm_node_get(vfs->tree, TM_ROOT); node; node = tm_node_next(vfs->tree, node)) {
        const TmBlob *blob = tm_node_content(node).blob;
        g_autoptr(GError) why = NULL;
        if (!blob || blob->state == TM_BLOB_DURABLE || tm_role_of(vfs, node) == TM_ROLE_SCRATCH ||
            tm_judge(tm_node_content(node), tm_role_of(vfs, node), &why) == TM_VERDICT_GOOD ||
            ++count > NAMED_FILES)
            continue;
        (void)tm_node_failure(vfs, node, why);
    }
    if (count > NAMED_FILES)
        tm_log(vfs->log, "%u more files are not whole; 'tensormount status' lists them", count - NAMED_FILES);
}

bool tm_resume(TmVfs *vfs, const TmSurvey *survey, GError **error)
{
    /* After a failure nothing may be reaped. */
    TM_HOLDING(&vfs->lock);
    g_autoptr(GHashTable) named =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)tm_blob_unref);
    if (!tm_resume_tree(vfs, &vfs->stage->journal, &vfs->stage->blobs, named, error) ||
        !tm_blobs_verify(&vfs->stage->blobs, named, error))
        return false;
    bool lost = false;
    for (TmNode *node = tm_node_get(vfs->tree, TM_ROOT); node; node = tm_node_next(vfs->tree, node))
        if (!restore_file(vfs, node, &lost, error))
            return false;
    if (lost && survey->concluded)
        return tm_fail(error, ESTALE, "the output is safer than the staged files");
    name_unfinished(vfs);
    vfs->changes++;
    vfs->changed_at = g_get_monotonic_time();
    return tm_stage_sweep(vfs->stage, named, survey->damaged, vfs->log, error) &&
           tm_stage_sync(vfs->stage, &vfs->lock, error);
}
