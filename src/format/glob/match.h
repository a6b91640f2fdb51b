/* The patterns that choose tensors and keys. */
#pragma once

#include <stdbool.h>

/* Whether a name is the shell pattern itself, or matches it. Braces work as in bash: {a,b} and {0..9..3}. */
bool tm_glob_matches(const char *glob, const char *name);

/* The same for any of a list, which ends in NULL and may be NULL. */
bool tm_any_glob_matches(char *const *globs, const char *name);
