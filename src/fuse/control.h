/* The daemon's end of the control channel, and its signals. */
#pragma once

#include "fuse/server.h"

/* Serves the control socket and the signals until the loop has ended. A job. */
void tm_control_run(TmServer *server, void *unused);

/* Sends the final result to the commands that wait for it. Their connections close at exit. */
void tm_control_conclude(TmServer *server, const TmReport *report, const GError *error);

/* The exit status for a result. */
int tm_result_status(const TmReport *report, const GError *error);
