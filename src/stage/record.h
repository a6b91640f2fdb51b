/* The journal's records. Each states a result, so that replay needs no judgement. A change is
 * recorded first and made only if that worked. */
#pragma once

#include "stage/blob.h"
#include "stage/journal.h"

#define TM_WORK_MAGIC "tensormount-work"

enum { TM_WORK_VERSION = 6, TM_MAX_SPARES = 4 };

typedef enum { TM_BASE_NONE, TM_BASE_SOURCE, TM_BASE_OUTPUT } TmBaseKind;

/* What the journal's changes apply to. */
typedef struct {
    TmBaseKind kind;
    uint64_t stamp;
    uint64_t command; /* a hash of the sources' paths */
    bool tree;
    bool existed;          /* the output was there before the first mount */
    uint64_t output_stamp; /* as we last saw or left it */
    uint64_t sample;       /* of the source; 0 if unknown */
    uint64_t selection;    /* a hash of the options that chose and renamed its tensors, or 0 */
} TmBase;

typedef struct {
    mode_t mode;
    uid_t uid;
    gid_t gid;
    struct timespec atime;
    struct timespec mtime;
    struct timespec ctime;
} TmAttrs;

/* What a file or a folder is. vfs/tree.h explains the contents. */
typedef struct {
    TmAttrs attrs;
    const char *origin; /* by its name in the base, or NULL */
    TmBlob *blob;
    TmBlob *spares[TM_MAX_SPARES];
    const TmDtype *replaces;
} TmState;

/* Each of these appends whole lines to `out`, and returns it. */

/* A journal's first two lines. */
GString *tm_record_base(GString *out, const TmBase *base);

/* The file or folder at `path` now has this state. It came from `from` unless that is NULL. */
GString *tm_record_state(GString *out, const char *from, const char *path, const TmState *state);

/* Its size and sum, and whether it is whole, durable or damaged. */
GString *tm_record_blob(GString *out, const TmBlob *blob);

GString *tm_record_remove(GString *out, const char *path);

/* What is ours in the output. The texts mean nothing here. */
GString *tm_record_manifest(GString *out, char *const *manifest);

/* The output is about to get this stamp. `synced` tells whether the blobs in it are durable. */
GString *tm_record_publish(GString *out, uint64_t stamp, bool synced);

/* A record with no fields. */
GString *tm_record_word(GString *out, const char *word);
