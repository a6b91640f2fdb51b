"""Files with bytes that nobody wrote, and the holes of sparse files, which are no such bytes."""

import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import Mount, read_folder, sh, wait_until
from judges import f32, load, npy, save, stored

COUNT = 300_000
OLD, NEW = f32(COUNT, start=1), f32(COUNT, start=2)
DATA = npy(NEW)


@pytest.fixture
def mount():
    save("m", {"w": OLD})
    return Mount("m", "-O", "m", "--no-autosave")


def fill_a_tenth_and_die():
    script = f"""import numpy, os
array = numpy.lib.format.open_memmap("mnt/w.npy", "w+", "f4", ({COUNT},))
array[: len(array) // 10] = 7
os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    return np.where(np.arange(COUNT) < COUNT // 10, np.float32(7), np.float32(0))


def test_a_killed_writer_replaces_nothing(mount):
    partial = fill_a_tenth_and_die()
    assert (mount / ".model/model.safetensors").read_bytes() == Path("m").read_bytes()
    assert "w.npy: unfinished: it has bytes that nobody wrote" in mount.unmount(code=3).stderr
    assert load("m") == {"w": stored(OLD)} and read_folder("m.left-out") == {"w.npy": npy(partial)}


@pytest.mark.parametrize("how", ["saved", "committed"])
def test_what_was_written_before_it_stays(mount, how):
    np.save(mount / "w.npy", NEW)
    if how == "committed":
        mount.commit()
    fill_a_tenth_and_die()
    wait_until(lambda: mount.status()["open_for_writing"] == 0)
    mount.commit(code=3)
    mount.kill()
    Mount("m", "-O", "m").unmount(code=3)
    assert load("m") == {"w": stored(NEW)}


@pytest.mark.parametrize("accept", ["touch mnt/w.npy", "mv mnt/w.npy mnt/t; mv mnt/t mnt/w.npy"])
def test_a_touch_or_a_rename_accepts_it(mount, accept):
    partial = fill_a_tenth_and_die()
    sh("chmod 644 mnt/w.npy; touch -d @5 mnt/w.npy")
    mount.commit(code=3)
    sh(accept)
    mount.kill()
    Mount("m", "-O", "m").unmount()
    assert load("m") == {"w": stored(partial)}


def pieces(file, *spans):
    for start, end in spans:
        os.pwrite(file.fileno(), DATA[start:end], start)


WRITERS = {
    "length first": lambda file: (pieces(file, (0, 128)), file.truncate(len(DATA))),
    "and some of it": lambda file: (
        pieces(file, (0, 4096)),
        file.truncate(len(DATA)),
        pieces(file, (4096, 8192)),
    ),
    "reserved": lambda file: (pieces(file, (0, 4096)), os.posix_fallocate(file.fileno(), 0, len(DATA))),
    "last byte": lambda file: pieces(file, (0, 128), (len(DATA) - 1, len(DATA))),
    "one piece lost": lambda file: pieces(file, (0, 4096), (12288, len(DATA)), (4096, 8192)),
    "end first": lambda file: pieces(file, (8192, len(DATA)), (0, 4096)),
}


@pytest.mark.parametrize("mode", ["wb", "w+b"])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_length_is_no_content(mount, writer, mode):
    with open(mount / "w.npy", mode, buffering=0) as file:
        WRITERS[writer](file)
    mount.unmount(code=3)
    assert load("m") == {"w": stored(OLD)}


def test_nor_is_one_that_another_program_sets(mount):
    (mount / "w.npy").write_bytes(DATA[:8192])
    sh(f"truncate -s {len(DATA)} mnt/w.npy")
    mount.unmount(code=3)
    assert load("m") == {"w": stored(OLD)}


def test_many_writers_fill_one_file_in_turn(mount):
    np.lib.format.open_memmap(mount / "w.npy", "w+", "f4", (COUNT,))
    for part in 2, 0, 1:
        assert mount.status()["left_out"]
        np.load(mount / "w.npy", mmap_mode="r+").reshape(3, -1)[part] = NEW.reshape(3, -1)[part]
    mount.unmount()
    assert load("m") == {"w": stored(NEW)}


def test_rows_may_come_in_any_order(mount):
    spans = [(start, start + 8) for start in range(0, len(DATA), 8)]
    with open(mount / "w.npy", "wb", buffering=0) as file:
        pieces(file, *spans[::2], *random.Random(0).sample(spans[1::2], len(spans[1::2])))
    mount.unmount()
    assert load("m") == {"w": stored(NEW)}


@pytest.mark.parametrize("places", [[], [0], [100_000, 200_001], [-1]])
@pytest.mark.parametrize(
    "copy",
    [
        "cp w.npy mnt/",
        "cp -a --sparse=always w.npy mnt/",
        "mv w.npy mnt/",
        "tar cS w.npy | tar x -C mnt",
        "rsync -IS w.npy mnt/",
        "rsync -IS --inplace w.npy mnt/",
        "dd if=w.npy of=mnt/w.npy conv=sparse,fsync bs=4096",
    ],
)
def test_the_holes_of_a_sparse_copy_are_written(mount, copy, places):
    array = np.zeros(COUNT, "f4")
    array[places] = 1
    np.save("dense.npy", array)
    sh("cp --sparse=always dense.npy w.npy")
    assert os.stat("w.npy").st_blocks < 100
    sh(copy)
    mount.kill()
    Mount("m", "-O", "m").unmount()
    assert load("m") == {"w": stored(array)}
