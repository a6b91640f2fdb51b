#include "source/formats/torch.h"

#include "source/formats/pickled.h"

#include <string.h>

#define PICKLE "data.pkl"

typedef struct {
    TmMembers *members;
    char *folder; /* of the storages */
} Archive;

static bool is_pickle(const TmZipMember *member)
{
    return g_str_has_suffix(member->name, "/" PICKLE) || strcmp(member->name, PICKLE) == 0;
}

const TmZipMember *tm_torch_find(const TmMembers *members)
{
    const TmZipMember *member = NULL;
    for (size_t i = 0; (member = tm_members_at(members, i)) && !is_pickle(member);)
        i++;
    return member;
}

static const TmZipMember *find_joined(const TmMembers *members, const char *folder, const char *name)
{
    g_autofree char *path = g_strconcat(folder, name, NULL);
    return tm_members_find(members, path);
}

static bool find_storage(const char *key, TmStretch *stretch, void *data, GError **why)
{
    const Archive *archive = data;
    const TmZipMember *member = find_joined(archive->members, archive->folder, key);
    return member ? tm_members_locate(archive->members, member, stretch, why)
                  : tm_fail(why, EINVAL, "its storage '%s%s' is missing", archive->folder, key);
}

/* The pickle NAME.pkl has its storages in NAME/. */
static bool list_pickle(TmMembers *members, const TmZipMember *pickle, const char *path, uint64_t bytes,
                        TmListing *listing, GError **error)
{
    if (pickle->size > TM_MAX_PICKLE)
        return tm_fail(error, EFBIG, "the pickle is over the limit of 64 MiB");
    g_autoptr(GBytes) text = tm_members_read(members, pickle, TM_MAX_PICKLE, error);
    g_auto(TmPickles) pickles = {0};
    TmValue *root =
        text ? tm_unpickle(&pickles, g_bytes_get_data(text, NULL), pickle->size, &(size_t){0}, error) : NULL;
    g_autofree char *folder =
        g_strdup_printf("%.*s/", (int)(strlen(pickle->name) - strlen(".pkl")), pickle->name);
    return root && tm_pickled_list(root, path,
                                   (TmStorages){find_storage, &(Archive){members, folder}, .bytes = bytes},
                                   listing, error);
}

static bool check_byte_order(TmMembers *members, const char *folder, GError **error)
{
    const TmZipMember *member = find_joined(members, folder, "byteorder");
    g_autoptr(GBytes) order = member ? tm_members_read(members, member, strlen("little"), error) : NULL;
    g_autoptr(GBytes) little = g_bytes_new_static("little", strlen("little"));
    return !member ||
           (order && (g_bytes_equal(order, little) ||
                      tm_fail(error, EINVAL,
                              "the checkpoint is big-endian; load and save it with torch on this machine")));
}

bool tm_torch_list(TmMembers *members, const char *path, TmListing *listing, GError **error)
{
    const TmZipMember *pickle = tm_torch_find(members);
    const TmZipMember *member = NULL;
    uint64_t bytes = 0;
    for (size_t i = 0; (member = tm_members_at(members, i)); i++) {
        if (is_pickle(member) && member != pickle)
            return tm_fail(error, EINVAL, "the zip archive holds both '%.200s' and '%.200s'", pickle->name,
                           member->name);
        bytes += MIN(member->size, member->stored * 1024);
    }
    g_autofree char *folder = g_strndup(pickle->name, strlen(pickle->name) - strlen(PICKLE));
    /* Frozen TorchScript has its weights there. */
    const TmZipMember *constants = find_joined(members, folder, "constants.pkl");
    return check_byte_order(members, folder, error) &&
           list_pickle(members, pickle, path, bytes, listing, error) &&
           (!constants || list_pickle(members, constants, "constants", bytes, listing, error));
}
