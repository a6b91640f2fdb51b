/* The files that the ranks of one training run have saved together, as their names tell. */
#pragma once

#include "source/found.h"

bool tm_is_rank_name(const char *name);

/* Adds a TmFound for each set among these names of a folder, with its stem for a prefix. `member` picks
 * the set that has this name; "" picks all, and NULL all but those of a trainer's own state. */
void tm_ranks_find(const char *folder, const GPtrArray *names, const char *member, GPtrArray *found);

/* The folder whose config belongs to a set in this one, or else this one. It is no higher than `top`. */
char *tm_ranks_home(const char *folder, const char *top);
