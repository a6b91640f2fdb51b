#include "io/pile.h"

#include "format/safetensors/header.h"
#include "format/tensor.h"
#include "io/lock.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* It begins with the length of a header that fills its room. Until it is sealed, "pile" is the upper half. */
#define UNSEALED (UINT64_C(0x656C6970) << 32)

enum { THRESHOLD = 64 << 20, WRITEBACK_STEP = 8 << 20 };

uint64_t tm_pile_threshold(void)
{
    return THRESHOLD;
}

static int open_pile(const TmPile *pile, int access)
{
    return open(pile->path, access | O_NOFOLLOW | O_CLOEXEC);
}

int tm_pile_open(const TmPile *pile, GError **error)
{
    int fd = open_pile(pile, O_RDONLY);
    if (fd < 0)
        tm_set_errno(error, "cannot open %s", pile->path);
    return fd;
}

static TmPile *pile_new(const char *path, uint64_t number, int fd)
{
    TmPile *pile = g_new(TmPile, 1);
    void *watch = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);
    *pile = (TmPile){g_strdup(path),
                     number,
                     .fd = -1,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .slots = g_sequence_new(g_free),
                     .closed = watch == MAP_FAILED,
                     .shift = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                     .asking = PTHREAD_MUTEX_INITIALIZER,
                     .watch = watch == MAP_FAILED ? NULL : watch};
    return pile;
}

static bool mark_room(int fd, uint64_t room)
{
    return tm_pwrite(fd, &(uint64_t){UNSEALED | (room - TM_LENGTH_SIZE)}, TM_LENGTH_SIZE, 0);
}

TmPile *tm_pile_create(const char *path, uint64_t number, uint64_t room, GError **error)
{
    g_auto(TmFd) fd = tm_create(path, DEFFILEMODE, error);
    if (fd < 0 || !(mark_room(fd, room) || tm_fail_errno(error, "cannot write %s", path)))
        return NULL;
    TmPile *pile = pile_new(path, number, fd);
    pile->room = room;
    return pile;
}

/* A crash while the room grew leaves zeros before the mark. */
static bool find_mark(int fd, uint64_t size, uint64_t *offset, uint64_t *mark)
{
    *mark = 0;
    for (*offset = 0; *offset < MIN(size, TM_MAX_HEADER); *offset += TM_ROOM_STEP) {
        if (tm_pread(fd, mark, sizeof *mark, *offset) < 0)
            return false;
        if (*mark)
            break;
    }
    return true;
}

TmPile *tm_pile_reopen(const char *path, uint64_t number, GError **error)
{
    g_auto(TmFd) fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    struct stat st;
    uint64_t offset = 0;
    uint64_t mark = 0;
    if (fd >= 0)
        (void)posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    if (fd < 0 || fstat(fd, &st) != 0 || !find_mark(fd, (uint64_t)st.st_size, &offset, &mark)) {
        tm_set_errno(error, "cannot read %s", path);
        return NULL;
    }
    TmPile *pile = pile_new(path, number, fd);
    bool unsealed = (mark ^ UNSEALED) <= TM_MAX_HEADER;
    /* If that is nonsense, the checksums of its payloads will tell. */
    pile->room = offset + TM_LENGTH_SIZE + (uint32_t)mark;
    pile->sealed = !unsealed || st.st_nlink > 1;
    pile->stamp = pile->sealed ? tm_stamp(&st) : 0;
    pile->promised = true;
    return pile;
}

void tm_pile_unwatch(TmPile *pile)
{
    if (pile->watch)
        munmap(g_steal_pointer(&pile->watch), 1);
}

void tm_pile_free(TmPile *pile)
{
    tm_pile_unwatch(pile);
    g_sequence_free(pile->slots);
    g_free(pile->path);
    g_free(pile);
}

/* Where the slot before this place ends. */
static uint64_t end_before(GSequenceIter *link)
{
    const TmSlot *slot = g_sequence_iter_is_begin(link) ? NULL : g_sequence_get(g_sequence_iter_prev(link));
    return slot ? slot->offset + slot->size : 0;
}

static uint64_t end_of(const TmPile *pile)
{
    return end_before(g_sequence_get_end_iter(pile->slots));
}

bool tm_pile_is_empty(TmPile *pile)
{
    TM_HOLDING(&pile->lock);
    return g_sequence_is_empty(pile->slots);
}

bool tm_pile_takes(TmPile *pile, uint64_t size, uint64_t limit)
{
    TM_HOLDING(&pile->lock);
    return !pile->sealed && !pile->closed && size <= limit && end_of(pile) <= limit - size;
}

static TmSlot *insert(TmPile *pile, GSequenceIter *next, uint64_t offset, uint64_t size)
{
    TmSlot *slot = g_new(TmSlot, 1);
    *slot = (TmSlot){pile, offset, size, g_sequence_insert_before(next, slot)};
    return slot;
}

