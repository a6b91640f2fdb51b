/* The ways in which a pickle spells bytes. */
#pragma once

#include "format/torch/pickle.h"

bool tm_value_has_bytes(const TmValue *value);

GBytes *tm_value_bytes(const TmValue *content);
