#include "source/quantized/dequantize.h"

#include "format/metadata.h"
#include "source/quantized/layer.h"
#include "source/quantized/signs.h"

#include <string.h>

#define COMFY_KEY "_quantization_metadata"

extern const TmScheme tm_fp8_scheme, tm_gpt_oss_scheme, tm_mxfp4_scheme, tm_nf4_scheme, tm_int8_scheme,
    tm_packed_scheme, tm_awq_scheme, tm_gptq_scheme, tm_mlx_scheme, tm_nvfp4_packed_scheme, tm_nvfp4_scheme;

/* The first that matches decides. */
static const TmScheme *const schemes[] = {&tm_nf4_scheme,          &tm_fp8_scheme,    &tm_gpt_oss_scheme,
                                          &tm_nvfp4_packed_scheme, &tm_nvfp4_scheme,  &tm_mxfp4_scheme,
                                          &tm_int8_scheme,         &tm_packed_scheme, &tm_awq_scheme,
                                          &tm_gptq_scheme,         &tm_mlx_scheme,    NULL};

typedef struct {
    TmCheckpoint *checkpoint;
    bool *parts;
    TmTensor *results;    /* by the index of their codes; without a name for any other tensor */
    GHashTable *settings; /* by folder */
    /* Of the shard at hand: */
    const TmShard *shard;
    const TmSettings *current;
    cJSON *comfy;
    GHashTable *markers; /* its layers, by name */
} Job;

static void job_clear(Job *job)
{
    g_free(job->parts);
    g_free(job->results);
    g_hash_table_unref(job->settings);
    g_hash_table_unref(job->markers);
    cJSON_Delete(job->comfy);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Job, job_clear)

static bool read_markers(Job *job, const char *text, GError **error)
{
    g_hash_table_remove_all(job->markers);
    g_clear_pointer(&job->comfy, cJSON_Delete);
    g_autoptr(GBytes) bytes = text ? g_bytes_new_static(text, strlen(text)) : NULL;
    if (bytes && !(job->comfy = tm_settings_parse(bytes, error)))
        return tm_fail_prefix(error, "the metadata " COMFY_KEY ": ");
    const cJSON *marker = NULL;
    cJSON_ArrayForEach (marker, tm_setting(job->comfy, "layers"))
        if (marker->string)
            g_hash_table_insert(job->markers, marker->string, (gpointer)marker);
    return true;
}

static bool enter_shard(Job *job, const TmTensor *tensor, GError **error)
{
    const TmCheckpoint *checkpoint = job->checkpoint;
    const TmShard *shard = tm_checkpoint_shard_of(checkpoint, tensor);
    if (job->shard && shard == job->shard)
        return true;
    job->shard = shard;
    g_autofree char *folder = checkpoint->root && !checkpoint->merged
                                  ? g_build_filename(checkpoint->root, shard->component->folder, NULL)
                                  : g_path_get_dirname(tm_file_path(shard->file));
    job->current = g_hash_table_lookup(job->settings, folder);
    if (!job->current && (job->current = tm_settings_read(folder, error)))
        g_hash_table_insert(job->settings, g_steal_pointer(&folder), (gpointer)job->current);
    return job->current && read_markers(job, g_tree_lookup(shard->metadata, COMFY_KEY), error);
}

static bool check_method(const TmLayer *layer, const TmScheme *scheme, GError **error)
{
    const TmSettings *settings = layer->settings;
    if (!g_strv_contains(scheme->methods, settings->method))
        return *settings->method
                   ? tm_fail(error, EINVAL, "config.json names the method '%.50s' instead", settings->method)
                   : tm_fail(error, EINVAL,
                             "its names admit several readings, and the config.json that would tell is "
                             "missing or silent");
    const cJSON *sparsity = tm_setting(settings->config, "sparsity_config");
    if (tm_setting_is_set(settings->config, "transform_config") ||
        !g_strv_contains(TM_NAMES("", "dense"), tm_setting_text(sparsity, "format")))
        return tm_fail(error, EINVAL,
                       "config.json has a transform_config or a sparse format, which change what it means");
    return true;
}

