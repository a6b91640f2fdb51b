/* Sharing work among the cores, with a result that does not depend on how many there are. */
#pragma once

#include "format/error.h"

#include <stdint.h>

/* `room` is the memory of the thread that has this piece. Returning false ends all the work. */
typedef bool TmPiece(uint64_t index, void *room, void *data, GError **error);

typedef struct {
    uint64_t pieces;
    size_t room;
    TmPiece *prepare;  /* runs for many pieces at once */
    TmPiece *conclude; /* follows it, for one piece at a time and in their order; may be NULL */
    void *data;
    bool alone; /* other threads would not help */
} TmWork;

/* Its threads end with it, and have at most 32 MiB of room together. */
bool tm_work(const TmWork *work, GError **error);

/* Those that this process may use. */
size_t tm_count_cores(void);

/* Call it before any work. 0, as at first, means as many as the process has cores. */
void tm_limit_threads(unsigned most);

/* The same for the work that this thread begins. Gives the limit that it had. */
unsigned tm_limit_own_threads(unsigned most);
