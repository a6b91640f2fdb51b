#include "stage/journal.h"

#include "format/text.h"

#include <string.h>
#include <unistd.h>

enum {
    CHECK_DIGITS = 8,
    READ_CHUNK = 256 * 1024,
    /* Space held ahead of the end, so that rm still works on a full disk. */
    RESERVE = 64 * 1024,
};

void tm_line_text(GString *lines, const char *text)
{
    g_string_append_uri_escaped(g_string_append_c(lines, ' '), text, "/:", FALSE);
}

void tm_line_numbers(GString *lines, const uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tm_append_uint(g_string_append_c(lines, ' '), numbers[i]);
}

bool tm_line_is(GStrv fields, const char *word, guint count)
{
    return strcmp(fields[0], word) == 0 && g_strv_length(fields) == count + 1;
}

bool tm_line_read_numbers(char *const *fields, uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!g_ascii_string_to_unsigned(fields[i], 10, 0, G_MAXUINT64, &numbers[i], NULL))
            return false;
    return true;
}

static char *checksum(const char *text, size_t length)
{
    return g_compute_checksum_for_data(G_CHECKSUM_MD5, (const guchar *)text, length);
}

GString *tm_line_end(GString *lines)
{
    const char *before = memrchr(lines->str, '\n', lines->len);
    const char *line = before ? before + 1 : lines->str;
    g_autofree char *sum = checksum(line, (size_t)(lines->str + lines->len - line));
    return g_string_append_c(g_string_append_len(g_string_append_c(lines, ' '), sum, CHECK_DIGITS), '\n');
}

/* NULL if it is damaged. */
static GStrv parse_line(const char *line, size_t length)
{
    if (length < CHECK_DIGITS + 2)
        return NULL;
    length -= CHECK_DIGITS + 1;
    g_autofree char *sum = checksum(line, length);
    if (memcmp(sum, line + length + 1, CHECK_DIGITS) != 0 || line[0] == '\0')
        return NULL;
    g_autofree char *text = g_strndup(line, length);
    g_auto(GStrv) fields = g_strsplit(text, " ", 0);
    for (char **field = fields; *field; field++) {
        char *plain = g_uri_unescape_string(*field, NULL);
        if (!plain)
            return NULL;
        g_free(*field);
        *field = plain;
    }
    return g_steal_pointer(&fields);
}

bool tm_journal_append(TmJournal *journal, const GString *lines, GError **error)
{
    uint64_t end = journal->end + lines->len;
    if (end + RESERVE / 2 > journal->reserved && tm_reserve(journal->fd, journal->end, lines->len + RESERVE))
        journal->reserved = end + RESERVE;
    if (tm_pwrite(journal->fd, lines->str, lines->len, journal->end)) {
        journal->end = end;
        return true;
    }
    /* A part of a line fails its checksum, and the next append overwrites it. */
    return tm_fail_errno(error, "cannot write the journal");
}

bool tm_journal_sync(const TmJournal *journal, GError **error)
{
    return fsync(journal->fd) == 0 || tm_fail_errno(error, "cannot sync the journal");
}

bool tm_journal_read(TmJournal *journal, TmLineVisit *visit, void *data, bool *damaged, GError **error)
{
    g_autoptr(GString) pending = g_string_new(NULL);
    for (journal->end = 0;;) {
        size_t held = pending->len;
        g_string_set_size(pending, held + READ_CHUNK);
        ssize_t count = tm_pread(journal->fd, pending->str + held, READ_CHUNK, journal->end + held);
        if (count < 0)
            return tm_fail_errno(error, "cannot read the journal");
        *damaged = held > 0;
        if (count == 0)
            return true;
        g_string_truncate(pending, held + (size_t)count);

        const char *line = pending->str;
        const char *stop = pending->str + pending->len;
        for (const char *end = memchr(line + held, '\n', (size_t)count); end;
             end = memchr(line, '\n', (size_t)(stop - line))) {
            g_auto(GStrv) fields = parse_line(line, (size_t)(end - line));
            *damaged = !fields;
            if (!fields)
                return true;
            if (visit && !visit(fields, data, error))
                return false;
            journal->end += (uint64_t)(end + 1 - line);
            line = end + 1;
        }
        g_string_erase(pending, 0, line - pending->str);
    }
}

bool tm_journal_rewrite(const TmJournal *journal, GError **error)
{
    g_autofree char *buffer = g_malloc(READ_CHUNK);
    for (uint64_t done = 0; done < journal->end; done += READ_CHUNK) {
        ssize_t count = tm_pread(journal->fd, buffer, MIN(journal->end - done, READ_CHUNK), done);
        if (count < 0 || !tm_pwrite(journal->fd, buffer, (size_t)count, done))
            return tm_fail_errno(error, "cannot write the journal");
    }
    TmJournal found = *journal;
    bool damaged = false;
    return tm_journal_read(&found, NULL, NULL, &damaged, error) &&
           (found.end >= journal->end || tm_fail(error, EIO, "the disk has lost a part of the journal"));
}

void tm_journal_close(TmJournal *journal)
{
    if (journal->fd >= 0)
        tm_close(g_steal_fd(&journal->fd));
}
