/* The manifest: each file of an output that we read or wrote. It is *ours*, to replace or to delete, while it
 * has the content that it had then. For any thread.
 *
 * The same inode, size and times show that. With only the size and modification time the same, its sample
 * decides. With another modification time, only the checksum of all of it can. */
#pragma once

#include "format/error.h"

#include <stdint.h>
#include <sys/stat.h>

#define TM_NOT_OURS "another program has written %s; move it away and try again"

/* The recipe of another's config, which we may make follow the weights but never own. */
#define TM_RECIPE_THEIRS UINT64_MAX

/* What the manifest is told of a file. */
typedef struct {
    uint64_t companion; /* 1, or 0 for weights and indexes */
    uint64_t recipe;    /* equal for files that are made of the same; 0 for one as it was found */
    uint64_t sum;       /* tm_sum of all of it, with the lowest bit set; 0 if unknown */
} TmMaking;

typedef struct TmManifest TmManifest;

/* `output` is its path, and must outlive it. Names are below that; "" is the output itself. */
TmManifest *tm_manifest_new(const char *output);
void tm_manifest_free(TmManifest *manifest);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmManifest, tm_manifest_free)

/* Enters the file that has this name now, if any. */
bool tm_manifest_take(TmManifest *manifest, const char *name, TmMaking making, GError **error);

/* Enters the file at `path`, which is to get this name. Until it has, the one that is there stays ours too.
 */
bool tm_manifest_expect(TmManifest *manifest, const char *name, const char *path, TmMaking making,
                        GError **error);
void tm_manifest_arrived(TmManifest *manifest, const char *name);

void tm_manifest_forget(TmManifest *manifest, const char *name);

/* Of the last file that had this name and was ours. Returns false if there was none. */
bool tm_manifest_find(TmManifest *manifest, const char *name, TmMaking *making);

/* Whether a file that we put there is this inode. */
bool tm_manifest_has_inode(TmManifest *manifest, const struct stat *st);

/* Every name, or only those of companions. */
GPtrArray *tm_manifest_names(TmManifest *manifest, bool companions);

typedef enum { TM_OWNER_NOBODY, TM_OWNER_US, TM_OWNER_SHARED, TM_OWNER_OTHER } TmOwner;

/* Whose the file is that has this name now. A folder is nobody's. */
bool tm_manifest_owner(TmManifest *manifest, const char *name, TmOwner *owner, GError **error);

/* Fails for TM_OWNER_OTHER. */
bool tm_manifest_check(TmManifest *manifest, const char *name, GError **error);

/* Each file as a text that tm_manifest_restore takes. docs/work-folder.md gives the format. */
GStrv tm_manifest_list(TmManifest *manifest);
void tm_manifest_restore(TmManifest *manifest, const char *text);
