#include "control/mounts.h"

#include "io/io.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <unistd.h>

char *tm_mount_path(const char *given, GError **error)
{
    char *real = realpath(given, NULL);
    return real ? real : tm_absolute(given, error);
}

/* Gives the last mount at `path`, or else the one with this id, if it is ours. */
static bool search(const char *path, uint64_t id, TmMountInfo *info, GError **error)
{
    enum { ID = 0, PARENT = 1, DEVICE = 2, MOUNT_POINT = 4, REST = 5 };
    g_autofree char *table = NULL;
    if (!g_file_get_contents("/proc/self/mountinfo", &table, NULL, NULL))
        return tm_fail(error, EIO, "cannot read /proc/self/mountinfo; is /proc mounted?");
    bool ours = false;
    /* A mount that was moved onto another can be listed before it. */
    g_autoptr(GHashTable) covered = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_auto(GStrv) lines = g_strsplit(table, "\n", 0);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, " ", REST + 1);
        if (g_strv_length(fields) != REST + 1)
            continue;
        g_autofree char *point = g_strcompress(fields[MOUNT_POINT]);
        if (path ? strcmp(point, path) != 0 : g_ascii_strtoull(fields[ID], NULL, 10) != id)
            continue;
        g_hash_table_add(covered, g_strdup(fields[PARENT]));
        if (path && g_hash_table_contains(covered, fields[ID]))
            continue;
        const char *options = strrchr(*line, ' ') + 1;
        const char *owner = strstr(options, "user_id=");
        ours = owner && strstr(fields[REST], " - fuse." TM_SUBTYPE " ");
        if (ours) {
            info->id = g_ascii_strtoull(fields[ID], NULL, 10);
            g_strlcpy(info->device, fields[DEVICE], sizeof info->device);
            info->owner = (uid_t)g_ascii_strtoull(owner + strlen("user_id="), NULL, 10);
            info->writable = g_str_has_prefix(options, "rw");
        }
    }
    return ours || tm_fail(error, ENOENT, "%s is not a tensormount mount point", path ? path : "it");
}

bool tm_mount_find(const char *path, TmMountInfo *info, GError **error)
{
    return search(path, 0, info, error);
}

bool tm_mount_exists(const TmMountInfo *info)
{
    TmMountInfo found;
    return search(NULL, info->id, &found, NULL) && strcmp(found.device, info->device) == 0;
}

bool tm_mount_is_on_top(const char *path, const TmMountInfo *info)
{
    TmMountInfo found;
    return search(path, 0, &found, NULL) && found.id == info->id && strcmp(found.device, info->device) == 0;
}

bool tm_mount_is_dead(const char *path)
{
    /* stat could be answered from the kernel's cache. */
    struct statvfs st;
    return statvfs(path, &st) != 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

bool tm_mount_change(const char *path, bool read_only, bool no_exec, GError **error)
{
    unsigned long flags = MS_REMOUNT | MS_BIND | MS_NOSUID | MS_NODEV | MS_NOATIME |
                          (read_only ? MS_RDONLY : 0) | (no_exec ? MS_NOEXEC : 0);
    return mount(NULL, path, NULL, flags, NULL) == 0 || tm_fail_errno(error, "cannot remount %s", path);
}

bool tm_mount_detach(const char *path, bool lazy, GError **error)
{
    if (umount2(path, UMOUNT_NOFOLLOW | (lazy ? MNT_DETACH : 0)) == 0)
        return true;
    if (errno != EPERM)
        return tm_fail_errno(error, "cannot unmount %s", path);

    const char *argv[] = {"fusermount3", lazy ? "-uz" : "-u", "--", path, NULL};
    g_autofree char *said = NULL;
    g_autoptr(GError) failure = NULL;
    int status = 0;
    if (!g_spawn_sync("/", (char **)argv, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL, &said, &status,
                      &failure))
        return tm_fail(error, ENOENT, "cannot unmount %s: %s; install the package fuse3", path,
                       failure->message);
    const char *remedy =
        strstr(said, "open /etc/mtab") ? " (as root, run 'ln -s /proc/self/mounts /etc/mtab')" : "";
    return status == 0 ||
           tm_fail(error, strstr(said, g_strerror(EBUSY)) ? EBUSY : EPERM, "%s%s", g_strstrip(said), remedy);
}

#define WITHOUT_FUSE \
    ". The commands ls, cat, extract, pack, check and diff need no FUSE, nor do Python's open and edit"
#define DOCKER \
    "In Docker, run the container with '--device /dev/fuse --cap-add SYS_ADMIN --security-opt " \
    "apparmor=unconfined'"

void tm_mount_explain_failure(const char *path, GError **error)
{
    g_auto(TmFd) fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    int cause = errno;
    g_autofree char *helper = g_find_program_in_path("fusermount3");
    if (fd < 0)
        tm_set_error(error, cause,
                     "cannot open /dev/fuse: %s. As root, run '%s'. " DOCKER
                     ". %s, a shell from 'unshare -Urm' can mount once that device is there" WITHOUT_FUSE,
                     g_strerror(cause), cause == EACCES ? "chmod 666 /dev/fuse" : "modprobe fuse",
                     helper ? "With no root" : "fusermount3 is missing too; without it");
    else if (!helper)
        tm_set_error(
            error, ENOENT,
            "cannot mount %s: fusermount3 is missing. Install the package fuse3 or, with no root, mount "
            "in a shell from 'unshare -Urm'" WITHOUT_FUSE,
            path);
    else
        tm_set_error(error, EPERM,
                     "cannot mount %s: the system refused. " DOCKER
                     ". Elsewhere, try a shell from 'unshare -Urm'" WITHOUT_FUSE,
                     path);
}
