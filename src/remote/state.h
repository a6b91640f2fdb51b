/* What a site is made of. For this layer alone. */
#pragma once

#include "format/ranges.h"
#include "remote/digest.h"
#include "remote/web.h"

#include <stdatomic.h>
#include <sys/types.h>

#define TM_UNKNOWN_SIZE UINT64_MAX

typedef struct TmSite TmSite;

/* One file of a site. */
typedef struct {
    TmSite *site;
    char *path;     /* as it is shown */
    char *name;     /* below the site's root; the end of that */
    char *spelling; /* of its name in a URL that the user gave; or NULL */
    mode_t mode;
    char *sha256; /* as the Hub lists it, or NULL */
    char *oid;    /* likewise, git's */
    atomic_uint_fast64_t size;

    /* Under the lock of remote/fetch.c. */
    char *location;  /* that the Hub has resolved it to, or NULL. It is a secret */
    char *validator; /* of a plain URL, from its first answer */

    /* Under the lock of remote/extents.h. */
    GArray *starts;  /* of its tensors, or NULL */
    TmRanges served; /* what was read of it */
    uint64_t bytes_served;
    guint probes;    /* reads around the start of a tensor that found nothing fetched */
    guint scouted;   /* the starts that were fetched for those */
    TmDigest digest; /* its digester's, while there is one */
    uint64_t digested;
    pid_t digester; /* the process in which a thread is at it, or 0 */
    bool damaged;
} TmObject;

/* A repository at one commit, or the folder of a plain URL. Once it is open, only a plain one gains objects.
 */
struct TmSite {
    unsigned refs; /* under the lock of remote/site.c */
    TmWeb web;
    bool hub;
    char *root;  /* as it is shown, with no final slash */
    char *base;  /* the folder below that of which it knows: "" or "unet/" */
    char *url;   /* of the root. These two may be secrets */
    char *query; /* that follows the name of a file: "" or "?…" */
    mode_t readers;
    GHashTable *objects; /* by their names */
    GHashTable *folders; /* from "" or "unet" to the set of the names in it */
    TmObject *named;     /* by a plain URL */

    /* Of the Hub. */
    char *warning; /* or NULL */
    char *doubt;   /* why it may have files that we do not know of, or NULL */
    char *commit;
    char *cached; /* the repository's folder in the cache */
};

/* Enters it and its folders. NULL if the name is taken by a file or a folder, or lies below a file. */
TmObject *tm_object_add(TmSite *site, const char *name, uint64_t size);
void tm_object_free(gpointer object);
