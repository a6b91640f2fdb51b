#include "output/manifest.h"

#include "format/text.h"
#include "io/lock.h"
#include "source/table.h"

#include <fcntl.h>

enum { FIELDS = 8 };

typedef union {
    struct {
        uint64_t identity; /* 0 while it is expected */
        uint64_t inode;    /* with which it arrived, if we wrote it */
        uint64_t stamp;
        uint64_t size;
        uint64_t sample;
        TmMaking making;
    };
    uint64_t fields[FIELDS];
} Known;

struct TmManifest {
    const char *output;
    pthread_mutex_t lock;
    GHashTable *present; /* of Known, by name */
    GHashTable *expected;
};

TmManifest *tm_manifest_new(const char *output)
{
    TmManifest *manifest = g_new(TmManifest, 1);
    *manifest = (TmManifest){output, PTHREAD_MUTEX_INITIALIZER,
                             g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
                             g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    return manifest;
}

void tm_manifest_free(TmManifest *manifest)
{
    g_hash_table_unref(manifest->present);
    g_hash_table_unref(manifest->expected);
    g_free(manifest);
}

static void enter(const TmManifest *manifest, const char *name, Known known)
{
    g_hash_table_replace(known.identity ? manifest->present : manifest->expected, g_strdup(name),
                         g_memdup2(&known, sizeof known));
}

static bool sample_once(const char *path, uint64_t *sample, GError **error)
{
    g_autoptr(TmFile) file = tm_file_open(path, error);
    return file && tm_source_sample(file, TM_THOROUGH, sample, error);
}

/* A cloud drive sets the time of a file a moment after its close, which looks like a change while we read. */
static bool sample_path(const char *path, uint64_t *sample, GError **error)
{
    return sample_once(path, sample, NULL) || sample_once(path, sample, error);
}

static bool add(TmManifest *manifest, const char *name, const char *path, TmMaking making, bool there,
                GError **error)
{
    struct stat st;
    if (stat(path, &st) != 0)
        return (there && (errno == ENOENT || errno == ENOTDIR)) || tm_fail_errno(error, "%s", path);
    Known known = {{there ? tm_identity(&st) : 0, 0, tm_stamp(&st), (uint64_t)st.st_size, .making = making}};
    if (!S_ISREG(st.st_mode) || !sample_path(path, &known.sample, error))
        return !S_ISREG(st.st_mode);
    TM_HOLDING(&manifest->lock);
    enter(manifest, name, known);
    return true;
}

bool tm_manifest_take(TmManifest *manifest, const char *name, TmMaking making, GError **error)
{
    g_autofree char *path = g_build_filename(manifest->output, name, NULL);
    return add(manifest, name, path, making, true, error);
}

bool tm_manifest_expect(TmManifest *manifest, const char *name, const char *path, TmMaking making,
                        GError **error)
{
    return add(manifest, name, path, making, false, error);
}

void tm_manifest_arrived(TmManifest *manifest, const char *name)
{
    TM_HOLDING(&manifest->lock);
    g_autofree char *path = g_build_filename(manifest->output, name, NULL);
    Known *known = g_hash_table_lookup(manifest->expected, name);
    struct stat st = {0};
    if (!known)
        return;
    /* No file has the identity 1, so its content will decide. */
    known->identity = stat(path, &st) == 0 && tm_stamp(&st) == known->stamp ? tm_identity(&st) : 1;
    known->inode = st.st_ino;
    enter(manifest, name, *known);
    g_hash_table_remove(manifest->expected, name);
}

void tm_manifest_forget(TmManifest *manifest, const char *name)
{
    TM_HOLDING(&manifest->lock);
    g_hash_table_remove(manifest->present, name);
    g_hash_table_remove(manifest->expected, name);
}

bool tm_manifest_find(TmManifest *manifest, const char *name, TmMaking *making)
{
    TM_HOLDING(&manifest->lock);
    const Known *known = g_hash_table_lookup(manifest->present, name);
    *making = known ? known->making : (TmMaking){0};
    return known != NULL;
}

bool tm_manifest_has_inode(TmManifest *manifest, const struct stat *st)
{
    TM_HOLDING(&manifest->lock);
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, manifest->present);
    for (gpointer name, known; g_hash_table_iter_next(&iter, &name, &known);) {
        g_autofree char *path =
            ((Known *)known)->stamp == tm_stamp(st) ? g_build_filename(manifest->output, name, NULL) : NULL;
        struct stat there;
        if (path && lstat(path, &there) == 0 && there.st_dev == st->st_dev && there.st_ino == st->st_ino)
            return true;
    }
    return false;
}

