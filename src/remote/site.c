#include "remote/site.h"

#include "format/text.h"
#include "io/lock.h"
#include "remote/extents.h"
#include "remote/fetch.h"
#include "remote/hub.h"
#include "remote/reader.h"

#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GList *sites; /* the newest first */

static void site_free(TmSite *site)
{
    tm_extents_purge(site);
    g_hash_table_unref(site->objects);
    g_hash_table_unref(site->folders);
    tm_web_clear(&site->web);
    char *all[] = {site->root,    site->base,  site->url,    site->query,
                   site->warning, site->doubt, site->commit, site->cached};
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        g_free(all[i]);
    g_free(site);
}

void tm_site_close(TmSite *site)
{
    pthread_mutex_lock(&lock);
    bool last = --site->refs == 0;
    if (last)
        sites = g_list_remove(sites, site);
    pthread_mutex_unlock(&lock);
    if (last)
        site_free(site);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmSite, tm_site_close)

static bool is_taken(const char *root)
{
    for (const GList *link = sites; link; link = link->next) {
        const char *other = ((const TmSite *)link->data)->root;
        size_t length = MIN(strlen(other), strlen(root));
        if (strncmp(other, root, length) == 0 && strchr("/", other[length]) && strchr("/", root[length]))
            return true;
    }
    return false;
}

/* Two URLs may differ only in their secrets, or be one file at two times. So each site has a root of its own,
 * and a later one is told by a number after its host. Call it under the lock. */
static void name_root(TmSite *site)
{
    g_autofree char *shown = tm_source_shown(site->url);
    int host = (int)(strchrnul(strstr(shown, "//") + strlen("//"), '/') - shown);
    site->root = g_strdup(shown);
    for (unsigned number = 2; is_taken(site->root); number++) {
        g_free(site->root);
        site->root = g_strdup_printf("%.*s[%u]%s", host, shown, number, shown + host);
    }
}

static TmObject *open_plain(TmSite *site, const char *source, GError **error)
{
    g_autofree char *origin = tm_url_origin(source);
    size_t length = strcspn(source, "?#");
    const char *slash = g_strrstr_len(source, (gssize)length, "/");
    g_autofree char *spelling = g_strndup(slash + 1, (gsize)(source + length - slash - 1));
    g_autofree char *name = g_uri_unescape_string(spelling, "/");
    if (!origin || slash[-1] == '/' || !name || !tm_is_plain_path(name)) {
        tm_set_error(error, EINVAL,
                     "it is no valid URL of a checkpoint or an index; a folder cannot be listed");
        return NULL;
    }
    site->base = g_strdup("");
    site->url = g_strndup(source, (gsize)(slash - source));
    site->query = g_strndup(source + length, strcspn(source + length, "#"));
    g_autofree char *shown = tm_source_shown(source);
    /* Whoever may read it needs the secret. */
    if (strlen(shown) < length + strlen(site->query))
        site->readers = S_IRWXU;
    TM_HOLDING(&lock);
    name_root(site);
    TmObject *object = site->named = tm_object_add(site, name, TM_UNKNOWN_SIZE);
    object->spelling = g_steal_pointer(&spelling);
    sites = g_list_prepend(sites, site);
    return object;
}

static bool open_hub(TmSite *site, const TmHubAddress *address, GError **error)
{
    if (!tm_hub_open(site, address, error))
        return false;
    if (*address->path && !g_hash_table_contains(site->objects, address->path) &&
        !g_hash_table_contains(site->folders, address->path))
        return tm_fail(error, ENOENT, "the %s has no such file or folder; check the path",
                       site->web.offline ? "cache" : "repository");
    TM_HOLDING(&lock);
    sites = g_list_prepend(sites, site);
    return true;
}

TmSite *tm_site_open(const char *source, TmOpenedSite *opened, GError **error)
{
    g_autoptr(TmSite) site = g_new(TmSite, 1);
    *site = (TmSite){
        .refs = 1,
        .readers = ACCESSPERMS,
        .objects = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, tm_object_free),
        .folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_hash_table_unref),
    };
    g_auto(TmHubAddress) address = {0};
    g_autofree char *shown = tm_source_shown(source);
    if (!tm_web_read(&site->web, error) ||
        !tm_hub_address_read(source, site->web.endpoint, &address, error) ||
        !(address.type ? open_hub(site, &address, error) : open_plain(site, source, error) != NULL)) {
        g_prefix_error(error, "%s: ", shown);
        return NULL;
    }
    char *path = g_build_filename(site->root, site->hub ? address.path : site->named->name, NULL);
    *opened = (TmOpenedSite){path, g_strdup(site->hub ? path : source),
                             site->warning ? g_strconcat(shown, ": ", site->warning, NULL) : NULL,
                             g_strdup(site->doubt)};
    return g_steal_pointer(&site);
}

