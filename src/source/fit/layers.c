/* Layers that are missing or too many. */
#include "source/fit/counts.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    TmStacks stacks;
    TmCounts counts;
    GHashTable *met; /* the paths of the usual counts that some stack fits */
} Survey;

static Survey survey_of(const TmWeights *weights)
{
    Survey survey = {tm_stacks_find(weights), tm_counts_find(weights),
                     g_hash_table_new(g_str_hash, g_str_equal)};
    for (guint i = 0; i < survey.stacks.all->len; i++) {
        const TmStack *stack = survey.stacks.all->pdata[i];
        g_autoptr(GPtrArray) own = tm_counts_of(&survey.counts, stack);
        for (guint j = 0; j < own->len; j++)
            if (tm_count_fits(&survey.counts, own->pdata[j], stack))
                g_hash_table_add(survey.met, (gpointer)((const TmCount *)own->pdata[j])->path);
    }
    return survey;
}

static void survey_clear(Survey *survey)
{
    tm_stacks_clear(&survey->stacks);
    tm_counts_clear(&survey->counts);
    g_clear_pointer(&survey->met, g_hash_table_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Survey, survey_clear)

static bool is_whole(const TmStack *stack)
{
    return g_hash_table_size(stack->layers) == stack->count;
}

/* One of the stack's own counts that it fits, or NULL. */
static const TmCount *count_that_fits(const Survey *survey, const TmStack *stack)
{
    g_autoptr(GPtrArray) own = tm_counts_of(&survey->counts, stack);
    for (guint i = 0; i < own->len; i++)
        if (tm_count_fits(&survey->counts, own->pdata[i], stack))
            return own->pdata[i];
    return NULL;
}

static bool is_stated_otherwise(const Survey *survey, const TmStack *stack)
{
    return g_hash_table_contains(survey->counts.other, GUINT_TO_POINTER((guint)stack->count));
}

/* A stack that no key explains, together with a key that no stack answers. Either alone is common: configs
 * leave out defaults, and describe parts that a model lacks. */
static const TmCount *unmet_count(const Survey *now, const TmStack *stack)
{
    if (!stack->of_blocks || count_that_fits(now, stack) || is_stated_otherwise(now, stack))
        return NULL;
    for (guint i = 0; i < now->counts.usual->len; i++) {
        const TmCount *count = &g_array_index(now->counts.usual, TmCount, i);
        if (tm_count_fits(&now->counts, count, stack) && !g_hash_table_contains(now->met, count->path))
            return NULL;
    }
    g_autoptr(GPtrArray) own = tm_counts_of(&now->counts, stack);
    for (guint i = 0; i < own->len; i++)
        if (!g_hash_table_contains(now->met, ((const TmCount *)own->pdata[i])->path))
            return own->pdata[i];
    return NULL;
}

/* The count that the stack fitted before and does not now. `stack` is NULL if it is gone. */
static const TmCount *broken_count(const Survey *now, const TmStack *stack, const Survey *before,
                                   const TmStack *old)
{
    const TmCount *fitted = is_whole(old) ? count_that_fits(before, old) : NULL;
    const TmCount *count = fitted ? tm_counts_at(&now->counts, fitted->path) : NULL;
    if (!count || (stack && count_that_fits(now, stack)))
        return NULL;
    if (stack && stack->count != old->count)
        return is_stated_otherwise(now, stack) && is_stated_otherwise(before, old) &&
                       !is_stated_otherwise(now, old)
                   ? NULL
                   : count;
    /* It may have fitted by chance, or have been renamed. */
    return old->of_blocks && !g_hash_table_contains(now->met, count->path) ? count : NULL;
}

static void report_count(const TmCount *count, const TmStack *stack, GArray *misfits)
{
    const char *example = tm_stack_example(stack, stack->count - 1);
    tm_misfit(misfits,
              g_strdup_printf("layers %s %" PRIu64 " %" PRIu64, count->path, count->value, stack->count),
              "%s is %" PRIu64 ", but the last layer is number %" PRIu64 ", with '%.200s'; set it to %" PRIu64
              ", or %s layers",
              count->path, count->value, stack->count - 1, example, stack->count,
              stack->count < count->value ? "add the missing" : "remove the further");
}

static void report_gap(const TmCount *count, const TmStack *stack, GArray *misfits)
{
    uint64_t first = 0;
    while (tm_stack_example(stack, first))
        first++;
    guint present = g_hash_table_size(stack->layers);
    tm_misfit(
        misfits, g_strdup_printf("gap %s %" PRIu64 " %u", count->path, first, present),
        "%s is %" PRIu64 ", but there is no '%.200s%" PRIu64 ".*' before '%.200s'; add what is missing, or "
        "renumber the layers from 0 and set it to %u",
        count->path, count->value, stack->prefix, first, tm_stack_example(stack, stack->count - 1), present);
}

static void report_absence(const TmCount *count, const char *prefix, GArray *misfits)
{
    tm_misfit(misfits, g_strdup_printf("none %s", count->path),
              "%s is %" PRIu64 ", but no tensor is named like '%.200s0.*'; add the layers, or use the config "
              "that belongs to these weights",
              count->path, count->value, prefix);
}

static void judge_stack(const Survey *now, const Survey *before, const TmStack *stack,
                        const TmWeights *weights, GArray *misfits)
{
    bool sure = weights->standard;
    const TmStack *old = before ? g_hash_table_lookup(before->stacks.by_prefix, stack->prefix) : NULL;
    const TmCount *count = old ? broken_count(now, stack, before, old) : NULL;
    if (!count && sure && (is_whole(stack) || !weights->custom))
        count = unmet_count(now, stack);
    if (count && is_whole(stack))
        report_count(count, stack, misfits);
    if (is_whole(stack))
        return;
    /* Code of its own may have layers with no weights. */
    g_autoptr(GPtrArray) own = tm_counts_of(&now->counts, stack);
    if (!count && own->len &&
        ((sure && !weights->custom && stack->of_blocks) ||
         (old && is_whole(old) && count_that_fits(before, old))))
        count = count_that_fits(now, stack) ? count_that_fits(now, stack) : own->pdata[0];
    if (count)
        report_gap(count, stack, misfits);
}

static bool has_same_sizes(const TmWeights *now, const TmWeights *before)
{
    bool same = now->sizes->len == before->sizes->len &&
                strcmp(tm_weights_architecture(now), tm_weights_architecture(before)) == 0;
    for (guint i = 0; same && i < now->sizes->len; i++) {
        const TmSize *size = tm_weights_size(now, i);
        const TmSize *old = tm_weights_size(before, i);
        same = strcmp(size->path, old->path) == 0 && size->value->valuedouble == old->value->valuedouble;
    }
    return same;
}

static bool is_needed_matrix(const TmWeight *weight)
{
    return weight->tensor->rank >= 2 && g_str_has_suffix(weight->name, "weight") &&
           !strstr(weight->name, "lora") && !strstr(weight->name, "adapter");
}

/* Layers differ in too many ways for this to be judged but by what was there. What all layers have lost may
 * be a buffer or an option, unless it is a matrix and the config is the same. A stack with new names has been
 * rebuilt. */
static void find_lost_tensors(const TmWeights *now, const TmWeights *before, const Survey *survey,
                              const Survey *earlier, GArray *misfits)
{
    g_autoptr(GHashTable) passed = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) kinds = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    guint layer = 0;
    const char *rest = NULL;
    bool same = has_same_sizes(now, before);
    for (guint i = 0; i < now->all->len; i++) {
        const TmStack *stack = tm_stacks_place(&survey->stacks, tm_weights_at(now, i)->name, &layer, &rest);
        if (stack && !tm_weights_find(before, tm_weights_at(now, i)->name))
            g_hash_table_add(passed, (gpointer)stack);
        else if (stack)
            g_hash_table_add(kinds, g_strconcat(stack->prefix, rest, NULL));
    }
    for (guint i = 0; i < before->all->len; i++) {
        const char *name = tm_weights_at(before, i)->name;
        const TmStack *stack =
            tm_weights_find(now, name) ? NULL : tm_stacks_place(&survey->stacks, name, &layer, &rest);
        const TmCount *count =
            stack && tm_stack_example(stack, layer) && !g_hash_table_contains(passed, stack)
                ? count_that_fits(survey, stack)
                : NULL;
        const TmStack *old = count ? g_hash_table_lookup(earlier->stacks.by_prefix, stack->prefix) : NULL;
        g_autofree char *kind = old && layer < count->value ? g_strconcat(stack->prefix, rest, NULL) : NULL;
        if (kind &&
            (g_hash_table_contains(kinds, kind) || (same && is_needed_matrix(tm_weights_at(before, i)))) &&
            g_hash_table_add(passed, (gpointer)stack))
            tm_misfit(misfits, NULL,
                      "%s is %" PRIu64
                      ", but layer %u has lost '%.200s'; put it back, or make the config say so",
                      count->path, count->value, layer, name);
    }
}

