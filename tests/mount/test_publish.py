"""When publishing happens, to what, and what stops it."""

import errno
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from harness import (
    BINARY,
    FAULTY,
    MIB,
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
from judges import all_stored, entry, f32, framed, load, metadata_of, npy, save

# Long enough for an autosave that must not happen.
QUIET = 1.6


def mount_with_a_change(*arguments):
    mount = Mount("-O", "out", *arguments)
    np.save(mount / "w.npy", f32(3))
    return mount


@pytest.mark.parametrize(
    "command", ["tensormount commit mnt", "sync mnt", "python -c 'import os; os.fsync(os.open(\"mnt\", 0))'"]
)
def test_publishing_on_request(command):
    mount_with_a_change("--no-autosave")
    sh(command)
    assert load("out") == all_stored({"w": f32(3)})
    inode = os.stat("out").st_ino
    sh(command)
    assert os.stat("out").st_ino == inode


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("threads", [[], ["-s"]])
def test_publishing_on_a_signal(number, threads):
    mount_with_a_change("--no-autosave", *threads).kill(number)
    assert load("out") == all_stored({"w": f32(3)})
    assert os.listdir() == ["out"] and not mounts_below(os.getcwd())


def test_the_foreground_process_returns_the_result():
    process = subprocess.Popen([BINARY, "-f", "-O", "out", "mnt"], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: os.path.ismount("mnt"))
    Path("mnt/note").write_text("x")
    run("fusermount3", "-u", "mnt")
    assert "left out note" in process.communicate()[1] and process.returncode == 3


@pytest.mark.parametrize(
    "after", ["tensormount ls out", "tensormount out ro; ls ro", "tensormount -O out rw; ls rw"]
)
def test_a_command_waits_for_the_publish_after_fusermount(after):
    mount = Mount("-O", "out")
    np.save(mount / "late.npy", f32(32, MIB))
    assert "late" in sh(f"fusermount3 -u mnt; {after}").stdout
    end_process(mount.pid, None)


def test_autosave_waits_for_writers_to_close():
    mount = Mount("-O", "out")
    with open(mount / "x.npy", "wb", 0) as file:
        np.save(mount / "w.npy", f32(3))
        file.write(npy(f32(2)))
        time.sleep(QUIET)
        assert not Path("out").exists()
    wait_until(Path("out").exists)
    assert set(load("out")) == {"w", "x"}
    os.unlink(mount / "x.npy")
    wait_until(lambda: set(load("out")) == {"w"})
    assert "1 added: w" in mount.unmount().stdout


@pytest.mark.parametrize("mib", [0, 200])
def test_autosave_waits_a_second_and_ten_for_each_gib(mib):
    with open("m", "wb") as file:
        file.write(framed({"a": entry("U8", [mib * MIB], 0, mib * MIB)}))
        file.truncate(file.tell() + mib * MIB)
    mount = Mount("m", "-O", "out")
    before = time.monotonic()
    np.save(mount / "w.npy", f32(3))
    wait_until(lambda: Path(".out.tensormount/output.tmp").exists() or Path("out").exists())
    assert time.monotonic() - before >= 1 + 10 * mib / 1024


def test_autosave_over_an_existing_archive_only_adds():
    save("out", {"a": f32(1)})
    mount = mount_with_a_change()
    wait_until(lambda: set(load("out")) == {"a", "w"})
    os.unlink(mount / "a.npy")
    np.save(mount / "x.npy", f32(1))
    time.sleep(QUIET)
    assert mount.unmount("--discard").stdout.endswith("had already published\n  1 added: w\n")
    assert set(load("out")) == {"a", "w"} and os.listdir() == ["out"]


def paused_mount(*arguments):
    """A mount whose publishes stand still for as long as the file `pause` exists."""
    save("m", {"a": f32(9000)})
    mount = Mount("m", "-O", "out", *arguments, binary=FAULTY, **paused())
    np.save(mount / "w.npy", f32(3))
    return mount


def test_a_change_abandons_an_autosave():
    mount = paused_mount()
    wait_until(lambda: mount.status()["publishing"])
    with open(mount / "x.npy", "wb"):
        os.unlink("pause")
        wait_until(lambda: not mount.status()["publishing"])
        assert not Path("out").exists() and not Path(".out.tensormount/output.tmp").exists()
    wait_until(Path("out").exists)


def test_during_a_publish_the_mount_works_and_other_commands_wait():
    mount = paused_mount("--no-autosave")
    with subprocess.Popen([BINARY, "commit", "mnt"]) as commit:
        wait_until(lambda: mount.status()["publishing"])
        listing = subprocess.Popen([BINARY, "ls", "out", "w"])
        assert np.array_equal(np.load(mount / "a.npy"), f32(9000))
        np.save(mount / "w.npy", f32(4))
        os.unlink("pause")
    assert (commit.returncode, listing.wait()) == (0, 0) and load("out")["w"].shape == (3,)
    mount.unmount()
    assert load("out")["w"].shape == (4,)


def test_where_there_is_no_autosave():
    save("m", {"a": f32(1)})
    old = save("forced", {"old": f32(1)})
    for number, options in enumerate(
        [["-O", "out", "--no-autosave"], ["-O", "dir/"], ["-O", "forced", "--force"]]
    ):
        np.save(Mount("m", *options, at=f"mnt{number}") / "w.npy", f32(1))
    time.sleep(QUIET)
    assert not Path("out").exists() and not Path("dir").exists() and load("forced") == old


def test_an_existing_output():
    tensors = save("m", {"a": f32(1)})
    Path("out").write_text("precious")
    os.chmod("out", 0o640)
    assert "--force" in tm("m", "mnt", "-O", "out", code=1).stderr
    assert "--force" in tm("mnt", "-O", "out", code=1).stderr
    assert sorted(os.listdir()) == ["m", "out"]
    Mount("m", "-O", "out", "--force").unmount()
    assert load("out") == tensors and os.stat("out").st_mode == 0o100640
    Mount("m", "-O", "new", umask=0o077).unmount()
    assert os.stat("new").st_mode == 0o100600


def test_warnings_for_a_mount_that_starts_empty():
    save("model/model.safetensors", {"a": f32(1)})
    save("out", {"a": f32(1)})
    mount = Mount("-O", "out", "--force", at="model")
    assert "starts empty" in mount.stderr and "a source goes before" in mount.stderr and mount.names() == []
    mount.kill()
    assert "Nothing was discarded" in mount.unmount("--discard", code=1).stderr


def test_a_link_is_replaced_and_never_written_through():
    tensors = save("blob", {"a": f32(1)})
    os.symlink("blob", "out")
    mount_with_a_change("out").unmount()
    assert load("blob") == tensors and not os.path.islink("out") and set(load("out")) == {"a", "w"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-O out other", "in use by another tensormount"),
        ("pack -O out m", "in use by another tensormount"),
        ("m mnt", "already mounted"),
        ("-O new/x new", "under the mount point"),
        ("-O dir/ dir/mnt", "inside the output folder"),
        ("-O missing/x new", "No such file"),
        ("-O dir new", "end the output with /"),
        ("-O fifo new", "not a regular file"),
        ("m empty new -O m --force", "part of the source"),
        ("m new -O m --salvage", "choose another output"),
        ("m m", "not a folder"),
        ("unmount dir", "not a tensormount mount point"),
    ],
)
def test_refused_before_mounting(arguments, cause):
    save("m", {"a": f32(1)})
    save("empty", {})
    sh("mkdir dir; mkfifo fifo")
    Mount("-O", "out")
    before = sorted(os.listdir())
    assert cause in tm(*arguments.split(), code=1).stderr
    assert sorted(os.listdir()) == before


