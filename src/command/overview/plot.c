#include "command/overview/draw.h"
#include "format/text.h"

#include <string.h>

/* In pixels. A letter of the monospaced font is LETTER wide at most. */
enum { MARGIN = 16, LINE = 16, CELL = 34, LETTER = 7, SWATCH = 44, MAX_NAME = 80, MAX_TITLE = 120 };

static const char *const levels[TM_LEVELS] = {"#fff3c4", "#fedd8b", "#febb57", "#fd9440",
                                              "#f9622f", "#e3291f", "#b90a26", "#780426"};
static const char *const fates[TM_FATES] = {[TM_UNCHANGED] = "#eceff1",
                                            [TM_ADDED] = "#9fdca8",
                                            [TM_REMOVED] = "#a9b4bb",
                                            [TM_RESHAPED] = "#a6cdf5",
                                            [TM_NONFINITE] = "#e79bf0"};

typedef struct {
    GString *body;
    const TmMap *map;
    int y;
    int right;
} Canvas;

/* XML has no place for these two, not even escaped. */
static char *as_text(const char *name, int most, int *width)
{
    g_autofree char *fitted = tm_fitted(name, most);
    g_autoptr(GString) text = g_string_new(fitted);
    g_string_replace(text, "\xEF\xBF\xBE", "\uFFFD", 0);
    g_string_replace(text, "\xEF\xBF\xBF", "\uFFFD", 0);
    *width = tm_text_width(fitted) * LETTER;
    return g_markup_escape_text(text->str, -1);
}

/* `y` is the top of its line. Gives its right end. */
static int put_text(Canvas *canvas, int x, int y, const char *name, const char *attributes)
{
    int width = 0;
    g_autofree char *text = as_text(name, MAX_TITLE, &width);
    g_string_append_printf(canvas->body, "<text x=\"%d\" y=\"%d\"%s>%s</text>\n", x, y + LINE - 4, attributes,
                           text);
    canvas->right = MAX(canvas->right, x + width);
    return x + width;
}

static void put_box(Canvas *canvas, int x, int width, const char *colour, const char *hint)
{
    g_string_append_printf(
        canvas->body,
        "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"%s\"><title>%s</title></rect>\n", x,
        canvas->y, width - 1, LINE - 1, colour, hint);
    canvas->right = MAX(canvas->right, x + width);
}

static void put_cell(Canvas *canvas, int x, TmCell cell)
{
    char number[G_ASCII_DTOSTR_BUF_SIZE];
    if (cell.fate == TM_CHANGED) {
        put_box(canvas, x, CELL, levels[tm_map_level(canvas->map, cell.error)],
                g_ascii_formatd(number, sizeof number, "%.3g", cell.error));
    } else if (cell.fate != TM_NO_TENSOR) {
        put_box(canvas, x, CELL, fates[cell.fate], tm_fate_word(cell.fate));
        put_text(canvas, x + CELL / 2, canvas->y, tm_fate_sign(cell.fate), " text-anchor=\"middle\"");
    }
}

/* They rise at 45 degrees. */
static void put_columns(Canvas *canvas, const GPtrArray *columns, int left)
{
    int height = 0;
    for (int round = 0; round < 2; round++) {
        for (guint i = 0; i < columns->len; i++) {
            int width = 0;
            int x = left + (int)i * CELL + CELL / 2;
            g_autofree char *text = as_text(columns->pdata[i], MAX_NAME, &width);
            height = MAX(height, width * 5 / 7 + LETTER);
            canvas->right = MAX(canvas->right, x + width * 5 / 7);
            if (round)
                g_string_append_printf(canvas->body,
                                       "<text transform=\"translate(%d %d) rotate(-45)\">%s</text>\n", x,
                                       canvas->y - 4, text);
        }
        canvas->y += round ? 0 : height;
    }
}

static void put_grid(Canvas *canvas, const TmGrid *grid)
{
    int left = MARGIN;
    for (guint row = 0; grid->title && row < grid->rows->len; row++)
        left = MAX(left, MARGIN + LETTER * (1 + (int)MIN(strlen(grid->rows->pdata[row]), MAX_TITLE)));
    if (grid->title) {
        put_text(canvas, MARGIN, canvas->y, grid->title, " font-weight=\"bold\"");
        canvas->y += LINE;
        put_columns(canvas, grid->columns, left);
    }
    for (guint row = 0; row < grid->rows->len; row++, canvas->y += LINE) {
        put_text(canvas, grid->title ? left - LETTER : left + CELL + LETTER, canvas->y,
                 grid->rows->pdata[row], grid->title ? " text-anchor=\"end\"" : "");
        for (guint column = 0; column < grid->columns->len; column++)
            put_cell(canvas, left + (int)column * CELL,
                     grid->cells[(gsize)row * grid->columns->len + column]);
    }
    canvas->y += LINE;
}

static void put_legend(Canvas *canvas)
{
    const TmMap *map = canvas->map;
    if (map->counts[TM_CHANGED]) {
        for (int level = 0; level < TM_LEVELS; level++)
            put_box(canvas, MARGIN + level * SWATCH, SWATCH, levels[level], "");
        put_text(canvas, MARGIN + TM_LEVELS * SWATCH + LETTER, canvas->y, "relative error", "");
        for (int level = 0; level <= TM_LEVELS; level += 2) {
            char number[G_ASCII_DTOSTR_BUF_SIZE];
            put_text(canvas, MARGIN + level * SWATCH, canvas->y + LINE,
                     g_ascii_formatd(number, sizeof number, "%.2g", tm_map_bound(map, level)),
                     level ? " text-anchor=\"middle\"" : "");
        }
        canvas->y += 2 * LINE + LETTER;
    }
    int x = MARGIN;
    for (TmFate fate = TM_UNCHANGED; fate < TM_FATES; fate++) {
        if (fate == TM_CHANGED || !map->counts[fate])
            continue;
        put_cell(canvas, x, (TmCell){.fate = fate});
        x = put_text(canvas, x + CELL + LETTER, canvas->y, tm_fate_word(fate), "") + MARGIN;
    }
    canvas->y += x > MARGIN ? LINE : 0;
}

GString *tm_map_plot(const TmMap *map, const char *title)
{
    Canvas canvas = {g_string_new(NULL), map, MARGIN, 0};
    g_autofree char *tally = tm_map_tally(map);
    put_text(&canvas, MARGIN, canvas.y, title, " font-weight=\"bold\"");
    put_text(&canvas, MARGIN, canvas.y + LINE, tally, "");
    canvas.y += 3 * LINE;
    for (guint i = 0; i < map->grids->len; i++)
        put_grid(&canvas, map->grids->pdata[i]);
    put_legend(&canvas);
    int width = canvas.right + MARGIN;
    int height = canvas.y + MARGIN;
    g_autofree char *start = g_strdup_printf(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
        "font-family=\"monospace\" "
        "font-size=\"11\" fill=\"#222\">\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
        width, height, width, height);
    return g_string_append(g_string_prepend(canvas.body, start), "</svg>\n");
}
