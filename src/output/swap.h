/* Installing a prepared model folder, with nothing but rename.
 *
 * A first folder is renamed into place. An existing one is renamed into the work folder, has its
 * changed files replaced there, and is renamed back, so that it keeps every file that is not ours.
 * After a crash in between, tm_swap_settle does the rest. */
#pragma once

#include "output/target.h"

/* Entries of the work folder: the new files, and the names to delete, each ended by a NUL. */
#define TM_SWAP_NEXT "folder.next"
#define TM_SWAP_STALE "folder.stale"

bool tm_swap_install(const TmTarget *target, bool *installed, GError **error);
bool tm_swap_settle(TmTarget *target, GError **error);
