/* The proof that --dequantize is done: no codes remain, and nothing that belonged to a quantized weight. It
 * goes by where a tensor lies, as a scale can have any name. */
#pragma once

#include "format/error.h"
#include "format/tensor.h"

typedef struct TmLeftovers TmLeftovers;

TmLeftovers *tm_leftovers_new(void);
void tm_leftovers_free(TmLeftovers *leftovers);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmLeftovers, tm_leftovers_free)

/* First it must see each weight that was `decoded`, and each tensor that remains. They must outlive it. */
void tm_leftovers_see(TmLeftovers *leftovers, const TmTensor *tensor, bool decoded);

/* Fails, with the reason, if this one may not remain. In a model that is not `quantized`, narrow floats with
 * nothing beside them are a plain cast. */
bool tm_leftovers_check(const TmLeftovers *leftovers, const TmTensor *tensor, bool quantized, GError **error);
