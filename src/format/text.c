#include "format/text.h"

#include <float.h>
#include <math.h>
#include <string.h>

size_t tm_control_length(const char *text)
{
    const uint8_t *at = (const uint8_t *)text;
    if (at[0] < 0x20 || at[0] == 0x7F)
        return 1;
    return tm_at_nul(text) || (at[0] == 0xC2 && at[1] >= 0x80 && at[1] <= 0x9F) ? 2 : 0;
}

static int byte_rank(const char *at)
{
    if (*at == '\0')
        return -1;
    return tm_at_nul(at) ? 0 : (uint8_t)*at;
}

int tm_compare_bytes(const char *a, const char *b)
{
    while (*a && *a == *b) {
        a++;
        b++;
    }
    return byte_rank(a) - byte_rank(b);
}

/* Compares the numbers at *a and *b, and steps over both. */
static int compare_numbers(const char **a, const char **b)
{
    const char *x = *a;
    const char *y = *b;
    while (*x == '0')
        x++;
    while (*y == '0')
        y++;
    int order = 0;
    for (; g_ascii_isdigit(*x) && g_ascii_isdigit(*y); x++, y++)
        order = order ? order : *x - *y;
    *a = x;
    *b = y;
    if (g_ascii_isdigit(*x))
        return 1;
    return g_ascii_isdigit(*y) ? -1 : order;
}

int tm_compare_natural(const char *a, const char *b)
{
    size_t shared = 0;
    while (a[shared] && a[shared] == b[shared])
        shared++;
    while (shared > 0 && g_ascii_isdigit(a[shared - 1]))
        shared--;

    const char *x = a + shared;
    const char *y = b + shared;
    for (;;) {
        if (g_ascii_isdigit(*x) && g_ascii_isdigit(*y)) {
            int order = compare_numbers(&x, &y);
            if (order)
                return order;
        } else if (*x != *y) {
            return (uint8_t)*x - (uint8_t)*y;
        } else if (*x == '\0') {
            return strcmp(a, b);
        } else {
            x++;
            y++;
        }
    }
}

int tm_compare_natural_indirect(gconstpointer a, gconstpointer b)
{
    return tm_compare_natural(*(const char *const *)a, *(const char *const *)b);
}

bool tm_has_extension(const char *name, const char *extension)
{
    size_t length = strlen(name);
    return length >= strlen(extension) &&
           g_ascii_strcasecmp(name + length - strlen(extension), extension) == 0;
}

bool tm_drives_terminal(gunichar c)
{
    return c < 0x20 || (c >= 0x7F && c <= 0x9F) || (c >= 0x202A && c <= 0x202E) ||
           (c >= 0x2066 && c <= 0x2069);
}

char *tm_printable(const char *text)
{
    GString *out = g_string_new(NULL);
    while (*text) {
        gunichar c = g_utf8_get_char_validated(text, -1);
        if (tm_at_nul(text)) {
            g_string_append(out, "\\x00");
            text += 2;
        } else if (!g_unichar_validate(c) || tm_drives_terminal(c)) {
            g_string_append_printf(out, "\\x%02x", (uint8_t)*text++);
        } else {
            g_string_append_unichar(out, c);
            text = g_utf8_next_char(text);
        }
    }
    return g_string_free(out, FALSE);
}

char *tm_printable_vformat(const char *format, va_list args)
{
    g_autofree char *text = g_strdup_vprintf(format, args);
    return tm_printable(text);
}

void tm_append_line(GString *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *line = tm_printable_vformat(format, args);
    va_end(args);
    g_string_append_c(g_string_append(out, line), '\n');
}

/* Every stat of a tensor formats its shape, and printf would be most of that cost. */
void tm_append_uint(GString *out, uint64_t value)
{
    char digits[20];
    size_t at = sizeof digits;
    do {
        digits[--at] = (char)('0' + value % 10);
        value /= 10;
    } while (value);
    g_string_append_len(out, digits + at, (gssize)(sizeof digits - at));
}

void tm_append_dims(GString *out, const uint64_t *dims, size_t rank, const char *separator)
{
    for (size_t i = 0; i < rank; i++) {
        if (i)
            g_string_append(out, separator);
        tm_append_uint(out, dims[i]);
    }
}

char *tm_list_text(const GPtrArray *texts)
{
    enum { FEW = 8 };
    return tm_list_text_up_to(texts, FEW);
}

char *tm_list_text_up_to(const GPtrArray *texts, guint shown)
{
    GString *out = g_string_new(NULL);
    for (guint i = 0; i < MIN(texts->len, shown); i++)
        g_string_append_printf(out, "%s%.200s", i ? ", " : "", (char *)texts->pdata[i]);
    if (texts->len > shown)
        g_string_append_printf(out, " and %u more", texts->len - shown);
    return g_string_free(out, FALSE);
}

char *tm_shape_text(const uint64_t *dims, size_t rank)
{
    GString *out = g_string_new("[");
    tm_append_dims(out, dims, rank, ", ");
    return g_string_free(g_string_append_c(out, ']'), FALSE);
}

bool tm_path_stays_inside(const char *path)
{
    g_autofree char *framed = g_strconcat("/", path, "/", NULL);
    return *path && *path != '/' && !strstr(framed, "/../") && !strstr(path, TM_NUL);
}

bool tm_append_text(GString *out, const char *bytes, size_t size)
{
    bool valid = true;
    for (const char *end = bytes + size, *stop = NULL; bytes < end; bytes = stop + (stop < end)) {
        bool all = g_utf8_validate_len(bytes, (gsize)(end - bytes), &stop);
        g_string_append_len(out, bytes, stop - bytes);
        if (!all)
            g_string_append(out, *stop ? "\uFFFD" : TM_NUL);
        valid &= all || !*stop;
    }
    return valid;
}

void tm_append_real(GString *out, double value, bool single)
{
    if (!isfinite(value)) {
        g_string_append(out, isnan(value) ? "NaN" : &"-Infinity"[value > 0]);
        return;
    }
    char text[G_ASCII_DTOSTR_BUF_SIZE];
    for (int digits = single ? FLT_DIG : DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        char format[sizeof "%.17g"];
        g_snprintf(format, sizeof format, "%%.%dg", digits);
        double again = g_ascii_strtod(g_ascii_formatd(text, sizeof text, format, value), NULL);
        if ((single ? (float)again : again) == value)
            break;
    }
    g_string_append(g_string_append(out, text), strpbrk(text, ".e") ? "" : ".0");
}

static int width_at(const char *text)
{
    return g_unichar_iswide(g_utf8_get_char(text)) + !g_unichar_iszerowidth(g_utf8_get_char(text));
}

int tm_text_width(const char *text)
{
    int width = 0;
    for (; *text && width < G_MAXINT / 2; text = g_utf8_next_char(text))
        width += width_at(text);
    return width;
}

char *tm_fitted(const char *text, int width)
{
    g_autofree char *whole = tm_printable(text);
    if (tm_text_width(whole) <= width)
        return g_steal_pointer(&whole);
    const char *head = whole;
    const char *tail = whole + strlen(whole);
    int left = MAX(width - 1, 0);
    for (int room = left / 2; (room -= width_at(head)) >= 0; head = g_utf8_next_char(head))
        left -= width_at(head);
    while (tail > head && (left -= width_at(g_utf8_prev_char(tail))) >= 0)
        tail = g_utf8_prev_char(tail);
    return g_strdup_printf("%.*s…%s", (int)(head - whole), whole, tail);
}
