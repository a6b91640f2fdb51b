/* One file of a layout. */
#pragma once

#include "output/append.h"
#include "output/image.h"

typedef enum { TM_NEW_SHARD, TM_NEW_INDEX, TM_NEW_WRITTEN, TM_NEW_UNTOUCHED } TmNewKind;

/* Of the last two kinds are the companions: those that the user wrote, and the others. */
typedef struct {
    TmNewKind kind;
    char *path;
    TmImage *image;
    mode_t readers;
    uint64_t recipe;  /* as in output/manifest.h */
    size_t component; /* of a shard or an index */
    GPtrArray *items; /* of a shard */
    TmAppending appending;
    TmFile *original; /* that an untouched companion is made from */
    bool in_output;   /* that is the output's own file; or the shard is the very one that is there */
} TmNewFile;

/* Takes over what `file` owns. The references are not for several threads at once. */
TmNewFile *tm_new_file(TmNewFile file);
void tm_new_file_unref(gpointer file);

static inline TmNewFile *tm_new_file_ref(TmNewFile *file)
{
    return g_rc_box_acquire(file);
}
