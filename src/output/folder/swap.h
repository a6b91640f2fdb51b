/* Installing a prepared model folder, with nothing but rename and unlink.
 *
 * A first folder is renamed into place. An existing one stays where it is, with every file that is not
 * ours. Its index goes first and returns last, and old shards go before new ones come, so nothing ever
 * leads to a mix. The steps are written down beforehand, and after a crash tm_swap_settle does the rest. */
#pragma once

#include "output/state.h"

/* The folder of new files, in the work folder. */
#define TM_SWAP_NEXT "folder.next"

/* Texts that each end in a NUL, and start with one of these. */
#define TM_SWAP_STEPS "folder.steps"
enum { TM_STEP_PUT = '+', TM_STEP_DELETE = '-', TM_STEP_KNOWN = '*' };

/* Sets *installed once there is no way back. */
bool tm_swap_install(TmOutput *output, bool *installed, GError **error);

/* Makes these, with the manifest added, the steps to follow. */
bool tm_swap_begin(const TmOutput *output, GString *steps, GError **error);

bool tm_swap_settle(TmOutput *output, GError **error);
