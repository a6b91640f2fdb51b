/* The two ends of a language model, its embedding and its head: whether they are tied, and how large. */
#pragma once

#include "source/computed/host.h"

/* Makes one parameter of weights that are tied. */
void tm_ends_find(TmHost *host);

/* Gives the tied head values of its own, under this name if it is not stored. That may be NULL. */
bool tm_ends_untie(TmHost *host, const char *head, GError **error);

/* Whether its first axis is the vocabulary. */
bool tm_ends_count_tokens(const TmTensor *tensor);

/* If the vocabulary has another size now, has the config follow, or fails. */
bool tm_ends_follow_vocabulary(TmHost *host, GError **error);
