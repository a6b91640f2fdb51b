/* Where the files and folders of a source lie: on this machine, or on a site (remote/site.h). A path tells
 * which. All else in this layer asks here, and not the system. */
#pragma once

#include "io/file.h"
#include "remote/address.h"

/* What a user has named, for as long as its paths are used. */
typedef struct {
    char *path;
    char *pinned;  /* what names the same in a later opening. It may be a secret */
    char *shown;   /* that, with none */
    char *warning; /* or NULL */
    char *doubt;   /* why its folders may have files that cannot be seen, or NULL */
    struct TmSite *site;
    char *named; /* what the user has named, with no secret */
} TmLease;

/* `pins` are as in source/opening.h. */
TmLease *tm_store_lease(const char *source, char *const *pins, GError **error);
void tm_lease_free(gpointer lease);

/* The source under a name that holds in any working folder. */
char *tm_source_anchor(const char *source, GError **error);

/* Of what a path leads to. */
typedef struct {
    mode_t mode;
    bool mount_point;
    bool unreadable;
} TmStanding;

/* Sets errno if it fails. */
bool tm_store_look(const char *path, TmStanding *standing);

/* 0 if it leads nowhere. */
mode_t tm_store_mode(const char *path);

static inline bool tm_store_is_folder(const char *path)
{
    return S_ISDIR(tm_store_mode(path));
}

static inline bool tm_store_is_file(const char *path)
{
    return S_ISREG(tm_store_mode(path));
}

bool tm_store_has_file(const char *folder, const char *name);

/* Whether two paths lead to one inode or, on a site, are spelled alike. */
bool tm_store_is_same(const char *a, const char *b);

/* As realpath, tm_list_folder, tm_file_open and tm_read_whole. */
char *tm_store_resolve(const char *path, GError **error);
GPtrArray *tm_store_list(const char *path, GError **error);
TmFile *tm_store_open(const char *path, GError **error);
GBytes *tm_store_read(const char *path, size_t limit, const char *too_large, GError **error);

/* A config that a model can do without. *text is NULL if there is none to be read. It fails if one is there
 * but damaged or out of reach, as that must not pass for having none. */
bool tm_store_read_config(const char *path, GBytes **text, GError **error);

/* The file will soon be opened, and read from its start. Returns whether that takes a long way. */
bool tm_store_warm(const char *path);
