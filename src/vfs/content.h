/* What a file's contents are worth to the archive, and what stands in for them if they fail. */
#pragma once

#include "vfs/core.h"

/* Follows from a file's name and place alone. A config is a companion that must be JSON. */
typedef enum { TM_ROLE_SCRATCH, TM_ROLE_TENSOR, TM_ROLE_METADATA, TM_ROLE_COMPANION, TM_ROLE_CONFIG } TmRole;

TmRole tm_role_at(const TmVfs *vfs, const TmNode *parent, const char *name);

/* A removed file is scratch. */
TmRole tm_role_of(const TmVfs *vfs, const TmNode *node);

typedef enum {
    TM_VERDICT_GOOD,
    TM_VERDICT_WANTING, /* more writing could make it good */
    TM_VERDICT_REFUSED, /* its header can never be stored */
    TM_VERDICT_UNKNOWN, /* it could not be read */
} TmVerdict;

/* Judges the blob or, if there is none, the origin. Sets `why` unless it is good. */
TmVerdict tm_judge(TmContent content, TmRole role, GError **why);

/* What a file that takes the place of `old` inherits; it has no blob. Takes no references. */
bool tm_content_fallback(const TmVfs *vfs, TmContent old, TmRole role, TmContent *fallback, GError **error);

/* Lets go of the spares that the file no longer needs. */
void tm_content_drop_spares(TmVfs *vfs, TmNode *node);
