#include "cli/summary.h"

#include "cli/totals.h"
#include "command/overview/fold.h"
#include "format/metadata.h"
#include "format/text.h"
#include "source/fit/fit.h"
#include "source/quantized/settings.h"
#include "tensor/payload.h"

#include <string.h>

enum {
    PIPE_LINES = 60,
    PIPE_COLUMNS = 200,
    LEAST_ROWS = 8,
    LEAST_NAME = 12,
    SIZE = 9,
    BAR = 8,
    SHARE = 4,
    MAX_SHAPE = 24,
    MAX_VALUE = 40,
    MAX_PARTS = 12
};

static uint64_t bytes_of(const TmGroup *group)
{
    return group->tensors * tm_payload_undecoded(group->sample).size;
}

static const char *type_of(const TmGroup *group)
{
    return tm_payload_undecoded(group->sample).dtype->name;
}

static void print_json(TmConsole *console, const GArray *groups)
{
    tm_print_raw(console, "{\"groups\":[");
    for (guint i = 0; i < groups->len; i++) {
        const TmGroup *group = &g_array_index(groups, TmGroup, i);
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddItemToObject(entry, "pattern", tm_json_text(group->pattern));
        cJSON_AddItemToObject(entry, "dtype", tm_json_text(type_of(group)));
        cJSON_AddItemToObject(entry, "shape", tm_json_shape(group->sample->shape, group->sample->rank));
        cJSON_AddItemToObject(entry, "tensors", tm_json_count(group->tensors));
        cJSON_AddItemToObject(entry, "parameters",
                              tm_json_count(group->tensors * tm_tensor_elements(group->sample)));
        cJSON_AddItemToObject(entry, "bytes", tm_json_count(bytes_of(group)));
        tm_print_raw(console, i ? ",\n" : "\n");
        tm_print_json(console, entry);
    }
}

typedef struct {
    TmConsole *console;
    int columns;
    int name;
    int dtype; /* this and the next are 0 if there is no room for them */
    int shape;
    double all; /* bytes */
    double most;
} Table;

static void print_row(const Table *table, const char *name, const TmGroup *group, uint64_t bytes)
{
    enum { FULL_BLOCK = 0x2588, EIGHTHS = 8 };
    g_autofree char *fitted = tm_fitted(name, table->name);
    g_autofree char *whole = group ? tm_shape_text(group->sample->shape, group->sample->rank) : g_strdup("");
    g_autofree char *shape = tm_fitted(whole, table->shape);
    g_autofree char *size = tm_size_text(bytes);
    g_autoptr(GString) row = g_string_new(NULL);
    g_string_printf(row, "%s%*s", fitted, table->name - tm_text_width(fitted), "");
    if (table->dtype)
        g_string_append_printf(row, "  %-*s", table->dtype, group ? type_of(group) : "");
    if (table->shape)
        g_string_append_printf(row, "  %s%*s", shape, table->shape - tm_text_width(shape), "");
    g_string_append_printf(row, " %*s %*.0f%%", SIZE, size, SHARE - 1, 100 * (double)bytes / table->all);
    int length = (int)(MIN((double)bytes / table->most, 1) * BAR * EIGHTHS + 0.5);
    for (g_string_append(row, length ? " " : ""); length > 0; length -= EIGHTHS)
        g_string_append_unichar(row, FULL_BLOCK + (gunichar)MAX(EIGHTHS - length, 0));
    tm_print(table->console, "%s", row->str);
}

