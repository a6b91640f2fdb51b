#include "source/training/unwrap.h"

#include "format/glob/match.h"
#include "format/metadata.h"
#include "format/text.h"
#include "source/fit/fit.h"
#include "source/names.h"
#include "source/selection.h"
#include "source/training/wrapping.h"

#include <string.h>

static bool is_key(const char *unwrap)
{
    return unwrap && strcmp(unwrap, "auto") != 0 && strcmp(unwrap, "none") != 0;
}

static GPtrArray *names_of(const TmLoaded *loaded)
{
    GPtrArray *names = g_ptr_array_new();
    for (guint i = loaded->first_tensor; i < loaded->checkpoint->tensors->len; i++) {
        const char *name = tm_checkpoint_tensor(loaded->checkpoint, i)->name;
        if (!names->len || name != names->pdata[names->len - 1])
            g_ptr_array_add(names, (char *)name);
    }
    for (guint i = 0; i < loaded->refusals->len; i++)
        if (!g_array_index(loaded->refusals, TmRefusal, i).harmless)
            g_ptr_array_add(names, (char *)g_array_index(loaded->refusals, TmRefusal, i).name);
    return names;
}

static bool read_config(const TmLoaded *loaded, cJSON **config, GError **error)
{
    g_autoptr(GError) why = NULL;
    /* Any other trouble with it is told where it is needed. */
    if (!tm_fit_read_config(loaded->checkpoint, loaded->component, config, &why) && tm_error_is_passing(why))
        return tm_fail(error, why->code, "%s", why->message);
    return true;
}

/* From each name to its new one, or to NULL. It is NULL itself if none changes. */
static GHashTable *map_names(const GPtrArray *names, TmWrapping wrapping)
{
    g_autoptr(GHashTable) map = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    bool changes = false;
    for (guint i = 0; i < names->len; i++) {
        if (g_hash_table_contains(map, names->pdata[i]))
            continue;
        char *plain = tm_wrapping_remove(wrapping, names->pdata[i]);
        changes |= g_strcmp0(plain, names->pdata[i]) != 0;
        g_hash_table_insert(map, names->pdata[i], plain);
    }
    return changes ? g_steal_pointer(&map) : NULL;
}

/* A setting of the optimizer goes with it. The value of an alias is a name too. */
static void unwrap_metadata(GTree *metadata, TmWrapping wrapping, GHashTable *map, char *const *asked)
{
    g_autoptr(GTree) old = tm_metadata_new();
    tm_metadata_merge(old, metadata);
    g_tree_remove_all(metadata);
    TM_METADATA_FOREACH (pair, old) {
        const char *key = g_tree_node_key(pair);
        const char *value = g_tree_node_value(pair);
        const char *target = g_hash_table_lookup(map, value);
        g_autofree char *plain = tm_wrapping_remove(wrapping, key);
        if (plain && target)
            g_tree_replace(metadata, g_steal_pointer(&plain), g_strdup(target));
        else if (!strchr(key, '/') || plain || tm_any_glob_matches(asked, key))
            g_tree_replace(metadata, g_strdup(key), g_strdup(value));
    }
}

static void unwrap_refusals(const TmLoaded *loaded, TmWrapping wrapping)
{
    guint kept = 0;
    for (guint i = 0; i < loaded->refusals->len; i++) {
        TmRefusal refusal = g_array_index(loaded->refusals, TmRefusal, i);
        g_autofree char *plain = tm_wrapping_remove(wrapping, refusal.name);
        if (!plain)
            continue;
        refusal.name = tm_arena_text(&loaded->checkpoint->arena, plain);
        g_array_index(loaded->refusals, TmRefusal, kept++) = refusal;
    }
    g_array_set_size(loaded->refusals, kept);
}

