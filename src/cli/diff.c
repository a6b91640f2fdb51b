/* tensormount diff */
#include "cli/commands.h"
#include "cli/source.h"
#include "cli/terminal.h"
#include "format/metadata.h"
#include "format/text.h"
#include "tensor/difference.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct {
    bool json;
    uint64_t found;
    uint64_t in_section;
} Report;

/* JSON is printed as it is found, a list at a time. */
static void begin_section(Report *report, const char *opening)
{
    report->in_section = 0;
    tm_print_raw(report->json ? opening : "");
}

/* Takes both forms of one finding, and prints one. */
static void emit(Report *report, cJSON *entry, const char *line)
{
    report->found++;
    if (report->json) {
        tm_print_raw(report->in_section++ ? ",\n" : "\n");
        tm_print_json(entry);
    } else {
        cJSON_Delete(entry);
        tm_print("%s", line);
    }
}

static void list_missing(Report *report, const GPtrArray *tensors, const TmCheckpoint *other,
                         const char *word)
{
    for (guint i = 0; i < tensors->len; i++) {
        const TmTensor *tensor = tensors->pdata[i];
        if (tm_checkpoint_find(other, tensor->name))
            continue;
        g_autofree char *shape = tm_shape_text(tensor->shape, tensor->rank);
        g_autofree char *line =
            g_strdup_printf("%-8s %s: %s %s", word, tensor->name, tensor->dtype->name, shape);
        emit(report, tm_json_text(tensor->name), line);
    }
}

static void add_pair(cJSON *entry, const char *key, cJSON *a, cJSON *b)
{
    cJSON *pair = cJSON_AddArrayToObject(entry, key);
    cJSON_AddItemToArray(pair, a);
    cJSON_AddItemToArray(pair, b);
}

static bool compare(Report *report, const TmTensor *a, const TmTensor *b, TmProgress *progress,
                    GError **error)
{
    TmDifference values = {0};
    bool comparable = tm_tensors_comparable(a, b);
    if (comparable && !tm_tensor_difference(a, b, (TmTolerance){0}, &values, progress, error))
        return false;
    if (comparable && a->dtype == b->dtype && !values.differing)
        return true;

    cJSON *entry = cJSON_CreateObject();
    cJSON_AddItemToObject(entry, "name", tm_json_text(a->name));
    add_pair(entry, "dtype", tm_json_text(a->dtype->name), tm_json_text(b->dtype->name));
    add_pair(entry, "shape", tm_json_shape(a->shape, a->rank), tm_json_shape(b->shape, b->rank));
    g_autoptr(GString) what = g_string_new(NULL);
    if (a->dtype != b->dtype)
        g_string_append_printf(what, "; type %s to %s", a->dtype->name, b->dtype->name);
    if (!tm_tensors_same_shape(a, b)) {
        g_autofree char *before = tm_shape_text(a->shape, a->rank);
        g_autofree char *after = tm_shape_text(b->shape, b->rank);
        g_string_append_printf(what, "; shape %s to %s", before, after);
    }
    if (comparable) {
        cJSON_AddItemToObject(entry, "differing", tm_json_count(values.differing));
        cJSON_AddItemToObject(entry, "total", tm_json_count(values.total));
        cJSON_AddNumberToObject(entry, "max_difference", values.largest);
        g_string_append_printf(what, "; %" PRIu64 " of %" PRIu64 " %s differ", values.differing, values.total,
                               a->dtype->kind == TM_KIND_OPAQUE ? "bytes" : "values");
        if (!isnan(values.largest))
            g_string_append_printf(what, ", by at most %g", values.largest);
    }
    g_autofree char *line =
        g_strdup_printf("changed  %s: %s", a->name, what->len ? what->str + strlen("; ") : "size");
    emit(report, entry, line);
    return true;
}

static void compare_key(Report *report, const char *key, const char *a, const char *b)
{
    if (g_strcmp0(a, b) == 0)
        return;
    cJSON *entry = cJSON_CreateObject();
    cJSON_AddItemToObject(entry, "key", tm_json_text(key));
    add_pair(entry, "value", a ? tm_json_text(a) : cJSON_CreateNull(),
             b ? tm_json_text(b) : cJSON_CreateNull());
    g_autofree char *line =
        a && b ? g_strdup_printf("metadata %.200s: '%.200s' to '%.200s'", key, a, b)
               : g_strdup_printf("metadata %.200s: %s '%.200s'", key, a ? "removed" : "added", a ? a : b);
    emit(report, entry, line);
}

static void compare_metadata(Report *report, const TmCheckpoint *a, const TmCheckpoint *b)
{
    g_autoptr(GTree) before = tm_checkpoint_all_metadata(a);
    g_autoptr(GTree) after = tm_checkpoint_all_metadata(b);
    TM_METADATA_FOREACH (entry, before)
        compare_key(report, g_tree_node_key(entry), g_tree_node_value(entry),
                    g_tree_lookup(after, g_tree_node_key(entry)));
    TM_METADATA_FOREACH (entry, after)
        if (!g_tree_lookup(before, g_tree_node_key(entry)))
            compare_key(report, g_tree_node_key(entry), NULL, g_tree_node_value(entry));
}

int tm_run_diff(TmOptions *options, GError **error)
{
    g_autoptr(TmCheckpoint) a = tm_open_one_source(options, options->arguments[0], error);
    g_autoptr(TmCheckpoint) b = a ? tm_open_source(options, options->arguments[1], error) : NULL;
    if (!b)
        return TM_EXIT_USAGE;
    g_autoptr(GPtrArray) in_a = tm_checkpoint_sorted(a);
    g_autoptr(GPtrArray) in_b = tm_checkpoint_sorted(b);
    Report report = {.json = options->json};
    begin_section(&report, "{\"added\":[");
    list_missing(&report, in_b, a, "added");
    begin_section(&report, "],\"removed\":[");
    list_missing(&report, in_a, b, "removed");

    begin_section(&report, "],\"changed\":[");
    TmProgress progress = tm_meter("comparing", tm_total_bytes(in_a));
    for (guint i = 0; i < in_a->len; i++) {
        const TmTensor *tensor = in_a->pdata[i];
        const TmTensor *other = tm_checkpoint_find(b, tensor->name);
        uint64_t end = progress.done + tensor->size;
        if (other && !compare(&report, tensor, other, &progress, error))
            return TM_EXIT_USAGE;
        progress.done = end;
    }
    begin_section(&report, "],\"metadata\":[");
    compare_metadata(&report, a, b);
    begin_section(&report, report.found ? "],\"same\":false}\n" : "],\"same\":true}\n");
    return report.found ? TM_EXIT_FAILED : TM_EXIT_OK;
}
