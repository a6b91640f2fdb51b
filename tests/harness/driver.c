/* Drives a session without FUSE: driver OUTPUT MAX_SHARD_SIZE OPTIONS [SOURCE...]
 *
 * OPTIONS may hold --tree, --raw, --reflink, --dequantize, --cast=, --exclude= and --rename=, and once each
 * --metadata= and --companion=.
 *
 * Reads a command a line, with base64 for data, and answers "ERRNO RESULT". The first answer is
 * for the start. tests/mount/driver.py is the other end. */
#include "publish/session.h"

#include "source/computed/computing.h"
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    TmSession *session;
    TmVfs *vfs;
    GPtrArray *handles;
    GArray *looked_up; /* forgotten after each command */
    GString *result;
} Driver;

typedef struct {
    TmIno parent;
    const char *name;
    struct stat st;
} Place;

static uint64_t number(const char *text)
{
    return g_ascii_strtoull(text, NULL, 10);
}

static int remember(Driver *driver, int failure, const struct stat *st)
{
    if (!failure)
        g_array_append_vals(driver->looked_up, &(TmIno){st->st_ino}, 1);
    return failure;
}

static int find_parent(Driver *driver, char *path, Place *place)
{
    place->parent = TM_ROOT;
    for (char *slash; (slash = strchr(path, '/')); path = slash + 1) {
        *slash = '\0';
        int failure =
            remember(driver, tm_vfs_lookup(driver->vfs, place->parent, path, &place->st), &place->st);
        if (failure)
            return failure;
        place->parent = place->st.st_ino;
    }
    place->name = path;
    return 0;
}

static int find(Driver *driver, Place *place)
{
    if (strcmp(place->name, ".") == 0)
        return tm_vfs_getattr(driver->vfs, place->parent, &place->st);
    return remember(driver, tm_vfs_lookup(driver->vfs, place->parent, place->name, &place->st), &place->st);
}

static int make(Driver *driver, Place *place, mode_t mode)
{
    return remember(driver, tm_vfs_make(driver->vfs, place->parent, place->name, mode, 0, 0, &place->st),
                    &place->st);
}

static int open_place(Driver *driver, Place *place, int flags)
{
    int failure = find(driver, place);
    if (failure == ENOENT && (flags & O_CREAT))
        failure = make(driver, place, S_IFREG | 0644);
    TmOpened opened;
    if (failure || (failure = tm_vfs_open(driver->vfs, place->st.st_ino, flags, 1, &opened)))
        return failure;
    g_string_printf(driver->result, "%u", driver->handles->len);
    g_ptr_array_add(driver->handles, opened.handle);
    return 0;
}

static int on_path(Driver *driver, char **words)
{
    Place place = {0};
    Place to = {0};
    int failure = find_parent(driver, words[1], &place);
    if (failure)
        return failure;
    if (g_str_equal(words[0], "open"))
        return open_place(driver, &place, (int)number(words[2]));
    if (g_str_equal(words[0], "mkdir"))
        return make(driver, &place, S_IFDIR | 0755);
    if (g_str_equal(words[0], "unlink") || g_str_equal(words[0], "rmdir"))
        return tm_vfs_remove(driver->vfs, place.parent, place.name, words[0][0] == 'r');
    if (g_str_equal(words[0], "rename")) {
        failure = find_parent(driver, words[2], &to);
        return failure ? failure
                       : tm_vfs_rename(driver->vfs, place.parent, place.name, to.parent, to.name, true);
    }
    g_assert(g_str_equal(words[0], "truncate"));
    failure = find(driver, &place);
    to.st.st_size = (off_t)number(words[2]);
    return failure ? failure : tm_vfs_setattr(driver->vfs, place.st.st_ino, NULL, TM_SET_SIZE, &to.st);
}

static bool add_name(const char *name, const struct stat *st, uint64_t next, void *result)
{
    if (next > 2)
        g_string_append_printf(result, "%s%s ", name, S_ISDIR(st->st_mode) ? "/" : "");
    return true;
}

static int read_handle(Driver *driver, TmHandle *handle, size_t size, uint64_t offset)
{
    g_auto(TmSlice) slice = {0};
    int failure = tm_vfs_read(driver->vfs, handle, size, offset, &slice);
    g_autoptr(GString) data = g_string_new(NULL);
    for (int i = 0; !failure && i < slice.count; i++)
        g_string_append_len(data, slice.pieces[i].iov_base, (gssize)slice.pieces[i].iov_len);
    g_autofree char *text = g_base64_encode((const guchar *)data->str, data->len);
    g_string_assign(driver->result, text);
    return failure;
}