def test_an_output_that_another_program_wrote_is_not_overwritten():
    mount = mount_with_a_change("--no-autosave")
    Path("out").write_text("theirs")
    assert "another program" in mount.unmount(code=1).stderr
    os.rename("out", "theirs")
    mount.commit()
    save("out", {"w": f32(3, start=1)})
    assert "another program" in mount.unmount(code=1).stderr and load("out") == all_stored(
        {"w": f32(3, start=1)}
    )
    os.unlink("out")
    mount.commit()
    os.utime("out", (5, 5))
    mount.unmount()
    assert list(load("out")) == ["w"]


@pytest.mark.parametrize("discard", [[], ["--discard"]])
def test_a_busy_mount_stays_up(discard):
    mount = mount_with_a_change("--no-autosave")
    with open(mount / "w.npy", "rb"):
        assert "stays mounted" in mount.unmount(*discard, code=1).stderr
    np.save(mount / "x.npy", f32(1))
    mount.kill(signal.SIGTERM)
    assert set(load("out")) == {"w", "x"}


def test_the_mount_point_is_removed_only_if_it_was_made():
    odd = "a b,c\\\n"
    save(odd + ".st", {"a": f32(1)})
    Mount(odd + ".st", at=odd).unmount()
    assert not os.path.exists(odd)
    os.mkdir(odd)
    mount = Mount(odd + ".st", "-o", "output=x\\,y,no_autosave,nofail,_netdev", at=odd)
    mount.unmount()
    assert os.path.isdir(odd) and list(load("x,y")) == ["a"] and not Path(f"/proc/{mount.pid}/fd/0").exists()


