/* The two ends of a language model, its embedding and its head: whether they are tied, and how large. */
#pragma once

#include "source/computed/host.h"

/* A host in which weights that are tied are one parameter. */
TmHost *tm_ends_open(TmCheckpoint *checkpoint, TmComponent *component, GError **error);

bool tm_ends_is_head(const TmHost *host, const char *name);

/* A file leaves out all but one of tied weights. The parameter that such a name means, or NULL. */
TmParameter *tm_ends_find_omitted(TmHost *host, const char *name);

/* Gives a tied head values of its own, or fails. `head` is what the adapter calls it, or NULL. `causal` tells
 * that the adapter was trained with a head, whatever the source was saved from. */
bool tm_ends_untie(TmHost *host, const char *head, bool causal, GError **error);

/* Whether its first axis is the vocabulary. */
bool tm_ends_count_tokens(const TmHost *host, const TmTensor *tensor);

/* If the vocabulary has another size now, has the config follow, or fails. */
bool tm_ends_follow_vocabulary(TmHost *host, GError **error);
