#include "source/sources.h"

#include "format/metadata.h"
#include "format/text.h"
#include "source/discover.h"
#include "source/load.h"
#include "source/selection.h"
#include "source/training/join.h"
#include "source/training/ranks.h"
#include "source/training/unwrap.h"

#include <string.h>

/* In a Hugging Face cache, the model is the one snapshot that holds all that was found. */
static char *top_of(const char *source, const GPtrArray *all)
{
    g_autofree char *snapshots = g_build_filename(source, "snapshots/", NULL);
    const char *first = tm_found_lead(all->pdata[0]);
    const char *end = g_str_has_prefix(first, snapshots) ? strchr(first + strlen(snapshots), '/') : NULL;
    for (guint i = 0; end && i < all->len; i++)
        if (strncmp(tm_found_lead(all->pdata[i]), first, (size_t)(end + 1 - first)) != 0)
            end = NULL;
    return end ? g_strndup(first, (gsize)(end - first)) : g_strdup(source);
}

static void find_root(TmCheckpoint *checkpoint, const char *source, const GPtrArray *all)
{
    const TmFound *first = all->pdata[0];
    g_autofree char *beside = g_path_get_dirname(tm_found_lead(first));
    checkpoint->whole = tm_store_is_folder(source);
    g_autofree char *top = checkpoint->whole ? top_of(source, all) : NULL;
    if (all->len == 1 && first->ranks)
        checkpoint->root = tm_ranks_home(beside, top);
    else if (top && (all->len > 1 || tm_store_has_file(top, "model_index.json") ||
                     tm_store_has_file(top, "modules.json")))
        checkpoint->root = g_steal_pointer(&top);
    /* A lone file may lie among anything at all. */
    else if (top || first->index || tm_store_has_file(beside, "config.json") ||
             tm_store_has_file(beside, "adapter_config.json"))
        checkpoint->root = g_steal_pointer(&beside);
    checkpoint->found_below = top && !tm_store_is_same(top, checkpoint->root);
}

/* The one set of ranks' files counts as lying beside its config. */
static void place_component(TmComponent *component, const char *root, const TmFound *found, bool alone)
{
    const char *lead = tm_found_lead(found);
    if (found->ranks && alone)
        lead = strrchr(lead, '/') + 1;
    const char *below = g_str_has_prefix(lead, root) && strchr(lead, '/') ? lead + strlen(root) : lead;
    below += strspn(below, "/");
    component->lead = g_path_get_basename(lead);
    g_free(component->folder);
    component->folder = g_strndup(below, strlen(below) - strlen(component->lead));
}

static bool limit_folder_readers(TmCheckpoint *checkpoint, const char *source, GError **error)
{
    TmStanding st;
    if (!tm_store_look(source, &st))
        return tm_fail_errno(error, "%s", source);
    checkpoint->folder_readers &= S_ISDIR(st.mode) ? tm_readers(st.mode) : checkpoint->readers;
    return true;
}

static void notice_adapter(TmCheckpoint *checkpoint)
{
    TmComponent *component = checkpoint->components->pdata[0];
    guint count = component->joined && tm_store_has_file(checkpoint->root, "adapter_config.json")
                      ? checkpoint->tensors->len
                      : 0;
    for (guint i = 0; i < count; i++)
        component->adapter |= strstr(tm_checkpoint_tensor(checkpoint, i)->name, "base_model.") != NULL;
}

static bool is_its_output(const char *source, const char *output)
{
    g_autofree char *folder = tm_store_is_folder(source) ? g_strdup(source) : g_path_get_dirname(source);
    return output && (tm_same_file(source, output) || tm_same_file(folder, output));
}

/* A glob in the shell names the files of all ranks, each of which stands for all. */
static bool is_loaded(const TmCheckpoint *checkpoint, const TmFound *found)
{
    for (guint i = 0; found->ranks && i < checkpoint->shards->len; i++)
        if (strcmp(tm_file_path(tm_checkpoint_file(checkpoint, i)), tm_found_lead(found)) == 0)
            return true;
    return false;
}

/* An adapter that is to be merged may lie in the model's folder. */
static void drop_inputs(const TmCheckpoint *checkpoint, GPtrArray *all)
{
    for (guint i = 0; i < checkpoint->inputs->len; i++) {
        const TmCheckpoint *input = checkpoint->inputs->pdata[i];
        for (guint j = all->len; input->shards->len && all->len > 1 && j-- > 0;)
            if (tm_store_is_same(tm_found_lead(all->pdata[j]), tm_file_path(tm_checkpoint_file(input, 0))))
                g_ptr_array_remove_index(all, j);
    }
    if (all->len == 1)
        ((TmFound *)all->pdata[0])->prefix[0] = '\0';
}

