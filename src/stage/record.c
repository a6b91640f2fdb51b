#include "stage/record.h"

#include "stage/blob.h"

#include <fcntl.h>
#include <unistd.h>

enum { TREE_BATCH = 256 * 1024 };

const char *tm_record_origin_name(const TmVfs *vfs, const TmTensor *origin)
{
    if (!origin || !vfs->stored_as)
        return origin ? origin->name : NULL;
    if (!origin->dtype)
        return vfs->metadata_stored ? origin->name : NULL;
    return vfs->stored_as[tm_checkpoint_index(vfs->source, origin)];
}

/* "-" for nothing, or else a colon and the text, which may be empty. */
static void add_optional(GString *line, const char *text)
{
    g_autofree char *field = text ? g_strconcat(":", text, NULL) : g_strdup("-");
    tm_line_text(line, field);
}

static GString *state_line(const TmVfs *vfs, const char *from, const char *path, TmAttrs attrs,
                           TmContent content)
{
    GString *line = g_string_new(from ? "move" : "put");
    if (from)
        tm_line_text(line, from);
    tm_line_text(line, path);
    tm_line_number(line, attrs.mode);
    tm_line_number(line, attrs.uid);
    tm_line_number(line, attrs.gid);
    const struct timespec times[] = {attrs.atime, attrs.mtime, attrs.ctime};
    for (size_t i = 0; i < G_N_ELEMENTS(times); i++) {
        tm_line_number(line, (uint64_t)times[i].tv_sec);
        tm_line_number(line, (uint64_t)times[i].tv_nsec);
    }
    add_optional(line, tm_record_origin_name(vfs, content.origin));
    add_optional(line, content.blob ? tm_blob_file_name(content.blob) : NULL);
    add_optional(line, content.spare ? tm_blob_file_name(content.spare) : NULL);
    add_optional(line, content.replaces ? content.replaces->name : NULL);
    tm_line_number(line, content.blob && content.blob->damaged);
    tm_line_end(line);
    return line;
}

bool tm_record_state(TmVfs *vfs, const char *from, const char *path, TmAttrs attrs, TmContent content,
                     GError **error)
{
    g_autoptr(GString) line = state_line(vfs, from, path, attrs, content);
    return tm_journal_append(&vfs->journal, line, error);
}

bool tm_record_node(TmVfs *vfs, const TmNode *node, TmAttrs attrs, TmContent content, GError **error)
{
    g_autofree char *path = tm_node_path(node, NULL);
    return !tm_node_linked(node) || tm_record_state(vfs, NULL, path, attrs, content, error);
}

static bool append(TmJournal *journal, GString *line, GError **error)
{
    tm_line_end(line);
    bool ok = tm_journal_append(journal, line, error);
    g_string_free(line, TRUE);
    return ok;
}

bool tm_record_remove(TmVfs *vfs, const char *path, GError **error)
{
    GString *line = g_string_new("remove");
    tm_line_text(line, path);
    return append(&vfs->journal, line, error);
}

char *tm_boot_id(void)
{
    char *id = NULL;
    return g_file_get_contents("/proc/sys/kernel/random/boot_id", &id, NULL, NULL) ? g_strstrip(id)
                                                                                   : g_strdup("");
}

bool tm_record_publish(TmJournal *journal, uint64_t stamp, bool synced, GError **error)
{
    g_autofree char *boot = synced ? NULL : tm_boot_id();
    GString *line = g_string_new("publish");
    tm_line_number(line, stamp);
    add_optional(line, boot);
    return append(journal, line, error);
}

bool tm_record_synced(TmVfs *vfs, GError **error)
{
    return append(&vfs->journal, g_string_new("synced"), error);
}

bool tm_record_begin(const TmVfs *vfs, const TmBase *base, TmJournal *journal, GError **error)
{
    g_autofree char *path = tm_workdir_path(tm_output_workdir(vfs->output), TM_JOURNAL_NEXT);
    *journal = (TmJournal){.fd = tm_create(path, 0600, error)};
    if (journal->fd < 0)
        return false;
    GString *line = g_string_new(TM_WORK_MAGIC);
    tm_line_number(line, TM_WORK_VERSION);
    if (!append(journal, line, error))
        return false;
    line = g_string_new("base");
    const uint64_t fields[] = {base->kind, base->stamp,   base->command,
                               base->tree, base->existed, base->output_stamp};
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++)
        tm_line_number(line, fields[i]);
    return append(journal, line, error);
}

bool tm_record_tree(const TmVfs *vfs, TmJournal *journal, GError **error)
{
    g_autoptr(GString) batch = g_string_new("clear");
    tm_line_end(batch);
    for (const TmNode *node = tm_node_get(vfs, TM_ROOT); node; node = tm_node_next(node)) {
        g_autofree char *path = tm_node_path(node, NULL);
        g_autoptr(GString) line =
            state_line(vfs, NULL, path, tm_node_attrs(vfs, node), tm_node_content(node));
        if (g_string_append(batch, line->str)->len < TREE_BATCH)
            continue;
        if (!tm_journal_append(journal, batch, error))
            return false;
        g_string_truncate(batch, 0);
    }
    return tm_journal_append(journal, batch, error);
}

bool tm_record_promote(const TmVfs *vfs, GError **error)
{
    g_autofree char *next = tm_workdir_path(tm_output_workdir(vfs->output), TM_JOURNAL_NEXT);
    g_autofree char *current = tm_workdir_path(tm_output_workdir(vfs->output), TM_JOURNAL);
    return tm_rename(next, current, error) && tm_sync_folder(tm_output_workdir(vfs->output)->path, error);
}

bool tm_record_sync(TmVfs *vfs, GError **error)
{
    /* A publish may switch journals while the lock is released. */
    int fd = fcntl(vfs->journal.fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return tm_fail_errno(error, "cannot sync the journal");
    tm_unlock(vfs);
    bool ok = tm_sync_and_close(&fd, "the journal", error);
    tm_lock(vfs);
    return ok;
}