GPtrArray *tm_manifest_names(TmManifest *manifest, bool companions)
{
    TM_HOLDING(&manifest->lock);
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    for (int coming = 0; coming < 2; coming++) {
        GHashTableIter iter;
        g_hash_table_iter_init(&iter, coming ? manifest->expected : manifest->present);
        for (gpointer name, known; g_hash_table_iter_next(&iter, &name, &known);)
            if ((!companions || ((Known *)known)->making.companion) &&
                !(coming && g_hash_table_contains(manifest->present, name)))
                g_ptr_array_add(names, g_strdup(name));
    }
    g_ptr_array_sort(names, tm_compare_natural_indirect);
    return names;
}

static bool compare(const Known *known, const char *path, const struct stat *st, bool *same, GError **error)
{
    *same = known && known->identity == tm_identity(st);
    if (!known || *same || known->size != (uint64_t)st->st_size || !S_ISREG(st->st_mode))
        return true;
    g_auto(TmFd) fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    uint64_t found = 0;
    /* Nobody can read or write a file of a renamed folder until such a drive has uploaded it. */
    if (fd < 0 || tm_pread(fd, &found, 1, 0) < 0)
        return (*same = errno == EIO && st->st_ino == known->inode) || tm_fail_errno(error, "%s", path);
    if (known->stamp == tm_stamp(st)) {
        if (!sample_path(path, &found, error))
            return false;
        *same = found == known->sample;
    } else if (known->making.sum) {
        if (!tm_sum_range(fd, 0, known->size, &found))
            return tm_fail_errno(error, "cannot read %s", path);
        *same = (found | 1) == known->making.sum;
    }
    return true;
}

bool tm_manifest_owner(TmManifest *manifest, const char *name, TmOwner *owner, GError **error)
{
    TM_HOLDING(&manifest->lock);
    g_autofree char *path = g_build_filename(manifest->output, name, NULL);
    struct stat st;
    *owner = TM_OWNER_NOBODY;
    if (stat(path, &st) != 0)
        return errno == ENOENT || errno == ENOTDIR || tm_fail_errno(error, "%s", path);
    bool same = false;
    for (int coming = 0; coming < 2 && !same && !S_ISDIR(st.st_mode); coming++) {
        Known *known = g_hash_table_lookup(coming ? manifest->expected : manifest->present, name);
        if (!compare(known, path, &st, &same, error))
            return false;
        *owner = !same                                      ? TM_OWNER_OTHER
                 : known->making.recipe == TM_RECIPE_THEIRS ? TM_OWNER_SHARED
                                                            : TM_OWNER_US;
        /* So it is read only once. An expected one has arrived unseen, before a crash. */
        if (same)
            enter(manifest, name,
                  (Known){{tm_identity(&st), known->inode, tm_stamp(&st), known->size, known->sample,
                           known->making}});
    }
    return true;
}

bool tm_manifest_check(TmManifest *manifest, const char *name, GError **error)
{
    TmOwner owner = TM_OWNER_NOBODY;
    g_autofree char *path = g_build_filename(manifest->output, name, NULL);
    return tm_manifest_owner(manifest, name, &owner, error) &&
           (owner != TM_OWNER_OTHER || tm_fail(error, EEXIST, TM_NOT_OURS, path));
}

static void add_text(gpointer name, gpointer known, gpointer texts)
{
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < FIELDS; i++) {
        tm_append_uint(text, ((Known *)known)->fields[i]);
        g_string_append_c(text, '/');
    }
    g_ptr_array_add(texts, g_string_free(g_string_append(text, name), FALSE));
}

GStrv tm_manifest_list(TmManifest *manifest)
{
    TM_HOLDING(&manifest->lock);
    GPtrArray *texts = g_ptr_array_new();
    g_hash_table_foreach(manifest->present, add_text, texts);
    g_hash_table_foreach(manifest->expected, add_text, texts);
    g_ptr_array_add(texts, NULL);
    return (GStrv)g_ptr_array_free(texts, FALSE);
}

void tm_manifest_restore(TmManifest *manifest, const char *text)
{
    g_auto(GStrv) fields = g_strsplit(text, "/", FIELDS + 1);
    if (g_strv_length(fields) != FIELDS + 1 || (*fields[FIELDS] && !tm_path_stays_inside(fields[FIELDS])))
        return;
    Known known;
    for (size_t i = 0; i < FIELDS; i++)
        known.fields[i] = g_ascii_strtoull(fields[i], NULL, 10);
    TM_HOLDING(&manifest->lock);
    enter(manifest, fields[FIELDS], known);
}
