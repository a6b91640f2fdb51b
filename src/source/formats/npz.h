/* NumPy's .npz: a zip archive of .npy files. */
#pragma once

#include "format/listing.h"
#include "source/formats/members.h"

bool tm_npz_list(TmMembers *members, TmListing *listing, GError **error);
