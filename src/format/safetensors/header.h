/* The SafeTensors header: an 8-byte length, then JSON. */
#pragma once

#include "format/arena.h"
#include "format/tensor.h"

enum {
    TM_LENGTH_SIZE = 8,
    TM_MAX_HEADER = 100000000,
    TM_MAX_TENSORS = 2000000,
};

#define TM_TOO_MANY_TENSORS "over the limit of 2,000,000 tensors"

/* Where a parsed header goes. Several headers may share one. */
typedef struct {
    GArray *tensors; /* of TmTensor */
    TmArena *arena;  /* their names and shapes */
    GTree *metadata;
    GPtrArray *warnings; /* of owned strings */
    bool salvage;        /* drop the tensors that a truncated file lacks, and do not fail */
} TmHeaderSink;

/* Parses the JSON of a file of `file_size` bytes, checks its layout, and appends the tensors in
 * the order of their offsets. Duplicate names are left for the caller's table to find. */
bool tm_header_parse(const char *text, size_t length, uint64_t file_size, TmHeaderSink *sink, GError **error);

/* The canonical order of tensors in an archive. */
int tm_header_order(const TmDtype *a_type, const char *a_name, const TmDtype *b_type, const char *b_name);

/* Build a canonical header, length included. Tensor offsets count from the end of the header. */
GString *tm_header_begin(GTree *metadata);
bool tm_header_add(GString *header, const TmTensor *tensor, GError **error);
bool tm_header_finish(GString *header, GError **error);
