#include "io/sample.h"

#include "io/file.h"

enum { BLOCKS = 32, BLOCK_SIZE = 4096 };

char *tm_sample_file(const char *path, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(TmFile) file = tm_file_open(path, &failure);
    if (!file && failure->code == ENOENT)
        return g_strdup("");
    if (!file) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
    g_checksum_update(sum, (const guchar *)&(uint64_t){tm_file_size(file)}, sizeof(uint64_t));
    uint64_t step = MAX(tm_file_size(file) / BLOCKS, BLOCK_SIZE);
    for (uint64_t offset = 0; offset < tm_file_size(file); offset += step) {
        guchar block[BLOCK_SIZE];
        size_t size = MIN(tm_file_size(file) - offset, sizeof block);
        if (!tm_file_read(file, block, size, offset, error))
            return NULL;
        g_checksum_update(sum, block, (gssize)size);
    }
    return g_strdup(g_checksum_get_string(sum));
}
