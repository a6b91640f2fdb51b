/* Many small allocations that end together, without malloc's overhead on each. */
#pragma once

#include <glib.h>

/* Ready for use when zeroed. */
typedef struct {
    GSList *blocks;
    char *free;
    size_t room;
} TmArena;

/* Both are aligned for uint64_t. */
void *tm_arena_allocate(TmArena *arena, size_t size);
void *tm_arena_copy(TmArena *arena, const void *data, size_t size);

const char *tm_arena_text(TmArena *arena, const char *text);

void tm_arena_clear(TmArena *arena);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmArena, tm_arena_clear)