static bool add_source(TmCheckpoint *checkpoint, const char *source, bool alone, TmOpening how,
                       const char *output, GError **error)
{
    TmLease *lease = tm_store_lease(source, how.pins, error);
    if (!lease)
        return false;
    g_ptr_array_add(checkpoint->leases, lease);
    g_ptr_array_add(checkpoint->named, lease);
    if (lease->warning)
        g_ptr_array_add(checkpoint->warnings, g_strdup(lease->warning));
    g_autofree char *live = tm_live_model_of(lease->path);
    source = live ? live : lease->path;
    if (how.purpose != TM_FOR_FILES && is_its_output(source, how.output))
        how.purpose = TM_FOR_ITSELF;
    g_autoptr(GPtrArray) all = tm_discover(source, how.purpose, output, error);
    if (!all || is_loaded(checkpoint, all->pdata[0]))
        return all != NULL;
    drop_inputs(checkpoint, all);
    if (all->len > 1 && !alone)
        return tm_fail(error, EINVAL, "%s holds %u checkpoints and cannot be combined with other sources",
                       source, all->len);
    bool first = checkpoint->components->len == 0;
    if (first)
        find_root(checkpoint, source, all);
    checkpoint->combined = !alone;
    for (guint i = 0; i < all->len; i++) {
        const TmFound *found = all->pdata[i];
        TmComponent *component =
            first ? tm_checkpoint_add_component(checkpoint, found->prefix) : checkpoint->components->pdata[0];
        if (first && checkpoint->root)
            place_component(component, checkpoint->root, found, all->len == 1);
        if (!tm_load(checkpoint, component, found, how, error))
            return false;
    }
    if (first && all->len == 1 && checkpoint->root)
        notice_adapter(checkpoint);
    return limit_folder_readers(checkpoint, source, error) &&
           (!first || !checkpoint->whole || limit_folder_readers(checkpoint, checkpoint->root, error));
}

/* No one source's value is true of them all. */
static void drop_disputed(TmCheckpoint *checkpoint)
{
    TmComponent *component = checkpoint->components->pdata[0];
    g_autoptr(GPtrArray) keys = g_ptr_array_new();
    TM_METADATA_FOREACH (pair, component->disputed) {
        g_tree_remove(component->metadata, g_tree_node_key(pair));
        g_ptr_array_add(keys, g_tree_node_key(pair));
    }
    g_autofree char *list = tm_list_text(keys);
    if (keys->len)
        g_ptr_array_add(checkpoint->warnings,
                        g_strconcat("metadata on which the sources disagree is dropped: ", list, NULL));
}

/* Each rank may have had the same to say. */
static bool settle_refusals(TmCheckpoint *checkpoint, TmOpening how, GError **error)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < checkpoint->refusals->len; i++) {
        const TmRefusal *refusal = &g_array_index(checkpoint->refusals, TmRefusal, i);
        const char *name = refusal->name;
        TmComponent *component = checkpoint->components->pdata[tm_checkpoint_place(checkpoint, name)];
        component->salvaged |= !refusal->harmless;
        if (!tm_selection_takes(how.selection, name))
            continue;
        if (!refusal->harmless && !how.salvage)
            return tm_fail(error, EINVAL, "%s: tensor '%.200s': %s; --exclude or --salvage shows the others",
                           refusal->path, name, refusal->why);
        if (g_hash_table_add(seen, (char *)name))
            g_ptr_array_add(checkpoint->warnings,
                            g_strdup_printf("%s: %s'%.200s' is %s: %s", refusal->path,
                                            refusal->harmless ? "" : "tensor ", name,
                                            refusal->harmless ? "ignored" : "left out", refusal->why));
    }
    g_array_set_size(checkpoint->refusals, 0);
    return true;
}

bool tm_sources_add(TmCheckpoint *checkpoint, const char *const *sources, TmOpening how, const char *output,
                    GError **error)
{
    for (const char *const *source = sources; *source; source++)
        if (!add_source(checkpoint, *source, !sources[1], how, output, error))
            return false;
    if (checkpoint->components->len == 0)
        tm_checkpoint_add_component(checkpoint, "");
    if (!tm_unwrap_check_single(checkpoint, how, error) || !tm_join(checkpoint, how.salvage, error) ||
        !settle_refusals(checkpoint, how, error))
        return false;
    if (how.salvage && checkpoint->tensors->len == 0 && checkpoint->warnings->len) {
        tm_set_error(error, EINVAL, "--salvage finds no tensor: %s", (char *)checkpoint->warnings->pdata[0]);
        return false;
    }
    if (checkpoint->combined)
        drop_disputed(checkpoint);
    return true;
}
