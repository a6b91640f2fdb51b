/* Choosing a model's companions. It errs towards leaving behind; docs/companions.md gives the rules. */
#pragma once

#include "source/model.h"

/* `globs` adds companions by their paths; it may be NULL, and must outlive the model. It overlooks `output`,
 * an absolute path, unless that is the root. */
TmModel *tm_model_open(const TmCheckpoint *checkpoint, char *const *globs, const char *output,
                       GError **error);
