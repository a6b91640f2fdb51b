/* What the files beside some weights say about their quantization. */
#pragma once

#include "format/setting.h"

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

/* compressed-tensors has groups of settings. Steps to the next whose weights have this format, from NULL on.
 */
const cJSON *tm_settings_next_group(const TmSettings *settings, const char *format, const cJSON *group);
