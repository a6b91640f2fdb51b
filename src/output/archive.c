#include "output/archive.h"

#include "format/convert.h"
#include "format/safetensors/header.h"
#include "tensor/transpose.h"

#include <fcntl.h>

enum {
    COPY_CHUNK = 8 << 20,
    CONVERT_BATCH = 128 * 1024, /* elements; even, for F4 */
};

typedef struct {
    int fd;
    TmProgress *progress;
    char *converted;
    uint64_t flushed;
    /* The item being written, and where its payload starts. */
    TmItem *item;
    uint64_t offset;
} Writer;

/* Starts the disk on everything before `end`, so that the final fsync has little left to do.
 * It is only a hint: that fsync reports any error. */
static void start_writeback(Writer *writer, uint64_t end)
{
    end -= end % COPY_CHUNK;
    if (end <= writer->flushed)
        return;
    (void)sync_file_range(writer->fd, (off_t)writer->flushed, (off_t)(end - writer->flushed),
                          SYNC_FILE_RANGE_WRITE);
    writer->flushed = end;
}

static bool copy_plain(Writer *writer, const TmTensor *from, uint64_t size, GError **error)
{
    for (uint64_t done = 0; done < size;) {
        uint64_t count = MIN(size - done, COPY_CHUNK - (writer->offset + done) % COPY_CHUNK);
        if (!tm_file_copy(from->file, from->offset + done, count, writer->fd, writer->offset + done, error) ||
            !tm_progress_add(writer->progress, count, error))
            return false;
        done += count;
        start_writeback(writer, writer->offset + done);
    }
    return true;
}

static bool write_run(void *elements, size_t count, uint64_t first, void *data, GError **error)
{
    Writer *writer = data;
    const TmDtype *from = writer->item->from->dtype;
    const TmDtype *to = writer->item->dtype;
    bool converts = from != to && from->kind == TM_KIND_FLOAT;
    if (writer->item->from->big_endian)
        tm_swap_bytes(from, elements, count);
    for (size_t done = 0; done < count;) {
        size_t batch = converts ? MIN(count - done, CONVERT_BATCH) : count;
        const char *bytes = (char *)elements + done * from->bits / 8;
        if (converts) {
            writer->item->overflows += tm_convert(from, bytes, to, writer->converted, batch);
            bytes = writer->converted;
        }
        if (!tm_pwrite(writer->fd, bytes, batch * to->bits / 8,
                       writer->offset + (first + done) * to->bits / 8))
            return tm_fail_errno(error, "cannot write");
        done += batch;
    }
    return tm_progress_add(writer->progress, count * to->bits / 8, error);
}

static bool copy_converted(Writer *writer, GError **error)
{
    const TmTensor *from = writer->item->from;
    if (from->fortran)
        return tm_transpose(from, TM_TILE_BYTES, write_run, writer, error);
    size_t width = from->dtype->bits / 8;
    uint64_t total = from->size / width;
    g_autofree char *buffer = g_malloc(MIN(total, CONVERT_BATCH) * width);
    for (uint64_t done = 0; done < total; done += CONVERT_BATCH) {
        size_t count = MIN(total - done, CONVERT_BATCH);
        if (!tm_file_read(from->file, buffer, count * width, from->offset + done * width, error) ||
            !write_run(buffer, count, done, writer, error))
            return false;
        start_writeback(writer, writer->offset + done * writer->item->dtype->bits / 8);
    }
    return true;
}

/* Bytes under another 8-bit type's name are plain too. */
static bool is_plain(const TmItem *item)
{
    const TmTensor *from = item->from;
    return !from->fortran && !from->big_endian &&
           (from->dtype == item->dtype || from->dtype->kind != TM_KIND_FLOAT);
}

/* The bytes of the plain items from *index on that are neighbours in one file. Steps over them. */
static uint64_t take_neighbours(const GPtrArray *items, guint *index)
{
    const TmTensor *first = ((const TmItem *)items->pdata[*index])->from;
    uint64_t size = 0;
    for (; *index < items->len; (*index)++) {
        const TmItem *item = items->pdata[*index];
        if (!is_plain(item) || item->from->file != first->file || item->from->offset != first->offset + size)
            break;
        size += item->from->size;
    }
    return size;
}

static bool write_payloads(Writer *writer, const GPtrArray *items, GError **error)
{
    for (guint i = 0; i < items->len;) {
        TmItem *item = writer->item = items->pdata[i];
        bool plain = is_plain(item);
        uint64_t size = plain ? take_neighbours(items, &i) : tm_item_size(items->pdata[i++]);
        item->overflows = 0;
        if (!(plain ? copy_plain(writer, item->from, size, error) : copy_converted(writer, error)))
            return false;
        writer->offset += size;
        start_writeback(writer, writer->offset);
    }
    return true;
}

static int by_archive_order(gconstpointer a, gconstpointer b)
{
    const TmItem *x = *(const TmItem *const *)a;
    const TmItem *y = *(const TmItem *const *)b;
    return tm_header_order(x->dtype, x->name, y->dtype, y->name);
}

static bool write_header(Writer *writer, const GPtrArray *items, GTree *metadata, GError **error)
{
    g_autoptr(GString) header = tm_header_begin(metadata);
    uint64_t payloads = 0;
    for (guint i = 0; i < items->len; i++) {
        const TmItem *item = items->pdata[i];
        TmTensor stored = *item->from;
        stored.name = item->name;
        stored.dtype = item->dtype;
        stored.offset = payloads;
        stored.size = tm_item_size(item);
        payloads += stored.size;
        if (payloads >= TM_MAX_BYTES)
            return tm_fail(error, EFBIG, "the size of the archive overflows");
        if (!tm_header_add(header, &stored, error))
            return false;
    }
    if (!tm_header_finish(header, error))
        return false;
    writer->offset = header->len;
    return (tm_reserve(writer->fd, 0, header->len + payloads) &&
            tm_pwrite(writer->fd, header->str, header->len, 0)) ||
           tm_fail_errno(error, "cannot write");
}

bool tm_archive_write(int fd, GPtrArray *items, GTree *metadata, TmProgress *progress, GError **error)
{
    g_ptr_array_sort(items, by_archive_order);
    g_autofree char *converted = g_malloc(CONVERT_BATCH * sizeof(double));
    Writer writer = {.fd = fd, .progress = progress, .converted = converted};
    return write_header(&writer, items, metadata, error) && write_payloads(&writer, items, error);
}
