#include "source/open.h"

#include "format/metadata.h"
#include "format/text.h"
#include "source/quantized/codes.h"
#include "source/quantized/dequantize.h"
#include "source/table.h"

#include "source/sources.h"
#include "source/training/unwrap.h"
/* In all, since each block can cost a round trip to shared storage. */
enum { LIGHT_BLOCKS = 24, LIGHT_BLOCK_SIZE = 4096 };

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

static bool has_key(const TmCheckpoint *checkpoint, const char *glob)
{
    for (guint i = 0; i < checkpoint->shards->len; i++)
        TM_METADATA_FOREACH (pair, tm_checkpoint_shard(checkpoint, i)->metadata)
            if (tm_glob_matches(glob, g_tree_node_key(pair)))
                return true;
    return false;
}

bool tm_checkpoint_check_keys(const TmCheckpoint *checkpoint, TmOpening how, GError **error)
{
    for (char **glob = how.metadata; glob && *glob; glob++)
        if (!has_key(checkpoint, *glob))
            return tm_fail(error, ENOENT, "no key matches --metadata '%s'", *glob);
    return tm_unwrap_check(checkpoint, how, error);
}

bool tm_checkpoint_sample(TmCheckpoint *checkpoint, uint64_t *sample, GError **error)
{
    return sample_shards(checkpoint, TM_THOROUGH, sample, error);
}

TmCheckpoint *tm_checkpoint_open(const char *const *sources, TmOpening how, GError **error)
{
    return tm_checkpoint_open_except(sources, how, NULL, error);
}

TmCheckpoint *tm_checkpoint_open_except(const char *const *sources, TmOpening how, const char *output,
                                        GError **error)
{
    g_autoptr(TmCheckpoint) checkpoint = tm_checkpoint_new();
    if (!tm_sources_add(checkpoint, sources, how, output, error))
        return NULL;
    guint share = LIGHT_BLOCKS / MAX(checkpoint->shards->len, 1);
    const TmSampling light = {.blocks = MAX(share, 2), .block_size = LIGHT_BLOCK_SIZE};
    if (!sample_shards(checkpoint, light, &(uint64_t){0}, error) ||
        !tm_checkpoint_index_names(checkpoint, error) ||
        (how.dequantize && !tm_dequantize(checkpoint, error)))
        return NULL;
    tm_codes_mark(checkpoint);
    return g_steal_pointer(&checkpoint);
}
