/* A session is one mount from start to finish, with no knowledge of FUSE. For any thread. */
#pragma once

#include "output/output.h"
#include "publish/config.h"
#include "publish/report.h"
#include "vfs/vfs.h"

#include <cJSON.h>

typedef struct TmSession TmSession;

/* Opens the sources and the output, and resumes unpublished work. `config` must outlive it. `say` gets
 * what is logged, and may be NULL. */
TmSession *tm_session_new(const TmConfig *config, void (*say)(const char *message), GError **error);

/* Unless tm_session_finish has settled them, any changes stay in the work folder for the next mount. */
void tm_session_free(TmSession *session);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmSession, tm_session_free)

TmVfs *tm_session_vfs(const TmSession *session);
TmLog *tm_session_log(const TmSession *session);
const TmConfig *tm_session_config(const TmSession *session);

/* NULL if it is read-only. */
const TmOutput *tm_session_output(const TmSession *session);

/* Tells other commands that want the output how to reach us. */
bool tm_session_announce(TmSession *session, const char *address, GError **error);

/* Publishes if anything changed. `progress` and `report` may be NULL. */
bool tm_session_commit(TmSession *session, TmProgress *progress, TmReport *report, GError **error);

/* For an fsync of the mount. It replaces nothing that existed before the mount, but makes the changes durable
 * either way. It fails if any but a scratch file is left out. */
bool tm_session_sync(TmSession *session, GError **error);

typedef enum {
    TM_END_UNASKED, /* by a signal or a broken connection, so nothing that existed before is replaced */
    TM_END_UNMOUNTED,
    TM_END_DISCARDED,
} TmEnding;

/* Publishes ahead of tm_session_finish, while a failure can still keep the mount up. Not for a discard. */
bool tm_session_prepare_finish(TmSession *session, TmEnding ending, TmProgress *progress, GError **error);

/* Publishes or discards, keeps what was left out, and removes the work folder; or reports that the changes
 * wait there. No operation may be under way or follow. */
bool tm_session_finish(TmSession *session, TmEnding ending, TmReport *report, GError **error);

/* Starts the thread that publishes when the mount is quiet. */
bool tm_session_start_autosave(TmSession *session, GError **error);

/* Abandons an autosave under way and allows no other until each hold is given back. */
void tm_session_hold_autosave(TmSession *session, bool hold);

/* Returns once no publish is under way. */
void tm_session_wait_for_publish(TmSession *session);

/* The fields of `status --json` that the session knows. */
cJSON *tm_session_status(TmSession *session);
