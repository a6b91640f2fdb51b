/* Choosing a model's companions. It errs towards leaving behind; docs/formats.md gives the rules. */
#pragma once

#include "source/model.h"

/* Fills in the model from what lies below its root. The arguments are as for tm_model_open. */
bool tm_companions_find(TmModel *model, char *const *globs, const char *output, GError **error);
