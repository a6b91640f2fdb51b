#include "source/open.h"

#include "source/discover.h"
#include "source/load.h"

#include <string.h>

static void note_model_folder(TmCheckpoint *checkpoint, const char *source, const TmFound *found)
{
    const char *lead = tm_found_lead(found);
    g_autofree char *folder = g_path_get_dirname(lead);
    g_autofree char *config = g_build_filename(folder, "config.json", NULL);
    /* A lone file may lie among anything at all. */
    if (!found->index && strcmp(lead, source) == 0 && !g_file_test(config, G_FILE_TEST_IS_REGULAR))
        return;
    checkpoint->model_folder = g_steal_pointer(&folder);
    checkpoint->lead = g_path_get_basename(lead);
}

static bool add_source(TmCheckpoint *checkpoint, const char *source, bool alone, bool salvage,
                       const char *output, GError **error)
{
    g_autoptr(GPtrArray) all = tm_discover(source, output, error);
    if (!all)
        return false;
    if (all->len > 1 && !alone)
        return tm_fail(error, EINVAL, "%s holds %u checkpoints and cannot be merged with other sources",
                       source, all->len);
    if (all->len == 1 && checkpoint->components->len == 0)
        note_model_folder(checkpoint, source, all->pdata[0]);
    for (guint i = 0; i < all->len; i++) {
        const TmFound *found = all->pdata[i];
        TmComponent *component = checkpoint->components->len && all->len == 1
                                     ? checkpoint->components->pdata[0]
                                     : tm_checkpoint_add_component(checkpoint, found->prefix);
        if (!tm_load(checkpoint, component, found, salvage, error))
            return false;
    }
    return true;
}

TmCheckpoint *tm_checkpoint_open(const char *const *sources, bool salvage, GError **error)
{
    return tm_checkpoint_open_except(sources, salvage, NULL, error);
}

TmCheckpoint *tm_checkpoint_open_except(const char *const *sources, bool salvage, const char *output,
                                        GError **error)
{
    g_autoptr(TmCheckpoint) checkpoint = tm_checkpoint_new();
    for (const char *const *source = sources; *source; source++)
        if (!add_source(checkpoint, *source, !sources[1], salvage, output, error))
            return NULL;
    if (checkpoint->components->len == 0)
        tm_checkpoint_add_component(checkpoint, "");
    return tm_checkpoint_index_names(checkpoint, error) ? g_steal_pointer(&checkpoint) : NULL;
}
