/* tensormount ls */
#include "cli/commands.h"
#include "cli/summary.h"
#include "cli/totals.h"
#include "command/source.h"
#include "format/text.h"
#include "tensor/payload.h"
#include "tensor/stats.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_COLUMN = 100 };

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

typedef struct {
    int name;
    int dtype;
    int shape;
} Widths;

static Widths measure(const GPtrArray *tensors)
{
    Widths widths = {0};
    for (guint i = 0; i < tensors->len; i++) {
        const TmTensor *tensor = tensors->pdata[i];
        g_autofree char *name = tm_printable(tensor->name);
        g_autofree char *shape = tm_shape_text(tensor->shape, tensor->rank);
        int name_width = MIN(tm_text_width(name), MAX_COLUMN);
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
    tm_print(console, "%s%*s  %-*s  %-*s  %10s%s", name, MAX(widths.name - tm_text_width(name), 0), "",
             widths.dtype, tm_payload_undecoded(tensor).dtype->name, widths.shape, shape, size, more->str);
}

int tm_run_ls(TmOptions *options, TmConsole *console, GError **error)
{
    g_autoptr(TmCheckpoint) checkpoint = tm_open_source(options, console, options->arguments[0], error);
    g_autoptr(GPtrArray) tensors =
        checkpoint ? tm_select(checkpoint, options->arguments + 1, NULL, error) : NULL;
    if (!tensors)
        return TM_EXIT_FAILED;
    if (options->summary)
        return tm_print_summary(console, checkpoint, tensors, options->json, error) ? TM_EXIT_OK
                                                                                    : TM_EXIT_FAILED;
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
    if (options->json)
        tm_print_json_end(console, checkpoint, tensors);
    else
        tm_print_totals(console, tensors, widths.dtype);
    return TM_EXIT_OK;
}
