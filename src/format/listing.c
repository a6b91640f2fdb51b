#include "format/listing.h"

#include "format/metadata.h"

#include <inttypes.h>
#include <string.h>

void tm_listing_warn(TmListing *listing, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_ptr_array_add(listing->warnings, g_strdup_vprintf(format, args));
    va_end(args);
}

static void leave_out(TmListing *listing, const char *name, const char *why, bool harmless)
{
    TmRefusal refusal = {tm_arena_text(listing->arena, name), tm_arena_text(listing->arena, why),
                         .harmless = harmless};
    g_array_append_val(listing->refusals, refusal);
}

void tm_listing_refuse(TmListing *listing, const char *name, const char *why)
{
    leave_out(listing, name, why, false);
}

void tm_listing_ignore(TmListing *listing, const char *name, const char *why)
{
    leave_out(listing, name, why, true);
}

bool tm_listing_add(TmListing *listing, TmTensor tensor, GError **error)
{
    bool reserved = strcmp(tensor.name, TM_METADATA_KEY) == 0;
    const TmTensor *last =
        listing->tensors->len ? &g_array_index(listing->tensors, TmTensor, listing->tensors->len - 1) : NULL;
    /* The tiles of a tensor may be many. */
    tensor.name = last && strcmp(last->name, tensor.name) == 0 ? last->name
                                                               : tm_arena_text(listing->arena, tensor.name);
    tensor.shape = tm_arena_copy(listing->arena, tensor.shape ? tensor.shape : &tensor.size,
                                 tensor.rank * sizeof(uint64_t));
    g_array_append_val(listing->tensors, tensor);
    if (reserved) {
        g_array_set_size(listing->tensors, listing->tensors->len - 1);
        tm_listing_refuse(listing, tensor.name, "SafeTensors reserves that name");
    }
    return listing->tensors->len <= TM_MAX_TENSORS || tm_fail(error, EFBIG, TM_TOO_MANY_TENSORS);
}

bool tm_listing_truncated(TmListing *listing, uint64_t file_size, uint64_t end, guint intact, guint total,
                          GError **error)
{
    g_autofree char *damage =
        g_strdup_printf("truncated: %" PRIu64 " of %" PRIu64 " bytes are missing", end - file_size, end);
    if (!listing->salvage)
        return tm_fail(error, EINVAL,
                       "%s; download it again, or use --salvage for the %u of %u tensors that are intact",
                       damage, intact, total);
    tm_listing_warn(listing, "%s; only %u of %u tensors are intact and shown", damage, intact, total);
    return true;
}
