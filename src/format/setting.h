/* The values in a config, as Python sees them. */
#pragma once

#include "format/cjson.h"
#include "format/error.h"

#include <stdint.h>

#define TM_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A JSON object of at most 4 MiB, as Python reads it. */
cJSON *tm_settings_parse(GBytes *text, GError **error);

/* These take NULL, and give NULL, "" or 0 for a member that is missing or of another kind. */
const cJSON *tm_setting(const cJSON *object, const char *key);
const char *tm_setting_text(const cJSON *object, const char *key);
uint64_t tm_setting_count(const cJSON *object, const char *key);
uint64_t tm_count_of(const cJSON *number);

/* The class that a model was saved from, or "". */
const char *tm_setting_architecture(const cJSON *config);

/* Whether Python would take it for true. */
bool tm_is_set(const cJSON *value);
