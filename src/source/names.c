#include "source/names.h"

#include "format/text.h"

#include <string.h>

#define BIN_STEM "^(pytorch_model|diffusion_pytorch_model|adapter_model)"
#define OTHER_SUFFIXES "bin|pt|pth|ckpt|pkl|nemo|npz|gguf"
#define VARIANT "(\\.(b?f|fp)(8|16|32)|\\.(non_)?ema)?"
#define FLAGS (G_REGEX_RAW | G_REGEX_CASELESS)

static bool is(const char *pattern, const char *name)
{
    return g_regex_match_simple(pattern, name, FLAGS, 0);
}

/* What a trainer saves beside the weights, such as optimizer.pt. */
static bool is_trainer_name(const char *name)
{
    return is("^(optimizer|scheduler|scaler|rng_state|random_states)([-_.]\\w+)*\\.(pt|pth|bin|pkl)$|_optim_"
              "states\\.pt$",
              name);
}

bool tm_family_has_file(TmFamily family, const char *name)
{
    if (family == TM_FAMILY_SAFETENSORS)
        return tm_has_extension(name, TM_ARCHIVE_SUFFIX) || tm_has_extension(name, ".sft");
    if (family == TM_FAMILY_BIN)
        return tm_has_extension(name, ".bin") && is(BIN_STEM "([-.].*)?\\.bin$", name);
    if (family == TM_FAMILY_GGUF)
        return tm_has_extension(name, ".gguf");
    return is("\\.(pt|pth|ckpt|nemo|npz)$|^model\\.(bin|pkl)$", name) && !is_trainer_name(name);
}

bool tm_family_has_index(TmFamily family, const char *name)
{
    if (!tm_has_extension(name, ".json"))
        return false;
    if (family != TM_FAMILY_SAFETENSORS)
        return family == TM_FAMILY_BIN && is(BIN_STEM "(\\..*)?\\.bin\\.index\\.", name);
    return strcasestr(name, TM_ARCHIVE_SUFFIX ".index.") ||
           (tm_has_extension(name, TM_INDEX_SUFFIX) &&
            !is("\\.(bin|pt|pth|h5|msgpack|ckpt)\\.index\\.json$", name));
}

bool tm_is_index_name(const char *name)
{
    return tm_family_has_index(TM_FAMILY_SAFETENSORS, name);
}

bool tm_is_checkpoint_name(const char *name)
{
    return tm_family_has_file(TM_FAMILY_SAFETENSORS, name) || tm_is_index_name(name);
}

bool tm_is_loaders_name(const char *name)
{
    return is("^((diffusion_pytorch_)?model" VARIANT "\\.safetensors|(diffusion_)?pytorch_model" VARIANT
              "\\.bin)"
              "(\\.index" VARIANT "\\.json)?$",
              name);
}

bool tm_is_torchs_name(const char *name)
{
    return is("\\.(pt|pth|ckpt)$", name);
}

bool tm_promises_other_format(const char *name)
{
    return is("\\.(" OTHER_SUFFIXES "|npy)$", name);
}

static void erase(GString *text, const char *part)
{
    const char *found = strcasestr(text->str, part);
    if (found)
        g_string_erase(text, found - text->str, (gssize)strlen(part));
}

char *tm_index_stem(const char *name)
{
    GString *stem = g_string_new_len(name, (gssize)(strlen(name) - strlen(".json")));
    erase(stem, TM_ARCHIVE_SUFFIX);
    erase(stem, tm_family_has_index(TM_FAMILY_BIN, name) ? ".bin.index" : ".index");
    return g_string_free(stem, FALSE);
}

char *tm_shard_stem(const char *name, guint *total)
{
    g_auto(GStrv) pieces =
        g_regex_split_simple("-[0-9]+-of-([0-9]{1,6})\\.(?:safetensors|bin|gguf)$", name, FLAGS, 0);
    if (g_strv_length(pieces) < 2)
        return NULL;
    *total = (guint)g_ascii_strtoull(pieces[1], NULL, 10);
    return g_strdup(pieces[0]);
}

char *tm_converted_name(const char *name)
{
    g_autoptr(GRegex) suffix = g_regex_new("\\.(" OTHER_SUFFIXES ")(?=$|\\.index\\.)", FLAGS, 0, NULL);
    g_autofree char *plain = is("^pytorch_model", name)
                                 ? g_strconcat("model", name + strlen("pytorch_model"), NULL)
                                 : g_strdup(name);
    return g_regex_replace_literal(suffix, plain, -1, 0, TM_ARCHIVE_SUFFIX, 0, NULL);
}
