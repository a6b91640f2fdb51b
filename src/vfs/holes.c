#include "vfs/holes.h"

enum { SECTOR = 512 };

TmHoles tm_holes_begin(bool write_only, uint64_t file_size)
{
    return (TmHoles){.possible = write_only, .start = file_size};
}

void tm_holes_note_write(TmHoles *holes, uint64_t before, uint64_t offset, uint64_t size)
{
    bool alone = before == MAX(holes->reached, holes->start);
    holes->possible &= alone && (holes->reached ? offset >= holes->reached : offset == 0);
    holes->ragged |= offset > before && (before % SECTOR || offset % SECTOR);
    holes->reached = offset + size;
}

void tm_holes_note_resize(TmHoles *holes, uint64_t before, uint64_t size)
{
    holes->possible &= size <= before || (holes->reached > 0 && before == MAX(holes->reached, holes->start));
    holes->ragged = size != before && (holes->ragged || (size > before && before % SECTOR));
    holes->start = MIN(holes->start, size);
    holes->reached = size > before ? size : MIN(holes->reached, size);
}

bool tm_holes_are_meant(const TmHoles *holes, uint64_t file_size)
{
    return holes->possible && !holes->ragged && holes->reached == file_size;
}
