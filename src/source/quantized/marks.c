#include "source/quantized/marks.h"

#include "format/metadata.h"
#include "source/quantized/known.h"
#include "source/quantized/settings.h"

#include <string.h>

#define COMFY_KEY "_quantization_metadata"
#define TORCHAO_KEY "tensor_names"
#define TELLING "(^|[^a-z])quant(i[sz][a-z]+|o)?([^a-z]|$)"
/* Provenance, and the names of tensors, which are keys for their aliases and shapes. */
#define HARMLESS "quanti[sz]ed_(by|from|at|on|with)$|^general\\.|^quantize\\.imatrix\\.|\\.(weight|bias)$"

struct TmMarkers {
    cJSON *all;
    GHashTable *layers;
};

void tm_markers_free(TmMarkers *markers)
{
    g_hash_table_unref(markers->layers);
    cJSON_Delete(markers->all);
    g_free(markers);
}

TmMarkers *tm_markers_read(GTree *metadata, GError **error)
{
    const char *text = g_tree_lookup(metadata, COMFY_KEY);
    g_autoptr(GBytes) bytes = text ? g_bytes_new_static(text, strlen(text)) : NULL;
    g_autoptr(cJSON) all = bytes ? tm_settings_parse(bytes, error) : NULL;
    if (bytes && !(all && tm_known_check(TM_COMFY_MARKERS, all, error))) {
        g_prefix_error(error, "the metadata " COMFY_KEY ": ");
        return NULL;
    }
    TmMarkers *markers = g_new(TmMarkers, 1);
    *markers = (TmMarkers){g_steal_pointer(&all), g_hash_table_new(g_str_hash, g_str_equal)};
    const cJSON *marker = NULL;
    cJSON_ArrayForEach (marker, tm_setting(markers->all, "layers"))
        if (marker->string)
            g_hash_table_insert(markers->layers, marker->string, (gpointer)marker);
    return markers;
}

bool tm_markers_listed(const TmMarkers *markers)
{
    return markers->all != NULL;
}

const cJSON *tm_markers_find(const TmMarkers *markers, const char *layer)
{
    static const char prefix[] = "model.diffusion_model.";
    const cJSON *marker = g_hash_table_lookup(markers->layers, layer);
    return !marker && g_str_has_prefix(layer, prefix)
               ? g_hash_table_lookup(markers->layers, layer + strlen(prefix))
               : marker;
}

bool tm_marks_remove(GTree *metadata, GError **error)
{
    g_autoptr(GRegex) unknown = g_regex_new("^(?!.*(" HARMLESS ")).*" TELLING,
                                            G_REGEX_RAW | G_REGEX_CASELESS | G_REGEX_DOTALL, 0, NULL);
    g_autoptr(GPtrArray) gone = g_ptr_array_new();
    bool of_torchao = g_tree_lookup(metadata, TORCHAO_KEY) != NULL;
    TM_METADATA_FOREACH (pair, metadata) {
        char *key = g_tree_node_key(pair);
        if (g_strv_contains(TM_NAMES(COMFY_KEY, TM_SETTINGS_KEY, TORCHAO_KEY), key) ||
            (of_torchao && g_str_has_prefix(g_tree_node_value(pair), "{\"_type\":")))
            g_ptr_array_add(gone, key);
        else if (g_regex_match(unknown, key, 0, NULL))
            return tm_fail(error, EINVAL,
                           "the metadata '%.200s' is unknown, and may change what the weights mean", key);
    }
    for (guint i = 0; i < gone->len; i++)
        g_tree_remove(metadata, gone->pdata[i]);
    /* transformers 4 needs some format. */
    if (g_strcmp0(g_tree_lookup(metadata, "format"), "mlx") == 0)
        g_tree_replace(metadata, g_strdup("format"), g_strdup("pt"));
    return true;
}
