/* No index names a shard outside its folder, and metadata survives being written and read. */
#include "format/safetensors/index.h"
#include "format/metadata.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GBytes) file = g_bytes_new_static(data, size);
    g_autoptr(GBytes) text = tm_json_decode(file, NULL);
    g_autoptr(GPtrArray) shards = text ? tm_index_shards(text, NULL) : NULL;
    for (guint i = 0; shards && i < shards->len; i++) {
        g_autofree char *path = g_canonicalize_filename(shards->pdata[i], "/model");
        g_assert(g_str_has_prefix(path, "/model/") || strcmp(path, "/model") == 0);
    }

    g_autoptr(GTree) metadata = tm_metadata_parse(file, NULL);
    if (metadata) {
        g_autoptr(GBytes) written = tm_metadata_format(metadata);
        g_autoptr(GTree) again = tm_metadata_parse(written, NULL);
        g_assert(again && tm_metadata_equal(metadata, again));
    }
    return 0;
}
