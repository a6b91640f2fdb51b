#include "format/torch/walk.h"

#include "format/cursor.h"
#include "format/glob/match.h"
#include "format/numbers/convert.h"
#include "format/text.h"
#include "format/torch/bytes.h"

#include <inttypes.h>

enum {
    MAX_DEPTH = 200,
    /* A value counts once for each way that leads to it. */
    MAX_VISITS = 10000000,
    MAX_NAMES = 64 << 20, /* bytes, of names and shapes */
    MAX_NAME = 4096,
    MAX_TENSORS = 500000,
    MAX_KEYS = 100000,
    MAX_METADATA = 16 << 20,
    MAX_LONG = 64,
};

/* The marks of a value. */
enum { OPEN = 1, BARREN = 2, SEARCHED = 4 };

typedef enum {
    SHOW_ALL,
    SHOW_TENSORS, /* within TorchScript, whose numbers are settings of its code */
    SHOW_NOTHING, /* what a module keeps out of its state_dict, where quantized ones have their weights */
} Mode;

typedef struct {
    TmListing *listing;
    TmTorchSink *sink;
    void *data;
    GError **error;
    GString *path;
    bool named;   /* the path has a part, which may be empty */
    bool garbled; /* a part is not UTF-8 */
    Mode mode;
    unsigned depth;
    uint64_t visits;
    uint64_t tensors;
    uint64_t name_bytes;
    uint64_t metadata_bytes;
    uint64_t dropped;
} Walk;

static bool visit(Walk *walk, TmValue *value);

static bool spend(Walk *walk, uint64_t visits)
{
    walk->visits += visits;
    return walk->visits <= MAX_VISITS ||
           tm_fail(walk->error, EFBIG,
                   "the pickle's shared references expand past the limit of 10,000,000 values");
}

static void append_long(GString *out, const TmValue *value)
{
    uint8_t digits[MAX_LONG];
    bool negative = value->bytes[value->count - 1] & 0x80;
    unsigned carry = negative;
    for (uint32_t i = 0; i < value->count; i++, carry >>= 8)
        digits[i] = (uint8_t)(carry += (uint8_t)(negative ? ~value->bytes[i] : value->bytes[i]));
    gssize start = (gssize)g_string_append(out, negative ? "-" : "")->len;
    for (bool more = true; more;) {
        unsigned rest = 0;
        more = false;
        for (uint32_t i = value->count; i-- > 0; rest %= 10) {
            rest = rest << 8 | digits[i];
            digits[i] = (uint8_t)(rest / 10);
            more |= digits[i] != 0;
        }
        g_string_insert_c(out, start, (char)('0' + rest));
    }
}

/* Returns false for a value that is no number. */
static bool append_number(GString *out, const TmValue *value)
{
    if (value->kind == TM_VALUE_BOOL)
        g_string_append(out, value->integer ? "true" : "false");
    else if (value->kind == TM_VALUE_INT)
        g_string_append_printf(out, "%" PRId64, value->integer);
    else if (value->kind == TM_VALUE_FLOAT)
        tm_append_real(out, value->real, false);
    else if (value->kind == TM_VALUE_LONG && value->count <= MAX_LONG)
        append_long(out, value);
    else
        return false;
    return true;
}

static void append_scalar(GString *out, const TmRebuilt *scalar)
{
    const TmDtype *type = scalar->type;
    uint64_t bits = 0;
    double real = 0;
    g_autoptr(GBytes) content = tm_value_bytes(scalar->storage.content);
    if (g_bytes_get_size(content) != scalar->size || type->kind == TM_KIND_COMPLEX)
        return;
    memcpy(&bits, g_bytes_get_data(content, NULL), scalar->size);
    tm_swap_bytes(type, &bits, scalar->big_endian);
    tm_decode(type, &bits, &real, 1);
    int64_t integer = tm_take_signed(&(TmCursor){(const char *)&bits, sizeof bits, .at = 0}, scalar->size);
    if (type->kind == TM_KIND_FLOAT)
        tm_append_real(out, real, type->bits < 64);
    else if (type->kind == TM_KIND_UINT)
        tm_append_uint(out, bits);
    else
        append_number(
            out, &(TmValue){type->kind == TM_KIND_BOOL ? TM_VALUE_BOOL : TM_VALUE_INT, .integer = integer});
}

