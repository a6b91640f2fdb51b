/* The SafeTensors header: an 8-byte length, then JSON. */
#pragma once

#include "format/listing.h"

enum { TM_LENGTH_SIZE = 8, TM_HEADER_ALIGN = 8, TM_MAX_HEADER = 100000000 };

/* Whether a file starts as one does. `head` is as in format/sniff.h. */
bool tm_header_recognise(const char *head, uint64_t file_size);

/* Gives the length of its JSON. Fails if that passes the limit or the end of the file. */
bool tm_header_length(const char *head, uint64_t file_size, uint64_t *length, GError **error);

/* Parses the JSON of a file of `file_size` bytes, checks its layout, and appends the tensors in
 * the order of their offsets. Duplicate names are left for the caller's table to find. */
bool tm_header_parse(const char *text, size_t length, uint64_t file_size, TmListing *listing, GError **error);

/* The canonical order of tensors in an archive. */
int tm_header_order(const TmDtype *a_type, const char *a_name, const TmDtype *b_type, const char *b_name);

/* Build a canonical header, length included. Tensor offsets count from the end of the header. */
GString *tm_header_begin(GTree *metadata);
bool tm_header_add(GString *header, const TmTensor *tensor, GError **error);
bool tm_header_finish(GString *header, GError **error);

/* Instead of that: pads it until it ends at this place within a block. */
bool tm_header_finish_at(GString *header, size_t block, size_t place, GError **error);
