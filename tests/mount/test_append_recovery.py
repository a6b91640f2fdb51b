"""Getting files back out of a pile: by a resume, as left-out files, or by hand."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from appending import TENSORS, finish_without_a_copy, start, write
from driver import Driver
from harness import MIB, ROOT, needs_root, read_folder, run, sh, tm
from judges import all_stored, f32, load, npy


def test_a_resume_goes_on_in_the_same_place():
    mount = start()
    write(mount)
    (mount / "half.npy").write_bytes(npy(f32(9000))[:5000])
    tm("status", mount.path, code=None)  # It waits for the close to arrive.
    mount.kill()
    mount = start()
    assert (mount / "half.npy").stat().st_size == 5000
    write(mount, {"half": f32(9000), "more": f32(9)})
    assert finish_without_a_copy(mount) == all_stored(TENSORS | {"half": f32(9000), "more": f32(9)})


@pytest.mark.parametrize("data", [b"\n", b"\0\n", b"tensormount-stub\n"])
def test_a_staged_file_with_an_odd_first_line_is_no_stub(data):
    mount = start()
    write(mount)
    (mount / "notes").write_bytes(data)
    mount.kill()
    assert (start() / "notes").read_bytes() == data


def test_a_journal_that_lost_its_end_gives_up_whole_files():
    folder = Driver("out")
    folder.save("a.npy", npy(f32(5)))
    folder.save("b.npy", npy(f32(7)))
    folder.kill()
    journal = Path(".out.tensormount/journal")
    journal.write_bytes(journal.read_bytes().replace(b"put b.npy", b"put c.npy"))
    Driver("out").finish()
    assert read_folder("out.left-out") == {"2-b.npy": npy(f32(7))}
    assert load("out") == all_stored({"a": f32(5)})


@needs_root
def test_a_sparse_file_that_is_left_out_takes_no_more_space_than_it_had():
    sh("mkdir disk; mount -t tmpfs -o size=8m tmpfs disk")
    mount = start("-O", "disk/out")
    write(mount)
    array = np.lib.format.open_memmap(mount / "vast.part", "w+", "f4", (1 << 38,))
    array[[5, 1 << 37]] = 7
    del array
    mount.unmount(code=3)
    kept = np.load("disk/out.left-out/vast.part", mmap_mode="r")
    assert kept.shape == (1 << 38,) and list(kept[[4, 5, 1 << 37, -1]]) == [0, 7, 7, 0]
    del kept


@needs_root
def test_a_left_out_file_that_cannot_be_kept_gives_the_space_back():
    sh("mkdir disk; mount -t tmpfs -o size=8m tmpfs disk")
    mount = start("-O", "disk/out")
    write(mount, {"a": f32(9)})
    (mount / "b.part").write_bytes(npy(f32(5 * MIB // 4)))
    assert "cannot keep b.part" in mount.unmount(code=1).stderr
    assert os.statvfs("disk").f_bavail * 4096 > 2 * MIB
    mount = start("-O", "disk/out")
    os.rename(mount / "b.part", mount / "b.npy")
    assert finish_without_a_copy(mount, "disk/out") == all_stored({"a": f32(9), "b": f32(5 * MIB // 4)})


@pytest.mark.parametrize("sealed", [False, True])
def test_the_recipe_for_recovery_by_hand(sealed):
    mount = start()
    write(mount)
    if sealed:
        mount.commit()
    mount.kill()
    recipe = re.search(r"```python\n(.*?)```", (ROOT / "docs/work-folder.md").read_text(), re.DOTALL)[1]
    run(sys.executable, "-c", recipe.replace("NAME", "out"))
    recovered = {path.name.split("-")[1]: path.read_bytes() for path in Path().glob("*.npy")}
    assert recovered == {f"{name}.npy": npy(array) for name, array in TENSORS.items()}
