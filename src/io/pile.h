/* A pile: an archive in the making. Payloads lie in *slots*, each where the one before ended, behind *room*
 * for the header. Writing the header *seals* it, and nothing writes to it again. docs/work-folder.md gives
 * the format. For any thread. */
#pragma once

#include "io/io.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    char *path;
    uint64_t number; /* later ones have higher numbers */
    atomic_uint_fast64_t room;
    atomic_bool sealed;
    /* How often its bytes have come into doubt: by a failed writeback, or by a change to the sealed file. */
    atomic_uint_fast64_t doubts;

    /* For those who write slots, under a lock of their own. */
    unsigned users;
    int fd;

    /* The rest is private. */
    pthread_mutex_t lock;
    GSequence *slots;
    bool closed;                /* to new slots */
    bool promised;              /* somebody may rely on it to outlast a power cut */
    atomic_uint_fast64_t stamp; /* as last seen since it was sealed, or 0 */
    pthread_rwlock_t shift;     /* held for writing while the room grows */
    pthread_mutex_t asking;     /* Linux tells only one fsync of an error */
    void *watch;                /* as that of a blob */
    atomic_uint_fast64_t unflushed;
} TmPile;

typedef struct {
    TmPile *pile;
    uint64_t offset; /* from the end of the room */
    uint64_t size;
    GSequenceIter *link;
} TmSlot;

enum { TM_ROOM_STEP = 4096 };

#define TM_NO_LINKS "this filesystem has no hard links"

/* Archives with fewer bytes of payload are copied, which gives them the canonical layout. */
uint64_t tm_pile_threshold(void);

/* `room` is a multiple of TM_ROOM_STEP. */
TmPile *tm_pile_create(const char *path, uint64_t number, uint64_t room, GError **error);

/* One that an earlier mount left, with no slots yet. Later reads come from the disk, not from the cache. */
TmPile *tm_pile_reopen(const char *path, uint64_t number, GError **error);

/* Once it has no slots. It deletes no file. */
void tm_pile_free(TmPile *pile);

/* Ends the watch, so that its folder can be removed on any filesystem. */
void tm_pile_unwatch(TmPile *pile);

/* A descriptor for reading, or -1. */
int tm_pile_open(const TmPile *pile, GError **error);

bool tm_pile_is_empty(TmPile *pile);

/* Whether it takes another slot, and then has at most `limit` bytes in them. */
bool tm_pile_takes(TmPile *pile, uint64_t size, uint64_t limit);

/* A slot of zeros at its end, or NULL. */
TmSlot *tm_pile_append(TmPile *pile, uint64_t size);

/* A slot that it had before it was reopened. NULL if another has a part of that. */
TmSlot *tm_pile_reclaim(TmPile *pile, uint64_t offset, uint64_t size);

/* Once all are reclaimed: frees the disk space outside them. */
void tm_pile_tidy(TmPile *pile);

/* The order of the slots of one pile. */
int tm_slot_compare(const TmSlot *x, const TmSlot *y);

/* Gives it up. With `wipe` its disk space is freed too, and its place if it is the last. */
void tm_slot_free(TmSlot *slot, bool wipe);

/* These take a descriptor of the pile, and set errno on failure. What the file lacks reads as zeros. */
bool tm_slot_read(const TmSlot *slot, int fd, void *data, size_t size, uint64_t offset);
bool tm_slot_write(const TmSlot *slot, int fd, const void *data, size_t size, uint64_t offset);
bool tm_slot_reserve(const TmSlot *slot, int fd, uint64_t offset, uint64_t size);

/* The first stretch from *end on that is no hole. If there is none, both are the size of the slot. */
bool tm_slot_next_data(const TmSlot *slot, int fd, uint64_t *start, uint64_t *end);

/* For one who is about to copy from it. If it is sealed, somebody may have changed it and left the time. */
void tm_pile_suspect(TmPile *pile);

/* Fails if writeback has failed. With `sync` it first puts all on the disk. Brings `doubts` up to date. */
bool tm_pile_ask(TmPile *pile, bool sync, GError **error);

/* Makes it, durably, the archive of this header and `size` bytes of payload, unless it is that already. If it
 * cannot be, it succeeds and sets *obstacle to the reason. */
bool tm_pile_seal(TmPile *pile, GBytes *header, uint64_t size, const char **obstacle, GError **error);
