#include "format/torch/abridge.h"

#include "format/cursor.h"
#include "format/torch/bytes.h"

enum { BLOCK = 16384, LOOK = 2048, LONG_BYTES = 1024 };

typedef struct {
    TmPickleFile file;
    char block[BLOCK];
    uint64_t start;
    size_t size;
} Window;

/* What follows `at`: LOOK bytes or more, unless the file ends. */
static bool look(Window *window, uint64_t at, TmCursor *cursor, GError **error)
{
    if (MIN(at + LOOK, window->file.size) > window->start + window->size) {
        window->start = at;
        window->size = MIN(window->file.size - at, BLOCK);
        if (!window->file.read(window->file.data, window->block, window->size, at, error))
            return false;
    }
    *cursor = (TmCursor){window->block + (at - window->start), window->start + window->size - at, .at = 0};
    return true;
}

static bool is_one_of(const char *opcodes, char opcode)
{
    return opcode && strchr(opcodes, opcode);
}

/* Steps over an opcode and its argument, or else the length of that, which it gives. */
static uint64_t step(TmCursor *cursor)
{
    static const struct {
        const char *opcodes;
        unsigned width;
        bool is_length;
    } arguments[] = {{"Khq\x80", 1, false},    {"M", 2, false},         {"Jjr", 4, false},
                     {"G\x95", 8, false},      {"CU\x8A\x8C", 1, true}, {"BTX\x8B", 4, true},
                     {"\x8D\x8E\x96", 8, true}};
    char opcode = (char)tm_take(cursor, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(arguments); i++)
        if (is_one_of(arguments[i].opcodes, opcode))
            return tm_take(cursor, arguments[i].width) * arguments[i].is_length;
    for (int lines = opcode == 'c' ? 2 : is_one_of("IL", opcode); lines > 0 && !cursor->ran_out;)
        lines -= tm_take(cursor, 1) == '\n';
    return 0;
}

static void append_counted(GString *text, char opcode, const void *bytes, uint32_t size, size_t width)
{
    g_string_append_c(text, opcode);
    g_string_append_len(text, (const char *)&size, (gssize)width);
    g_string_append_len(text, bytes, size);
}

static void append_far(GString *text, uint64_t offset, uint64_t size, const char *start)
{
    g_string_append_c(text, '(');
    append_counted(text, 'X', TM_FAR, strlen(TM_FAR), 4);
    append_counted(text, '\x8A', &offset, sizeof offset, 1);
    append_counted(text, '\x8A', &size, sizeof size, 1);
    append_counted(text, 'B', start, TM_FAR_START, 4);
    g_string_append(text, "tQ");
}

static bool append_plainly(GString *text, Window *window, uint64_t at, uint64_t end, GError **error)
{
    for (TmCursor cursor; at < end && text->len <= TM_MAX_PICKLE; at += cursor.size) {
        if (!look(window, at, &cursor, error))
            return false;
        g_string_append_len(text, cursor.data, (gssize)MIN(cursor.size, end - at));
    }
    return text->len <= TM_MAX_PICKLE ||
           tm_fail(error, EFBIG,
                   "the pickle is over the limit of 64 MiB, in which its values count only with protocol 2");
}

GBytes *tm_pickle_abridge(TmPickleFile file, uint64_t *end, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    Window window = {.file = file};
    *end = 0;
    for (char opcode = 0; opcode != '.' && *end < file.size;) {
        TmCursor cursor;
        if (!look(&window, *end, &cursor, error))
            return NULL;
        opcode = cursor.data[0];
        uint64_t length = step(&cursor);
        uint64_t start = *end + cursor.at;
        if (cursor.ran_out || length > file.size - start)
            break;
        if (length >= LONG_BYTES && is_one_of("B\x8E\x96", opcode))
            append_far(text, start, length, cursor.data + cursor.at);
        else if (!append_plainly(text, &window, *end, start + length, error))
            return NULL;
        *end = start + length;
    }
    return g_string_free_to_bytes(g_steal_pointer(&text));
}
