/* A mark is a file's sample mixed with its stamp or its inode number; or its identity, which saves reading;
 * or its size mixed with its inode number, which counts only while it cannot be read. A stamp alone is no
 * claim, but tells how the file was when we saw it. Nor is a sample that is mixed with a label. */
#include "output/claims.h"

#include "source/table.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/vfs.h>

enum { EXPECTED_MARKS = 3 };

struct TmClaims {
    const char *output;
    GHashTable *marks; /* name -> an array of uint64_t, the newest last */
};

TmClaims *tm_claims_new(const char *output)
{
    TmClaims *claims = g_new(TmClaims, 1);
    *claims = (TmClaims){
        output, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref)};
    return claims;
}

void tm_claims_free(TmClaims *claims)
{
    g_hash_table_unref(claims->marks);
    g_free(claims);
}

static void add(TmClaims *claims, const char *name, uint64_t mark)
{
    if (!g_hash_table_contains(claims->marks, name))
        g_hash_table_insert(claims->marks, g_strdup(name), g_array_new(FALSE, FALSE, sizeof mark));
    g_array_append_val(g_hash_table_lookup(claims->marks, name), mark);
}

static bool has(const TmClaims *claims, const char *name, uint64_t mark)
{
    const GArray *marks = g_hash_table_lookup(claims->marks, name);
    for (guint i = 0; marks && i < marks->len; i++)
        if (g_array_index(marks, uint64_t, i) == mark)
            return true;
    return false;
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

bool tm_claims_take(TmClaims *claims, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(claims->output, name, NULL);
    struct stat st;
    uint64_t sample = 0;
    if (stat(path, &st) != 0)
        return errno == ENOENT || errno == ENOTDIR || tm_fail_errno(error, "%s", path);
    if (!S_ISREG(st.st_mode))
        return true;
    if (!sample_path(path, &sample, error))
        return false;
    add(claims, name, tm_identity(&st));
    add(claims, name, tm_mix(sample, tm_stamp(&st)));
    return true;
}

void tm_claims_see(TmClaims *claims, const char *name, uint64_t stamp)
{
    add(claims, name, stamp);
}

bool tm_claims_as_seen(const TmClaims *claims, const char *name)
{
    g_autofree char *path = g_build_filename(claims->output, name, NULL);
    struct stat st;
    return stat(path, &st) == 0 && has(claims, name, tm_stamp(&st));
}

/* A cloud drive gives a file a new number and a new time when it has uploaded it. */
static uint64_t lasting_number(const char *path, const struct stat *st)
{
    struct statfs fs;
    return statfs(path, &fs) == 0 && fs.f_type == FUSE_SUPER_MAGIC ? 0 : st->st_ino;
}

/* No inode has such a number. */
static uint64_t label_mark(uint64_t sample, TmLabel label)
{
    return tm_mix(sample, UINT64_MAX - label);
}

/* Either outlasts a touch, or a filesystem that renumbers. A file that is put in its place has neither. */
bool tm_claims_expect(TmClaims *claims, const char *name, const char *path, TmLabel label, GError **error)
{
    struct stat st;
    uint64_t sample = 0;
    if (stat(path, &st) != 0)
        return tm_fail_errno(error, "%s", path);
    if (!sample_path(path, &sample, error))
        return false;
    add(claims, name, tm_mix(sample, tm_stamp(&st)));
    add(claims, name, tm_mix(sample, lasting_number(path, &st)));
    add(claims, name, label_mark(sample, label));
    return true;
}

bool tm_claims_share(TmClaims *claims, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(claims->output, name, NULL);
    uint64_t sample = 0;
    if (!sample_path(path, &sample, error))
        return false;
    add(claims, name, label_mark(sample, TM_LABEL_SHARED));
    return tm_claims_take(claims, name, error);
}

/* A file that cannot be read must do without, as in tm_claims_owner. */
TmLabel tm_claims_label(const TmClaims *claims, const char *name)
{
    g_autofree char *path = g_build_filename(claims->output, name, NULL);
    uint64_t sample = 0;
    TmLabel label = sample_path(path, &sample, NULL) ? TM_LABEL_SHARED : TM_LABEL_MOUNT;
    while (label != TM_LABEL_MOUNT && !has(claims, name, label_mark(sample, label)))
        label--;
    return label;
}

void tm_claims_arrived(TmClaims *claims, const char *name)
{
    GArray *marks = g_hash_table_lookup(claims->marks, name);
    g_array_remove_range(marks, 0, marks->len - MIN(marks->len, EXPECTED_MARKS));
    g_autofree char *path = g_build_filename(claims->output, name, NULL);
    struct stat st;
    /* Reading it so soon after its folder was renamed upsets the cache of an rclone mount. */
    if (stat(path, &st) != 0)
        return;
    add(claims, name, tm_identity(&st));
    add(claims, name, tm_mix((uint64_t)st.st_size, st.st_ino));
}

GList *tm_claims_names(const TmClaims *claims)
{
    return g_hash_table_get_keys(claims->marks);
}

bool tm_claims_owner(const TmClaims *claims, const char *name, TmOwner *owner, GError **error)
{
    g_autofree char *path = g_build_filename(claims->output, name, NULL);
    struct stat st;
    *owner = TM_OWNER_NOBODY;
    if (stat(path, &st) != 0)
        return errno == ENOENT || tm_fail_errno(error, "%s", path);
    bool ours = has(claims, name, tm_identity(&st));
    if (!ours && S_ISREG(st.st_mode) && g_hash_table_contains(claims->marks, name)) {
        uint64_t sample = 0;
        /* rclone cannot open a file in a renamed folder until it is uploaded. Its number and size must do. */
        bool as_arrived = has(claims, name, tm_mix((uint64_t)st.st_size, st.st_ino));
        bool read = sample_path(path, &sample, as_arrived ? NULL : error);
        if (!read && !as_arrived)
            return false;
        ours = !read || has(claims, name, tm_mix(sample, lasting_number(path, &st))) ||
               has(claims, name, tm_mix(sample, tm_stamp(&st)));
    }
    *owner = ours ? TM_OWNER_US : TM_OWNER_OTHER;
    return true;
}

bool tm_claims_check(const TmClaims *claims, const char *name, GError **error)
{
    TmOwner owner = TM_OWNER_NOBODY;
    g_autofree char *path = g_build_filename(claims->output, name, NULL);
    return tm_claims_owner(claims, name, &owner, error) &&
           (owner != TM_OWNER_OTHER || tm_fail(error, EEXIST, TM_NOT_OURS, path));
}

GStrv tm_claims_list(const TmClaims *claims)
{
    GPtrArray *texts = g_ptr_array_new();
    GHashTableIter iter;
    gpointer name = NULL;
    gpointer marks = NULL;
    for (g_hash_table_iter_init(&iter, claims->marks); g_hash_table_iter_next(&iter, &name, &marks);)
        for (guint i = 0; i < ((GArray *)marks)->len; i++)
            g_ptr_array_add(
                texts,
                g_strdup_printf("%" PRIu64 "/%s", g_array_index((GArray *)marks, uint64_t, i), (char *)name));
    g_ptr_array_add(texts, NULL);
    return (GStrv)g_ptr_array_free(texts, FALSE);
}

void tm_claims_restore(TmClaims *claims, const char *text)
{
    char *end = NULL;
    uint64_t mark = g_ascii_strtoull(text, &end, 10);
    if (*end == '/' && !has(claims, end + 1, mark))
        add(claims, end + 1, mark);
}
