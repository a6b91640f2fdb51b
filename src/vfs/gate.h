/* The gate that every change to the tree passes. It counts them, and can hold them up. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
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

/* Sleeps until it has counted more than `seen`, or is roused with *stop set. */
void tm_gate_watch(TmGate *gate, uint64_t seen, const atomic_bool *stop);
void tm_gate_rouse(TmGate *gate);

/* Between these a change is moving bytes with the lock released, and *busy is true. */
void tm_gate_begin_moving(TmGate *gate, bool *busy);
void tm_gate_end_moving(TmGate *gate, bool *busy);

/* Until tm_gate_open no change begins, even while the lock is released. With `still`, it waits for those that
 * are moving bytes. */
void tm_gate_close(TmGate *gate, bool still);
void tm_gate_open(TmGate *gate);

/* How many changes have passed. Needs no lock. */
uint64_t tm_gate_changes(const TmGate *gate);

/* Microseconds since the last change or tm_gate_stir; 0 while bytes are moving. */
int64_t tm_gate_quiet(const TmGate *gate);
void tm_gate_stir(TmGate *gate);
