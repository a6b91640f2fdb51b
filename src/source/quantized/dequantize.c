#include "source/quantized/dequantize.h"

#include "source/quantized/known.h"
#include "source/quantized/layer.h"
#include "source/quantized/leftovers.h"
#include "source/quantized/marks.h"
#include "source/quantized/signs.h"

#include <string.h>

extern const TmScheme tm_nf4_scheme, tm_gguf_scheme, tm_quanto_scheme, tm_torchao_scheme, tm_mistral_scheme,
    tm_deepseek_scheme, tm_inverse_fp8_scheme, tm_mxfp8_scheme, tm_modelopt_scheme, tm_fp8_scheme,
    tm_gpt_oss_scheme, tm_nvfp4_packed_scheme, tm_nvfp4_modelopt_scheme, tm_nvfp4_comfy_scheme,
    tm_mxfp4_scheme, tm_int8_scheme, tm_w8_scheme, tm_packed_scheme, tm_awq_scheme, tm_gptq_scheme,
    tm_mlx_scheme;

/* The first that matches decides. */
static const TmScheme *const schemes[] = {&tm_nf4_scheme,
                                          &tm_gguf_scheme,
                                          &tm_quanto_scheme,
                                          &tm_torchao_scheme,
                                          &tm_mistral_scheme,
                                          &tm_deepseek_scheme,
                                          &tm_inverse_fp8_scheme,
                                          &tm_mxfp8_scheme,
                                          &tm_modelopt_scheme,
                                          &tm_fp8_scheme,
                                          &tm_gpt_oss_scheme,
                                          &tm_nvfp4_packed_scheme,
                                          &tm_nvfp4_modelopt_scheme,
                                          &tm_nvfp4_comfy_scheme,
                                          &tm_mxfp4_scheme,
                                          &tm_int8_scheme,
                                          &tm_w8_scheme,
                                          &tm_packed_scheme,
                                          &tm_awq_scheme,
                                          &tm_gptq_scheme,
                                          &tm_mlx_scheme,
                                          NULL};

typedef struct {
    TmCheckpoint *checkpoint;
    bool *parts;
    TmTensor *results;    /* by the index of their codes; without a name for any other tensor */
    GHashTable *settings; /* by folder and header */
    TmMethod *unsaid;     /* for a scheme that its names tell */
    /* Of the shard at hand: */
    const TmShard *shard;
    const TmSettings *current;
    TmMarkers *markers;
} Job;

