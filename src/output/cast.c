#include "output/cast.h"

#include "format/glob/match.h"
#include "format/text.h"

#include <string.h>

typedef struct {
    char *glob;        /* NULL for all */
    const TmDtype *to; /* NULL to keep */
} Rule;

struct TmCasts {
    GArray *rules;
};

static guint count_rules(const TmCasts *casts)
{
    return casts ? casts->rules->len : 0;
}

static const Rule *rule_at(const TmCasts *casts, guint index)
{
    return &g_array_index(casts->rules, Rule, index);
}

static const TmDtype *type_named(const char *name)
{
    static const char *const nicknames[][2] = {{"fp32", "F32"}, {"float", "F32"}, {"single", "F32"},
                                               {"fp16", "F16"}, {"half", "F16"},  {"bfloat", "BF16"}};
    const char *bare = g_str_has_prefix(name, "torch.") ? name + strlen("torch.") : name;
    for (size_t i = 0; i < G_N_ELEMENTS(nicknames); i++)
        if (g_ascii_strcasecmp(bare, nicknames[i][0]) == 0)
            return tm_dtype_named(nicknames[i][1]);
    const TmDtype *type = tm_dtype_resolve(name, NULL);
    return type && tm_dtype_castable(type) && type->id != TM_F64 ? type : NULL;
}

bool tm_casts_add(TmCasts **casts, const char *text, GError **error)
{
    const char *equals = strrchr(text, '=');
    const char *name = equals ? equals + 1 : text;
    const TmDtype *to = type_named(name);
    if (!to && g_ascii_strcasecmp(name, "keep") != 0)
        return tm_fail(error, EINVAL, "--cast takes F32, F16, BF16 or keep, not '%s'", name);
    if (!*casts)
        *casts = g_memdup2(&(TmCasts){g_array_new(FALSE, FALSE, sizeof(Rule))}, sizeof(TmCasts));
    g_array_append_vals((*casts)->rules, &(Rule){equals ? g_strndup(text, (gsize)(equals - text)) : NULL, to},
                        1);
    return true;
}

void tm_casts_free(TmCasts *casts)
{
    for (guint i = 0; i < count_rules(casts); i++)
        g_free(rule_at(casts, i)->glob);
    g_array_unref(casts->rules);
    g_free(casts);
}

bool tm_casts_keep(const TmCasts *casts, bool with_glob)
{
    for (guint i = 0; i < count_rules(casts); i++)
        if (!rule_at(casts, i)->to && (with_glob || !rule_at(casts, i)->glob))
            return true;
    return false;
}

bool tm_casts_convert(const TmCasts *casts)
{
    for (guint i = 0; i < count_rules(casts); i++)
        if (rule_at(casts, i)->to)
            return true;
    return false;
}

/* The last that matches. With `by_glob`, one that converts all does not count. */
static const Rule *rule_for(const TmCasts *casts, const char *name, bool by_glob)
{
    for (guint i = count_rules(casts); i-- > 0;) {
        const Rule *rule = rule_at(casts, i);
        if (rule->glob ? tm_glob_matches(rule->glob, name) : !(by_glob && rule->to))
            return rule;
    }
    return NULL;
}

bool tm_casts_change(const TmCasts *casts, const char *name, const TmDtype *type)
{
    const Rule *rule = tm_dtype_castable(type) ? rule_for(casts, name, false) : NULL;
    return rule && rule->to && rule->to != type;
}

bool tm_casts_check(const TmCasts *casts, const char *const *names, size_t count, GError **error)
{
    for (guint i = 0; i < count_rules(casts); i++) {
        const char *glob = rule_at(casts, i)->glob;
        size_t at = 0;
        while (glob && at < count && !(names[at] && tm_glob_matches(glob, names[at])))
            at++;
        if (glob && at == count)
            return tm_fail(error, ENOENT, "no tensor matches --cast '%s'", glob);
    }
    return true;
}

static const TmItem *find_joined(const TmPlan *plan, const char *start, size_t length, const char *end)
{
    g_autofree char *name = g_strdup_printf("%.*s%s", (int)length, start, end);
    return tm_plan_find(plan, name);
}

