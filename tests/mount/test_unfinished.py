"""Files that are still being written when the mount ends, and files that the disk fails to store."""

import contextlib
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from disks import Disk, evict, fsync
from driver import Driver
from harness import FAULTY, MIB, Mount, needs_root, read_folder, run, sh, tm, wait_until
from judges import all_stored, f32, load, npy, save, stored

COMMAND = ["m", "-O", "out", "--no-autosave"]
ENDINGS = pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])


def end(mount, ending):
    """Ends the mount, resumes it if need be, and returns whether a file was left out."""
    mount.kill(ending)
    if ending == signal.SIGKILL:
        assert Mount(*COMMAND).unmount(code=None).returncode == 3 * Path("out.left-out").exists()
    return Path("out.left-out").exists()


def mapped(mount, shape):
    return np.lib.format.open_memmap(mount / "w.npy", "w+", np.float32, shape)


@ENDINGS
@pytest.mark.parametrize("shape", [(4, 4), (300, 300)])
@pytest.mark.parametrize("half", ["rows", "columns"])
@pytest.mark.parametrize("before", ["source", "staged", "committed"])
def test_a_half_filled_mapping_never_replaces_a_tensor(ending, shape, half, before):
    old = f32(*shape, start=1)
    save("m", {"w": old} if before == "source" else {})
    mount = Mount(*COMMAND)
    if before != "source":
        np.save(mount / "w.npy", old)
    if before == "committed":
        mount.commit()
    array = mapped(mount, shape)
    (array if half == "rows" else array.T)[: shape[0] // 2] = 7
    array.flush()
    kept = npy(np.array(array))
    assert mount.status()["open_for_writing"] == 1
    assert end(mount, ending) and load("out") == {"w": stored(old)}
    assert read_folder("out.left-out") == {"w.npy": kept}


@ENDINGS
@pytest.mark.parametrize("writer", ["mapping", "backwards"])
def test_an_open_file_that_was_written_from_first_byte_to_last_counts(ending, writer):
    save("m", {"w": f32(2)})
    mount = Mount(*COMMAND)
    data = npy(f32(9000))
    if writer == "mapping":
        array = mapped(mount, (9000,))
        array[:] = f32(9000)
        array.flush()
    else:
        array = open(mount / "w.npy", "wb", buffering=0)
        for offset in reversed(range(0, len(data), 5000)):
            os.pwrite(array.fileno(), data[offset : offset + 5000], offset)
    assert not end(mount, ending) and load("out") == {"w": stored(f32(9000))}


@ENDINGS
@pytest.mark.parametrize("then", ["nothing", "fsync", "close"])
def test_an_edit_counts_once_it_is_synced_or_closed(ending, then):
    old = save("m", {"w": f32(9000)})
    mount = Mount(*COMMAND)
    fd = os.open(mount / "w.npy", os.O_RDWR)
    os.pwrite(fd, f32(1, start=1).tobytes(), 128)
    # A child closes its copy of the descriptor.
    run("true")
    if then != "nothing":
        getattr(os, then)(fd)
    assert end(mount, ending) == (then == "nothing")
    assert load("out") == (old if then == "nothing" else {"w": stored(np.maximum(f32(9000), 1))})


def test_neither_a_busy_unmount_nor_a_commit_takes_a_half_filled_file():
    old = save("m", {"w": f32(9000)})
    mount = Mount("m", "-O", "m")
    array = mapped(mount, (9000,))
    array[:4000] = 7
    mount.unmount(code=1)
    assert load("m") == old
    assert "unfinished" in mount.commit(code=3).stderr and load("m") == old


def test_a_commit_takes_an_open_edit_as_it_is():
    save("m", {"w": f32(9000)})
    mount = Mount("m", "-O", "m")
    array = np.load(mount / "w.npy", mmap_mode="r+")
    array[:4000] = 7
    assert "w.npy: taken as it is, though still open for writing" in mount.commit().stdout
    assert load("m") == {"w": stored(np.array(array))}


@pytest.mark.parametrize("accept", ["touch mnt/w.npy", "cp mnt/w.npy copy; cp copy mnt/w.npy"])
def test_after_a_resume_it_can_be_read_and_accepted(accept):
    old = save("m", {"w": f32(9000)})
    mount = Mount(*COMMAND)
    array = mapped(mount, (9000,))
    array[:4000] = 7
    array.flush()
    want = np.array(array)
    for _ in range(2):
        mount.kill()
        mount = Mount(*COMMAND)
        assert "w.npy: unfinished" in mount.stderr and "'touch' it" in mount.stderr
        sh("chmod 600 mnt/w.npy; touch -d @5 mnt/w.npy")
        assert "unfinished" in mount.commit(code=3).stderr and load("out") == old
    assert np.array_equal(np.load(mount / "w.npy"), want)
    sh(accept)
    assert not end(mount, signal.SIGKILL) and load("out") == {"w": stored(want)}


def test_a_file_that_has_its_length_but_not_its_data():
    old = save("m", {"w": f32(9000)})
    mount = Mount(*COMMAND)
    np.save(mount / "w.npy", np.ones(9000))
    mount.kill()
    sh("dd if=/dev/zero of=.out.tensormount/staged/1-w.npy bs=4096 seek=2 count=1 conv=notrunc")
    assert "unfinished" in Mount(*COMMAND).unmount(code=3).stderr and load("out") == old


def test_a_handle_on_a_removed_file_cannot_spoil_the_fallback():
    mount = Mount("-O", "out")
    np.save(mount / "w.npy", f32(9))
    with open(mount / "w.npy", "r+b", buffering=0) as file:
        os.unlink(mount / "w.npy")
        os.pwrite(file.fileno(), b"junk", 128)
    (mount / "w.npy").write_bytes(npy(f32(9))[:140])
    mount.unmount(code=3)
    assert load("out") == all_stored({"w": f32(9)})


def test_syncing_each_step_of_an_edit_does_not_copy_the_tensor_each_time():
    want = f32(4 * MIB)
    save("m", {"w": want})
    mount = Mount(*COMMAND)

    def written():
        return int(Path(f"/proc/{mount.pid}/io").read_text().split("wchar:")[1].split()[0])

    array = np.load(mount / "w.npy", mmap_mode="r+")
    for step in range(40):
        array[step * 50_000] = want[step * 50_000] = -1
        array.flush()
    assert written() < 4 * want.nbytes
    assert not end(mount, signal.SIGKILL) and load("out") == {"w": stored(want)}


@needs_root
@pytest.mark.parametrize("kind", ["ext4", "xfs"])
@pytest.mark.parametrize("first", ["commit", "unmount", "fsync", "edit"])
def test_a_failed_writeback_is_final(kind, first):
    sh("mkdir thin; mount -t tmpfs -o size=400m tmpfs thin")
    Disk(kind, "thin/disk.img")
    old = save("m", {"w": f32(2)})
    mount = Mount("m", "-O", "disk/out", "--no-autosave")
    np.save(mount / "w.npy", f32(4 * MIB, start=1))
    blob = "disk/.out.tensormount/staged/1-w.npy"
    # The blocks that the file gets have no room below them, for a moment.
    space = os.statvfs("thin")
    run("mount", "-o", f"remount,size={(space.f_blocks - space.f_bfree) * space.f_bsize + MIB}", "thin")
    run("xfs_io", "-r", "-c", "sync_range -w 0 0", blob)
    wait_until(
        lambda: (
            os.statvfs("thin").f_bavail == 0
            and Path("/proc/meminfo").read_text().split("Writeback:")[1].split()[0] == "0"
        )
    )
    run("mount", "-o", "remount,size=400m", "thin")
    evict(blob)
    assert run("cat", blob, code=None, text=False, errors=None).stdout != npy(f32(4 * MIB, start=1))
    if first == "fsync":
        for _ in range(2):
            with pytest.raises(OSError):
                fsync(mount / "w.npy")
    elif first == "edit":
        sh("head -c 128 mnt/w.npy | dd of=mnt/w.npy conv=notrunc", code=None)
    else:
        assert "1-w.npy" in tm(first, "mnt", code=1).stderr and not Path("disk/out").exists()
    assert "left out w.npy" in mount.commit(code=3).stderr and load("disk/out") == old
    mount.kill()
    Mount("m", "-O", "disk/out").unmount(code=3)
    assert load("disk/out") == old


def test_without_a_watch_the_checksum_finds_the_loss():
    save("m", {})
    mount = Mount(*COMMAND, binary=FAULTY, env=os.environ | {"TM_DENY": "mmap64"})
    np.save(mount / "w.npy", f32(9000))
    sh("dd if=/dev/zero of=.out.tensormount/staged/1-w.npy bs=4096 seek=2 count=1 conv=notrunc")
    assert "has lost a part" in mount.unmount(code=1).stderr
    mount.unmount(code=3)
    assert load("out") == {}


def test_a_write_that_fails_only_at_close():
    """As on a network filesystem."""
    old = save("m", {"w": f32(2)})
    mount = Mount(*COMMAND, binary=FAULTY, env=os.environ | {"TM_CLOSE": "1-w.npy"})
    Path("w.npy").write_bytes(npy(f32(9)))
    assert "failed to close" in run("cp", "w.npy", "mnt/", code=1).stderr
    mount.unmount(code=3)
    assert load("out") == old


def test_an_archive_that_fails_only_at_close():
    save("m", {"w": f32(2)})
    done = run(FAULTY, "pack", "-O", "out", "m", code=1, env=os.environ | {"TM_CLOSE": "output.tmp"})
    assert "cannot close" in done.stderr and os.listdir() == ["m"]


def test_a_journal_whose_sync_failed_is_written_again(in_memory):
    def sync_a_name(**environment):
        sh("rm -rf log .out.tensormount")
        folder = Driver("out", TM_TRACE="log", **environment)
        folder.mkdir("d")
        return folder, folder.open("d", os.O_RDONLY)

    folder, handle = sync_a_name()
    folder.fsync(handle)
    folder.kill()
    calls = len(Path("log").read_text().splitlines())
    folder, handle = sync_a_name(TM_FAULT=f"EIO:{calls}")
    with pytest.raises(OSError):
        folder.fsync(handle)
    folder.fsync(handle)
    folder.kill()
    again = [line.split()[0] for line in Path("log").read_text().splitlines()[calls:] if "journal" in line]
    assert [call for call in again if call != "pread64"] == ["pwrite64", "fsync"]


def test_an_extracted_file_that_fails_only_at_close():
    save("m", {"w": f32(2)})
    done = run(FAULTY, "extract", "m", "d", code=1, env=os.environ | {"TM_CLOSE": ""})
    assert "cannot write" in done.stderr and os.listdir("d") == []


@ENDINGS
@pytest.mark.parametrize("count", [9000, 3 << 20])
def test_half_an_edit_of_a_staged_file_does_not_count(ending, count):
    first = save("m", {"w": f32(2)})
    mount = Mount(*COMMAND)
    np.save(mount / "w.npy", f32(count))
    with open(mount / "w.npy", "r+b", buffering=0) as file, contextlib.suppress(OSError):
        os.pwrite(file.fileno(), bytes(4000), 128)
        left_out = end(mount, ending)
        file.close()
    assert left_out and load("out") == ({"w": stored(f32(count))} if count == 9000 else first)


@ENDINGS
def test_zeros_from_a_resize_are_no_edit(ending):
    first = save("m", {"w": f32(9000)})
    mount = Mount(*COMMAND)
    with open(mount / "w.npy", "r+b", buffering=0) as file, contextlib.suppress(OSError):
        file.truncate(128)
        file.truncate(128 + 4 * 9000)
        os.fsync(file.fileno())
        left_out = end(mount, ending)
        file.close()
    assert left_out and load("out") == first


def test_an_unfinished_file_leaves_the_source_tensor_after_other_removals():
    first = save("m", {"w": f32(9000)})
    mount = Mount(*COMMAND)
    for name in ("w.npy", "other.npy"):
        np.save(mount / name, f32(3))
    for name in ("w.npy", "other.npy"):
        os.remove(mount / name)
    array = mapped(mount, (9000,))
    array[:10] = 7
    assert end(mount, signal.SIGTERM) and load("out") == first


@needs_root
def test_a_forced_lazy_unmount_does_not_finish_an_open_file():
    first = save("m", {"w": f32(9000)})
    mount = Mount(*COMMAND)
    array = mapped(mount, (9000,))
    array[:10] = 7
    array.flush()
    run("umount", "-ilf", mount.path)
    mount.kill(0)
    assert load("out") == first and os.listdir("out.left-out") == ["w.npy"]


@ENDINGS
def test_a_synced_edit_of_a_mapped_file_that_ends_in_zeros_counts(ending):
    save("m", {"w": f32(2)})
    mount = Mount(*COMMAND)
    array = mapped(mount, (9000,))
    array[:-5] = 7
    del array
    wait_until(lambda: mount.status()["open_for_writing"] == 0)
    array = np.load(mount / "w.npy", mmap_mode="r+")
    array[0] = 1
    array.flush()
    edited = stored(np.array(array))
    assert not end(mount, ending) and load("out") == {"w": edited}
