#include "vfs/live/names.h"

#include "format/metadata.h"

#include <limits.h>
#include <string.h>

bool tm_vfs_name_lasts(const TmVfs *vfs, TmIno parent, const char *name, bool folder)
{
    return !tm_ino_is_live(parent) && (!vfs->model || folder || tm_names_is_tensor(name));
}

/* A file of the mount's own comes first. An editor takes the file away before it writes the next. */
static bool follow_second_name(TmVfs *vfs, const char *name, bool make_way, TmPlace *place)
{
    if (place->node || !vfs->model || place->folder->born_live || tm_names_is_tensor(name) ||
        tm_names_is_litter(name) || strcmp(name, TM_METADATA_FILE) == 0)
        return true;
    TmNode *live = vfs->tree->live;
    g_autofree char *path = tm_node_path(place->folder, name);
    TmNode *node = tm_node_at(vfs->tree, live, path);
    if (node ? node->folder || tm_node_content(node).origin.kind == TM_ORIGIN_MADE
             : !tm_model_takes(vfs->model, path) && g_strcmp0(path, vfs->taken_away) != 0)
        return true;
    place->node = node;
    place->folder = node ? node->parent : make_way ? tm_node_make_way(vfs->tree, live, path, false) : NULL;
    return place->folder || !make_way;
}

int tm_place_find(TmVfs *vfs, TmIno parent, const char *name, bool make_way, TmPlace *place)
{
    *place = (TmPlace){.folder = tm_node_get(vfs->tree, parent)};
    if (!place->folder || !tm_node_linked(place->folder))
        return ENOENT;
    if (!place->folder->folder)
        return ENOTDIR;
    if (strlen(name) > NAME_MAX)
        return ENAMETOOLONG;
    place->node = tm_node_child(vfs->tree, place->folder, name);
    if (!follow_second_name(vfs, name, make_way, place))
        return ENOTDIR;
    if (place->node && tm_node_is_absent(place->node))
        place->absent = g_steal_pointer(&place->node);
    return 0;
}

int tm_live_check(const TmVfs *vfs, const TmNode *node)
{
    if (!node->born_live)
        return 0;
    if (!vfs->model || tm_node_content(node).origin.kind == TM_ORIGIN_MADE)
        return EROFS;
    return tm_node_shown(node) && !node->parent && !node->detail->writers ? ESTALE : 0;
}

/* Loaders would take a new file with a checkpoint's name for the weights. */
int tm_place_check(const TmVfs *vfs, const TmPlace *place, const char *name)
{
    if (place->node)
        return place->node == vfs->tree->live ? EBUSY : tm_live_check(vfs, place->node);
    if (!place->folder->born_live || !vfs->model || !tm_is_checkpoint_name(name))
        return tm_live_check(vfs, place->folder);
    g_autofree char *path = tm_node_model_path(place->folder, name);
    return tm_model_takes(vfs->model, path) ? 0 : EROFS;
}

TmNode *tm_live_file(TmVfs *vfs, const char *path, TmOriginKind kind)
{
    TmNode *folder = tm_node_make_way(vfs->tree, vfs->tree->live, path, false);
    g_autofree char *name = g_path_get_basename(path);
    TmNode *node = folder ? tm_node_child(vfs->tree, folder, name) : NULL;
    if (folder && !node)
        (node = tm_node_add(vfs->tree, folder, name, false))->origin = tm_origin(kind, 0);
    return node && !node->folder ? node : NULL;
}

void tm_live_add_companions(TmVfs *vfs, const TmLayout *layout)
{
    for (guint i = 0; i < layout->companions->len; i++) {
        TmNode *node = tm_live_file(vfs, layout->companions->pdata[i], TM_ORIGIN_COMPANION);
        if (node && node->detail)
            node->detail->content.origin = tm_origin(TM_ORIGIN_COMPANION, 0);
    }
}
