#include "source/formats/npz.h"

#include "format/names.h"
#include "format/text.h"
#include "tensor/npy_file.h"

#include <string.h>

enum { USUAL_HEADER = 256 };

/* Sets *why for an array that cannot be read, and *is_array as numpy.load decides it: by the magic. */
static bool read_header(TmMembers *members, const TmZipMember *member, TmNpy *npy, bool *is_array,
                        GError **why, GError **error)
{
    static const size_t attempts[] = {USUAL_HEADER, TM_NPY_MAX_HEADER};
    TmNpyResult result = TM_NPY_SHORT;
    for (size_t i = 0; i < G_N_ELEMENTS(attempts) && result == TM_NPY_SHORT; i++) {
        g_autoptr(GBytes) head = tm_members_read(members, member, attempts[i], error);
        if (!head)
            return false;
        size_t size = 0;
        const char *data = g_bytes_get_data(head, &size);
        *is_array = g_str_has_suffix(member->name, TM_NPY_SUFFIX) ||
                    (size >= TM_NPY_MAGIC_SIZE && memcmp(data, TM_NPY_MAGIC, TM_NPY_MAGIC_SIZE) == 0);
        result = tm_npy_parse(data, size, npy, why);
    }
    if (result == TM_NPY_SHORT)
        tm_set_error(why, EINVAL, "it is shorter than a .npy header");
    else if (result == TM_NPY_OK && tm_npy_check_type(npy, NULL, why) &&
             tm_npy_check_size(npy, member->size, why) && member->garbled)
        tm_set_error(why, EINVAL, "its name is not UTF-8");
    return true;
}

static bool add_member(TmMembers *members, const TmZipMember *member, TmListing *listing, GPtrArray *others,
                       GError **error)
{
    g_auto(TmNpy) npy = {0};
    g_autoptr(GError) why = NULL;
    bool is_array = false;
    TmStretch stretch;
    if (!read_header(members, member, &npy, &is_array, &why, error) ||
        !tm_members_locate(members, member, &stretch, error))
        return false;
    g_autofree char *file_name = g_path_get_basename(member->name);
    if (why && tm_names_is_litter(file_name))
        return true;
    if (!is_array) {
        g_ptr_array_add(others, (gpointer)member->name);
        return true;
    }
    size_t suffix = g_str_has_suffix(member->name, TM_NPY_SUFFIX) ? strlen(TM_NPY_SUFFIX) : 0;
    g_autofree char *name = g_strndup(member->name, strlen(member->name) - suffix);
    if (why) {
        tm_listing_refuse(listing, name, why->message);
        return true;
    }
    TmTensor tensor = npy.tensor;
    tensor.name = name;
    tm_stretch_place(stretch, npy.tensor.offset, npy.fortran, &tensor);
    tensor.encoding = tm_npy_encoding(&npy, tensor.encoding);
    return tm_listing_add(listing, tensor, error);
}

bool tm_npz_list(TmMembers *members, TmListing *listing, GError **error)
{
    g_autoptr(GPtrArray) others = g_ptr_array_new();
    guint before = listing->tensors->len + listing->refusals->len;
    const TmZipMember *member = NULL;
    for (size_t i = 0; (member = tm_members_at(members, i)); i++)
        if (tm_members_find(members, member->name) == member &&
            !add_member(members, member, listing, others, error))
            return false;
    g_autofree char *names = tm_list_text(others);
    if (others->len && listing->tensors->len + listing->refusals->len == before)
        return tm_fail(error, EINVAL, "not a checkpoint: it is a zip archive of %s; unpack it first", names);
    if (others->len)
        tm_listing_warn(listing, "members that are no arrays are ignored: %s", names);
    return true;
}
