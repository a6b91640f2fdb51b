/* What one patch of an adapter makes of the parameters of its module. */
#pragma once

#include "source/computed/adapter.h"
#include "source/computed/host.h"

/* `module` is the patch's within the host, which has its parameter. */
bool tm_patch_apply(const TmPatch *patch, double strength, TmHost *host, const char *module, GError **error);

/* That parameter, or NULL. */
TmParameter *tm_patch_target(const TmPatch *patch, TmHost *host, const char *module);
