/* tensormount diff */
#include "command/commands.h"
#include "command/overview/draw.h"
#include "command/renames.h"
#include "command/source.h"
#include "format/metadata.h"
#include "format/text.h"
#include "source/training/unwrap.h"
#include "tensor/difference.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct {
    TmConsole *console;
    bool json;
    TmMap *map; /* or NULL. It takes the place of the lines */
    guint other_keys;
    guint other_types;
    uint64_t found;
    uint64_t in_section;
} Report;

/* JSON is printed as it is found, a list at a time. */
static void begin_section(Report *report, const char *opening)
{
    report->in_section = 0;
    tm_print_raw(report->console, report->json ? opening : "");
}

/* Takes both forms of one finding, and prints one. */
static void emit(Report *report, cJSON *entry, const char *line)
{
    report->found++;
    if (report->json) {
        tm_print_raw(report->console, report->in_section++ ? ",\n" : "\n");
        tm_print_json(report->console, entry);
    } else {
        cJSON_Delete(entry);
        if (!report->map)
            tm_print(report->console, "%s", line);
    }
}

static void list_tensors(Report *report, const GPtrArray *tensors, TmFate fate)
{
    for (guint i = 0; i < tensors->len; i++) {
        const TmTensor *tensor = tensors->pdata[i];
        g_autofree char *shape = tm_shape_text(tensor->shape, tensor->rank);
        g_autofree char *line =
            g_strdup_printf("%-8s %s: %s %s", tm_fate_word(fate), tensor->name, tensor->dtype->name, shape);
        emit(report, tm_json_text(tensor->name), line);
        if (report->map)
            tm_map_mark(report->map, tensor->name, (TmCell){.fate = fate});
    }
}

static void list_renames(Report *report, const GPtrArray *pairs)
{
    for (guint i = 0; i < pairs->len; i += 2) {
        const char *from = ((const TmTensor *)pairs->pdata[i])->name;
        const char *to = ((const TmTensor *)pairs->pdata[i + 1])->name;
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddItemToObject(entry, "from", tm_json_text(from));
        cJSON_AddItemToObject(entry, "to", tm_json_text(to));
        g_autofree char *line = g_strdup_printf("renamed  %s to %s", from, to);
        emit(report, entry, line);
    }
}

static void add_pair(cJSON *entry, const char *key, cJSON *a, cJSON *b)
{
    cJSON *pair = cJSON_AddArrayToObject(entry, key);
    cJSON_AddItemToArray(pair, a);
    cJSON_AddItemToArray(pair, b);
}

typedef struct {
    const TmTensor *a;
    const TmTensor *b;
    TmDifference values;
} Change;

static void list_change(Report *report, const Change *change)
{
    const TmTensor *a = change->a;
    const TmTensor *b = change->b;
    const TmDifference values = change->values;
    cJSON *entry = cJSON_CreateObject();
    cJSON_AddItemToObject(entry, "name", tm_json_text(a->name));
    add_pair(entry, "dtype", tm_json_text(a->dtype->name), tm_json_text(b->dtype->name));
    add_pair(entry, "shape", tm_json_shape(a->shape, a->rank), tm_json_shape(b->shape, b->rank));
    g_autoptr(GString) what = g_string_new(NULL);
    report->other_types += a->dtype != b->dtype;
    if (a->dtype != b->dtype)
        g_string_append_printf(what, "; type %s to %s", a->dtype->name, b->dtype->name);
    if (!tm_tensors_same_shape(a, b)) {
        g_autofree char *before = tm_shape_text(a->shape, a->rank);
        g_autofree char *after = tm_shape_text(b->shape, b->rank);
        g_string_append_printf(what, "; shape %s to %s", before, after);
    }
    if (tm_tensors_comparable(a, b)) {
        cJSON_AddItemToObject(entry, "differing", tm_json_count(values.differing));
        cJSON_AddItemToObject(entry, "total", tm_json_count(values.total));
        cJSON_AddNumberToObject(entry, "max_difference", values.largest);
        cJSON_AddNumberToObject(entry, "relative_l2", values.relative_l2);
        cJSON_AddNumberToObject(entry, "cosine", values.cosine);
        g_string_append_printf(what, "; %" PRIu64 " of %" PRIu64 " %s differ", values.differing, values.total,
                               a->dtype->kind == TM_KIND_OPAQUE ? "bytes" : "values");
        if (!isnan(values.largest))
            g_string_append_printf(what, ", by at most %g", values.largest);
    }
    g_autofree char *line =
        g_strdup_printf("changed  %s: %s", a->name, what->len ? what->str + strlen("; ") : "size");
    emit(report, entry, line);
    if (!report->json && !report->map && values.relative_l2 > 0 && isfinite(values.cosine))
        tm_print(report->console, "         relative L2 error %.3g, cosine %.6f", values.relative_l2,
                 values.cosine);
}

