/* The index that torch.distributed.checkpoint writes as .metadata: which chunk of what lies where. */
#pragma once

#include "format/torch/dtensor.h"

typedef struct {
    const char *name;    /* as if its dicts had been saved by torch.save */
    const TmDtype *type; /* NULL for a value that is no tensor */
    TmBox box;
    const char *file; /* NULL if the box is empty */
    uint64_t offset;
    uint64_t length;
} TmChunk;

/* Each tensor comes first as an empty chunk. `why` is NULL unless all of that name is refused. */
typedef bool TmChunkSink(const TmChunk *chunk, const GError *why, void *data, GError **error);

bool tm_dcp_recognise(const char *head, uint64_t file_size);

bool tm_dcp_parse(GBytes *text, TmChunkSink *sink, void *data, GError **error);
