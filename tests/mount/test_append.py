"""Writing once: a new archive is appended to, and published with no copy."""

import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from appending import TENSORS, finish_without_a_copy, start, write
from disks import fsync
from harness import MIB, Mount, needs_root, run, sh, tm
from judges import all_stored, f32, is_appended, load, metadata_of, npy, reference


def order_in(path):
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    header.pop("__metadata__", None)
    return sorted(header, key=lambda name: header[name]["data_offsets"])


def by_memmap(path, array):
    mapped = np.lib.format.open_memmap(path, "w+", array.dtype, array.shape)
    mapped[::-1] = array[::-1]
    mapped.flush()


def by_command(*command):
    def copy(path, array):
        np.save(f"plain-{path.name}", array)
        run(*command, f"plain-{path.name}", path)

    return copy


def in_small_pieces(path, array):
    data = npy(array)
    with open(path, "wb", buffering=0) as file:
        file.truncate(len(data))
        for piece in (data[:7], data[7:100], data[100:131], data[131:]):
            file.write(piece)


WRITERS = {
    "numpy.save": np.save,
    "open_memmap": by_memmap,
    "cp": by_command("cp"),
    "cp --sparse": by_command("cp", "--sparse=always"),
    "rsync": by_command("rsync", "-a"),
    "rsync --preallocate": by_command("rsync", "--preallocate", "--inplace"),
    "pieces": in_small_pieces,
}


@pytest.mark.parametrize("output", ["out", "out/"])
@pytest.mark.parametrize("writers", [1, 4])
@pytest.mark.parametrize("way", WRITERS)
def test_every_way_of_writing_goes_straight_to_its_place(way, writers, output):
    mount = start("-O", output)
    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(lambda name: WRITERS[way](mount / f"{name}.npy", TENSORS[name]), TENSORS))
    assert all((mount / f"{name}.npy").read_bytes() == npy(array) for name, array in TENSORS.items())
    assert finish_without_a_copy(mount) == all_stored(TENSORS)
    assert writers > 1 or order_in("out/model.safetensors" if "/" in output else "out") == list(TENSORS)


@pytest.mark.threads
def test_writers_readers_and_commits_at_once():
    tensors = {f"t{number}": f32(1 << 20, start=number) for number in range(40)}
    mount = Mount("-O", "out/", "--max-shard-size=20MB")

    def work(name):
        np.save(mount / f"{name}.npy", tensors[name])
        np.save(mount / f"{name}.gone.npy", f32(9))
        assert np.array_equal(np.load(mount / f"{name}.npy"), tensors[name])
        os.unlink(mount / f"{name}.gone.npy")
        fsync(mount / f"{name}.npy")
        if name in ("t25", "t35"):
            mount.commit(code=None)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, tensors))
    mount.unmount()
    assert load("out") == all_stored(tensors)


@pytest.mark.parametrize(("size", "appended"), [(64 * MIB - 4, False), (64 * MIB, True)])
def test_a_small_archive_is_canonical_and_pack_makes_a_large_one_so(size, appended):
    tensors = {"b": f32(size // 4 - 1), "a": f32(1)}
    mount = Mount("-O", "out")
    write(mount, tensors)
    assert "copied" not in mount.unmount().stdout and is_appended("out") == appended
    tm("pack", "out", "-O", "packed")
    assert Path("packed").read_bytes() == reference(tensors)
    assert (Path("out").read_bytes() == reference(tensors)) != appended


def test_names_metadata_and_values_can_change_until_the_end():
    mount = start()
    tensors = {"large": f32(3 * MIB), "empty": f32(0, 3), "scalar": f32()}
    write(mount, tensors | {"last": f32(9)})
    sh('cd mnt; rm last.npy; mv scalar.npy s.npy; echo \'{"k": "v"}\' > __metadata__.json')
    mapped = np.load(mount / "large.npy", "r+")
    mapped[[0, -1]] = tensors["large"][[0, -1]] = 7
    del mapped
    tensors["s"] = tensors.pop("scalar")
    live = (mount / ".model/model.safetensors").read_bytes()
    assert finish_without_a_copy(mount) == all_stored(tensors) and metadata_of("out") == {"k": "v"}
    assert Path("out").read_bytes() == live


def test_shards_fill_in_the_order_written():
    mount = start("-O", "out", "--max-shard-size=1300000")
    tensors = TENSORS | {"huge": f32(MIB), "end": f32(1)}
    write(mount, tensors)
    assert finish_without_a_copy(mount) == all_stored(tensors)
    shards = sorted(Path("out").glob("*.safetensors"))
    assert list(map(order_in, shards)) == [["z", "a"], ["q", "b"], ["huge"], ["end"]]


@needs_root
@pytest.mark.heavy
@pytest.mark.parametrize("options", [[], ["--max-shard-size=100MB"]])
def test_512_mib_are_saved_on_a_disk_of_640(options):
    sh("mkdir disk; mount -t tmpfs -o size=640m tmpfs disk")
    mount = Mount("-O", "disk/out", *options)
    tensors = {f"t{number}": f32(8 * MIB, start=number) for number in range(16)}
    write(mount, tensors)
    assert finish_without_a_copy(mount, "disk/out") == all_stored(tensors)


def test_the_output_has_no_more_readers_than_its_tensors():
    mount = start()
    write(mount)
    os.chmod(mount / "a.npy", 0o600)
    finish_without_a_copy(mount)
    assert stat.S_IMODE(os.stat("out").st_mode) == 0o600


def test_a_last_tensor_that_was_synced_and_removed_gives_up_its_place():
    mount = start()
    write(mount, TENSORS | {"last": f32(9)})
    fsync(mount / "last.npy")
    os.unlink(mount / "last.npy")
    assert finish_without_a_copy(mount) == all_stored(TENSORS)


@needs_root
def test_space_that_was_reserved_before_the_header_stays_reserved():
    sh("mkdir disk; mount -t tmpfs -o size=8m tmpfs disk")
    mount, data = start("-O", "disk/out"), npy(f32(MIB))
    with open(mount / "a.npy", "wb", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, len(data))
        file.write(data[:128])
        sh("cat /dev/zero > disk/filler", code=1)
        assert file.write(data[128:]) == len(data) - 128
        os.unlink("disk/filler")
    assert finish_without_a_copy(mount, "disk/out") == all_stored({"a": f32(MIB)})