/* A single layer needs no number. */
static bool has_attention(const TmWeights *weights)
{
    for (guint i = 0; i < weights->all->len; i++)
        if (strstr(tm_weights_at(weights, i)->name, "attn") ||
            strstr(tm_weights_at(weights, i)->name, "attention"))
            return true;
    return false;
}

/* transformers refuses a config whose list of the layers' kinds has another length. */
static void judge_lists(const TmWeights *now, const Survey *survey, GArray *misfits)
{
    for (guint i = 0; i < now->sizes->len; i++) {
        const TmSize *list = tm_weights_size(now, i);
        if (!g_strv_contains(TM_NAMES("layer_types", "mlp_layer_types"), list->key) || !list->value->child)
            continue;
        g_autofree char *path = g_strdup_printf("%.*snum_hidden_layers",
                                                (int)(strlen(list->path) - strlen(list->key)), list->path);
        const TmCount *count = tm_counts_at(&survey->counts, path);
        uint64_t length = (uint64_t)cJSON_GetArraySize(list->value);
        if (count && (length < count->value || length > count->value + survey->counts.extra))
            tm_misfit(misfits, g_strdup_printf("list %s %" PRIu64 " %" PRIu64, path, count->value, length),
                      "%s is %" PRIu64 ", but %s has %" PRIu64 " items; give it one for each layer", path,
                      count->value, list->path, length);
    }
}

