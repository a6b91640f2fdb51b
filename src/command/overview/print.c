/* The height of a block is its error, so colour only helps. */
#include "command/overview/draw.h"
#include "format/text.h"

#include <string.h>

enum { CELL = 3, PIPE_COLUMNS = 120, MAX_LABEL = 16, LEAST_NAME = 24, LOWEST_BLOCK = 0x2581 };

typedef struct {
    TmConsole *console;
    const TmMap *map;
    int columns;
} Screen;

static void append_level(const Screen *screen, GString *out, TmFate fate, int level)
{
    static const int levels[TM_LEVELS] = {61, 67, 37, 35, 106, 178, 208, 196};
    static const int fates[TM_FATES] = {
        [TM_UNCHANGED] = 244, [TM_ADDED] = 34, [TM_REMOVED] = 160, [TM_RESHAPED] = 33, [TM_NONFINITE] = 201};
    bool coloured = screen->console->colour && fate != TM_NO_TENSOR;
    if (coloured)
        g_string_append_printf(out, "\033[38;5;%dm", fate == TM_CHANGED ? levels[level] : fates[fate]);
    for (int i = 1; i < CELL; i++) {
        if (fate == TM_CHANGED)
            g_string_append_unichar(out, LOWEST_BLOCK + (gunichar)level);
        else
            g_string_append(out, tm_fate_sign(fate));
    }
    g_string_append(out, coloured ? "\033[0m " : " ");
}

static char *cells_text(const Screen *screen, const TmCell *cells, guint count)
{
    GString *out = g_string_new(NULL);
    for (guint i = 0; i < count; i++)
        append_level(screen, out, cells[i].fate, tm_map_level(screen->map, cells[i].error));
    return g_string_free(out, FALSE);
}

/* All names in it have been through tm_fitted. */
static void print_line(const Screen *screen, GString *line)
{
    tm_print_raw(screen->console, g_strchomp(line->str));
    tm_print_raw(screen->console, "\n");
    g_string_truncate(line, 0);
}

static void print_loose(const Screen *screen, const TmGrid *grid)
{
    g_autoptr(GString) line = g_string_new(NULL);
    for (guint row = 0; row < grid->rows->len; row++) {
        g_autofree char *cell = cells_text(screen, &grid->cells[row], 1);
        g_autofree char *name = tm_fitted(grid->rows->pdata[row], screen->columns - CELL);
        print_line(screen, g_string_append(g_string_append(line, cell), name));
    }
}

/* Rows that look alike are one. Gives labels and cells in turn. */
static GPtrArray *fold_rows(const Screen *screen, const TmGrid *grid, guint first, guint count)
{
    GPtrArray *folded = g_ptr_array_new_with_free_func(g_free);
    for (guint row = 0, start = 0; row < grid->rows->len; row++) {
        g_autofree char *cells =
            cells_text(screen, grid->cells + (gsize)row * grid->columns->len + first, count);
        const char *label = grid->rows->pdata[row];
        if (folded->len && strcmp(folded->pdata[folded->len - 1], cells) == 0) {
            g_free(folded->pdata[folded->len - 2]);
            folded->pdata[folded->len - 2] = g_strconcat(grid->rows->pdata[start], "..", label, NULL);
            continue;
        }
        start = row;
        g_ptr_array_add(folded, g_strdup(label));
        g_ptr_array_add(folded, g_steal_pointer(&cells));
    }
    return folded;
}

static void print_band(const Screen *screen, const TmGrid *grid, guint first, guint count)
{
    g_autoptr(GPtrArray) rows = fold_rows(screen, grid, first, count);
    g_autoptr(GString) line = g_string_new(NULL);
    int margin = 0;
    for (guint i = 0; i < rows->len; i += 2)
        margin = MAX(margin, (int)MIN(strlen(rows->pdata[i]), MAX_LABEL));
    for (guint column = 0; column < count && (count > 1 || *(char *)grid->columns->pdata[first]); column++) {
        g_string_printf(line, "%*s ", margin, "");
        for (guint before = 0; before < column; before++)
            g_string_append(line, "│  ");
        g_autofree char *name =
            tm_fitted(grid->columns->pdata[first + column], screen->columns - tm_text_width(line->str));
        print_line(screen, g_string_append(line, name));
    }
    for (guint i = 0; i < rows->len; i += 2) {
        g_autofree char *label = tm_fitted(rows->pdata[i], margin);
        g_string_printf(line, "%*s%s %s", margin - tm_text_width(label), "", label,
                        (char *)rows->pdata[i + 1]);
        print_line(screen, line);
    }
}

static void print_grid(const Screen *screen, const TmGrid *grid)
{
    g_autofree char *title = tm_fitted(grid->title, screen->columns);
    tm_print(screen->console, "%s", title);
    int margin = (int)MIN(2 * strlen(grid->rows->pdata[grid->rows->len - 1]) + 3, MAX_LABEL + 1);
    guint most = (guint)MAX((screen->columns - margin - LEAST_NAME) / CELL + 1, 1);
    guint bands = (grid->columns->len + most - 1) / most;
    guint each = (grid->columns->len + bands - 1) / bands;
    for (guint first = 0; first < grid->columns->len; first += each)
        print_band(screen, grid, first, MIN(grid->columns->len - first, each));
}

static void print_legend(const Screen *screen)
{
    const TmMap *map = screen->map;
    g_autoptr(GString) line = g_string_new(NULL);
    for (int level = 0; map->counts[TM_CHANGED] && level < TM_LEVELS; level++)
        append_level(screen, line, TM_CHANGED, level);
    if (line->len) {
        g_string_append_printf(line, "%srelative error, %.2g to %.2g", screen->columns < 64 ? "\n" : "",
                               tm_map_bound(map, 0), tm_map_bound(map, TM_LEVELS));
        print_line(screen, line);
    }
    for (TmFate fate = TM_UNCHANGED; fate < TM_FATES; fate++) {
        if (fate == TM_CHANGED || !map->counts[fate])
            continue;
        append_level(screen, line, fate, 0);
        print_line(screen, g_string_append(line, tm_fate_word(fate)));
    }
}

void tm_map_print(TmConsole *console, const TmMap *map)
{
    const Screen screen = {console, map, console->columns ? console->columns : PIPE_COLUMNS};
    for (guint i = 0; i < map->grids->len; i++) {
        const TmGrid *grid = map->grids->pdata[i];
        (grid->title ? print_grid : print_loose)(&screen, grid);
        tm_print_raw(console, "\n");
    }
    print_legend(&screen);
}