TmSlot *tm_pile_append(TmPile *pile, uint64_t size)
{
    TM_HOLDING(&pile->lock);
    uint64_t offset = end_of(pile);
    if (pile->sealed || pile->closed || size >= TM_MAX_BYTES - offset ||
        truncate(pile->path, (off_t)(pile->room + offset + size)) != 0)
        return NULL;
    return insert(pile, g_sequence_get_end_iter(pile->slots), offset, size);
}

int tm_slot_compare(const TmSlot *x, const TmSlot *y)
{
    return x->offset != y->offset ? (x->offset > y->offset) - (x->offset < y->offset)
                                  : (x->size > y->size) - (x->size < y->size);
}

static int by_place(gconstpointer a, gconstpointer b, G_GNUC_UNUSED gpointer data)
{
    return tm_slot_compare(a, b);
}

TmSlot *tm_pile_reclaim(TmPile *pile, uint64_t offset, uint64_t size)
{
    TM_HOLDING(&pile->lock);
    GSequenceIter *next =
        g_sequence_search(pile->slots, &(TmSlot){pile, offset, .size = size}, by_place, NULL);
    uint64_t limit = g_sequence_iter_is_end(next) ? TM_MAX_BYTES : ((TmSlot *)g_sequence_get(next))->offset;
    bool vacant = end_before(next) <= offset && offset <= limit && size <= limit - offset;
    return vacant ? insert(pile, next, offset, size) : NULL;
}

/* Frees the space between this place and the slot before it. A pile that cannot takes no more, so that it can
 * go as a whole one day. */
static void wipe_before(TmPile *pile, GSequenceIter *link)
{
    uint64_t start = end_before(link);
    const TmSlot *next = g_sequence_iter_is_end(link) ? NULL : g_sequence_get(link);
    if (pile->sealed || (next && next->offset == start))
        return;
    off_t from = (off_t)(pile->room + start);
    g_auto(TmFd) fd = next ? open_pile(pile, O_WRONLY) : -1;
    pile->closed |= next ? fd < 0 || fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, from,
                                               (off_t)(next->offset - start)) != 0
                         : truncate(pile->path, from) != 0;
}

void tm_pile_tidy(TmPile *pile)
{
    TM_HOLDING(&pile->lock);
    GSequenceIter *link = g_sequence_get_begin_iter(pile->slots);
    for (; !g_sequence_iter_is_end(link); link = g_sequence_iter_next(link))
        wipe_before(pile, link);
    wipe_before(pile, link);
}

void tm_slot_free(TmSlot *slot, bool wipe)
{
    TmPile *pile = slot->pile;
    TM_HOLDING(&pile->lock);
    GSequenceIter *next = g_sequence_iter_next(slot->link);
    g_sequence_remove(slot->link);
    if (wipe)
        wipe_before(pile, next);
}

/* Only a file that has left the work folder is open to others. */
static bool notice_changes(TmPile *pile, int fd)
{
    if (!pile->stamp)
        return true;
    TM_HOLDING(&pile->lock);
    struct stat st;
    if (fstat(fd, &st) != 0)
        return false;
    pile->doubts += tm_stamp(&st) != pile->stamp;
    pile->stamp = tm_stamp(&st);
    return true;
}

void tm_pile_suspect(TmPile *pile)
{
    if (pile->sealed)
        pile->doubts++;
}

bool tm_slot_read(const TmSlot *slot, int fd, void *data, size_t size, uint64_t offset)
{
    TmPile *pile = slot->pile;
    pthread_rwlock_rdlock(&pile->shift);
    ssize_t count = tm_pread(fd, data, size, pile->room + slot->offset + offset);
    pthread_rwlock_unlock(&pile->shift);
    if (count >= 0)
        memset((char *)data + count, 0, size - (size_t)count);
    return count >= 0 && notice_changes(pile, fd);
}

bool tm_slot_write(const TmSlot *slot, int fd, const void *data, size_t size, uint64_t offset)
{
    TmPile *pile = slot->pile;
    pthread_rwlock_rdlock(&pile->shift);
    uint64_t start = pile->room + slot->offset + offset;
    bool ok = tm_pwrite(fd, data, size, start);
    pthread_rwlock_unlock(&pile->shift);
    /* So the disk works while the writer does. It is only a hint: a sync reports any error. */
    if (ok && atomic_fetch_add(&pile->unflushed, size) + size >= WRITEBACK_STEP) {
        pile->unflushed = 0;
        (void)sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    }
    return ok;
}

bool tm_slot_reserve(const TmSlot *slot, int fd, uint64_t offset, uint64_t size)
{
    TmPile *pile = slot->pile;
    TM_HOLDING(&pile->lock);
    return pile->sealed || size == 0 || tm_reserve(fd, pile->room + slot->offset + offset, size);
}

