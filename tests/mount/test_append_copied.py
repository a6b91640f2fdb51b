"""When an archive cannot be written once: what is copied, and the reason that is given."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from appending import TENSORS, finish_without_a_copy, piles, start, write
from disks import Disk, fsync
from harness import needs_root, read_folder, sh, wait_until
from judges import all_stored, f32, load, metadata_of, npy, reference

OBSTACLES = {
    "removed": ("rm mnt/a.npy", "a file written before q was removed, replaced or left out"),
    "replaced": ("cp mnt/z.npy x; cp x mnt/z.npy", "a file written before a was removed"),
    "edited": ("printf 1234 | dd of=mnt/b.npy bs=4 seek=32 conv=notrunc", "b was edited"),
    "transposed": ("cp fortran.npy mnt/", "fortran had to be converted"),
    "odd": ("cp odd.npy tail.npy mnt/", "tail would not be aligned to its type"),
    "scratch": ("cp tail.npy mnt/tail.bak", "a file that is no part of it lies at its end"),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_the_summary_says_why_it_was_copied(obstacle):
    for name, array in dict(fortran=f32(2, 3).T, odd=np.ones(3, bool), tail=f32(2)).items():
        np.save(name, array)
    mount = start()
    write(mount)
    sh(OBSTACLES[obstacle][0])
    tensors = {path.stem: np.load(path) for path in mount.path.glob("*.npy")}
    summary = mount.unmount(code=3 if obstacle == "scratch" else 0).stdout
    assert re.search(rf"copied [\d.]+\sMB, as {OBSTACLES[obstacle][1]}", summary)
    assert load("out") == all_stored(tensors)
    if obstacle == "scratch":
        assert read_folder("out.left-out") == {"tail.bak": npy(f32(2))}
    else:
        assert Path("out").read_bytes() == reference(tensors)


@pytest.mark.parametrize(
    ("options", "denied", "reason"),
    [(["--cast=F16"], "", "z had to be converted"), ([], "link", "this filesystem has no hard links")],
)
def test_a_cast_and_a_filesystem_without_links_lead_to_the_copy(options, denied, reason):
    mount = start("-O", "out", *options, TM_DENY=denied)
    write(mount)
    assert f", as {reason}" in mount.unmount().stdout
    assert load("out") == all_stored({n: t.astype("f2" if options else "f4") for n, t in TENSORS.items()})


def test_a_work_folder_that_is_resumed_where_links_fail_is_copied():
    mount = start()
    write(mount)
    mount.kill()
    assert "as this filesystem has no hard links" in start(TM_DENY="link").unmount().stdout
    assert load("out") == all_stored(TENSORS)


def test_shards_that_become_one_file_are_not_blamed_on_a_commit():
    mount = start("-O", "out", "--max-shard-size=1900000")
    write(mount, {name: TENSORS[name] for name in "zaq"} | {"big": f32(30_000)})
    os.unlink(mount / "q.npy")
    assert "as it was begun as several shards" in mount.unmount().stdout


def test_a_tensor_in_fortran_order_does_not_have_its_neighbours_copied():
    mount = start("-O", "out", "--max-shard-size=2000000")
    write(mount, TENSORS | {"a": np.asfortranarray(TENSORS["a"])})
    assert re.search(r"copied 600.\d\skB, as a had to be converted", mount.unmount().stdout)
    assert load("out") == all_stored(TENSORS)


def test_only_the_shard_that_lost_a_tensor_is_copied():
    mount = start("-O", "out", "--max-shard-size=1300000")
    write(mount)
    intact = piles()[1].stat().st_ino
    os.unlink(mount / "z.npy")
    assert re.search(r"copied 600.\d\skB, as a file written before a", mount.unmount().stdout)
    assert os.stat("out/model-00001-of-00002.safetensors").st_ino == intact
    assert load("out") == all_stored({name: TENSORS[name] for name in "aqb"})


@needs_root
def test_a_removed_tensor_frees_its_space_and_a_copy_that_does_not_fit_says_why():
    sh("mkdir disk; mount -t tmpfs -o size=3m tmpfs disk")
    mount = start("-O", "disk/out")
    write(mount)
    free = os.statvfs("disk").f_bfree
    os.unlink(mount / "z.npy")
    (mount / "__metadata__.json").write_text("{}")  # Until another name comes, it may be overwritten.
    wait_until(lambda: (os.statvfs("disk").f_bfree - free) * 4096 > 580_000)
    assert "it must be copied, as a file written before a" in mount.commit(code=1).stderr
    sh("mount -o remount,size=5m disk")
    mount.unmount()
    assert load("disk/out") == all_stored({name: TENSORS[name] for name in "aqb"})


@needs_root
@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs"])
def test_the_room_grows_for_a_large_header(kind):
    Disk(kind)
    mount = start("-O", "disk/out")
    write(mount)
    metadata = {"long": "x" * 20_000_000}
    (mount / "__metadata__.json").write_text(json.dumps(metadata))
    if kind == "btrfs":
        assert "has outgrown its room, which this filesystem cannot enlarge" in mount.unmount().stdout
    else:
        with open(mount / "a.npy", "rb") as reader:
            mount.commit()
            assert reader.read() == npy(TENSORS["a"])
        mount.kill()
        mount = start("-O", "disk/out")
        finish_without_a_copy(mount, "disk/out")
    assert load("disk/out") == all_stored(TENSORS) and metadata_of("disk/out") == metadata


@pytest.mark.parametrize("promise", ["fsync", "resume"])
def test_payloads_that_are_safe_on_the_disk_are_not_moved_for_a_header(promise):
    mount = start()
    write(mount)
    if promise == "fsync":
        fsync(mount / "a.npy")
    else:
        mount.kill()
        mount = start()
    metadata = {"long": "x" * 100_000}
    (mount / "__metadata__.json").write_text(json.dumps(metadata))
    assert "has outgrown its room since a sync or a resume" in mount.unmount().stdout
    assert load("out") == all_stored(TENSORS) and metadata_of("out") == metadata


def test_a_header_past_the_limit_of_the_format_is_refused_and_nothing_is_lost():
    mount = start()
    write(mount)
    (mount / "__metadata__.json").write_text(json.dumps({"long": "x" * 99_999_900}))
    assert "100,000,000" in mount.commit(code=1).stderr
    os.unlink(mount / "__metadata__.json")
    assert finish_without_a_copy(mount) == all_stored(TENSORS)
