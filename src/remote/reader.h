/* Reading an object through the ranges in memory. For any thread. */
#pragma once

#include "remote/state.h"

/* As TmFileOperations. A reader that goes through all of an object in order has its SHA-256 checked: the read
 * that completes it fails if that differs, and so do all later ones. */
bool tm_object_read(void *object, void *out, size_t size, uint64_t offset, GError **error);
void tm_object_expect(void *object, uint64_t size, uint64_t offset, const void *owner);
void tm_object_divide(void *object, GArray *starts);

/* Has its first bytes fetched soon. */
void tm_object_warm(TmObject *object);

/* Does that and waits, if its size is unknown. */
bool tm_object_measure(TmObject *object, GError **error);
