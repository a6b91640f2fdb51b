/* --include, --exclude and --rename. It remembers which of its patterns have matched. */
#pragma once

#include "source/checkpoint.h"

typedef enum { TM_INCLUDE, TM_EXCLUDE, TM_RENAME } TmRuleKind;

/* Makes *selection if it is NULL. Fails on a bad pattern. */
bool tm_selection_add(TmSelection **selection, TmRuleKind kind, const char *text, GError **error);
void tm_selection_free(TmSelection *selection);

/* Whether there is a rule of this kind. It takes NULL. */
bool tm_selection_has(const TmSelection *selection, TmRuleKind kind);

/* Equal for equal options, and 0 for NULL. */
uint64_t tm_selection_hash(const TmSelection *selection);

/* Whether --include and --exclude let a name pass. It takes NULL. */
bool tm_selection_takes(TmSelection *selection, const char *name);

/* Whether it is meant for the first names, behind the prefix, and not for the second: a pattern matches only
 * among those. If `second` is NULL, that must be a --rename. It takes NULL. */
bool tm_selection_prefers(const TmSelection *selection, const char *prefix, const GPtrArray *first,
                          const GPtrArray *second);

/* Sets *result to NULL for a name that is left out, to `name` itself, or to a new name in `arena`. */
bool tm_selection_name(TmSelection *selection, const char *name, TmArena *arena, const char **result,
                       GError **error);

/* That for each tensor, by its index. Fails if two get one name. The checkpoint comes to own the new names.
 */
const char **tm_selection_names(TmSelection *selection, TmCheckpoint *checkpoint, GError **error);

/* These two take NULL. The first leaves the checkpoint with only those tensors, under those names. */
bool tm_selection_apply(TmSelection *selection, TmCheckpoint *checkpoint, GError **error);

/* Fails if a pattern has matched nothing so far. */
bool tm_selection_check(const TmSelection *selection, GError **error);
