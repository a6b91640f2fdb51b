"""mount(8), and a daemon that is large or short of something."""

import contextlib
import errno
import os
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from driver import Plain
from harness import BINARY, FAULTY, MIB, Mount, needs_root, paused, run, wait_until
from judges import all_stored, f32, load, npy, save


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


def test_tensors_are_read_during_a_sync():
    save("m", {"a": f32(9000), "b": f32(1)})
    mount = Mount("m", "-O", "out", binary=FAULTY, **paused())
    os.stat(mount / "b.npy")
    with subprocess.Popen(["sync", "mnt"]) as sync, ThreadPoolExecutor() as pool:
        wait_until(lambda: mount.status()["publishing"])
        try:
            assert pool.submit((mount / "b.npy").read_bytes).result(20) == npy(f32(1))
        finally:
            os.unlink("pause")
    assert sync.returncode == 0 and load("out") == load("m")


def test_commands_work_when_open_files_have_used_up_the_descriptors():
    mount = Mount("-O", "out", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    with contextlib.ExitStack() as files:
        with pytest.raises(OSError) as caught:
            for number in range(64):
                file = os.open(mount / f"{number}.npy", os.O_WRONLY | os.O_CREAT)
                files.callback(Plain(".").close_quietly, file)
                os.write(file, npy(f32(2)))
        assert caught.value.errno == errno.EMFILE
        mount.commit(code=3, timeout=20)
        assert len(load("out")) == number > 20


@pytest.mark.heavy
def test_commands_answer_when_there_is_no_descriptor_at_all():
    mount = Mount("-O", "out")
    limits = resource.prlimit(mount.pid, resource.RLIMIT_NOFILE)
    used = set(map(int, os.listdir(f"/proc/{mount.pid}/fd")))
    resource.prlimit(mount.pid, resource.RLIMIT_NOFILE, (min(set(range(99)) - used), limits[1]))
    for _ in range(3):
        assert "Too many open files" in mount.commit(code=1, timeout=20).stderr
    resource.prlimit(mount.pid, resource.RLIMIT_NOFILE, limits)
    mount.unmount()


@pytest.mark.heavy
@pytest.mark.parametrize("mib", [48, 100, 160, 300])
def test_under_a_limit_on_address_space(mib):
    tensors = save("m", {f"t{number}": f32(MIB) for number in range(16)})
    mount = Mount(
        "m", "-O", "out", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (mib * MIB,) * 2)
    )
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(array, f32(MIB)) for array in pool.map(np.load, mount.path.iterdir()))
    np.save(mount / "w.npy", f32(MIB))
    assert mount.status()["tensors"] == 17
    mount.unmount()
    assert load("out") == tensors | all_stored({"w": f32(MIB)})
