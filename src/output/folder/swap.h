/* Installing a prepared model folder, with nothing but rename and unlink.
 *
 * A first folder is renamed into place. An existing one stays where it is, with every file that is not
 * ours. Its index goes first and returns last, and old shards go before new ones come, so nothing ever
 * leads to a mix. The steps are written down beforehand, and after a crash tm_swap_settle does the rest. */
#pragma once

#include "output/state.h"

/* The folder of new files, in the work folder. */
#define TM_SWAP_NEXT "folder.next"

/* `fresh` names the files in there, and `stale` those to delete. Sets *installed once there is no way back.
 */
bool tm_swap_install(const TmOutput *output, const GPtrArray *fresh, const GPtrArray *stale, bool *installed,
                     GError **error);

bool tm_swap_settle(TmOutput *output, GError **error);
