/* Ordering and display of names.
 *
 * A name is a C string of UTF-8. SafeTensors allows U+0000 in names and metadata, so that one
 * character is held as the two bytes of TM_NUL, which no valid UTF-8 contains. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define TM_NUL "\xC0\x80"

static inline bool tm_at_nul(const char *text)
{
    return text[0] == TM_NUL[0] && text[1] == TM_NUL[1];
}

/* The length in bytes of the control character (C0, DEL or C1) at `text`, or 0. */
size_t tm_control_length(const char *text);

/* The order of the names' true bytes, in which the safetensors library sorts. */
int tm_compare_bytes(const char *a, const char *b);

/* A total order in which runs of digits compare as numbers. */
int tm_compare_natural(const char *a, const char *b);

/* tm_compare_natural for g_ptr_array_sort on an array of strings. */
int tm_compare_natural_indirect(gconstpointer a, gconstpointer b);

/* Whether a path is relative and never steps up. */
bool tm_path_stays_inside(const char *path);

/* Whether a file name ends so, in any letter case. */
bool tm_has_extension(const char *name, const char *extension);

/* Whether a character is a control or overrides the direction of text. */
bool tm_drives_terminal(gunichar c);

/* A copy in which such characters and stray bytes are \xNN. */
char *tm_printable(const char *text);

/* Formats a text, and gives tm_printable of it. */
char *tm_printable_vformat(const char *format, va_list args) G_GNUC_PRINTF(1, 0);

/* Appends one line that is safe to print. */
void tm_append_line(GString *out, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Appends the dimensions with `separator` between them. */
void tm_append_dims(GString *out, const uint64_t *dims, size_t rank, const char *separator);

/* The first few of these texts, with commas between them and a count of the rest. */
char *tm_list_text(const GPtrArray *texts);
char *tm_list_text_up_to(const GPtrArray *texts, guint shown);

/* "[2, 3]" */
char *tm_shape_text(const uint64_t *dims, size_t rank);

void tm_append_uint(GString *out, uint64_t value);

static inline const char *tm_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* Any bytes as a name. What is not UTF-8 becomes U+FFFD, and the result tells whether all was. */
bool tm_append_text(GString *out, const char *bytes, size_t size);

/* The fewest digits that give the number back, as a float32 if `single`. Spelled as in Python's JSON. */
void tm_append_real(GString *out, double value, bool single);

/* The columns that printable text takes on a terminal. */
int tm_text_width(const char *text);

/* tm_printable of a text, with an ellipsis for as much of its middle as makes it fit. */
char *tm_fitted(const char *text, int width);
