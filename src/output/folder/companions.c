#include "output/folder/companions.h"

#include "format/config.h"
#include "format/json.h"
#include "format/text.h"

#include <string.h>

#define NOTE(plan, ...) g_ptr_array_add((plan)->notes, g_strdup_printf(__VA_ARGS__))

enum { NAMED_PATHS = 100 };

bool tm_companion_may_follow(const char *name)
{
    return strcmp(name, "config.json") == 0 || strcmp(name, "params.json") == 0;
}

static TmFollowing following_at(const TmCheckpoint *source, const TmFollowing *followings, const char *path)
{
    TmFollowing all = {0};
    for (guint i = 0; i < source->components->len; i++) {
        const char *folder = tm_checkpoint_component(source, i)->folder;
        if (!g_str_has_prefix(path, folder) || !tm_companion_may_follow(path + strlen(folder)))
            continue;
        TmRevision own = followings[i].revision;
        bool plain = all.revision.plain || own.plain;
        if (g_str_has_suffix(path, "config.json"))
            all = (TmFollowing){followings[i].dtype ? followings[i].dtype : all.dtype,
                                followings[i].lead ? followings[i].lead : all.lead,
                                own.untied || own.vocabulary ? own : all.revision};
        all.revision.plain = plain;
    }
    return all;
}

/* 0 for a file that stays as it is. */
static uint64_t recipe_of(TmFollowing following)
{
    if (!following.dtype && !following.lead && !tm_revises(following.revision))
        return 0;
    return tm_mix(following.dtype ? g_str_hash(following.dtype->name) : 0,
                  following.lead ? g_str_hash(following.lead) : 0);
}

static bool apply(GBytes **text, GString *edited)
{
    if (edited) {
        g_bytes_unref(*text);
        *text = g_string_free_to_bytes(edited);
    }
    return edited != NULL;
}

static void revise(const TmPlan *plan, const char *path, TmRevision revision, GBytes **text)
{
    g_autoptr(GPtrArray) changes = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GBytes) decoded = tm_json_decode(*text, NULL);
    g_autoptr(GBytes) revised = decoded ? tm_config_revise(decoded, revision, changes) : NULL;
    for (guint i = 0; i < changes->len; i++)
        NOTE(plan, "%s: %s", path, (char *)changes->pdata[i]);
    if (changes->len) {
        g_bytes_unref(*text);
        *text = g_steal_pointer(&revised);
    }
}

/* Gives the file its image: of the original, or of the text that a config becomes. */
static bool follow(const TmPlan *plan, TmFollowing following, TmNewFile *file, GError **error)
{
    uint64_t size = tm_file_size(file->original);
    bool follows = recipe_of(following) && size <= TM_MAX_CONFIG;
    g_autoptr(GBytes) text = follows ? tm_file_read_bytes(file->original, size, 0, error) : NULL;
    if (follows && !text)
        return false;
    guint notes = plan->notes->len;
    if (text && tm_revises(following.revision))
        revise(plan, file->path, following.revision, &text);
    if (text && following.dtype && apply(&text, tm_config_set_dtype(text, following.dtype)))
        NOTE(plan, "%s: dtype set to %s", file->path, following.dtype->numpy_name);
    if (text && following.lead && apply(&text, tm_config_set_weights(text, following.lead)))
        NOTE(plan, "%s: " TM_WEIGHTS_KEY " set to %s", file->path, following.lead);
    bool edited = plan->notes->len > notes;
    file->image = edited ? tm_image_of_text(text) : tm_image_of_range((TmRange){file->original, 0, size});
    file->recipe = edited ? recipe_of(following) : 0;
    return true;
}

/* Whether someone has deleted weights that were ours, and so perhaps the companions with them. */
static bool has_lost_weights(const TmOutput *output)
{
    g_autoptr(GPtrArray) names = tm_manifest_names(output->manifest, false);
    for (guint i = 0; i < names->len; i++) {
        TmMaking made;
        g_autofree char *path = g_build_filename(output->path, names->pdata[i], NULL);
        if (tm_manifest_find(output->manifest, names->pdata[i], &made) && !made.companion &&
            !g_file_test(path, G_FILE_TEST_EXISTS))
            return true;
    }
    return false;
}

/* The source's file returns where the output has lost it along with weights, or has a change of ours that no
 * longer holds, as after a resume without --cast. */
static bool choose_original(const TmLayout *layout, const char *path, uint64_t recipe, TmNewFile *file,
                            GError **error)
{
    const TmOutput *output = layout->output;
    const TmCompanion *own = g_hash_table_lookup(layout->model->by_path, path);
    file->in_output = output && (layout->in_place || output->published);
    TmOwner owner = TM_OWNER_NOBODY;
    if (file->in_output && !tm_manifest_owner(output->manifest, path, &owner, error))
        return false;
    TmMaking made;
    bool known = file->in_output && tm_manifest_find(output->manifest, path, &made);
    if (own && file->in_output && owner == TM_OWNER_NOBODY)
        file->in_output = (known || layout->in_place) && !has_lost_weights(output);
    else if (own && known && owner == TM_OWNER_US && !layout->in_place)
        file->in_output = !made.recipe || made.recipe == recipe;
    if (!file->in_output)
        return !own || (file->original = tm_file_as_now(own->file, error));
    g_autofree char *whole = g_build_filename(output->path, path, NULL);
    return owner == TM_OWNER_NOBODY || (file->original = tm_file_open_as_now(whole, error));
}

