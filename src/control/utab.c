#include "control/utab.h"

#ifdef TM_NO_HELPER

void tm_utab_add(const char *mountpoint)
{
    (void)mountpoint;
}

void tm_utab_remove(const char *mountpoint)
{
    (void)mountpoint;
}

#else

#include "control/mounts.h"

#include <fcntl.h>
#include <libmount.h>
#include <sys/stat.h>
#include <unistd.h>

static void update(const char *removed, struct libmnt_fs *added)
{
    struct libmnt_update *change = mnt_new_update();
    if (change && mnt_update_set_fs(change, 0, removed, added) == 0)
        (void)mnt_update_table(change, NULL);
    mnt_free_update(change);
}

void tm_utab_add(const char *mountpoint)
{
    /* With the true source, mount(8) would take this for its own entry and drop the options that it keeps. */
    struct libmnt_fs *entry = geteuid() == 0 ? mnt_new_fs() : NULL;
    if (entry && mnt_fs_set_source(entry, TM_SUBTYPE) == 0 && mnt_fs_set_target(entry, mountpoint) == 0 &&
        mnt_fs_set_options(entry, "x-" TM_SUBTYPE) == 0)
        update(NULL, entry);
    mnt_unref_fs(entry);
}

void tm_utab_remove(const char *mountpoint)
{
    struct statx place;
    if (geteuid() == 0 && statx(AT_FDCWD, mountpoint, AT_STATX_DONT_SYNC, 0, &place) == 0 &&
        !(place.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        update(mountpoint, NULL);
}

#endif
