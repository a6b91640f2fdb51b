#include "source/rivals.h"

#include "source/names.h"

#include <string.h>

#define MODELS \
    "^((diffusion_)?pytorch_model\\.bin|(diffusion_pytorch_)?model\\.safetensors)(\\.index\\.json)?$"

static char *lead_name(const TmFound *found)
{
    return g_path_get_basename(tm_found_lead(found));
}

static bool is_model(const TmFound *found)
{
    g_autofree char *name = lead_name(found);
    return !found->incomplete && g_regex_match_simple(MODELS, name, G_REGEX_RAW, 0);
}

bool tm_rivals_have_model(const GPtrArray *found)
{
    for (guint i = 0; i < found->len; i++)
        if (is_model(found->pdata[i]))
            return true;
    return false;
}

/* While a folder is scanned, a prefix is a stem. */
static int find_converted(const GPtrArray *natives, const TmFound *bin)
{
    g_autofree char *stem = tm_converted_name(bin->prefix);
    for (guint i = 0; i < natives->len; i++)
        if (strcmp(((const TmFound *)natives->pdata[i])->prefix, stem) == 0)
            return (int)i;
    return -1;
}

void tm_rivals_admit(GPtrArray *natives, GPtrArray *bins)
{
    for (guint i = bins->len; i-- > 0;) {
        TmFound *bin = bins->pdata[i];
        g_autofree char *name = lead_name(bin);
        if (!is_model(bin) &&
            (strcmp(name, TM_ADAPTER_STEM ".bin") != 0 || find_converted(natives, bin) >= 0))
            continue;
        for (int stump; (stump = find_converted(natives, bin)) >= 0;) {
            g_free(bin->warning);
            bin->warning =
                g_strdup_printf("%s: it is passed over for %s, as it lacks its index or some shards",
                                tm_found_lead(natives->pdata[stump]), name);
            g_ptr_array_remove_index(natives, (guint)stump);
        }
        g_ptr_array_insert(natives, 0, g_ptr_array_steal_index(bins, i));
    }
}

static guint depth_of(const TmFound *found)
{
    guint depth = 0;
    for (const char *slash = tm_found_lead(found); (slash = strchr(slash, '/')); slash++)
        depth++;
    return depth;
}

bool tm_rivals_prefer_ranks(GPtrArray *ranks, const GPtrArray *others)
{
    guint depth = G_MAXUINT;
    for (guint i = 0; i < ranks->len; i++)
        depth = MIN(depth, depth_of(ranks->pdata[i]));
    for (guint i = 0; i < others->len; i++) {
        const TmFound *other = others->pdata[i];
        g_autofree char *name = lead_name(other);
        /* A trainer leaves small pickles all over. */
        if (depth_of(other) < depth ? !tm_family_has_file(TM_FAMILY_OTHER, name)
                                    : depth_of(other) == depth && is_model(other))
            return false;
    }
    if (ranks->len && others->len)
        ((TmFound *)ranks->pdata[0])->warning =
            g_strdup_printf("%s: it is passed over for the distributed checkpoint; name it if you mean it",
                            tm_found_lead(others->pdata[0]));
    return ranks->len > 0;
}
