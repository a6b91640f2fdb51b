/* What the user must hear about items that were written, in a few lines however many there are. */
#pragma once

#include "output/plan.h"

/* Adds lines to `notes` about `items` (of TmItem *), which are among `plan`. */
void tm_notes_on_items(const GPtrArray *items, const TmPlan *plan, GPtrArray *notes);
