/* Telling what a file is from its first bytes. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum { TM_SNIFF_SIZE = 512 };

/* In all of these, `head` is the first MIN(file_size, TM_SNIFF_SIZE) bytes. */
bool tm_sniff_index(const char *head, uint64_t file_size);

/* The first eight bytes as a number, or UINT64_MAX if there are fewer. */
uint64_t tm_sniff_length(const char *head, uint64_t size);

/* Whether it starts with the magic number of a kind of file that we know. */
bool tm_sniff_magic(const char *head, uint64_t file_size);

/* What a file that is no source format is, and what to do about it. It follows "it is". */
const char *tm_sniff_describe(const char *head, uint64_t file_size);
