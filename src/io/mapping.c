#include "io/mapping.h"

#include "io/workers.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MIN_MAPPED = 64 * 1024,
    /* Linux allows a process 65,530, and malloc needs some. */
    MAX_MAPPINGS = 45000,
    PIECE = 1 << 20,
    AT_A_TIME = 64 * PIECE,
};

static atomic_uint mappings;

typedef struct {
    const TmLoan *loan;
    const char *data;
    uint64_t offset;
    uint64_t size;
} Summing;

static bool sum_piece(uint64_t index, G_GNUC_UNUSED void *room, void *data, GError **error)
{
    const Summing *summing = data;
    uint64_t skip = index * PIECE;
    return tm_loan_note_bytes(summing->loan, summing->data + skip, MIN(summing->size - skip, PIECE),
                              summing->offset + skip, error);
}

static bool meet_checksums(const TmLoan *loan, const char *data, TmRange range, TmProgress *progress,
                           GError **error)
{
    for (uint64_t done = 0; tm_file_has_checksums(range.file) && done < range.size; done += AT_A_TIME) {
        Summing summing = {loan, data + done, range.offset + done, MIN(range.size - done, AT_A_TIME)};
        if (!tm_work(&(TmWork){(summing.size + PIECE - 1) / PIECE, 1, sum_piece, .data = &summing}, error) ||
            !tm_progress_add(progress, summing.size, error) || !tm_loan_check(loan, error))
            return false;
    }
    return true;
}

void *tm_range_map(TmRange range, TmProgress *progress, GError **error)
{
    g_auto(TmLoan) loan = {0};
    if (!tm_file_borrow(range.file, &loan, error) || !tm_loan_check(&loan, error))
        return NULL;
    size_t lead = range.offset % (uint64_t)sysconf(_SC_PAGESIZE);
    /* Without MAP_NORESERVE, a range that is larger than the memory is refused. */
    char *mapping = range.size < MIN_MAPPED || mappings >= MAX_MAPPINGS
                        ? MAP_FAILED
                        : mmap(NULL, lead + range.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                               loan.fd, (off_t)(range.offset - lead));
    if (mapping == MAP_FAILED) {
        tm_set_error(error, ENOTSUP, "it is to be read, not mapped");
        return NULL;
    }
    mappings++;
    if (meet_checksums(&loan, mapping + lead, range, progress, error))
        return mapping + lead;
    tm_range_unmap(mapping + lead, range.size);
    return NULL;
}

void tm_range_unmap(void *data, size_t size)
{
    size_t lead = (uintptr_t)data % (uintptr_t)sysconf(_SC_PAGESIZE);
    if (munmap((char *)data - lead, lead + size) == 0)
        mappings--;
}
