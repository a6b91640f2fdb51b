/* Operations on names: lookup, listing, make, remove and rename. */
#include "format/text.h"
#include "vfs/content.h"
#include "vfs/durable/recorder.h"
#include "vfs/durable/whole.h"
#include "vfs/live/names.h"
#include "vfs/live/refresh.h"
#include "vfs/write.h"

#include <string.h>

int tm_vfs_lookup(TmVfs *vfs, TmIno parent, const char *name, struct stat *st)
{
    TM_LOCKED(vfs);
    TmPlace place = {0};
    int failure = tm_live_refresh(vfs, parent, name);
    if (!failure)
        failure = tm_place_find(vfs, parent, name, false, &place);
    if (failure || !place.node)
        return failure ? failure : ENOENT;
    tm_node_ref(place.node);
    tm_node_stat(vfs->tree, place.node, st);
    return 0;
}

void tm_vfs_forget(TmVfs *vfs, TmIno ino, uint64_t count)
{
    TM_LOCKED(vfs);
    TmNode *node = tm_node_get(vfs->tree, ino);
    if (node)
        tm_node_unref(vfs->tree, node, count);
}

static int by_natural_name(gconstpointer a, gconstpointer b)
{
    return tm_compare_natural((*(const TmNode *const *)a)->name, (*(const TmNode *const *)b)->name);
}

static GArray *listing_of(TmTree *tree, TmNode *folder)
{
    /* A smaller folder is sorted again more cheaply than its order is kept. */
    enum { LARGE = 64 };
    if (folder->detail && folder->detail->listing)
        return g_array_ref(folder->detail->listing);
    g_autoptr(GPtrArray) children = g_ptr_array_new();
    for (TmNode *child = tm_node_get(tree, folder->first_child); child;
         child = tm_node_get(tree, child->next))
        g_ptr_array_add(children, child);
    g_ptr_array_sort(children, by_natural_name);
    GArray *listing = g_array_sized_new(FALSE, FALSE, sizeof(uint32_t), children->len);
    for (guint i = 0; i < children->len; i++)
        g_array_append_val(listing, ((TmNode *)children->pdata[i])->ino);
    if (listing->len >= LARGE)
        tm_node_detail(tree, folder)->listing = g_array_ref(listing);
    return listing;
}

int tm_vfs_list(TmVfs *vfs, TmHandle *handle, uint64_t offset, bool look_up, TmFiller *filler, void *data)
{
    enum { DOTS = 2 };
    TM_LOCKED(vfs);
    TmNode *folder = handle->node;
    if (!folder->folder)
        return ENOTDIR;
    /* The handle keeps its own order, so that changes make it skip and repeat nothing. */
    if (offset == 0 || !handle->listing) {
        g_clear_pointer(&handle->listing, g_array_unref);
        handle->listing = listing_of(vfs->tree, folder);
    }
    for (; offset < DOTS; offset++) {
        const TmNode *node = offset == 1 && folder->parent ? folder->parent : folder;
        if (!filler(offset ? ".." : ".", &(struct stat){.st_ino = tm_node_number(node), .st_mode = S_IFDIR},
                    offset + 1, data))
            return 0;
    }
    for (; offset - DOTS < handle->listing->len; offset++) {
        TmNode *node = tm_node_get(vfs->tree, g_array_index(handle->listing, uint32_t, offset - DOTS));
        if (!node || node->parent != folder || tm_node_is_absent(node))
            continue;
        struct stat st = {.st_ino = tm_node_number(node), .st_mode = node->folder ? S_IFDIR : S_IFREG};
        if (look_up)
            tm_node_stat(vfs->tree, node, &st);
        if (!filler(node->name, &st, offset + 1, data))
            break;
        if (look_up)
            tm_node_ref(node);
    }
    return 0;
}

static void touch(TmTree *tree, TmNode *folder)
{
    TmAttrs *attrs = &tm_node_detail(tree, folder)->attrs;
    attrs->mtime = attrs->ctime = tm_now();
}

static int find_for_change(TmVfs *vfs, TmIno parent, const char *name, bool folder, TmPlace *place)
{
    int failure = tm_place_find(vfs, parent, name, !folder, place);
    /* Only a file has a second name. */
    if (!failure && folder && !place->node && !tm_ino_is_live(parent))
        *place = (TmPlace){.folder = tm_node_get(vfs->tree, parent)};
    return failure ? failure : tm_place_check(vfs, place, name);
}

int tm_vfs_make(TmVfs *vfs, TmIno parent, const char *name, mode_t mode, uid_t uid, gid_t gid,
                struct stat *st)
{
    TM_LOCKED(vfs);
    TmPlace place = {0};
    int failure = tm_begin_change(vfs, NULL);
    if (!failure)
        failure = find_for_change(vfs, parent, name, S_ISDIR(mode), &place);
    if (failure || place.node)
        return place.node ? EEXIST : failure;
    TmNode *folder = place.folder;
    if (!S_ISREG(mode) && !S_ISDIR(mode))
        return EPERM;

