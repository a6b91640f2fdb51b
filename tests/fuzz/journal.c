/* Whatever a journal says, replaying it leaves a sound tree. Each line of the input gets a true
 * checksum, unless it starts with '!'. */
#include "fuzz.h"
#include "publish/session.h"
#include "vfs/durable/replay.h"

#include <sys/mman.h>

static int memory_file(const void *data, size_t size)
{
    int fd = memfd_create("fuzz", 0);
    g_assert(fd >= 0 && tm_write(fd, data, size));
    return fd;
}

static char *source_path(void)
{
    static const char header[] =
        "{\"__metadata__\":{\"k\":\"v\"},\"a\":[\"U8\",[1],[0,1]],\"d/b\":[\"BF16\",[1],[1,3]]}";
    uint64_t length = sizeof header - 1;
    g_autoptr(GString) file = g_string_new_len((const char *)&length, sizeof length);
    g_string_append(g_string_append(file, header), "xyz");
    return g_strdup_printf("/proc/self/fd/%d", memory_file(file->str, file->len));
}

static int journal_from(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    g_auto(GStrv) lines = g_strsplit(text ? text : "", "\n", 0);
    g_autoptr(GString) all = g_string_new(NULL);
    for (char **each = lines; *each; each++) {
        g_autoptr(GString) line = g_string_new(*each);
        if (**each != '!' && **each)
            tm_line_end(line);
        g_string_append(all, line->str);
    }
    return memory_file(all->str, all->len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char *sources[2];
    if (!sources[0])
        sources[0] = source_path();
    const TmConfig config = {.sources = sources};
    TmSession *session = tm_session_new(&config, NULL, NULL, NULL);
    g_assert(session);
    TmVfs *vfs = session->vfs;
    TmBlobs staged = tm_blobs_at(g_strdup("/nonexistent"));

    g_auto(TmJournal) journal = {.fd = journal_from(data, size)};
    g_autoptr(GHashTable) blobs = g_hash_table_new(g_str_hash, g_str_equal);
    g_auto(TmSurvey) survey = {.stamp = 1};
    if (tm_survey(&journal, &survey, NULL) && tm_replay(vfs, &journal, &staged, blobs, NULL)) {
        for (TmNode *node = tm_node_next(vfs->tree, vfs->tree->root); node;
             node = tm_node_next(vfs->tree, node)) {
            struct stat st;
            tm_node_stat(vfs->tree, node, &st);
            TmContent content = tm_node_content(node);
            g_assert(tm_node_child(vfs->tree, node->parent, node->name) == node &&
                     S_ISDIR(st.st_mode) == node->folder);
            g_assert(node->folder == (!content.blob && !content.origin.kind));
            g_assert(!content.blob || g_str_has_prefix(tm_file_path(content.blob->file), "/nonexistent/"));
        }
    }
    g_autoptr(GList) named = g_hash_table_get_values(blobs);
    for (GList *blob = named; blob; blob = blob->next)
        tm_blob_unref(blob->data);
    tm_session_free(session);
    tm_blobs_clear(&staged);
    return 0;
}
