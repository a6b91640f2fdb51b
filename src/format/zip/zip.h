/* The directory of a zip archive, zip64 included. Sizes in local headers are not to be trusted. */
#pragma once

#include "format/arena.h"
#include "format/error.h"

#include <stdint.h>

enum {
    TM_ZIP_TAIL = 56 + 20 + 22 + 65535, /* the end records, and the longest comment */
    TM_ZIP_LOCAL_HEADER = 30,
};

typedef struct {
    uint64_t offset;
    uint64_t size;
} TmZipDirectory;

typedef struct {
    const char *name; /* as in format/text.h, and valid unless `garbled` */
    uint64_t header;  /* the offset of its local header */
    uint64_t stored;
    uint64_t size;
    uint32_t crc;
    uint16_t method;
    bool encrypted;
    bool garbled;
} TmZipMember;

/* `tail` is the last MIN(file_size, TM_ZIP_TAIL) bytes. */
bool tm_zip_find(const char *tail, uint64_t file_size, TmZipDirectory *directory, GError **error);

/* An array of TmZipMember, without folders and what macOS adds. `text` is the directory. */
GArray *tm_zip_members(const char *text, TmZipDirectory directory, TmArena *arena, GError **error);

/* Where a member's bytes start, from its local header. Fails unless they are stored or deflated. */
bool tm_zip_locate(const TmZipMember *member, const char *local, TmZipDirectory directory, uint64_t *offset,
                   GError **error);
