#include "output/copy.h"

#include "format/sum.h"
#include "io/workers.h"
#include "tensor/payload.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <sys/vfs.h>

enum {
    COPY_CHUNK = 8 << 20,
    BUFFER = 256 << 10,
    /* Checksums are worked out in such steps, at most so far ahead of the copy that the cache keeps the
       pages. */
    SUM_CHUNK = 1 << 20,
    MAX_LEAD = 32 << 20,
    LEAD_PAUSE_US = 2000,
};

/* The part of an extent that has been cloned. */
typedef struct {
    uint64_t skip;
    uint64_t size;
} Shared;

typedef struct {
    int fd;
    TmProgress *progress;
    uint64_t start;               /* of the extent being written */
    atomic_uint_fast64_t written; /* from the start of the file, with no gap */
    uint64_t flushed;
    const TmImage *image;
    const Shared *shared; /* for each extent */
    atomic_bool over;
    char *buffer; /* through which all is copied, if it is summed */
    uint64_t sum;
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

static bool write_run(const void *bytes, size_t size, uint64_t offset, void *data, GError **error)
{
    Writer *writer = data;
    if (!tm_pwrite(writer->fd, bytes, size, writer->start + offset))
        return tm_fail_errno(error, "cannot write");
    if (writer->buffer)
        writer->sum += tm_sum(bytes, size, writer->start + offset);
    return note_written(writer, writer->start + offset, size, error);
}

/* Copies the bytes from `done` to `end` of the extent being written. */
static bool copy_range(Writer *writer, TmRange range, uint64_t done, uint64_t end, GError **error)
{
    while (done < end) {
        uint64_t to = writer->start + done;
        uint64_t chunk = writer->buffer ? BUFFER : COPY_CHUNK;
        uint64_t count = MIN(end - done, chunk - to % chunk);
        if (writer->buffer ? !tm_file_read(range.file, writer->buffer, count, range.offset + done, error) ||
                                 !write_run(writer->buffer, count, done, writer, error)
                           : !tm_file_copy(range.file, range.offset + done, count, writer->fd, to, error) ||
                                 !note_written(writer, to, count, error))
            return false;
        done += count;
    }
    return true;
}

static bool copy_around(Writer *writer, TmRange range, Shared shared, GError **error)
{
    return copy_range(writer, range, 0, shared.skip, error) &&
           note_written(writer, writer->start + shared.skip, shared.size, error) &&
           copy_range(writer, range, shared.skip + shared.size, range.size, error);
}

static bool copy_item(Writer *writer, TmItem *item, GError **error)
{
    TmScan scan = {.take = write_run, .data = writer, .measures = item->cast != TM_CAST_NONE};
    bool ok = tm_payload_scan(item->from, item->dtype, &scan, error);
    item->loss = scan.loss;
    return ok || tm_item_blame(item, error);
}

/* Clones the whole blocks of an extent that keeps its place within a block. */
static bool clone_extent(const Writer *writer, const TmExtent *extent, uint64_t block, Shared *shared,
                         GError **error)
{
    TmRange range = extent->range;
    uint64_t skip = (block - extent->start % block) % block;
    if (extent->item || tm_file_is_diverted(range.file) || range.offset % block != extent->start % block ||
        range.size < skip + block)
        return true;
    uint64_t size = (range.size - skip) / block * block;
    int refusal = 0;
    if (!tm_file_clone(range.file, range.offset + skip, size, writer->fd, extent->start + skip, &refusal,
                       error))
        return false;
    *shared = (Shared){skip, refusal ? 0 : size};
    writer->progress->cloned += shared->size;
    if (refusal)
        writer->progress->clone_refusal = refusal;
    return true;
}

/* Clones what it can, and reserves space for the rest. */
static bool claim_blocks(const Writer *writer, const TmImage *image, Shared *shared, GError **error)
{
    struct statfs disk;
    if (fstatfs(writer->fd, &disk) != 0)
        return tm_fail_errno(error, "cannot write");
    uint64_t block = MAX((uint64_t)disk.f_bsize, TM_BLOCK);
    uint64_t claimed = 0;
    for (guint i = 0; i < image->extents->len; i++) {
        const TmExtent *extent = &g_array_index(image->extents, TmExtent, i);
        if (!clone_extent(writer, extent, block, &shared[i], error))
            return false;
        if (shared[i].size == 0)
            continue;
        uint64_t start = extent->start + shared[i].skip;
        if (!tm_reserve(writer->fd, claimed, start - claimed))
            return tm_fail_errno(error, "cannot write");
        claimed = start + shared[i].size;
    }
    /* tmpfs reserves page by page on one core, which adds a quarter to a cast. Its free space is enough. */
    if (disk.f_type == TMPFS_MAGIC && image->size / block < disk.f_bavail)
        return true;
    return tm_reserve(writer->fd, claimed, image->size - claimed) || tm_fail_errno(error, "cannot write");
}

/* Where its bytes begin. */
static TmRange origin_of(const TmExtent *extent)
{
    return extent->item ? (TmRange){extent->item->from->file, extent->item->from->offset, 0} : extent->range;
}

static bool is_far(const TmExtent *extent)
{
    return tm_file_far(origin_of(extent).file, NULL);
}

static int by_origin(gconstpointer a, gconstpointer b)
{
    const TmExtent *x = *(const TmExtent *const *)a;
    const TmExtent *y = *(const TmExtent *const *)b;
    if (!is_far(x) || !is_far(y))
        return is_far(y) - is_far(x);
    TmRange first = origin_of(x);
    TmRange second = origin_of(y);
    int order = g_strcmp0(tm_file_path(first.file), tm_file_path(second.file));
    return order ? order : (first.offset > second.offset) - (first.offset < second.offset);
}

/* Those that lie far away are read as they lie there, so that they come in long ranges, and a digest of their
 * file can follow. The others keep their order. */
static GPtrArray *order_extents(const GArray *extents, TmForecast *forecast)
{
    GPtrArray *order = g_ptr_array_sized_new(extents->len);
    bool far = false;
    for (guint i = 0; i < extents->len; i++) {
        g_ptr_array_add(order, &g_array_index(extents, TmExtent, i));
        far = far || is_far(order->pdata[i]);
    }
    if (far)
        g_ptr_array_sort(order, by_origin);
    for (guint i = 0; far && i < order->len; i++) {
        const TmExtent *extent = order->pdata[i];
        if (extent->item)
            tm_payload_expect(extent->item->from, extent->item->dtype, UINT64_MAX, 0, forecast);
        else
            tm_forecast_add(forecast, extent->range);
    }
    tm_forecast_issue(forecast);
    return order;
}

static bool write_extents(Writer *writer, GError **error)
{
    const GArray *extents = writer->image->extents;
    g_auto(TmForecast) forecast = {0};
    g_autoptr(GPtrArray) order = order_extents(extents, &forecast);
    for (guint i = 0; i < order->len; i++) {
        const TmExtent *extent = order->pdata[i];
        if (extent->start != writer->written && is_far(extent))
            writer->flushed = extent->start - extent->start % COPY_CHUNK;
        writer->written = writer->start = extent->start;
        Shared shared = writer->shared[extent - &g_array_index(extents, TmExtent, 0)];
        if (!(extent->item ? copy_item(writer, extent->item, error)
                           : copy_around(writer, extent->range, shared, error)))
            return false;
        start_writeback(writer, extent->start + extent->range.size);
    }
    return true;
}

static bool is_summed(const TmExtent *extent)
{
    return !extent->item && tm_file_has_checksums(extent->range.file) && !is_far(extent);
}

/* The kernel's copy keeps one core busy, so another can work out the checksums that it will need. */
static void sum_ahead(const Writer *writer)
{
    const GArray *extents = writer->image->extents;
    for (guint i = 0; i < extents->len; i++) {
        const TmExtent *extent = &g_array_index(extents, TmExtent, i);
        TmRange range = extent->range;
        for (uint64_t done = 0; is_summed(extent) && done < range.size; done += SUM_CHUNK) {
            while (!writer->over && extent->start + done > writer->written + MAX_LEAD)
                g_usleep(LEAD_PAUSE_US);
            if (writer->over)
                return;
            tm_range_prepare((TmRange){range.file, range.offset + done, MIN(range.size - done, SUM_CHUNK)});
        }
    }
}

static bool write_or_sum(uint64_t index, G_GNUC_UNUSED void *room, void *data, GError **error)
{
    Writer *writer = data;
    if (index > 0) {
        sum_ahead(writer);
        return true;
    }
    bool ok = write_extents(writer, error);
    writer->over = true;
    return ok;
}

bool tm_image_write(const TmImage *image, int fd, uint64_t *sum, TmProgress *progress, GError **error)
{
    g_autofree Shared *shared = g_new0(Shared, image->extents->len + 1);
    g_autofree char *buffer = sum ? g_malloc(BUFFER) : NULL;
    Writer writer = {.fd = fd, .progress = progress, .image = image, .shared = shared, .buffer = buffer};
    uint64_t cloned = progress->cloned;
    if (!claim_blocks(&writer, image, shared, error) ||
        !write_run(g_bytes_get_data(image->header, NULL), g_bytes_get_size(image->header), 0, &writer, error))
        return false;
    bool summed = false;
    for (guint i = 0; !summed && i < image->extents->len; i++)
        summed = is_summed(&g_array_index(image->extents, TmExtent, i));
    bool ok = tm_work(&(TmWork){1U + summed, .room = 1, .prepare = write_or_sum, .data = &writer}, error);
    if (sum)
        *sum = progress->cloned == cloned ? writer.sum | 1 : 0;
    return ok;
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
            return tm_item_blame(item, error);
        item->loss = scan.loss;
    }
    return true;
}
