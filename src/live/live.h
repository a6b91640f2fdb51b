/* The live model: the folder .model, which shows what a publish would write.
 *
 * These are the operations of vfs/vfs.h for the whole mount. Each serves what belongs to the live model, and
 * hands the rest to the vfs. Writing, allocating and flushing need only the vfs.
 *
 * Nothing in its folders may be cached but pages. ESTALE asks for a new lookup, which the kernel makes of its
 * own accord: a companion becomes a node of the tree when it is first changed. */
#pragma once

#include "publish/session.h"
#include "source/discover.h"

typedef struct TmLive TmLive;

/* Call it before any other thread uses the session, with which it ends. */
TmLive *tm_live_new(TmSession *session);

/* Finds the companions now, and not at the first look: for a mount that is about to hide them. */
void tm_live_prepare(TmLive *live);

/* Before mounting: fails if a --companion that serves only the live model matches nothing. */
bool tm_live_check_globs(TmLive *live, GError **error);

static inline bool tm_live_owns(TmIno ino)
{
    return ino >= TM_LIVE_ROOT;
}

/* The number that users see. A companion keeps its own when it becomes a node, or editors would take it for
 * another file. */
TmIno tm_live_number(TmLive *live, TmIno ino);

int tm_live_lookup(TmLive *live, TmIno parent, const char *name, struct stat *st);
void tm_live_forget(TmLive *live, TmIno ino, uint64_t count);
int tm_live_list(TmLive *live, TmHandle *handle, uint64_t offset, bool look_up, TmFiller *filler, void *data);

int tm_live_make(TmLive *live, TmIno parent, const char *name, mode_t mode, uid_t uid, gid_t gid,
                 struct stat *st);
int tm_live_remove(TmLive *live, TmIno parent, const char *name, bool folder);
int tm_live_rename(TmLive *live, TmIno parent, const char *name, TmIno new_parent, const char *new_name,
                   bool replace);

int tm_live_getattr(TmLive *live, TmIno ino, struct stat *st);
int tm_live_setattr(TmLive *live, TmIno ino, TmHandle *handle, unsigned fields, struct stat *st);
int tm_live_xattr(TmLive *live, TmIno ino, const char *name, GString *out);

int tm_live_open(TmLive *live, TmIno ino, int flags, pid_t caller, TmOpened *opened);
int tm_live_read(TmLive *live, TmHandle *handle, size_t size, uint64_t offset, TmSlice *slice);
int tm_live_fsync(TmLive *live, TmHandle *handle);
void tm_live_release(TmLive *live, TmHandle *handle);
