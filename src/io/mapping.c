#include "io/mapping.h"

#include "io/workers.h"

#include <stdatomic.h>
#include <sys/mman.h>

enum {
    MIN_MAPPED = 64 * 1024,
    /* Linux allows a process 65,530, and malloc needs some. */
    MAX_MAPPINGS = 45000,
    HUGE_PAGE = 2 << 20,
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

/* The cache may hold a file in huge pages, and one of those is mapped at once only if all of it is asked for.
 */
static bool map(int fd, TmRange range, TmMapping *mapping)
{
    uint64_t start = range.offset - range.offset % HUGE_PAGE;
    size_t length = (range.offset + range.size - start + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    /* Without MAP_NORESERVE, a range that is larger than the memory is refused. */
    char *all = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, (off_t)start);
    if (all == MAP_FAILED)
        return false;
    *mapping = (TmMapping){all + (range.offset - start), all, length};
    mappings++;
    return true;
}

bool tm_range_map(TmRange range, TmMapping *mapping, TmProgress *progress, GError **error)
{
    *mapping = (TmMapping){0};
    g_auto(TmLoan) loan = {0};
    if (range.size < MIN_MAPPED || mappings >= MAX_MAPPINGS)
        return true;
    if (!tm_file_borrow(range.file, &loan, error) || !tm_loan_check(&loan, error))
        return false;
    if (!map(loan.fd, range, mapping) || meet_checksums(&loan, mapping->data, range, progress, error))
        return true;
    tm_mapping_clear(mapping);
    return false;
}

void tm_mapping_clear(TmMapping *mapping)
{
    if (mapping->data && munmap(mapping->all, mapping->length) == 0)
        mappings--;
    *mapping = (TmMapping){0};
}
