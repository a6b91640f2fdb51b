/* The ways in which a pickle spells bytes. */
#pragma once

#include "format/torch/pickle.h"

GBytes *tm_value_bytes(const TmValue *content);
