/* What an edit in place may do only with --force, as it is more likely a mistake than a wish. */
#pragma once

#include "publish/config.h"

/* Fails for --include, which drops every tensor that it does not name. */
bool tm_in_place_check_options(const TmConfig *config, GError **error);

/* Fails if nothing would be left of the source. The advice depends on whether it is `mounted`. */
bool tm_in_place_check_result(const TmConfig *config, const TmCheckpoint *source, const TmContents *result,
                              bool mounted, GError **error);
