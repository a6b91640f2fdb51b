/* Where two checkpoints differ: for each stack of layers a grid, with layers down and kinds of tensor across.
 */
#pragma once

#include "format/error.h"

/* A cell of several tensors, such as experts, has the last of these that any has, and their largest error. */
typedef enum {
    TM_NO_TENSOR,
    TM_UNCHANGED,
    TM_CHANGED,
    TM_ADDED,
    TM_REMOVED,
    TM_RESHAPED,
    TM_NONFINITE,
    TM_FATES
} TmFate;

typedef struct {
    TmFate fate;
    double error; /* relative */
} TmCell;

typedef struct {
    char *title;        /* model.layers.*; NULL for the tensors that lie in no layer, which are its rows */
    GPtrArray *rows;    /* their labels */
    GPtrArray *columns; /* likewise */
    TmCell *cells;      /* in C order */
} TmGrid;

enum { TM_LEVELS = 8 };

typedef struct {
    GPtrArray *grids;
    GHashTable *cells; /* by the name of a tensor */
    guint counts[TM_FATES];
    double least; /* of the finite errors above 0; or 0 */
    double most;
} TmMap;

/* The names must outlive it. It sorts them. Fails past its limit. */
TmMap *tm_map_new(GPtrArray *names, GError **error);
void tm_map_free(TmMap *map);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmMap, tm_map_free)

/* Once for each name. */
void tm_map_mark(TmMap *map, const char *name, TmCell cell);

/* The levels divide the errors evenly by their logarithm. A bound is that below a level, up to TM_LEVELS. */
int tm_map_level(const TmMap *map, double error);
double tm_map_bound(const TmMap *map, int level);

/* Its sign, or NULL for TM_CHANGED; and its word. */
const char *tm_fate_sign(TmFate fate);
const char *tm_fate_word(TmFate fate);

/* "3 changed, 2 unchanged" */
char *tm_map_tally(const TmMap *map);
