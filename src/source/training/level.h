/* The keys that the names of a training checkpoint have at one depth. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define TM_EMA_KEY "(^|[-_.])(ema|swa)([-_.0-9]|$)"

enum { TM_MAX_WRAPPERS = 8, TM_SHOWN_KEYS = 12 };

/* What torch's wrappers add to a name, at any depth. */
extern const char *const tm_inner_wrappers[3];

/* The names below a prefix, by what stands before their next separator. */
typedef struct {
    GPtrArray *keys;
    GHashTable *weighty; /* those with a weight below them */
    guint bare;          /* names with none */
    bool bare_weights;
} TmLevel;

TmLevel tm_level_of(const GPtrArray *names, const char *prefix, char separator);
void tm_level_clear(TmLevel *level);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmLevel, tm_level_clear)

/* The one key that has all the names, or NULL. */
const char *tm_level_only_key(const TmLevel *level);

/* The result borrows them. */
GPtrArray *tm_keys_matching(const GPtrArray *keys, const char *pattern);

bool tm_key_is_wrapper(const char *key);
