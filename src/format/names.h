/* The mapping between tensor names and relative paths. docs/formats.md gives the rules. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define TM_NPY_SUFFIX ".npy"

typedef struct {
    char separator;        /* the character of a name that makes a folder */
    GHashTable *shortened; /* path component -> the text that it stands for */
} TmNames;

void tm_names_init(TmNames *names, bool tree);
void tm_names_clear(TmNames *names);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmNames, tm_names_clear)

/* Appends the one path of a tensor name. Remembers what it had to shorten. */
void tm_names_append_path(TmNames *names, const char *name, GString *path);

/* Whether a file name is NAME.npy. */
bool tm_names_is_tensor(const char *file_name);

/* Whether it is what macOS or Windows leaves in any folder that it has seen. */
bool tm_names_is_litter(const char *file_name);

/* The tensor name for a path that ends in NAME.npy. Fails if no archive can hold that name. */
char *tm_names_from_path(const TmNames *names, const char *path, GError **error);
