/* The kernel's table of mounts, and unmounting. Nothing here waits for a daemon. */
#pragma once

#include "format/error.h"

#include <stdint.h>
#include <sys/types.h>

#define TM_SUBTYPE "tensormount"

typedef struct {
    uint64_t id;     /* a bind mount, or a copy in another namespace, has its own */
    char device[32]; /* major:minor */
    uid_t owner;
    bool writable;
} TmMountInfo;

/* The path under which the table would list this mount point, even if it is dead or missing. */
char *tm_mount_path(const char *given, GError **error);

/* Fails with ENOENT unless the top mount at `path` is ours. */
bool tm_mount_find(const char *path, TmMountInfo *info, GError **error);

/* Whether this very mount is still in the table, at any path. */
bool tm_mount_exists(const TmMountInfo *info);

/* Whether it is the top one at `path`. Only while its daemon is connected can no other have its numbers. */
bool tm_mount_is_on_top(const char *path, const TmMountInfo *info);

/* Whether the mount's daemon is gone. */
bool tm_mount_is_dead(const char *path);

bool tm_mount_change(const char *path, bool read_only, bool no_exec, GError **error);

bool tm_mount_detach(const char *path, bool lazy, GError **error);

/* Says why mounting `path` failed, and what to do. */
void tm_mount_explain_failure(const char *path, GError **error);
