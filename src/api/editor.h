/* What a public editor is: a session, and the tensors that it has lent. */
#pragma once

#include "api/checkpoint.h"
#include "api/rerun.h"
#include "publish/session.h"
#include "vfs/named/tensors.h"

typedef struct TmLent TmLent;

/* The checkpoint that tensormount_get gives. */
struct TmLent {
    tensormount_checkpoint checkpoint; /* first, so that this is found from it */
    tensormount_editor *editor;
    TmSnapshot snapshot;
    char *name;
    uint64_t *shape; /* its tensor's, which outlasts the edit */
    TmLent *next;    /* among those that were given back */
};

struct tensormount_editor {
    TmOptions options;
    pid_t process;
    bool resumed;
    atomic_uint refs; /* the caller's, and one for each tensor that is lent */
    /* A tensor can be given back at any moment, even from a listener, so it waits here for the next call. */
    _Atomic(TmLent *) returned;

    pthread_mutex_t lock; /* held for a call */
    TmSession *session;   /* NULL once it has ended */
    TmConsole *console;   /* of the call that is to hear what is logged, or NULL */
    GHashTable *lent;
    GTree *metadata; /* of all components; NULL until it is needed */
    TmRerun rerun;
};

/* Begins a call on an editor that has not ended. The caller must test the error. */
TmCall tm_call_to_edit(tensormount_editor *editor);

/* The plan of its tree, of which only names, ids and metadata may be used. */
TmPlan *tm_editor_plan(tensormount_editor *editor, GError **error);

/* Fails with ENOENT if there is no such tensor. */
TmLent *tm_editor_lend(tensormount_editor *editor, const char *name, GError **error);

/* NULL unless an editor has lent it. */
const TmLent *tm_lent_of(const tensormount_checkpoint *checkpoint);
