"""Sources and outputs on shared storage, and on filesystems that lack things."""

import os
import re
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import BINARY, FAULTY, MIB, Mount, needs_root, run, sh, wait_until
from judges import all_stored, f32, load, save, save_sharded


@pytest.fixture
def rclone():
    """Serves the folder `served` on loopback, and mounts it at `remote`."""
    processes = []

    def start(*options):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        environment["RCLONE_CONFIG"] = os.devnull
        with open("server.log", "w") as log:
            serve = ["rclone", "serve", "webdav", "served", "--addr", address]
            processes.append(subprocess.Popen(serve, env=environment, stderr=log))
        wait_until(lambda: address in Path("server.log").read_text())
        os.mkdir("remote")
        mount = [
            "rclone",
            "mount",
            ":webdav:",
            "remote",
            "--webdav-url",
            f"http://{address}",
            "--cache-dir",
            "cache",
        ]
        processes.append(
            subprocess.Popen([*mount, "-vv", "--log-file", "mount.log", *options], env=environment)
        )
        wait_until(lambda: os.path.ismount("remote"))

    yield start
    for process in reversed(processes):
        process.kill()
        process.wait()


def bytes_read():
    """What the kernel has asked of rclone."""
    return sum(map(int, re.findall(r">Read: read=(\d+)", Path("mount.log").read_text())))


def test_only_what_is_needed_is_read(rclone):
    save_sharded("served", [{f"{shard}.{n}": f32(2, MIB, start=n) for n in range(4)} for shard in range(3)])
    rclone()
    mount = Mount("remote")
    mounting = bytes_read()
    assert np.array_equal(np.load(mount / "1.2.npy"), f32(2, MIB, start=2))
    loading = bytes_read() - mounting
    print(f"of {96 * MIB} bytes, mounting read {mounting} and loading {8 * MIB} read {loading}")
    assert 0 < mounting < MIB // 4 and 8 * MIB - mounting <= loading < 9 * MIB
    mount.unmount()


@pytest.mark.parametrize("output", ["remote/out", "remote/out/"])
def test_an_output_on_rclone(output, rclone):
    os.mkdir("served")
    tensors = save("m", {"a": f32(MIB)})
    rclone("--vfs-cache-mode", "writes")
    mount = Mount("m", "-O", output)
    for name in "bc":
        np.save(mount / f"{name}.npy", f32(9, 9).T)
        tensors |= all_stored({name: f32(9, 9).T})
        done = mount.commit(code=None)
        if done.returncode:
            # A new lookup gives the file another inode number, so that only its content can vouch for it.
            assert ' out/: Lookup: name="model.safetensors"' in Path("mount.log").read_text()
            assert "out/model.safetensors: Input/output error" in done.stderr
            wait_until(lambda: mount.commit(code=None).returncode == 0)
    mount.unmount()
    # In a folder that was renamed, rclone cannot open a file until it has uploaded it.
    wait_until(lambda: run(BINARY, "check", output, code=None).returncode == 0)
    assert load(output) == tensors and os.listdir("remote") == ["out"]


def test_an_output_without_fallocate_or_copy_file_range():
    tensors = save("m", {"a": f32(5, MIB)})
    mount = Mount("m", "-O", "m", binary=FAULTY, env=os.environ | {"TM_DENY": "fallocate64,copy_file_range"})
    np.save(mount / "b.npy", f32(5, MIB))
    mount.unmount()
    assert load("m") == tensors | {"b": tensors["a"]}


@needs_root
def test_a_tmpfs_that_is_too_small_is_noticed_before_the_work():
    save("m", {"a": f32(4, MIB) * 1e9})
    sh("mkdir disk; mount -t tmpfs -o size=7m tmpfs disk")
    command = [BINARY, "pack", "m", "--cast=F16", "-O", "disk/out"]
    assert "No space left" in run(*command, code=1).stderr and os.listdir("disk") == []
    sh("mount -o remount,size=9m disk")
    assert "overflows F16" in run(*command, code=1).stderr and os.listdir("disk") == []


def test_an_output_that_cannot_rename_is_refused():
    message = run(FAULTY, "-O", "out", "mnt", code=1, env=os.environ | {"TM_DENY": "rename"}).stderr
    assert "cannot publish safely" in message and "cannot rename" in message and os.listdir() == []
