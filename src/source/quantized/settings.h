/* What the files beside some weights say about their quantization. */
#pragma once

#include "format/cjson.h"
#include "format/error.h"

#include <stdint.h>

typedef struct {
    const char *method;  /* as quant_method spells it, "mlx", or "" if nothing is said */
    const cJSON *config; /* the entry that names it, or NULL */
    cJSON *gptq;         /* quantize_config.json, or NULL */
    cJSON *whole;
} TmSettings;

TmSettings *tm_settings_read(const char *folder, GError **error);
void tm_settings_free(TmSettings *settings);

/* Whether a companion of this name tells only of quantization. */
bool tm_is_settings_name(const char *name);

/* A JSON object of at most 4 MiB, as Python reads it. */
cJSON *tm_settings_parse(GBytes *text, GError **error);

/* These take NULL, and give NULL, "" or 0 for a member that is missing or of another kind. */
const cJSON *tm_setting(const cJSON *object, const char *key);
const char *tm_setting_text(const cJSON *object, const char *key);
uint64_t tm_setting_count(const cJSON *object, const char *key);
uint64_t tm_count_of(const cJSON *number);

/* Whether Python would take it for true. */
bool tm_setting_is_set(const cJSON *object, const char *key);

/* compressed-tensors has groups of settings. Steps to the next whose weights have this format, from NULL on.
 */
const cJSON *tm_settings_next_group(const TmSettings *settings, const char *format, const cJSON *group);
