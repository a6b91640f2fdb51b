#include "source/open.h"

#include "source/discover.h"
#include "source/load.h"
#include "source/table.h"

#include <string.h>

/* In all, since each block can cost a round trip to shared storage. */
enum { LIGHT_BLOCKS = 24, LIGHT_BLOCK_SIZE = 4096 };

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

static bool sample_shards(TmCheckpoint *checkpoint, TmSampling sampling, uint64_t *all, GError **error)
{
    *all = 0;
    for (guint i = 0; i < checkpoint->shards->len; i++) {
        uint64_t sample = 0;
        if (!tm_source_sample(tm_checkpoint_file(checkpoint, i), sampling, &sample, error))
            return false;
        *all = tm_mix(*all, sample);
    }
    return true;
}

bool tm_checkpoint_sample(TmCheckpoint *checkpoint, uint64_t *sample, GError **error)
{
    return sample_shards(checkpoint, TM_THOROUGH, sample, error);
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
    guint share = LIGHT_BLOCKS / MAX(checkpoint->shards->len, 1);
    const TmSampling light = {.blocks = MAX(share, 2), .block_size = LIGHT_BLOCK_SIZE};
    return sample_shards(checkpoint, light, &(uint64_t){0}, error) &&
                   tm_checkpoint_index_names(checkpoint, error)
               ? g_steal_pointer(&checkpoint)
               : NULL;
}
