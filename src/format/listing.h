/* What the reader of a source format finds in a file. Several files may share one listing. */
#pragma once

#include "format/arena.h"
#include "format/error.h"
#include "format/tensor.h"

enum { TM_MAX_TENSORS = 2000000 };

#define TM_TOO_MANY_TENSORS "over the limit of 2,000,000 tensors"

/* What is left out of a file. It counts only if it turns out to be wanted. */
typedef struct {
    const char *name;
    const char *why;
    const char *path; /* set by whoever opened the file */
    bool harmless;    /* it is no tensor, so a warning will do */
} TmRefusal;

/* Opens a file beside the one that is listed, for good. */
typedef TmFile *TmPartOpener(const char *name, const void *data, GError **error);

typedef struct {
    GArray *tensors; /* of TmTensor */
    TmArena *arena;  /* their names and shapes */
    GTree *metadata;
    GPtrArray *warnings;  /* of owned strings */
    GArray *refusals;     /* of TmRefusal */
    bool salvage;         /* drop the tensors that a truncated file lacks, and do not fail */
    char *const *strings; /* globs for the strings of a pickle that become metadata, or NULL */
    unsigned withheld;    /* how many others there are */
    bool ranked;          /* the file is one rank's, so that others may have the same tensors */
    bool lightning;       /* PyTorch Lightning has written it */
    const char *partial;  /* as in format/torch/parallel.h, or NULL */
    const char *caveat;   /* what to say of an output that is made from these tensors, or NULL */
    unsigned parts;       /* the number of files that the checkpoint says it is split into, or 0 */
    TmPartOpener *open_part;
    const void *opener;
} TmListing;

void tm_listing_warn(TmListing *listing, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Appends the tensor with a copy of its name and shape. It takes the encoding even if it fails. */
bool tm_listing_add(TmListing *listing, TmTensor tensor, GError **error);

/* For a tensor that cannot be read, and for something that is none. */
void tm_listing_refuse(TmListing *listing, const char *name, const char *why);
void tm_listing_ignore(TmListing *listing, const char *name, const char *why);

/* For a file that should go on to `end`: fails, or with `salvage` warns. */
bool tm_listing_truncated(TmListing *listing, uint64_t file_size, uint64_t end, guint intact, guint total,
                          GError **error);
