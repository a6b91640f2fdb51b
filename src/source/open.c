#include "source/open.h"

#include "format/glob/match.h"
#include "format/metadata.h"
#include "format/text.h"
#include "source/quantized/codes.h"
#include "source/quantized/dequantize.h"
#include "source/table.h"

#include "source/computed/computing.h"
#include "source/computed/lora.h"
#include "source/computed/merge.h"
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
    bool ok = sample_shards(checkpoint, TM_THOROUGH, sample, error);
    for (guint i = 0; ok && i < checkpoint->inputs->len; i++) {
        uint64_t own = 0;
        ok = tm_checkpoint_sample(checkpoint->inputs->pdata[i], &own, error);
        *sample = tm_mix(*sample, own);
    }
    return ok;
}

TmCheckpoint *tm_checkpoint_open(const char *const *sources, TmOpening how, GError **error)
{
    return tm_checkpoint_open_except(sources, how, NULL, error);
}

static bool fill(TmCheckpoint *checkpoint, const char *const *sources, TmOpening how, const char *output,
                 GError **error)
{
    if (!tm_sources_add(checkpoint, sources, how, output, error))
        return false;
    guint share = LIGHT_BLOCKS / MAX(checkpoint->shards->len, 1);
    const TmSampling light = {.blocks = MAX(share, 2), .block_size = LIGHT_BLOCK_SIZE};
    if (!sample_shards(checkpoint, light, &(uint64_t){0}, error) ||
        !tm_checkpoint_index_names(checkpoint, error) ||
        (how.dequantize && !tm_dequantize(checkpoint, error)))
        return false;
    tm_codes_mark(checkpoint);
    return true;
}

/* What is computed from it is no more readable than it is. */
static bool add_input(TmCheckpoint *checkpoint, const char *path, TmOpening how, const char *output,
                      GError **error)
{
    TmCheckpoint *input = tm_checkpoint_new();
    bool ok = fill(input, (const char *[]){path, NULL}, how, output, error);
    g_ptr_array_add(checkpoint->inputs, input);
    for (guint i = 0; i < input->warnings->len; i++)
        g_ptr_array_add(checkpoint->warnings, g_strdup(input->warnings->pdata[i]));
    checkpoint->readers &= input->readers;
    checkpoint->folder_readers &= input->folder_readers;
    return ok;
}

static bool merge_sources(TmCheckpoint *checkpoint, const char *const *sources, TmOpening how,
                          const char *output, GError **error)
{
    const TmComputing *computing = how.computing;
    g_autoptr(GPtrArray) paths = g_ptr_array_new();
    if (computing->base)
        g_ptr_array_add(paths, computing->base);
    for (; *sources; sources++)
        g_ptr_array_add(paths, (char *)*sources);
    g_ptr_array_extend(paths, computing->more, NULL, NULL);
    guint first = checkpoint->inputs->len;
    bool ok = tm_computing_check(computing, paths->len - (computing->base != NULL), error) &&
              fill(checkpoint, (const char *[]){paths->pdata[0], NULL}, how, output, error);
    for (guint i = 1; ok && i < paths->len; i++)
        ok = add_input(checkpoint, paths->pdata[i], how, output, error);
    for (guint i = first; ok && i < checkpoint->inputs->len; i++)
        g_ptr_array_insert(checkpoint->named, (gint)checkpoint->named->len - (computing->base != NULL),
                           ((TmCheckpoint *)checkpoint->inputs->pdata[i])->leases->pdata[0]);
    return ok && tm_merge(checkpoint, (TmCheckpoint **)checkpoint->inputs->pdata + first, paths->len - 1, how,
                          error);
}

static bool compute(TmCheckpoint *checkpoint, const char *const *sources, TmOpening how, const char *output,
                    GError **error)
{
    const TmComputing *computing = how.computing;
    const GArray *adapters = computing->adapters;
    checkpoint->computing = tm_computing_hash(computing);
    for (guint i = 0; i < adapters->len; i++)
        if (!add_input(checkpoint, g_array_index(adapters, TmAdapterChoice, i).path,
                       (TmOpening){.pins = how.pins, .purpose = TM_FOR_ADAPTER}, NULL, error))
            return false;
    if (!(computing->method ? merge_sources : fill)(checkpoint, sources, how, output, error))
        return false;
    for (guint i = 0; i < adapters->len; i++)
        g_ptr_array_add(checkpoint->named, ((TmCheckpoint *)checkpoint->inputs->pdata[i])->leases->pdata[0]);
    return adapters->len == 0 ||
           tm_lora(checkpoint, (TmCheckpoint **)checkpoint->inputs->pdata, computing, error);
}

TmCheckpoint *tm_checkpoint_open_except(const char *const *sources, TmOpening how, const char *output,
                                        GError **error)
{
    g_autoptr(TmCheckpoint) checkpoint = tm_checkpoint_new();
    return (how.computing ? compute : fill)(checkpoint, sources, how, output, error)
               ? g_steal_pointer(&checkpoint)
               : NULL;
}
