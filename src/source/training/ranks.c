#include "source/training/ranks.h"

#include "source/store.h"

#include <pthread.h>
#include <string.h>

#define DCP_INDEX ".metadata"
#define TRAINERS "^(optim(izer)?|extra_state|scheduler|rng|dataloader)([-_.]\\w+)*$"

typedef enum { FSDP, SHARD, INDEX, RANK_INDEX, CHUNKS, KINDS } Kind;

/* Each has a stem, the number of ranks and its own rank, all of which may be empty. A shard also has
 * its number among the files of its rank, and theirs. */
static const char *const patterns[KINDS] = {
    [FSDP] = "^(.+)_world_size_([0-9]{1,6})_rank_([0-9]{1,6})\\.pt$",
    [SHARD] = "^(shard)()-([0-9]{5,6})-model-([0-9]{1,5})-of-([0-9]{1,5})\\.safetensors$",
    [INDEX] = "^()()()\\.metadata$",
    [RANK_INDEX] = "^()()__([0-9]{1,6})\\.metadata$",
    [CHUNKS] = "^()()__([0-9]{1,6})_[0-9]+\\.distcp$",
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static GRegex *regexes[KINDS];

static void compile(void)
{
    for (Kind kind = FSDP; kind < KINDS; kind++)
        regexes[kind] = g_regex_new(patterns[kind], G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0, NULL);
}

/* KINDS for any other name. */
static Kind kind_of(const char *name, GMatchInfo **match)
{
    pthread_once(&once, compile);
    Kind kind = FSDP;
    while (kind < KINDS && !g_regex_match(regexes[kind], name, 0, NULL))
        kind++;
    if (match && kind < KINDS)
        g_regex_match(regexes[kind], name, 0, match);
    return kind;
}

bool tm_is_rank_name(const char *name)
{
    return kind_of(name, NULL) < KINDS;
}

typedef struct {
    char *stem;
    Kind kind; /* the first of its files' */
    guint world;
    guint end;           /* past the highest rank */
    guint parts;         /* of each rank */
    GHashTable *present; /* of keys */
    GPtrArray *names;    /* of that kind */
    bool has_chunks;
    bool wanted;
} Set;

static void set_free(gpointer data)
{
    Set *set = data;
    g_free(set->stem);
    g_hash_table_unref(set->present);
    g_ptr_array_unref(set->names);
    g_free(set);
}

static gpointer key_of(guint rank, guint part)
{
    return GSIZE_TO_POINTER((gsize)rank << 32 | part);
}

static guint number_at(const GMatchInfo *match, int group)
{
    g_autofree char *digits = g_match_info_fetch(match, group);
    return digits ? (guint)g_ascii_strtoull(digits, NULL, 10) : 0;
}

static Set *set_of(GHashTable *by_key, GPtrArray *sets, const GMatchInfo *match)
{
    g_autofree char *stem = g_match_info_fetch(match, 1);
    g_autofree char *key = g_strdup_printf("%s/%u", stem, number_at(match, 2));
    Set *set = g_hash_table_lookup(by_key, key);
    if (set)
        return set;
    set = g_memdup2(&(Set){g_steal_pointer(&stem), KINDS, number_at(match, 2),
                           .present = g_hash_table_new(NULL, NULL), .names = g_ptr_array_new()},
                    sizeof *set);
    g_ptr_array_add(sets, set);
    g_hash_table_insert(by_key, g_steal_pointer(&key), set);
    return set;
}

static void add_name(Set *set, const char *name, Kind kind, const GMatchInfo *match)
{
    guint rank = number_at(match, 3);
    set->parts = MAX(set->parts, number_at(match, 5));
    set->end = MAX(set->end, rank + 1);
    set->has_chunks |= kind == CHUNKS;
    if (kind < set->kind) {
        set->kind = kind;
        g_ptr_array_set_size(set->names, 0);
        g_hash_table_remove_all(set->present);
    }
    if (kind == set->kind) {
        g_ptr_array_add(set->names, (char *)name);
        g_hash_table_add(set->present, key_of(rank, number_at(match, 4)));
    }
}

static char *find_lack(const Set *set, const char *folder)
{
    if (set->kind == CHUNKS)
        return g_strdup_printf("%s is a distributed checkpoint without its hidden file " DCP_INDEX
                               ", which is written last; it is unfinished, or was copied with a *",
                               folder);
    guint rank = set->kind == SHARD;
    guint part = rank;
    while (g_hash_table_contains(set->present, key_of(rank, part))) {
        rank += part >= set->parts;
        part = part >= set->parts ? set->kind == SHARD : part + 1;
    }
    if (set->kind == INDEX || rank >= MAX(set->world, set->end))
        return NULL;
    g_autofree char *name =
        set->kind == FSDP ? g_strdup_printf("%s_world_size_%u_rank_%u.pt", set->stem, set->world, rank)
        : set->kind == SHARD
            ? g_strdup_printf("shard-%05u-model-%05u-of-%05u.safetensors", rank, part, set->parts)
            : g_strdup_printf("__%u" DCP_INDEX, rank);
    return g_strdup_printf("%s: %s, the file of a rank, is missing", folder, name);
}

static bool is_model(const Set *set, const char *folder)
{
    g_autofree char *own = g_path_get_basename(folder);
    /* Other programs have a .metadata too. */
    return (set->kind != INDEX || set->has_chunks) &&
           !g_regex_match_simple(TRAINERS, set->kind == FSDP ? set->stem : own, G_REGEX_RAW, 0);
}

void tm_ranks_find(const char *folder, const GPtrArray *names, const char *member, GPtrArray *found)
{
    g_autoptr(GPtrArray) sets = g_ptr_array_new_with_free_func(set_free);
    g_autoptr(GHashTable) by_key = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < names->len; i++) {
        g_autoptr(GMatchInfo) match = NULL;
        Kind kind = kind_of(names->pdata[i], &match);
        if (kind == KINDS || (kind != INDEX && *(char *)names->pdata[i] == '.'))
            continue;
        Set *set = set_of(by_key, sets, match);
        add_name(set, names->pdata[i], kind, match);
        set->wanted |= g_strcmp0(member, names->pdata[i]) == 0;
    }
    for (guint i = 0; i < sets->len; i++) {
        const Set *set = sets->pdata[i];
        if (member && *member ? !set->wanted : !member && !is_model(set, folder))
            continue;
        TmFound *each = tm_found_add(found, *set->stem ? set->stem : "model");
        each->ranks = true;
        each->lack = find_lack(set, folder);
        for (guint j = 0; j < set->names->len; j++)
            g_ptr_array_add(each->files, g_build_filename(folder, set->names->pdata[j], NULL));
    }
}

static bool has_config(const char *folder)
{
    return tm_store_has_file(folder, "config.json") || tm_store_has_file(folder, "adapter_config.json");
}

char *tm_ranks_home(const char *folder, const char *top)
{
    g_autofree char *below = g_build_filename(folder, "huggingface", NULL);
    if (!has_config(folder) && has_config(below))
        return g_steal_pointer(&below);
    g_autofree char *home = g_strdup(folder);
    while (!has_config(home)) {
        char *above = g_path_get_dirname(home);
        bool may_rise = top && strlen(home) > strlen(top) && strcmp(above, home) != 0;
        g_free(home);
        home = above;
        if (!may_rise)
            return g_strdup(folder);
    }
    return g_steal_pointer(&home);
}