/* `scalar` is NULL unless the value is one of NumPy's. */
static void add_metadata(Walk *walk, const TmValue *value, const TmRebuilt *scalar)
{
    if (walk->mode != SHOW_ALL)
        return;
    /* A trainer's arguments hold paths and tokens. */
    if (value->kind == TM_VALUE_TEXT && !tm_any_glob_matches(walk->listing->strings, walk->path->str)) {
        walk->listing->withheld += strcmp(walk->path->str, "format") != 0;
        return;
    }
    const TmValue *spelled = scalar ? tm_value_item(scalar->storage.content->arguments, 0) : NULL;
    spelled = spelled ? spelled : scalar ? scalar->storage.content : value;
    walk->metadata_bytes += walk->path->len + spelled->count;
    if (g_tree_nnodes(walk->listing->metadata) >= MAX_KEYS || walk->metadata_bytes > MAX_METADATA) {
        walk->dropped++;
        return;
    }
    g_autoptr(GString) text = g_string_new(NULL);
    if (scalar)
        append_scalar(text, scalar);
    else if (!append_number(text, value) && value->kind == TM_VALUE_TEXT)
        tm_append_text(text, value->bytes, value->count);
    if (text->len || value->kind == TM_VALUE_TEXT)
        g_tree_replace(walk->listing->metadata, g_strdup(walk->path->str), g_strdup(text->str));
}

static bool add_tensor(Walk *walk, const TmRebuilt *tensor, const GError *why)
{
    if (walk->mode == SHOW_NOTHING && !(why && strstr(why->message, "quantized")))
        return true;
    const char *name = walk->named ? walk->path->str : "tensor";
    walk->name_bytes += walk->path->len + (why ? 0 : tensor->rank * sizeof(uint64_t) * 4);
    if (++walk->tensors > MAX_TENSORS || walk->name_bytes > MAX_NAMES)
        return tm_fail(
            walk->error, EFBIG,
            "the pickle is over the limit of 500,000 tensors, or of 64 MiB for their names and shapes");
    if (why && why->code == ENOTSUP)
        tm_listing_ignore(walk->listing, name, why->message);
    else if (why || walk->garbled)
        tm_listing_refuse(walk->listing, name, why ? why->message : "its name is not UTF-8");
    else
        return walk->sink(name, tensor, walk->data, walk->error);
    return true;
}

/* Visits a value under a longer path. A key that is neither a text nor a number gives way to its `place`. */
static bool descend(Walk *walk, char separator, const TmValue *key, uint32_t place, TmValue *value)
{
    const Walk before = *walk;
    gsize length = walk->path->len;
    if (walk->named)
        g_string_append_c(walk->path, separator);
    walk->named = true;
    if (key && key->kind == TM_VALUE_TEXT)
        walk->garbled |= !tm_append_text(walk->path, key->bytes, MIN(key->count, MAX_NAME + 1));
    else if (!key || !append_number(walk->path, key))
        tm_append_uint(walk->path, place);
    bool ok = (walk->path->len <= MAX_NAME ||
               tm_fail(walk->error, EFBIG, "the name '%.200s' is over the limit of 4,096 bytes",
                       walk->path->str)) &&
              spend(walk, (walk->path->len - length) / 64) && visit(walk, value);
    g_string_truncate(walk->path, length);
    walk->named = before.named;
    walk->garbled = before.garbled;
    return ok;
}

static bool visit_items(Walk *walk, char separator, const TmValue *value)
{
    uint32_t step = 1U + value->keyed;
    for (uint32_t i = 0; value->kind >= TM_VALUE_TUPLE && i < value->count; i += step)
        if (!descend(walk, separator, value->keyed ? value->items[i] : NULL, i / step,
                     value->items[i + value->keyed]))
            return false;
    return true;
}

