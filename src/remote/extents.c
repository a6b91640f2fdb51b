#include "remote/extents.h"

#include "io/lock.h"
#include "io/patience.h"
#include "remote/ahead.h"
#include "remote/fetch.h"
#include "remote/http.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    ALL_MEMORY = 128 << 20, /* only what a reader waits for may go beyond */
    OVERHEAD = 256,
    LEAST_MAPPED = 128 << 10,
    MAX_FETCHING = 16, /* likewise */
    STACK_SIZE = 512 << 10,
    /* What was fetched ahead makes way once its reader has not come nearer for so long. */
    STALE_US = 5 * G_USEC_PER_SEC,
    /* Configs are read again and again, some of them where a failure could not be told. */
    SMALL_FILE = 256 << 10,
    SMALL_FILES = 16 << 20,
};

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    GTree *all;
    GQueue queued;
    GQueue held; /* the longest untouched first */
    GList *fetching;
    uint64_t bytes;  /* that those hold */
    uint64_t unread; /* of that, what an owner has yet to read */
    bool ending;
    /* The last thread that is done, unless that has been joined. It joins the one before it. */
    pthread_t done;
    bool has_done;
} Cache;

static Cache cache;

static int by_place(gconstpointer a, gconstpointer b)
{
    const TmFetched *x = a;
    const TmFetched *y = b;
    if (x->object != y->object)
        return (uintptr_t)x->object < (uintptr_t)y->object ? -1 : 1;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

/* The child of a fork has none of the threads, which may have left anything half done. So it starts anew. */
static void start_anew(void)
{
    /* It cannot be freed safely, but it is not lost. */
    static GSList *volatile inherited;
    inherited = g_slist_prepend(inherited, cache.all);
    cache = (Cache){PTHREAD_MUTEX_INITIALIZER, .all = g_tree_new(by_place)};
    tm_cond_init(&cache.changed);
    tm_fetch_restart();
}

/* The TLS library cleans up after a thread as that ends, which must be before the process exits or forks. */
static void join_done(void)
{
    if (cache.has_done)
        pthread_join(cache.done, NULL);
    cache.has_done = false;
}

static void prepare_fork(void)
{
    TM_HOLDING(&cache.lock);
    join_done();
}

static void set_up(void)
{
    start_anew();
    /* It fails only without memory, as any allocation after it then would. */
    (void)pthread_atfork(prepare_fork, NULL, start_anew);
}

pthread_mutex_t *tm_extents_lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    return &cache.lock;
}

bool tm_extents_wait(GError **error)
{
    static _Thread_local int64_t asked_at;
    tm_cond_wait_until(&cache.changed, &cache.lock, g_get_monotonic_time() + TM_PATIENCE_US);
    if (g_get_monotonic_time() - asked_at < TM_PATIENCE_US)
        return true;
    asked_at = g_get_monotonic_time();
    pthread_mutex_unlock(&cache.lock);
    bool lasts = tm_patience_lasts(error);
    pthread_mutex_lock(&cache.lock);
    return lasts;
}

void tm_extents_signal(void)
{
    pthread_cond_broadcast(&cache.changed);
}

static TmFetched *own(GTreeNode *node, const TmObject *object)
{
    TmFetched *extent = node ? g_tree_node_key(node) : NULL;
    return extent && extent->object == object ? extent : NULL;
}

TmFetched *tm_extent_before(TmObject *object, uint64_t offset)
{
    GTreeNode *after = g_tree_upper_bound(cache.all, &(TmFetched){object, .offset = offset});
    return own(after ? g_tree_node_previous(after) : g_tree_node_last(cache.all), object);
}

TmFetched *tm_extent_after(TmObject *object, uint64_t offset)
{
    return own(g_tree_upper_bound(cache.all, &(TmFetched){object, .offset = offset}), object);
}

TmFetched *tm_extent_add(TmFetched pattern)
{
    TmFetched *extent = g_memdup2(&pattern, sizeof pattern);
    extent->link.data = extent;
    g_tree_insert(cache.all, extent, extent);
    g_queue_push_tail_link(&cache.queued, &extent->link);
    return extent;
}

static void disown(TmFetched *extent)
{
    cache.unread -= extent->owner && extent->state != TM_FETCH_QUEUED ? extent->size : 0;
    extent->owner = NULL;
}

/* The heap would keep the holes between large ranges, which doubles the memory. */
static char *allocate(uint64_t size)
{
    if (size < LEAST_MAPPED)
        return g_try_malloc(size);
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    /* Only a hint, which saves most page faults. */
    (void)madvise(data, size, MADV_HUGEPAGE);
    return data;
}

static void free_if_unused(TmFetched *extent)
{
    if (extent->users || !extent->dropped)
        return;
    g_clear_error(&extent->error);
    if (extent->size < LEAST_MAPPED)
        g_free(extent->data);
    else if (extent->data)
        munmap(extent->data, extent->size);
    g_free(extent);
}

static void drop(TmFetched *extent)
{
    if (extent->dropped)
        return;
    disown(extent);
    g_tree_remove(cache.all, extent);
    g_queue_unlink(extent->state == TM_FETCH_QUEUED ? &cache.queued : &cache.held, &extent->link);
    cache.bytes -= extent->state == TM_FETCH_QUEUED ? 0 : extent->size + OVERHEAD;
    extent->dropped = true;
    free_if_unused(extent);
}

void tm_extent_release(TmFetched *extent)
{
    extent->users--;
    free_if_unused(extent);
}

void tm_extent_touch(TmFetched *extent)
{
    extent->touched = g_get_monotonic_time();
    if (extent->state == TM_FETCH_QUEUED || extent->dropped)
        return;
    g_queue_unlink(&cache.held, &extent->link);
    g_queue_push_tail_link(&cache.held, &extent->link);
}

