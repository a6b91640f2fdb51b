/* The old journal is translated line by line, in memory. An ordinary resume plays that, and the tree is then
 * restated and recorded anew. */
#include "publish/migrate/migrate.h"

#include "output/folder/survey.h"
#include "publish/migrate/exchange.h"
#include "publish/migrate/restate.h"
#include "publish/start.h"
#include "source/discover.h"
#include "vfs/durable/install.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

enum { BASE_STAMP = 2, BASE_OUTPUT_STAMP = 6, FIELDS_FROM_BLOB = 4 };

/* From this version on, the records mean what they do today. */
enum { SAME_RECORDS = 6 };

typedef struct {
    uint64_t version; /* 0: it is not an old one */
    uint64_t stamp;   /* the output's */
    uint64_t stamp_v1;
    GString *lines;
    GHashTable *claims;
    GHashTable *covered;
    GHashTable *blobs; /* of version 1, by their names */
} Old;

static void old_clear(Old *old)
{
    g_string_free(old->lines, TRUE);
    g_hash_table_unref(old->claims);
    g_hash_table_unref(old->covered);
    g_hash_table_unref(old->blobs);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Old, old_clear)

static GHashTable *new_set(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

static Old old_new(uint64_t stamp, uint64_t stamp_v1)
{
    return (Old){0, stamp, stamp_v1, g_string_new(NULL), new_set(), new_set(), new_set()};
}

/* Version 1 overlooked *.sft and subfolders. */
static bool stamp_as_v1(const TmOutput *output, uint64_t *stamp, GError **error)
{
    g_autoptr(GPtrArray) paths = output->is_folder ? tm_folder_checkpoint_files(output->path, error) : NULL;
    g_autoptr(GHashTable) overlooked = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; paths && i < paths->len; i++)
        if (strchr(paths->pdata[i], '/') || g_str_has_suffix(paths->pdata[i], ".sft"))
            g_hash_table_add(overlooked, paths->pdata[i]);
    return output->is_folder ? paths && tm_folder_stamp(output->path, overlooked, stamp, error)
                             : tm_output_stamp(output, stamp, error);
}

static void add_field(Old *old, GString *line, GStrv fields, guint i)
{
    const char *field = fields[i];
    bool state = g_str_equal(fields[0], "put") || g_str_equal(fields[0], "move");
    bool path =
        (i == 1 && (state || g_str_equal(fields[0], "remove"))) || (i == 2 && g_str_equal(fields[0], "move"));
    bool stamp = g_str_equal(fields[0], "base")
                     ? (i == BASE_STAMP && g_str_equal(fields[1], "2")) || i == BASE_OUTPUT_STAMP
                     : i == 1 && g_str_equal(fields[0], "publish");
    guint left = g_strv_length(fields + i);
    if (old->version == 1 && state && *field == ':' &&
        (left == FIELDS_FROM_BLOB || left == FIELDS_FROM_BLOB - 1))
        g_hash_table_add(old->blobs, g_strdup(field + 1));
    /* Before version 3 the name was the user's. Its other spelling keeps the names of the tensors below it.
     */
    bool live = old->version < 3 && path &&
                (g_str_equal(field, TM_LIVE_NAME) || g_str_has_prefix(field, TM_LIVE_NAME "/"));
    g_autofree char *spelt = g_strconcat(live ? "%2E" : "", field + live, NULL);
    if (old->version == 1 && stamp && g_ascii_strtoull(field, NULL, 10) == old->stamp_v1)
        tm_line_numbers(line, &old->stamp, 1);
    else
        tm_line_text(line, spelt);
}

static bool translate_line(GStrv fields, void *data, G_GNUC_UNUSED GError **error)
{
    Old *old = data;
    g_autoptr(GString) line = g_string_new(fields[0]);
    if (!old->version) {
        if (!g_str_equal(fields[0], TM_WORK_MAGIC) || !fields[1] ||
            !g_ascii_string_to_unsigned(fields[1], 10, 1, TM_WORK_VERSION - 1, &old->version, NULL))
            return false;
        tm_line_numbers(line, &(uint64_t){TM_WORK_VERSION}, 1);
    } else if (g_str_equal(fields[0], "claim") && fields[1]) {
        g_hash_table_add(old->claims, g_strdup(fields[1]));
        return true;
    } else if (g_str_equal(fields[0], "cover") && g_strv_length(fields) == 3) {
        if (g_str_equal(fields[2], "0"))
            g_hash_table_remove(old->covered, fields[1]);
        else
            g_hash_table_add(old->covered, g_strdup(fields[1]));
        /* It is a change, though there may be no other record of it. */
        g_string_assign(line, "synced");
    } else {
        for (guint i = 1; fields[i]; i++)
            add_field(old, line, fields, i);
    }
    /* It has no sample, and no selection. */
    if (old->version == 1 && g_str_equal(fields[0], "base"))
        g_string_append(line, " 0 0");
    g_string_append(old->lines, tm_line_end(line)->str);
    return true;
}

