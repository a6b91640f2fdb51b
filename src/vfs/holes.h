/* Telling the holes of a sparse copy, which are zeros that its writer means, from gaps that are yet to be
 * filled.
 *
 * A copier opens a file for writing only, starts at its first byte, and never goes back. Its holes are whole
 * sectors, as with cp and tar; or it ends by setting the length that the file already has, as rsync does. A
 * writer that only sets the length ahead of time does neither. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* What one handle has done. */
typedef struct {
    bool possible;
    bool ragged;      /* a hole is not of whole sectors, and the length has not been confirmed since */
    uint64_t start;   /* the file had nothing from here on, until this handle gave it that */
    uint64_t reached; /* the end of its last write, or the length that it set */
} TmHoles;

TmHoles tm_holes_begin(bool write_only, uint64_t file_size);

/* `before` is the size that the file had. */
void tm_holes_note_write(TmHoles *holes, uint64_t before, uint64_t offset, uint64_t size);
void tm_holes_note_resize(TmHoles *holes, uint64_t before, uint64_t size);

/* Whether all from `start` to the end of the file is its copy. */
bool tm_holes_are_meant(const TmHoles *holes, uint64_t file_size);