/* What has no figure, such as a new shape or a NaN, has changed beyond measure. */
static double size_of(const Change *change)
{
    bool alike = change->values.total > 0 && change->values.differing == 0;
    return isnan(change->values.relative_l2) ? (alike ? 0 : INFINITY) : change->values.relative_l2;
}

static int largest_first(gconstpointer a, gconstpointer b)
{
    return (size_of(a) < size_of(b)) - (size_of(a) > size_of(b));
}

static TmCell cell_of(const Change *change, bool comparable)
{
    const TmDifference *values = &change->values;
    if (!comparable)
        return (TmCell){.fate = TM_RESHAPED};
    if (!values->differing)
        return (TmCell){.fate = TM_UNCHANGED};
    /* Of opaque bytes only the share that differs is known. Two zeros of different signs have no figure
     * either. */
    if (change->a->dtype->kind == TM_KIND_OPAQUE)
        return (TmCell){TM_CHANGED, (double)values->differing / (double)values->total};
    if (isnan(values->relative_l2))
        return (TmCell){.fate = values->finite ? TM_CHANGED : TM_NONFINITE};
    return (TmCell){TM_CHANGED, values->relative_l2};
}

static bool list_changes(Report *report, const TmOptions *options, const GPtrArray *tensors,
                         const TmCheckpoint *other, TmProgress *progress, GError **error)
{
    g_autoptr(GArray) held = g_array_new(FALSE, FALSE, sizeof(Change));
    for (guint i = 0; i < tensors->len; i++) {
        const TmTensor *a = tensors->pdata[i];
        Change change = {a, tm_checkpoint_find(other, a->name), {.relative_l2 = NAN}};
        uint64_t end = progress->done + a->size;
        bool comparable = change.b && tm_tensors_comparable(a, change.b);
        if (comparable &&
            !tm_tensor_difference(a, change.b, options->tolerance, &change.values, progress, error))
            return false;
        progress->done = end;
        if (report->map && change.b)
            tm_map_mark(report->map, a->name, cell_of(&change, comparable));
        if (!change.b || (comparable && a->dtype == change.b->dtype && !change.values.differing))
            continue;
        if (options->top)
            g_array_append_val(held, change);
        else
            list_change(report, &change);
    }
    g_array_sort(held, largest_first);
    for (guint i = 0; i < MIN(held->len, options->top); i++)
        list_change(report, &g_array_index(held, Change, i));
    return true;
}

