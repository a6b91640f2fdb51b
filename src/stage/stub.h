/* A stub: what is left of a .npy file whose payload lies in a pile. Its header never changes. */
#pragma once

#include "stage/piles.h"

#define TM_STUB_OVERWRITTEN "its data lay in the published output, which has been changed since"

typedef struct {
    uint64_t number; /* of its blob */
    TmSlot *slot;
    GBytes *header;
    bool fixed;                  /* its slot may hold more than the file does, and so is not written to */
    bool holds_fd;               /* it is among the users of its pile */
    atomic_uint_fast64_t doubts; /* those of the pile that it has outlasted */
    atomic_bool lost;            /* its slot no longer holds what was written */
} TmStub;

/* So that one write of a page stores a stub. */
enum { TM_MAX_STUB_HEADER = 3840 };

/* Takes over the slot and the header. Freeing leaves the slot. */
TmStub *tm_stub_new(uint64_t number, TmSlot *slot, GBytes *header);
void tm_stub_free(TmStub *stub);

/* The size of the whole file. */
uint64_t tm_stub_end(const TmStub *stub);

/* Whether these bytes can be written where it lies. */
bool tm_stub_takes(const TmStub *stub, const char *data, size_t size, uint64_t offset);

/* What its own file holds when the .npy file has this size. It never gets shorter. */
GString *tm_stub_text(const TmStub *stub, uint64_t size);

/* If `fd`, which is at `path`, holds the stub of this blob: reclaims its slot, and gives it and the size. */
bool tm_stub_load(TmPiles *piles, int fd, const char *path, uint64_t number, TmStub **stub, uint64_t *size,
                  GError **error);

/* Reads the .npy file, with a descriptor of the pile. Sets errno on failure, as does its tm_sum_range. */
bool tm_stub_read(const TmStub *stub, int fd, void *out, size_t size, uint64_t offset);
bool tm_stub_sum(const TmStub *stub, int fd, uint64_t offset, uint64_t size, uint64_t *sum);

/* If the pile has come into doubt, it reads the file to see whether that still has this size's `sum`. */
bool tm_stub_confirm(TmStub *stub, uint64_t size, uint64_t sum, GError **error);

/* Replaces the stub at `path` with the .npy file itself. */
bool tm_stub_restore(const TmStub *stub, uint64_t size, const char *path, GError **error);
