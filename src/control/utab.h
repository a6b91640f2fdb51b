/* The table in which mount(8) keeps what the kernel does not.
 *
 * Run by root on an absolute path, umount(8) skips our helper, and so does not wait for the publish,
 * unless the mount has an entry there. Only root can write it, and a failure costs no more than that. */
#pragma once

void tm_utab_add(const char *mountpoint);

/* Does nothing while anything is mounted there, as the entry could be another's. */
void tm_utab_remove(const char *mountpoint);
