/* NeMo's .nemo: a tar archive with what torch.save wrote in it. */
#include "format/names.h"
#include "format/sniff.h"
#include "format/tar/tar.h"
#include "format/text.h"
#include "source/formats/format.h"

#include <string.h>

#define WEIGHTS "model_weights.ckpt"

enum { MAX_HEADERS = 100000 };

extern const TmSourceFormat tm_zip_format, tm_torch_legacy_format;

typedef struct {
    TmRange weights;
    GPtrArray *others;
} Contents;

static bool note_member(Contents *contents, const TmTarMember *member, TmRange range, GError **error)
{
    const char *path = member->name->str + (g_str_has_prefix(member->name->str, "./") ? strlen("./") : 0);
    g_autofree char *name = g_path_get_basename(path);
    if (member->kind == TM_TAR_OTHER || tm_names_is_litter(name))
        return true;
    if (strstr(path, "model_weights/") || strcmp(name, ".metadata") == 0)
        return tm_fail(error, EINVAL,
                       "the tar archive holds a distributed checkpoint; unpack it, and name that folder");
    if (strcmp(name, WEIGHTS) != 0) {
        g_ptr_array_add(contents->others, g_strdup(path));
        return true;
    }
    if (contents->weights.file)
        return tm_fail(error, EINVAL,
                       "the tar archive holds several " WEIGHTS ", as Megatron's model-parallel ranks write "
                       "them, each with parts of the tensors; merge them with NeMo");
    contents->weights = range;
    return member->kind == TM_TAR_FILE ||
           tm_fail(error, EINVAL, "the tar archive has " WEIGHTS " as a sparse file; unpack it");
}

static bool read_extension(TmRange range, TmTarMember *member, GError **error)
{
    if (range.size > TM_MAX_TAR_EXTENSION)
        return tm_fail(error, EFBIG, "an extended header of the tar archive is over the limit of 64 KiB");
    g_autoptr(GBytes) text = tm_file_read_bytes(range.file, range.size, range.offset, error);
    return text && tm_tar_extend(g_bytes_get_data(text, NULL), member, error);
}

static bool read_contents(TmRange archive, Contents *contents, GError **error)
{
    g_autoptr(GString) name = g_string_new(NULL);
    TmTarMember member = {.name = name};
    for (uint64_t at = 0, count = 0; at + TM_TAR_BLOCK <= archive.size; count++) {
        char block[TM_TAR_BLOCK];
        if (count == MAX_HEADERS)
            return tm_fail(error, EFBIG, "the tar archive is over the limit of 100,000 headers");
        if (!tm_file_read(archive.file, block, sizeof block, at, error) ||
            !tm_tar_parse(block, &member, error))
            return false;
        if (member.kind == TM_TAR_END)
            return true;
        TmRange range = {archive.file, at + TM_TAR_BLOCK, member.size};
        if (range.size > archive.size - range.offset)
            break;
        if (!(member.kind == TM_TAR_EXTENSION ? read_extension(range, &member, error)
                                              : note_member(contents, &member, range, error)))
            return false;
        if (member.kind != TM_TAR_EXTENSION)
            g_string_truncate(name, 0);
        at = range.offset + (range.size + TM_TAR_BLOCK - 1) / TM_TAR_BLOCK * TM_TAR_BLOCK;
    }
    return tm_fail(error, ENODATA, "truncated: the tar archive ends early; download it again");
}

static bool list(TmRange bytes, G_GNUC_UNUSED const char *start, TmListing *listing, GError **error)
{
    g_autoptr(GPtrArray) others = g_ptr_array_new_with_free_func(g_free);
    Contents contents = {.others = others};
    g_autoptr(GError) why = NULL;
    if (!read_contents(bytes, &contents, &why)) {
        if (why->code != ENODATA || !listing->salvage)
            return tm_fail(error, why->code, "%s", why->message);
        tm_listing_warn(listing, "%s", why->message);
    }
    TmRange weights = contents.weights;
    if (!weights.file)
        return tm_fail(error, EINVAL,
                       "not a checkpoint: it is a tar archive with no " WEIGHTS
                       "; unpack it, or if it is of torch's oldest format, load and save it with torch");
    char head[TM_SNIFF_SIZE];
    if (!tm_file_read(weights.file, head, MIN(weights.size, sizeof head), weights.offset, error))
        return false;
    const TmSourceFormat *format =
        tm_zip_format.recognise(head, weights.size) ? &tm_zip_format : &tm_torch_legacy_format;
    if (!format->recognise(head, weights.size))
        return tm_fail(error, EINVAL, WEIGHTS " is %s", tm_sniff_describe(head, weights.size));
    g_autofree char *names = tm_list_text(others);
    g_autofree char *note = g_strdup_printf("left in the .nemo file: %s (tar unpacks them)", names);
    listing->caveat = others->len ? tm_arena_text(listing->arena, note) : NULL;
    return format->list(weights, head, listing, error) || tm_fail_prefix(error, WEIGHTS ": ");
}

const TmSourceFormat tm_nemo_format = {.recognise = tm_tar_recognise, .list = list};
