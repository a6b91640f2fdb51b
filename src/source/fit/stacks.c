#include "source/fit/stacks.h"

#include <string.h>

enum { MAX_DIGITS = 6, LEAST_TENSORS = 3 };

/* What comes before its first number, or NULL. */
static char *split(const char *name, guint *layer, const char **rest)
{
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        size_t digits = strspn(dot + 1, "0123456789");
        if (digits == 0 || digits > MAX_DIGITS || dot[1 + digits] != '.')
            continue;
        *layer = (guint)g_ascii_strtoull(dot + 1, NULL, 10);
        *rest = dot + digits + 2;
        return g_strndup(name, (gsize)(dot + 1 - name));
    }
    return NULL;
}

static void stack_free(gpointer data)
{
    TmStack *stack = data;
    g_free(stack->prefix);
    g_hash_table_unref(stack->layers);
    g_free(stack);
}

static bool has_name_of_blocks(const char *prefix)
{
    for (const char *const *end = TM_NAMES("layers.", "layer.", "blocks.", "block.", ".h."); *end; end++)
        if (g_str_has_suffix(prefix, *end))
            return true;
    return strcmp(prefix, "h.") == 0;
}

TmStacks tm_stacks_find(const TmWeights *weights)
{
    TmStacks stacks = {g_ptr_array_new_with_free_func(stack_free), g_hash_table_new(g_str_hash, g_str_equal)};
    for (guint i = 0; i < weights->all->len; i++) {
        const char *name = tm_weights_at(weights, i)->name;
        const char *rest = NULL;
        guint layer = 0;
        g_autofree char *prefix = split(name, &layer, &rest);
        if (!prefix)
            continue;
        TmStack *stack = g_hash_table_lookup(stacks.by_prefix, prefix);
        if (!stack) {
            stack = g_memdup2(&(TmStack){g_steal_pointer(&prefix), .layers = g_hash_table_new(NULL, NULL)},
                              sizeof(TmStack));
            g_ptr_array_add(stacks.all, stack);
            g_hash_table_insert(stacks.by_prefix, stack->prefix, stack);
        }
        g_hash_table_insert(stack->layers, GUINT_TO_POINTER(layer + 1), (gpointer)name);
        stack->count = MAX(stack->count, layer + 1);
        stack->tensors++;
        stack->of_blocks = stack->of_blocks || strcasestr(rest, "attn") || strcasestr(rest, "attention") ||
                           strstr(rest, "mixer.");
    }
    for (guint i = 0; i < stacks.all->len; i++) {
        TmStack *stack = stacks.all->pdata[i];
        stack->of_blocks &= has_name_of_blocks(stack->prefix) &&
                            stack->tensors / g_hash_table_size(stack->layers) >= LEAST_TENSORS;
    }
    return stacks;
}

void tm_stacks_clear(TmStacks *stacks)
{
    g_clear_pointer(&stacks->by_prefix, g_hash_table_unref);
    g_clear_pointer(&stacks->all, g_ptr_array_unref);
}

TmStack *tm_stacks_place(const TmStacks *stacks, const char *name, guint *layer, const char **rest)
{
    g_autofree char *prefix = split(name, layer, rest);
    return prefix ? g_hash_table_lookup(stacks->by_prefix, prefix) : NULL;
}

const char *tm_stack_example(const TmStack *stack, uint64_t layer)
{
    return layer < stack->count ? g_hash_table_lookup(stack->layers, GUINT_TO_POINTER(layer + 1)) : NULL;
}
