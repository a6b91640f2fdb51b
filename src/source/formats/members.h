/* The members of an open zip archive. */
#pragma once

#include "format/zip/zip.h"
#include "tensor/encodings/inflated.h"

typedef struct TmMembers TmMembers;

/* Some bytes of a file, as they are or deflated. */
typedef struct {
    uint64_t offset;
    uint64_t size;
    TmInflater *inflater; /* or NULL. It belongs to the members */
    uint32_t crc;         /* 0 for none */
    TmFile *file;         /* if it has one */
} TmStretch;

/* The archive may be a part of a file. */
TmMembers *tm_members_open(TmRange archive, GError **error);
void tm_members_free(TmMembers *members);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmMembers, tm_members_free)

/* In the directory's order; NULL from their number on. */
const TmZipMember *tm_members_at(const TmMembers *members, size_t index);

/* The last of that name, or NULL. */
const TmZipMember *tm_members_find(const TmMembers *members, const char *name);

bool tm_members_locate(TmMembers *members, const TmZipMember *member, TmStretch *stretch, GError **error);

/* At most `limit` bytes from its start. Only if that is all of it has its checksum been compared. */
GBytes *tm_members_read(TmMembers *members, const TmZipMember *member, size_t limit, GError **error);

/* Sets the offset and the encoding of a tensor whose bytes lie `start` into the stretch, and has its reads
 * checked. */
void tm_stretch_place(TmStretch stretch, uint64_t start, bool scattered, TmTensor *tensor);
