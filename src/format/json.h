/* A strict cursor over the JSON that holds tensor names: headers, indexes and metadata.
 *
 * cJSON cannot serve here. It rounds integers above 2^53, takes 4.0 for 4, cuts a string at
 * \u0000, passes invalid UTF-8, and builds a tree of up to 40 times the size of its input.
 *
 * The first problem sticks: every later call returns false, so callers check once at the end. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *start;
    const char *at;
    const char *end;
    const char *problem;
    bool just_opened;
} TmJson;

TmJson tm_json_begin(const char *text, size_t length);

/* The first character of the next value, or 0 at the end or after a problem. */
char tm_json_peek(TmJson *json);

/* Enters an object ('{') or an array ('['). */
bool tm_json_open(TmJson *json, char bracket);

/* Step to the next value of the open object or array; false after its closing bracket. */
bool tm_json_member(TmJson *json, GString *key);
bool tm_json_element(TmJson *json);

/* Replaces `out` with the string. U+0000 becomes TM_NUL. */
bool tm_json_string(TmJson *json, GString *out);

bool tm_json_uint(TmJson *json, uint64_t *out);

/* Checks and steps over any value. */
bool tm_json_skip(TmJson *json);

/* Records a problem, unless there is one. Returns false. */
bool tm_json_refuse(TmJson *json, const char *problem);

/* True if there was no problem and only blanks remain. */
bool tm_json_finish(TmJson *json, GError **error);

/* The contents of a JSON file without its byte-order mark, in UTF-8 if the mark says UTF-16. */
GBytes *tm_json_decode(GBytes *file, GError **error);

/* Appends a string literal, spelled as the safetensors library spells it. */
void tm_json_quote(GString *out, const char *text);
