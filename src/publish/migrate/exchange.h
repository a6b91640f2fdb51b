/* An exchange of a model folder's files that a crash cut short, in this release or an earlier one. */
#pragma once

#include "output/manifest.h"

/* Finishes it, if there is one. Call it before reading inputs that may lie in the output. */
bool tm_recover(const char *path, GError **error);

/* What a companion was made of, where an earlier release only said that it was no plain copy. */
enum { TM_RECIPE_WRITTEN = 1, TM_RECIPE_CAST };

/* Up to version 5 a set of claims, each MARK/NAME, told what was ours. Enters those files in the manifest. */
bool tm_migrate_claims(TmManifest *manifest, const char *output, GHashTable *claims, GError **error);