    g_autoptr(GError) error = NULL;
    g_autofree char *path = tm_node_path(folder, name);
    struct timespec now = tm_now();
    TmAttrs attrs = {mode, uid, gid, now, now, now};
    TmContent content = {0};
    if (S_ISREG(mode)) {
        content = tm_removed_recall(&vfs->removed, path);
        content.blob = tm_blob_create(&vfs->stage->blobs, name, &error);
    }
    if (!error && tm_recorder_put(vfs, NULL, path, attrs, content, &error)) {
        if (place.absent)
            tm_node_remove(vfs->tree, place.absent);
        TmNode *node = tm_node_add(vfs->tree, folder, name, S_ISDIR(mode));
        tm_node_set_content(vfs->tree, node, content);
        node->detail->attrs = attrs;
        node->detail->first_name = true;
        tm_node_ref(node);
        touch(vfs->tree, folder);
        tm_node_stat(vfs->tree, node, st);
    }
    tm_blob_unref(content.blob);
    if (!error)
        tm_removed_settle(&vfs->removed, path);
    return error ? tm_log_failure(vfs->log, path, error) : 0;
}

static int check_removable(const TmTree *tree, const TmNode *node, bool folder)
{
    if (node->folder != folder)
        return folder ? ENOTDIR : EISDIR;
    for (const TmNode *child = folder ? tm_node_get(tree, node->first_child) : NULL; child;
         child = tm_node_get(tree, child->next))
        if (!tm_node_is_absent(child))
            return ENOTEMPTY;
    return 0;
}

static void note_second_name(TmVfs *vfs, TmIno parent, const char *name, const TmNode *node)
{
    if (tm_ino_is_live(parent) || !tm_node_is_live(node))
        return;
    g_free(vfs->taken_away);
    vfs->taken_away = tm_node_path(tm_node_get(vfs->tree, parent), name);
}

static bool fallback_of(const TmVfs *vfs, const TmNode *node, TmContent *fallback, GError **error)
{
    return tm_content_fallback(vfs, tm_node_content(node), tm_role_of(vfs, node), fallback, error);
}

int tm_vfs_remove(TmVfs *vfs, TmIno parent, const char *name, bool folder)
{
    TM_LOCKED(vfs);
    TmPlace place = {0};
    int failure = tm_begin_change(vfs, NULL);
    if (!failure)
        failure = find_for_change(vfs, parent, name, true, &place);
    TmNode *node = place.node;
    if (!failure)
        failure = node ? check_removable(vfs->tree, node, folder) : ENOENT;
    if (failure)
        return failure;

    g_autoptr(GError) error = NULL;
    g_autofree char *path = tm_node_path(node, NULL);
    g_autoptr(GString) line = tm_record(g_string_new(NULL), "remove", (char *[]){path, NULL});
    if (!tm_journal_append(&vfs->stage->journal, line, &error))
        return tm_log_failure(vfs->log, path, error);
    note_second_name(vfs, parent, name, node);
    /* A file that cannot be read must still be removable. */
    TmContent fallback = {0};
    if (tm_role_of(vfs, node) != TM_ROLE_SCRATCH && fallback_of(vfs, node, &fallback, NULL))
        tm_removed_remember(&vfs->removed, path, fallback);
    tm_node_remove_children(vfs->tree, node);
    tm_node_remove(vfs->tree, node);
    touch(vfs->tree, place.folder);
    return 0;
}

typedef struct {
    TmNode *node;
    TmNode *folder; /* where it goes */
    TmNode *target; /* what it replaces, or NULL */
    TmNode *absent;
    char *path;
    TmRole role;
} Move;

/* The file's content in its new place, where it inherits from the file that was there. */
static bool arrive(TmVfs *vfs, const Move *move, TmContent *content, GError **error)
{
    TmContent inherited = tm_removed_recall(&vfs->removed, move->path);
    if (move->target && !fallback_of(vfs, move->target, &inherited, error))
        return false;
    /* A companion's origin goes by its path. */
    if (content->blob && (content->origin.kind == TM_ORIGIN_COMPANION || move->role >= TM_ROLE_COMPANION))
        content->origin = (TmOrigin){0};
    if (content->blob && (inherited.origin.kind || inherited.spares[0])) {
        content->origin = inherited.origin;
        content->lapsed = inherited.lapsed;
        memcpy((void *)content->spares, (void *)inherited.spares, sizeof inherited.spares);
    }
    if (inherited.replaces && move->role == TM_ROLE_TENSOR)
        content->replaces = inherited.replaces;

    g_autoptr(GError) why = NULL;
    TmVerdict verdict = tm_judge(*content, move->role, &why);
    if (verdict == TM_VERDICT_REFUSED || verdict == TM_VERDICT_UNKNOWN)
        return tm_fail(error, why->code, "the rename was refused: %s", why->message);
    if (move->role != TM_ROLE_TENSOR)
        return true;
    g_autofree char *name = tm_checkpoint_name_at(vfs->source, move->path, &vfs->tree->names, error);
    return name != NULL;
}

