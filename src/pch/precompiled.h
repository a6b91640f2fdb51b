/* What nearly every file includes, compiled once for each library. clang-tidy does without it, and so finds a
 * file that lacks an include of its own. */
#include <cJSON.h>
#include <glib.h>
#include <string.h>
