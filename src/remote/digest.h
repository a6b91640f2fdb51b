/* SHA-256. GLib's is slower than a download, so this uses the instructions that most x86-64 processors have.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum { TM_DIGEST_BLOCK = 64 };

/* It starts as zeros. */
typedef struct {
    uint64_t size; /* of all that was added */
    uint32_t state[8];
    uint8_t rest[TM_DIGEST_BLOCK];
    GChecksum *portable; /* or NULL */
} TmDigest;

void tm_digest_add(TmDigest *digest, const void *bytes, size_t size);

/* In hexadecimal digits. Nothing can be added afterwards. */
char *tm_digest_finish(TmDigest *digest);

void tm_digest_clear(TmDigest *digest);
