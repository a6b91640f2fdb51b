/* The formats that are zip archives, which only their members tell apart. */
#include "source/formats/format.h"
#include "source/formats/npz.h"
#include "source/formats/torch.h"

#include <string.h>

static bool recognise(const char *head, uint64_t file_size)
{
    return file_size >= 4 && (memcmp(head, "PK\3\4", 4) == 0 || memcmp(head, "PK\5\6", 4) == 0);
}

static bool list(TmRange bytes, G_GNUC_UNUSED const char *head, TmListing *listing, GError **error)
{
    /* It is zip archives end to end, each with a piece of some tensor. */
    if (g_str_has_suffix(tm_file_path(bytes.file), ".distcp"))
        return tm_fail(error, EINVAL,
                       "it is a part of a distributed checkpoint; name the folder that has its .metadata");
    g_autoptr(TmMembers) members = tm_members_open(bytes, error);
    return members && (tm_torch_find(members) ? tm_torch_list(members, NULL, listing, error)
                                              : tm_npz_list(members, listing, error));
}

const TmSourceFormat tm_zip_format = {.recognise = recognise, .list = list};