/* In a narrow window the shapes go first, then the types, and then the middles of the names. */
static void lay_out(Table *table, const GPtrArray *shown)
{
    for (guint i = 0; i < shown->len; i++) {
        const TmGroup *group = shown->pdata[i];
        g_autofree char *name = tm_printable(group->pattern);
        g_autofree char *shape = tm_shape_text(group->sample->shape, group->sample->rank);
        table->name = MAX(table->name, tm_text_width(name));
        table->dtype = MAX(table->dtype, (int)strlen(type_of(group)));
        table->shape = MAX(table->shape, (int)MIN(strlen(shape), MAX_SHAPE));
        table->most = MAX(table->most, (double)bytes_of(group));
    }
    int room = table->columns - SIZE - SHARE - BAR - 3;
    int wanted = MIN(table->name, 64);
    table->shape = wanted + table->dtype + table->shape + 4 <= room ? table->shape : 0;
    table->dtype = wanted + table->dtype + 2 <= room ? table->dtype : 0;
    room -= (table->shape ? table->shape + 2 : 0) + (table->dtype ? table->dtype + 2 : 0);
    table->name = MIN(table->name, MAX(room, LEAST_NAME));
}

static int largest_first(gconstpointer a, gconstpointer b)
{
    uint64_t x = bytes_of(*(const TmGroup *const *)a);
    uint64_t y = bytes_of(*(const TmGroup *const *)b);
    return (x < y) - (x > y);
}

static int by_place(gconstpointer a, gconstpointer b)
{
    return (*(const TmGroup *const *)a > *(const TmGroup *const *)b) -
           (*(const TmGroup *const *)a < *(const TmGroup *const *)b);
}

/* If they are too many, the smallest share the last row. */
static void print_groups(Table table, const GArray *groups, guint rows)
{
    g_autoptr(GPtrArray) shown = g_ptr_array_new();
    for (guint i = 0; i < groups->len; i++) {
        g_ptr_array_add(shown, &g_array_index(groups, TmGroup, i));
        table.all += (double)bytes_of(shown->pdata[i]);
    }
    g_ptr_array_sort(shown, largest_first);
    uint64_t bytes = 0;
    uint64_t tensors = 0;
    for (rows -= shown->len > rows; shown->len > rows; g_ptr_array_set_size(shown, (gint)shown->len - 1)) {
        bytes += bytes_of(shown->pdata[shown->len - 1]);
        tensors += ((const TmGroup *)shown->pdata[shown->len - 1])->tensors;
    }
    g_ptr_array_sort(shown, by_place);
    g_autofree char *rest = g_strdup_printf("and %" G_GUINT64_FORMAT " tensors in smaller groups", tensors);
    table.all = MAX(table.all, 1);
    table.most = MAX((double)bytes, 1);
    table.name = tensors ? (int)strlen(rest) : 0;
    lay_out(&table, shown);
    for (guint i = 0; i < shown->len; i++)
        print_row(&table, ((const TmGroup *)shown->pdata[i])->pattern, shown->pdata[i],
                  bytes_of(shown->pdata[i]));
    if (tensors)
        print_row(&table, rest, NULL, bytes);
}

static const char *find_method(const cJSON *config)
{
    for (const cJSON *member = config ? config->child : NULL; member; member = member->next) {
        const char *method = !cJSON_IsObject(member)                     ? ""
                             : tm_config_is_quantization(member->string) ? tm_method_of(member)
                                                                         : find_method(member);
        if (*method)
            return method;
    }
    return "";
}

static bool describe_quantization(const TmCheckpoint *checkpoint, const GPtrArray *tensors, GPtrArray *lines,
                                  GError **error)
{
    guint codes = 0;
    guint blocks = 0;
    const TmTensor *example = NULL;
    for (guint i = 0; i < tensors->len; i++) {
        const TmTensor *tensor = tensors->pdata[i];
        blocks += tm_payload_undecoded(tensor).dtype != tensor->dtype;
        codes += tensor->codes;
        example = tensor->codes ? tensor : example;
    }
    if (blocks)
        g_ptr_array_add(lines, g_strdup_printf("quantized: %u tensor%s in blocks, which read as float32",
                                               blocks, tm_plural(blocks)));
    if (!example)
        return true;
    g_autoptr(cJSON) config = NULL;
    if (!tm_fit_read_config(checkpoint, tm_checkpoint_shard_of(checkpoint, example)->component, &config,
                            error))
        return false;
    const char *method = find_method(config);
    g_ptr_array_add(lines,
                    g_strdup_printf("quantized%s%.40s: %u weight%s as codes; --dequantize gives the values",
                                    *method ? " by " : "", method, codes, tm_plural(codes)));
    return true;
}

