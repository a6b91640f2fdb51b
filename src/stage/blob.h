/* A blob is a staged file: the bytes that a user wrote, exactly as written, in the work folder.
 * Its owner's lock guards it. */
#pragma once

#include "output/item.h"

#include <pthread.h>

/* The folder of blobs. */
typedef struct TmBlobs TmBlobs;

TmBlobs *tm_blobs_new(const char *folder);
void tm_blobs_free(TmBlobs *blobs);
const char *tm_blobs_folder(const TmBlobs *blobs);

/* Deletes the files of the blobs that nothing refers to any more. It can take long, and needs no lock. */
void tm_blobs_reap(TmBlobs *blobs);

typedef struct {
    TmBlobs *home;
    uint64_t number;
    TmFile *file;
    uint64_t size;
    unsigned refs;
    unsigned users; /* of fd, which is open only for them */
    int fd;
    bool sealed;   /* it is published, being published or a spare: a change works on a copy */
    bool precious; /* it has been promised to survive a power cut */
    bool unsynced;
    bool damaged; /* a write into its middle failed */

    /* What reading it has shown so far. */
    bool parsed;
    TmNpyResult header;
    TmNpy npy;
    GError *npy_problem;
    GTree *metadata;
    GError *metadata_problem;
    TmExactness exactness; /* only the publisher touches it */
} TmBlob;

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

/* Makes these blobs durable. Releases `lock` meanwhile. */
bool tm_blobs_sync(TmBlob *const *blobs, size_t count, pthread_mutex_t *lock, GError **error);
