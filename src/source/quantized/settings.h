/* What is said about the quantization of some weights, in every place where that can stand: config.json and
 * the configs in it, params.json, the side files, and the header's metadata. */
#pragma once

#include "source/quantized/axes.h"
#include "source/quantized/method.h"

#define TM_SETTINGS_KEY "quantization_config"

typedef struct {
    GPtrArray *methods; /* of TmMethod; empty if nothing is said */
    bool in_header;     /* some of it stands there */
    TmAxes axes;
} TmSettings;

/* `header` is the metadata's TM_SETTINGS_KEY, or NULL. Only if the folder is the model's `own` is any JSON
 * file there that has quantization in its name a side file. Fails on anything unknown. */
TmSettings *tm_settings_read(const char *folder, bool own, const char *header, GError **error);
void tm_settings_free(TmSettings *settings);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmSettings, tm_settings_free)

/* NULL if nothing is said of it. */
const TmMethod *tm_settings_method(const TmSettings *settings, const char *name);

/* The method of an entry or a side file. Older ones do not name it. "" if its keys do not tell either. */
const char *tm_method_of(const cJSON *entry);

/* Whether a file of this name tells only of quantization. */
bool tm_is_settings_name(const char *name);
