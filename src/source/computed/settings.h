/* The settings of a LoRA, as PEFT spells them. */
#pragma once

#include "format/setting.h"

typedef struct TmLoraSettings TmLoraSettings;

/* Takes the config. Fails on a setting that is neither understood nor harmless. */
TmLoraSettings *tm_lora_settings_new(cJSON *config, GError **error);
void tm_lora_settings_free(TmLoraSettings *settings);

/* Both take NULL. */
const cJSON *tm_lora_setting(const TmLoraSettings *settings, const char *key);
bool tm_lora_saves_whole(const TmLoraSettings *settings, const char *module);

/* Whether it was trained on a model that predicts the next token. */
bool tm_lora_is_causal(const TmLoraSettings *settings);

/* What a module's product is multiplied by. Fails unless they give it this rank. */
bool tm_lora_scale(const TmLoraSettings *settings, const char *module, uint64_t rank, double *scale,
                   GError **error);

/* The list of the rows that were trained in a module, or NULL. */
const cJSON *tm_lora_tokens(const TmLoraSettings *settings, const char *module);
