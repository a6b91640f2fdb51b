/* tensormount ls */
#include "cli/commands.h"
#include "command/source.h"
#include "format/metadata.h"
#include "format/text.h"
#include "tensor/payload.h"
#include "tensor/stats.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_COLUMN = 100 };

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

/* What was asked of a tensor's values, and can be said. */
typedef struct {
    bool has_stats;
    bool has_histogram;
    TmStats stats;
    TmHistogram histogram;
} Figures;

static bool find_figures(const TmOptions *options, const TmTensor *tensor, Figures *figures,
                         TmProgress *progress, GError **error)
{
    *figures = (Figures){0};
    if (!(options->stats || options->histogram) || tensor->dtype->kind == TM_KIND_OPAQUE)
        return true;
    if (!tm_tensor_stats(tensor, false, &figures->stats, progress, error))
        return false;
    figures->has_stats = options->stats;
    figures->has_histogram = options->histogram && !isnan(figures->stats.min);
    return !figures->has_histogram ||
           tm_tensor_histogram(tensor, &figures->stats, &figures->histogram, progress, error);
}

static cJSON *histogram_json(const TmHistogram *histogram)
{
    cJSON *object = cJSON_CreateObject();
    cJSON *edges = cJSON_AddArrayToObject(object, "edges");
    /* cJSON would drop the last bit, which decides the bin of a value on an edge. */
    g_autoptr(GString) edge = g_string_new(NULL);
    for (size_t i = 0; i <= TM_BINS; i++) {
        tm_append_real(g_string_truncate(edge, 0), histogram->edges[i], false);
        cJSON_AddItemToArray(edges, cJSON_CreateRaw(edge->str));
    }
    cJSON_AddItemToObject(object, "counts", tm_json_shape(histogram->counts, TM_BINS));
    return object;
}

/* Only an empty bin is blank, so that outliers show. */
static void draw_histogram(const TmHistogram *histogram, GString *out)
{
    enum { LOWEST_BLOCK = 0x2581, LEVELS = 8 };
    uint64_t most = 1;
    for (size_t bin = 0; bin < TM_BINS; bin++)
        most = MAX(most, histogram->counts[bin]);
    g_string_append_printf(out, "  %10.4g ", histogram->edges[0]);
    for (const uint64_t *count = histogram->counts; count < histogram->counts + TM_BINS; count++)
        g_string_append_unichar(out, *count ? LOWEST_BLOCK + (gunichar)((*count * LEVELS - 1) / most) : ' ');
    g_string_append_printf(out, " %.4g", histogram->edges[TM_BINS]);
}

