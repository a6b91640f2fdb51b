#include "source/computed/computing.h"

#include "format/text.h"
#include "source/store.h"

#include <math.h>
#include <string.h>

enum { LINEAR, SLERP, TASK, TIES, METHODS };

static const TmMergeMethod methods[METHODS] = {
    {"linear", tm_merge_linear, false},
    {"slerp", tm_merge_slerp, false},
    {"task", tm_merge_task, true},
    {"ties", tm_merge_ties, true},
};

static void choice_clear(gpointer choice)
{
    g_free(((TmAdapterChoice *)choice)->path);
}

static TmComputing *computing_new(void)
{
    TmComputing *computing = g_new(TmComputing, 1);
    *computing = (TmComputing){.weights = g_array_new(FALSE, FALSE, sizeof(double)),
                               .more = g_ptr_array_new_with_free_func(g_free),
                               .adapters = g_array_new(FALSE, FALSE, sizeof(TmAdapterChoice))};
    g_array_set_clear_func(computing->adapters, choice_clear);
    return computing;
}

void tm_computing_free(TmComputing *computing)
{
    g_array_unref(computing->adapters);
    g_ptr_array_unref(computing->more);
    g_array_unref(computing->weights);
    g_free(computing->base);
    g_free(computing);
}

static bool read_number(const char *text, double *number)
{
    char *end = NULL;
    *number = g_ascii_strtod(text, &end);
    return *text && !*end && fabs(*number) <= G_MAXFLOAT;
}

static bool set_method(TmComputing *computing, const char *name, GError **error)
{
    computing->method = NULL;
    for (size_t i = 0; i < METHODS; i++)
        computing->method = strcmp(methods[i].name, name) == 0 ? &methods[i] : computing->method;
    return computing->method ||
           tm_fail(error, EINVAL, "--merge takes linear, slerp, task or ties, not '%s'", name);
}

static bool set_weights(TmComputing *computing, const char *list, GError **error)
{
    g_auto(GStrv) items = g_strsplit(list, ",", 0);
    g_array_set_size(computing->weights, g_strv_length(items));
    bool ok = *list;
    for (guint i = 0; ok && items[i]; i++)
        ok = read_number(items[i], &g_array_index(computing->weights, double, i));
    return ok || tm_fail(error, EINVAL, "--weights takes numbers with commas between them, not '%s'", list);
}

static bool anchor(const char *option, const char *path, char **anchored, GError **error)
{
    g_free(*anchored);
    *anchored = *path ? tm_source_anchor(path, error) : NULL;
    return *anchored || (*path ? tm_fail_prefix(error, "%s: ", option)
                               : tm_fail(error, EINVAL, "%s needs a path", option));
}

static bool add_adapter(TmComputing *computing, const char *value, GError **error)
{
    TmAdapterChoice choice = {0};
    const char *colon = strrchr(value, ':');
    bool weighted = colon && read_number(colon + 1, &choice.strength);
    g_autofree char *path = weighted ? g_strndup(value, (gsize)(colon - value)) : g_strdup(value);
    choice.strength = weighted ? choice.strength : 1;
    return anchor("--lora", path, &choice.path, error) && g_array_append_val(computing->adapters, choice);
}

bool tm_computing_add(TmComputing **computing, TmComputingOption option, const char *value, GError **error)
{
    TmComputing *self = *computing = *computing ? *computing : computing_new();
    switch (option) {
    case TM_GIVEN_METHOD:
        return set_method(self, value, error);
    case TM_GIVEN_BASE:
        return anchor("--base", value, &self->base, error);
    case TM_GIVEN_WEIGHTS:
        return set_weights(self, value, error);
    case TM_GIVEN_DENSITY:
        return (read_number(value, &self->density) && self->density > 0 && self->density <= 1) ||
               tm_fail(error, EINVAL, "--density takes a share above 0 and up to 1, not '%s'", value);
    default:
        return add_adapter(self, value, error);
    }
}

guint tm_computing_sources(const TmComputing *computing)
{
    return computing->method == &methods[SLERP] ? 2 : computing->weights->len;
}

static bool check_weights(const TmComputing *computing, guint sources, GError **error)
{
    const GArray *weights = computing->weights;
    double total = 0;
    double extent = 0;
    for (guint i = 0; i < weights->len; i++) {
        total += g_array_index(weights, double, i);
        extent += fabs(g_array_index(weights, double, i));
    }
    if (computing->method == &methods[SLERP])
        return (sources == 2 && weights->len < 2 && total >= 0 && total <= 1) ||
               tm_fail(
                   error, EINVAL,
                   "--merge slerp takes two sources, and one weight from 0 (the first) to 1 (the second)");
    if (weights->len && weights->len != sources)
        return tm_fail(error, EINVAL, "--weights has %u number%s for %u source%s", weights->len,
                       tm_plural(weights->len), sources, tm_plural(sources));
    return computing->method != &methods[LINEAR] || !weights->len || fabs(total) > extent * FLT_EPSILON ||
           tm_fail(error, EINVAL, "the --weights of a mean may not add up to 0");
}

bool tm_computing_check(const TmComputing *computing, guint sources, GError **error)
{
    const TmMergeMethod *method = computing->method;
    if (!method)
        return !(computing->base || computing->weights->len || computing->density > 0) ||
               tm_fail(error, EINVAL, "--base, --weights and --density need --merge");
    if (method->based != (computing->base != NULL))
        return tm_fail(error, EINVAL, "--merge %s %s --base", method->name,
                       method->based ? "needs" : "takes no");
    if (computing->density > 0 && method != &methods[TIES])
        return tm_fail(error, EINVAL, "only --merge ties takes --density");
    if (sources + method->based < 2)
        return tm_fail(error, EINVAL, "--merge %s needs %s", method->name,
                       method->based ? "a source" : "two checkpoints or more");
    return check_weights(computing, sources, error);
}

static uint64_t mix_number(uint64_t hash, double number)
{
    uint64_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    return tm_mix(hash, bits);
}

uint64_t tm_computing_hash(const TmComputing *computing)
{
    if (!computing)
        return 0;
    uint64_t hash =
        mix_number(g_str_hash(computing->method ? computing->method->name : ""), computing->density);
    for (guint i = 0; i < computing->weights->len; i++)
        hash = mix_number(hash, g_array_index(computing->weights, double, i));
    for (guint i = 0; i < computing->adapters->len; i++)
        hash = mix_number(hash + 1, g_array_index(computing->adapters, TmAdapterChoice, i).strength);
    return hash;
}

bool tm_computing_is_remote(const TmComputing *computing)
{
    bool remote = computing && computing->base && tm_is_remote(computing->base);
    for (guint i = 0; computing && i < computing->adapters->len; i++)
        remote |= tm_is_remote(g_array_index(computing->adapters, TmAdapterChoice, i).path);
    return remote;
}
