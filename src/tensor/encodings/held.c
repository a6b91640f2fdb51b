#include "tensor/encodings/held.h"

#include <string.h>

typedef struct {
    TmEncoding base;
    GBytes *bytes;
} Held;

static bool read_held(const TmEncoding *self, G_GNUC_UNUSED const TmReading *reading, void *out, size_t size,
                      uint64_t offset, G_GNUC_UNUSED GError **error)
{
    if (size)
        memcpy(out, (const char *)g_bytes_get_data(((const Held *)self)->bytes, NULL) + offset, size);
    return true;
}

static void clear_held(TmEncoding *self)
{
    g_bytes_unref(((Held *)self)->bytes);
}

TmEncoding *tm_encoding_held(GBytes *bytes)
{
    return g_memdup2(&(Held){{.read = read_held, .clear = clear_held}, g_bytes_ref(bytes)}, sizeof(Held));
}
