/* Finding the checkpoints that a source stands for. */
#pragma once

#include "io/file.h"
#include "source/found.h"
#include "source/names.h"
#include "source/opening.h"

/* The live model in the root of a mount, which its inode number tells from any other folder of that name. */
#define TM_LIVE_NAME ".model"
#define TM_LIVE_ROOT (UINT64_C(1) << 32)

/* Enough for models--name/snapshots/revision/unet. */
enum { TM_SEARCH_DEPTH = 4 };

/* The path of the live model if the source is the root of a mount, or else NULL. */
char *tm_live_model_of(const char *source);

/* An array of at least one TmFound. In a folder it overlooks `output` unless that is NULL. */
GPtrArray *tm_discover(const char *source, TmPurpose purpose, const char *output, GError **error);

/* Gives the text of an index, ready for tm_index_walk, and its shards. The caller frees both even
 * after a failure. */
bool tm_read_index(const char *path, GBytes **text, GPtrArray **shards, GError **error);
