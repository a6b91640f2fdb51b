#include "format/torch/dcp.h"

#include "format/text.h"

#include <string.h>

#define MODULE "torch.distributed.checkpoint.metadata"

/* A chunk counts once more for every eight axes, or 128 bytes of its name. */
enum { MAX_CHUNKS = 2000000, MAX_NAME = 1024 };

/* What a value is stored under. */
typedef struct {
    const TmValue *name;
    const TmValue *offsets; /* NULL for one that is no tensor */
} Key;

typedef struct {
    TmChunkSink *sink;
    void *data;
    GHashTable *places; /* Key -> its _StorageInfo */
    GHashTable *paths;  /* Key -> the keys of its dicts */
    TmArena keys;
    GString *name;
    GString *file;
    uint64_t chunks;
    GError **error;
} Parser;

bool tm_dcp_recognise(const char *head, uint64_t file_size)
{
    /* After the protocol, a frame and the length of a string at most. */
    size_t size = MIN(file_size, strlen(MODULE) + 16);
    return size > 0 && head[0] == '\x80' && memmem(head, size, MODULE, strlen(MODULE));
}

static bool is_name(const TmValue *value)
{
    return value && value->kind == TM_VALUE_TEXT && value->count <= MAX_NAME;
}

static uint32_t offsets_of(const Key *key, uint64_t *offsets)
{
    uint32_t rank = 0;
    return tm_value_counts(key->offsets, offsets, &rank, NULL) ? rank : 0;
}

static guint hash_key(gconstpointer data)
{
    const Key *key = data;
    uint64_t offsets[TM_TORCH_MAX_RANK];
    uint64_t hash = 0;
    for (uint32_t i = 0; i < key->name->count; i++)
        hash = (hash ^ (uint8_t)key->name->bytes[i]) * UINT64_C(0x9E3779B97F4A7C15);
    for (uint32_t axis = offsets_of(key, offsets); axis-- > 0;)
        hash = ((hash ^ hash >> 29) + offsets[axis]) * UINT64_C(0x9E3779B97F4A7C15);
    return (guint)(hash >> 32);
}

static gboolean same_key(gconstpointer a, gconstpointer b)
{
    const Key *x = a;
    const Key *y = b;
    uint64_t offsets[2][TM_TORCH_MAX_RANK];
    uint32_t rank = offsets_of(x, offsets[0]);
    return x->name->count == y->name->count && memcmp(x->name->bytes, y->name->bytes, x->name->count) == 0 &&
           rank == offsets_of(y, offsets[1]) && memcmp(offsets[0], offsets[1], rank * sizeof(uint64_t)) == 0;
}

static bool spend(Parser *parser, uint32_t rank, size_t name)
{
    parser->chunks += 1 + rank / 8 + name / 128;
    return parser->chunks <= MAX_CHUNKS ||
           tm_fail(parser->error, EFBIG, "the index is over the limit of 2,000,000 chunks");
}

static bool fill(Parser *parser, GHashTable *table, const TmValue *dict)
{
    parser->chunks = 0;
    for (uint32_t i = 0; dict && dict->keyed && i < dict->count; i += 2) {
        const TmValue *index = dict->items[i];
        Key key = {is_name(index) ? index : tm_value_field(index, "fqn"), tm_value_field(index, "offset")};
        if (!is_name(key.name))
            continue;
        if (!spend(parser, 0, key.name->count))
            return false;
        g_hash_table_insert(table, tm_arena_copy(&parser->keys, &key, sizeof key), dict->items[i + 1]);
    }
    parser->chunks = 0;
    return true;
}

/* The index joins the keys of nested dicts with dots, and notes what they were. */
static bool spell_name(Parser *parser, const TmValue *flat, GError **why)
{
    const TmValue *path = g_hash_table_lookup(parser->paths, &(Key){.name = flat});
    GString *name = g_string_truncate(parser->name, 0);
    bool ok = tm_value_item(path, 0) || tm_append_text(name, flat->bytes, flat->count);
    const TmValue *part = NULL;
    for (size_t i = 0; ok && (part = tm_value_item(path, i)); i++) {
        uint64_t number = 0;
        g_string_append(name, i ? "/" : "");
        if (tm_value_count(part, &number))
            tm_append_uint(name, number);
        else
            ok = is_name(part) && tm_append_text(name, part->bytes, part->count);
        ok &= name->len <= MAX_NAME;
    }
    return ok || tm_fail(why, EINVAL, "its name is not UTF-8, or is too long");
}

