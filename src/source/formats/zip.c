/* The formats that are zip archives, which only their members tell apart. */
#include "source/formats/format.h"
#include "source/formats/npz.h"

#include <string.h>

static bool recognise(const char *head, uint64_t file_size)
{
    return file_size >= 4 && (memcmp(head, "PK\3\4", 4) == 0 || memcmp(head, "PK\5\6", 4) == 0);
}

static bool list(TmFile *file, G_GNUC_UNUSED const char *head, TmListing *listing, GError **error)
{
    g_autoptr(TmMembers) members = tm_members_open(file, error);
    return members && tm_npz_list(members, listing, error);
}

const TmSourceFormat tm_zip_format = {.recognise = recognise, .list = list};