static bool visit_as(Walk *walk, Mode mode, char separator, const TmValue *container)
{
    Mode before = walk->mode;
    walk->mode = MAX(mode, before);
    bool ok = visit_items(walk, separator, container);
    walk->mode = before;
    return ok;
}

static bool is_among(const TmValue *key, const TmValue *set)
{
    /* Before protocol 4 a set is a call with a list. */
    const TmValue *items = set && set->kind == TM_VALUE_OBJECT ? tm_value_item(set->arguments, 0) : set;
    const TmValue *item = NULL;
    for (size_t i = 0; key->kind == TM_VALUE_TEXT && (item = tm_value_item(items, i)); i++)
        if (item->kind == TM_VALUE_TEXT && item->count == key->count &&
            memcmp(item->bytes, key->bytes, MIN(key->count, MAX_NAME)) == 0)
            return true;
    return false;
}

/* Python 2 gives an OrderedDict a list of pairs. */
static const TmValue *pairs_of(const TmValue *value)
{
    return value && tm_value_is(value->callee, "collections.OrderedDict") ? tm_value_item(value->arguments, 0)
                                                                          : NULL;
}

static bool visit_dict(Walk *walk, char separator, const TmValue *dict, const TmValue *except)
{
    const TmValue *pairs = pairs_of(dict);
    const TmValue *excepted = except ? tm_value_item(except->arguments, 0) : NULL;
    uint64_t cost = except ? (excepted ? excepted : except)->count : 0;
    for (uint32_t i = 0; tm_value_item(tm_value_item(pairs, i), 1); i++)
        if (!descend(walk, separator, pairs->items[i]->items[0], i, pairs->items[i]->items[1]))
            return false;
    for (uint32_t i = 0; dict && dict->keyed && i < dict->count; i += 2)
        if (!spend(walk, cost) || (!is_among(dict->items[i], except) &&
                                   !descend(walk, separator, dict->items[i], i / 2, dict->items[i + 1])))
            return false;
    return true;
}

/* `separator` goes before the names of its attributes. */
static bool visit_module(Walk *walk, char separator, TmValue *state)
{
    const TmValue *transient = tm_value_get(state, "_non_persistent_buffers_set");
    Mode before = walk->mode;
    walk->mode = MAX(before, SHOW_TENSORS);
    bool ok = visit_dict(walk, separator, tm_value_get(state, "_parameters"), NULL) &&
              visit_dict(walk, separator, tm_value_get(state, "_buffers"), transient) &&
              visit_dict(walk, separator, tm_value_get(state, "_modules"), NULL);
    for (uint32_t i = 0; ok && i < state->count; i += 2) {
        walk->mode = SHOW_NOTHING;
        const TmValue *key = state->items[i];
        if (!tm_value_is(key, "_parameters") && !tm_value_is(key, "_buffers") &&
            !tm_value_is(key, "_modules"))
            ok = descend(walk, separator, key, i / 2, state->items[i + 1]);
    }
    walk->mode = before;
    return ok;
}

