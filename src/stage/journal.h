/* An append-only file of checksummed lines, each a list of fields. It knows nothing of their
 * meaning. docs/work-folder.md gives the format. */
#pragma once

#include "io/io.h"

typedef struct {
    int fd; /* -1 when closed */
    uint64_t end;
    uint64_t reserved;
} TmJournal;

/* A line is its first word, then calls of these, then tm_line_end, which returns `lines`. */
void tm_line_text(GString *lines, const char *text);
void tm_line_numbers(GString *lines, const uint64_t *numbers, size_t count);
GString *tm_line_end(GString *lines);

/* Whether a line's fields are this word and so many more. */
bool tm_line_is(GStrv fields, const char *word, guint count);
bool tm_line_read_numbers(char *const *fields, uint64_t *numbers, size_t count);

/* Appends finished lines. After a failure the journal is as it was. */
bool tm_journal_append(TmJournal *journal, const GString *lines, GError **error);

bool tm_journal_sync(const TmJournal *journal, GError **error);

/* Writes its lines again where they are. After a failed sync, Linux would never try them again. */
bool tm_journal_rewrite(const TmJournal *journal, GError **error);

typedef bool TmLineVisit(GStrv fields, void *data, GError **error);

/* Visits the lines, unless `visit` is NULL, before the first damaged one, and sets `end` behind them. */
bool tm_journal_read(TmJournal *journal, TmLineVisit *visit, void *data, bool *damaged, GError **error);

void tm_journal_close(TmJournal *journal);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmJournal, tm_journal_close)
