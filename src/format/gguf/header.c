#include "format/gguf/header.h"

#include "format/cursor.h"
#include "format/json.h"
#include "format/metadata.h"
#include "format/tensor.h"
#include "format/text.h"

#include <inttypes.h>

enum {
    MAX_COUNT = 100000,
    MAX_STRING = 16 << 20,
    MAX_TEXT = 64 << 20,
    MAX_DEPTH = 8,
    MAX_RANK = 64,
    USUAL_ALIGNMENT = 32
};

typedef enum { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64, VALUE_TYPES } ValueType;

static const uint8_t widths[VALUE_TYPES] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

typedef struct {
    TmCursor cursor;
    GString *scratch;
    size_t text; /* of the metadata so far */
    GError **error;
} Parser;

static bool check_end(const Parser *parser)
{
    return !parser->cursor.ran_out ||
           tm_fail(parser->error, ENODATA,
                   "truncated inside the GGUF header, where --salvage finds nothing; download it again");
}

/* `valid` may be NULL. */
static bool append_string(Parser *parser, GString *out, bool *valid)
{
    uint64_t length = tm_take(&parser->cursor, 8);
    if (length > MAX_STRING)
        return tm_fail(parser->error, EFBIG, "a GGUF string is over the limit of 16 MiB");
    const char *bytes = tm_take_bytes(&parser->cursor, length);
    bool is_text = !bytes || tm_append_text(out, bytes, length);
    if (valid)
        *valid = is_text;
    return check_end(parser);
}

static void append_number(Parser *parser, ValueType type, GString *out)
{
    if (type == I8 || type == I16 || type == I32 || type == I64) {
        int64_t value = tm_take_signed(&parser->cursor, widths[type]);
        tm_append_uint(g_string_append(out, value < 0 ? "-" : ""),
                       value < 0 ? -(uint64_t)value : (uint64_t)value);
        return;
    }
    union {
        uint64_t bits;
        float single;
        double real;
    } value = {tm_take(&parser->cursor, widths[type])};
    if (type == F32 || type == F64)
        tm_append_real(out, type == F32 ? value.single : value.real, type == F32);
    else if (type == BOOL)
        g_string_append(out, value.bits ? "true" : "false");
    else
        tm_append_uint(out, value.bits);
}

/* As JSON, but for a string that stands alone. */
static bool append_value(Parser *parser, uint64_t type, int depth, GString *out)
{
    if (type >= VALUE_TYPES)
        return tm_fail(parser->error, EINVAL, "a GGUF value has the unknown type %" PRIu64, type);
    if (type == STRING) {
        if (!append_string(parser, depth ? g_string_truncate(parser->scratch, 0) : out, NULL))
            return false;
        if (depth)
            tm_json_quote(out, parser->scratch->str);
    } else if (type != ARRAY) {
        append_number(parser, (ValueType)type, out);
    } else {
        uint64_t inner = tm_take(&parser->cursor, 4);
        uint64_t count = tm_take(&parser->cursor, 8);
        if (depth == MAX_DEPTH || count > MAX_STRING / 4)
            return tm_fail(parser->error, EFBIG,
                           "a GGUF array is over the limit of 4,194,304 items or 8 levels");
        g_string_append_c(out, '[');
        for (uint64_t i = 0; i < count; i++)
            if (!append_value(parser, inner, depth + 1, g_string_append(out, i ? "," : "")))
                return false;
        g_string_append_c(out, ']');
    }
    return check_end(parser) &&
           (parser->text + out->len <= MAX_TEXT ||
            tm_fail(parser->error, EFBIG, "the GGUF metadata is over the limit of 64 MiB as text"));
}

static bool read_key(Parser *parser, TmGguf *gguf)
{
    g_autoptr(GString) key = g_string_new(NULL);
    g_autoptr(GString) value = g_string_new(NULL);
    if (!append_string(parser, key, NULL))
        return false;
    parser->text += key->len;
    if (!append_value(parser, tm_take(&parser->cursor, 4), 0, value))
        return false;
    parser->text += value->len;
    if (strcmp(key->str, "split.count") == 0)
        gguf->parts = (unsigned)MIN(g_ascii_strtoull(value->str, NULL, 10), UINT_MAX);
    else if (strcmp(key->str, "split.no") != 0 && strcmp(key->str, "split.tensors.count") != 0)
        g_tree_replace(gguf->metadata, g_strdup(key->str), g_strdup(value->str));
    return true;
}