/* ComfyUI has formats that are rotated. */
static bool check_marker(const cJSON *marker, const TmScheme *scheme, GError **error)
{
    const char *format = cJSON_IsString(marker) ? marker->valuestring : tm_setting_text(marker, "format");
    if (!scheme->markers || !g_strv_contains(scheme->markers, format))
        return tm_fail(error, EINVAL, "its marker names the format '%.50s' instead", format);
    const cJSON *member = NULL;
    cJSON_ArrayForEach (member, marker)
        if (!cJSON_IsFalse(member) && !g_strv_contains(TM_NAMES("format", "full_precision_matrix_mult",
                                                                "group_size", "orig_dtype", "orig_shape"),
                                                       member->string))
            return tm_fail(error, EINVAL, "its marker has the unknown setting '%.50s'", member->string);
    return true;
}

static bool build_marked(const Job *job, TmLayer *layer, const TmScheme *scheme, GError **error)
{
    static const char prefix[] = "model.diffusion_model.";
    const TmTensor *own = tm_layer_take(layer, "comfy_quant");
    g_autoptr(cJSON) parsed = own ? tm_layer_json(own, error) : NULL;
    g_autofree char *key = tm_layer_key(layer);
    layer->marker = own ? parsed : g_hash_table_lookup(job->markers, key);
    if (!layer->marker && g_str_has_prefix(key, prefix))
        layer->marker = g_hash_table_lookup(job->markers, key + strlen(prefix));
    if ((own && !parsed) || (layer->marker && !check_marker(layer->marker, scheme, error)))
        return false;
    if (job->comfy && !layer->marker)
        return tm_fail(error, EINVAL, "the metadata " COMFY_KEY " does not list it");
    if (layer->codes->size == 0 || layer->codes->rank > TM_LAYER_MAX_RANK)
        return tm_fail(error, EINVAL, "it is empty, or has over %d axes", TM_LAYER_MAX_RANK);
    return scheme->build(layer, error);
}

static bool keep_result(const Job *job, TmLayer *layer, GError **error)
{
    TmCheckpoint *checkpoint = job->checkpoint;
    TmTensor result = *layer->codes;
    if (!tm_shape_bytes(layer->shape, layer->rank, 32, &result.size, error))
        return false;
    result.name =
        layer->name ? tm_arena_copy(&checkpoint->arena, layer->name, strlen(layer->name) + 1) : result.name;
    result.dtype = TM_TYPE(F32);
    result.rank = layer->rank;
    result.shape = tm_arena_copy(&checkpoint->arena, layer->shape, layer->rank * sizeof(uint64_t));
    result.encoding = tm_encoding_scaled(&layer->scaled);
    size_t index = tm_checkpoint_index(checkpoint, layer->codes);
    job->results[index] = result;
    job->parts[index] = job->shard->component->dequantized = true;
    return true;
}

static bool try_schemes(Job *job, const TmTensor *codes, GError **error)
{
    TmLayer layer = {
        job->checkpoint,         job->current, NULL, codes, tm_last_name(codes->name), job->parts,
        .scaled = TM_SCALED_INIT};
    const TmScheme *const *scheme = schemes;
    while (*scheme && !(*scheme)->matches(&layer))
        scheme++;
    bool ok = !*scheme || (check_method(&layer, *scheme, error) &&
                           build_marked(job, &layer, *scheme, error) && keep_result(job, &layer, error));
    g_free(layer.name);
    tm_scaled_clear(&layer.scaled);
    return ok || tm_fail_prefix(error, "cannot dequantize '%.200s', which looks like %s: ", codes->name,
                                (*scheme)->title);
}