/* The site that knows of a path, with a reference; or NULL. *name becomes the path below its root. */
static TmSite *find_site(const char *path, char **name)
{
    TM_HOLDING(&lock);
    for (const GList *link = sites; link; link = link->next) {
        TmSite *site = link->data;
        size_t length = strlen(site->root);
        if (strncmp(path, site->root, length) != 0 || (path[length] && path[length] != '/'))
            continue;
        g_autofree char *below = g_canonicalize_filename(path + length + strspn(path + length, "/"), "/");
        g_autofree char *as_folder = g_strconcat(below + 1, "/", NULL);
        if (g_str_has_prefix(as_folder, site->base)) {
            *name = g_strdup(below + 1);
            site->refs++;
            return site;
        }
    }
    return NULL;
}

static bool is_folder(const TmSite *site, const char *name)
{
    return !*name || g_hash_table_contains(site->folders, name);
}

mode_t tm_site_mode(const char *path)
{
    g_autofree char *name = NULL;
    g_autoptr(TmSite) site = find_site(path, &name);
    if (site && is_folder(site, name))
        return S_IFDIR | (0755 & site->readers);
    const TmObject *object = !site       ? NULL
                             : site->hub ? g_hash_table_lookup(site->objects, name)
                                         : site->named;
    return object && strcmp(object->name, name) == 0 ? object->mode : 0;
}

static void *fail_missing(const char *path, GError **error)
{
    tm_set_error(error, ENOENT, "%s: %s", path, g_strerror(ENOENT));
    return NULL;
}

GPtrArray *tm_site_list(const char *path, GError **error)
{
    g_autofree char *name = NULL;
    g_autoptr(TmSite) site = find_site(path, &name);
    if (!site || !is_folder(site, name))
        return fail_missing(path, error);
    GHashTable *set = g_hash_table_lookup(site->folders, name);
    g_autoptr(GList) all = set ? g_hash_table_get_keys(set) : NULL;
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    for (const GList *each = all; each; each = each->next)
        g_ptr_array_add(names, g_strdup(each->data));
    g_ptr_array_sort(names, tm_compare_natural_indirect);
    return names;
}

static TmObject *find_object(TmSite *site, const char *name)
{
    TM_HOLDING(&lock);
    TmObject *object = site ? g_hash_table_lookup(site->objects, name) : NULL;
    return object || !site || site->hub || !*name ? object : tm_object_add(site, name, TM_UNKNOWN_SIZE);
}

static void ref_object(void *object)
{
    TM_HOLDING(&lock);
    ((TmObject *)object)->site->refs++;
}

static void unref_object(void *object)
{
    tm_site_close(((TmObject *)object)->site);
}

TmFile *tm_site_file(const char *path, GError **error)
{
    static const TmFileOperations operations = {tm_object_read,   tm_object_expect, tm_extents_forget,
                                                tm_object_divide, ref_object,       unref_object};
    g_autofree char *name = NULL;
    g_autoptr(TmSite) site = find_site(path, &name);
    TmObject *object = find_object(site, name);
    if (!object)
        return fail_missing(path, error);
    if (!tm_object_measure(object, error))
        return NULL;
    const TmPinned pinned = {object->path, object->size, tm_object_version(object), object->mode};
    TmFile *file = site->hub ? tm_hub_cached(object) : NULL;
    if (file) {
        tm_file_pin(file, pinned);
        return file;
    }
    ref_object(object);
    tm_file_divert(file = tm_file_new_pinned(pinned), &operations, object);
    return file;
}

void tm_site_warm(const char *path)
{
    g_autofree char *name = NULL;
    g_autoptr(TmSite) site = find_site(path, &name);
    TmObject *object = find_object(site, name);
    g_autoptr(TmFile) cached = object && site->hub ? tm_hub_cached(object) : NULL;
    if (object && !cached)
        tm_object_warm(object);
}