static bool visit_object(Walk *walk, TmValue *object)
{
    TmValue *state = object->state;
    const TmValue *callee = object->callee;
    /* The outermost module is a folder, and those within it are parts of names. */
    char separator = walk->mode == SHOW_ALL ? '/' : '.';
    if (state && !spend(walk, state->keyed ? state->count : 0))
        return false;
    if (tm_value_get(state, "_parameters") && tm_value_get(state, "_modules"))
        return visit_module(walk, separator, state);
    if (state && state->keyed && callee->kind == TM_VALUE_GLOBAL && callee->count > strlen("__torch__") &&
        memcmp(callee->bytes, "__torch__.", strlen("__torch__.")) == 0)
        return visit_as(walk, SHOW_TENSORS, separator, state);
    /* Its state is only the versions of the modules. */
    if (tm_value_is(callee, "collections.OrderedDict"))
        return visit_dict(walk, '/', object, NULL);
    if (tm_value_is(callee, "_codecs.encode") || tm_value_is(callee, "numpy.dtype"))
        return true;

    const TmValue *arguments = object->arguments;
    bool alone = arguments->kind == TM_VALUE_TUPLE && arguments->count == 1 && !state;
    if (!(alone ? visit(walk, arguments->items[0]) : visit_items(walk, '/', arguments)) ||
        !visit_items(walk, '/', object))
        return false;
    /* A class with __slots__ has a pair of dicts for its state. */
    const TmValue *slots = tm_value_item(state, 1);
    if (slots && slots->kind == TM_VALUE_DICT && state->count == 2 &&
        (state->items[0]->kind == TM_VALUE_DICT || state->items[0]->kind == TM_VALUE_NONE))
        return visit(walk, state->items[0]) && visit(walk, state->items[1]);
    return !state || visit(walk, state);
}

/* Kept apart, so that deep nesting does not carry its large frame. */
static __attribute__((noinline)) bool visit_leaf(Walk *walk, const TmValue *value, bool *ok)
{
    TmRebuilt rebuilt;
    g_autoptr(GError) why = NULL;
    TmRebuiltKind kind = tm_rebuild(value, &rebuilt, &why);
    /* Any other bytes are more likely a date or a seed than a part of the model. */
    if (tm_value_has_bytes(value) && g_str_has_suffix(walk->path->str, "_extra_state")) {
        tm_set_error(&why, ENOTSUP, "it is bytes, which SafeTensors cannot hold");
        kind = TM_REBUILT_REFUSED;
    }
    if (kind == TM_REBUILT_TENSOR || kind == TM_REBUILT_REFUSED)
        *ok = add_tensor(walk, &rebuilt, why);
    else if (kind == TM_REBUILT_SCALAR || (value->kind >= TM_VALUE_BOOL && value->kind <= TM_VALUE_TEXT))
        add_metadata(walk, value, kind == TM_REBUILT_SCALAR ? &rebuilt : NULL);
    return kind != TM_REBUILT_NOTHING || value->kind < TM_VALUE_TUPLE;
}

static bool visit(Walk *walk, TmValue *value)
{
    bool ok = spend(walk, value->kind == TM_VALUE_OBJECT ? 4 : 1);
    if (!ok || (value->marks & (OPEN | BARREN)) || (walk->mode == SHOW_NOTHING && (value->marks & SEARCHED)))
        return ok;
    value->marks |= SEARCHED;
    if (visit_leaf(walk, value, &ok))
        return ok;
    if (walk->depth == MAX_DEPTH)
        return walk->mode == SHOW_NOTHING ||
               tm_fail(walk->error, EFBIG, "the pickle nests deeper than the limit of %d", MAX_DEPTH);
    uint64_t tensors = walk->tensors;
    walk->depth++;
    value->marks |= OPEN;
    ok = value->kind == TM_VALUE_OBJECT ? visit_object(walk, value) : visit_items(walk, '/', value);
    value->marks ^= OPEN;
    walk->depth--;
    /* Objects can point to each other every which way. One without tensors shows under its first name alone.
     */
    if (value->kind == TM_VALUE_OBJECT && value->state && walk->mode != SHOW_NOTHING &&
        walk->tensors == tensors)
        value->marks |= BARREN;
    return ok;
}

bool tm_torch_walk(TmValue *root, const char *path, TmListing *listing, TmTorchSink *sink, void *data,
                   GError **error)
{
    g_autoptr(GString) name = g_string_new(path);
    Walk walk = {listing, sink, data, error, name, .named = path != NULL};
    if (!visit(&walk, root))
        return false;
    if (walk.dropped)
        tm_listing_warn(listing,
                        "%" PRIu64 " numbers and texts are ignored, as the metadata of a pickle is limited "
                        "to 100,000 keys and 16 MiB",
                        walk.dropped);
    return true;
}
