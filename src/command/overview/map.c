#include "command/overview/map.h"

#include "command/overview/fold.h"
#include "format/text.h"

#include <math.h>
#include <string.h>

/* Smaller errors than this share of the largest have the lowest level, so that one stray does not flatten
 * all. */
#define DEPTH 1e-3

enum { MAX_CELLS = 4000000 };

typedef struct {
    TmGrid *grid;
    GHashTable *rows; /* from labels to their indexes, once they are sorted */
    GHashTable *columns;
} Making;

typedef struct {
    Making *making;
    const char *row;
    const char *column;
} Place;

static void grid_free(gpointer data)
{
    TmGrid *grid = data;
    g_free(grid->title);
    g_ptr_array_unref(grid->rows);
    g_ptr_array_unref(grid->columns);
    g_free(grid->cells);
    g_free(grid);
}

static void making_free(gpointer data)
{
    g_hash_table_unref(((Making *)data)->rows);
    g_hash_table_unref(((Making *)data)->columns);
    g_free(data);
}

static bool is_apart(const char *name, const char *digits, size_t length)
{
    return (digits == name || strchr("./", digits[-1])) && strchr("./", digits[length]);
}

/* A layer ends at the first number that is a part of the name by itself, or else at the first that ends a
 * part. NULL if there is none. */
static const char *end_of_layer(const char *name)
{
    const char *joined = NULL;
    size_t length = 0;
    for (const char *digits = name; *(digits = tm_next_number(digits, &length)); digits += length) {
        if (is_apart(name, digits, length))
            return digits + length;
        if (!joined && strchr(".", digits[length]))
            joined = digits + length;
    }
    return joined;
}

/* Appends the text up to `end` with a star for each number. `numbers` gets them, or is NULL if only those go
 * that stand by themselves. */
static void append_starred(GString *out, const char *name, const char *text, const char *end,
                           GString *numbers)
{
    for (size_t length = 0; text < end; text += length) {
        const char *digits = MIN(tm_next_number(text, &length), end);
        length = digits < end ? length : 0;
        bool starred = length && (is_apart(name, digits, length) || (numbers && digits[length] != '/'));
        g_string_append_len(out, text, digits - text + (starred ? 0 : (ptrdiff_t)length));
        g_string_append(out, starred ? "*" : "");
        if (starred && numbers)
            g_string_append_len(g_string_append(numbers, numbers->len ? "." : ""), digits, (gssize)length);
        text = digits;
    }
}

static const char *label_in(GHashTable *known, GPtrArray *labels, const char *label)
{
    gpointer own = NULL;
    if (!g_hash_table_lookup_extended(known, label, &own, NULL)) {
        g_ptr_array_add(labels, own = g_strdup(label));
        g_hash_table_add(known, own);
    }
    return own;
}

static Place place_of(TmMap *map, GHashTable *makings, const char *name)
{
    const char *end = end_of_layer(name);
    g_autoptr(GString) title = g_string_new(NULL);
    g_autoptr(GString) row = g_string_new(end ? "" : name);
    g_autoptr(GString) column = g_string_new(NULL);
    if (end) {
        append_starred(title, name, name, end, row);
        append_starred(column, name, end + (*end != '\0'), end + strlen(end), NULL);
    }
    Making *making = g_hash_table_lookup(makings, title->str);
    if (!making) {
        TmGrid *grid = g_new(TmGrid, 1);
        *grid = (TmGrid){end ? g_strdup(title->str) : NULL, g_ptr_array_new_with_free_func(g_free),
                         g_ptr_array_new_with_free_func(g_free), NULL};
        g_ptr_array_insert(map->grids, end ? -1 : 0, grid);
        making = g_memdup2(&(Making){grid, g_hash_table_new(g_str_hash, g_str_equal),
                                     g_hash_table_new(g_str_hash, g_str_equal)},
                           sizeof *making);
        g_hash_table_insert(makings, g_strdup(title->str), making);
    }
    return (Place){making, label_in(making->rows, making->grid->rows, row->str),
                   label_in(making->columns, making->grid->columns, column->str)};
}