/* Gives a journal in memory, with its survey. Leaves that closed unless the file is an old one. */
static bool translate(const TmStage *stage, const char *name, Old *old, TmJournal *new, TmSurvey *survey,
                      GError **error)
{
    g_autofree char *path = tm_workdir_path(stage->work, name);
    g_auto(TmJournal) journal = {.fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC)};
    if (journal.fd < 0)
        return errno == ENOENT || tm_fail_errno(error, "cannot open %s", path);
    bool damaged = false;
    g_autoptr(GError) problem = NULL;
    if (!tm_journal_read(&journal, translate_line, old, &damaged, &problem) || !old->version)
        return !problem || tm_fail(error, problem->code, "%s", problem->message);
    *new = (TmJournal){.fd = memfd_create("journal", MFD_CLOEXEC)};
    if (new->fd < 0)
        return tm_fail_errno(error, "cannot translate %s", path);
    if (!tm_journal_append(new, old->lines, error))
        return false;
    /* The resume will say what is wrong with it. */
    (void)tm_survey(new, survey, NULL);
    survey->damaged = damaged;
    return true;
}

/* Version 1 has no checksums, and its staged files count as they are, but for an output that is safer. */
static bool vouch(const TmStage *stage, const char *name, GString *lines, GError **error)
{
    g_autofree char *path = g_build_filename(stage->blobs.folder, name, NULL);
    g_autoptr(TmFile) file = g_file_test(path, G_FILE_TEST_EXISTS) ? tm_file_open(path, error) : NULL;
    TmBlob blob = {.file = file, .size = file ? tm_file_size(file) : 0, .state = TM_BLOB_WHOLE};
    if (!file)
        return !*error;
    if (!tm_sum_range(tm_file_descriptor(file), 0, blob.size, &blob.sum))
        return tm_fail_errno(error, "cannot read %s", path);
    tm_record_blob(lines, &blob);
    return true;
}

/* Adds what the old version did not record. */
static bool complete(const TmSession *session, const Old *old, const TmSurvey *survey, GError **error)
{
    g_autoptr(GString) lines = g_string_new(NULL);
    g_autoptr(GList) blobs = survey->concluded ? NULL : g_hash_table_get_keys(old->blobs);
    for (const GList *name = blobs; name; name = name->next)
        if (!vouch(session->stage, name->data, lines, error))
            return false;
    g_autoptr(TmManifest) manifest = tm_manifest_new(session->output->path);
    if (!tm_migrate_claims(manifest, session->output->path, old->claims, error))
        return false;
    g_auto(GStrv) files = tm_manifest_list(manifest);
    if (old->version < SAME_RECORDS)
        tm_record(lines, "manifest", files);
    g_string_append(lines, survey->damaged ? "damaged" : "");
    return tm_journal_append(&session->stage->journal, lines, error);
}

bool tm_migrate(TmSession *session, GError **error)
{
    TmStage *stage = session->stage;
    TmOutput *output = session->output;
    uint64_t stamp = 0;
    uint64_t stamp_v1 = 0;
    if (!tm_stage_exists(stage->work))
        return true;
    if (!tm_output_stamp(output, &stamp, error) || !stamp_as_v1(output, &stamp_v1, error))
        return false;
    g_auto(Old) next = old_new(stamp, stamp_v1);
    g_auto(Old) old = old_new(stamp, stamp_v1);
    g_auto(TmJournal) unused = {.fd = -1};
    g_auto(TmSurvey) survey = {.stamp = stamp};
    if (!translate(stage, TM_NEXT_JOURNAL, &next, &unused, &survey, error) ||
        (survey.published && survey.base.stamp == stamp && !tm_next_promote(stage, error)) ||
        !translate(stage, TM_JOURNAL, &old, &stage->journal, &survey, error))
        return false;
    if (!old.version)
        return true;
    if (!complete(session, &old, &survey, error) || !tm_start(session, error))
        return false;
    /* Version 1 has no claims, but its stamps have shown that the output is as it left it. */
    return session->fresh ||
           ((old.version > 1 || tm_output_claim(output, !output->in_place, error)) &&
            (old.version >= SAME_RECORDS || tm_restate(session->vfs, old.version, old.covered, error)) &&
            tm_vfs_record_anew(session->vfs, error));
}
