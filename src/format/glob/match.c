#include "format/glob/match.h"

#include <fnmatch.h>
#include <string.h>

bool tm_glob_matches(const char *glob, const char *name)
{
    return strcmp(glob, name) == 0 || fnmatch(glob, name, 0) == 0;
}

bool tm_any_glob_matches(char *const *globs, const char *name)
{
    while (globs && *globs && !tm_glob_matches(*globs, name))
        globs++;
    return globs && *globs;
}
