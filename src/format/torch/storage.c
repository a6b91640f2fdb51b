#include "format/torch/storage.h"

#include "format/torch/bytes.h"

#include <string.h>

enum { PICKLE_OBJECT = 3, LEGACY_PICKLES = 5 };

static const struct {
    const char *name;
    unsigned width;
    const TmDtype *type;
} storage_classes[] = {
    {"DoubleStorage", 8, TM_TYPE(F64)},
    {"FloatStorage", 4, TM_TYPE(F32)},
    {"HalfStorage", 2, TM_TYPE(F16)},
    {"BFloat16Storage", 2, TM_TYPE(BF16)},
    {"LongStorage", 8, TM_TYPE(I64)},
    {"IntStorage", 4, TM_TYPE(I32)},
    {"ShortStorage", 2, TM_TYPE(I16)},
    {"CharStorage", 1, TM_TYPE(I8)},
    {"ByteStorage", 1, TM_TYPE(U8)},
    {"BoolStorage", 1, TM_TYPE(BOOL)},
    {"ComplexFloatStorage", 8, TM_TYPE(C64)},
    {"UntypedStorage", 1, TM_TYPE(U8)},
    {"_UntypedStorage", 1, TM_TYPE(U8)},
    {"ComplexDoubleStorage", 16, NULL},
    {"QInt32Storage", 4, NULL},
    {"QInt8Storage", 1, NULL},
    {"QUInt8Storage", 1, NULL},
    {"QUInt4x2Storage", 1, NULL},
    {"QUInt2x4Storage", 1, NULL},
};

static bool read_id(const TmValue *value, TmStorage *storage, GError **error)
{
    const TmValue *id = value && value->kind == TM_VALUE_PERSISTENT ? value->arguments : NULL;
    g_autofree char *name = tm_value_name(tm_value_item(id, 1), "torch.");
    *storage = (TmStorage){.key = tm_value_item(id, 2)};
    for (size_t i = 0; i < G_N_ELEMENTS(storage_classes) && !storage->width; i++)
        if (strcmp(name, storage_classes[i].name) == 0)
            *storage =
                (TmStorage){storage->key, .type = storage_classes[i].type, .width = storage_classes[i].width};
    const TmValue *view = tm_value_item(tm_value_item(id, 5), 1);
    uint64_t count = 0;
    if (!tm_value_is(tm_value_item(id, 0), "storage") || !storage->key ||
        storage->key->kind != TM_VALUE_TEXT || !tm_value_count(tm_value_item(id, 4), &count) ||
        (view && !tm_value_count(view, &storage->start)))
        return tm_fail(error, EINVAL, "its storage is malformed");
    if (!storage->width)
        return tm_fail(error, EINVAL, "its storage is of the unknown class '%s'", name);
    if (count >= TM_MAX_BYTES / storage->width || storage->start > count)
        return tm_fail(error, EINVAL, "the size of its storage overflows");
    storage->size = count * storage->width;
    storage->start *= storage->width;
    return true;
}

static const TmValue *embedded_in(const TmValue *value)
{
    return value && tm_value_is(value->callee, "torch.storage._load_from_bytes")
               ? tm_value_item(value->arguments, 0)
               : NULL;
}

bool tm_value_is_storage(const TmValue *value)
{
    return embedded_in(value) ||
           (value->kind == TM_VALUE_PERSISTENT && tm_value_is(tm_value_item(value->arguments, 0), "storage"));
}

/* In a plain pickle, each storage is a whole file of the legacy format. */
static bool read_embedded(const TmValue *content, TmStorage *storage, GError **error)
{
    g_autoptr(GBytes) start = tm_value_start(content);
    g_auto(TmPickles) pickles = {0};
    const TmValue *values[LEGACY_PICKLES] = {0};
    size_t size = 0;
    const char *text = g_bytes_get_data(start, &size);
    size_t end = 0;
    for (size_t i = 0; i < LEGACY_PICKLES; i++)
        if (!size || !(values[i] = tm_unpickle(&pickles, text, size, &end, NULL)))
            return tm_fail(error, EINVAL, "its storage is malformed");
    const TmValue *little = tm_value_get(values[PICKLE_OBJECT - 1], "little_endian");
    if (little && !little->integer)
        return tm_fail(error, EINVAL, "its storage is big-endian");
    if (!read_id(values[PICKLE_OBJECT], storage, error))
        return false;
    end += sizeof(uint64_t);
    *storage =
        (TmStorage){NULL, content, storage->type, storage->width, storage->size + end, storage->start + end};
    return true;
}

bool tm_storage_read(const TmValue *value, TmStorage *storage, GError **error)
{
    const TmValue *content = embedded_in(value);
    return content ? read_embedded(content, storage, error) : read_id(value, storage, error);
}
