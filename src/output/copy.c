#include "output/copy.h"

#include "tensor/payload.h"

#include <fcntl.h>

enum { COPY_CHUNK = 8 << 20 };

typedef struct {
    int fd;
    TmProgress *progress;
    uint64_t start;   /* of the extent being written */
    uint64_t written; /* from the start of the file, with no gap */
    uint64_t flushed;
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

static bool note_written(Writer *writer, uint64_t offset, uint64_t size, GError **error)
{
    if (offset == writer->written)
        writer->written += size;
    start_writeback(writer, writer->written);
    return tm_progress_add(writer->progress, size, error);
}

static bool copy_range(Writer *writer, TmRange range, GError **error)
{
    for (uint64_t done = 0; done < range.size;) {
        uint64_t to = writer->start + done;
        uint64_t count = MIN(range.size - done, COPY_CHUNK - to % COPY_CHUNK);
        if (!tm_file_copy(range.file, range.offset + done, count, writer->fd, to, error) ||
            !note_written(writer, to, count, error))
            return false;
        done += count;
    }
    return true;
}

static bool write_run(const void *bytes, size_t size, uint64_t offset, void *data, GError **error)
{
    Writer *writer = data;
    if (!tm_pwrite(writer->fd, bytes, size, writer->start + offset))
        return tm_fail_errno(error, "cannot write");
    return note_written(writer, writer->start + offset, size, error);
}

static bool copy_item(Writer *writer, TmItem *item, GError **error)
{
    TmScan scan = {.take = write_run, .data = writer, .measures = item->cast != TM_CAST_NONE};
    bool ok = tm_payload_scan(item->from, item->dtype, &scan, error);
    item->loss = scan.loss;
    return ok;
}

bool tm_image_write(const TmImage *image, int fd, TmProgress *progress, GError **error)
{
    if (!tm_reserve(fd, 0, image->size) ||
        !tm_pwrite(fd, g_bytes_get_data(image->header, NULL), g_bytes_get_size(image->header), 0))
        return tm_fail_errno(error, "cannot write");
    Writer writer = {.fd = fd, .progress = progress};
    for (guint i = 0; i < image->extents->len; i++) {
        const TmExtent *extent = &g_array_index(image->extents, TmExtent, i);
        writer.start = writer.written = extent->start;
        if (!(extent->item ? copy_item(&writer, extent->item, error)
                           : copy_range(&writer, extent->range, error)))
            return false;
        start_writeback(&writer, extent->start + extent->range.size);
    }
    return true;
}

static bool pass_over(G_GNUC_UNUSED const void *bytes, size_t size, G_GNUC_UNUSED uint64_t offset,
                      void *progress, GError **error)
{
    return tm_progress_add(progress, size, error);
}

bool tm_image_measure(const TmImage *image, TmProgress *progress, GError **error)
{
    for (guint i = 0; i < image->extents->len; i++) {
        TmItem *item = g_array_index(image->extents, TmExtent, i).item;
        if (!item || item->cast == TM_CAST_NONE)
            continue;
        TmScan scan = {.take = pass_over, .data = progress, .measures = true};
        progress->total += tm_item_size(item);
        if (!tm_payload_scan(item->from, item->dtype, &scan, error))
            return false;
        item->loss = scan.loss;
    }
    return true;
}
