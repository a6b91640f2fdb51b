/* A payload that is computed from other payloads, in float32. Each kind of arithmetic is a file of this
 * folder.
 *
 * A formula's tensor is F32, so formulas stack with no rounding between them. It has the shape, the file and
 * the offset of its first input. The caller owns its encoding, and keeps those of the inputs alive. */
#pragma once

#include "format/numbers/vector.h"
#include "tensor/encoding.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct TmFormula TmFormula;

typedef struct {
    TmLooseFloat *out;
    uint64_t first;
    size_t count;
    float *room; /* `count` floats for each of the arithmetic's rooms */
} TmPortion;

typedef struct {
    bool (*compute)(const TmFormula *self, TmPortion batch, GError **error);

    /* Finds what depends on whole tensors, before the first read. It is tried again if it fails. May be NULL.
     */
    bool (*study)(TmFormula *self, GError **error);

    void (*clear)(TmFormula *self); /* may be NULL */
    size_t batch;                   /* the most elements to compute at a time */
    size_t rooms;
} TmArithmetic;

/* The first member of one allocation, like an encoding. */
struct TmFormula {
    TmEncoding base;
    const TmArithmetic *arithmetic;
    TmTensor *inputs;
    size_t count;
    atomic_bool studied;
    pthread_mutex_t lock;
};

/* Takes a zeroed formula from the heap, and copies the inputs. */
TmTensor tm_formula_tensor(TmFormula *formula, const TmArithmetic *arithmetic, const TmTensor *inputs,
                           size_t count);

bool tm_formula_read(const TmFormula *formula, size_t input, TmLooseFloat *out, size_t count, uint64_t first,
                     GError **error);

/* A piece of one input or of two. */
typedef struct {
    float *a;
    float *b;
    uint64_t first;
    size_t count;
    void *result; /* zeroed */
} TmStudied;

typedef struct {
    size_t a;
    size_t b; /* the same as `a` for none */
    size_t result_size;
    void (*see)(TmStudied piece, const void *data); /* for many pieces at once; may be NULL */
    bool (*gather)(TmStudied piece, void *data);    /* for each in order. Returns whether to go on */
    void *data;
} TmPass;

/* Goes through inputs in pieces of a fixed size, so that no result depends on the number of threads. */
bool tm_formula_pass(const TmFormula *formula, TmPass pass, GError **error);

/* The values of `computed`, which may be any tensor, rounded to the type of `like`, and in its place. */
TmTensor tm_rounded(const TmTensor *computed, const TmTensor *like);
