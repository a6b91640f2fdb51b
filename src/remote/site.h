/* Remote sources as folders and files.
 *
 * Opening a source pins it and gives its path: hf://NS/NAME@COMMIT/PATH, or a URL without its secrets. While
 * the site or any of its files is open, that path and those around it can be used like local ones. A plain
 * URL has no folder to list, but the files beside it can be opened by name. For any thread. */
#pragma once

#include "io/file.h"

typedef struct TmSite TmSite;

/* Also gives what a second opening needs in order to get the same, a warning or NULL, and why
 * its listing may lack files or NULL. */
typedef struct {
    char *path;
    char *pinned;
    char *warning;
    char *doubt;
} TmOpenedSite;

TmSite *tm_site_open(const char *source, TmOpenedSite *opened, GError **error);
void tm_site_close(TmSite *site);

/* Its type and permissions, or 0 if there is no such path. */
mode_t tm_site_mode(const char *path);

/* As tm_list_folder and tm_file_open. */
GPtrArray *tm_site_list(const char *path, GError **error);
TmFile *tm_site_file(const char *path, GError **error);

/* The file will soon be opened, and read from its start. */
void tm_site_warm(const char *path);
