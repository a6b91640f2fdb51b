/* What torch.save and torch.jit.save write: a zip archive of a pickle and its storages. */
#pragma once

#include "format/listing.h"
#include "source/formats/members.h"

/* The pickle that makes the archive one of torch's, or NULL. */
const TmZipMember *tm_torch_find(const TmMembers *members);

bool tm_torch_list(TmMembers *members, TmListing *listing, GError **error);
