/* cJSON, for g_autoptr. It serves where format/json.h is not needed. */
#pragma once

#include <cJSON.h>
#include <glib.h>
#include <stdint.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(cJSON, cJSON_Delete)

/* cJSON's own would cut a string at U+0000, pass invalid UTF-8, and round large integers. */
cJSON *tm_json_text(const char *text);
cJSON *tm_json_count(uint64_t count);
cJSON *tm_json_shape(const uint64_t *dims, size_t rank);

/* A string that cJSON can read back, with U+FFFD for what is not UTF-8. NULL gives null. */
cJSON *tm_json_valid(const char *value);