static void tell(const TmLoaded *loaded, const GPtrArray *names, TmWrapping wrapping, GHashTable *map)
{
    const char *prefix = wrapping.prefix->str;
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) behind = g_ptr_array_new();
    for (guint i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        size_t length = 0;
        if (g_hash_table_lookup(map, name))
            continue;
        while (name[length] && name[length] == prefix[length])
            length++;
        length += strcspn(name + length, "/.");
        g_autofree char *start =
            g_strdup_printf("%.*s%s", (int)MIN(length + 1, 200), name, name[length] ? "*" : "");
        if (!g_hash_table_contains(seen, start)) {
            g_ptr_array_add(behind, start);
            g_hash_table_add(seen, g_steal_pointer(&start));
        }
    }
    g_autofree char *list = tm_list_text(behind);
    tm_component_note(loaded->component, "unwrapped: %s%.200s%s%s%s",
                      *prefix       ? "took "
                      : behind->len ? "took the weights at the top"
                                    : "removed the names of torch's wrappers",
                      prefix, *prefix ? "*" : "", behind->len ? ", and not " : "", list);
}

static void apply(const TmLoaded *loaded, TmWrapping wrapping, GHashTable *map, char *const *asked)
{
    TmCheckpoint *checkpoint = loaded->checkpoint;
    g_autofree const char **names = g_new0(const char *, checkpoint->tensors->len + 1);
    unwrap_refusals(loaded, wrapping);
    for (guint i = loaded->first_tensor; i < checkpoint->tensors->len; i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(checkpoint, i);
        const char *plain = g_hash_table_lookup(map, tensor->name);
        if (g_strcmp0(plain, TM_METADATA_KEY) == 0)
            g_array_append_vals(loaded->refusals,
                                &(TmRefusal){TM_METADATA_KEY, "SafeTensors reserves that name",
                                             .path = tm_file_path(tensor->file)},
                                1);
        else if (plain)
            names[i] = i > loaded->first_tensor && tensor[-1].name == tensor->name
                           ? names[i - 1]
                           : tm_arena_text(&checkpoint->arena, plain);
    }
    tm_checkpoint_keep(checkpoint, loaded->first_tensor, names);
    unwrap_metadata(loaded->metadata, wrapping, map, asked);
    unwrap_metadata(loaded->component->disputed, wrapping, map, asked);
    for (guint i = loaded->first_shard; i < checkpoint->shards->len; i++)
        unwrap_metadata(tm_checkpoint_shard(checkpoint, i)->metadata, wrapping, map, asked);
    loaded->component->unwrapped = true;
}

/* Whether the user's patterns are written for the names as they are, and so do the job themselves. `map` is
 * NULL if there is a choice. */
static bool is_done_by_hand(const TmLoaded *loaded, const TmSelection *selection, const GPtrArray *names,
                            GHashTable *map)
{
    g_autoptr(GPtrArray) plain = map ? g_ptr_array_new() : NULL;
    for (guint i = 0; map && i < names->len; i++)
        if (g_hash_table_lookup(map, names->pdata[i]))
            g_ptr_array_add(plain, g_hash_table_lookup(map, names->pdata[i]));
    return tm_selection_prefers(selection, loaded->component->prefix, names, plain);
}

static bool choose(TmWrapped wrapped, TmOpening how, TmWrapping *wrapping, GError **error)
{
    if (is_key(how.unwrap)) {
        if (tm_wrapping_take(wrapped, how.unwrap, wrapping) && how.purpose == TM_FOR_FOLDER)
            tm_wrapping_deepen(wrapped, wrapping);
        return true;
    }
    if (!tm_wrapping_find(wrapped, wrapping, error))
        return false;
    bool lost = how.unwrap && !wrapping->prefix->len && wrapped.names->len;
    for (guint i = 0; lost && i < wrapped.names->len; i++)
        lost = strchr(wrapped.names->pdata[i], '/');
    g_autofree char *keys = lost ? tm_wrapping_keys(wrapped.names) : NULL;
    return !lost ||
           tm_fail(error, EINVAL, "none of its keys is a usual one: %s; take one with --unwrap KEY", keys);
}

