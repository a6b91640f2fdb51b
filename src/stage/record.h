/* Writing the journal's records. Each states a result, so that replay needs no judgement. A change
 * is recorded first and made only if that worked. */
#pragma once

#include "vfs/tree.h"

#define TM_WORK_MAGIC "tensormount-work"
#define TM_JOURNAL "journal"
#define TM_JOURNAL_NEXT "journal.next"
#define TM_STAGED "staged"

enum { TM_WORK_VERSION = 1 };

/* The file or folder at `path` now has this state. It came from `from` unless that is NULL. */
bool tm_record_state(TmVfs *vfs, const char *from, const char *path, TmAttrs attrs, TmContent content,
                     GError **error);

/* The same for a node. Does nothing if it has been removed. */
bool tm_record_node(TmVfs *vfs, const TmNode *node, TmAttrs attrs, TmContent content, GError **error);

bool tm_record_remove(TmVfs *vfs, const char *path, GError **error);

/* The output is about to get this stamp. `synced` tells whether the blobs in it are durable. */
bool tm_record_publish(TmJournal *journal, uint64_t stamp, bool synced, GError **error);
bool tm_record_synced(TmVfs *vfs, GError **error);

/* Makes TM_JOURNAL_NEXT, with its first two lines. */
bool tm_record_begin(const TmVfs *vfs, const TmBase *base, TmJournal *journal, GError **error);

/* Records the whole tree, for a journal whose base is the archive that vfs->stored_as describes. */
bool tm_record_tree(const TmVfs *vfs, TmJournal *journal, GError **error);

/* Renames TM_JOURNAL_NEXT to TM_JOURNAL, durably. Needs no lock. */
bool tm_record_promote(const TmVfs *vfs, GError **error);

/* Makes every record so far durable. Releases the lock meanwhile. */
bool tm_record_sync(TmVfs *vfs, GError **error);

/* The name under which the journal's base holds an origin, or NULL if it does not. */
const char *tm_record_origin_name(const TmVfs *vfs, const TmTensor *origin);

/* Differs after a restart of the machine. "" if unknown. */
char *tm_boot_id(void);
