/* Names that belong to another format or to a wrapper, of which a loader uses none. */
#include "source/fit/weights.h"

#include <string.h>

#define FROM_ORIGINAL "start from the model's own SafeTensors or PyTorch files"

static const struct {
    const char *pattern;
    const char *what;
    const char *change; /* NULL: to remove what the pattern matches */
    const char *format; /* of a file in which they are at home, or NULL */
    bool always;        /* even for a model with code of its own */
} table[] = {
    {"^(token_embd\\.weight$|blk\\.[0-9]+\\.(attn|ffn|ssm)_)", "is GGUF's", FROM_ORIGINAL, NULL, true},
    {"^[^/]+/", "lies in a nested checkpoint", NULL, "tf", true},
    {"^(module|state_dict)\\.", "is a wrapper's", NULL, NULL, false},
    {"(?<=^|\\.)_(orig_mod|(fsdp|checkpoint)_wrapped_module)\\.", "is a wrapper's", NULL, NULL, true},
    {"^base_model\\.model\\.|\\.base_layer\\.", "is PEFT's", "merge the adapter into the model first", NULL,
     false},
    {"^layers\\.[0-9]+\\.attention\\.wq\\.", "is of Meta's or Mistral's own format", FROM_ORIGINAL, NULL,
     false},
    {"^model\\.diffusion_model\\.", "is of a single-file checkpoint", "convert it with from_single_file",
     NULL, false},
    {"\\.switch_mlp\\.", "is MLX's, which stacks the experts", FROM_ORIGINAL, "mlx", false},
    {"^model\\.(?=h\\.[0-9]+\\.attn\\.c_attn\\.)", "is MLX's", NULL, "mlx", false},
};

/* A loader passes over a few strays, so they must be a good part of all. */
enum { ONE_IN = 10, SAMPLES = 2000 };

static const char *find_stranger(const TmWeights *weights, const GRegex *regex)
{
    const char *example = NULL;
    guint step = weights->all->len / SAMPLES + 1;
    guint count = 0;
    for (guint i = 0; i < weights->all->len; i += step) {
        const char *name = tm_weights_at(weights, i)->name;
        if (!g_regex_match(regex, name, 0, NULL))
            continue;
        count += step;
        example = example && !g_str_has_prefix(name, "state_dict/") ? example : name;
    }
    return (uint64_t)count * ONE_IN >= weights->all->len ? example : NULL;
}

/* MLX stacks experts and has the channels of a convolution last, and mlx-lm keeps only the language model. */
static void find_traces_of_mlx(const TmWeights *now, const TmWeights *before, GArray *misfits)
{
    for (guint i = 0; i < now->all->len; i++) {
        const TmWeight *weight = tm_weights_at(now, i);
        const TmWeight *old = tm_weights_find(before, weight->name);
        if (weight->tensor->rank > 2 && g_str_has_suffix(weight->name, ".weight") && old &&
            old->tensor == weight->tensor) {
            tm_misfit(misfits, NULL,
                      "'%.200s' has its axes as MLX has them, which the loader for model_type does not "
                      "expect; " FROM_ORIGINAL,
                      weight->name);
            return;
        }
    }
    if (g_str_has_suffix(tm_weights_architecture(now), "ForConditionalGeneration") &&
        tm_setting(now->config, "text_config") && !tm_setting(now->config, "vision_config") &&
        !tm_setting(now->config, "audio_config"))
        tm_misfit(misfits, NULL,
                  "architectures has '%.100s', but MLX has kept only the language model; " FROM_ORIGINAL,
                  tm_weights_architecture(now));
}

/* A trainer keeps the model in an attribute of any name. transformers sees through only its own. */
static void find_attribute(const TmWeights *now, GArray *misfits)
{
    const char *first = now->all->len ? tm_weights_at(now, 0)->name : "";
    g_autofree char *prefix = g_strndup(first, strcspn(first, ".") + 1);
    const char *example = NULL;
    for (guint i = 0; i < now->all->len; i++) {
        const char *name = tm_weights_at(now, i)->name;
        if (!g_str_has_prefix(name, prefix))
            return;
        if (g_str_has_prefix(name + strlen(prefix), "model.") ||
            g_str_has_prefix(name + strlen(prefix), "transformer."))
            example = name;
    }
    if (example && !g_strv_contains(TM_NAMES("model.", "language_model."), prefix))
        tm_misfit(misfits, g_strdup("names with a prefix"),
                  "the name '%.200s' is a wrapper's, so the loader for model_type would not find it; "
                  "--unwrap the tensors, or --rename them without '%.100s'",
                  example, prefix);
}

TmFitRule tm_fit_strangers;

void tm_fit_strangers(const TmWeights *now, const TmWeights *before, GArray *misfits)
{
    const char *key = tm_setting(now->config, "_class_name") ? "_class_name" : "model_type";
    for (size_t i = 0; now->standard && i < G_N_ELEMENTS(table); i++) {
        if ((now->custom && !table[i].always) ||
            (table[i].format && g_strcmp0(now->format, table[i].format) == 0))
            continue;
        g_autoptr(GRegex) regex = g_regex_new(table[i].pattern, G_REGEX_RAW, 0, NULL);
        const char *name = find_stranger(now, regex);
        g_autoptr(GMatchInfo) match = NULL;
        if (!name || !g_regex_match(regex, name, 0, &match))
            continue;
        g_autofree char *part = g_match_info_fetch(match, 0);
        g_autofree char *removal =
            g_strdup_printf("--unwrap the model's tensors, or --rename them without '%.100s'", part);
        tm_misfit(misfits, g_strconcat("names ", table[i].pattern, NULL),
                  "the name '%.200s' %s, so the loader for %s '%.50s' would not find it; %s", name,
                  table[i].what, key, tm_setting_text(now->config, key),
                  table[i].change ? table[i].change : removal);
        return;
    }
    if (now->standard && before && before->from_mlx && g_strcmp0(now->format, "mlx") != 0)
        find_traces_of_mlx(now, before, misfits);
    if (tm_weights_are_causal(now) && !now->custom)
        find_attribute(now, misfits);
}
