#include "output/archive.h"

#include "format/safetensors/header.h"
#include "tensor/payload.h"

#include <fcntl.h>

enum { COPY_CHUNK = 8 << 20 };

typedef struct {
    int fd;
    TmProgress *progress;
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

static bool write_run(const void *bytes, size_t size, uint64_t offset, void *data, GError **error)
{
    Writer *writer = data;
    if (!tm_pwrite(writer->fd, bytes, size, writer->offset + offset))
        return tm_fail_errno(error, "cannot write");
    return tm_progress_add(writer->progress, size, error);
}

static bool copy_converted(Writer *writer, GError **error)
{
    TmScan scan = {.take = write_run, .data = writer};
    bool ok = tm_payload_scan(writer->item->from, writer->item->dtype, &scan, error);
    writer->item->overflows = scan.overflows;
    return ok;
}

static bool is_plain(const TmItem *item)
{
    return tm_payload_range(item->from, item->dtype, &(TmRange){0});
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
    Writer writer = {.fd = fd, .progress = progress};
    return write_header(&writer, items, metadata, error) && write_payloads(&writer, items, error);
}
