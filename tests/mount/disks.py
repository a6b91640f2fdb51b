"""Filesystems on loop devices, whose power can be cut. conftest.py unmounts whatever a test leaves."""

import fcntl
import os
import struct
from pathlib import Path

from harness import MIB, run, wait_until

# The same request for ext4 and XFS, with the flag that writes nothing more.
SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2
MKFS = {
    "ext4": ["mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0"],
    "xfs": ["mkfs.xfs", "-q"],
    "btrfs": ["mkfs.btrfs", "-q", "--mixed"],
}


def fsync(path):
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def evict(path):
    fd = os.open(path, os.O_RDONLY)
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(fd)


class Disk:
    def __init__(self, kind, image="disk.img"):
        self.image, self.path = Path(image).absolute(), Path("disk").absolute()
        with open(self.image, "wb") as file:
            file.truncate(320 * MIB)
        run(*MKFS[kind], self.image)
        self.path.mkdir()
        self.mount()

    def mount(self):
        run("mount", "-o", "loop", self.image, self.path)

    def cut_power(self, daemon):
        """Loses all that is not on the disk yet, ends the daemon, and mounts the disk again."""
        fd = os.open(self.path, os.O_RDONLY)
        device = os.fstat(fd).st_dev
        backing = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop/backing_file")
        assert os.path.ismount(self.path) and backing.read_text() == f"{self.image}\n"
        fcntl.ioctl(fd, SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        os.close(fd)
        daemon.kill()
        run("umount", self.path)
        # A mount namespace of another test may hold a copy, which goes with the mount point.
        self.path.rmdir()
        self.path.mkdir()
        wait_until(lambda: not run("losetup", "--associated", self.image).stdout)
        self.mount()
