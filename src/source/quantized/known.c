#include "source/quantized/known.h"

#include <pthread.h>
#include <string.h>

/* A setting is spelled KEY/KEY=VALUE, and each word below is a pattern for it. A word that stops at a key
 * takes any value, and all that lies below. They come from the config classes of the libraries. */
#define ANY "[^/=]*"

#define CHOICE_OF_LAYERS \
    "quant_method modules_to_not_convert modules_to_convert ignore ignored_layers exclude_modules " \
    "dequantize producer provider quant_library "
#define GPTQ_CALIBRATION \
    "act_group_aware batch_size block_name_to_quantize cache_block_outputs damp_auto_increment " \
    "damp_percent " \
    "dataset lm_head model_seqlen module_name_preceding_first_block modules_in_block_to_quantize mse " \
    "pad_token_id static_groups tokenizer true_sequential activation fallback foem gptaq hessian " \
    "meta method model_file_base_name model_name_or_path "
#define GPTQ_KERNELS \
    "disable_exllama do_fuse exllama_config fuse_max_seq_len max_input_length modules_to_fuse " \
    "use_cuda_fp16 use_exllama use_exllama_v2 backend=(?!llm-awq).* "
#define AUTO_ROUND_TUNING \
    "act_(bits|data_type|dynamic|group_size|sym) amp autoround_version " \
    "enable_(minmax_tuning|norm_bias_tuning|quanted_input) gradient_accumulate_steps iters " \
    "low_gpu_mem_usage lr minmax_lr nsamples quant_block_list scale_dtype seqlen " \
    "static_(attention|kv)_(dtype|granularity) supported_types to_quant_block_names train_bs "
#define OF_INTEGERS GPTQ_CALIBRATION GPTQ_KERNELS AUTO_ROUND_TUNING
#define OVERRIDE "((dynamic|extra_config)/" ANY "/)"
#define INTEGERS \
    OVERRIDE "?(bits|group_size|sym|desc_act) " OVERRIDE "?data_type=(opt_)?(rtn_)?int(_a?sym)? " OVERRIDE \
             "data_type=(b?float|fp|bf)(16|32)? pack_dtype=(torch.)?int32 "

#define GROUP "config_groups/" ANY "/"
#define GROUPS \
    GROUP "(targets|input_activations|output_activations) " GROUP \
          "weights/(num_bits|group_size|block_structure|symmetric|actorder) " GROUP \
          "weights/(observer|observer_kwargs|scale_dtype|zp_dtype|dynamic=false|type=(int|float)) " GROUP \
          "weights/strategy=(tensor|channel|group|block|tensor_group) "

#define MLX_LAYER "([^/=]*[.][^/=]*|lm_head|output|embed_tokens|wte)"
#define TORCHAO_CONFIG "quant_type/default/(_data/(module_)?fqn_to_config/" ANY "/)?"

static const struct {
    const char *method;
    const char *understood;
    const char *harmless; /* at the top, and in an OVERRIDE */
} table[] = {
    {"gptq", INTEGERS "(checkpoint_)?format=gptq(_v2)? is_marlin_format=false", OF_INTEGERS},
    {"awq", INTEGERS "w_bit q_group_size (version|(checkpoint_)?format)=gemm", OF_INTEGERS "zero_point"},
    {"auto-round", INTEGERS "packing_format=auto_round(:(auto_gptq|auto_awq|gptqmodel))?", OF_INTEGERS},
    {"fp8",
     OVERRIDE "?(weight_block_size|weight_scale_method=(tensor|row|block)|bits=8|group_size=-1) " OVERRIDE
              "?(fmt|(checkpoint_)?format)=(float8_)?(e4m3(fn)?|e5m2)(uz|fnuz)? " OVERRIDE
              "?weight_scale_semantics=inverse scale_fmt=(float|ue8m0) (expert|store)_dtype=fp8",
     GPTQ_CALIBRATION "activation_scheme act_per_tensor weight_per_tensor kv_cache_scheme backend desc_act "
                      "sym pack_dtype"},
    {"fbgemm_fp8", "", "activation_scale_ub"},
    {"mistral", "qformat_weight=fp8_e4m3 qscheme_weight=(tensor|block) block_size_(in|out)",
     "qscheme_act qdynamic_act"},
    {"mxfp4", "", ""},
    {"bitsandbytes", "bnb_4bit_quant_type=(nf4|fp4)",
     "_?load_in_[48]bit llm_int8_(threshold|skip_modules|enable_fp32_cpu_offload|has_fp16_weight) "
     "bnb_4bit_(compute_dtype|use_double_quant|quant_storage)"},
    {"compressed-tensors",
     GROUPS "(" GROUP ")?format=(dense|mixed-precision) (" GROUP
            ")?format=(int|float|naive|mxfp8|pack|(nvfp4|mxfp4)-pack)-quantized sparsity_config/format=dense",
     "version quantization_status global_compression_ratio kv_cache_scheme run_compressed "
     "use_optimized_inference "
     "sparsity_config/(global_sparsity|sparsity_structure|targets|ignore|registry_requires_subclass)"},
    {"modelopt",
     GROUPS "(quantized_layers/" ANY "/)?(group_size|has_zero_point=false|pre_quant_scale=false) "
            "(quantized_layers/" ANY "/)?quant_algo=(FP8(_PER_CHANNEL_PER_TOKEN|_PB_WO)?|MXFP8|W8A16) "
            "(quantized_layers/" ANY "/)?quant_algo=((W4A16_)?NVFP4|MIXED_PRECISION)",
     "kv_cache_(scheme|quant_algo|quantized_layers|schema_version|deployment_supported)"},
    {"mlx",
     "(" ANY "/)?(bits|group_size|mode=(affine|mxfp4|mxfp8|nvfp4)|global_scale=false) " MLX_LAYER
     "=(true|false)",
     ""},
    {"quanto", "(" ANY "/)?weights(_dtype)?=(none|q?int8|q?float8(_e4m3fn(uz)?|_e5m2)?)",
     "(" ANY "/)?activations"},
    {"torchao",
     TORCHAO_CONFIG
     "_type=((Float8|Int8|Intx)WeightOnly|(Module)?FqnTo)Config " TORCHAO_CONFIG
     "_type=(Float8DynamicActivationFloat8|Int8DynamicActivationInt[8x])WeightConfig " TORCHAO_CONFIG
     "_version " TORCHAO_CONFIG
     "_data/((weight_)?(granularity|mapping_type|scale_dtype)|group_size) " TORCHAO_CONFIG
     "_data/((weight|activation)_dtype|activation_value_[lu]b|act_mapping_type) " TORCHAO_CONFIG
     "_data/(mm_config|kernel_preference|set_inductor_config|weight_only_decode) " TORCHAO_CONFIG
     "_data/((intx_)?(packing_format|choose_qparams_algorithm)|reduce_range|alg_id)",
     "include_input_output_embeddings untie_embedding_weights"},
    {TM_TORCHAO_TENSOR, "_type=(Float8|Int8|IntxUnpackedToInt8)Tensor _data/block_size _tensor_data_names",
     "_data/(mm_config|act_quant_kwargs|kernel_preference|dtype|target_dtype|reduce_range) "
     "_data/activation_quantization"},
    {TM_QUANT_STATE, "quant_type=(nf4|fp4) shape blocksize nested_(blocksize|offset)", "(nested_)?dtype"},
    {TM_COMFY_MARKERS, "layers format_version=1(.0)?", ""},
    {TM_COMFY_MARKER, "format orig_shape group_size convrot=false", "full_precision_matrix_mult orig_dtype"},
};

