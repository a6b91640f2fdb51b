#include "io/workers.h"

#include "io/lock.h"
#include "io/patience.h"

#include <sched.h>
#include <stdatomic.h>

enum {
    MAX_THREADS = 64,
    ALL_ROOM = 32 << 20,
    STACK_SIZE = 1 << 20,
    /* A turn mostly comes sooner than a sleeping thread could wake. */
    YIELDS = 500,
};

static unsigned limit;
static _Thread_local unsigned own_limit;

typedef struct {
    const TmWork *work;
    TmPatience patience;
    atomic_uint_fast64_t next;
    atomic_uint_fast64_t turn;
    atomic_bool stopped;
    GError *error; /* of the piece that stopped it */
    pthread_mutex_t lock;
    pthread_cond_t moved;
} Crew;

void tm_limit_threads(unsigned most)
{
    limit = most;
}

unsigned tm_limit_own_threads(unsigned most)
{
    unsigned before = own_limit;
    own_limit = most;
    return before;
}

static bool sleep_until_turn(Crew *crew, uint64_t index)
{
    TM_HOLDING(&crew->lock);
    int64_t end = g_get_monotonic_time() + TM_PATIENCE_US;
    while (crew->turn != index && g_get_monotonic_time() < end)
        tm_cond_wait_until(&crew->moved, &crew->lock, end);
    return crew->turn == index;
}

/* Only the thread that began the work may learn that patience has run out, and the others then hear of it. */
static void wait_for_turn(Crew *crew, uint64_t index)
{
    for (int i = 0; i < YIELDS && crew->turn != index; i++)
        sched_yield();
    while (!sleep_until_turn(crew, index))
        (void)tm_patience_lasts(NULL);
}

static void *labour(void *data)
{
    Crew *crew = data;
    const TmWork *work = crew->work;
    tm_patience_set(crew->patience);
    g_autofree void *room = g_malloc(work->room);
    for (uint64_t index = 0; !crew->stopped && (index = crew->next++) < work->pieces;) {
        g_autoptr(GError) error = NULL;
        bool ok = work->prepare(index, room, work->data, &error);
        wait_for_turn(crew, index);
        if (!crew->stopped && !(ok && (!work->conclude || work->conclude(index, room, work->data, &error)))) {
            crew->error = g_steal_pointer(&error);
            crew->stopped = true;
        }
        TM_HOLDING(&crew->lock);
        crew->turn++;
        pthread_cond_broadcast(&crew->moved);
    }
    return NULL;
}

size_t tm_count_cores(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : MAX_THREADS;
}

static size_t count_threads(const TmWork *work)
{
    if (work->alone || work->pieces < 2)
        return 1;
    size_t count = own_limit ? own_limit : limit ? limit : tm_count_cores();
    return MIN(MIN(count, work->pieces), MIN(ALL_ROOM / work->room, MAX_THREADS));
}

bool tm_work(const TmWork *work, GError **error)
{
    Crew crew = {work, tm_patience(), .lock = PTHREAD_MUTEX_INITIALIZER};
    tm_cond_init(&crew.moved);
    pthread_t threads[MAX_THREADS];
    size_t wanted = count_threads(work);
    size_t started = 0;
    /* Those that cannot be started leave more for the others. */
    pthread_attr_t attributes;
    if (wanted > 1 && pthread_attr_init(&attributes) == 0) {
        (void)pthread_attr_setstacksize(&attributes, STACK_SIZE);
        while (started + 1 < wanted && pthread_create(&threads[started], &attributes, labour, &crew) == 0)
            started++;
        pthread_attr_destroy(&attributes);
    }
    labour(&crew);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    if (crew.error)
        g_propagate_error(error, crew.error);
    return !crew.stopped;
}