static int on_handle(Driver *driver, char **words)
{
    TmHandle *handle = driver->handles->pdata[number(words[1])];
    if (g_str_equal(words[0], "pread"))
        return read_handle(driver, handle, number(words[2]), number(words[3]));
    if (g_str_equal(words[0], "list"))
        return tm_vfs_list(driver->vfs, handle, 0, false, add_name, driver->result);
    if (g_str_equal(words[0], "fsync"))
        return tm_vfs_fsync(driver->vfs, handle);
    if (g_str_equal(words[0], "pwrite")) {
        gsize size = 0;
        g_autofree guchar *data = g_base64_decode(words[2], &size);
        return tm_vfs_write(driver->vfs, handle, data, size, number(words[3]), false);
    }
    int failure = tm_vfs_flush(driver->vfs, handle, 1);
    tm_vfs_release(driver->vfs, handle);
    return failure;
}

static int publish(Driver *driver, bool finish)
{
    g_auto(TmReport) report = {0};
    g_autoptr(GError) error = NULL;
    g_auto(TmPublish) job = {finish ? TM_PUBLISH_UNMOUNT : TM_PUBLISH_COMMIT,
                             .report = finish ? NULL : &report};
    if (tm_publish(driver->session, &job, &error) &&
        (!finish || tm_session_finish(driver->session, TM_PUBLISH_UNMOUNT, NULL, &report, &error))) {
        g_string_assign(driver->result, report.left_out->len ? "3" : "0");
        return 0;
    }
    g_string_assign(driver->result, error->message);
    return error->code;
}

static int run(Driver *driver, char **words)
{
    static const char *const with_handle[] = {"pread", "pwrite", "list", "fsync", "close", NULL};
    if (!words[1])
        return publish(driver, g_str_equal(words[0], "finish"));
    return g_strv_contains(with_handle, words[0]) ? on_handle(driver, words) : on_path(driver, words);
}

static void answer(int failure, const char *result)
{
    if (printf("%d %s\n", failure, result) < 0 || fflush(stdout) != 0)
        abort();
}

static TmConfig configure(char **argv, char **options)
{
    TmConfig config = {
        .output = argv[1],
        .layout = {number(argv[2]), strstr(argv[3], "--reflink")},
        .sources = argv + 4,
        .opening.dequantize = strstr(argv[3], "--dequantize"),
        .tree = strstr(argv[3], "--tree"),
        .style.raw = strstr(argv[3], "--raw"),
    };
    static TmCasts *casts;
    static TmSelection *selection;
    static TmComputing *computing;
    static char *metadata[2];
    static char *companions[2];
    for (char **option = options; *option; option++) {
        char *value = strchr(*option, '=');
        if (g_str_has_prefix(*option, "--cast="))
            g_assert_true(tm_casts_add(&casts, value + 1, NULL));
        else if (g_str_has_prefix(*option, "--metadata="))
            (config.opening.metadata = metadata)[0] = value + 1;
        else if (g_str_has_prefix(*option, "--unwrap="))
            config.opening.unwrap = value + 1;
        else if (g_str_has_prefix(*option, "--lora="))
            g_assert_true(tm_computing_add(&computing, TM_GIVEN_ADAPTER, value + 1, NULL));
        else if (g_str_has_prefix(*option, "--merge="))
            g_assert_true(tm_computing_add(&computing, TM_GIVEN_METHOD, value + 1, NULL));
        else if (g_str_has_prefix(*option, "--base="))
            g_assert_true(tm_computing_add(&computing, TM_GIVEN_BASE, value + 1, NULL));
        else if (g_str_has_prefix(*option, "--companion="))
            (config.layout.companions = companions)[0] = value + 1;
        else if (value)
            g_assert_true(tm_selection_add(&selection,
                                           g_str_has_prefix(*option, "--exclude=") ? TM_EXCLUDE : TM_RENAME,
                                           value + 1, NULL));
    }
    config.casts = casts;
    config.opening.computing = computing;
    config.selection = selection;
    return config;
}

int main(int argc, char **argv)
{
    g_assert(argc >= 4);
    g_auto(GStrv) options = g_strsplit(argv[3], " ", 0);
    TmConfig config = configure(argv, options);
    g_autoptr(GError) error = NULL;
    g_autoptr(TmSession) session = tm_session_new(&config, NULL, NULL, &error);
    TmVfs *vfs = session ? session->vfs : NULL;
    answer(error ? error->code : 0, error ? error->message : "");

    g_autoptr(GPtrArray) handles = g_ptr_array_new();
    g_autoptr(GArray) looked_up = g_array_new(FALSE, FALSE, sizeof(TmIno));
    g_autoptr(GString) result = g_string_new(NULL);
    Driver driver = {session, vfs, handles, looked_up, result};
    g_autofree char *line = NULL;
    for (size_t room = 0; vfs && getline(&line, &room, stdin) > 0; g_string_truncate(result, 0)) {
        int failure = ESTALE;
        /* As the kernel does. */
        for (int attempt = 0; attempt < 2 && failure == ESTALE; attempt++) {
            g_auto(GStrv) words = g_strsplit(g_strchomp(line), " ", 0);
            failure = run(&driver, words);
        }
        for (guint i = 0; i < looked_up->len; i++)
            tm_vfs_forget(driver.vfs, g_array_index(looked_up, TmIno, i), 1);
        g_array_set_size(looked_up, 0);
        answer(failure, result->str);
    }
    return 0;
}
