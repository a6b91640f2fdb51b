/* Which files of an output are ours to replace or delete: those that we read or wrote, unchanged since.
 *
 * A claim is a file's name in the output ("" for the output itself) and a mark of what it held. */
#pragma once

#include "format/error.h"

#include <stdint.h>

#define TM_NOT_OURS "another program has written %s; move it away and try again"

typedef struct TmClaims TmClaims;

/* `output` is its path, and must outlive them. */
TmClaims *tm_claims_new(const char *output);
void tm_claims_free(TmClaims *claims);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmClaims, tm_claims_free)

/* Claims the file that is there, if any, for as long as it keeps its stamp too. */
bool tm_claims_take(TmClaims *claims, const char *name, GError **error);

/* Notes the stamp of a file that stays the user's, so that it can be taken later if it is still as seen. */
void tm_claims_see(TmClaims *claims, const char *name, uint64_t stamp);
bool tm_claims_as_seen(const TmClaims *claims, const char *name);

/* Where the content of a claimed file came from. */
typedef enum {
    TM_LABEL_MOUNT,
    TM_LABEL_COPY,   /* the source's companion */
    TM_LABEL_CAST,   /* that with the dtype of a cast */
    TM_LABEL_SHARED, /* another program's config, in which we set the dtype */
} TmLabel;

/* Claims what we have written at `path`, which is to get this name. A new stamp will not undo that. */
bool tm_claims_expect(TmClaims *claims, const char *name, const char *path, TmLabel label, GError **error);

/* As tm_claims_take, with TM_LABEL_SHARED. */
bool tm_claims_share(TmClaims *claims, const char *name, GError **error);

/* Of the file that has this name now. TM_LABEL_MOUNT if it has none. */
TmLabel tm_claims_label(const TmClaims *claims, const char *name);

/* That file has arrived, so the earlier claims on its name end. */
void tm_claims_arrived(TmClaims *claims, const char *name);

/* The names that have a mark, which stay the claims' own. */
GList *tm_claims_names(const TmClaims *claims);

typedef enum { TM_OWNER_NOBODY, TM_OWNER_US, TM_OWNER_OTHER } TmOwner;

/* Whose the file is that has this name now. */
bool tm_claims_owner(const TmClaims *claims, const char *name, TmOwner *owner, GError **error);

/* Fails if that is another's. */
bool tm_claims_check(const TmClaims *claims, const char *name, GError **error);

/* Each claim as a text that tm_claims_restore takes. */
GStrv tm_claims_list(const TmClaims *claims);
void tm_claims_restore(TmClaims *claims, const char *text);
