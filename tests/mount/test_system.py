"""mount(8), and a daemon that is large or short of something."""

import contextlib
import errno
import os
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import BINARY, FAULTY, MIB, Mount, mounts_below, needs_root, run, sh, tm, wait_until
from judges import all_stored, entry, f32, framed, load, npy, save


def with_mount_8(script):
    """Runs it where mount(8) finds the build, in a mount namespace of its own."""
    prelude = f"""
        mkdir bin; cp {BINARY} bin; mount --bind bin /usr/local/sbin; mount -t tmpfs tmpfs /run
        touch fstab; mount --bind fstab /etc/fstab; export PATH=/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin
    """
    return run("unshare", "-m", "bash", "-euc", prelude + script)


@needs_root
def test_mount_a_twice_and_remount():
    save("m", {"a": f32(9)})
    done = with_mount_8("""
        mkdir r w
        echo "$PWD/m $PWD/r fuse.tensormount relatime,_netdev,x-systemd.requires-mounts-for=$PWD 0 0" >> fstab
        echo "none $PWD/w fuse.tensormount output=$PWD/out 0 0" >> fstab
        mount -a; mount -a; [ $(grep -c " $PWD/[rw] fuse.tensormount" /proc/mounts) = 2 ]
        findmnt -m $PWD/r | grep x-systemd.requires-mounts-for
        mount -o remount,noexec r; grep "$PWD/r fuse.tensormount ro,.*noexec" /proc/mounts
        mount -o remount,output=$PWD/x r || true
        mount -o remount,ro w; cp r/a.npy w/b.npy || true
        mount -o remount,rw w; cp r/a.npy w/
        tensormount unmount r; tensormount unmount w
    """)
    assert "cannot give" in done.stderr and "Read-only file system" in done.stderr
    assert load("out") == load("m")


@pytest.mark.parametrize("option", ["relatime", "strictatime,nodiratime,lazytime", "max_read=8192"])
def test_options_that_any_mount_takes(option):
    save("m", {"a": f32(90_000)})
    assert (Mount("m", "-o", option) / "a.npy").read_bytes() == npy(f32(90_000))


def test_ls_works_during_a_sync():
    save("m", {"a": f32(9000), "b": f32(1)})
    Path("pause").touch()
    mount = Mount("m", "-O", "out", binary=FAULTY, env=os.environ | {"TM_PAUSE": os.path.abspath("pause")})
    with subprocess.Popen(["sync", "mnt"]) as sync, ThreadPoolExecutor() as pool:
        wait_until(lambda: mount.status()["publishing"])
        try:
            assert "b.npy" in pool.submit(run, "ls", "-l", "mnt").result(20).stdout
        finally:
            os.unlink("pause")
    assert sync.returncode == 0 and load("out") == load("m")
