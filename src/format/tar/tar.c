#include "format/tar/tar.h"

#include "format/tensor.h"

#include <string.h>

#define DAMAGED "the tar archive is damaged: "

/* Where the fields of a header are, and how long. */
enum { NAME_SIZE = 100, SIZE = 124, SIZE_SIZE = 12, SUM = 148, SUM_SIZE = 8, TYPE = 156, MAGIC = 257 };
enum { PREFIX = 345, PREFIX_SIZE = 155 };

bool tm_tar_recognise(const char *block, uint64_t file_size)
{
    return file_size >= TM_TAR_BLOCK && memcmp(block + MAGIC, "ustar", strlen("ustar")) == 0;
}

/* In octal, or in base 256 behind a set bit. UINT64_MAX if it is none. */
static uint64_t number(const char *field, size_t size)
{
    uint64_t value = 0;
    if (field[0] == '\x80') {
        for (size_t i = 1; i < size; i++)
            value = value >> 56 ? UINT64_MAX : value << 8 | (uint8_t)field[i];
        return value;
    }
    g_autofree char *text = g_strstrip(g_strndup(field, size));
    return !*text || g_ascii_string_to_unsigned(text, 8, 0, UINT64_MAX, &value, NULL) ? value : UINT64_MAX;
}

bool tm_tar_parse(const char *block, TmTarMember *member, GError **error)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < TM_TAR_BLOCK; i++)
        sum += i >= SUM && i < SUM + SUM_SIZE ? 0 : (uint8_t)block[i];
    member->kind = TM_TAR_END;
    if (sum == 0)
        return true;
    if (sum + (uint64_t)SUM_SIZE * ' ' != number(block + SUM, SUM_SIZE))
        return tm_fail(error, EINVAL, DAMAGED "a header fails its checksum");
    char type = member->type = block[TYPE];
    member->size = member->extended_size ? member->size : number(block + SIZE, SIZE_SIZE);
    if (type == 'x' || type == 'L')
        member->kind = TM_TAR_EXTENSION;
    else if (type == 'S' || member->sparse)
        member->kind = TM_TAR_SPARSE;
    else
        member->kind = type == '0' || type == '\0' ? TM_TAR_FILE : TM_TAR_OTHER;
    member->extended_size = member->sparse = false;
    if (member->kind != TM_TAR_EXTENSION && member->name->len == 0) {
        /* GNU's own format has a blank after the magic, and other things in place of the prefix. */
        if (!block[MAGIC + strlen("ustar")] && block[PREFIX])
            g_string_printf(member->name, "%.*s/", PREFIX_SIZE, block + PREFIX);
        g_string_append_printf(member->name, "%.*s", NAME_SIZE, block);
    }
    return member->size < TM_MAX_BYTES || tm_fail(error, EINVAL, DAMAGED "a size is no number");
}

/* Each record of pax is its own length, a blank, KEY=VALUE and a newline. */
bool tm_tar_extend(const char *text, TmTarMember *member, GError **error)
{
    if (member->type == 'L') {
        g_string_assign(member->name, text);
        return true;
    }
    for (const char *end = text + member->size; text < end;) {
        char *blank = NULL;
        uint64_t length = g_ascii_strtoull(text, &blank, 10);
        if (*blank != ' ' || length > (uint64_t)(end - text) || text + length < blank + 2)
            return tm_fail(error, EINVAL, DAMAGED "an extended header is malformed");
        g_autofree char *record = g_strndup(blank + 1, (gsize)(text + length - blank - 2));
        if (g_str_has_prefix(record, "path="))
            g_string_assign(member->name, record + strlen("path="));
        if (g_str_has_prefix(record, "size=")) {
            member->size = g_ascii_strtoull(record + strlen("size="), NULL, 10);
            member->extended_size = true;
        }
        member->sparse |= g_str_has_prefix(record, "GNU.sparse.");
        text += length;
    }
    return true;
}
