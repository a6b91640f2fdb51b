#include "source/training/join.h"

#include "format/text.h"
#include "tensor/difference.h"
#include "tensor/encodings/tiled.h"

#include <string.h>

/* The tiles of one name. */
typedef struct {
    TmCheckpoint *checkpoint;
    bool salvage;
    TmTensor whole;
    GArray *tiles; /* of TmTensor, whose encodings it owns */
    bool refused;
} Group;

static TmTensor *tile_at(const Group *group, guint index)
{
    return &g_array_index(group->tiles, TmTensor, index);
}

static void tile_clear(gpointer tile)
{
    tm_encoding_free(((TmTensor *)tile)->encoding);
}

static void group_free(gpointer data)
{
    g_array_unref(((Group *)data)->tiles);
    g_free(data);
}

static G_GNUC_PRINTF(3, 4) bool refuse(Group *group, const TmTensor *tile, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *why = g_strdup_vprintf(format, args);
    va_end(args);
    TmRefusal refusal = {tile->name, tm_arena_text(&group->checkpoint->arena, why), tm_file_path(tile->file),
                         false};
    g_array_append_val(group->checkpoint->refusals, refusal);
    group->refused = true;
    return false;
}

static bool check_tile(Group *group, const TmTensor *tile)
{
    const TmPlace *place = tm_tile_place_of(tile);
    const TmTensor *whole = &group->whole;
    if (tile->dtype != whole->dtype ||
        !tm_tensors_same_shape(&(TmTensor){.shape = place->whole, .rank = tile->rank}, whole))
        return refuse(group, tile, "it has another type or shape in %s", tm_file_path(whole->file));
    for (uint32_t axis = 0; tile->size && axis < tile->rank; axis++)
        if (tile->shape[axis] > whole->shape[axis] ||
            place->offsets[axis] > whole->shape[axis] - tile->shape[axis])
            return refuse(group, tile, "a chunk of it reaches outside its shape");
    return true;
}

static int by_box(gconstpointer a, gconstpointer b)
{
    const TmTensor *x = a;
    const TmTensor *y = b;
    for (uint32_t axis = 0; axis < x->rank; axis++)
        if (tm_tile_place_of(x)->offsets[axis] != tm_tile_place_of(y)->offsets[axis])
            return tm_tile_place_of(x)->offsets[axis] < tm_tile_place_of(y)->offsets[axis] ? -1 : 1;
    return memcmp(x->shape, y->shape, x->rank * sizeof(uint64_t));
}

static bool compare_replica(Group *group, const TmTensor *kept, const TmTensor *replica, bool *warned,
                            GError **error)
{
    uint64_t mark = tm_tile_place_of(kept)->mark;
    bool same = *warned || (mark && mark == tm_tile_place_of(replica)->mark);
    if (!same && !tm_tensors_identical(kept, replica, &same, NULL, error))
        return false;
    *warned |= !same;
    if (!same && group->salvage)
        g_ptr_array_add(group->checkpoint->warnings,
                        g_strdup_printf("%s: tensor '%.200s' has other values in %s, which are taken",
                                        tm_file_path(replica->file), replica->name,
                                        tm_file_path(kept->file)));
    else if (!same)
        refuse(group, replica, "its values conflict with those in %s", tm_file_path(kept->file));
    return true;
}

/* The sort is stable, so the lowest rank's stays. */
static bool drop_replicas(Group *group, GError **error)
{
    g_array_sort(group->tiles, by_box);
    guint kept = 0;
    bool warned = false;
    for (guint i = 0; i < group->tiles->len; i++) {
        TmTensor tile = *tile_at(group, i);
        if (kept == 0 || by_box(tile_at(group, kept - 1), &tile) != 0) {
            *tile_at(group, i) = *tile_at(group, kept);
            *tile_at(group, kept++) = tile;
        } else if (!compare_replica(group, tile_at(group, kept - 1), &tile, &warned, error)) {
            return false;
        }
    }
    g_array_set_size(group->tiles, kept);
    return true;
}

