#include "source/formats/members.h"

#include "io/forecast.h"

#include <libdeflate.h>

/* Holds a member's local header, and mostly that of an array too. */
enum { EXPECTED_START = 1024 };

struct TmMembers {
    TmFile *file;
    uint64_t start;
    TmZipDirectory directory;
    TmArena names;
    GArray *all;
    GHashTable *by_name;
    GHashTable *located; /* member -> TmStretch */
    TmForecast starts;
};

static void stretch_free(gpointer data)
{
    TmStretch *stretch = data;
    g_clear_pointer(&stretch->inflater, tm_inflater_unref);
    g_free(stretch);
}

TmMembers *tm_members_open(TmRange archive, GError **error)
{
    TmFile *file = archive.file;
    g_autoptr(TmMembers) members = g_new(TmMembers, 1);
    *members = (TmMembers){file, archive.offset, .by_name = g_hash_table_new(g_str_hash, g_str_equal),
                           .located = g_hash_table_new_full(NULL, NULL, NULL, stretch_free)};
    uint64_t size = archive.size;
    g_autoptr(GBytes) tail = tm_file_read_bytes(file, MIN(size, TM_ZIP_TAIL),
                                                archive.offset + size - MIN(size, TM_ZIP_TAIL), error);
    if (!tail || !tm_zip_find(g_bytes_get_data(tail, NULL), size, &members->directory, error))
        return NULL;
    g_autoptr(GBytes) text =
        tm_file_read_bytes(file, members->directory.size, archive.offset + members->directory.offset, error);
    if (!text || !(members->all = tm_zip_members(g_bytes_get_data(text, NULL), members->directory,
                                                 &members->names, error)))
        return NULL;
    const TmZipMember *member = NULL;
    for (size_t i = 0; (member = tm_members_at(members, i)); i++) {
        g_hash_table_insert(members->by_name, (gpointer)member->name, (gpointer)member);
        tm_forecast_add(&members->starts, (TmRange){file, archive.offset + member->header, EXPECTED_START});
    }
    tm_forecast_issue(&members->starts);
    return g_steal_pointer(&members);
}

void tm_members_free(TmMembers *members)
{
    tm_forecast_clear(&members->starts);
    g_hash_table_unref(members->located);
    g_hash_table_unref(members->by_name);
    g_clear_pointer(&members->all, g_array_unref);
    tm_arena_clear(&members->names);
    g_free(members);
}

const TmZipMember *tm_members_at(const TmMembers *members, size_t index)
{
    return index < members->all->len ? &g_array_index(members->all, TmZipMember, index) : NULL;
}

const TmZipMember *tm_members_find(const TmMembers *members, const char *name)
{
    return g_hash_table_lookup(members->by_name, name);
}

bool tm_members_locate(TmMembers *members, const TmZipMember *member, TmStretch *stretch, GError **error)
{
    const TmStretch *known = g_hash_table_lookup(members->located, member);
    *stretch = known ? *known : (TmStretch){.size = member->size, .crc = member->crc, .file = members->file};
    if (known)
        return true;
    /* The directory's own entry for it follows, so this much is in the file. */
    char local[TM_ZIP_LOCAL_HEADER];
    if (!tm_file_read(members->file, local, sizeof local, members->start + member->header, error) ||
        !tm_zip_locate(member, local, members->directory, &stretch->offset, error))
        return false;
    stretch->offset += members->start;
    if (member->method)
        stretch->inflater =
            tm_inflater_new((TmDeflated){stretch->offset, member->stored, member->size, member->crc});
    g_hash_table_insert(members->located, (gpointer)member, g_memdup2(stretch, sizeof *stretch));
    return true;
}

GBytes *tm_members_read(TmMembers *members, const TmZipMember *member, size_t limit, GError **error)
{
    TmStretch stretch;
    g_auto(TmLoan) loan = {0};
    if (!tm_members_locate(members, member, &stretch, error) || !tm_file_borrow(members->file, &loan, error))
        return NULL;
    size_t size = MIN(member->size, limit);
    g_autofree char *data = g_malloc(size + 1);
    if (!(stretch.inflater ? tm_inflater_peek(stretch.inflater, &loan, data, size, error)
                           : tm_loan_read(&loan, data, size, stretch.offset, error)))
        return NULL;
    if (size == member->size && member->crc && libdeflate_crc32(0, data, size) != member->crc) {
        tm_set_error(error, EINVAL, "the zip archive is damaged: '%.200s' fails its checksum", member->name);
        return NULL;
    }
    return g_bytes_new_take(g_steal_pointer(&data), size);
}

void tm_stretch_place(TmStretch stretch, uint64_t start, bool scattered, TmTensor *tensor)
{
    tensor->offset = stretch.offset + (stretch.inflater ? 0 : start);
    tensor->encoding = stretch.inflater ? tm_encoding_inflated(stretch.inflater, start, scattered) : NULL;
    /* How much a read of scattered elements takes is hard to tell, so their first is checked. */
    if (!stretch.inflater && stretch.crc && tensor->size)
        tm_file_add_checksum(stretch.file, (TmSummed){stretch.offset, stretch.size, stretch.crc},
                             tensor->name, scattered ? 0 : tensor->size);
}
