#include "cli/totals.h"

#include "format/metadata.h"
#include "format/text.h"
#include "tensor/payload.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    const char *dtype;
    uint64_t tensors;
    uint64_t parameters;
    uint64_t bytes;
} Total;

/* An array of Total: one for each type, and last the sum of all, whose type is NULL. */
static GArray *sum_up(const GPtrArray *tensors)
{
    GArray *totals = g_array_new(FALSE, FALSE, sizeof(Total));
    Total all = {0};
    for (guint i = 0; i < tensors->len; i++) {
        const TmTensor *tensor = tensors->pdata[i];
        guint at = 0;
        while (at < totals->len &&
               g_array_index(totals, Total, at).dtype != tm_payload_undecoded(tensor).dtype->name)
            at++;
        if (at == totals->len)
            g_array_append_vals(totals, &(Total){.dtype = tm_payload_undecoded(tensor).dtype->name}, 1);
        Total *both[] = {&g_array_index(totals, Total, at), &all};
        for (size_t j = 0; j < G_N_ELEMENTS(both); j++) {
            both[j]->tensors++;
            both[j]->parameters += tm_tensor_elements(tensor);
            both[j]->bytes += tm_payload_undecoded(tensor).size;
        }
    }
    return g_array_append_val(totals, all);
}

static cJSON *total_json(const Total *total)
{
    cJSON *entry = cJSON_CreateObject();
    cJSON_AddItemToObject(entry, "tensors", tm_json_count(total->tensors));
    cJSON_AddItemToObject(entry, "parameters", tm_json_count(total->parameters));
    cJSON_AddItemToObject(entry, "bytes", tm_json_count(total->bytes));
    return entry;
}

/* Keys go through tm_json_text too, so the objects are printed piece by piece. */
static void print_member(TmConsole *console, const char *key, cJSON *value, bool first)
{
    tm_print_raw(console, first ? "" : ",");
    tm_print_json(console, tm_json_text(key));
    tm_print_raw(console, ":");
    tm_print_json(console, value);
}

void tm_print_json_end(TmConsole *console, const TmCheckpoint *checkpoint, const GPtrArray *tensors)
{
    g_autoptr(GArray) totals = sum_up(tensors);
    tm_print_raw(console, "\n],\"types\":{");
    for (guint i = 0; i + 1 < totals->len; i++)
        print_member(console, g_array_index(totals, Total, i).dtype,
                     total_json(&g_array_index(totals, Total, i)), i == 0);
    tm_print_raw(console, "}");
    print_member(console, "total", total_json(&g_array_index(totals, Total, totals->len - 1)), false);
    tm_print_raw(console, ",\"metadata\":{");
    g_autoptr(GTree) metadata = tm_checkpoint_all_metadata(checkpoint);
    TM_METADATA_FOREACH (entry, metadata)
        print_member(console, g_tree_node_key(entry), tm_json_text(g_tree_node_value(entry)),
                     !g_tree_node_previous(entry));
    tm_print_raw(console, "}}\n");
}

void tm_print_totals(TmConsole *console, const GPtrArray *tensors, int width)
{
    g_autoptr(GArray) totals = sum_up(tensors);
    tm_print_raw(console, totals->len > 1 ? "\n" : "");
    for (guint i = 0; i < totals->len; i++) {
        const Total *total = &g_array_index(totals, Total, i);
        g_autofree char *size = tm_size_text(total->bytes);
        tm_print(console, "%-*s  %" PRIu64 " tensor%s, %" PRIu64 " parameter%s, %s",
                 MAX(width, (int)strlen("total")), total->dtype ? total->dtype : "total", total->tensors,
                 tm_plural(total->tensors), total->parameters, tm_plural(total->parameters), size);
    }
}
