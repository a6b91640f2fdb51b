/* What the header of a file says about its quantization, besides the settings: ComfyUI's markers, and the
 * descriptions that torchao gives of its tensors. */
#pragma once

#include "format/setting.h"

typedef struct TmMarkers TmMarkers;

/* Fails on a setting that is unknown. */
TmMarkers *tm_markers_read(GTree *metadata, GError **error);
void tm_markers_free(TmMarkers *markers);

/* Whether there is a list of them, in which each quantized layer must then be. */
bool tm_markers_listed(const TmMarkers *markers);

/* NULL if the layer has none. */
const cJSON *tm_markers_find(const TmMarkers *markers, const char *layer);

/* Removes all that tells of quantization from the metadata of dequantized weights. Fails, naming it, on a key
 * that seems to and is unknown. */
bool tm_marks_remove(GTree *metadata, GError **error);