/* An FP8 weight may be a plain cast, but not among weights that have scales. */
static bool check_leftover(const Job *job, const TmTensor *tensor, GError **error)
{
    const char *last = tm_last_name(tensor->name);
    const char *method = job->current->method;
    const TmLayer layer = {job->checkpoint, .codes = tensor, .last = last};
    bool among = job->shard->component->dequantized || *method || job->comfy;
    bool codes = tm_may_be_codes(tensor) &&
                 (among || tm_layer_find(&layer, "scale") || tm_layer_find(&layer, "scales"));
    if (codes && !job->shard->component->dequantized && *method)
        return tm_fail(error, EINVAL,
                       "cannot dequantize '%.200s': its scales are missing, or the method '%.50s' is unknown",
                       tensor->name, method);
    if (codes && (tensor->dtype->kind == TM_KIND_FLOAT || strstr(last, "weight")))
        return tm_fail(error, EINVAL,
                       "cannot dequantize '%.200s': its scales are missing, or its scheme is unknown",
                       tensor->name);
    if (tm_is_quantized_part(tensor) ||
        (among && (strcmp(last, "scales") == 0 || g_str_has_suffix(last, "proj_scales"))))
        return tm_fail(error, EINVAL,
                       "cannot dequantize '%.200s': it is part of an unknown scheme, or its weight or its "
                       "scales are missing",
                       tensor->name);
    return true;
}

static bool find_layers(Job *job, GError **error)
{
    const TmCheckpoint *checkpoint = job->checkpoint;
    for (guint i = 0; i < checkpoint->tensors->len; i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(checkpoint, i);
        if (!enter_shard(job, tensor, error) || (!job->parts[i] && !try_schemes(job, tensor, error)))
            return false;
    }
    for (guint i = 0; i < checkpoint->tensors->len; i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(checkpoint, i);
        if (!enter_shard(job, tensor, error))
            return false;
        job->parts[i] |= job->shard->component->dequantized && tm_is_activation_part(tensor);
        if (!job->parts[i] && !check_leftover(job, tensor, error))
            return false;
    }
    return true;
}

bool tm_dequantize(TmCheckpoint *checkpoint, GError **error)
{
    guint count = checkpoint->tensors->len;
    g_auto(Job) job = {
        checkpoint, g_new0(bool, count), g_new0(TmTensor, count),
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)tm_settings_free),
        .markers = g_hash_table_new(g_str_hash, g_str_equal)};
    bool ok = find_layers(&job, error);
    g_hash_table_remove_all(checkpoint->by_name);
    g_autofree const char **names = g_new(const char *, count);
    for (guint i = 0; i < count; i++) {
        TmTensor *tensor = &g_array_index(checkpoint->tensors, TmTensor, i);
        if (job.parts[i] && tensor->encoding)
            g_ptr_array_add(checkpoint->borrowed, tensor->encoding);
        *tensor = job.parts[i] ? job.results[i] : *tensor;
        names[i] = tensor->name;
    }
    tm_checkpoint_keep(checkpoint, 0, names);
    for (guint i = 0; i < checkpoint->shards->len; i++) {
        const TmShard *shard = tm_checkpoint_shard(checkpoint, i);
        if (shard->component->dequantized) {
            g_tree_remove(shard->metadata, COMFY_KEY);
            g_tree_remove(shard->component->metadata, COMFY_KEY);
        }
    }
    return ok && tm_checkpoint_index_names(checkpoint, error);
}

bool tm_looks_quantized(const TmCheckpoint *checkpoint)
{
    /* Whatever the scheme, some tensor has codes. Types are quicker to test than names. */
    bool codes = false;
    for (guint i = 0; !codes && i < checkpoint->tensors->len; i++)
        codes = !tm_dtype_castable(tm_checkpoint_tensor(checkpoint, i)->dtype);
    for (guint i = 0; codes && i < checkpoint->tensors->len; i++)
        if (tm_is_quantized_part(tm_checkpoint_tensor(checkpoint, i)))
            return true;
    return false;
}
