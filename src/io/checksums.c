#include "io/checksums.h"

#include "io/io.h"
#include "io/lock.h"

#include <libdeflate.h>
#include <stdatomic.h>

enum {
    BUFFER = 128 * 1024,
    /* Threads and the kernel's read-ahead bring a run of reads this far out of order. */
    SLACK = 4 << 20,
};

typedef struct {
    TmSummed summed; /* first, for the tree's order */
    char *tensor;    /* the first that lies in it */
    uint64_t due;    /* after this many bytes */
    atomic_bool good;

    pthread_mutex_t lock;
    uint64_t served;
    uint64_t done; /* the bytes that `crc` covers */
    uint32_t crc;
} Stretch;

struct TmChecksums {
    GTree *stretches;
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
    g_free(data);
}

void tm_checksums_add(TmChecksums **checksums, TmSummed stretch, const char *tensor, uint64_t bytes)
{
    if (!*checksums)
        *checksums = g_memdup2(&(TmChecksums){g_tree_new_full(by_offset, NULL, NULL, stretch_free)},
                               sizeof(TmChecksums));
    Stretch *known = g_tree_lookup((*checksums)->stretches, &stretch);
    if (!known) {
        known = g_new(Stretch, 1);
        *known = (Stretch){stretch, g_strndup(tensor, 200), stretch.size, .lock = PTHREAD_MUTEX_INITIALIZER};
        g_tree_insert((*checksums)->stretches, &known->summed, known);
    }
    known->due = MIN(known->due, bytes);
}

void tm_checksums_free(TmChecksums *checksums)
{
    g_tree_unref(checksums->stretches);
    g_free(checksums);
}

static Stretch *find(const TmChecksums *checksums, uint64_t offset)
{
    GTreeNode *after = g_tree_upper_bound(checksums->stretches, &(TmSummed){.offset = offset});
    GTreeNode *node = after ? g_tree_node_previous(after) : g_tree_node_last(checksums->stretches);
    Stretch *stretch = node ? g_tree_node_value(node) : NULL;
    return stretch && offset - stretch->summed.offset < stretch->summed.size ? stretch : NULL;
}

static void add(Stretch *stretch, const void *data, size_t size)
{
    stretch->crc = libdeflate_crc32(stretch->crc, data, size);
    stretch->done += size;
}

static bool read_up_to(Stretch *stretch, int fd, uint64_t end, GError **error)
{
    g_autofree char *buffer = stretch->done < end ? g_malloc(MIN(end - stretch->done, BUFFER)) : NULL;
    while (stretch->done < end) {
        size_t size = MIN(end - stretch->done, BUFFER);
        ssize_t count = tm_pread(fd, buffer, size, stretch->summed.offset + stretch->done);
        if (count != (ssize_t)size)
            return count < 0 ? tm_fail_errno(error, "cannot read it")
                             : tm_fail(error, EIO, "it ends too soon");
        add(stretch, buffer, size);
    }
    return true;
}

bool tm_checksums_note(TmChecksums *checksums, int fd, const void *data, uint64_t size, uint64_t offset,
                       GError **error)
{
    Stretch *stretch = size ? find(checksums, offset) : NULL;
    if (!stretch || stretch->good)
        return true;
    TM_HOLDING(&stretch->lock);
    uint64_t start = offset - stretch->summed.offset;
    uint64_t end = MIN(start + size, stretch->summed.size);
    if (start <= stretch->done + SLACK && !read_up_to(stretch, fd, data ? start : end, error))
        return false;
    if (data && start <= stretch->done && stretch->done < end)
        add(stretch, (const char *)data + (stretch->done - start), end - stretch->done);
    stretch->served += size;
    if (stretch->served >= stretch->due && !read_up_to(stretch, fd, stretch->summed.size, error))
        return false;
    if (stretch->done < stretch->summed.size)
        return true;
    stretch->good = stretch->crc == stretch->summed.crc;
    return stretch->good ||
           tm_fail(error, EIO, "damaged: the member that holds '%s' fails its checksum", stretch->tensor);
}
