/* Opening what a command names. */
#pragma once

#include "command/console.h"
#include "command/options.h"
#include "source/open.h"

/* Waits while another tensormount is publishing to `path`, or is about to. Fails only if it is stopped. */
bool tm_wait_for_writer(TmConsole *console, const char *path, GError **error);

/* Waits for any writer, opens the source, prints its warnings, and chooses and renames its tensors. */
TmCheckpoint *tm_open_source(const TmOptions *options, TmConsole *console, const char *path, GError **error);

/* The same for several as one. `paths` ends in NULL. */
TmCheckpoint *tm_open_sources(const TmOptions *options, TmConsole *console, const char *const *paths,
                              GError **error);

/* Likewise, where another follows in which a pattern may still find its match. */
TmCheckpoint *tm_open_unchecked(const TmOptions *options, TmConsole *console, const char *const *paths,
                                GError **error);

void tm_say_warnings(TmConsole *console, const TmCheckpoint *checkpoint);

/* Whether a name is one of the patterns or matches one. Sets used[i] for each that it does. */
bool tm_matches(char *const *globs, const char *name, bool *used);

/* The tensors that match, in natural order: all of them if there is no pattern. Sets `used` likewise. */
GPtrArray *tm_matching(const TmCheckpoint *checkpoint, char *const *globs, bool *used);

/* Fails if a pattern has matched nothing. */
bool tm_check_used(char *const *globs, const bool *used, GError **error);

/* Both. A pattern may match `also` instead, unless that is NULL. */
GPtrArray *tm_select(const TmCheckpoint *checkpoint, char *const *globs, const char *also, GError **error);

/* The sum of the stored sizes of an array of tensors. */
uint64_t tm_total_bytes(const GPtrArray *tensors);
