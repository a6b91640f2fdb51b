#include "api/forks.h"

#include "io/lock.h"

#include <stdbool.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static unsigned holders;
static unsigned waiting; /* forks */
static _Thread_local bool holding;

/* It keeps the lock through the fork. */
static void before_fork(void)
{
    pthread_mutex_lock(&lock);
    holders -= holding;
    waiting++;
    pthread_cond_broadcast(&changed);
    while (holders > 0)
        pthread_cond_wait(&changed, &lock);
}

static void in_parent(void)
{
    holders += holding;
    waiting--;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

/* The threads that waited are not there. */
static void in_child(void)
{
    holders = holding;
    waiting = 0;
    changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pthread_mutex_unlock(&lock);
}

/* It fails only without memory, as any allocation after it then would. */
__attribute__((constructor)) static void watch_forks(void)
{
    (void)pthread_atfork(before_fork, in_parent, in_child);
}

void tm_forks_hold(void)
{
    TM_HOLDING(&lock);
    while (waiting > 0)
        pthread_cond_wait(&changed, &lock);
    holders++;
    holding = true;
}

void tm_forks_allow(void)
{
    TM_HOLDING(&lock);
    holding = false;
    if (--holders == 0)
        pthread_cond_broadcast(&changed);
}
