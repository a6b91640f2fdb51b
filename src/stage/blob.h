/* A blob is a staged file: the bytes that a user wrote, exactly as written, in the work folder.
 *
 * It is a *version*, which never changes, while a plan or a fallback holds it, and for good once it has been
 * published or synced. Any other is a *draft*. docs/architecture.md draws its states. Its owner's lock guards
 * it. */
#pragma once

#include "format/ranges.h"
#include "output/item.h"
#include "stage/stub.h"

/* The folder of blobs. */
typedef struct {
    char *folder;
    uint64_t last_number;
    uint64_t last_edition;
    GHashTable *watched;
    TmPiles piles;

    /* The remains of the blobs that nothing refers to any more. A promised one must outlast the records that
     * need it, so it first waits for a sync of the journal. */
    GSList *doomed;
    GSList *waiting;
    uint64_t waiting_bytes;
} TmBlobs;

/* Takes over `folder`. Clearing deletes no file. */
TmBlobs tm_blobs_at(char *folder);
void tm_blobs_clear(TmBlobs *blobs);

/* Deletes the files of a list that was `doomed`, and frees it. It needs no lock. */
void tm_blobs_reap(TmBlobs *blobs, GSList *doomed);

/* Ends every watch, so that the folder can be removed on any filesystem. */
void tm_blobs_unwatch(TmBlobs *blobs);

typedef enum {
    TM_BLOB_DAMAGED,    /* it does not hold what was written */
    TM_BLOB_UNFINISHED, /* it was not whole when an earlier mount ended, or lost data then */
    TM_BLOB_FILLING,    /* it counts only as far as it has been written */
    TM_BLOB_EDITING,    /* it was whole, and its writers have not let go of it since */
    TM_BLOB_WHOLE,      /* the journal has its size and sum */
    TM_BLOB_PUBLISHED,  /* the output has it, and so it is promised to survive a power cut */
    TM_BLOB_DURABLE,    /* it is so promised, and synced */
} TmBlobState;

typedef struct TmBlob TmBlob;

struct TmBlob {
    TmBlobs *home;
    uint64_t number;
    uint64_t edition; /* another for each content that any blob has had */
    uint32_t node;    /* that last had it as its content */
    TmFile *file;
    TmStub *stub; /* if its payload lies in a pile; it then does for good */
    uint64_t size;
    uint64_t sum;      /* tm_sum of what it should hold */
    uint64_t reserved; /* the end of the space that its writer has reserved */
    TmBlobState state;

    /* Each of these references is also one of the kind above it. */
    unsigned refs;
    unsigned holds;
    unsigned pins; /* of publishes and fsyncs, which are about to promise it */

    unsigned users; /* of fd, which is open only for them */
    int fd;
    /* A mapping that keeps its inode in memory until it is durable, and with that any error of writeback.
     * Without one, only the sum can tell. */
    void *watch;

    TmRanges written; /* since it was made, or since an edit began */
    size_t zero_tail; /* zeros at its end that a mapping wrote, which join `written` at the close */

    /* The promised blob that it is a copy of, and where they differ. See vfs/restage.c. */
    TmBlob *twin;
    TmRanges delta;

    /* What reading it has shown so far. */
    bool parsed;
    TmNpyResult header;
    TmNpy npy;
    GError *npy_problem;
    bool checked; /* as JSON */
    GError *json_problem;
    GTree *metadata;
    GError *metadata_problem;
    TmExactness exactness; /* needs no lock in a version */
};

/* Makes an empty one. `name` only helps a person who looks into the work folder. */
TmBlob *tm_blob_create(TmBlobs *blobs, const char *name, GError **error);

/* One whose file a journal names. NULL if that is no blob's name. */
TmBlob *tm_blob_adopt(TmBlobs *blobs, const char *file_name);

const char *tm_blob_file_name(const TmBlob *blob);

/* Both take NULL. The last reference dooms the file. */
TmBlob *tm_blob_ref(TmBlob *blob);
void tm_blob_unref(TmBlob *blob);

/* Likewise, and keep it a version meanwhile. */
TmBlob *tm_blob_hold(TmBlob *blob);
void tm_blob_let_go(TmBlob *blob);

/* Takes a reference and opens `fd`, and gives both back. */
bool tm_blob_use(TmBlob *blob, GError **error);
void tm_blob_done(TmBlob *blob);

/* From now on it is this stub, which it takes over. Fails, with errno, only if it is in use and its pile
 * cannot be opened. */
bool tm_blob_attach(TmBlob *blob, TmStub *stub);

/* Notes that bytes from `offset` on have changed. */
void tm_blob_changed(TmBlob *blob, uint64_t offset);

/* Fills in `header` and `npy`. Fails only if the file cannot be read. */
bool tm_blob_parse(TmBlob *blob, GError **error);

/* Fills in `metadata` or `metadata_problem`. Fails only if the file cannot be read. */
bool tm_blob_parse_metadata(TmBlob *blob, GError **error);

/* Whether it is a .npy file of just the length that its header announces. */
bool tm_blob_is_complete(TmBlob *blob);

static inline bool tm_blob_is_promised(const TmBlob *blob)
{
    return blob->state >= TM_BLOB_PUBLISHED;
}

static inline bool tm_blob_is_version(const TmBlob *blob)
{
    return blob->holds > 0 || tm_blob_is_promised(blob);
}

/* Whether it has bytes that nobody wrote. */
static inline bool tm_blob_has_gaps(const TmBlob *blob)
{
    return blob->state < TM_BLOB_EDITING && blob->written.prefix + blob->zero_tail < blob->size;
}

void tm_blob_unwatch(TmBlob *blob);
void tm_blob_drop_twin(TmBlob *blob);
