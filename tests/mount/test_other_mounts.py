"""Other mounts at our mount point, and copies of ours."""

import os
import select
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from harness import (
    BINARY,
    FAULTY,
    Mount,
    end_process,
    mounts_below,
    needs_root,
    paused,
    run,
    sh,
    tm,
    wait_until,
)
from judges import all_stored, f32, load, save

pytestmark = needs_root


@pytest.mark.parametrize("ending", ["tensormount unmount mnt", "fusermount3 -u mnt", "kill $PID"])
def test_the_mount_below_ours_stays(ending):
    sh("mkdir mnt; mount -t tmpfs tmpfs mnt; echo below > mnt/note")
    mount = Mount("-O", "out")
    # As in a container, a copy keeps the connection alive.
    with subprocess.Popen(
        ["unshare", "-m", "sh", "-c", "echo; read _"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as container:
        container.stdout.readline()
        sh(f"PID={mount.pid}; {ending}")
        if "fusermount3" not in ending:
            end_process(mount.pid, None)
    end_process(mount.pid, None)
    assert Path("mnt/note").read_text() == "below\n"


@pytest.mark.parametrize("before", ["fusermount3 -uz mnt", "true"])
def test_a_newer_mount_at_the_same_path_stays(before):
    mount = Mount("-O", "out")
    held = os.open("mnt", os.O_PATH)
    sh(f"{before}; mount -t tmpfs tmpfs mnt; echo newer > mnt/note")
    mount.kill(signal.SIGTERM)
    os.close(held)
    assert Path("mnt/note").read_text() == "newer\n" and load("out") == {}


def test_of_two_mounts_at_once_one_succeeds():
    save("m", {f"t{number}": f32(1) for number in range(3000)})
    for _ in range(10):
        both = [subprocess.Popen([BINARY, "m", "mnt"], stderr=subprocess.PIPE, text=True) for _ in range(2)]
        said = "".join(process.communicate()[1] for process in both)
        assert sorted(process.returncode for process in both) == [0, 1] and "already mounted" in said
        assert len(mounts_below(os.getcwd())) == 1
        tm("unmount", "mnt")


def test_a_command_does_not_reach_an_old_daemon_with_the_same_device():
    save("m", {"a": f32(9)})
    old = Mount("m", "-O", "out", binary=FAULTY, **paused())
    device = os.stat("mnt").st_dev
    run("fusermount3", "-u", "mnt")
    wait_until(Path(".out.tensormount/output.tmp").exists)
    # Numbers are handed out from the lowest, unless a mount elsewhere takes this one first.
    for number in range(20):
        new = Mount("m", at=f"new{number}")
        if os.stat(new.path).st_dev == device:
            break
    new.kill()
    assert "daemon has ended" in tm("status", new.path, code=1, timeout=20).stderr
    os.unlink("pause")
    end_process(old.pid, None)
    assert list(load("out")) == ["a"]


@pytest.mark.parametrize(
    "copy", ["unshare -m tensormount unmount $@ mnt", "mount --bind mnt b; tensormount unmount $@ b"]
)
@pytest.mark.parametrize("discard", [[], ["--discard"]])
def test_unmounting_a_copy_leaves_the_mount(copy, discard):
    sh("mkdir here; mount --bind here here; mount --make-private here")
    os.chdir("here")
    os.mkdir("b")
    mount = Mount("-O", "out", "--no-autosave")
    np.save(mount / "w.npy", f32(2))
    done = run("sh", "-ec", copy, "sh", *discard, code=len(discard))
    assert ("nothing was discarded" in done.stderr) == bool(discard)
    assert mount.names() == ["w.npy"] and not Path("out").exists() and not os.listdir("b")
    mount.unmount()
    assert load("out") == all_stored({"w": f32(2)})


def test_unmounting_a_copy_that_propagates_waits_for_the_publish():
    sh(
        "mkdir here there; mount --bind here here; mount --make-private here; "
        "mount --make-shared here; mount --bind here there"
    )
    mount = Mount("-O", "out", "--no-autosave", at="here/mnt")
    np.save(mount / "w.npy", f32(2))
    assert "1 added: w" in tm("unmount", "there/mnt").stdout and list(load("out")) == ["w"]


@needs_root
def test_an_older_mount_that_is_moved_on_top_is_not_ours():
    save("m", {"w": f32(2)})
    script = """
        mkdir older; mount -t tmpfs tmpfs older; touch older/theirs
        tensormount m mnt; mount --move older mnt
        if tensormount unmount mnt; then exit 1; fi
        test -e mnt/theirs; umount -i "$PWD/mnt"; tensormount unmount mnt
    """
    assert "not a tensormount mount point" in run("unshare", "-m", "bash", "-ec", script).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("options", [[], ["-f"], ["-O", "out"]])
def test_a_signal_just_as_the_mount_appears_leaves_no_dead_mount(number, options):
    save("m", {"a": f32(1)})
    for attempt in range(6):
        with open("/proc/self/mounts") as table:
            change = select.poll()
            change.register(table, select.POLLPRI)
            command = subprocess.Popen([BINARY, "m", "mnt", *options], stderr=subprocess.DEVNULL)
            while f"{os.getcwd()}/mnt " not in table.read():
                assert command.poll() in (None, 0)
                change.poll(100)
                table.seek(0)
        time.sleep(attempt**2 / 10_000)
        command.send_signal(number)
        command.wait()
        if mounts_below(Path.cwd()):
            assert command.returncode == 0 and os.listdir("mnt") == ["a.npy"]
            tm("unmount", "--discard", "mnt")
        assert not os.path.exists("mnt") and not list(Path().glob(".*"))
