/* A staged file: the bytes that a user wrote, exactly as written, in the work folder. */
#pragma once

#include "vfs/core.h"

struct TmBlob {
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
};

/* Makes an empty one. `name` only helps a person who looks into the work folder. */
TmBlob *tm_blob_create(TmVfs *vfs, const char *name, GError **error);

/* One whose file a journal names. NULL if that is no blob's name. */
TmBlob *tm_blob_adopt(TmVfs *vfs, const char *file_name);

const char *tm_blob_file_name(const TmBlob *blob);

/* Both take NULL. The last reference dooms the file. */
TmBlob *tm_blob_ref(TmBlob *blob);
void tm_blob_unref(TmVfs *vfs, TmBlob *blob);

/* Takes a reference and opens `fd`, and gives both back. */
bool tm_blob_use(TmBlob *blob, GError **error);
void tm_blob_done(TmVfs *vfs, TmBlob *blob);

/* Notes that bytes from `offset` on have changed. */
void tm_blob_changed(TmBlob *blob, uint64_t offset);

/* Fills in `header` and `npy`. Fails only if the file cannot be read. */
bool tm_blob_parse(TmBlob *blob, GError **error);

/* Fills in `metadata` or `metadata_problem`. Fails only if the file cannot be read. */
bool tm_blob_parse_metadata(TmBlob *blob, GError **error);

/* Makes these blobs durable. Releases the lock meanwhile. */
bool tm_blobs_sync(TmVfs *vfs, TmBlob *const *blobs, size_t count, GError **error);
