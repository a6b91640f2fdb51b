#include "remote/reader.h"

#include "io/lock.h"
#include "remote/ahead.h"
#include "remote/extents.h"

#include <string.h>
#include <unistd.h>

enum {
    HEAD = 128 << 10, /* holds the header of most files */
    LEAST_FETCH = 16 << 10,
    /* A read that skips no more than this goes on with a run. */
    SLACK = 256 << 10,
    /* No owner has more ranges queued than this, whatever size a server claims. */
    MAX_EXPECTED = 1 << 16,
    /* What a page fault reads on either side, and a page. */
    AROUND = 132 << 10,
    LEAST_PROBES = 3,
    SCOUTS = 8,
};

static uint64_t end_of(const TmFetched *extent)
{
    return extent->offset + extent->size;
}

static TmFetched *extent_at(TmObject *object, uint64_t offset)
{
    TmFetched *extent = tm_extent_before(object, offset);
    return extent && offset < end_of(extent) ? extent : NULL;
}

/* Where the gap ends that this offset lies in. */
static uint64_t end_of_gap(TmObject *object, uint64_t offset, uint64_t limit)
{
    const TmFetched *next = tm_extent_after(object, offset);
    return MIN(MIN(limit, object->size), next ? next->offset : limit);
}

static void expect(TmObject *object, uint64_t size, uint64_t offset, const void *owner)
{
    uint64_t end = MIN(offset + size, object->size);
    /* So that even a modest range comes over several connections. */
    uint64_t piece = CLAMP(size / 8, 1 << 20, TM_MAX_FETCH);
    for (unsigned count = 0; offset < end && count < MAX_EXPECTED; count++) {
        const TmFetched *extent = extent_at(object, offset);
        if (!extent)
            extent = tm_extent_add((TmFetched){object, offset,
                                               end_of_gap(object, offset, MIN(offset + piece, end)) - offset,
                                               owner, .expected = owner != NULL, .run = offset});
        offset = end_of(extent);
    }
}

void tm_object_expect(void *object, uint64_t size, uint64_t offset, const void *owner)
{
    TM_HOLDING(tm_extents_lock());
    expect(object, size, offset, owner);
    tm_extents_pump();
}

void tm_object_warm(TmObject *object)
{
    tm_object_expect(object, HEAD, 0, NULL);
}

