#include "source/rivals.h"

#include "source/names.h"

#include "format/config.h"
#include "source/store.h"
#include <string.h>

#define BINS "^(diffusion_)?pytorch_model\\.bin(\\.index\\.json)?$"

static char *lead_name(const TmFound *found)
{
    return g_path_get_basename(tm_found_lead(found));
}

/* All shards of a model stand for their index. */
static bool is_model(const TmFound *found)
{
    g_autofree char *name = lead_name(found);
    guint total = 0;
    g_autofree char *stem = tm_shard_stem(name, &total);
    g_autofree char *whole = stem ? g_strconcat(stem, strrchr(name, '.'), NULL) : g_strdup(name);
    bool complete = !found->incomplete && found->files->len >= total;
    return complete && (strstr(name, ".bin") ? g_regex_match_simple(BINS, name, G_REGEX_RAW, 0)
                                             : tm_is_loaders_name(whole));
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

static bool names_its_weights(const char *folder)
{
    g_autofree char *path = g_build_filename(folder, "config.json", NULL);
    g_autoptr(GBytes) text = NULL;
    return tm_store_read_config(path, &text, NULL) && text && g_bytes_get_size(text) &&
           strstr(g_bytes_get_data(text, NULL), "\"" TM_WEIGHTS_KEY "\"");
}

void tm_rivals_admit(const char *folder, GPtrArray *natives, GPtrArray *bins)
{
    for (guint i = bins->len && !names_its_weights(folder) ? bins->len : 0; i-- > 0;) {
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

/* Whether the first lies in the folder of the second, or below that. */
static bool lies_within(const TmFound *inner, const TmFound *outer)
{
    const char *lead = tm_found_lead(outer);
    return strncmp(tm_found_lead(inner), lead, (size_t)(strrchr(lead, '/') + 1 - lead)) == 0;
}

bool tm_rivals_choose(const char *folder, GPtrArray *ranks, const GPtrArray *others, bool *ranks_win,
                      GError **error)
{
    const TmFound *apart = NULL;
    *ranks_win = ranks->len && !(others->len && tm_store_has_file(folder, "model_index.json"));
    for (guint i = 0; *ranks_win && i < others->len; i++) {
        const TmFound *other = others->pdata[i];
        g_autofree char *name = lead_name(other);
        bool above = false;
        bool below = false;
        for (guint j = 0; j < ranks->len; j++) {
            above |= lies_within(ranks->pdata[j], other);
            below |= lies_within(other, ranks->pdata[j]);
        }
        /* A trainer leaves small pickles all over. */
        *ranks_win = !above || (below ? !is_model(other) : tm_family_has_file(TM_FAMILY_OTHER, name));
        apart = !above && !below && !tm_family_has_file(TM_FAMILY_OTHER, name) ? other : apart;
    }
    if (!*ranks_win || !others->len)
        return true;
    TmFound *first = ranks->pdata[0];
    g_autofree char *own = g_path_get_dirname(tm_found_lead(first));
    first->warning =
        g_strdup_printf("%s: it is passed over for the distributed checkpoint; name it if you mean it",
                        tm_found_lead(others->pdata[0]));
    return !apart || tm_fail(error, EINVAL,
                             "%s holds both the distributed checkpoint %s and %s; name the one that you mean",
                             folder, own, tm_found_lead(apart));
}
