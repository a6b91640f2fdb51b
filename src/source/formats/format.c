#include "source/formats/format.h"

enum { FIRST_TRY = 64 * 1024, LAST_TRY = 64 << 20, GROWTH = 4 };

GBytes *tm_parse_head(TmRange bytes, TmHeadParser *parse, void *data, GError **error)
{
    for (size_t wanted = FIRST_TRY; wanted <= LAST_TRY; wanted *= GROWTH) {
        size_t size = MIN(wanted, bytes.size);
        g_autoptr(GError) problem = NULL;
        g_autoptr(GBytes) text = tm_file_read_bytes(bytes.file, size, bytes.offset, error);
        if (!text || parse(g_bytes_get_data(text, NULL), size, data, &problem))
            return g_steal_pointer(&text);
        if (problem->code != ENODATA || size == bytes.size) {
            g_propagate_error(error, g_steal_pointer(&problem));
            return NULL;
        }
    }
    tm_set_error(error, EFBIG, "the header is over the limit of 64 MiB");
    return NULL;
}
