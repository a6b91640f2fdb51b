/* The files of one checkpoint, as their names tell. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    char *prefix;     /* "" unless the source holds several */
    char *index;      /* the path of an index, or NULL */
    GPtrArray *files; /* without an index: the path of a file, or of numbered shards */
    guint expected;   /* how many numbered shards their names announce */
    bool incomplete;  /* its index names a shard that is not there */
    bool ranks;       /* each file is one rank's */
    char *lack;       /* what is missing of those, as a message; or NULL */
    char *warning;    /* of what it has won over, or NULL */
} TmFound;

/* The path of its index, or else of its first file. */
static inline const char *tm_found_lead(const TmFound *found)
{
    return found->index ? found->index : found->files->pdata[0];
}

/* Makes one in an array that frees it with tm_found_free. */
TmFound *tm_found_add(GPtrArray *all, const char *prefix);
void tm_found_free(gpointer data);
