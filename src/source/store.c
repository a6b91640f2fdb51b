#include "source/store.h"

#include "format/config.h"
#include "io/linux.h"
#include "remote/site.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    bool (*look)(const char *path, TmStanding *standing);
    char *(*resolve)(const char *path, GError **error);
    GPtrArray *(*list)(const char *path, GError **error);
    TmFile *(*open)(const char *path, GError **error);
    void (*warm)(const char *path); /* may be NULL */
} Store;

static bool look_here(const char *path, TmStanding *standing)
{
    struct statx st;
    if (statx(AT_FDCWD, path, 0, STATX_TYPE | STATX_MODE, &st) != 0)
        return false;
    *standing = (TmStanding){st.stx_mode, st.stx_attributes & STATX_ATTR_MOUNT_ROOT,
                             faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) != 0 && errno == EACCES};
    return true;
}

static char *resolve_here(const char *path, GError **error)
{
    char *real = realpath(path, NULL);
    if (!real)
        tm_set_errno(error, "%s", path);
    return real;
}

static bool look_there(const char *path, TmStanding *standing)
{
    *standing = (TmStanding){.mode = tm_site_mode(path)};
    errno = ENOENT;
    return standing->mode != 0;
}

/* A site has no links. */
static char *resolve_there(const char *path, G_GNUC_UNUSED GError **error)
{
    return g_strdup(path);
}

static const Store *store_of(const char *path)
{
    static const Store here = {look_here, resolve_here, tm_list_folder, tm_file_open, NULL};
    static const Store there = {look_there, resolve_there, tm_site_list, tm_site_file, tm_site_warm};
    return tm_is_remote(path) ? &there : &here;
}

TmLease *tm_store_lease(const char *source, char *const *pins, GError **error)
{
    g_autofree char *named = tm_source_shown(source);
    /* A branch may have moved on since. */
    for (char *const *pin = pins; pin && pin[0] && pin[1]; pin += 2)
        source = strcmp(pin[0], named) == 0 ? pin[1] : source;
    TmOpenedSite opened = {0};
    TmSite *site = tm_is_remote(source) ? tm_site_open(source, &opened, error) : NULL;
    if (!site && tm_is_remote(source))
        return NULL;
    if (!site)
        opened = (TmOpenedSite){g_strdup(source), g_strdup(source), NULL, NULL};
    const TmLease lease = {opened.path,  opened.pinned, tm_source_shown(opened.pinned), opened.warning,
                           opened.doubt, site,          g_steal_pointer(&named)};
    return g_memdup2(&lease, sizeof lease);
}

void tm_lease_free(gpointer data)
{
    TmLease *lease = data;
    g_clear_pointer(&lease->site, tm_site_close);
    g_free(lease->named);
    g_free(lease->doubt);
    g_free(lease->warning);
    g_free(lease->shown);
    g_free(lease->pinned);
    g_free(lease->path);
    g_free(lease);
}

char *tm_source_anchor(const char *source, GError **error)
{
    return tm_is_remote(source) ? g_strdup(source) : tm_absolute(source, error);
}

bool tm_store_look(const char *path, TmStanding *standing)
{
    *standing = (TmStanding){0};
    return store_of(path)->look(path, standing);
}

mode_t tm_store_mode(const char *path)
{
    TmStanding standing;
    return tm_store_look(path, &standing) ? standing.mode : 0;
}

bool tm_store_has_file(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    return tm_store_is_file(path);
}

bool tm_store_is_same(const char *a, const char *b)
{
    g_autofree char *first = g_canonicalize_filename(a, "/");
    g_autofree char *second = g_canonicalize_filename(b, "/");
    return tm_is_remote(a) || tm_is_remote(b) ? strcmp(first, second) == 0 : tm_same_file(a, b);
}

char *tm_store_resolve(const char *path, GError **error)
{
    return store_of(path)->resolve(path, error);
}

GPtrArray *tm_store_list(const char *path, GError **error)
{
    return store_of(path)->list(path, error);
}

TmFile *tm_store_open(const char *path, GError **error)
{
    return store_of(path)->open(path, error);
}

GBytes *tm_store_read(const char *path, size_t limit, const char *too_large, GError **error)
{
    g_autoptr(TmFile) file = tm_store_open(path, error);
    return tm_file_read_whole(file, limit, too_large, error);
}

bool tm_store_read_config(const char *path, GBytes **text, GError **error)
{
    g_autoptr(GError) why = NULL;
    TmStanding standing;
    bool absent = !tm_store_look(path, &standing) && errno == ENOENT;
    *text = absent ? NULL : tm_store_read(path, TM_MAX_CONFIG, "too large", &why);
    return !why || (why->code != EIO && !tm_error_is_passing(why)) ||
           tm_fail(error, why->code, "%s", why->message);
}

bool tm_store_warm(const char *path)
{
    const Store *store = store_of(path);
    if (store->warm)
        store->warm(path);
    return store->warm != NULL;
}