static void compare_key(Report *report, const char *key, const char *a, const char *b)
{
    if (g_strcmp0(a, b) == 0)
        return;
    report->other_keys++;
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

static GPtrArray *missing_from(const TmCheckpoint *other, const GPtrArray *tensors)
{
    GPtrArray *missing = g_ptr_array_new();
    for (guint i = 0; i < tensors->len; i++)
        if (!tm_checkpoint_find(other, ((const TmTensor *)tensors->pdata[i])->name))
            g_ptr_array_add(missing, tensors->pdata[i]);
    return missing;
}

static TmMap *map_of(const GPtrArray *tensors, const GPtrArray *added, GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (guint i = 0; i < tensors->len + added->len; i++) {
        const TmTensor *tensor = i < tensors->len ? tensors->pdata[i] : added->pdata[i - tensors->len];
        g_ptr_array_add(names, (char *)tensor->name);
    }
    return tm_map_new(names, error);
}

/* A picture tells of the names, so it is no more readable than they are. */
static bool draw(const Report *report, const TmOptions *options, mode_t readers, GError **error)
{
    if (options->map)
        tm_map_print(report->console, report->map);
    g_autofree char *tally = tm_map_tally(report->map);
    if (!report->json)
        tm_print(report->console, "%s", tally);
    if (!report->json && report->other_types)
        tm_print(report->console, "types: %u changed", report->other_types);
    if (!report->json && report->other_keys)
        tm_print(report->console, "metadata: %u key%s changed", report->other_keys,
                 tm_plural(report->other_keys));
    if (!options->plot)
        return true;
    g_autofree char *a = tm_source_shown(options->arguments[0]);
    g_autofree char *b = tm_source_shown(options->arguments[1]);
    g_autofree char *title =
        g_strdup_printf("%s%s → %s", a, options->config.opening.computing ? ", merged" : "", b);
    g_autoptr(GString) picture = tm_map_plot(report->map, title);
    g_autoptr(GError) why = NULL;
    return g_file_set_contents_full(options->plot, picture->str, (gssize)picture->len,
                                    G_FILE_SET_CONTENTS_CONSISTENT, (int)(DEFFILEMODE & readers), &why) ||
           tm_fail(error, EIO, "%s", why->message);
}

int tm_run_diff(TmOptions *options, TmConsole *console, GError **error)
{
    g_autoptr(TmCheckpoint) a =
        tm_open_unchecked(options, console, (const char *[]){options->arguments[0], NULL}, error);
    /* What is computed is A, so that it can be held against what another program has made. */
    TmOptions plain = *options;
    plain.config.opening.computing = NULL;
    g_autoptr(TmCheckpoint) b = a ? tm_open_source(&plain, console, options->arguments[1], error) : NULL;
    if (!b || !(tm_unwrap_check(b, options->config.opening, NULL) ||
                tm_unwrap_check(a, options->config.opening, error)))
        return TM_EXIT_USAGE;
    char *const *globs = options->arguments + 2;
    g_autofree bool *used = g_new0(bool, (gsize)options->count);
    g_autoptr(GPtrArray) in_a = tm_matching(a, globs, used);
    g_autoptr(GPtrArray) in_b = tm_matching(b, globs, used);
    bool metadata = tm_matches(globs, TM_METADATA_FILE, used);
    g_autoptr(GPtrArray) added = missing_from(a, in_b);
    g_autoptr(GPtrArray) removed = missing_from(b, in_a);
    g_autoptr(TmMap) map = NULL;
    if ((options->map || options->plot) && !(map = map_of(in_a, added, error)))
        return TM_EXIT_USAGE;
    TmProgress progress = tm_meter(console, "comparing", tm_total_bytes(in_a));
    g_autoptr(GPtrArray) renames =
        tm_check_used(globs, used, error) ? tm_find_renames(removed, added, &progress, error) : NULL;
    if (!renames)
        return TM_EXIT_USAGE;

    Report report = {console, options->json, .map = map};
    begin_section(&report, "{\"added\":[");
    list_tensors(&report, added, TM_ADDED);
    begin_section(&report, "],\"removed\":[");
    list_tensors(&report, removed, TM_REMOVED);
    begin_section(&report, "],\"renamed\":[");
    list_renames(&report, renames);
    begin_section(&report, "],\"changed\":[");
    if (!list_changes(&report, options, in_a, b, &progress, error))
        return TM_EXIT_USAGE;
    begin_section(&report, "],\"metadata\":[");
    if (metadata)
        compare_metadata(&report, a, b);
    if (map && !draw(&report, options, a->readers & b->readers, error))
        return TM_EXIT_USAGE;
    begin_section(&report, report.found ? "],\"same\":false}\n" : "],\"same\":true}\n");
    return report.found ? TM_EXIT_FAILED : TM_EXIT_OK;
}
