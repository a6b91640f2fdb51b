#include "io/checksums.h"

#include "io/lock.h"

#include <libdeflate.h>
#include <stdatomic.h>
#include <zlib.h>

enum {
    BUFFER = 128 * 1024,
    /* Threads and the kernel's read-ahead bring a run of reads this far out of order. */
    SLACK = 4 << 20,
    MAX_EARLY = 16,
};

/* The sum of a read that came before its turn. */
typedef struct {
    uint64_t start;
    uint64_t end;
    uint32_t crc;
} Part;

typedef struct {
    TmSummed summed;          /* first, for the tree's order */
    char *tensor;             /* the first that lies in it */
    atomic_uint_fast64_t due; /* after this many bytes */
    atomic_uint_fast64_t served;
    atomic_bool good;

    pthread_mutex_t lock;
    atomic_uint_fast64_t done; /* the bytes that `crc` covers */
    uint32_t crc;
    GSList *early; /* of Part, by their starts */
} Stretch;

struct TmChecksums {
    GTree *stretches;
    pthread_mutex_t lock; /* of the tree alone */
};

static int by_offset(gconstpointer a, gconstpointer b, G_GNUC_UNUSED gpointer data)
{
    uint64_t x = ((const TmSummed *)a)->offset;
    uint64_t y = ((const TmSummed *)b)->offset;
    return (x > y) - (x < y);
}

static void stretch_free(gpointer data)
{
    g_free(((Stretch *)data)->tensor);
    g_slist_free_full(((Stretch *)data)->early, g_free);
    g_free(data);
}

TmChecksums *tm_checksums_new(void)
{
    return g_memdup2(
        &(TmChecksums){g_tree_new_full(by_offset, NULL, NULL, stretch_free), PTHREAD_MUTEX_INITIALIZER},
        sizeof(TmChecksums));
}

void tm_checksums_add(TmChecksums *checksums, TmSummed stretch, const char *tensor, uint64_t bytes)
{
    TM_HOLDING(&checksums->lock);
    Stretch *known = g_tree_lookup(checksums->stretches, &stretch);
    if (!known) {
        known = g_new(Stretch, 1);
        *known = (Stretch){stretch, g_strndup(tensor, 200), stretch.size, .lock = PTHREAD_MUTEX_INITIALIZER};
        g_tree_insert(checksums->stretches, &known->summed, known);
    }
    if (bytes < known->due)
        known->due = bytes;
}

void tm_checksums_free(TmChecksums *checksums)
{
    g_tree_unref(checksums->stretches);
    g_free(checksums);
}

static Stretch *find(TmChecksums *checksums, uint64_t offset)
{
    TM_HOLDING(&checksums->lock);
    GTreeNode *after = g_tree_upper_bound(checksums->stretches, &(TmSummed){.offset = offset});
    GTreeNode *node = after ? g_tree_node_previous(after) : g_tree_node_last(checksums->stretches);
    Stretch *stretch = node ? g_tree_node_value(node) : NULL;
    return stretch && offset - stretch->summed.offset < stretch->summed.size ? stretch : NULL;
}

static bool read_up_to(Stretch *stretch, TmSummable file, uint64_t end, GError **error)
{
    g_autofree char *buffer = stretch->done < end ? g_malloc(MIN(end - stretch->done, BUFFER)) : NULL;
    while (stretch->done < end) {
        size_t size = MIN(end - stretch->done, BUFFER);
        if (!file.read(file.data, buffer, size, stretch->summed.offset + stretch->done, error))
            return false;
        stretch->crc = libdeflate_crc32(stretch->crc, buffer, size);
        stretch->done += size;
    }
    return true;
}

/* Sums at least up to `end`, and reads only what no part covers. */
static bool advance(Stretch *stretch, TmSummable file, uint64_t end, GError **error)
{
    for (Part *part; stretch->early && (part = stretch->early->data)->start <= MAX(end, stretch->done);) {
        if (!read_up_to(stretch, file, part->start, error))
            return false;
        if (part->start == stretch->done) {
            stretch->crc =
                (uint32_t)crc32_combine(stretch->crc, part->crc, (z_off_t)(part->end - part->start));
            stretch->done = part->end;
        }
        stretch->early = g_slist_delete_link(stretch->early, stretch->early);
        g_free(part);
    }
    return read_up_to(stretch, file, end, error);
}

static int by_start(gconstpointer a, gconstpointer b)
{
    return (((const Part *)a)->start > ((const Part *)b)->start) -
           (((const Part *)a)->start < ((const Part *)b)->start);
}

/* Counts `served` bytes as read. */
static bool follow(Stretch *stretch, TmSummable file, const void *data, Part part, uint64_t served,
                   GError **error)
{
    bool near = part.start <= stretch->done + SLACK && part.end > stretch->done;
    bool due = served && atomic_fetch_add(&stretch->served, served) + served >= stretch->due;
    /* A copy must not wait for the thread that prepares what it will need next. */
    if (!near && !due && stretch->done < stretch->summed.size)
        return true;
    /* Before the lock, so that threads share the work. */
    if (near && data)
        part.crc = libdeflate_crc32(0, data, part.end - part.start);
    TM_HOLDING(&stretch->lock);
    if (near && data)
        stretch->early = g_slist_insert_sorted(stretch->early, g_memdup2(&part, sizeof part), by_start);
    bool waits = !near || (data && g_slist_length(stretch->early) < MAX_EARLY);
    uint64_t end = waits ? 0 : part.end;
    if (!advance(stretch, file, due ? stretch->summed.size : end, error))
        return false;
    if (stretch->done < stretch->summed.size)
        return true;
    stretch->good = stretch->crc == stretch->summed.crc;
    return stretch->good ||
           tm_fail(error, EBADMSG, "damaged: the member that holds '%s' fails its checksum", stretch->tensor);
}

static Part part_of(const Stretch *stretch, uint64_t size, uint64_t offset)
{
    uint64_t start = offset - stretch->summed.offset;
    return (Part){start, .end = MIN(start + size, stretch->summed.size)};
}

bool tm_checksums_note(TmChecksums *checksums, TmSummable file, const void *data, uint64_t size,
                       uint64_t offset, GError **error)
{
    Stretch *stretch = size ? find(checksums, offset) : NULL;
    return !stretch || stretch->good ||
           follow(stretch, file, data, part_of(stretch, size, offset), size, error);
}

void tm_checksums_prepare(TmChecksums *checksums, TmSummable file, uint64_t size, uint64_t offset)
{
    Stretch *stretch = find(checksums, offset);
    if (stretch && !stretch->good)
        (void)follow(stretch, file, NULL, part_of(stretch, size, offset), 0, NULL);
}
