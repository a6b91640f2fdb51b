/* What pickle.dump writes of tensors, modules and NumPy's arrays: one pickle with all values in it. */
#include "format/torch/abridge.h"
#include "source/formats/format.h"
#include "source/formats/pickled.h"

static bool recognise(const char *head, uint64_t file_size)
{
    return file_size > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5;
}

static bool read_file(void *file, void *out, size_t size, uint64_t offset, GError **error)
{
    return tm_file_read(file, out, size, offset, error);
}

static bool find_none(G_GNUC_UNUSED const char *key, G_GNUC_UNUSED TmStretch *stretch,
                      G_GNUC_UNUSED void *data, GError **why)
{
    return tm_fail(why, EINVAL,
                   "its storage is in another file, as in an unpacked checkpoint; name the archive");
}

static bool list(TmRange bytes, G_GNUC_UNUSED const char *head, TmListing *listing, GError **error)
{
    uint64_t end = 0;
    g_autoptr(GBytes) text =
        tm_pickle_abridge((TmPickleFile){read_file, bytes.file, bytes.size}, &end, error);
    if (!text)
        return false;
    g_auto(TmPickles) pickles = {0};
    TmValue *root =
        tm_unpickle(&pickles, g_bytes_get_data(text, NULL), g_bytes_get_size(text), &(size_t){0}, error);
    if (!root)
        return tm_fail_prefix(error, "a pickle that neither torch.save nor pickle.dump wrote whole: ");
    guint before = listing->tensors->len + listing->refusals->len;
    if (!tm_pickled_list(root, NULL, (TmStorages){find_none, NULL, bytes.size, true}, listing, error))
        return false;
    if (end < bytes.size)
        tm_listing_warn(listing, "%" G_GUINT64_FORMAT " bytes after the pickle are ignored",
                        bytes.size - end);
    return listing->tensors->len + listing->refusals->len > before ||
           tm_fail(error, EINVAL, "not a checkpoint: it is a pickle with no tensor in it");
}

const TmSourceFormat tm_pickle_format = {.recognise = recognise, .list = list};
