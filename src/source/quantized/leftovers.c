#include "source/quantized/leftovers.h"

#include "format/setting.h"
#include "source/quantized/signs.h"

#include <string.h>

/* How many levels below its layer a part is looked for. */
enum { MAX_DEPTH = 8 };

/* From the start that the names of a weight's parts would have, to the weight. */
struct TmLeftovers {
    GHashTable *decoded;
    GHashTable *suspect;    /* of what has the type of codes, but no scale that we know */
    const TmTensor *narrow; /* one of those that is of floats, or NULL */
};

TmLeftovers *tm_leftovers_new(void)
{
    TmLeftovers *leftovers = g_new(TmLeftovers, 1);
    *leftovers = (TmLeftovers){g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                               g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL), NULL};
    return leftovers;
}

void tm_leftovers_free(TmLeftovers *leftovers)
{
    g_hash_table_unref(leftovers->decoded);
    g_hash_table_unref(leftovers->suspect);
    g_free(leftovers);
}

void tm_leftovers_see(TmLeftovers *leftovers, const TmTensor *tensor, bool decoded)
{
    if (!decoded && !tm_may_be_codes(tensor))
        return;
    if (!decoded && tensor->dtype->kind == TM_KIND_FLOAT)
        leftovers->narrow = tensor;
    GHashTable *starts = decoded ? leftovers->decoded : leftovers->suspect;
    const char *last = tm_last_name(tensor->name);
    bool alone = strcmp(last, "weight") == 0;
    /* Fused experts share a layer, and a loose array has none. */
    if (alone || (!decoded && last > tensor->name && last[-1] == '.'))
        g_hash_table_insert(starts, g_strndup(tensor->name, (gsize)(last - tensor->name)), (gpointer)tensor);
    for (const char *joint = "._"; !alone && *joint; joint++)
        g_hash_table_insert(starts, g_strdup_printf("%s%c", tensor->name, *joint), (gpointer)tensor);
}

/* The weight in whose layer it lies, or NULL. Sets *rest to its name there. */
static const TmTensor *weight_beside(GHashTable *starts, const char *name, const char **rest)
{
    if (g_hash_table_size(starts) == 0)
        return NULL;
    g_autofree char *start = g_strdup(name);
    unsigned depth = 0;
    for (size_t length = strlen(name); length-- > 0 && depth < MAX_DEPTH;) {
        if (length ? !strchr("./_", name[length - 1]) : strpbrk(name, "./") != NULL)
            continue;
        start[length] = '\0';
        *rest = name + length;
        const TmTensor *weight = g_hash_table_lookup(starts, start);
        if (weight)
            return weight;
        depth++;
    }
    return NULL;
}

static bool is_bias(const char *rest)
{
    return strcmp(rest, "bias") == 0 || strcmp(rest, "e_score_correction_bias") == 0;
}

/* A cast leaves a weight with a bias at most, and perhaps with layers below it. Any other tensor may have
 * fellows that were cast with it. */
static bool may_be_part(const TmTensor *codes, const TmTensor *tensor, const char *rest)
{
    const char *last = tm_last_name(rest);
    if (strcmp(tm_last_name(codes->name), "weight") != 0 &&
        (tensor->dtype == codes->dtype || g_str_has_suffix(last, "bias")))
        return false;
    return !is_bias(last) && strcmp(last, "weight") != 0 && tensor->dtype->id != TM_I64;
}

/* Models have weights of their own that are called so. */
static bool may_be_scale(const char *name)
{
    for (const char *const *own = TM_NAMES("norm", "ln_", "logit_scale", "layer_scale", "scale_shift"); *own;
         own++)
        if (strstr(name, *own))
            return false;
    return strstr(name, "scale") != NULL;
}

bool tm_leftovers_check(const TmLeftovers *leftovers, const TmTensor *tensor, bool quantized, GError **error)
{
    const char *last = tm_last_name(tensor->name);
    TmKind kind = tensor->dtype->kind;
    if (tm_may_be_codes(tensor) &&
        (quantized || kind == TM_KIND_OPAQUE || (kind != TM_KIND_FLOAT && strstr(last, "weight"))))
        return tm_fail(error, EINVAL, "its scales are missing, or its scheme is unknown");
    if (tm_is_quantized_part(tensor) ||
        (quantized && (strcmp(last, "scales") == 0 || g_str_has_suffix(last, "proj_scales") ||
                       (strstr(last, "weight") && strstr(last, "scale")))))
        return tm_fail(error, EINVAL,
                       "it is part of an unknown scheme, or its weight or its scales are missing");
    const char *rest = NULL;
    const TmTensor *weight = weight_beside(leftovers->decoded, tensor->name, &rest);
    if (weight && !is_bias(rest))
        return tm_fail(error, EINVAL, "it is an unknown part of the quantized '%.200s'", weight->name);
    weight = weight_beside(leftovers->suspect, tensor->name, &rest);
    if (!weight || !may_be_part(weight, tensor, rest))
        weight = may_be_scale(tensor->name) ? leftovers->narrow : NULL;
    return !weight || weight == tensor ||
           tm_fail(error, EINVAL, "it may be a scale of '%.200s' in an unknown scheme", weight->name);
}
