#include "format/npy/literal.h"

#include <string.h>

enum { MAX_DEPTH = 32 };

static TmLiteral *read_value(const char **at, int depth);

void tm_literal_free(TmLiteral *literal)
{
    g_free(literal->text);
    if (literal->items)
        g_ptr_array_unref(literal->items);
    g_free(literal);
}

static TmLiteral *literal_new(TmLiteralKind kind, uint64_t number)
{
    TmLiteral *literal = g_new0(TmLiteral, 1);
    literal->kind = kind;
    literal->number = number;
    return literal;
}

/* Steps over blanks, comments and continued lines, and returns what follows. */
static char peek(const char **at)
{
    for (;;) {
        *at += strspn(*at, " \t\r\n\f");
        if (**at == '#')
            *at += strcspn(*at, "\r\n");
        else if (**at == '\\' && (*at)[1] == '\n')
            *at += 2;
        else
            return **at;
    }
}

static bool take(const char **at, char c)
{
    if (peek(at) != c)
        return false;
    (*at)++;
    return true;
}

static bool at_string(const char *at)
{
    at += *at && strchr("uUrR", *at);
    return *at == '\'' || *at == '"';
}

/* Reads what follows a backslash. Escapes that no storable header needs are kept as written. */
static void read_escape(const char **at, GString *text)
{
    size_t digits = **at == 'x' ? 2 : **at == 'u' ? 4 : 0;
    if (digits && strspn(*at + 1, "0123456789abcdefABCDEF") >= digits) {
        g_autofree char *hex = g_strndup(*at + 1, digits);
        gunichar c = (gunichar)g_ascii_strtoull(hex, NULL, 16);
        g_string_append_unichar(text, c ? c : 0xFFFD);
        *at += 1 + digits;
    } else if (**at) {
        g_string_append_c(g_string_append_c(text, '\\'), *(*at)++);
    }
}

/* Python joins neighbouring strings. */
static TmLiteral *read_strings(const char **at)
{
    g_autoptr(GString) text = g_string_new(NULL);
    while (peek(at) && at_string(*at)) {
        *at += g_ascii_isalpha(**at);
        size_t quotes = (*at)[1] == **at && (*at)[2] == **at ? 3 : 1;
        const char *opening = *at;
        for (*at += quotes; strncmp(*at, opening, quotes) != 0;) {
            char c = *(*at)++;
            if (c == '\0' || (c == '\n' && quotes == 1))
                return NULL;
            if (c == '\\')
                read_escape(at, text);
            else
                g_string_append_c(text, c);
        }
        *at += quotes;
    }
    TmLiteral *literal = literal_new(TM_LITERAL_STRING, 0);
    literal->text = g_string_free(g_steal_pointer(&text), FALSE);
    return literal;
}

static TmLiteral *read_word(const char **at)
{
    take(at, '+');
    peek(at);
    g_autoptr(GString) word = g_string_new(NULL);
    for (; g_ascii_isalnum(**at) || **at == '_'; (*at)++)
        if (**at != '_' || word->len == 0)
            g_string_append_c(word, **at);
    if (strcmp(word->str, "True") == 0 || strcmp(word->str, "False") == 0)
        return literal_new(TM_LITERAL_BOOL, word->str[0] == 'T');

    /* Python 2 wrote long integers as 6L. */
    if (g_str_has_suffix(word->str, "L"))
        g_string_truncate(word, word->len - 1);
    int prefix = word->str[0] == '0' ? g_ascii_tolower(word->str[1]) : '\0';
    guint base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
    guint64 number = 0;
    if (!g_ascii_string_to_unsigned(word->str + (base == 10 ? 0 : 2), base, 0, G_MAXUINT64, &number, NULL) ||
        (base == 10 && prefix && number))
        return NULL;
    return literal_new(TM_LITERAL_INT, number);
}

static bool read_item(const char **at, TmLiteral *parent, int depth)
{
    TmLiteral *item = read_value(at, depth + 1);
    if (item)
        g_ptr_array_add(parent->items, item);
    return item != NULL;
}

static TmLiteral *read_items(const char **at, TmLiteralKind kind, char closing, int depth)
{
    g_autoptr(TmLiteral) literal = literal_new(kind, 0);
    literal->items = g_ptr_array_new_with_free_func((GDestroyNotify)tm_literal_free);
    bool comma = true;
    while (!take(at, closing)) {
        if (!comma || !read_item(at, literal, depth))
            return NULL;
        if (kind == TM_LITERAL_DICT && !(take(at, ':') && read_item(at, literal, depth)))
            return NULL;
        comma = take(at, ',');
    }
    /* (6) is a number in brackets, not a tuple. */
    if (kind == TM_LITERAL_TUPLE && literal->items->len == 1 && !comma)
        return g_ptr_array_steal_index(literal->items, 0);
    return g_steal_pointer(&literal);
}

static TmLiteral *read_value(const char **at, int depth)
{
    if (depth > MAX_DEPTH)
        return NULL;
    if (take(at, '('))
        return read_items(at, TM_LITERAL_TUPLE, ')', depth);
    if (take(at, '['))
        return read_items(at, TM_LITERAL_LIST, ']', depth);
    if (take(at, '{'))
        return read_items(at, TM_LITERAL_DICT, '}', depth);
    return at_string(*at) ? read_strings(at) : read_word(at);
}

TmLiteral *tm_literal_parse(const char *text, size_t length)
{
    g_autofree char *copy = g_strndup(text, length);
    const char *at = copy;
    g_autoptr(TmLiteral) literal = read_value(&at, 0);
    return literal && !peek(&at) && at == copy + length ? g_steal_pointer(&literal) : NULL;
}
