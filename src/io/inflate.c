#include "io/inflate.h"

#include "io/io.h"
#include "io/lock.h"

#include <fcntl.h>
#include <libdeflate.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

enum {
    MAX_POINTS = 512, /* of 40 KB each */
    POINTS_PER_STREAM = 256,
    MIN_INTERVAL = 1 << 20,
    BUFFER = 128 * 1024,
    MIN_SPILLS = 8,
    MAX_SPILLS = 256,
};

struct TmInflater {
    TmDeflated deflated;
    pthread_mutex_t lock; /* held for a read, so that the next finds where this one ended. It comes first */
    bool trusted;         /* its checksum has held, or it has none */
    const char *damage;   /* how it has failed that, or NULL */
    bool midway;          /* under the shared lock: the last pick was not of its end */
};

/* The state of inflating after `out` bytes. */
typedef struct {
    const TmInflater *owner;
    z_stream stream;
    uint64_t in;
    uint64_t out;
    uint32_t crc;
    bool lasting; /* at an interval, so a read goes on with a copy */
} Point;

typedef struct {
    const TmInflater *owner;
    int fd;
} Spill;

static struct {
    pthread_mutex_t lock;
    GQueue points; /* the most recently used first */
    GQueue spills; /* likewise */
    unsigned room; /* for that many */
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER, .room = MIN_SPILLS};

static void point_free(Point *point)
{
    (void)inflateEnd(&point->stream);
    g_free(point);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Point, point_free)

/* A copy of `from`, or the start if that is NULL. Gives NULL without memory. */
static Point *point_new(const TmInflater *owner, Point *from)
{
    Point *point = g_new(Point, 1);
    *point =
        from ? (Point){owner, .in = from->in, .out = from->out, .crc = from->crc} : (Point){.owner = owner};
    if ((from ? inflateCopy(&point->stream, &from->stream) : inflateInit2(&point->stream, -MAX_WBITS)) !=
        Z_OK)
        g_clear_pointer(&point, g_free);
    return point;
}

/* The last point at or before `offset`. The caller holds the shared lock. */
static GList *nearest(const TmInflater *owner, uint64_t offset)
{
    GList *best = NULL;
    for (GList *link = shared.points.head; link; link = link->next) {
        const Point *point = link->data;
        if (point->owner == owner && point->out <= offset &&
            (!best || point->out > ((Point *)best->data)->out))
            best = link;
    }
    return best;
}

static Point *take_point(const TmInflater *owner, uint64_t offset)
{
    TM_HOLDING(&shared.lock);
    GList *link = nearest(owner, offset);
    if (!link)
        return point_new(owner, NULL);
    Point *point = link->data;
    g_queue_delete_link(&shared.points, link);
    if (point->out == offset && !point->lasting)
        return point;
    /* A read that was overtaken may still want this one. */
    g_queue_push_head(&shared.points, point);
    return point_new(owner, point);
}

static void leave_point(Point *point, bool lasting)
{
    TM_HOLDING(&shared.lock);
    GList *link = nearest(point->owner, point->out);
    if (link && ((Point *)link->data)->out == point->out) {
        ((Point *)link->data)->lasting |= lasting;
        point_free(point);
        return;
    }
    point->lasting = lasting;
    g_queue_push_head(&shared.points, point);
    if (shared.points.length > MAX_POINTS)
        point_free(g_queue_pop_tail(&shared.points));
}

static void spill_free(Spill *spill)
{
    tm_close(spill->fd);
    g_free(spill);
}

/* The caller holds the shared lock. */
static Spill *take_spill(const TmInflater *owner)
{
    for (GList *link = shared.spills.head; link; link = link->next) {
        Spill *spill = link->data;
        if (spill->owner == owner) {
            g_queue_delete_link(&shared.spills, link);
            return spill;
        }
    }
    return NULL;
}

TmInflater *tm_inflater_new(TmDeflated deflated)
{
    TmInflater *inflater = g_atomic_rc_box_new(TmInflater);
    *inflater = (TmInflater){deflated, PTHREAD_MUTEX_INITIALIZER, .trusted = deflated.crc == 0};
    return inflater;
}

TmInflater *tm_inflater_ref(TmInflater *inflater)
{
    return g_atomic_rc_box_acquire(inflater);
}

static void forget(gpointer inflater)
{
    TM_HOLDING(&shared.lock);
    for (GList *link = shared.points.head, *next = NULL; link; link = next) {
        next = link->next;
        if (((Point *)link->data)->owner == inflater) {
            point_free(link->data);
            g_queue_delete_link(&shared.points, link);
        }
    }
    Spill *spill = take_spill(inflater);
    if (spill)
        spill_free(spill);
}

void tm_inflater_unref(TmInflater *inflater)
{
    g_atomic_rc_box_release_full(inflater, forget);
}

static bool fail_damaged(TmInflater *inflater, const TmLoan *loan, const char *how, GError **error)
{
    if (!tm_loan_check(loan, error))
        return false;
    inflater->damage = how;
    return tm_fail(error, EIO, "%s is damaged: a deflated member %s", tm_file_path(loan->file), how);
}

