#include "source/formats/format.h"

enum { FIRST_TRY = 64 * 1024, LAST_TRY = 64 << 20, GROWTH = 4 };

GBytes *tm_parse_head(TmFile *file, TmHeadParser *parse, void *data, GError **error)
{
    for (size_t wanted = FIRST_TRY; wanted <= LAST_TRY; wanted *= GROWTH) {
        size_t size = MIN(wanted, tm_file_size(file));
        g_autoptr(GError) problem = NULL;
        g_autoptr(GBytes) text = tm_file_read_bytes(file, size, 0, error);
        if (!text || parse(g_bytes_get_data(text, NULL), size, data, &problem))
            return g_steal_pointer(&text);
        if (problem->code != ENODATA || size == tm_file_size(file)) {
            g_propagate_error(error, g_steal_pointer(&problem));
            return NULL;
        }
    }
    tm_set_error(error, EFBIG, "the header is over the limit of 64 MiB");
    return NULL;
}
