/* What torch.save wrote before 1.6: five pickles, then each storage after the count of its elements. */
#include "format/torch/rebuild.h"
#include "io/forecast.h"
#include "source/formats/format.h"
#include "source/formats/pickled.h"

#include <string.h>

#define MAGIC "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19."
#define MAGIC_OF_PROTOCOL_1 "L119547037146038801333356L\n."

enum { PICKLE_MAGIC, PICKLE_VERSION, PICKLE_SYSTEM, PICKLE_OBJECT, PICKLE_KEYS, PICKLES };
enum { MAGIC_WITHIN = 32, MAX_KEY = 256 };

typedef struct {
    TmPickles pickles;
    TmValue *values[PICKLES];
    size_t end;           /* of the pickles */
    uint64_t limit;       /* and of the storages */
    GHashTable *storages; /* by key */
} Legacy;

typedef struct {
    TmStretch stretch; /* its offset is 0 until it is found */
    unsigned width;
} Storage;

static void legacy_clear(Legacy *legacy)
{
    tm_pickles_clear(&legacy->pickles);
    g_hash_table_unref(legacy->storages);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Legacy, legacy_clear)

static bool recognise(const char *head, uint64_t file_size)
{
    if (file_size >= strlen(MAGIC_OF_PROTOCOL_1) &&
        memcmp(head, MAGIC_OF_PROTOCOL_1, strlen(MAGIC_OF_PROTOCOL_1)) == 0)
        return true;
    return file_size > 0 && head[0] == '\x80' &&
           memmem(head, MIN(file_size, MAGIC_WITHIN), MAGIC, strlen(MAGIC));
}

static bool parse(const char *text, size_t size, void *data, GError **error)
{
    Legacy *legacy = data;
    tm_pickles_clear(&legacy->pickles);
    legacy->end = 0;
    for (size_t i = 0; i < PICKLES; i++)
        if (!(legacy->values[i] = tm_unpickle(&legacy->pickles, text, size, &legacy->end, error)))
            return false;
    const TmValue *little = tm_value_get(legacy->values[PICKLE_SYSTEM], "little_endian");
    return !little || little->integer ||
           tm_fail(error, EINVAL,
                   "the checkpoint is big-endian; load and save it with torch on this machine");
}

static char *text_of(const TmValue *key)
{
    return key->kind == TM_VALUE_TEXT ? g_strndup(key->bytes, MIN(key->count, MAX_KEY)) : g_strdup("");
}

/* Only the object's persistent ids tell how wide the elements of a storage are. */
static void learn_sizes(Legacy *legacy)
{
    const GPtrArray *ids = legacy->pickles.persistent;
    for (guint i = ids ? ids->len : 0; i-- > 0;) {
        TmStorage storage;
        if (tm_storage_read(ids->pdata[i], &storage, NULL))
            g_hash_table_insert(
                legacy->storages, text_of(storage.key),
                g_memdup2(&(Storage){{.size = storage.size}, storage.width}, sizeof(Storage)));
    }
}

/* Each storage begins with its length. */
static void expect_lengths(const Legacy *legacy, TmFile *file, TmForecast *forecast)
{
    const TmValue *key = NULL;
    for (uint64_t i = 0, at = legacy->end;
         at < legacy->limit && (key = tm_value_item(legacy->values[PICKLE_KEYS], i)); i++) {
        g_autofree char *name = text_of(key);
        const Storage *storage = g_hash_table_lookup(legacy->storages, name);
        tm_forecast_add(forecast, (TmRange){file, at, sizeof(uint64_t)});
        at = storage ? at + sizeof(uint64_t) + storage->stretch.size : legacy->limit;
    }
    tm_forecast_issue(forecast);
}

static bool locate_storages(Legacy *legacy, TmFile *file, TmListing *listing, GError **error)
{
    g_auto(TmForecast) forecast = {0};
    expect_lengths(legacy, file, &forecast);
    uint64_t at = legacy->end;
    const TmValue *key = NULL;
    for (size_t i = 0; (key = tm_value_item(legacy->values[PICKLE_KEYS], i)); i++) {
        g_autofree char *name = text_of(key);
        Storage *storage = g_hash_table_lookup(legacy->storages, name);
        uint64_t count = 0;
        if (!storage || storage->stretch.offset)
            return tm_fail(error, EINVAL, "the storage '%s' is of an unknown class, or listed twice", name);
        if (at + sizeof count + storage->stretch.size > legacy->limit) {
            if (listing->salvage)
                tm_listing_warn(listing, "truncated: only the intact tensors are shown");
            return listing->salvage || tm_fail(error, EINVAL,
                                               "truncated: storages are missing; download it again, or use "
                                               "--salvage for the tensors that are intact");
        }
        if (!tm_file_read(file, &count, sizeof count, at, error))
            return false;
        if (count != storage->stretch.size / storage->width)
            return tm_fail(error, EINVAL, "damaged: the storage '%s' is not as long as the pickle says",
                           name);
        storage->stretch.offset = at + sizeof count;
        at = storage->stretch.offset + storage->stretch.size;
    }
    if (at < legacy->limit)
        tm_listing_warn(listing, "%" G_GUINT64_FORMAT " bytes after the last storage are ignored",
                        legacy->limit - at);
    return true;
}

static bool find_storage(const char *key, TmStretch *stretch, void *data, GError **why)
{
    const Storage *storage = g_hash_table_lookup(((const Legacy *)data)->storages, key);
    if (!storage || !storage->stretch.offset)
        return tm_fail(why, EINVAL, "its storage is missing");
    *stretch = storage->stretch;
    return true;
}

static bool list(TmRange bytes, G_GNUC_UNUSED const char *head, TmListing *listing, GError **error)
{
    g_auto(Legacy) legacy = {.limit = bytes.offset + bytes.size,
                             .storages = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    g_autoptr(GBytes) text = tm_parse_head(bytes, parse, &legacy, error);
    if (!text)
        return false;
    legacy.end += bytes.offset;
    learn_sizes(&legacy);
    return locate_storages(&legacy, bytes.file, listing, error) &&
           tm_pickled_list(legacy.values[PICKLE_OBJECT], NULL,
                           (TmStorages){find_storage, &legacy, .bytes = bytes.size}, listing, error);
}

const TmSourceFormat tm_torch_legacy_format = {.recognise = recognise, .list = list};
