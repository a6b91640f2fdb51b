#include "stage/stub.h"

#include "format/sum.h"
#include "stage/journal.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define MAGIC "tensormount-stub"

enum { MAX_TEXT = 4096, BUFFER = 256 << 10 };
enum { NUMBER, HEADER, SIZE, OFFSET, LENGTH, NUMBERS };

TmStub *tm_stub_new(uint64_t number, TmSlot *slot, GBytes *header)
{
    return g_memdup2(&(TmStub){number, slot, header, .doubts = slot->pile->doubts}, sizeof(TmStub));
}

void tm_stub_free(TmStub *stub)
{
    g_bytes_unref(stub->header);
    g_free(stub);
}

uint64_t tm_stub_end(const TmStub *stub)
{
    return g_bytes_get_size(stub->header) + stub->slot->size;
}

bool tm_stub_takes(const TmStub *stub, const char *data, size_t size, uint64_t offset)
{
    gsize length = 0;
    const char *header = g_bytes_get_data(stub->header, &length);
    return !stub->fixed && !stub->slot->pile->sealed && offset + size <= tm_stub_end(stub) &&
           (offset >= length || memcmp(data, header + offset, MIN(size, length - offset)) == 0);
}

GString *tm_stub_text(const TmStub *stub, uint64_t size)
{
    size_t header = g_bytes_get_size(stub->header);
    GString *text = g_string_new(MAGIC);
    tm_line_text(text, tm_pile_name(stub->slot->pile));
    tm_line_numbers(text, (uint64_t[]){stub->number, header, size, stub->slot->offset, stub->slot->size},
                    NUMBERS);
    return g_string_append_len(g_string_append_c(text, '\n'), g_bytes_get_data(stub->header, NULL),
                               (gssize)header);
}

bool tm_stub_load(TmPiles *piles, int fd, const char *path, uint64_t number, TmStub **stub, uint64_t *size,
                  GError **error)
{
    char text[MAX_TEXT];
    ssize_t count = tm_pread(fd, text, sizeof text, 0);
    if (count < 0)
        return tm_fail_errno(error, "cannot read %s", path);
    const char *end = memchr(text, '\n', (size_t)count);
    if (!end)
        return true;
    g_autofree char *line = g_strndup(text, (size_t)(end - text));
    g_auto(GStrv) fields = g_strsplit(line, " ", 0);
    uint64_t n[NUMBERS];
    TmPile *pile = *line && tm_line_is(fields, MAGIC, 1 + NUMBERS) ? tm_piles_find(piles, fields[1]) : NULL;
    if (!pile || !tm_line_read_numbers(fields + 2, n, NUMBERS) || n[NUMBER] != number ||
        n[HEADER] > (uint64_t)(text + count - end - 1) || n[SIZE] < n[HEADER] ||
        n[SIZE] - n[HEADER] > n[LENGTH])
        return true;
    /* A power cut can bring back a stub whose place was given away. Neither of the two had been synced. */
    TmSlot *slot = tm_pile_reclaim(pile, n[OFFSET], n[LENGTH]);
    *size = slot ? n[SIZE] : 0;
    if (!slot)
        return tm_write_file(path, "", 0, error);
    *stub = tm_stub_new(number, slot, g_bytes_new(end + 1, n[HEADER]));
    (*stub)->fixed = *size < tm_stub_end(*stub);
    return true;
}

bool tm_stub_read(const TmStub *stub, int fd, void *out, size_t size, uint64_t offset)
{
    size_t header = g_bytes_get_size(stub->header);
    size_t done = offset < header ? MIN(size, header - offset) : 0;
    if (done)
        memcpy(out, (const char *)g_bytes_get_data(stub->header, NULL) + offset, done);
    return done == size ||
           tm_slot_read(stub->slot, fd, (char *)out + done, size - done, offset + done - header);
}

bool tm_stub_sum(const TmStub *stub, int fd, uint64_t offset, uint64_t size, uint64_t *sum)
{
    g_autofree char *buffer = g_malloc(MIN(size, BUFFER));
    *sum = 0;
    for (uint64_t done = 0; done < size; done += BUFFER) {
        size_t count = MIN(size - done, BUFFER);
        if (!tm_stub_read(stub, fd, buffer, count, offset + done))
            return false;
        *sum += tm_sum(buffer, count, offset + done);
    }
    return true;
}

bool tm_stub_confirm(TmStub *stub, uint64_t size, uint64_t sum, GError **error)
{
    const TmPile *pile = stub->slot->pile;
    uint64_t doubts = pile->doubts;
    if (!stub->lost && doubts != stub->doubts) {
        g_auto(TmFd) fd = tm_pile_open(pile, error);
        uint64_t found = 0;
        if (fd < 0 || !tm_stub_sum(stub, fd, 0, size, &found))
            return fd >= 0 && tm_fail_errno(error, "cannot read %s", pile->path);
        if (found != sum)
            stub->lost = true;
        else
            stub->doubts = doubts;
    }
    if (stub->lost && pile->sealed)
        return tm_fail(error, EIO, TM_STUB_OVERWRITTEN);
    return !stub->lost || tm_fail(error, EIO, "the disk has lost a part of %s", pile->path);
}

/* Holes stay holes. Sets errno on failure. */
static bool copy_out(const TmStub *stub, int pile, uint64_t size, int fd)
{
    size_t header = g_bytes_get_size(stub->header);
    g_autofree char *buffer = g_malloc(BUFFER);
    for (uint64_t start = 0, end = 0; header + end < size;) {
        if (!tm_slot_next_data(stub->slot, pile, &start, &end))
            return false;
        for (; start < end; start += BUFFER) {
            size_t count = MIN(end - start, BUFFER);
            if (!tm_slot_read(stub->slot, pile, buffer, count, start) ||
                !tm_pwrite(fd, buffer, count, header + start))
                return false;
        }
    }
    return tm_pwrite(fd, g_bytes_get_data(stub->header, NULL), header, 0) && ftruncate(fd, (off_t)size) == 0;
}

bool tm_stub_restore(const TmStub *stub, uint64_t size, const char *path, GError **error)
{
    g_auto(TmFd) pile = tm_pile_open(stub->slot->pile, error);
    g_autofree char *whole = g_strconcat(path, "+", NULL);
    g_auto(TmFd) fd = pile < 0 ? -1 : tm_create(whole, DEFFILEMODE, error);
    bool ok = fd >= 0 &&
              (copy_out(stub, pile, size, fd) || tm_fail_errno(error, "cannot copy it to %s", whole)) &&
              tm_sync_and_close(&fd, whole, error) && tm_rename(whole, path, error);
    if (!ok)
        (void)unlink(whole);
    return ok;
}
