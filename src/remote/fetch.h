/* Fetching a range of an object. No other bytes than those, of its one version, ever pass for it. */
#pragma once

#include "remote/state.h"

/* With retries. If the object's size is unknown, it learns that, and fetches no further than its end. It
 * fails with ENOENT or EACCES only then, and otherwise with EREMOTEIO or ECANCELED. */
bool tm_fetch(TmObject *object, char *out, size_t size, uint64_t offset, GError **error);

/* Stands for the version that it is pinned to. Its size must be known. */
uint64_t tm_object_version(const TmObject *object);

/* For the child of a fork, in which no fetch goes on. */
void tm_fetch_restart(void);
