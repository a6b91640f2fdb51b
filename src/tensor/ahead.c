#include "tensor/ahead.h"

#include "io/lock.h"

enum { SLOTS = 4, MIN_READ = 128 * 1024 };

typedef struct {
    const TmTensor *tensor; /* NULL for none */
    size_t size;
    uint64_t offset;
} Read;

typedef struct {
    Read read;
    bool busy;
    TmSlice slice;
} Slot;

struct TmAhead {
    TmNpyStyle style;
    pthread_mutex_t lock;
    pthread_cond_t prepared;
    Read noted;
    Slot slots[SLOTS];
    size_t next;
};

TmAhead *tm_ahead_new(TmNpyStyle style)
{
    TmAhead *ahead = g_new(TmAhead, 1);
    *ahead = (TmAhead){style, .lock = PTHREAD_MUTEX_INITIALIZER, .prepared = PTHREAD_COND_INITIALIZER};
    return ahead;
}

void tm_ahead_free(TmAhead *ahead)
{
    for (Slot *slot = ahead->slots; slot < ahead->slots + SLOTS; slot++)
        tm_slice_clear(&slot->slice);
    g_free(ahead);
}

static bool serves(const Slot *slot, Read read)
{
    return slot->read.tensor == read.tensor && slot->read.offset == read.offset &&
           slot->read.size >= read.size;
}

static bool take(TmAhead *ahead, Read read, TmSlice *slice)
{
    TM_HOLDING(&ahead->lock);
    for (Slot *slot = ahead->slots; slot < ahead->slots + SLOTS; slot++) {
        while (slot->busy && serves(slot, read))
            pthread_cond_wait(&ahead->prepared, &ahead->lock);
        if (serves(slot, read)) {
            *slice = slot->slice;
            *slot = (Slot){0};
            return true;
        }
    }
    return false;
}

bool tm_ahead_slice(TmAhead *ahead, const TmTensor *tensor, size_t size, uint64_t offset, TmSlice *slice,
                    GError **error)
{
    if (take(ahead, (Read){tensor, size, offset}, slice)) {
        /* It lies past the header, so it is one piece. A mapping shows the file as it is now. */
        struct iovec *piece = &slice->pieces[slice->count - 1];
        piece->iov_len = MIN(piece->iov_len, size);
        if (!tm_file_check(tensor->file, error))
            return false;
    } else if (!tm_view_slice(tensor, &ahead->style, size, offset, slice, error)) {
        return false;
    }
    TM_HOLDING(&ahead->lock);
    /* The first of a run is often a little short. A file that lies far away looks ahead by itself. */
    if (size >= MIN_READ && !tm_file_far(tensor->file, NULL))
        ahead->noted = (Read){tensor, (size_t)1 << g_bit_storage(size - 1), offset + size};
    return true;
}

/* Gives the slot, now busy, with the slice that it had; or NULL. */
static Slot *reserve(TmAhead *ahead, Read *read, TmSlice *old)
{
    TM_HOLDING(&ahead->lock);
    *read = ahead->noted;
    ahead->noted.tensor = NULL;
    Slot *slot = ahead->slots;
    while (slot < ahead->slots + SLOTS && slot->read.tensor)
        slot++;
    if (read->tensor && slot == ahead->slots + SLOTS)
        slot = &ahead->slots[ahead->next++ % SLOTS];
    if (!read->tensor || slot->busy)
        return NULL;
    *old = slot->slice;
    *slot = (Slot){*read, .busy = true};
    return slot;
}

void tm_ahead_prepare(TmAhead *ahead)
{
    Read read;
    TmSlice slice = {0};
    Slot *slot = reserve(ahead, &read, &slice);
    if (!slot)
        return;
    tm_slice_clear(&slice);
    bool ok = tm_view_slice(read.tensor, &ahead->style, read.size, read.offset, &slice, NULL) &&
              slice.pieces[slice.count - 1].iov_len > 0;
    if (!ok)
        tm_slice_clear(&slice);
    TM_HOLDING(&ahead->lock);
    *slot = ok ? (Slot){read, .slice = slice} : (Slot){0};
    pthread_cond_broadcast(&ahead->prepared);
}
