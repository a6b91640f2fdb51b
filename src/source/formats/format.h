/* A source format: one file of this folder, and one row of the table in source/table.c. */
#pragma once

#include "format/listing.h"
#include "io/file.h"

/* `head` is as in format/sniff.h. Only torch's formats are ever given less than a whole file. */
typedef struct {
    bool native; /* outputs are of this format */
    bool (*recognise)(const char *head, uint64_t file_size);

    /* How many bytes at the start describe the tensors. NULL but for SafeTensors: journals hold samples of
     * companions too, so those must stay as they are. */
    uint64_t (*header_size)(const char *head, uint64_t file_size);

    /* Appends the tensors. The caller sets their file where that is NULL, and comes to own their encodings,
     * and puts the path before an error. */
    bool (*list)(TmRange bytes, const char *head, TmListing *listing, GError **error);
} TmSourceFormat;

/* Fails with ENODATA if it needs more of the file than it was given. */
typedef bool TmHeadParser(const char *text, size_t size, void *data, GError **error);

/* For a header whose length shows only by parsing it: tries ever more of the file, up to 64 MiB. Gives the
 * text that was enough. */
GBytes *tm_parse_head(TmRange bytes, TmHeadParser *parse, void *data, GError **error);
