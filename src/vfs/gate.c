#include "vfs/gate.h"

#include <glib.h>

struct TmGate {
    pthread_mutex_t *lock;
    pthread_cond_t changed;
    pthread_cond_t passed;
    unsigned closed;
    unsigned moving;
    atomic_uint_fast64_t changes;
    int64_t stirred_at;
};

TmGate *tm_gate_new(pthread_mutex_t *lock)
{
    TmGate *gate = g_new(TmGate, 1);
    *gate = (TmGate){.lock = lock, .changed = PTHREAD_COND_INITIALIZER, .passed = PTHREAD_COND_INITIALIZER};
    return gate;
}

void tm_gate_free(TmGate *gate)
{
    g_free(gate);
}

void tm_gate_wait(TmGate *gate, const bool *busy)
{
    while (gate->closed || (busy && *busy))
        pthread_cond_wait(&gate->changed, gate->lock);
}

void tm_gate_pass(TmGate *gate, const bool *busy)
{
    tm_gate_wait(gate, busy);
    gate->changes++;
    tm_gate_stir(gate);
    tm_gate_rouse(gate);
}

void tm_gate_watch(TmGate *gate, uint64_t seen, const atomic_bool *stop)
{
    while (gate->changes == seen && !*stop)
        pthread_cond_wait(&gate->passed, gate->lock);
}

void tm_gate_rouse(TmGate *gate)
{
    pthread_cond_broadcast(&gate->passed);
}

void tm_gate_begin_moving(TmGate *gate, bool *busy)
{
    *busy = true;
    gate->moving++;
}

void tm_gate_end_moving(TmGate *gate, bool *busy)
{
    *busy = false;
    gate->moving--;
    pthread_cond_broadcast(&gate->changed);
}

void tm_gate_close(TmGate *gate, bool still)
{
    gate->closed++;
    while (still && gate->moving)
        pthread_cond_wait(&gate->changed, gate->lock);
}

void tm_gate_open(TmGate *gate)
{
    gate->closed--;
    pthread_cond_broadcast(&gate->changed);
}

uint64_t tm_gate_changes(const TmGate *gate)
{
    return gate->changes;
}

int64_t tm_gate_quiet(const TmGate *gate)
{
    return gate->moving ? 0 : g_get_monotonic_time() - gate->stirred_at;
}

void tm_gate_stir(TmGate *gate)
{
    gate->stirred_at = g_get_monotonic_time();
}
