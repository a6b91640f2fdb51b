/* Each pass counts the next bits of the magnitudes that begin as the least one does. */
#include "tensor/computed/largest.h"

#include "tensor/computed/merges.h"

#include <string.h>

enum { ALL_BITS = 31, BITS = 12, BINS = 1 << BITS, GROUP = 32 };

typedef struct {
    uint32_t bins[BINS];
    uint32_t rest; /* the bits that any of them has below those */
} Counts;

typedef struct {
    uint32_t start;  /* the bits that are known */
    uint32_t known;  /* a mask of them */
    unsigned shift;  /* of those that are being counted */
    uint64_t wanted; /* among those that begin so */
    uint64_t bins[BINS];
    uint32_t rest;
    uint64_t end;
} Search;

TM_VECTORISED(count_bits, (const TmLoose32 *bits, size_t count, const Search *search, Counts *counts),
              (bits, count, search, counts))
{
    const uint32_t known = search->known;
    const uint32_t start = search->start;
    const unsigned shift = search->shift;
    for (size_t i = 0; !known && i < count; i++)
        counts->bins[bits[i] >> shift & (BINS - 1)]++;
    /* Few match, and at no pattern, so they are picked out with no branch. */
    uint32_t rest = known ? 0 : UINT32_MAX;
    for (size_t done = 0; known && done < count; done += GROUP) {
        uint32_t matches = 0;
        for (uint32_t i = 0; i < MIN(count - done, GROUP); i++)
            matches |= (uint32_t)((bits[done + i] & known) == start) << i;
        for (; matches; matches &= matches - 1) {
            uint32_t found = bits[done + (unsigned)__builtin_ctz(matches)];
            counts->bins[(found & TM_MAGNITUDE & ~known) >> shift]++;
            rest |= found;
        }
    }
    counts->rest = rest & ((1U << shift) - 1);
}

static void see_bits(TmStudied piece, const void *search)
{
    tm_subtract_base(piece.b, piece.a, piece.count);
    count_bits((const TmLoose32 *)piece.b, piece.count, search, piece.result);
}

static bool gather_bits(TmStudied piece, void *data)
{
    Search *search = data;
    const Counts *counts = piece.result;
    for (size_t bin = 0; bin < BINS; bin++)
        search->bins[bin] += counts->bins[bin];
    search->rest |= counts->rest;
    return true;
}

TM_VECTORISED(count_equal, (const TmLoose32 *bits, size_t count, uint32_t least, uint32_t *equal),
              (bits, count, least, equal))
{
    uint32_t found = 0;
    for (size_t i = 0; i < count; i++)
        found += (bits[i] & TM_MAGNITUDE) == least;
    *equal = found;
}

static void see_equal(TmStudied piece, const void *search)
{
    tm_subtract_base(piece.b, piece.a, piece.count);
    count_equal((const TmLoose32 *)piece.b, piece.count, ((const Search *)search)->start, piece.result);
}

static bool gather_equal(TmStudied piece, void *data)
{
    Search *search = data;
    uint32_t equal = *(uint32_t *)piece.result;
    if (equal < search->wanted) {
        search->wanted -= equal;
        return true;
    }
    for (search->end = piece.first; search->wanted; search->end++)
        search->wanted -= (tm_bits_of(piece.b[search->end - piece.first]) & TM_MAGNITUDE) == search->start;
    return false;
}

bool tm_find_largest(const TmFormula *formula, size_t input, uint64_t count, TmLargest *largest,
                     GError **error)
{
    g_autofree Search *search = g_new(Search, 1);
    *search = (Search){.shift = ALL_BITS, .wanted = count, .rest = 1, .end = UINT64_MAX};
    bool all = count == tm_tensor_elements(formula->inputs);
    while (!all && search->rest) {
        search->shift -= MIN(search->shift, BITS);
        search->rest = 0;
        memset(search->bins, 0, sizeof search->bins);
        if (!tm_formula_pass(formula, (TmPass){0, input, sizeof(Counts), see_bits, gather_bits, search},
                             error))
            return false;
        uint32_t bin = BINS - 1;
        for (; bin > 0 && search->bins[bin] < search->wanted; bin--)
            search->wanted -= search->bins[bin];
        search->start |= bin << search->shift;
        search->known = TM_MAGNITUDE >> search->shift << search->shift;
        all = search->bins[bin] == search->wanted;
    }
    /* Of those that are equal, the first ones count. */
    if (!all && search->start &&
        !tm_formula_pass(formula, (TmPass){0, input, sizeof(uint32_t), see_equal, gather_equal, search},
                         error))
        return false;
    *largest = (TmLargest){search->start, search->end};
    return true;
}
