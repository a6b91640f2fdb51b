/* A blob is a staged file: the bytes that a user wrote, exactly as written, in the work folder.
 * Its owner's lock guards it. */
#pragma once

#include "format/ranges.h"
#include "output/item.h"

/* The folder of blobs. */
typedef struct TmBlobs TmBlobs;

TmBlobs *tm_blobs_new(const char *folder);
void tm_blobs_free(TmBlobs *blobs);
const char *tm_blobs_folder(const TmBlobs *blobs);

/* Deletes the files of the blobs that nothing refers to any more. It can take long. */
void tm_blobs_reap(TmBlobs *blobs);

/* A precious blob's file must outlast the records that need it, so it first waits for a sync of the
 * journal. Take the waiting before that sync, and return them after it. These need no lock. */
bool tm_blobs_many_waiting(TmBlobs *blobs);
GSList *tm_blobs_take_waiting(TmBlobs *blobs);
void tm_blobs_return_waiting(TmBlobs *blobs, GSList *paths, bool synced);

/* Ends every watch, so that the folder can be removed on any filesystem. */
void tm_blobs_unwatch(TmBlobs *blobs);

typedef struct TmBlob TmBlob;

struct TmBlob {
    TmBlobs *home;
    uint64_t number;
    TmFile *file;
    uint64_t size;
    uint64_t sum; /* tm_sum of what it should hold */
    unsigned refs;
    unsigned users; /* of fd, which is open only for them */
    int fd;

    /* How safe it is. */
    unsigned pins; /* publishes and fsyncs that are about to make it precious */
    bool sealed;   /* someone relies on it as it is: a change works on a copy */
    bool shown;    /* the live model has served it, so a change works on a copy, even one by its writer */
    bool precious; /* it has been promised to survive a power cut */
    bool unsynced;
    bool vouched; /* the journal has its present size and sum, so a resume can tell that it is whole */
    bool damaged; /* it does not hold what was written */
    /* A mapping that keeps its inode in memory while it is unsynced, and with that any error of
     * writeback. Without one, only the sum can tell. */
    void *watch;

    /* How far its writers have come. */
    TmRanges written;
    size_t zero_tail; /* zeros at its end that a mapping wrote, which join `written` at the close */
    bool editing;     /* it began as a copy of a whole file, and `written` counts from then */
    bool open_ended;  /* it has changed since it was last whole */
    bool unfinished;  /* it was so when an earlier mount ended, or it lost data then */

    /* The precious blob that it is a copy of, and where they differ. See vfs/restage.c. */
    TmBlob *twin;
    TmRanges delta;

    /* What reading it has shown so far. */
    bool parsed;
    TmNpyResult header;
    TmNpy npy;
    GError *npy_problem;
    bool is_json;
    GTree *metadata;
    GError *metadata_problem;
    TmExactness exactness; /* needs no lock while the blob cannot change */
};

/* Makes an empty one. `name` only helps a person who looks into the work folder. */
TmBlob *tm_blob_create(TmBlobs *blobs, const char *name, GError **error);

/* One whose file a journal names. NULL if that is no blob's name. */
TmBlob *tm_blob_adopt(TmBlobs *blobs, const char *file_name);

const char *tm_blob_file_name(const TmBlob *blob);

/* Both take NULL. The last reference leaves the file to tm_blobs_reap. */
TmBlob *tm_blob_ref(TmBlob *blob);
void tm_blob_unref(TmBlob *blob);

/* Takes a reference and opens `fd`, and gives both back. */
bool tm_blob_use(TmBlob *blob, GError **error);
void tm_blob_done(TmBlob *blob);

/* Notes that bytes from `offset` on have changed. */
void tm_blob_changed(TmBlob *blob, uint64_t offset);

/* Fills in `header` and `npy`. Fails only if the file cannot be read. */
bool tm_blob_parse(TmBlob *blob, GError **error);

/* Fills in `metadata` or `metadata_problem`. Fails only if the file cannot be read. */
bool tm_blob_parse_metadata(TmBlob *blob, GError **error);

/* Whether it is a .npy file of just the length that its header announces. */
bool tm_blob_is_complete(TmBlob *blob);

/* Whether it has bytes that nobody wrote. */
static inline bool tm_blob_has_gaps(const TmBlob *blob)
{
    return !blob->editing && blob->written.prefix + blob->zero_tail < blob->size;
}

/* Whether it is left out until the user accepts it. */
static inline bool tm_blob_needs_accepting(const TmBlob *blob)
{
    return blob->unfinished || tm_blob_has_gaps(blob);
}

void tm_blob_unwatch(TmBlob *blob);
void tm_blob_drop_twin(TmBlob *blob);