static bool check_cover(Group *group)
{
    uint64_t all = tm_tensor_elements(&group->whole);
    uint64_t covered = 0;
    for (guint i = 0; i < group->tiles->len && covered <= all; i++)
        covered += tm_tensor_elements(tile_at(group, i));
    if (covered < all)
        return refuse(group, &group->whole,
                      "its chunks leave a gap, with only %" G_GUINT64_FORMAT " of its %" G_GUINT64_FORMAT
                      " elements, as when the file of a rank is missing",
                      covered, all);
    if (all && !tm_tiles_cover(tile_at(group, 0), group->tiles->len))
        return refuse(group, &group->whole, "its chunks overlap");
    return group->tiles->len < 2 || (group->whole.dtype->group == 1 && group->whole.dtype->id < TM_UNKNOWN) ||
           refuse(group, &group->whole, "chunks of %s cannot be joined", group->whole.dtype->name);
}

static bool conclude(Group *group, GError **error)
{
    if (!group->refused && !drop_replicas(group, error))
        return false;
    if (group->refused || !check_cover(group) || group->tiles->len == 0)
        return true;
    TmTensor *first = tile_at(group, 0);
    group->whole.file = first->file;
    group->whole.offset = first->offset;
    if (group->tiles->len == 1) {
        tm_tile_free_place(first);
        group->whole = *first;
        first->encoding = NULL;
    } else {
        group->whole.encoding = tm_encoding_tiled(first, group->tiles->len);
    }
    g_array_set_size(group->tiles, 0);
    return true;
}

static Group *group_new(TmCheckpoint *checkpoint, const TmTensor *tile, bool salvage, bool refused)
{
    Group *group = g_new(Group, 1);
    *group = (Group){checkpoint, salvage, *tile, g_array_new(FALSE, FALSE, sizeof(TmTensor)), refused};
    g_array_set_clear_func(group->tiles, tile_clear);
    TmTensor *whole = &group->whole;
    whole->encoding = NULL;
    whole->shape =
        tm_arena_copy(&checkpoint->arena, tm_tile_place_of(tile)->whole, tile->rank * sizeof(uint64_t));
    g_autoptr(GError) why = NULL;
    if (!refused && !tm_shape_bytes(whole->shape, whole->rank, whole->dtype->bits, &whole->size, &why))
        refuse(group, tile, "%s", why->message);
    return group;
}

/* Moves the tiles into groups. The first of each keeps its place, by its name and with no file. */
static void gather(TmCheckpoint *checkpoint, bool salvage, GHashTable *groups, const char **names)
{
    g_autoptr(GHashTable) refused = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < checkpoint->refusals->len; i++)
        if (!g_array_index(checkpoint->refusals, TmRefusal, i).harmless)
            g_hash_table_add(refused, (char *)g_array_index(checkpoint->refusals, TmRefusal, i).name);
    for (guint i = 0; i < checkpoint->tensors->len; i++) {
        TmTensor *tile = &g_array_index(checkpoint->tensors, TmTensor, i);
        bool placed = tm_tile_place_of(tile);
        Group *group = placed ? g_hash_table_lookup(groups, tile->name) : NULL;
        names[i] = group ? NULL : tile->name;
        if (!placed)
            continue;
        if (!group) {
            group = group_new(checkpoint, tile, salvage, g_hash_table_contains(refused, tile->name));
            g_hash_table_insert(groups, (char *)tile->name, group);
        }
        if (!group->refused && check_tile(group, tile) && tile->size)
            g_array_append_val(group->tiles, *tile);
        else
            tm_encoding_free(tile->encoding);
        *tile = (TmTensor){.name = tile->name};
    }
}

bool tm_join(TmCheckpoint *checkpoint, bool salvage, GError **error)
{
    g_autoptr(GHashTable) groups = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, group_free);
    g_autofree const char **names = g_new(const char *, checkpoint->tensors->len + 1);
    gather(checkpoint, salvage, groups, names);
    for (guint i = 0; i < checkpoint->tensors->len; i++) {
        TmTensor *tensor = &g_array_index(checkpoint->tensors, TmTensor, i);
        Group *group = names[i] && !tensor->file ? g_hash_table_lookup(groups, names[i]) : NULL;
        if (!group)
            continue;
        if (!conclude(group, error))
            return false;
        *tensor = group->whole;
        names[i] = group->refused ? NULL : names[i];
    }
    tm_checkpoint_keep(checkpoint, 0, names);
    return true;
}
