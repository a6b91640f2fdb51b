/* Numbers of the kernel that the headers of glibc 2.28 lack. The wheel is built with those. */
#pragma once

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#ifndef FUSE_SUPER_MAGIC
#define FUSE_SUPER_MAGIC 0x65735546
#endif

#ifndef STATX_ATTR_MOUNT_ROOT
#define STATX_ATTR_MOUNT_ROOT 0x2000
#endif

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