static int by_value(gconstpointer a, gconstpointer b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

void tm_object_divide(void *data, GArray *starts)
{
    TmObject *object = data;
    g_array_sort(starts, by_value);
    TM_HOLDING(tm_extents_lock());
    g_clear_pointer(&object->starts, g_array_unref);
    object->starts = starts;
}

/* What has been read before is mostly in the kernel's cache, unless this is read `again` too. */
static void guess(TmObject *object, uint64_t run, uint64_t offset, uint64_t end, bool again)
{
    TmGuess ahead = tm_guess_ahead(object->starts, object->size, object->bytes_served, run, offset, end);
    for (uint64_t at = end; (at = again ? at : tm_ranges_skip(&object->served, at)) < ahead.end;) {
        TmFetched *extent = extent_at(object, at);
        if (!extent) {
            uint64_t stop = end_of_gap(object, at, MIN(at + ahead.piece, ahead.end));
            uint64_t known = stop;
            if (!again && tm_ranges_next(&object->served, &known, &(uint64_t){at}))
                stop = MIN(stop, known);
            if ((stop - at < ahead.piece && stop == ahead.end && stop != ahead.edge) ||
                !tm_extents_have_room(stop - at))
                return;
            tm_extent_demand(tm_extent_add((TmFetched){object, at, stop - at, .run = run, .guessed = true}));
            at = stop;
            continue;
        }
        tm_extent_touch(extent);
        at = end_of(extent);
    }
}

/* A loader that maps a file first touches the start of every tensor, one after the other and in any order.
 * The kernel reads around each, which no reader of single tensors does. */
static void scout(TmObject *object, uint64_t offset, uint64_t end)
{
    const GArray *starts = object->starts;
    if ((extent_at(object, offset) && extent_at(object, end - 1)) || !tm_reads_a_tail(starts, offset, end) ||
        ++object->probes < LEAST_PROBES)
        return;
    for (guint last = MIN(object->scouted + object->probes * SCOUTS, starts->len); object->scouted < last;) {
        uint64_t from = g_array_index(starts, uint64_t, object->scouted);
        uint64_t to = from;
        while (object->scouted < last &&
               g_array_index(starts, uint64_t, object->scouted) - to <= 2 * (uint64_t)AROUND)
            to = g_array_index(starts, uint64_t, object->scouted++);
        from -= MIN(from, AROUND);
        expect(object, to + AROUND - from, from, NULL);
    }
}

static uint64_t find_run(TmObject *object, uint64_t offset)
{
    const TmFetched *near = tm_extent_before(object, offset);
    return near && !near->expected && offset <= end_of(near) + SLACK ? MIN(near->run, offset) : offset;
}

/* Gives the range at `offset` with a use, and has the next few on their way too. */
static TmFetched *demand(TmObject *object, uint64_t run, uint64_t offset, uint64_t end)
{
    TmFetched *first = NULL;
    end = MIN(end, offset + 2 * (uint64_t)TM_MAX_FETCH);
    do {
        TmFetched *extent = extent_at(object, offset);
        uint64_t wanted = CLAMP(end - offset, offset ? LEAST_FETCH : HEAD, TM_MAX_FETCH);
        if (!extent)
            extent = tm_extent_add((TmFetched){
                object, offset, end_of_gap(object, offset, offset + wanted) - offset, .run = run});
        if (!first)
            (first = extent)->users++;
        offset = end_of(extent);
        tm_extent_demand(extent);
    } while (offset < end);
    return first;
}

static bool await(const TmFetched *extent, GError **error)
{
    while (extent->state == TM_FETCH_FETCHING)
        if (!tm_extents_wait(error))
            return false;
    return extent->state == TM_FETCH_READY ||
           tm_fail(error, extent->error->code, "%s", extent->error->message);
}

bool tm_object_measure(TmObject *object, GError **error)
{
    if (object->size != TM_UNKNOWN_SIZE)
        return true;
    TM_HOLDING(tm_extents_lock());
    TmFetched *head = demand(object, 0, 0, 1);
    bool ok = await(head, error);
    tm_extent_release(head);
    return ok;
}

/* Takes the digest as far as the ranges in memory go. One thread at a time does, and it releases the lock. */
static void digest(TmObject *object)
{
    object->digester = getpid();
    for (TmFetched *next; object->digested < object->size && (next = extent_at(object, object->digested)) &&
                          next->state == TM_FETCH_READY;) {
        uint64_t skip = object->digested - next->offset;
        next->users++;
        pthread_mutex_unlock(tm_extents_lock());
        tm_digest_add(&object->digest, next->data + skip, next->size - skip);
        pthread_mutex_lock(tm_extents_lock());
        object->digested = end_of(next);
        tm_extent_release(next);
    }
    g_autofree char *found = object->digested == object->size ? tm_digest_finish(&object->digest) : NULL;
    object->damaged = found && strcmp(found, object->sha256) != 0;
    object->digester = 0;
    tm_extents_signal();
}

/* A digest that the parent of a fork was in the middle of is given up. */
static bool check_digest(TmObject *object, GError **error)
{
    while (object->digester == getpid())
        if (!tm_extents_wait(error))
            return false;
    if (object->sha256 && !object->digester && object->digested < object->size)
        digest(object);
    return !object->damaged || tm_fail(error, EIO,
                                       "%s: damaged: its bytes do not have the SHA-256 that the Hub lists; "
                                       "only opening it again, as by a new mount, fetches them anew",
                                       object->path);
}

bool tm_object_read(void *data, void *out, size_t size, uint64_t offset, GError **error)
{
    TmObject *object = data;
    if (offset > object->size || size > object->size - offset)
        return tm_fail(error, EIO, "%s: a read goes past its end", object->path);
    TM_HOLDING(tm_extents_lock());
    uint64_t end = offset + size;
    uint64_t run = find_run(object, offset);
    bool again = tm_ranges_skip(&object->served, offset) >= end;
    if (size && !again && run == offset)
        scout(object, offset, end);
    /* Once it has too many gaps, more is fetched twice. */
    (void)tm_ranges_add(&object->served, offset, end);
    object->bytes_served += size;
    bool ok = true;
    for (uint64_t at = offset; ok && at < end;) {
        TmFetched *extent = demand(object, run, at, end);
        uint64_t stop = MIN(end, end_of(extent));
        if (!extent->expected)
            guess(object, run, offset, MIN(end, at + 2 * (uint64_t)TM_MAX_FETCH), again);
        if ((ok = await(extent, error))) {
            pthread_mutex_unlock(tm_extents_lock());
            memcpy((char *)out + (at - offset), extent->data + (at - extent->offset), stop - at);
            pthread_mutex_lock(tm_extents_lock());
            ok = check_digest(object, error);
            tm_extent_serve(extent, stop - at, stop == end_of(extent));
        }
        tm_extent_release(extent);
        tm_extents_pump();
        at = stop;
    }
    return ok;
}