TmFitRule tm_fit_layers;

void tm_fit_layers(const TmWeights *now, const TmWeights *before, GArray *misfits)
{
    g_auto(Survey) survey = survey_of(now);
    g_auto(Survey) earlier = before ? survey_of(before) : (Survey){0};
    guint found = misfits->len;
    for (guint i = 0; i < survey.stacks.all->len; i++)
        judge_stack(&survey, before ? &earlier : NULL, survey.stacks.all->pdata[i], now, misfits);
    for (guint i = 0; before && i < earlier.stacks.all->len; i++) {
        const TmStack *old = earlier.stacks.all->pdata[i];
        const TmCount *count = g_hash_table_contains(survey.stacks.by_prefix, old->prefix)
                                   ? NULL
                                   : broken_count(&survey, NULL, &earlier, old);
        if (count)
            report_absence(count, old->prefix, misfits);
    }
    if (misfits->len == found && now->standard && !now->custom && survey.stacks.all->len == 0 &&
        !has_attention(now) && survey.counts.usual->len > 0)
        report_absence(&g_array_index(survey.counts.usual, TmCount, 0), "*.", misfits);
    if (before && misfits->len == found)
        find_lost_tensors(now, before, &survey, &earlier, misfits);
    if (now->standard && !now->custom)
        judge_lists(now, &survey, misfits);
}
