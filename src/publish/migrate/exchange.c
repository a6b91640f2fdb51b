#include "publish/migrate/exchange.h"

#include "output/folder/swap.h"
#include "source/discover.h"
#include "source/table.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define HELD "folder.held"
#define STALE "folder.stale" /* the names to delete, each ended by a NUL */

static bool move_in_new(const char *next, const char *held, GError **error)
{
    g_autoptr(GPtrArray) names = tm_list_folder(next, error);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *from = g_build_filename(next, names->pdata[i], NULL);
        g_autofree char *to = g_build_filename(held, names->pdata[i], NULL);
        if (!tm_rename(from, to, error))
            return false;
    }
    return names != NULL;
}

static bool delete_stale(const char *list, const char *held, GError **error)
{
    g_autoptr(TmFile) file = tm_file_open(list, error);
    g_autofree char *names = file ? g_malloc0(tm_file_size(file) + 1) : NULL;
    if (!file || !tm_file_read(file, names, tm_file_size(file), 0, error))
        return false;
    for (const char *name = names; name < names + tm_file_size(file); name += strlen(name) + 1) {
        g_autofree char *path = g_build_filename(held, name, NULL);
        if (!strchr(name, '/') && unlink(path) != 0 && errno != ENOENT)
            return tm_fail_errno(error, "cannot remove %s", path);
    }
    return true;
}

/* Version 1 held the model folder itself meanwhile. Every step can be repeated. */
static bool return_held_folder(const TmOutput *output, GError **error)
{
    g_autofree char *held = tm_workdir_path(&output->work, HELD);
    struct stat st;
    if (lstat(held, &st) != 0)
        return errno == ENOENT || tm_fail_errno(error, "%s", held);
    g_autofree char *next = tm_workdir_path(&output->work, TM_SWAP_NEXT);
    g_autofree char *stale = tm_workdir_path(&output->work, STALE);
    return (move_in_new(next, held, error) && delete_stale(stale, held, error) &&
            tm_sync_folder(held, error) && tm_rename(held, output->path, error) &&
            tm_sync_parent(output->path, error) && tm_remove_all(stale, error)) ||
           tm_fail_prefix(error, "the model is in %s, and goes back once nothing is in its way: ", held);
}

static bool is_claimed(GHashTable *claims, const char *name, uint64_t mark)
{
    g_autofree char *claim = g_strdup_printf("%" PRIu64 "/%s", mark, name);
    return g_hash_table_contains(claims, claim);
}

/* A mark was a file's identity or stamp, or its sample mixed with its stamp, its inode number (0 on FUSE) or
 * a label of where a companion came from. */
static bool migrate_file(TmManifest *manifest, const char *path, const char *name, GHashTable *claims,
                         GError **error)
{
    enum { COPY = 1, CAST, SHARED };
    struct stat st;
    uint64_t sample = 0;
    g_autoptr(TmFile) file = stat(path, &st) == 0 ? tm_file_open(path, NULL) : NULL;
    if (!file || !tm_source_sample(file, TM_THOROUGH, &sample, error))
        return !file;
    bool seen = is_claimed(claims, name, tm_stamp(&st));
    bool copy = is_claimed(claims, name, tm_mix(sample, UINT64_MAX - COPY));
    TmMaking making = {.companion = seen || copy || (*name && !tm_is_checkpoint_name(name))};
    if (is_claimed(claims, name, tm_mix(sample, UINT64_MAX - SHARED)))
        making.recipe = TM_RECIPE_THEIRS;
    else if (making.companion && !seen && !copy)
        making.recipe =
            is_claimed(claims, name, tm_mix(sample, UINT64_MAX - CAST)) ? TM_RECIPE_CAST : TM_RECIPE_WRITTEN;
    const uint64_t marks[] = {tm_identity(&st), tm_mix(sample, tm_stamp(&st)), tm_mix(sample, st.st_ino),
                              tm_mix(sample, 0)};
    for (size_t i = 0; i < G_N_ELEMENTS(marks); i++)
        seen |= is_claimed(claims, name, marks[i]);
    return !seen || tm_manifest_take(manifest, name, making, error);
}

bool tm_migrate_claims(TmManifest *manifest, const char *output, GHashTable *claims, GError **error)
{
    g_autoptr(GHashTable) done = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GList) all = g_hash_table_get_keys(claims);
    for (const GList *claim = all; claim; claim = claim->next) {
        char *slash = strchr(claim->data, '/');
        g_autofree char *path =
            slash && g_hash_table_add(done, slash + 1) ? g_build_filename(output, slash + 1, NULL) : NULL;
        if (path && !migrate_file(manifest, path, slash + 1, claims, error))
            return false;
    }
    return true;
}

/* Up to version 5 the steps held claims, each after a '='. */
static bool migrate_steps(const TmOutput *output, GError **error)
{
    g_autofree char *path = tm_workdir_path(&output->work, TM_SWAP_STEPS);
    g_autofree char *old = NULL;
    gsize size = 0;
    g_autoptr(GHashTable) claims = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GString) steps = g_string_new(NULL);
    /* If they are there and cannot be read, following them will say so. */
    (void)g_file_get_contents(path, &old, &size, NULL);
    for (gsize at = 0; at < size; at += strlen(old + at) + 1) {
        if (old[at] == '=')
            g_hash_table_add(claims, old + at + 1);
        else
            g_string_append_len(steps, old + at, (gssize)strlen(old + at) + 1);
    }
    return g_hash_table_size(claims) == 0 ||
           (tm_migrate_claims(output->manifest, output->path, claims, error) &&
            tm_swap_begin(output, steps, error));
}

bool tm_recover(const char *path, GError **error)
{
    g_autofree char *absolute = tm_absolute(path, NULL);
    if (!absolute || !tm_workdir_exists(absolute))
        return true;
    g_autoptr(TmManifest) manifest = tm_manifest_new(absolute);
    TmOutput output = {.path = absolute, .manifest = manifest};
    bool ok = tm_workdir_open(&output.work, absolute, error) && return_held_folder(&output, error) &&
              migrate_steps(&output, error) && tm_swap_settle(&output, error);
    tm_workdir_close(&output.work);
    return ok;
}
