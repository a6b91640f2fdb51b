#include "output/append.h"

#include "output/order.h"
#include "tensor/payload.h"

#define CONVERTED "%.200s had to be converted"

static void run_clear(gpointer run)
{
    g_ptr_array_unref(((TmPileRun *)run)->items);
}

void tm_runs_clear(TmPileRuns *runs)
{
    g_array_unref(runs->runs);
    g_ptr_array_unref(runs->rest);
}

static uint64_t size_of(const GPtrArray *items)
{
    uint64_t size = 0;
    for (guint i = 0; i < items->len; i++)
        size = MIN(size + tm_item_size(items->pdata[i]), TM_MAX_BYTES);
    return size;
}

static bool is_converted(const TmItem *item)
{
    return !tm_payload_range(item->from, item->dtype, &(TmRange){0});
}

static char *why_unpiled(const TmPlan *plan, const TmItem *item)
{
    if (plan->refusal)
        return g_strdup(plan->refusal);
    return is_converted(item)
               ? g_strdup_printf(CONVERTED, item->name)
               : g_strdup_printf("%.200s was edited, or not written from its header on", item->name);
}

/* NULL if these items of one pile, in its order, can stay where they are. */
static char *why_broken(const GPtrArray *items, uint64_t limit)
{
    uint64_t end = 0;
    for (guint i = 0; i < items->len; i++) {
        const TmItem *item = items->pdata[i];
        if (is_converted(item))
            return g_strdup_printf(CONVERTED, item->name);
        if (item->slot->offset != end)
            return g_strdup_printf("a file written before %.200s was removed, replaced or left out",
                                   item->name);
        if (end % tm_item_alignment(item))
            return g_strdup_printf("%.200s would not be aligned to its type (write wider types first)",
                                   item->name);
        end += item->slot->size;
    }
    return limit && end > limit && items->len > 1 ? g_strdup("the shard size has changed") : NULL;
}

/* Takes over `why`, and keeps the first. */
static void give_up(TmPileRuns *runs, const TmPlan *plan, char *why)
{
    if (!runs->obstacle)
        runs->obstacle = g_string_chunk_insert(plan->names, why);
    g_free(why);
}

/* Gives the bytes in the runs that it finds. */
static uint64_t gather(TmPileRuns *runs, const TmPlan *plan, GPtrArray *piled, uint64_t limit)
{
    uint64_t intact = 0;
    tm_order_as_piled(piled);
    for (guint next = 0; next < piled->len;) {
        TmPile *pile = ((const TmItem *)piled->pdata[next])->slot->pile;
        GPtrArray *items = g_ptr_array_new();
        for (; next < piled->len && ((const TmItem *)piled->pdata[next])->slot->pile == pile; next++)
            g_ptr_array_add(items, piled->pdata[next]);
        char *why = why_broken(items, limit);
        if (why) {
            give_up(runs, plan, why);
            g_ptr_array_extend_and_steal(runs->rest, items);
            continue;
        }
        uint64_t size = size_of(items);
        bool young = next == piled->len && size < tm_pile_threshold() && !pile->sealed;
        g_array_append_vals(runs->runs, &(TmPileRun){items, {pile, .young = young}}, 1);
        intact = MIN(intact + size, TM_MAX_BYTES);
    }
    return intact;
}

TmPileRuns tm_runs_find(const TmPlan *plan, const GPtrArray *items, uint64_t limit)
{
    TmPileRuns runs = {g_array_new(FALSE, FALSE, sizeof(TmPileRun)), .rest = g_ptr_array_new()};
    g_array_set_clear_func(runs.runs, run_clear);
    if (!plan->piled || size_of(items) < tm_pile_threshold())
        return runs;
    g_autoptr(GPtrArray) piled = g_ptr_array_new();
    for (guint i = 0; i < items->len; i++)
        g_ptr_array_add(((const TmItem *)items->pdata[i])->slot ? piled : runs.rest, items->pdata[i]);
    if (runs.rest->len)
        give_up(&runs, plan, why_unpiled(plan, runs.rest->pdata[0]));
    uint64_t intact = gather(&runs, plan, piled, limit);
    if (!limit && runs.runs->len > 1)
        give_up(&runs, plan,
                g_strdup(g_array_index(runs.runs, TmPileRun, 0).appending.pile->sealed
                             ? "more was written after a commit or sync, and a published file never changes"
                             : "it was begun as several shards"));
    if (intact < tm_pile_threshold() || (!limit && runs.obstacle))
        g_array_set_size(runs.runs, 0);
    return runs;
}