uint64_t tm_companion_probe(const TmLayout *layout, const char *path)
{
    const TmCompanion *own = g_hash_table_lookup(layout->model->by_path, path);
    g_autoptr(TmFile) now = own ? tm_file_as_now(own->file, NULL) : NULL;
    g_autofree char *whole = layout->output ? g_build_filename(layout->output->path, path, NULL) : NULL;
    struct stat st;
    return tm_mix(now ? tm_file_stamp(now) : 0, whole && stat(whole, &st) == 0 ? tm_identity(&st) : 0);
}

static bool add_untouched(const TmLayout *layout, const TmPlan *plan, const char *path, TmFollowing following,
                          GPtrArray *files, GError **error)
{
    TmNewFile file = {.kind = TM_NEW_UNTOUCHED};
    if (!choose_original(layout, path, recipe_of(following), &file, error))
        return false;
    if (!file.original)
        return true;
    file.path = g_strdup(path);
    file.readers = tm_file_readers(file.original);
    g_ptr_array_add(files, tm_new_file(file));
    return follow(plan, following, files->pdata[files->len - 1], error);
}

static void add_written(const TmPlan *plan, const TmPlanFile *file, const TmDtype *dtype, GPtrArray *files)
{
    TmRange range = file->range;
    g_ptr_array_add(files,
                    tm_new_file((TmNewFile){TM_NEW_WRITTEN, g_strdup(file->path), tm_image_of_range(range),
                                            file->readers, .recipe = file->id}));
    /* Loaders would convert the weights once more. If it cannot be read, writing it will say so. */
    g_autoptr(GBytes) text = dtype && range.size <= TM_MAX_CONFIG
                                 ? tm_file_read_bytes(range.file, range.size, range.offset, NULL)
                                 : NULL;
    g_autoptr(GString) edited = text ? tm_config_set_dtype(text, dtype) : NULL;
    if (edited)
        NOTE(plan, "%s: as you wrote it, so its dtype is not %s like the weights", file->path,
             dtype->numpy_name);
}

static void note_paths(const TmPlan *plan, const char *title, const GPtrArray *paths)
{
    g_autofree char *list = tm_list_text_up_to(paths, NAMED_PATHS);
    if (paths->len)
        NOTE(plan, "%s: %s", title, list);
}

/* What is left behind may lie in the output all the same. It is not ours to delete. */
static void note_fates(const TmLayout *layout, const TmPlan *plan, const GPtrArray *along, GHashTable *taken)
{
    g_autoptr(GPtrArray) behind = g_ptr_array_new();
    g_autoptr(GPtrArray) there = g_ptr_array_new();
    for (guint i = 0; i < layout->model->left_behind->len; i++) {
        char *path = layout->model->left_behind->pdata[i];
        g_autofree char *whole = layout->output && layout->output->updating
                                     ? g_build_filename(layout->output->path, path, NULL)
                                     : NULL;
        if (g_hash_table_contains(taken, path))
            continue;
        g_ptr_array_add(behind, path);
        if (whole && g_file_test(whole, G_FILE_TEST_EXISTS))
            g_ptr_array_add(there, path);
    }
    note_paths(plan, "went along", along);
    note_paths(plan, "left behind", behind);
    note_paths(plan, "but the output already had these, and keeps them", there);
}

bool tm_companions_lay_out(const TmLayout *layout, const TmPlan *plan, const TmFollowing *followings,
                           GHashTable *taken, GPtrArray *files, GError **error)
{
    g_autoptr(GPtrArray) along = g_ptr_array_new();
    for (guint i = 0; i < plan->files->len; i++) {
        const TmPlanFile *file = &g_array_index(plan->files, TmPlanFile, i);
        TmFollowing following = following_at(layout->source, followings, file->path);
        guint before = files->len;
        if (!g_hash_table_add(taken, file->path))
            continue;
        if (file->id)
            add_written(plan, file, following.dtype, files);
        else if (!add_untouched(layout, plan, file->path, following, files, error))
            return false;
        else if (files->len > before)
            g_ptr_array_add(along, file->path);
    }
    if (!layout->in_place)
        note_fates(layout, plan, along, taken);
    return true;
}

void tm_companions_missing(const TmLayout *layout, const TmPlan *plan, GString *lines)
{
    for (guint i = 0; layout->model && !layout->in_place && i < layout->model->missing->len; i++) {
        const TmMissing *missing = &g_array_index(layout->model->missing, TmMissing, i);
        if (!plan || !tm_plan_file(plan, missing->path))
            tm_append_line(lines, "left out %s, which loaders need: %s; --companion '%s' takes it",
                           missing->path, missing->reason, missing->path);
    }
}
