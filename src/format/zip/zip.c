#include "format/zip/zip.h"

#include "format/cursor.h"
#include "format/text.h"

#define DAMAGED "the zip archive is damaged: "

enum {
    END_RECORD = 22,
    LOCATOR = 20,
    END_RECORD_64 = 56,
    MAX_DIRECTORY = 64 << 20,
    DEFLATE = 8,
    MAX_RATIO = 1032, /* of deflate */
};

/* The last end record whose comment fits. */
static const char *find_end(const char *tail, size_t size)
{
    for (size_t after = END_RECORD; after <= size; after++) {
        TmCursor record = {tail + size - after, after, .at = END_RECORD - 2};
        if (memcmp(record.data, "PK\5\6", 4) == 0 && tm_take(&record, 2) <= after - END_RECORD)
            return record.data;
    }
    return NULL;
}

bool tm_zip_find(const char *tail, uint64_t file_size, TmZipDirectory *directory, GError **error)
{
    size_t size = MIN(file_size, TM_ZIP_TAIL);
    const char *end = find_end(tail, size);
    if (!end)
        return tm_fail(error, EINVAL,
                       "truncated: the zip archive has lost the directory at its end, without which "
                       "--salvage finds nothing; download it again");
    bool wide = end - tail >= LOCATOR + END_RECORD_64 && memcmp(end - LOCATOR, "PK\6\7", 4) == 0;
    end -= wide ? LOCATOR + END_RECORD_64 : 0;
    if (wide && memcmp(end, "PK\6\6", 4) != 0)
        return tm_fail(error, EINVAL, DAMAGED "its zip64 record is missing");
    TmCursor record = {end, wide ? END_RECORD_64 : END_RECORD, .at = wide ? 40 : 12};
    directory->size = tm_take(&record, wide ? 8 : 4);
    directory->offset = tm_take(&record, wide ? 8 : 4);
    uint64_t place = file_size - size + (uint64_t)(end - tail);
    if (directory->size > place || directory->offset != place - directory->size)
        return tm_fail(error, EINVAL,
                       DAMAGED
                       "its directory is out of place, as when several are joined or a part is missing");
    return directory->size <= MAX_DIRECTORY ||
           tm_fail(error, EFBIG, "the zip archive's directory is over the limit of 64 MiB");
}

/* Zip64 keeps here each of these three that does not fit its own field. */
static bool read_extra(TmCursor extra, TmZipMember *member)
{
    while (extra.size - extra.at >= 4) {
        uint64_t tag = tm_take(&extra, 2);
        uint64_t length = tm_take(&extra, 2);
        TmCursor field = {tm_take_bytes(&extra, length), length, .ran_out = false};
        if (extra.ran_out)
            return false;
        uint64_t *wide[] = {&member->size, &member->stored, &member->header};
        for (size_t i = 0; tag == 1 && i < G_N_ELEMENTS(wide); i++)
            if (*wide[i] == UINT32_MAX)
                *wide[i] = tm_take(&field, 8);
        if (field.ran_out)
            return false;
    }
    return true;
}

static bool read_member(TmCursor *cursor, TmZipMember *member, GString *name)
{
    const char *magic = tm_take_bytes(cursor, 8);
    member->encrypted = tm_take(cursor, 2) & 1;
    member->method = (uint16_t)tm_take(cursor, 2);
    tm_take_bytes(cursor, 4);
    member->crc = (uint32_t)tm_take(cursor, 4);
    member->stored = tm_take(cursor, 4);
    member->size = tm_take(cursor, 4);
    uint64_t name_length = tm_take(cursor, 2);
    uint64_t extra_length = tm_take(cursor, 2);
    uint64_t comment_length = tm_take(cursor, 2);
    tm_take_bytes(cursor, 8);
    member->header = tm_take(cursor, 4);
    const char *text = tm_take_bytes(cursor, name_length + extra_length + comment_length);
    if (!text || memcmp(magic, "PK\1\2", 4) != 0)
        return false;
    member->garbled = !tm_append_text(g_string_truncate(name, 0), text, name_length);
    return read_extra((TmCursor){text + name_length, extra_length, .at = 0}, member);
}

GArray *tm_zip_members(const char *text, TmZipDirectory directory, TmArena *arena, GError **error)
{
    g_autoptr(GArray) members = g_array_new(FALSE, FALSE, sizeof(TmZipMember));
    g_autoptr(GString) name = g_string_new(NULL);
    /* Members that share their bytes could make any amount of work out of a small file. */
    uint64_t room = directory.offset;
    for (TmCursor cursor = {text, directory.size, .at = 0}; cursor.at < cursor.size;) {
        TmZipMember member;
        if (!read_member(&cursor, &member, name) || member.header > directory.offset ||
            member.stored > room) {
            tm_set_error(error, EINVAL, DAMAGED "its directory is wrong at or after '%.200s'", name->str);
            return NULL;
        }
        room -= member.stored;
        if ((member.size == 0 && g_str_has_suffix(name->str, "/")) ||
            g_str_has_prefix(name->str, "__MACOSX/") || g_str_has_suffix(name->str, ".DS_Store"))
            continue;
        member.name = tm_arena_copy(arena, name->str, name->len + 1);
        g_array_append_val(members, member);
    }
    return g_steal_pointer(&members);
}

bool tm_zip_locate(const TmZipMember *member, const char *local, TmZipDirectory directory, uint64_t *offset,
                   GError **error)
{
    if (member->encrypted)
        return tm_fail(error, EINVAL, "'%.200s' is encrypted", member->name);
    if (member->method && member->method != DEFLATE)
        return tm_fail(
            error, EINVAL,
            "'%.200s' is compressed by zip's method %u, and not by deflate; unpack it and zip it again",
            member->name, member->method);
    TmCursor lengths = {local, TM_ZIP_LOCAL_HEADER, .at = TM_ZIP_LOCAL_HEADER - 4};
    *offset = member->header + TM_ZIP_LOCAL_HEADER + tm_take(&lengths, 2);
    *offset += tm_take(&lengths, 2);
    bool possible =
        member->method ? member->size / MAX_RATIO <= member->stored : member->size == member->stored;
    return (possible && memcmp(local, "PK\3\4", 4) == 0 && *offset + member->stored <= directory.offset) ||
           tm_fail(error, EINVAL, DAMAGED "'%.200s' is not where or what its directory says", member->name);
}
