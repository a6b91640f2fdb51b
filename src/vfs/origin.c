#include "vfs/origin.h"

#include "format/metadata.h"

#include <string.h>

TmOrigins *tm_origins_new(const TmCheckpoint *source, TmNpyStyle style)
{
    TmOrigins *origins = g_new(TmOrigins, 1);
    *origins =
        (TmOrigins){source, style, g_ptr_array_new_with_free_func(g_free),
                    g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref), tm_ahead_new(style)};
    for (guint i = 0; i < source->components->len; i++) {
        const TmComponent *component = tm_checkpoint_component(source, i);
        g_ptr_array_add(origins->names, g_strconcat(component->prefix, TM_METADATA_KEY, NULL));
        g_ptr_array_add(origins->texts, tm_metadata_format(component->metadata));
    }
    return origins;
}

void tm_origins_free(TmOrigins *origins)
{
    g_ptr_array_unref(origins->names);
    g_ptr_array_unref(origins->texts);
    tm_ahead_free(origins->ahead);
    g_free(origins);
}

const TmTensor *tm_origin_tensor(const TmOrigins *origins, TmOrigin origin)
{
    return origin.kind == TM_ORIGIN_TENSOR ? tm_checkpoint_tensor(origins->source, origin.index) : NULL;
}

const char *tm_origin_name(const TmOrigins *origins, TmOrigin origin)
{
    if (origin.kind == TM_ORIGIN_TENSOR)
        return tm_origin_tensor(origins, origin)->name;
    return origin.kind == TM_ORIGIN_METADATA ? origins->names->pdata[origin.index] : NULL;
}

TmOrigin tm_origin_find(const TmOrigins *origins, const char *name)
{
    const TmCheckpoint *source = origins->source;
    for (guint i = 0; i < origins->names->len; i++)
        if (g_strcmp0(name, origins->names->pdata[i]) == 0)
            return tm_origin(TM_ORIGIN_METADATA, i);
    const TmTensor *tensor = name ? tm_checkpoint_find(source, name) : NULL;
    return tensor ? tm_origin(TM_ORIGIN_TENSOR, tm_checkpoint_index(source, tensor)) : (TmOrigin){0};
}

uint64_t tm_origin_size(const TmOrigins *origins, TmOrigin origin)
{
    if (origin.kind == TM_ORIGIN_TENSOR)
        return tm_view_size(tm_origin_tensor(origins, origin), &origins->style);
    return origin.kind == TM_ORIGIN_METADATA ? g_bytes_get_size(origins->texts->pdata[origin.index]) : 0;
}

bool tm_origin_read(const TmOrigins *origins, TmOrigin origin, size_t size, uint64_t offset, TmSlice *slice,
                    GError **error)
{
    if (origin.kind == TM_ORIGIN_TENSOR)
        return tm_ahead_slice(origins->ahead, tm_origin_tensor(origins, origin), size, offset, slice, error);
    size_t length = 0;
    const char *text = g_bytes_get_data(origins->texts->pdata[origin.index], &length);
    offset = MIN(offset, length);
    size = MIN(size, length - offset);
    memcpy(tm_slice_allocate(slice, size), text + offset, size);
    return true;
}

bool tm_origin_copy(const TmOrigins *origins, TmOrigin origin, uint64_t size, int fd, GError **error)
{
    if (origin.kind == TM_ORIGIN_TENSOR)
        return tm_view_write(tm_origin_tensor(origins, origin), &origins->style, size, fd, NULL, error);
    return tm_pwrite(fd, g_bytes_get_data(origins->texts->pdata[origin.index], NULL), size, 0) ||
           tm_fail_errno(error, "cannot write");
}