bool tm_unwrap(const TmLoaded *loaded, TmOpening how, GError **error)
{
    if (how.unwrap ? strcmp(how.unwrap, "none") == 0
                   : how.purpose != TM_FOR_FOLDER && how.purpose != TM_FOR_FILE)
        return true;
    g_autoptr(cJSON) config = NULL;
    if (!read_config(loaded, &config, error))
        return false;
    g_autoptr(GPtrArray) names = names_of(loaded);
    const TmComponent *component = loaded->component;
    TmWrapped wrapped = {names,
                         config,
                         .nested = how.unwrap || component->foreign ||
                                   g_strcmp0(g_tree_lookup(loaded->metadata, "format"), "pt") == 0,
                         .trained =
                             component->joined || (component->foreign && tm_is_torchs_name(loaded->path)),
                         .lightning = loaded->lightning,
                         .renamed = tm_selection_has(how.selection, TM_RENAME)};
    g_autoptr(GString) prefix = g_string_new(NULL);
    TmWrapping wrapping = {.prefix = prefix};
    g_autoptr(GError) choice = NULL;
    g_autoptr(GHashTable) map = choose(wrapped, how, &wrapping, &choice) ? map_names(names, wrapping) : NULL;
    if ((!map && !choice) || (!how.unwrap && is_done_by_hand(loaded, how.selection, names, map)))
        return true;
    if (!how.unwrap && how.purpose == TM_FOR_FILE) {
        tm_component_note(loaded->component,
                          "the names are a trainer's; --unwrap %s takes only the model, under its own",
                          choice ? "KEY" : "auto");
        return true;
    }
    if (choice)
        return tm_fail(error, choice->code, "%s: %s", loaded->path, choice->message);
    tell(loaded, names, wrapping, map);
    apply(loaded, wrapping, map, how.metadata);
    return true;
}

static bool is_unwrapped(const TmCheckpoint *checkpoint)
{
    for (guint i = 0; i < checkpoint->components->len; i++)
        if (tm_checkpoint_component(checkpoint, i)->unwrapped)
            return true;
    for (guint i = 0; i < checkpoint->inputs->len; i++)
        if (is_unwrapped(checkpoint->inputs->pdata[i]))
            return true;
    return false;
}

bool tm_unwrap_check(const TmCheckpoint *checkpoint, TmOpening how, GError **error)
{
    if (!is_key(how.unwrap) || strcmp(how.unwrap, TM_TOP_KEY) == 0 || is_unwrapped(checkpoint))
        return true;
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (guint i = 0; i < checkpoint->tensors->len; i++) {
        const char *name = tm_checkpoint_tensor(checkpoint, i)->name;
        g_ptr_array_add(names,
                        (char *)name + strlen(tm_checkpoint_component(
                                                  checkpoint, (size_t)tm_checkpoint_place(checkpoint, name))
                                                  ->prefix));
    }
    g_autofree char *keys = tm_wrapping_keys(names);
    return tm_fail(error, ENOENT, "no tensor lies under --unwrap '%s'%s%s", how.unwrap,
                   *keys ? "; the keys are " : "", keys);
}

bool tm_unwrap_check_single(const TmCheckpoint *checkpoint, TmOpening how, GError **error)
{
    if (how.purpose != TM_FOR_FOLDER || g_strcmp0(how.unwrap, "none") == 0)
        return true;
    g_autoptr(GPtrArray) leads = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; checkpoint->root && i < checkpoint->components->len; i++) {
        const TmComponent *component = tm_checkpoint_component(checkpoint, i);
        if (component->joined ||
            (component->unwrapped && component->foreign && !tm_is_loaders_name(component->lead)))
            g_ptr_array_add(leads,
                            g_build_filename(checkpoint->root, component->folder,
                                             component->joined && *component->folder ? NULL : component->lead,
                                             NULL));
    }
    g_autofree char *list = tm_list_text(leads);
    return leads->len < 2 || tm_fail(error, EINVAL,
                                     "a model is made of one training checkpoint, and there are %u: %s; name "
                                     "one, or keep all with --unwrap none",
                                     leads->len, list);
}
