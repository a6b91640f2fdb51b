/* Telling what a file is from its first bytes. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum { TM_SNIFF_SIZE = 512 };

/* `head` is the first MIN(file_size, TM_SNIFF_SIZE) bytes. */
bool tm_sniff_index(const char *head, uint64_t file_size);

/* Gives the length of a SafeTensors file's JSON, or an error that says what else the file is. */
bool tm_sniff_safetensors(const char *head, uint64_t file_size, uint64_t *length, GError **error);
