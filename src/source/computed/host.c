#include "source/computed/host.h"

#include "format/metadata.h"
#include "source/fit/fit.h"
#include "tensor/computed/formula.h"

#include <string.h>

TmParameter *tm_host_parameter(TmHost *host, const TmTensor *tensor)
{
    g_ptr_array_add(host->owned, g_memdup2(&(TmParameter){tensor, .now = *tensor}, sizeof(TmParameter)));
    return host->owned->pdata[host->owned->len - 1];
}

TmParameter *tm_host_find(TmHost *host, const char *name)
{
    TmParameter *known = g_hash_table_lookup(host->parameters, name);
    const TmWeight *weight = known ? NULL : tm_weights_find(host->weights, name);
    if (weight)
        g_hash_table_insert(host->parameters, (char *)weight->name,
                            known = tm_host_parameter(host, weight->tensor));
    return known;
}

TmHost *tm_host_new(TmCheckpoint *checkpoint, TmComponent *component, GError **error)
{
    cJSON *config = NULL;
    if (!tm_fit_read_config(checkpoint, component, &config, error))
        return NULL;
    TmHost *host = g_new(TmHost, 1);
    *host = (TmHost){checkpoint,
                     component,
                     config ? config : cJSON_CreateObject(),
                     .tops = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                     .parameters = g_hash_table_new(g_str_hash, g_str_equal),
                     .owned = g_ptr_array_new_with_free_func(g_free)};
    GArray *all = g_array_new(FALSE, FALSE, sizeof(TmWeight));
    for (guint i = 0; i < checkpoint->tensors->len; i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(checkpoint, i);
        if (!g_str_has_prefix(tensor->name, component->prefix))
            continue;
        const char *name = tensor->name + strlen(component->prefix);
        g_array_append_vals(all, &(TmWeight){name, tensor, tensor->dtype}, 1);
        g_hash_table_add(host->tops, g_strndup(name, strcspn(name, ".")));
    }
    host->weights = tm_weights_new(all, host->config, NULL);
    return host;
}

void tm_host_free(TmHost *host)
{
    g_ptr_array_unref(host->owned);
    g_hash_table_unref(host->parameters);
    g_hash_table_unref(host->tops);
    g_clear_pointer(&host->flat, g_hash_table_unref);
    tm_weights_free(host->weights);
    cJSON_Delete(host->config);
    g_free(host);
}

void tm_host_conclude(const TmHost *host, GArray *results)
{
    GHashTableIter all;
    gpointer name = NULL;
    gpointer value = NULL;
    for (g_hash_table_iter_init(&all, host->parameters); g_hash_table_iter_next(&all, &name, &value);) {
        const TmParameter *parameter = value;
        const TmWeight *stored = tm_weights_find(host->weights, name);
        if (!parameter->changed)
            continue;
        TmTensor result = tm_rounded(&parameter->now, stored ? stored->tensor : parameter->original);
        g_autofree char *whole = g_strconcat(host->component->prefix, name, NULL);
        result.name = stored ? result.name : tm_arena_text(&host->checkpoint->arena, whole);
        /* Tensors with one offset pass for tied. */
        result.offset += host->embedding && parameter != host->embedding &&
                         result.offset == host->embedding->original->offset;
        g_array_append_val(results, result);
    }
}