static bool move_node(TmVfs *vfs, const Move *move, const char *name, GError **error)
{
    TmNode *node = move->node;
    g_autofree char *from = tm_node_path(node, NULL);
    TmContent content = tm_node_content(node);
    TmContent left_behind = {0};
    /* In the live model, an editor's backup is a companion too. */
    bool set_aside =
        (move->role == TM_ROLE_SCRATCH || tm_node_is_live(node)) && tm_role_of(vfs, node) != TM_ROLE_SCRATCH;
    TmAttrs attrs = tm_node_attrs(vfs->tree, node);
    attrs.ctime = tm_now();
    if ((!node->folder && !arrive(vfs, move, &content, error)) ||
        (set_aside && !fallback_of(vfs, node, &left_behind, error)) ||
        !tm_recorder_put(vfs, from, move->path, attrs, content, error))
        return false;

    tm_content_ref(&left_behind);
    tm_node_set_content(vfs->tree, node, content);
    if (move->role != TM_ROLE_SCRATCH)
        tm_removed_settle(&vfs->removed, move->path);
    if (set_aside)
        tm_removed_remember(&vfs->removed, from, left_behind);
    tm_content_unref(&left_behind);
    node->detail->attrs = attrs;
    node->detail->first_name = false;

    touch(vfs->tree, node->parent);
    touch(vfs->tree, move->folder);
    if (move->target || move->absent)
        tm_node_remove(vfs->tree, move->target ? move->target : move->absent);
    tm_node_move(vfs->tree, node, move->folder, name);
    /* A writer renames its file when that is done. What a crash left may have lost data, and needs a touch.
     * If the record fails, a resume calls the file unfinished and keeps it. */
    TmBlob *blob = content.blob;
    if (blob && move->role != TM_ROLE_SCRATCH && blob->state == TM_BLOB_FILLING && tm_blob_has_gaps(blob) &&
        !node->detail->busy)
        (void)tm_whole_accept(vfs, blob, NULL);
    tm_content_drop_spares(vfs, node);
    return true;
}

static int find_move(TmVfs *vfs, TmIno parent, const char *name, TmIno new_parent, const char *new_name,
                     Move *move)
{
    TmPlace from = {0};
    TmPlace to = {0};
    int failure = tm_begin_change(vfs, NULL);
    if (failure || (failure = find_for_change(vfs, parent, name, true, &from)) || !from.node)
        return failure ? failure : ENOENT;
    if ((failure = find_for_change(vfs, new_parent, new_name, from.node->folder, &to)))
        return failure;
    *move = (Move){from.node, to.folder, to.node, to.absent,
                   .role = from.node->folder ? TM_ROLE_SCRATCH : tm_role_at(vfs, to.folder, new_name)};
    /* The kernel keeps a tensor's name for good, through any rename. On EXDEV, mv copies and removes. */
    TmDetail *detail = tm_node_detail(vfs->tree, from.node);
    detail->name_lasts |= tm_vfs_name_lasts(vfs, parent, name, from.node->folder);
    if (tm_ino_is_live(parent) != tm_ino_is_live(new_parent) ||
        (to.folder->born_live && (from.node->folder || detail->name_lasts)))
        return EXDEV;
    if (tm_node_within(to.folder, from.node))
        return EINVAL;
    return to.node && to.node != from.node ? check_removable(vfs->tree, to.node, from.node->folder) : 0;
}

int tm_vfs_rename(TmVfs *vfs, TmIno parent, const char *name, TmIno new_parent, const char *new_name,
                  bool replace)
{
    TM_LOCKED(vfs);
    Move move = {0};
    for (;;) {
        int failure = find_move(vfs, parent, name, new_parent, new_name, &move);
        if (failure || (move.target && (!replace || move.target == move.node)))
            return failure || replace ? failure : EEXIST;
        if (!tm_node_shown(move.node) || move.role == TM_ROLE_TENSOR || move.role == TM_ROLE_METADATA)
            break;
        /* An untouched companion takes its bytes along. */
        tm_node_ref(move.node);
        failure = tm_stage_file(vfs, move.node);
        tm_node_unref(vfs->tree, move.node, 1);
        if (failure)
            return failure;
    }
    g_autoptr(GError) error = NULL;
    g_autofree char *path = move.path = tm_node_path(move.folder, new_name);
    note_second_name(vfs, parent, name, move.node);
    return move_node(vfs, &move, new_name, &error) ? 0 : tm_log_failure(vfs->log, path, error);
}
