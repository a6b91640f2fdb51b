/* What a file's contents are worth to the archive, and what stands in for them if they fail. */
#pragma once

#include "vfs/tree.h"

/* Follows from a file's name and place alone. */
typedef enum { TM_ROLE_SCRATCH, TM_ROLE_TENSOR, TM_ROLE_METADATA } TmRole;

TmRole tm_role_at(const TmNode *parent, const char *name);

/* A removed file is scratch. */
TmRole tm_role_of(const TmNode *node);

typedef enum {
    TM_VERDICT_GOOD,
    TM_VERDICT_UNFINISHED, /* more writing could make it good */
    TM_VERDICT_REFUSED,    /* its header can never be stored */
    TM_VERDICT_UNKNOWN,    /* it could not be read */
} TmVerdict;

/* Judges the blob or, if there is none, the origin. Sets `why` unless it is good. */
TmVerdict tm_judge(TmContent content, TmRole role, GError **why);

/* What a file that takes the place of `old` inherits; it has no blob. With `trust` false, the old
 * blob is a half-made version of the new one and is not kept. Takes no references. */
bool tm_content_fallback(const TmVfs *vfs, TmContent old, TmRole role, bool trust, TmContent *fallback,
                         GError **error);

/* Lets the spare go if the blob is good and closed. A published or synced spare stays until the
 * blob is as safe. */
void tm_content_drop_spare(TmVfs *vfs, TmNode *node);

/* Gives the file a new blob with its first `keep` bytes. Releases the lock while it copies, so
 * the caller must have marked the node busy or closed the gate. */
bool tm_content_restage(TmVfs *vfs, TmNode *node, uint64_t keep, bool trust, GError **error);

/* mv, tar and editors take a file away before they write its successor. These remember what was
 * at a path, so that the successor still counts as an overwrite. */
void tm_removed_remember(TmVfs *vfs, const char *path, TmContent fallback);
TmContent tm_removed_recall(const TmVfs *vfs, const char *path);

/* Call after any new name: it frees the disk space of a remembered blob. */
void tm_removed_settle(TmVfs *vfs, const char *path);

/* A publish makes removals final. With `keep_types` the types are still remembered. */
void tm_removed_forget(TmVfs *vfs, bool keep_types);
