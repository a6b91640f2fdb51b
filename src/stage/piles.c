#include "stage/piles.h"

#include "io/lock.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "pile-"

enum {
    /* Each takes one of the mappings that Linux allows a process. */
    MAX_PILES = 16384,
    /* The room at first is at most this share of the smallest archive that it can serve. */
    ROOM_SHARE = 64,
};

TmPiles tm_piles_at(const char *folder)
{
    return (TmPiles){folder, .lock = PTHREAD_MUTEX_INITIALIZER,
                     .by_name =
                         g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)tm_pile_free)};
}

void tm_piles_clear(TmPiles *piles)
{
    g_hash_table_unref(piles->by_name);
}

void tm_piles_unwatch(TmPiles *piles)
{
    TM_HOLDING(&piles->lock);
    g_autoptr(GList) all = g_hash_table_get_values(piles->by_name);
    for (const GList *pile = all; pile; pile = pile->next)
        tm_pile_unwatch(pile->data);
    piles->last = NULL;
}

bool tm_is_pile_name(const char *name)
{
    return g_str_has_prefix(name, PREFIX);
}

const char *tm_pile_name(const TmPile *pile)
{
    return strrchr(pile->path, '/') + 1;
}

static void enter(TmPiles *piles, TmPile *pile)
{
    g_hash_table_insert(piles->by_name, (char *)tm_pile_name(pile), pile);
    if (pile->number > piles->last_number) {
        piles->last = pile;
        piles->last_number = pile->number;
    }
}

/* One whose file stays is swept with the work folder, or by the next resume. */
static void drop_if_empty(TmPiles *piles, TmPile *pile)
{
    if (!tm_pile_is_empty(pile))
        return;
    tm_pile_unwatch(pile);
    (void)unlink(pile->path);
    if (piles->last == pile)
        piles->last = NULL;
    g_hash_table_remove(piles->by_name, tm_pile_name(pile));
}

/* A pile is published under a second name, so that its first lasts as long as the journal. */
static bool can_link(TmPiles *piles, const char *path)
{
    g_autofree char *second = g_strconcat(path, ".link", NULL);
    if (link(path, second) == 0)
        return unlink(second) == 0;
    if (errno != ENOSPC && errno != EDQUOT)
        piles->refusal = TM_NO_LINKS;
    return false;
}

/* No file that a user writes can hold its name by chance. */
static TmPile *begin_pile(TmPiles *piles)
{
    uint64_t number = piles->last_number + 1;
    g_autofree char *path = g_strdup_printf("%s/" PREFIX "%" PRIu64 "-%08x%08x", piles->folder, number,
                                            g_random_int(), g_random_int());
    uint64_t steps = MIN(piles->limit, tm_pile_threshold()) / ROOM_SHARE / TM_ROOM_STEP;
    TmPile *pile = tm_pile_create(path, number, MAX(steps, 1) * TM_ROOM_STEP, NULL);
    if (pile && (piles->last_number > 0 || can_link(piles, path))) {
        enter(piles, pile);
        return pile;
    }
    g_clear_pointer(&pile, tm_pile_free);
    (void)unlink(path);
    return NULL;
}

TmSlot *tm_piles_append(TmPiles *piles, uint64_t size)
{
    TM_HOLDING(&piles->lock);
    TmPile *pile = piles->last;
    if (!pile || !tm_pile_takes(pile, size, piles->limit))
        pile = piles->refusal || g_hash_table_size(piles->by_name) >= MAX_PILES ? NULL : begin_pile(piles);
    TmSlot *slot = pile ? tm_pile_append(pile, size) : NULL;
    if (pile && !slot)
        drop_if_empty(piles, pile);
    return slot;
}

void tm_piles_release(TmPiles *piles, TmSlot *slot)
{
    TM_HOLDING(&piles->lock);
    TmPile *pile = slot->pile;
    tm_slot_free(slot, true);
    drop_if_empty(piles, pile);
}

bool tm_piles_reopen(TmPiles *piles, GError **error)
{
    TM_HOLDING(&piles->lock);
    g_autoptr(GPtrArray) names = tm_list_folder(piles->folder, error);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        if (!tm_is_pile_name(name))
            continue;
        g_autofree char *path = g_build_filename(piles->folder, name, NULL);
        TmPile *pile = tm_pile_reopen(path, g_ascii_strtoull(name + strlen(PREFIX), NULL, 10), error);
        if (!pile)
            return false;
        enter(piles, pile);
    }
    return names != NULL;
}

TmPile *tm_piles_find(TmPiles *piles, const char *name)
{
    TM_HOLDING(&piles->lock);
    return g_hash_table_lookup(piles->by_name, name);
}

void tm_piles_tidy(TmPiles *piles)
{
    TM_HOLDING(&piles->lock);
    g_autoptr(GList) all = g_hash_table_get_values(piles->by_name);
    for (const GList *pile = all; pile; pile = pile->next) {
        tm_pile_tidy(pile->data);
        drop_if_empty(piles, pile->data);
    }
}
