/* Python's pickles, protocols 2 to 5, as inert data. Nothing is imported or called: a call is only recorded.
 *
 * Values are shared by reference, and may form cycles. */
#pragma once

#include "format/arena.h"
#include "format/error.h"

#include <stdint.h>

/* The index of a distributed checkpoint has some 30 objects for each chunk, so its limits are larger. */
enum { TM_MAX_PICKLE = 64 << 20, TM_INDEX_SCALE = 8 };

typedef enum __attribute__((packed)) {
    TM_VALUE_NONE,
    TM_VALUE_BOOL,
    TM_VALUE_INT,
    TM_VALUE_LONG, /* over 64 bits: its bytes, in two's complement */
    TM_VALUE_FLOAT,
    TM_VALUE_TEXT,
    TM_VALUE_BYTES,
    TM_VALUE_GLOBAL,     /* its bytes are "module.name" */
    TM_VALUE_PERSISTENT, /* `arguments` is its id */
    TM_VALUE_TUPLE,
    TM_VALUE_LIST, /* or a set */
    TM_VALUE_DICT,
    TM_VALUE_OBJECT, /* what `callee` would give for `arguments`, with `state` and items put into it */
} TmValueKind;

typedef struct TmValue TmValue;
struct TmValue {
    TmValueKind kind;
    bool keyed;     /* its items are key, value, key, value */
    uint8_t marks;  /* for whoever walks it */
    uint32_t count; /* of its bytes or items */
    union {
        int64_t integer;
        double real;
        const char *bytes;
        TmValue **items;
    };
    TmValue *callee;
    TmValue *arguments;
    TmValue *state;
};

/* Ready for use when zeroed. Its values point into the text. */
typedef struct {
    TmArena arena;
    size_t steps;
    bool is_index;
    GPtrArray *persistent; /* every TM_VALUE_PERSISTENT, or NULL if there is none */
} TmPickles;

/* Reads the pickle that starts at *at, and steps over it. Fails with ENODATA if the text ends first. */
TmValue *tm_unpickle(TmPickles *pickles, const char *text, size_t size, size_t *at, GError **error);

void tm_pickles_clear(TmPickles *pickles);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmPickles, tm_pickles_clear)

/* These take NULL, and any kind of value. */

/* Whether it is this text, or the global of this name. */
bool tm_value_is(const TmValue *value, const char *text);

/* An item of a tuple or a list, or NULL. */
TmValue *tm_value_item(const TmValue *value, size_t index);

/* What a dict or its like has under this text, or NULL. It takes as long as the dict is. */
TmValue *tm_value_get(const TmValue *value, const char *key);

/* Whether it is an integer that is not negative. */
bool tm_value_count(const TmValue *value, uint64_t *count);

/* The last word of a global of this package, or "". */
char *tm_value_name(const TmValue *global, const char *package);
