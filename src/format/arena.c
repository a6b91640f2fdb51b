#include "format/arena.h"

#include <string.h>

enum { BLOCK_SIZE = 64 * 1024, ALIGNMENT = 8 };

void *tm_arena_allocate(TmArena *arena, size_t size)
{
    size_t padded = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (!arena->free || padded > arena->room) {
        arena->room = MAX(padded, BLOCK_SIZE);
        arena->free = g_malloc(arena->room);
        arena->blocks = g_slist_prepend(arena->blocks, arena->free);
    }
    void *start = arena->free;
    arena->free += padded;
    arena->room -= padded;
    return start;
}

void *tm_arena_copy(TmArena *arena, const void *data, size_t size)
{
    return memcpy(tm_arena_allocate(arena, size), data, size);
}

const char *tm_arena_text(TmArena *arena, const char *text)
{
    return tm_arena_copy(arena, text, strlen(text) + 1);
}

void tm_arena_clear(TmArena *arena)
{
    g_slist_free_full(arena->blocks, g_free);
    *arena = (TmArena){0};
}
