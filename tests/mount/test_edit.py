"""Editing a checkpoint with ordinary tools."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest
from harness import MIB, Mount, read_folder, run, sh
from judges import BF16, all_stored, f32, load, metadata_of, npy, reference, save, stored


def test_the_summary_and_an_untouched_source():
    arrays = {
        name: f32(4, start=number) for number, name in enumerate(["keep", "old", "gone", "over", "type"])
    }
    save("m", arrays, {"k": "v"})
    before = Path("m").read_bytes()
    mount = Mount("m", "-O", "out", "--no-autosave")
    sh("cd mnt; mv old.npy new.npy; rm gone.npy; mkdir d; cp keep.npy d/; sed -i s/v/w/ __metadata__.json")
    np.save(mount / "over.npy", f32(2))
    np.save(mount / "type.npy", np.arange(2))
    assert mount.status()["pending"] == dict(added=1, replaced=2, renamed=1, removed=1, metadata=True)
    assert mount.unmount().stdout.splitlines() == [
        f"published {os.path.abspath('out')}: 5 tensors",
        "  1 added: d/keep",
        "  2 replaced: over, type",
        "  1 renamed: old to new",
        "  1 removed: gone",
        "  1 changed in type: type (F32 to I64)",
        "  metadata changed",
    ]
    want = {"keep": arrays["keep"], "d/keep": arrays["keep"], "new": arrays["old"], "over": f32(2)}
    assert Path("out").read_bytes() == reference(want | {"type": np.arange(2)}, {"k": "w"})
    assert Path("m").read_bytes() == before and sorted(os.listdir()) == ["m", "out"]


def test_tree_strips_a_prefix_and_drops_a_subtree():
    save(
        "m",
        {"model.diffusion_model.in.0.w": f32(1), "model.diffusion_model.b": f32(2), "optimizer.m.0": f32(3)},
    )
    mount = Mount("m", "-O", "out", "--tree", "--no-autosave")
    sh("cd mnt; mv model/diffusion_model/* .; rm -r optimizer")
    assert not os.listdir(Path(mount.status()["work_folder"], "staged"))
    mount.unmount()
    assert load("out") == all_stored({"in.0.w": f32(1), "b": f32(2)})


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_editing_in_place_through_a_mapping(dtype):
    want = f32(5, MIB).astype(dtype)
    save("m", {"w": want})
    mount = Mount("m", "-O", "out")
    for row in range(3):
        array = np.load(mount / "w.npy", mmap_mode="r+")
        array[row, ::1000] = want[row, ::1000] = -2
        if row == 1:
            mount.commit()
            assert load("out") == {"w": stored(want)}
        del array
        assert np.array_equal(np.load(mount / "w.npy"), want.astype(np.float32))
    mount.unmount()
    assert load("out") == {"w": stored(want)}


def test_a_reader_sees_what_a_writer_changes():
    save("m", {"w": f32(9000)})
    mount = Mount("m", "-O", "out")
    with (
        open(mount / "w.npy", "rb", buffering=0) as reader,
        open(mount / "w.npy", "wb", buffering=0) as writer,
    ):
        for start in range(3):
            os.pwrite(writer.fileno(), npy(f32(9000, start=start)), 0)
            assert os.pread(reader.fileno(), MIB, 0) == npy(f32(9000, start=start))


def test_open_handles_survive_rename_unlink_and_publish():
    save("m", {"a": f32(9000), "b": f32(9000, start=1)})
    mount = Mount("m", "-O", "m")
    data = npy(f32(9000, start=2))
    with open(mount / "a.npy", "rb") as a, open(mount / "b.npy", "rb") as b, open(mount / "c", "wb", 0) as c:
        c.write(data[:5000])
        sh("cd mnt; mv a.npy z.npy; rm b.npy; mv c c.npy")
        mount.commit(code=3)
        c.write(data[5000:])
        assert a.read() == npy(f32(9000)) and b.read() == npy(f32(9000, start=1))
    mount.unmount()
    assert load("m") == all_stored({"z": f32(9000), "c": f32(9000, start=2)})


def test_modes_times_and_empty_folders_last_as_long_as_the_mount():
    save("m", {"a": f32(1)}, {"k": "v"})
    mount = Mount("m", "-O", "m")
    inode = os.stat("m").st_ino
    sh("cd mnt; mkdir empty; chmod 600 a.npy; touch -d @1000 a.npy; chown $(id -u):$(id -g) a.npy")
    assert "nothing changed" in mount.commit().stdout
    assert run("stat", "-c", "%a %Y", mount / "a.npy").stdout == "600 1000\n" and (mount / "empty").is_dir()
    for call in (os.symlink, os.link):
        with pytest.raises(OSError) as caught:
            call(mount / "a.npy", mount / "b.npy")
        assert caught.value.errno == errno.EPERM
    mount.unmount()
    assert os.stat("m").st_ino == inode
    mount = Mount("-O", "m")
    (mount / "__metadata__.json").unlink()
    mount.unmount()
    assert metadata_of("m") is None


def test_a_tensor_renamed_to_a_scratch_name_is_kept():
    save("m", {"a": f32(3), "b": f32(1)})
    mount = Mount("m", "-O", "m")
    os.rename(mount / "a.npy", mount / "a.bak")
    assert "a.bak" in mount.unmount(code=3).stderr
    assert list(load("m")) == ["b"] and read_folder("m.left-out") == {"a.bak": npy(f32(3))}


def test_a_failed_overwrite_never_brings_back_an_older_tensor():
    save("m", {"w": f32(9)})
    mount = Mount("m", "-O", "m")
    np.save(mount / "w.npy", f32(9, start=1))
    mount.commit()
    sh("cd mnt; cp w.npy ../w; rm w.npy; cp ../w other.npy; head -c 130 ../w > w.npy")
    assert "keeps" not in mount.unmount(code=3).stderr and list(load("m")) == ["other"]


def test_rm_while_listing_skips_nothing():
    save("m", {f"t{number}": f32(1) for number in range(3000)})
    mount = Mount("m", "-O", "out")
    for each in os.scandir(mount.path):
        os.unlink(each.path)
    assert "3000 removed" in mount.unmount().stdout and load("out") == {}
