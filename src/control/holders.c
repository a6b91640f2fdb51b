#include "control/holders.h"

#include "io/io.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

/* It asks no daemon or server, as any of them may be stuck. */
static bool leads_to(const char *folder, const char *link, dev_t device)
{
    g_autofree char *path = g_build_filename(folder, link, NULL);
    struct statx st;
    return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &st) == 0 &&
           makedev(st.stx_dev_major, st.stx_dev_minor) == device;
}

static char *read_part(const char *process, const char *name)
{
    g_autofree char *path = g_build_filename(process, name, NULL);
    char *text = NULL;
    return g_file_get_contents(path, &text, NULL, NULL) ? text : g_strdup("");
}

static bool holds(const char *process, dev_t device)
{
    g_autofree char *folder = g_build_filename(process, "fd", NULL);
    g_autoptr(GPtrArray) descriptors = tm_list_folder(folder, NULL);
    for (guint i = 0; descriptors && i < descriptors->len; i++)
        if (leads_to(folder, descriptors->pdata[i], device))
            return true;
    g_autofree char *mappings = read_part(process, "maps");
    g_autofree char *column = g_strdup_printf(" %02x:%02x ", major(device), minor(device));
    return strstr(mappings, column) || leads_to(process, "cwd", device);
}

GPtrArray *tm_mount_holders(const TmMountInfo *mount)
{
    char *colon = NULL;
    unsigned first = (unsigned)g_ascii_strtoull(mount->device, &colon, 10);
    dev_t device = makedev(first, (unsigned)g_ascii_strtoull(colon + 1, NULL, 10));
    GPtrArray *holders = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) names = tm_list_folder("/proc", NULL);
    for (guint i = 0; names && i < names->len; i++) {
        const char *pid = names->pdata[i];
        g_autofree char *process = g_build_filename("/proc", pid, NULL);
        if (!g_ascii_isdigit(*pid) || !holds(process, device))
            continue;
        g_autofree char *program = read_part(process, "comm");
        g_ptr_array_add(holders, g_strdup_printf("%s (pid %s)", g_strchomp(program), pid));
    }
    return holders;
}