static bool read_tensor(Parser *parser, TmGguf *gguf)
{
    GString *name = g_string_truncate(parser->scratch, 0);
    bool valid = false;
    if (!append_string(parser, name, &valid))
        return false;
    uint64_t shape[MAX_RANK] = {0};
    TmGgufTensor tensor = {.rank = (uint32_t)tm_take(&parser->cursor, 4)};
    if (!valid || tensor.rank > MAX_RANK)
        return tm_fail(parser->error, EINVAL, "tensor '%.200s': %s", name->str,
                       valid ? "its rank is over the limit of 64" : "its name is not UTF-8");
    for (uint32_t axis = tensor.rank; axis-- > 0;)
        shape[axis] = tm_take(&parser->cursor, 8);
    tensor.type = (uint32_t)tm_take(&parser->cursor, 4);
    tensor.offset = tm_take(&parser->cursor, 8);
    if (tensor.offset >= TM_MAX_BYTES)
        return tm_fail(parser->error, EINVAL, "tensor '%.200s': its offset overflows the size of any file",
                       name->str);
    tensor.name = tm_arena_copy(&gguf->arena, name->str, name->len + 1);
    tensor.shape = tm_arena_copy(&gguf->arena, shape, tensor.rank * sizeof *shape);
    g_array_append_val(gguf->tensors, tensor);
    return check_end(parser);
}

static int by_offset(gconstpointer a, gconstpointer b)
{
    const TmGgufTensor *x = a;
    const TmGgufTensor *y = b;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

static bool place_tensors(TmGguf *gguf, uint64_t end, GError **error)
{
    const char *given = g_tree_lookup(gguf->metadata, "general.alignment");
    guint64 alignment = USUAL_ALIGNMENT;
    if (given && (!g_ascii_string_to_unsigned(given, 10, 1, UINT32_MAX, &alignment, NULL) ||
                  (alignment & (alignment - 1))))
        return tm_fail(error, EINVAL, "general.alignment is no power of two");
    for (guint i = 0; i < gguf->tensors->len; i++)
        g_array_index(gguf->tensors, TmGgufTensor, i).offset += (end + alignment - 1) & ~(alignment - 1);
    g_array_sort(gguf->tensors, by_offset);
    return true;
}

bool tm_gguf_parse(const char *text, size_t size, TmGguf *gguf, GError **error)
{
    tm_gguf_clear(gguf);
    gguf->tensors = g_array_new(FALSE, FALSE, sizeof(TmGgufTensor));
    gguf->metadata = tm_metadata_new();
    g_autoptr(GString) scratch = g_string_new(NULL);
    Parser parser = {{text, size, .at = 0}, scratch, 0, error};
    tm_take_bytes(&parser.cursor, strlen(TM_GGUF_MAGIC));
    uint64_t version = tm_take(&parser.cursor, 4);
    if (version >> 24 && version << 40 == 0)
        return tm_fail(error, EINVAL,
                       "the GGUF file is big-endian; convert it with gguf-py's gguf-convert-endian");
    if (!parser.cursor.ran_out && version != 2 && version != 3)
        return tm_fail(error, EINVAL, "it is GGUF version %" PRIu64 ", and tensormount reads 2 and 3",
                       version);
    uint64_t tensors = tm_take(&parser.cursor, 8);
    uint64_t keys = tm_take(&parser.cursor, 8);
    if (tensors > MAX_COUNT || keys > MAX_COUNT)
        return tm_fail(error, EFBIG, "the GGUF file is over the limit of 100,000 %s",
                       keys > MAX_COUNT ? "keys" : "tensors");
    for (uint64_t i = 0; i < keys + tensors; i++)
        if (!(i < keys ? read_key : read_tensor)(&parser, gguf))
            return false;
    return check_end(&parser) && place_tensors(gguf, parser.cursor.at, error);
}

void tm_gguf_clear(TmGguf *gguf)
{
    g_clear_pointer(&gguf->tensors, g_array_unref);
    g_clear_pointer(&gguf->metadata, g_tree_unref);
    tm_arena_clear(&gguf->arena);
    gguf->parts = 0;
}