static void job_clear(Job *job)
{
    g_free(job->parts);
    g_free(job->results);
    g_hash_table_unref(job->settings);
    tm_method_free(job->unsaid);
    g_clear_pointer(&job->markers, tm_markers_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Job, job_clear)

/* For what is wrong with a whole shard: names its first quantized weight. */
static bool blame_shard(const Job *job, const TmShard *shard, GError **error)
{
    const TmTensor *example = NULL;
    for (guint i = 0; i < job->checkpoint->tensors->len && !(example && tm_may_be_codes(example)); i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(job->checkpoint, i);
        if (tensor->file == shard->file && tm_may_be_codes(tensor))
            example = tensor;
    }
    return tm_fail_prefix(
        error, "cannot dequantize '%.200s': ", example ? example->name : tm_file_path(shard->file));
}

static bool enter_shard(Job *job, const TmShard *shard, GError **error)
{
    const TmCheckpoint *checkpoint = job->checkpoint;
    if (job->shard && shard == job->shard)
        return true;
    job->shard = shard;
    bool own = checkpoint->root && !checkpoint->combined;
    g_autofree char *folder = own ? g_build_filename(checkpoint->root, shard->component->folder, NULL)
                                  : g_path_get_dirname(tm_file_path(shard->file));
    const char *header = g_tree_lookup(shard->metadata, TM_SETTINGS_KEY);
    if (!header && !checkpoint->combined)
        header = g_tree_lookup(shard->component->metadata, TM_SETTINGS_KEY);
    g_autofree char *key = g_strconcat(folder, "\n", header, NULL);
    job->current = g_hash_table_lookup(job->settings, key);
    if (!job->current && (job->current = tm_settings_read(folder, own, header, error)))
        g_hash_table_insert(job->settings, g_steal_pointer(&key), (gpointer)job->current);
    g_clear_pointer(&job->markers, tm_markers_free);
    if (!job->current || !(job->markers = tm_markers_read(shard->metadata, error)))
        return blame_shard(job, shard, error);
    shard->component->dequantized |= job->current->methods->len || tm_markers_listed(job->markers);
    return true;
}

static bool find_method(const Job *job, TmLayer *layer, const TmScheme *scheme, GError **error)
{
    const GPtrArray *said = layer->settings->methods;
    for (const char *const *name = scheme->methods; *name && !layer->method; name++)
        layer->method = **name || said->len ? tm_settings_method(layer->settings, *name) : job->unsaid;
    if (layer->method)
        return true;
    if (said->len)
        return tm_fail(error, EINVAL, "its config names the method '%.50s' instead",
                       ((const TmMethod *)said->pdata[0])->name);
    return tm_fail(
        error, EINVAL,
        "its names admit several readings, and the config.json that would tell is missing or silent");
}

/* ComfyUI has formats that are rotated. */
static bool check_marker(const cJSON *marker, const TmScheme *scheme, GError **error)
{
    const char *format = cJSON_IsString(marker) ? marker->valuestring : tm_setting_text(marker, "format");
    if (!scheme->markers || !g_strv_contains(scheme->markers, format))
        return tm_fail(error, EINVAL, "its marker names the format '%.50s' instead", format);
    return tm_known_check(TM_COMFY_MARKER, marker, error);
}

static bool build_marked(const Job *job, TmLayer *layer, const TmScheme *scheme, GError **error)
{
    const TmTensor *own = tm_layer_take(layer, "comfy_quant");
    g_autoptr(cJSON) parsed = own ? tm_layer_json(own, error) : NULL;
    g_autofree char *key = tm_layer_key(layer);
    layer->marker = own ? parsed : tm_markers_find(job->markers, key);
    if ((own && !parsed) || (layer->marker && !check_marker(layer->marker, scheme, error)))
        return false;
    if (tm_markers_listed(job->markers) && !layer->marker)
        return tm_fail(error, EINVAL, "the metadata _quantization_metadata does not list it");
    if (layer->codes->size == 0 || layer->codes->rank > TM_LAYER_MAX_RANK)
        return tm_fail(error, EINVAL, "it is empty, or has over %d axes", TM_LAYER_MAX_RANK);
    return scheme->build(layer, error);
}

static bool keep_result(const Job *job, TmLayer *layer, const TmScheme *scheme, GError **error)
{
    TmCheckpoint *checkpoint = job->checkpoint;
    TmTensor result = *layer->codes;
    if (!tm_shape_bytes(layer->shape, layer->rank, 32, &result.size, error) ||
        !(result.encoding = tm_layer_encoding(layer, scheme->axes, error)))
        return false;
    result.name =
        layer->name ? tm_arena_copy(&checkpoint->arena, layer->name, strlen(layer->name) + 1) : result.name;
    result.dtype = TM_TYPE(F32);
    result.rank = layer->rank;
    result.shape = tm_arena_copy(&checkpoint->arena, layer->shape, layer->rank * sizeof(uint64_t));
    size_t index = tm_checkpoint_index(checkpoint, layer->codes);
    job->results[index] = result;
    job->parts[index] = job->shard->component->dequantized = true;
    return true;
}

static bool try_schemes(Job *job, const TmTensor *codes, GError **error)
{
    TmLayer layer = {job->checkpoint,     job->current,
                     .codes = codes,      .last = tm_last_name(codes->name),
                     .parts = job->parts, .scaled = TM_SCALED_INIT};
    const TmScheme *const *scheme = schemes;
    while (*scheme && !(*scheme)->matches(&layer))
        scheme++;
    bool ok =
        !*scheme || (find_method(job, &layer, *scheme, error) && build_marked(job, &layer, *scheme, error) &&
                     keep_result(job, &layer, *scheme, error));
    tm_layer_clear(&layer);
    return ok || tm_fail_prefix(error, "cannot dequantize '%.200s', which looks like %s: ", codes->name,
                                (*scheme)->title);
}

static bool find_layers(Job *job, GError **error)
{
    const TmCheckpoint *checkpoint = job->checkpoint;
    for (guint i = 0; i < checkpoint->tensors->len; i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(checkpoint, i);
        if (!enter_shard(job, tm_checkpoint_shard_of(checkpoint, tensor), error) ||
            (!job->parts[i] && !try_schemes(job, tensor, error)))
            return false;
    }
    return true;
}

static bool check_leftovers(const Job *job, GError **error)
{
    const TmCheckpoint *checkpoint = job->checkpoint;
    g_autoptr(TmLeftovers) leftovers = tm_leftovers_new();
    for (guint i = 0; i < checkpoint->tensors->len; i++)
        if (job->results[i].name || !job->parts[i])
            tm_leftovers_see(leftovers,
                             job->parts[i] ? &job->results[i] : tm_checkpoint_tensor(checkpoint, i),
                             job->parts[i]);
    /* Codes say more of the cause than what lies beside them, so they come first. */
    for (guint turn = 0; turn < 2 * checkpoint->tensors->len; turn++) {
        guint i = turn % checkpoint->tensors->len;
        const TmTensor *tensor = tm_checkpoint_tensor(checkpoint, i);
        bool quantized = tm_checkpoint_shard_of(checkpoint, tensor)->component->dequantized;
        job->parts[i] |= quantized && tm_is_activation_part(tensor);
        if (!job->parts[i] && tm_may_be_codes(tensor) == (turn == i) &&
            !tm_leftovers_check(leftovers, tensor, quantized, error))
            return tm_fail_prefix(error, "cannot dequantize '%.200s': ", tensor->name);
    }
    return true;
}

static bool remove_marks(const Job *job, GError **error)
{
    const TmComponent *done = NULL;
    for (guint i = 0; i < job->checkpoint->shards->len; i++) {
        const TmShard *shard = tm_checkpoint_shard(job->checkpoint, i);
        TmComponent *component = shard->component;
        component->from_mlx |=
            component->dequantized && g_strcmp0(g_tree_lookup(shard->metadata, "format"), "mlx") == 0;
        if (component->dequantized && (!tm_marks_remove(shard->metadata, error) ||
                                       (component != done && !tm_marks_remove(component->metadata, error))))
            return blame_shard(job, shard, error);
        done = component;
    }
    return true;
}

bool tm_dequantize(TmCheckpoint *checkpoint, GError **error)
{
    guint count = checkpoint->tensors->len;
    g_auto(Job) job = {
        checkpoint, g_new0(bool, count), g_new0(TmTensor, count),
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)tm_settings_free),
        .unsaid = tm_method_new("")};
    bool ok = tm_checkpoint_require_listing(checkpoint, G_MAXUINT, error) && find_layers(&job, error) &&
              check_leftovers(&job, error) && remove_marks(&job, error);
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
    return checkpoint->has_codes;
}
