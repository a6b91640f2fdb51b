/* The settings of each quantization method that we understand, or know to be harmless. A library's next
 * release may add one that changes what the codes mean, so any other is refused. */
#pragma once

#include "format/setting.h"

/* Like methods, for what a file says of one layer. */
#define TM_COMFY_MARKERS "ComfyUI's _quantization_metadata"
#define TM_COMFY_MARKER "a marker of ComfyUI"
#define TM_QUANT_STATE "a quant_state"
#define TM_TORCHAO_TENSOR "a tensor of torchao"

/* Fails, naming it, if the method or any setting in `entry` is neither. One that is null or empty is not set.
 */
bool tm_known_check(const char *method, const cJSON *entry, GError **error);

/* Whether this member of a known method's entry has no say in what the weights are. */
bool tm_known_harmless(const char *method, const char *key);
