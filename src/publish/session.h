/* A session is one mount from start to finish, with no knowledge of FUSE. For any thread. */
#pragma once

#include "publish/autosave.h"
#include "publish/status.h"

/* Opens the sources and the output, and resumes unpublished work. `config` must outlive it. `say` gets
 * what is logged, and may be NULL. */
TmSession *tm_session_new(const TmConfig *config, TmLogSink *say, void *data, GError **error);

/* Unless tm_session_finish has settled them, any changes stay in the work folder for the next mount. */
void tm_session_free(TmSession *session);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmSession, tm_session_free)

/* For an fsync of the mount. It replaces nothing that existed before the mount, but makes the changes durable
 * either way. It fails if any but a scratch file is left out. */
bool tm_session_sync(TmSession *session, GError **error);

/* Publishes or discards, keeps what was left out, and removes the work folder; or reports that the changes
 * wait there. No operation may be under way or follow. A tm_publish ahead of it lets a failure keep the mount
 * up. `progress` may be NULL. */
bool tm_session_finish(TmSession *session, TmPublishMode ending, TmProgress *progress, TmReport *report,
                       GError **error);

/* Starts the thread that publishes when the mount is quiet, if the output is a file. */
bool tm_session_start_autosave(TmSession *session, GError **error);

/* Returns once no publish is under way. */
void tm_session_wait(TmSession *session);
