#include "live/edit.h"

#include "vfs/core.h"

#include <string.h>
#include <unistd.h>

static bool is_live_root(TmIno parent, const char *name)
{
    return parent == TM_ROOT && strcmp(name, TM_LIVE_NAME) == 0;
}

static const char *name_of(const TmPlace *place)
{
    const char *slash = strrchr(place->path, '/');
    return slash ? slash + 1 : place->path;
}

/* The node of a place's folder, which is made if need be. */
static int make_way(const TmLive *live, const TmPlace *place, TmIno *folder)
{
    g_autofree char *path = g_build_filename(TM_LIVE_NAME, place->path, NULL);
    g_auto(GStrv) names = g_strsplit(path, "/", 0);
    *folder = TM_ROOT;
    for (char **name = names; name[1]; name++) {
        struct stat st;
        int failure = tm_vfs_lookup(live->vfs, *folder, *name, &st);
        if (failure == ENOENT)
            failure = tm_vfs_make(live->vfs, *folder, *name, S_IFDIR | 0755, getuid(), getgid(), &st);
        if (failure)
            return failure;
        tm_vfs_forget(live->vfs, *folder = st.st_ino, 1);
    }
    return 0;
}

/* Only companions can change, and only for an output that has any. */
static int find_for_change(TmLive *live, TmIno ino, const char *name, TmPlace *place)
{
    int failure = live->vfs->config.model ? tm_place_find(live, ino, name, place) : EROFS;
    if (failure || place->kind == TM_PLACE_FOLDER)
        return failure;
    if (place->kind == TM_PLACE_IMAGE)
        return place->shown->file->kind < TM_NEW_WRITTEN ? EROFS : 0;
    return tm_is_checkpoint_name(name_of(place)) && !place->written.beneath ? EROFS : 0;
}

static int cover(const TmLive *live, const TmPlace *place)
{
    return place->written.beneath ? tm_vfs_cover(live->vfs, place->path) : 0;
}

/* Even with nothing beneath: in place, a resume finds there what a commit has added. */
static int cover_removal(const TmLive *live, const TmPlace *place)
{
    return tm_vfs_cover(live->vfs, place->path);
}

/* Gives the place a node with what it shows, and puts that on top. */
static int raise_file(const TmLive *live, const TmPlace *place, TmIno *folder)
{
    int failure = make_way(live, place, folder);
    if (!failure && place->kind == TM_PLACE_IMAGE) {
        failure =
            tm_vfs_copy_in(live->vfs, *folder, name_of(place), place->shown->image, place->shown->readers);
        if (!failure)
            tm_inodes_hand_over(live->inodes, place->path, tm_vfs_written(live->vfs, place->path).node);
    }
    return failure ? failure : cover(live, place);
}

int tm_live_make_node(TmLive *live, TmIno ino)
{
    TM_HOLDING(&live->editing);
    g_auto(TmPlace) place = {0};
    TmIno folder = 0;
    int failure = find_for_change(live, ino, NULL, &place);
    if (!failure && place.kind == TM_PLACE_IMAGE)
        failure = raise_file(live, &place, &folder);
    return failure ? failure : ESTALE;
}

int tm_live_make(TmLive *live, TmIno parent, const char *name, mode_t mode, uid_t uid, gid_t gid,
                 struct stat *st)
{
    if (!tm_live_owns(parent))
        return is_live_root(parent, name) ? EEXIST : tm_vfs_make(live->vfs, parent, name, mode, uid, gid, st);
    TM_HOLDING(&live->editing);
    g_auto(TmPlace) place = {0};
    TmIno folder = 0;
    int failure = find_for_change(live, parent, name, &place);
    if (!failure)
        failure = place.kind == TM_PLACE_NOTHING ? make_way(live, &place, &folder) : EEXIST;
    if (!failure)
        failure = cover(live, &place);
    if (!failure)
        failure = tm_vfs_make(live->vfs, folder, name, mode, uid, gid, st);
    if (!failure && S_ISDIR(mode)) {
        tm_vfs_forget(live->vfs, st->st_ino, 1);
        tm_inodes_enter(live->inodes, place.path, NULL, tm_place_readers(live, &place), true, st);
    }
    return failure;
}

static int remove_folder(TmLive *live, const TmPlace *place)
{
    g_autoptr(GPtrArray) names = tm_place_names(live, place);
    TmIno folder = 0;
    int failure = names->len ? ENOTEMPTY : make_way(live, place, &folder);
    return failure ? failure : tm_vfs_remove(live->vfs, folder, name_of(place), true);
}

int tm_live_remove(TmLive *live, TmIno parent, const char *name, bool folder)
{
    if (!tm_live_owns(parent))
        return is_live_root(parent, name) ? EBUSY : tm_vfs_remove(live->vfs, parent, name, folder);
    TM_HOLDING(&live->editing);
    g_auto(TmPlace) place = {0};
    int failure = find_for_change(live, parent, name, &place);
    if (failure || place.kind == TM_PLACE_NOTHING)
        return failure ? failure : ENOENT;
    if (folder != (place.kind == TM_PLACE_FOLDER))
        return folder ? ENOTDIR : EISDIR;
    if (folder)
        return remove_folder(live, &place);
    /* The node of its folder keeps that there when its last file is gone. */
    TmIno holder = 0;
    failure = make_way(live, &place, &holder);
    if (!failure)
        failure = cover_removal(live, &place);
    return failure || !place.written.node ? failure : tm_vfs_remove(live->vfs, holder, name, false);
}

/* Each step leaves a whole model: a path is covered only once it has its node. */
static int move_file(const TmLive *live, const TmPlace *from, const TmPlace *to)
{
    TmIno old_folder = 0;
    TmIno new_folder = 0;
    int failure = raise_file(live, from, &old_folder);
    if (!failure)
        failure = cover_removal(live, from);
    if (!failure)
        failure = make_way(live, to, &new_folder);
    if (!failure)
        failure = tm_vfs_rename(live->vfs, old_folder, name_of(from), new_folder, name_of(to), true);
    return failure ? failure : cover(live, to);
}

/* On EXDEV, mv copies and removes. */
int tm_live_rename(TmLive *live, TmIno parent, const char *name, TmIno new_parent, const char *new_name,
                   bool replace)
{
    if (is_live_root(parent, name) || is_live_root(new_parent, new_name))
        return EBUSY;
    if (tm_live_owns(parent) != tm_live_owns(new_parent))
        return EXDEV;
    if (!tm_live_owns(parent))
        return tm_vfs_rename(live->vfs, parent, name, new_parent, new_name, replace);
    TM_HOLDING(&live->editing);
    g_auto(TmPlace) from = {0};
    g_auto(TmPlace) to = {0};
    int failure = find_for_change(live, parent, name, &from);
    if (!failure)
        failure = find_for_change(live, new_parent, new_name, &to);
    if (failure || from.kind == TM_PLACE_NOTHING)
        return failure ? failure : ENOENT;
    if (to.kind != TM_PLACE_NOTHING && !replace)
        return EEXIST;
    if (strcmp(from.path, to.path) == 0)
        return 0;
    if (from.kind == TM_PLACE_FOLDER || to.kind == TM_PLACE_FOLDER)
        return from.kind == TM_PLACE_FOLDER ? EXDEV : EISDIR;
    return move_file(live, &from, &to);
}
