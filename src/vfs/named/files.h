/* Whole files by their paths, for a caller that is no kernel. One thread at a time may use vfs/named. */
#pragma once

#include "io/progress.h"
#include "vfs/vfs.h"

/* The scratch file in which a tensor is made, so that it arrives whole or not at all. */
#define TM_ARRIVING ".tensormount-arriving"

/* What a file is to hold: `head`, then `size` bytes. */
typedef struct {
    GBytes *head;
    uint64_t size;
    /* Gives a range of those, which it may put in `room`; or NULL. Ranges begin at multiples of TM_PIECE. */
    const void *(*give)(const void *data, void *room, size_t size, uint64_t offset, GError **error);
    const void *data;
    mode_t readers;
} TmFilling;

/* A multiple of the size of every item. */
enum { TM_PIECE = 3 << 18 };

/* Writes over the file, or makes it and its folders. After a failure it is unfinished. */
bool tm_path_write(TmVfs *vfs, const char *path, const TmFilling *filling, TmProgress *progress,
                   GError **error);

/* Likewise, but by way of the scratch file, so a failure changes nothing. Not for the live model. */
bool tm_path_replace(TmVfs *vfs, const char *path, const TmFilling *filling, TmProgress *progress,
                     GError **error);

GBytes *tm_path_read(TmVfs *vfs, const char *path, size_t limit, GError **error);

/* Makes the folders that `to` needs. */
bool tm_path_move(TmVfs *vfs, const char *from, const char *to, GError **error);

/* Fails with ENOENT if there is no such file. */
bool tm_path_remove(TmVfs *vfs, const char *path, GError **error);
