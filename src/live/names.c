/* Looking names up in the live model, and their attributes. */
#include "live/edit.h"

#include <string.h>

TmIno tm_live_number(TmLive *live, TmIno ino)
{
    return tm_inodes_number(live->inodes, ino);
}

int tm_live_lookup(TmLive *live, TmIno parent, const char *name, struct stat *st)
{
    if (parent == TM_ROOT && strcmp(name, TM_LIVE_NAME) == 0)
        return tm_live_getattr(live, TM_LIVE_ROOT, st);
    if (!tm_live_owns(parent))
        return tm_vfs_lookup(live->vfs, parent, name, st);
    g_auto(TmPlace) place = {0};
    int failure = tm_place_find(live, parent, name, &place);
    if (failure || place.kind == TM_PLACE_NOTHING)
        return failure ? failure : ENOENT;
    if (place.kind == TM_PLACE_NODE)
        return tm_vfs_look_up_written(live->vfs, place.path, st);
    tm_inodes_enter(live->inodes, place.path, place.kind == TM_PLACE_IMAGE ? place.shown : NULL,
                    tm_place_readers(live, &place), true, st);
    return 0;
}

void tm_live_forget(TmLive *live, TmIno ino, uint64_t count)
{
    if (tm_live_owns(ino))
        tm_inodes_forget(live->inodes, ino, count);
    else
        tm_vfs_forget(live->vfs, ino, count);
}

typedef struct {
    char *name;
    TmIno ino;
    mode_t mode;
} Entry;

static void entry_clear(gpointer entry)
{
    g_free(((Entry *)entry)->name);
}

static int read_folder(TmLive *live, TmLiveHandle *handle)
{
    g_auto(TmPlace) folder = {0};
    int failure = tm_place_find(live, handle->ino, NULL, &folder);
    if (failure || folder.kind != TM_PLACE_FOLDER)
        return failure ? failure : ENOENT;
    g_clear_pointer(&handle->listing, g_array_unref);
    handle->listing = g_array_new(FALSE, FALSE, sizeof(Entry));
    g_array_set_clear_func(handle->listing, entry_clear);
    g_array_append_vals(handle->listing,
                        (Entry[]){{g_strdup("."), handle->ino, S_IFDIR}, {g_strdup(".."), TM_ROOT, S_IFDIR}},
                        2);
    g_autoptr(GPtrArray) names = tm_place_names(live, &folder);
    for (guint i = 0; i < names->len; i++) {
        struct stat st;
        failure = tm_live_lookup(live, handle->ino, names->pdata[i], &st);
        if (failure == ENOENT)
            continue;
        if (failure)
            return failure;
        g_array_append_vals(
            handle->listing,
            &(Entry){g_strdup(names->pdata[i]), tm_live_number(live, st.st_ino), st.st_mode & S_IFMT}, 1);
        tm_live_forget(live, st.st_ino, 1);
    }
    return 0;
}

/* Entries of the live model never count as lookups, and have only their number and type. */
int tm_live_list(TmLive *live, TmHandle *handle, uint64_t offset, bool look_up, TmFiller *filler, void *data)
{
    if (handle->node)
        return tm_vfs_list(live->vfs, handle, offset, look_up, filler, data);
    TmLiveHandle *own = (TmLiveHandle *)handle;
    int failure = offset == 0 || !own->listing ? read_folder(live, own) : 0;
    for (; !failure && offset < own->listing->len; offset++) {
        const Entry *entry = &g_array_index(own->listing, Entry, offset);
        if (!filler(entry->name, &(struct stat){.st_ino = entry->ino, .st_mode = entry->mode}, offset + 1,
                    data))
            break;
    }
    return failure;
}

int tm_live_getattr(TmLive *live, TmIno ino, struct stat *st)
{
    if (!tm_live_owns(ino))
        return tm_vfs_getattr(live->vfs, ino, st);
    g_autofree char *path = tm_inodes_get(live->inodes, ino, st);
    return path ? 0 : ESTALE;
}

/* The attributes of a folder are not stored, and programs that copy into one set them. */
int tm_live_setattr(TmLive *live, TmIno ino, TmHandle *handle, unsigned fields, struct stat *st)
{
    if (!tm_live_owns(ino))
        return tm_vfs_setattr(live->vfs, ino, handle, fields, st);
    int failure = tm_live_getattr(live, ino, st);
    return failure || S_ISDIR(st->st_mode) ? failure : tm_live_make_node(live, ino);
}

int tm_live_xattr(TmLive *live, TmIno ino, const char *name, GString *out)
{
    /* Like the root, it has none. */
    return tm_vfs_xattr(live->vfs, tm_live_owns(ino) ? TM_ROOT : ino, name, out);
}
