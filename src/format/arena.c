#include "format/arena.h"

#include <string.h>

enum { BLOCK_SIZE = 64 * 1024, ALIGNMENT = 8 };

void *tm_arena_copy(TmArena *arena, const void *data, size_t size)
{
    size_t padded = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (!arena->free || padded > arena->room) {
        arena->room = MAX(padded, BLOCK_SIZE);
        arena->free = g_malloc(arena->room);
        arena->blocks = g_slist_prepend(arena->blocks, arena->free);
    }
    void *copy = memcpy(arena->free, data, size);
    arena->free += padded;
    arena->room -= padded;
    return copy;
}

void tm_arena_clear(TmArena *arena)
{
    g_slist_free_full(arena->blocks, g_free);
    *arena = (TmArena){0};
}
