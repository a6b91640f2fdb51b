/* The thread that publishes once the mount has been quiet for long enough. */
#pragma once

#include "publish/publisher.h"

typedef struct TmAutosave TmAutosave;

TmAutosave *tm_autosave_start(TmSession *session, GError **error);

/* Abandons a save under way and allows no other until each hold is given back. It takes NULL. */
void tm_autosave_hold(TmAutosave *autosave, bool hold);

/* Abandons a save under way, ends the thread and frees it. */
void tm_autosave_stop(TmAutosave *autosave);