static cJSON *tensor_json(const TmOptions *options, const TmTensor *tensor, const Figures *figures)
{
    const TmStats *stats = &figures->stats;
    cJSON *entry = cJSON_CreateObject();
    cJSON_AddItemToObject(entry, "name", tm_json_text(tensor->name));
    cJSON_AddItemToObject(entry, "dtype", tm_json_text(tm_payload_undecoded(tensor).dtype->name));
    cJSON_AddItemToObject(entry, "shape", tm_json_shape(tensor->shape, tensor->rank));
    cJSON_AddItemToObject(entry, "bytes", tm_json_count(tm_payload_undecoded(tensor).size));
    if (tensor->codes)
        cJSON_AddTrueToObject(entry, "codes");
    if (figures->has_stats) {
        cJSON_AddNumberToObject(entry, "min", stats->min);
        cJSON_AddNumberToObject(entry, "max", stats->max);
        cJSON_AddNumberToObject(entry, "mean", stats->mean);
        cJSON_AddNumberToObject(entry, "std", stats->std);
        cJSON_AddItemToObject(entry, "nan", tm_json_count(stats->nan));
        cJSON_AddItemToObject(entry, "inf", tm_json_count(stats->inf));
    }
    if (options->histogram)
        cJSON_AddItemToObject(entry, "histogram",
                              figures->has_histogram ? histogram_json(&figures->histogram)
                                                     : cJSON_CreateNull());
    return entry;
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

static void print_json_end(TmConsole *console, const TmCheckpoint *checkpoint, const GArray *totals)
{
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

typedef struct {
    int name;
    int dtype;
    int shape;
} Widths;

static int width_of(const char *text)
{
    int width = 0;
    for (; *text && width < MAX_COLUMN; text = g_utf8_next_char(text))
        width += g_unichar_iswide(g_utf8_get_char(text)) + !g_unichar_iszerowidth(g_utf8_get_char(text));
    return width;
}

static Widths measure(const GPtrArray *tensors)
{
    Widths widths = {0};
    for (guint i = 0; i < tensors->len; i++) {
        const TmTensor *tensor = tensors->pdata[i];
        g_autofree char *name = tm_printable(tensor->name);
        g_autofree char *shape = tm_shape_text(tensor->shape, tensor->rank);
        int name_width = width_of(name);
        widths.name = MAX(widths.name, name_width);
        widths.dtype = MAX(widths.dtype, (int)strlen(tm_payload_undecoded(tensor).dtype->name));
        widths.shape = MAX(widths.shape, (int)MIN(strlen(shape), MAX_COLUMN));
    }
    return widths;
}

static void print_row(TmConsole *console, const TmTensor *tensor, const Figures *figures, Widths widths)
{
    const TmStats *stats = &figures->stats;
    g_autofree char *name = tm_printable(tensor->name);
    g_autofree char *shape = tm_shape_text(tensor->shape, tensor->rank);
    g_autofree char *size = tm_size_text(tm_payload_undecoded(tensor).size);
    g_autoptr(GString) more = g_string_new(tensor->codes ? "  codes" : "");
    if (figures->has_stats && !isnan(stats->mean))
        g_string_append_printf(more, "  min %-11.5g max %-11.5g mean %-11.5g std %-11.5g", stats->min,
                               stats->max, stats->mean, stats->std);
    if (figures->has_stats)
        g_string_append_printf(more, "  NaN %" PRIu64 "  Inf %" PRIu64, stats->nan, stats->inf);
    if (figures->has_histogram)
        draw_histogram(&figures->histogram, more);
    tm_print(console, "%s%*s  %-*s  %-*s  %10s%s", name, widths.name - width_of(name), "", widths.dtype,
             tm_payload_undecoded(tensor).dtype->name, widths.shape, shape, size, more->str);
}

static void print_totals(TmConsole *console, const GArray *totals, Widths widths)
{
    tm_print_raw(console, totals->len > 1 ? "\n" : "");
    for (guint i = 0; i < totals->len; i++) {
        const Total *total = &g_array_index(totals, Total, i);
        g_autofree char *size = tm_size_text(total->bytes);
        tm_print(console, "%-*s  %" PRIu64 " tensor%s, %" PRIu64 " parameter%s, %s",
                 MAX(widths.dtype, (int)strlen("total")), total->dtype ? total->dtype : "total",
                 total->tensors, tm_plural(total->tensors), total->parameters, tm_plural(total->parameters),
                 size);
    }
}

int tm_run_ls(TmOptions *options, TmConsole *console, GError **error)
{
    g_autoptr(TmCheckpoint) checkpoint = tm_open_source(options, console, options->arguments[0], error);
    g_autoptr(GPtrArray) tensors =
        checkpoint ? tm_select(checkpoint, options->arguments + 1, NULL, error) : NULL;
    if (!tensors)
        return TM_EXIT_FAILED;
    Widths widths = options->json ? (Widths){0} : measure(tensors);
    TmProgress progress = tm_meter(console, "reading", tm_total_bytes(tensors) * (1U + options->histogram));
    tm_print_raw(console, options->json ? "{\"tensors\":[" : "");
    for (guint i = 0; i < tensors->len; i++) {
        const TmTensor *tensor = tensors->pdata[i];
        Figures figures;
        if (!find_figures(options, tensor, &figures, &progress, error))
            return TM_EXIT_FAILED;
        if (options->json) {
            tm_print_raw(console, i ? ",\n" : "\n");
            tm_print_json(console, tensor_json(options, tensor, &figures));
        } else {
            print_row(console, tensor, &figures, widths);
        }
    }
    g_autoptr(GArray) totals = sum_up(tensors);
    if (options->json)
        print_json_end(console, checkpoint, totals);
    else
        print_totals(console, totals, widths);
    return TM_EXIT_OK;
}
