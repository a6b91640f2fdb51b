/* What torch.save and torch.jit.save write: a zip archive of a pickle and its storages. */
#pragma once

#include "format/listing.h"
#include "source/formats/members.h"

/* The pickle that makes the archive one of torch's, or NULL. */
const TmZipMember *tm_torch_find(const TmMembers *members);

/* `path` is as for tm_torch_walk. */
bool tm_torch_list(TmMembers *members, const char *path, TmListing *listing, GError **error);
