/* The difference between two plans, and the words for it. Needs no lock. */
#pragma once

#include "output/plan.h"

typedef enum {
    TM_ADDED,
    TM_REPLACED,
    TM_RENAMED,
    TM_REMOVED,
    TM_RETYPED,
    TM_FILE_WRITTEN,
    TM_FILE_REMOVED,
    TM_CHANGE_KINDS
} TmChangeKind;

typedef struct {
    unsigned counts[TM_CHANGE_KINDS];
    GString *examples[TM_CHANGE_KINDS]; /* the first few of each kind */
    bool metadata;
    GPtrArray *written; /* of TmItem *: those that are new or of a new type */
} TmChanges;

/* Compares types only if `typed`, which says that those of `new` have been chosen. */
void tm_changes_find(const TmPlan *old, const TmPlan *new, bool typed, TmChanges *changes);

void tm_changes_clear(TmChanges *changes);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmChanges, tm_changes_clear)

/* Whether there is any change, or any but an added tensor or a written companion. */
bool tm_changes_any(const TmChanges *changes);
bool tm_changes_beyond_adding(const TmChanges *changes);

/* Appends the line for one kind, if there are any such changes. */
void tm_changes_line(const TmChanges *changes, TmChangeKind kind, GString *out);