@needs_root
def test_a_full_disk():
    sh("mkdir disk; mount -t tmpfs -o size=8m tmpfs disk; head -c 3M /dev/zero > disk/ballast")
    tensors = save("m", {"big": f32(MIB // 2)})
    assert "is a mount point" in tm("m", "mnt", "-O", "disk/", "--force", code=1).stderr
    mount = Mount("m", "-O", "disk/out", "--no-autosave")
    with pytest.raises(OSError) as caught:
        (mount / "huge.npy").write_bytes(npy(f32(2, MIB)))
    assert caught.value.errno == errno.ENOSPC
    sh("cat /dev/zero >> disk/rest", code=1)
    for number in range(200):
        os.mkdir(mount / f"records-past-a-page-{number}")
    os.unlink(mount / "huge.npy")
    os.unlink("disk/rest")
    wait_until(lambda: os.statvfs(mount.path).f_bavail * 4096 > 4 * MIB)
    np.save(mount / "w.npy", f32(MIB // 2))
    assert "No space left" in mount.unmount(code=1).stderr
    assert "No space left" in sh("sync mnt", code=1).stderr
    assert not Path("disk/out").exists() and np.array_equal(np.load(mount / "w.npy"), f32(MIB // 2))
    os.unlink("disk/ballast")
    mount.unmount()
    assert load("disk/out") == tensors | all_stored({"w": f32(MIB // 2)}) and os.listdir("disk") == ["out"]


@needs_root
@pytest.mark.parametrize(
    "edit", ["n.load('mnt/big.npy', 'r+')", "n.lib.format.open_memmap('mnt/big.npy', 'w+', 'f4', (2**21,))"]
)
def test_pages_lost_on_a_full_disk_are_never_published_as_zeros(edit):
    sh("mkdir disk; mount -t tmpfs -o size=20m tmpfs disk; head -c 16M /dev/zero > disk/ballast")
    tensors = save("m", {"big": f32(2 * MIB)})
    mount = Mount("m", "-O", "disk/out", "--no-autosave")
    run("python", "-c", f"import numpy as n; {edit}[:] = 1")
    os.unlink("disk/ballast")
    if "open_memmap" in edit:
        sh("printf x | dd of=mnt/big.npy bs=1 seek=200 conv=notrunc")
    assert "No space left" in mount.unmount(code=3).stderr
    assert load("disk/out") == tensors


def test_a_small_edit_that_is_renamed_over_our_output_is_not_overwritten():
    mount = Mount("-O", "out", "--no-autosave")
    array = f32(4 << 20)
    np.save(mount / "w.npy", array)
    mount.commit()
    array[1_234_567] = -1
    theirs = save("theirs", {"w": array}, metadata_of("out"))
    os.rename("theirs", "out")
    np.save(mount / "b.npy", f32(2))
    assert "another program" in mount.commit(code=1).stderr
    assert load("out") == theirs
