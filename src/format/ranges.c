#include "format/ranges.h"

enum { MAX_RANGES = 1 << 20 };

// NOLINTNEXTLINE(performance-no-int-to-ptr): GTree holds pointers, and they are 64 bits here
#define KEY(offset) GSIZE_TO_POINTER(offset)
#define START(node) GPOINTER_TO_SIZE(g_tree_node_key(node))
#define END(node) GPOINTER_TO_SIZE(g_tree_node_value(node))

static int by_offset(gconstpointer a, gconstpointer b)
{
    return (GPOINTER_TO_SIZE(a) > GPOINTER_TO_SIZE(b)) - (GPOINTER_TO_SIZE(a) < GPOINTER_TO_SIZE(b));
}

static GTreeNode *last_starting_by(const TmRanges *ranges, uint64_t offset)
{
    GTreeNode *after = ranges->rest ? g_tree_upper_bound(ranges->rest, KEY(offset)) : NULL;
    if (after)
        return g_tree_node_previous(after);
    return ranges->rest ? g_tree_node_last(ranges->rest) : NULL;
}

bool tm_ranges_add(TmRanges *ranges, uint64_t start, uint64_t end)
{
    if (start >= end)
        return true;
    for (GTreeNode *node; (node = last_starting_by(ranges, end)) && END(node) >= start;) {
        start = MIN(start, START(node));
        end = MAX(end, END(node));
        g_tree_remove(ranges->rest, g_tree_node_key(node));
    }
    if (start <= ranges->prefix) {
        ranges->prefix = MAX(ranges->prefix, end);
        return true;
    }
    if (!ranges->rest)
        ranges->rest = g_tree_new(by_offset);
    if (g_tree_nnodes(ranges->rest) == MAX_RANGES)
        return false;
    g_tree_insert(ranges->rest, KEY(start), KEY(end));
    return true;
}

void tm_ranges_clip(TmRanges *ranges, uint64_t end)
{
    ranges->prefix = MIN(ranges->prefix, end);
    for (GTreeNode *node; (node = last_starting_by(ranges, UINT64_MAX)) && END(node) > end;) {
        if (START(node) < end)
            g_tree_insert(ranges->rest, g_tree_node_key(node), KEY(end));
        else
            g_tree_remove(ranges->rest, g_tree_node_key(node));
    }
}

bool tm_ranges_next(const TmRanges *ranges, uint64_t *start, uint64_t *end)
{
    if (*end < ranges->prefix) {
        *start = 0;
        *end = ranges->prefix;
        return true;
    }
    GTreeNode *node = ranges->rest ? g_tree_lower_bound(ranges->rest, KEY(*end)) : NULL;
    if (node) {
        *start = START(node);
        *end = END(node);
    }
    return node != NULL;
}

uint64_t tm_ranges_skip(const TmRanges *ranges, uint64_t offset)
{
    GTreeNode *node = last_starting_by(ranges, offset);
    return MAX(offset, node ? END(node) : ranges->prefix);
}

void tm_ranges_clear(TmRanges *ranges)
{
    g_clear_pointer(&ranges->rest, g_tree_unref);
    ranges->prefix = 0;
}
