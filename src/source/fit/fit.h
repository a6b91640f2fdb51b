/* Weights held against their config. docs/misfits.md lists the *misfits* that it finds. Each is a message
 * that begins with the config's path. */
#pragma once

#include "source/checkpoint.h"
#include "source/fit/weights.h"

/* A source, and the configs that it had when it was opened. It never changes, so any thread may use it. */
typedef struct TmFit TmFit;

/* The source must outlive it. It fails if a config is damaged or out of reach; any other that cannot be read
 * is none. */
TmFit *tm_fit_new(const TmCheckpoint *source, GError **error);
void tm_fit_free(TmFit *fit);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmFit, tm_fit_free)

/* Adds the misfits of each component that a loader would take. With `hasty` it reads no values. */
void tm_fit_source(const TmFit *fit, bool hasty, GPtrArray *messages);

/* The file that a component's config states for transformers to load, or "". */
const char *tm_fit_stated(const TmFit *fit, size_t component);

/* Whether a loader takes a file or an index of this name for the weights of that config. */
bool tm_fit_governs(const cJSON *config, const char *name);

/* Of a config's text, as the rules take it once it is revised; or NULL. */
cJSON *tm_fit_parse(GBytes *text, TmRevision revision);

/* Reads and so parses a component's config, unrevised. Sets *config to NULL if it has none. */
bool tm_fit_read_config(const TmCheckpoint *checkpoint, const TmComponent *component, cJSON **config,
                        GError **error);

typedef struct {
    GPtrArray *made;      /* by the conversion or the edits */
    GPtrArray *inherited; /* that the source model already had */
    bool hasty;           /* no values are to be read for them */
} TmMessages;

TmMessages tm_messages_new(void);
void tm_messages_clear(TmMessages *messages);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmMessages, tm_messages_clear)

/* Appends a line for each that was made to `failings`, and for each other to `warnings`. */
void tm_messages_tell(TmMessages messages, GString *failings, GString *warnings);

/* Adds those of what has been made from a component. `own_config`: the user wrote the config. */
void tm_fit_result(const TmFit *fit, size_t component, const TmWeights *result, bool own_config,
                   TmMessages messages);