typedef struct {
    GRegex *understood;
    GRegex *harmless;
} Patterns;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static Patterns compiled[G_N_ELEMENTS(table)];

static GRegex *any_word(const char *before, const char *words)
{
    g_autofree char *choices = g_strdelimit(g_strdup(words), " ", '|');
    g_autofree char *pattern = g_strconcat("^", before, "(?=[^/=])(", choices, ")([/=]|$)", NULL);
    return g_regex_new(pattern, G_REGEX_RAW | G_REGEX_CASELESS | G_REGEX_DOLLAR_ENDONLY, 0, NULL);
}

static void compile(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(table); i++) {
        g_autofree char *harmless = g_strconcat(CHOICE_OF_LAYERS, table[i].harmless, NULL);
        compiled[i] = (Patterns){any_word("", table[i].understood), any_word(OVERRIDE "?", harmless)};
    }
}

static const Patterns *patterns_of(const char *method)
{
    pthread_once(&once, compile);
    for (size_t i = 0; i < G_N_ELEMENTS(table); i++)
        if (strcmp(table[i].method, method) == 0)
            return &compiled[i];
    return NULL;
}

static bool is_known(const Patterns *patterns, const char *setting)
{
    return g_regex_match(patterns->understood, setting, 0, NULL) ||
           g_regex_match(patterns->harmless, setting, 0, NULL);
}

static void append_word(GString *setting, const char *text)
{
    g_autofree char *word = g_strdelimit(g_strndup(text, 1000), "/=", '_');
    g_string_append(setting, word);
}

static bool check_value(const Patterns *patterns, const cJSON *member, GString *setting, GError **error)
{
    g_autofree char *printed = cJSON_PrintUnformatted(member);
    const char *value = cJSON_IsString(member) ? member->valuestring : printed;
    if (cJSON_IsNull(member) || (value && !*value) || (cJSON_IsArray(member) && !member->child))
        return true;
    int length = (int)MIN(setting->len, 200);
    append_word(g_string_append_c(setting, '='), value ? value : "");
    return is_known(patterns, setting->str) ||
           tm_fail(error, EINVAL, "the setting '%.*s' with the value '%.50s'", length, setting->str,
                   value ? value : "");
}

static bool check_members(const Patterns *patterns, const cJSON *object, GString *setting, GError **error)
{
    gsize start = setting->len;
    for (const cJSON *member = object->child; member; member = member->next) {
        append_word(g_string_truncate(setting, start), member->string);
        if (is_known(patterns, setting->str))
            continue;
        if (!(cJSON_IsObject(member) ? check_members(patterns, member, g_string_append_c(setting, '/'), error)
                                     : check_value(patterns, member, setting, error)))
            return false;
    }
    return true;
}

bool tm_known_check(const char *method, const cJSON *entry, GError **error)
{
    const Patterns *patterns = patterns_of(method);
    g_autoptr(GString) setting = g_string_new(NULL);
    g_autoptr(GError) stranger = NULL;
    if (!patterns)
        return tm_fail(error, EINVAL, "the method '%.50s' is unknown", method);
    return !cJSON_IsObject(entry) || check_members(patterns, entry, setting, &stranger) ||
           tm_fail(error, EINVAL, "%s is unknown for %s, and may change what the weights mean",
                   stranger->message, method);
}

bool tm_known_harmless(const char *method, const char *key)
{
    return g_regex_match(patterns_of(method)->harmless, key, 0, NULL);
}