static void describe_components(const TmCheckpoint *checkpoint, const GPtrArray *tensors, GPtrArray *lines)
{
    guint count = checkpoint->components->len;
    g_autofree uint64_t *bytes = g_new0(uint64_t, count);
    g_autofree guint *held = g_new0(guint, count);
    for (guint i = 0; count > 1 && i < tensors->len; i++) {
        int place = tm_checkpoint_place(checkpoint, ((const TmTensor *)tensors->pdata[i])->name);
        bytes[place] += tm_payload_undecoded(tensors->pdata[i]).size;
        held[place]++;
    }
    for (guint i = 0, shown = 0; i < count; i++) {
        g_autofree char *size = tm_size_text(bytes[i]);
        if (held[i] && shown++ < MAX_PARTS)
            g_ptr_array_add(lines, g_strdup_printf("component %s: %u tensor%s, %s",
                                                   tm_checkpoint_component(checkpoint, i)->prefix, held[i],
                                                   tm_plural(held[i]), size));
        if (i + 1 == count && shown > MAX_PARTS)
            g_ptr_array_add(lines, g_strdup_printf("and %u more components", shown - MAX_PARTS));
    }
}

static void describe_metadata(const TmCheckpoint *checkpoint, int columns, GPtrArray *lines)
{
    g_autoptr(GTree) metadata = tm_checkpoint_all_metadata(checkpoint);
    g_autoptr(GString) line = g_string_new("metadata:");
    int left = g_tree_nnodes(metadata);
    TM_METADATA_FOREACH (pair, metadata) {
        g_autofree char *key = tm_fitted(g_tree_node_key(pair), MAX_VALUE);
        g_autofree char *value = tm_fitted(g_tree_node_value(pair), MAX_VALUE);
        int width = tm_text_width(line->str) + tm_text_width(key) + tm_text_width(value) + 3;
        if (g_tree_node_previous(pair) && width + (left > 1 ? (int)strlen(" and 1000 more") : 0) > columns)
            break;
        g_string_append_printf(line, "%s %s=%s", g_tree_node_previous(pair) ? "," : "", key, value);
        left--;
    }
    if (left)
        g_string_append_printf(line, " and %d more", left);
    if (g_tree_nnodes(metadata))
        g_ptr_array_add(lines, g_strdup(line->str));
}

bool tm_print_summary(TmConsole *console, const TmCheckpoint *checkpoint, const GPtrArray *tensors, bool json,
                      GError **error)
{
    g_autoptr(GArray) groups = tm_fold(checkpoint, tensors);
    if (json) {
        print_json(console, groups);
        tm_print_json_end(console, checkpoint, tensors);
        return true;
    }
    Table table = {console, .columns = console->columns ? console->columns : PIPE_COLUMNS};
    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    if (!describe_quantization(checkpoint, tensors, lines, error))
        return false;
    describe_components(checkpoint, tensors, lines);
    describe_metadata(checkpoint, table.columns, lines);
    g_autoptr(GHashTable) types = g_hash_table_new(NULL, NULL);
    int width = 0;
    for (guint i = 0; i < groups->len; i++) {
        g_hash_table_add(types, (char *)type_of(&g_array_index(groups, TmGroup, i)));
        width = MAX(width, (int)strlen(type_of(&g_array_index(groups, TmGroup, i))));
    }
    /* Besides these, a blank line, the total and the prompt. */
    int rows =
        (console->lines ? console->lines : PIPE_LINES) - (int)(lines->len + g_hash_table_size(types) + 3);
    print_groups(table, groups, (guint)MAX(rows, LEAST_ROWS));
    tm_print_totals(console, tensors, width);
    for (guint i = 0; i < lines->len; i++) {
        g_autofree char *line = tm_fitted(lines->pdata[i], table.columns);
        tm_print(console, "%s", line);
    }
    return true;
}