static void number_labels(GHashTable *known, GPtrArray *labels)
{
    g_ptr_array_sort(labels, tm_compare_natural_indirect);
    for (guint i = 0; i < labels->len; i++)
        g_hash_table_insert(known, labels->pdata[i], GUINT_TO_POINTER(i));
}

TmMap *tm_map_new(GPtrArray *names, GError **error)
{
    g_autoptr(TmMap) map = g_new(TmMap, 1);
    *map = (TmMap){g_ptr_array_new_with_free_func(grid_free),
                   .cells = g_hash_table_new(g_str_hash, g_str_equal)};
    g_autoptr(GHashTable) makings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, making_free);
    g_autofree Place *places = g_new(Place, names->len + 1);
    g_ptr_array_sort(names, tm_compare_natural_indirect);
    for (guint i = 0; i < names->len; i++)
        places[i] = place_of(map, makings, names->pdata[i]);
    uint64_t cells = 0;
    for (guint i = 0; i < names->len; i++) {
        const Making *making = places[i].making;
        TmGrid *grid = making->grid;
        if (!grid->cells) {
            if ((cells += (uint64_t)grid->rows->len * grid->columns->len) > MAX_CELLS) {
                tm_set_error(error, EFBIG,
                             "the map is over the limit of 4,000,000 cells; choose tensors with a GLOB");
                return NULL;
            }
            number_labels(making->rows, grid->rows);
            number_labels(making->columns, grid->columns);
            grid->cells = g_new0(TmCell, (gsize)grid->rows->len * grid->columns->len);
        }
        gsize row = GPOINTER_TO_SIZE(g_hash_table_lookup(making->rows, places[i].row));
        gsize column = GPOINTER_TO_SIZE(g_hash_table_lookup(making->columns, places[i].column));
        g_hash_table_insert(map->cells, names->pdata[i], grid->cells + row * grid->columns->len + column);
    }
    return g_steal_pointer(&map);
}

void tm_map_free(TmMap *map)
{
    g_hash_table_unref(map->cells);
    g_ptr_array_unref(map->grids);
    g_free(map);
}

void tm_map_mark(TmMap *map, const char *name, TmCell cell)
{
    TmCell *own = g_hash_table_lookup(map->cells, name);
    *own = (TmCell){MAX(own->fate, cell.fate), fmax(own->error, cell.error)};
    map->counts[cell.fate]++;
    if (cell.error > 0 && isfinite(cell.error)) {
        map->least = map->least > 0 ? fmin(map->least, cell.error) : cell.error;
        map->most = fmax(map->most, cell.error);
    }
}

double tm_map_bound(const TmMap *map, int level)
{
    double least = CLAMP(map->least, map->most * DEPTH, map->most / 2);
    return map->most > 0 ? least * pow(map->most / least, (double)level / TM_LEVELS) : 0;
}

int tm_map_level(const TmMap *map, double error)
{
    int level = 0;
    while (level + 1 < TM_LEVELS && error > tm_map_bound(map, level + 1))
        level++;
    return level;
}

static const char *const fates[TM_FATES][2] = {
    {" ", ""},        {"·", "unchanged"}, {NULL, "changed"},   {"+", "added"},
    {"-", "removed"}, {"#", "reshaped"},  {"!", "not finite"},
};

const char *tm_fate_sign(TmFate fate)
{
    return fates[fate][0];
}

const char *tm_fate_word(TmFate fate)
{
    return fates[fate][1];
}

char *tm_map_tally(const TmMap *map)
{
    GString *tally = g_string_new("tensors:");
    for (TmFate fate = TM_UNCHANGED; fate < TM_FATES; fate++)
        if (map->counts[fate])
            g_string_append_printf(tally, "%s %u %s", g_str_has_suffix(tally->str, ":") ? "" : ",",
                                   map->counts[fate], tm_fate_word(fate));
    return g_string_free(g_string_append(tally, map->grids->len ? "" : " none"), FALSE);
}