static bool locate(Parser *parser, Key key, TmChunk *chunk, GError **why)
{
    const TmValue *place = g_hash_table_lookup(parser->places, &key);
    const TmValue *file = tm_value_field(place, "relative_path");
    const TmValue *transform = tm_value_item(tm_value_field(place, "transform_descriptors"), 0);
    if (!is_name(file) || !tm_value_count(tm_value_field(place, "offset"), &chunk->offset) ||
        !tm_value_count(tm_value_field(place, "length"), &chunk->length))
        return tm_fail(why, EINVAL, "the index does not say where a chunk of it lies");
    if (transform)
        return tm_fail(why, EINVAL, "it is compressed or otherwise transformed, by '%.*s'",
                       is_name(transform) ? (int)transform->count : 0,
                       is_name(transform) ? transform->bytes : "");
    bool plain = tm_append_text(g_string_truncate(parser->file, 0), file->bytes, file->count);
    chunk->file = parser->file->str;
    return (plain && tm_path_stays_inside(chunk->file)) ||
           tm_fail(why, EINVAL, "its file '%.200s' lies outside the folder", chunk->file);
}

static bool read_box(const TmValue *entry, TmBox *box, GError **why)
{
    uint32_t ranks[2] = {0};
    if (!tm_value_counts(tm_value_field(entry, "offsets"), box->offsets, &ranks[0], why) ||
        !tm_value_counts(tm_value_field(entry, "sizes"), box->shape, &ranks[1], why))
        return false;
    box->empty = false;
    for (uint32_t axis = 0; axis < ranks[1]; axis++)
        box->empty |= box->shape[axis] == 0;
    return box->empty || (ranks[0] == box->rank && ranks[1] == box->rank) ||
           tm_fail(why, EINVAL, "a chunk of it has another number of axes");
}

/* Fails with *why, or with the parser's error. */
static bool give_tensor(Parser *parser, const TmValue *flat, const TmValue *entry, TmChunk *chunk,
                        GError **why)
{
    const TmValue *properties = tm_value_field(entry, "properties");
    const TmValue *type = properties ? tm_value_item(properties->state, 0) : NULL;
    if (!tm_value_dtype(type ? type : tm_value_field(properties, "dtype"), &chunk->type, why) ||
        !tm_value_counts(tm_value_field(entry, "size"), chunk->box.whole, &chunk->box.rank, why))
        return false;
    if (chunk->type->group > 1)
        return tm_fail(why, EINVAL, "chunks of %s cannot be joined", chunk->type->name);
    if (!spend(parser, chunk->box.rank, 0) || !parser->sink(chunk, NULL, parser->data, parser->error))
        return false;
    const TmValue *each = NULL;
    for (size_t i = 0; (each = tm_value_item(tm_value_field(entry, "chunks"), i)); i++) {
        if (!spend(parser, chunk->box.rank, flat->count) || !read_box(each, &chunk->box, why))
            return false;
        if (!chunk->box.empty && !(locate(parser, (Key){flat, tm_value_field(each, "offsets")}, chunk, why) &&
                                   parser->sink(chunk, NULL, parser->data, parser->error)))
            return false;
    }
    return true;
}

static bool give_entry(Parser *parser, const TmValue *flat, const TmValue *entry)
{
    if (!is_name(flat))
        return tm_fail(parser->error, EFBIG,
                       "a name in the index is no text, or is over the limit of 1,024 bytes");
    g_autoptr(GError) why = NULL;
    bool ok = spell_name(parser, flat, &why);
    if (!spend(parser, 0, MAX(parser->name->len, flat->count)))
        return false;
    TmChunk chunk = {parser->name->str, .box.empty = true};
    if (ok && tm_value_is(entry->callee, MODULE ".BytesStorageMetadata"))
        ok = locate(parser, (Key){.name = flat}, &chunk, &why) &&
             parser->sink(&chunk, NULL, parser->data, parser->error);
    else if (ok)
        ok = give_tensor(parser, flat, entry, &chunk, &why);
    return ok || (why && parser->sink(&chunk, why, parser->data, parser->error));
}

bool tm_dcp_parse(GBytes *text, TmChunkSink *sink, void *data, GError **error)
{
    g_auto(TmPickles) pickles = {.is_index = true};
    const TmValue *root =
        tm_unpickle(&pickles, g_bytes_get_data(text, NULL), g_bytes_get_size(text), &(size_t){0}, error);
    const TmValue *entries = tm_value_field(root, "state_dict_metadata");
    if (!root)
        return false;
    if (!entries || !entries->keyed)
        return tm_fail(error, EINVAL,
                       "it is no index of a distributed checkpoint, as it has no state_dict_metadata");
    g_autoptr(GHashTable) places = g_hash_table_new(hash_key, same_key);
    g_autoptr(GHashTable) paths = g_hash_table_new(hash_key, same_key);
    g_autoptr(GString) name = g_string_new(NULL);
    g_autoptr(GString) file = g_string_new(NULL);
    Parser parser = {sink, data, places, paths, .name = name, .file = file, .error = error};
    bool ok = fill(&parser, places, tm_value_field(root, "storage_data")) &&
              fill(&parser, paths, tm_value_field(root, "planner_data"));
    for (uint32_t i = 0; ok && i < entries->count; i += 2)
        ok = give_entry(&parser, entries->items[i], entries->items[i + 1]);
    tm_arena_clear(&parser.keys);
    return ok;
}
