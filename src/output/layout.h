/* The files of an output: each component's shards and index, and the companions. Laying them out writes
 * nothing, and reads no payload. */
#pragma once

#include "output/new_file.h"
#include "output/plan.h"
#include "output/state.h"

/* The source and the output must outlive it. Without an output, it is a new model folder with these options,
 * whose companions do not include the path `overlooked`. */
TmLayout *tm_layout_new(const TmCheckpoint *source, const TmOutput *output, TmLayoutOptions options,
                        const char *overlooked, GError **error);
void tm_layout_free(TmLayout *layout);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmLayout, tm_layout_free)

/* For a folder: the name of a component's index or its one file, with these items (of TmItem *). */
char *tm_layout_lead(const TmLayout *layout, size_t component, const GPtrArray *items);

/* Whether its config states that name, and so must follow it. */
bool tm_layout_is_stated(const TmLayout *layout, size_t component);

/* Lays out a plan whose types are chosen, as an array of TmNewFile that point into it: each index after all
 * shards, and then the companions. Adds to the plan's notes. */
GPtrArray *tm_layout_files(const TmLayout *layout, const TmPlan *plan, GError **error);