/* Whether rounding it would spoil a quantized weight. It goes by the names that quantizers give. */
static bool is_scale(const TmPlan *plan, const char *name)
{
    static const char *const always[] = {
        "absmax", "quant_map", "nested_absmax", "nested_quant_map", "k_scale", "v_scale", NULL};
    static const char *const others[] = {"SCB", "biases", "weight_zero_point", "zeros", NULL};
    static const char *const weights[] = {"weight", "qweight", "weight_packed"};
    const char *dot = strrchr(name, '.');
    const char *last = dot ? dot + 1 : name;
    if (g_strv_contains(always, last))
        return true;
    /* bitsandbytes may label its packed bytes as floats. */
    if (strcmp(last, "weight") == 0)
        return find_joined(plan, name, strlen(name), ".absmax") != NULL;
    if (!strstr(last, "scale") && !g_strv_contains(others, last))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(weights); i++) {
        const TmItem *weight = find_joined(plan, name, (size_t)(last - name), weights[i]);
        if (weight && (!tm_dtype_castable(weight->dtype) || weight->narrow))
            return !weight->narrow || !tm_dtype_castable(weight->narrow);
    }
    /* Fused experts have X and X_scale_inv. */
    const char *suffix = g_strrstr(last, "_scale");
    const TmItem *weight = suffix ? find_joined(plan, name, (size_t)(suffix - name), "") : NULL;
    return weight && !tm_dtype_castable(weight->dtype);
}

static bool any_begins_with(const TmPlan *plan, const char *start)
{
    guint low = 0;
    for (guint high = plan->items->len; low < high;) {
        guint middle = low + (high - low) / 2;
        if (tm_compare_bytes(g_array_index(plan->items, TmItem, middle).name, start) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < plan->items->len && g_str_has_prefix(g_array_index(plan->items, TmItem, low).name, start);
}

/* transformers keeps the routers of experts in F32 whatever the model's type, as rounding them changes which
 * experts are chosen. */
static bool is_router(const TmPlan *plan, const TmItem *item)
{
    const char *name = item->name;
    if (item->dtype->id != TM_F32 || item->narrow)
        return false;
    if (g_str_has_suffix(name, "e_score_correction_bias") || g_str_has_suffix(name, ".expert_bias"))
        return true;
    if (!g_str_has_suffix(name, ".gate.weight"))
        return false;
    g_autofree char *layer = g_strndup(name, strlen(name) - strlen("gate.weight"));
    g_autofree char *experts = g_strconcat(layer, "experts.", NULL);
    return any_begins_with(plan, experts) ||
           find_joined(plan, layer, strlen(layer), "gate.e_score_correction_bias");
}

static TmSparing sparing_of(const TmPlan *plan, const TmItem *item)
{
    if (!tm_dtype_castable(item->dtype))
        return TM_NOT_SPARED;
    return is_scale(plan, item->name) ? TM_SPARED_SCALE
           : is_router(plan, item)    ? TM_SPARED_ROUTER
                                      : TM_NOT_SPARED;
}

bool tm_casts_apply(const TmCasts *casts, const TmPlan *plan, TmProgress *progress, GError **error)
{
    for (guint i = 0; i < plan->items->len; i++) {
        TmItem *item = &g_array_index(plan->items, TmItem, i);
        const Rule *rule = rule_for(casts, item->name, false);
        TmSparing sparing = rule && rule->to && !rule->glob ? sparing_of(plan, item) : TM_NOT_SPARED;
        if (sparing) {
            const TmDtype *passed_over = rule->to;
            rule = rule_for(casts, item->name, true);
            item->spared = (!rule || !rule->to) && passed_over != item->dtype ? sparing : TM_NOT_SPARED;
        }
        TmCastKind kind = rule ? TM_CAST_KEEP : TM_CAST_NONE;
        if (rule && rule->to)
            kind = rule->glob ? TM_CAST_GLOB : TM_CAST_ALL;
        if (!tm_item_choose_type(item, kind, rule ? rule->to : NULL, progress, error))
            return false;
    }
    return true;
}

/* A loader converts everything to the config's type, so GLOBs count when they decide most of the values. */
const TmDtype *tm_casts_config_type(const GPtrArray *items)
{
    uint64_t by_globs[TM_UNKNOWN] = {0};
    uint64_t all = 0;
    const TmDtype *general = NULL;
    for (guint i = 0; i < items->len; i++) {
        const TmItem *item = items->pdata[i];
        if (item->cast == TM_CAST_ALL)
            general = item->dtype;
        if (item->cast == TM_CAST_GLOB)
            by_globs[item->dtype->id] += tm_tensor_elements(item->from);
        all += item->dtype->kind == TM_KIND_FLOAT ? tm_tensor_elements(item->from) : 0;
    }
    for (const TmDtype *type = tm_dtypes; !general && type < tm_dtypes + TM_UNKNOWN; type++)
        if (by_globs[type->id] > all / 2)
            general = type;
    return general;
}
