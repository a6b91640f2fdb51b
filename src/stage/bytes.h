/* Moving a blob's bytes. It must be in use, and these release `lock` meanwhile. */
#pragma once

#include "stage/blob.h"

#include <pthread.h>

/* Returns the bytes read, or -1. */
ssize_t tm_blob_read(TmBlob *blob, void *out, size_t size, uint64_t offset, pthread_mutex_t *lock,
                     GError **error);

/* These two keep its size and sum. One change at a time may be under way, and only one that a stub takes. */
bool tm_blob_write(TmBlob *blob, const char *data, size_t size, uint64_t offset, pthread_mutex_t *lock,
                   GError **error);
bool tm_blob_resize(TmBlob *blob, uint64_t size, pthread_mutex_t *lock, GError **error);

/* For one that holds this .npy header and then only zeros: gives its payload of `length` bytes a slot, if
 * there is one to be had. A failure spoils it, as that of a write does. */
bool tm_blob_pile(TmBlob *blob, GBytes *header, uint64_t length, pthread_mutex_t *lock, GError **error);

bool tm_blob_reserve(TmBlob *blob, uint64_t offset, uint64_t size, pthread_mutex_t *lock, GError **error);

/* Hears of the failed writes that a network filesystem tells of when a descriptor closes. */
bool tm_blob_flush(TmBlob *blob, pthread_mutex_t *lock, GError **error);
