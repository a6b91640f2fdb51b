/* The gate that every change to the tree passes. It counts them, and can hold them up. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct TmGate TmGate;

/* All that follows expects `lock` held, and releases it while it waits. */
TmGate *tm_gate_new(pthread_mutex_t *lock);
void tm_gate_free(TmGate *gate);

/* Waits until the gate is open and *busy is false. `busy` may be NULL. */
void tm_gate_wait(TmGate *gate, const bool *busy);

/* The same, and counts a change. */
void tm_gate_pass(TmGate *gate, const bool *busy);

/* Sleeps until the next change or tm_gate_rouse, but may return sooner. */
void tm_gate_watch(TmGate *gate);
void tm_gate_rouse(TmGate *gate);

/* Between these a change is moving bytes with the lock released, and *busy is true. */
void tm_gate_begin_moving(TmGate *gate, bool *busy);
void tm_gate_end_moving(TmGate *gate, bool *busy);

/* Until tm_gate_open, the tree stands still even while the lock is released. */
void tm_gate_close(TmGate *gate);
/* The same, but changes that are already moving bytes go on. */
void tm_gate_bar(TmGate *gate);

void tm_gate_open(TmGate *gate);

/* How many changes have passed. Needs no lock. */
uint64_t tm_gate_changes(const TmGate *gate);

/* Microseconds since the last change or tm_gate_stir; 0 while bytes are moving. */
int64_t tm_gate_quiet(const TmGate *gate);
void tm_gate_stir(TmGate *gate);