/* Inflates the next `size` bytes. What it has read and not used stays in `input` for the next call. */
static bool advance(TmInflater *inflater, Point *point, const TmLoan *loan, Bytef *input, Bytef *out,
                    uInt size, GError **error)
{
    const TmDeflated *deflated = &inflater->deflated;
    z_stream *stream = &point->stream;
    stream->next_out = out;
    stream->avail_out = size;
    while (stream->avail_out) {
        if (!stream->avail_in) {
            stream->next_in = input;
            stream->avail_in = (uInt)MIN(deflated->stored - point->in, MIN(size + 1024, BUFFER));
            if (!tm_loan_read(loan, input, stream->avail_in, deflated->offset + point->in, error))
                return false;
        }
        uInt offered = stream->avail_in;
        int result = inflate(stream, Z_NO_FLUSH);
        point->in += offered - stream->avail_in;
        if (result == Z_MEM_ERROR)
            return tm_fail(error, ENOMEM, "no memory to inflate %s", tm_file_path(loan->file));
        if (result != Z_OK && (result != Z_STREAM_END || stream->avail_out))
            return fail_damaged(inflater, loan, "does not inflate", error);
    }
    point->out += size;
    if (inflater->trusted)
        return true;
    point->crc = libdeflate_crc32(point->crc, out, size);
    if (point->out < deflated->size)
        return true;
    inflater->trusted = point->crc == deflated->crc;
    return inflater->trusted || fail_damaged(inflater, loan, "fails its checksum", error);
}

static bool read_locked(TmInflater *inflater, const TmLoan *loan, Bytef *out, size_t size, uint64_t offset,
                        GError **error)
{
    if (inflater->damage && !inflater->trusted)
        return fail_damaged(inflater, loan, inflater->damage, error);
    g_autoptr(Point) point = take_point(inflater, offset);
    if (!point)
        return tm_fail(error, ENOMEM, "no memory to inflate %s", tm_file_path(loan->file));
    point->stream.avail_in = 0;
    g_autofree Bytef *buffers = g_malloc_n(2, BUFFER);
    uint64_t interval = MAX(inflater->deflated.size / POINTS_PER_STREAM, MIN_INTERVAL);
    while (point->out < offset + size) {
        bool skips = point->out < offset;
        uint64_t count = MIN((skips ? offset : offset + size) - point->out, interval - point->out % interval);
        if (!advance(inflater, point, loan, buffers, skips ? buffers + BUFFER : out + (point->out - offset),
                     (uInt)MIN(count, BUFFER), error))
            return false;
        Point *copy = point->out % interval ? NULL : point_new(inflater, point);
        if (copy)
            leave_point(copy, true);
    }
    if (point->out < inflater->deflated.size)
        leave_point(g_steal_pointer(&point), false);
    return true;
}

bool tm_inflater_read(TmInflater *inflater, const TmLoan *loan, void *out, size_t size, uint64_t offset,
                      GError **error)
{
    TM_HOLDING(&inflater->lock);
    uint64_t end = inflater->deflated.size;
    Bytef last = 0;
    return size == 0 || (read_locked(inflater, loan, out, size, offset, error) &&
                         (inflater->trusted || read_locked(inflater, loan, &last, 1, end - 1, error)));
}

bool tm_inflater_peek(TmInflater *inflater, const TmLoan *loan, void *out, size_t size, GError **error)
{
    TM_HOLDING(&inflater->lock);
    return size == 0 || read_locked(inflater, loan, out, size, 0, error);
}

static bool add_spill(TmInflater *inflater, const TmLoan *loan, GError **error)
{
    g_autofree char *path = g_build_filename(g_get_tmp_dir(), "tensormount-XXXXXX", NULL);
    g_auto(TmFd) fd = mkostemp(path, O_CLOEXEC);
    bool ok = fd >= 0 && unlink(path) == 0;
    g_autofree Bytef *buffer = g_malloc(MIN_INTERVAL);
    for (uint64_t done = 0; ok && done < inflater->deflated.size; done += MIN_INTERVAL) {
        size_t count = MIN(inflater->deflated.size - done, MIN_INTERVAL);
        if (!read_locked(inflater, loan, buffer, count, done, error))
            return false;
        ok = tm_pwrite(fd, buffer, count, done);
    }
    if (!ok)
        return tm_fail_errno(error, "cannot inflate a member of %s into %s (set TMPDIR)",
                             tm_file_path(loan->file), g_get_tmp_dir());
    TM_HOLDING(&shared.lock);
    /* It lost its last file in the middle of being read, so more streams are read in turn than have room. */
    if (inflater->midway)
        shared.room = MIN(shared.room + 1, MAX_SPILLS);
    g_queue_push_head(&shared.spills, g_memdup2(&(Spill){inflater, g_steal_fd(&fd)}, sizeof(Spill)));
    if (shared.spills.length > shared.room)
        spill_free(g_queue_pop_tail(&shared.spills));
    return true;
}

/* Returns false if the stream has no file, and sets *count otherwise. */
static bool read_spill(TmInflater *inflater, void *out, size_t size, uint64_t offset, ssize_t *count)
{
    TM_HOLDING(&shared.lock);
    Spill *spill = take_spill(inflater);
    if (!spill)
        return false;
    g_queue_push_head(&shared.spills, spill);
    inflater->midway = offset + size < inflater->deflated.size;
    *count = tm_pread(spill->fd, out, size, offset);
    return true;
}

bool tm_inflater_pick(TmInflater *inflater, const TmLoan *loan, void *out, size_t size, uint64_t offset,
                      GError **error)
{
    TM_HOLDING(&inflater->lock);
    ssize_t count = 0;
    while (!read_spill(inflater, out, size, offset, &count))
        if (!add_spill(inflater, loan, error))
            return false;
    return count == (ssize_t)size ||
           tm_fail(error, EIO, "cannot read a temporary file in %s", g_get_tmp_dir());
}