bool tm_slot_next_data(const TmSlot *slot, int fd, uint64_t *start, uint64_t *end)
{
    TM_HOLDING(&slot->pile->lock);
    uint64_t base = slot->pile->room + slot->offset;
    off_t data = lseek(fd, (off_t)(base + *end), SEEK_DATA);
    off_t hole = data < 0 ? -1 : lseek(fd, data, SEEK_HOLE);
    *start = hole < 0 ? slot->size : MIN((uint64_t)data - base, slot->size);
    *end = hole < 0 ? slot->size : MIN((uint64_t)hole - base, slot->size);
    return hole >= 0 || errno == ENXIO;
}

/* After an error the cache holds what the disk does not, so that is dropped. */
static bool hear_disk(TmPile *pile, int fd, bool sync, GError **error)
{
    TM_HOLDING(&pile->asking);
    if (sync ? fsync(fd) == 0
             : sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) == 0 || errno == ENOSYS)
        return true;
    tm_set_errno(error, "the disk could not store %s", pile->path);
    (void)sync_file_range(fd, 0, 0,
                          SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
    (void)posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    pile->doubts++;
    return false;
}

bool tm_pile_ask(TmPile *pile, bool sync, GError **error)
{
    pthread_mutex_lock(&pile->lock);
    pile->promised |= sync;
    pile->doubts += !pile->watch;
    pthread_mutex_unlock(&pile->lock);
    g_auto(TmFd) fd = open_pile(pile, O_RDONLY);
    if (fd < 0 || !notice_changes(pile, fd))
        return tm_fail_errno(error, "cannot open %s", pile->path);
    return hear_disk(pile, fd, sync, error);
}

/* The filesystem moves the payloads' blocks, and copies nothing. A power cut could leave that half done. */
static bool grow(TmPile *pile, int fd, uint64_t room, const char **obstacle, GError **error)
{
    if (pile->promised) {
        *obstacle = "its header has outgrown its room since a sync or a resume";
        return true;
    }
    pthread_rwlock_wrlock(&pile->shift);
    bool grown = fallocate(fd, FALLOC_FL_INSERT_RANGE, 0, (off_t)(room - pile->room)) == 0;
    if (grown)
        pile->room = room;
    pthread_rwlock_unlock(&pile->shift);
    if (!grown && (errno == EOPNOTSUPP || errno == EINVAL))
        *obstacle = "its header has outgrown its room, which this filesystem cannot enlarge";
    else if (!grown)
        return tm_fail_errno(error, "cannot make room for the header in %s", pile->path);
    return true;
}

/* The length goes last, as it is the seal. The header covers any mark that growing has moved, so the one at
 * the start must be right by then. */
static bool write_header(TmPile *pile, int fd, GBytes *header, uint64_t size, GError **error)
{
    const char *bytes = g_bytes_get_data(header, NULL);
    uint64_t room = pile->room;
    pile->sealed = mark_room(fd, room) && tm_reserve(fd, 0, room) &&
                   ftruncate(fd, (off_t)(room + size)) == 0 &&
                   tm_pwrite(fd, bytes + TM_LENGTH_SIZE, room - TM_LENGTH_SIZE, TM_LENGTH_SIZE) &&
                   tm_pwrite(fd, bytes, TM_LENGTH_SIZE, 0);
    return pile->sealed || tm_fail_errno(error, "cannot write %s", pile->path);
}

static bool is_archive(int fd, GBytes *header, uint64_t size)
{
    size_t length = g_bytes_get_size(header);
    g_autofree char *found = g_malloc(length);
    struct stat st;
    return fstat(fd, &st) == 0 && (uint64_t)st.st_size == length + size &&
           tm_pread(fd, found, length, 0) == (ssize_t)length &&
           memcmp(found, g_bytes_get_data(header, NULL), length) == 0;
}

bool tm_pile_seal(TmPile *pile, GBytes *header, uint64_t size, const char **obstacle, GError **error)
{
    TM_HOLDING(&pile->lock);
    uint64_t room = g_bytes_get_size(header);
    g_auto(TmFd) fd = open_pile(pile, pile->sealed ? O_RDONLY : O_RDWR);
    if (fd < 0)
        return tm_fail_errno(error, "cannot open %s", pile->path);
    if (pile->sealed && !is_archive(fd, header, size))
        *obstacle = "it has changed since it was first published";
    else if (!pile->sealed && end_of(pile) != size)
        *obstacle = "a file that is no part of it lies at its end";
    else if (!pile->sealed && (room % TM_ROOM_STEP || room < pile->room))
        *obstacle = "its header is too near the limit of the format";
    else if (!pile->sealed && room > pile->room && !grow(pile, fd, room, obstacle, error))
        return false;
    if (*obstacle)
        return true;
    if ((!pile->sealed && !write_header(pile, fd, header, size, error)) || !hear_disk(pile, fd, true, error))
        return false;
    struct stat st;
    if (fstat(fd, &st) != 0)
        return tm_fail_errno(error, "%s", pile->path);
    if (!pile->stamp)
        pile->stamp = tm_stamp(&st);
    return true;
}