/* What lay between the ranges of an owner is never read, so reaching the end counts for all. */
void tm_extent_serve(TmFetched *extent, uint64_t bytes, bool to_its_end)
{
    extent->served += bytes;
    tm_extent_touch(extent);
    if (extent->served >= extent->size || to_its_end)
        disown(extent);
}

static bool is_wanted(const TmFetched *extent, int64_t now)
{
    bool unread = extent->served < (extent->guessed ? extent->size : 1);
    return extent->users || extent->owner || (unread && now - extent->touched < STALE_US);
}

static bool make_room(uint64_t size)
{
    int64_t now = g_get_monotonic_time();
    uint64_t spared = 0;
    for (GList *link = cache.held.head, *next; link && cache.bytes + size > ALL_MEMORY; link = next) {
        TmFetched *extent = link->data;
        next = link->next;
        bool small = extent->object->size <= SMALL_FILE && (spared += extent->size + OVERHEAD) <= SMALL_FILES;
        if (!small && !is_wanted(extent, now))
            drop(extent);
    }
    return cache.bytes + size <= ALL_MEMORY;
}

static bool is_still_wanted(void *extent)
{
    return !((TmFetched *)extent)->dropped;
}

static void conclude(TmFetched *extent, bool ok)
{
    extent->state = ok ? TM_FETCH_READY : TM_FETCH_FAILED;
    cache.fetching = g_list_remove(cache.fetching, extent);
    if (!ok)
        drop(extent);
    tm_extent_release(extent);
    tm_extents_signal();
}

static void *fetch(void *data)
{
    TmFetched *extent = data;
    tm_patience_set((TmPatience){is_still_wanted, extent});
    bool ok = tm_fetch(extent->object, extent->data, extent->size, extent->offset, &extent->error);
    pthread_mutex_lock(&cache.lock);
    conclude(extent, ok);
    tm_extents_pump();
    pthread_t before = cache.done;
    bool joins = cache.has_done;
    cache.done = pthread_self();
    cache.has_done = true;
    pthread_mutex_unlock(&cache.lock);
    if (joins)
        pthread_join(before, NULL);
    return NULL;
}

static void wait_for_threads(const TmSite *site)
{
    for (const GList *link = cache.fetching; link;) {
        if (site && ((const TmFetched *)link->data)->object->site != site) {
            link = link->next;
            continue;
        }
        drop(link->data);
        pthread_cond_wait(&cache.changed, &cache.lock);
        link = cache.fetching;
    }
    join_done();
}

/* The TLS library takes itself apart at exit, in a handler that was registered before this one. */
static void end_all(void)
{
    TM_HOLDING(&cache.lock);
    cache.ending = true;
    for (const GList *link = cache.fetching; link; link = link->next)
        drop(link->data);
    wait_for_threads(NULL);
}

static void end_all_at_exit(void)
{
    if (tm_http_load(NULL))
        (void)atexit(end_all);
}

/* Signals are for the program's own threads. */
static int spawn(TmFetched *extent)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, end_all_at_exit);
    pthread_attr_t attributes;
    int failure = cache.ending ? ESHUTDOWN : pthread_attr_init(&attributes);
    if (failure)
        return failure;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    (void)pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    failure = pthread_create(&(pthread_t){0}, &attributes, fetch, extent);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return failure;
}

void tm_extent_demand(TmFetched *extent)
{
    if (extent->state != TM_FETCH_QUEUED)
        return;
    make_room(extent->size);
    g_queue_unlink(&cache.queued, &extent->link);
    g_queue_push_tail_link(&cache.held, &extent->link);
    cache.fetching = g_list_prepend(cache.fetching, extent);
    cache.bytes += extent->size + OVERHEAD;
    cache.unread += extent->owner ? extent->size : 0;
    extent->state = TM_FETCH_FETCHING;
    extent->touched = g_get_monotonic_time();
    extent->users++;
    extent->data = allocate(extent->size);
    int failure = extent->data ? spawn(extent) : ENOMEM;
    if (failure) {
        tm_set_error(&extent->error, EREMOTEIO, "%s: cannot start to fetch: %s", extent->object->path,
                     g_strerror(failure));
        conclude(extent, false);
    }
}

bool tm_extents_have_room(uint64_t size)
{
    return g_list_length(cache.fetching) < MAX_FETCHING && make_room(size);
}

void tm_extents_pump(void)
{
    for (TmFetched *next; (next = g_queue_peek_head(&cache.queued)) &&
                          (!next->owner || cache.unread + next->size <= TM_MAX_AHEAD) &&
                          tm_extents_have_room(next->size);)
        tm_extent_demand(next);
}

void tm_extents_forget(const void *owner)
{
    TM_HOLDING(tm_extents_lock());
    GQueue *both[] = {&cache.queued, &cache.held};
    for (size_t i = 0; i < G_N_ELEMENTS(both); i++) {
        for (GList *link = both[i]->head, *next; link; link = next) {
            TmFetched *extent = link->data;
            next = link->next;
            if (extent->owner != owner)
                continue;
            disown(extent);
            if (extent->state != TM_FETCH_READY && extent->users <= (extent->state == TM_FETCH_FETCHING))
                drop(extent);
        }
    }
    tm_extents_pump();
}

void tm_extents_purge(const TmSite *site)
{
    TM_HOLDING(tm_extents_lock());
    GQueue *both[] = {&cache.queued, &cache.held};
    for (size_t i = 0; i < G_N_ELEMENTS(both); i++) {
        for (GList *link = both[i]->head, *next; link; link = next) {
            next = link->next;
            if (((const TmFetched *)link->data)->object->site == site)
                drop(link->data);
        }
    }
    wait_for_threads(site);
    tm_extents_pump();
}
