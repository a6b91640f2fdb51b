"""--reflink, and cloning without it. New space is measured on loop filesystems."""

import json
import os
import random
import re
from pathlib import Path

import numpy as np
import pytest
from disks import Disk
from harness import MIB, Mount, needs_root, read_folder, run, sh, tm
from judges import (
    BF16,
    BITS,
    NATIVE,
    all_stored,
    f32,
    laid_out,
    load,
    random_tensor,
    reference,
    save,
    save_sharded,
    values,
)

PART = 2 * MIB
TENSORS = {f"w{n}": f32(PART // 4, start=n) for n in range(6)} | {
    "w1.odd": f32(33),
    "z": np.ones(PART + 3, "u1"),
}


def is_aligned(path):
    data = Path(path).read_bytes()
    length = int.from_bytes(data[:8], "little")
    entries = [entry for name, entry in json.loads(data[8 : 8 + length]).items() if name != "__metadata__"]
    return all((length + e["data_offsets"][0]) * 8 % BITS[e["dtype"]] == 0 for e in entries)


# Each gives the tensors that result, and the most bytes that may be copied.
def rename(mount):
    os.rename(mount / "w0.npy", mount / f"{'x' * 100}.npy")
    return {"x" * 100 if name == "w0" else name: array for name, array in TENSORS.items()}, 0


def replace(mount):
    np.save(mount / "w2.npy", -TENSORS["w2"])
    return TENSORS | {"w2": -TENSORS["w2"]}, PART


def append(mount):
    np.save(mount / "a.npy", np.arange(1001))
    return TENSORS | {"a": np.arange(1001)}, 0


def edit_metadata(mount):
    (mount / "__metadata__.json").write_text('{"a note": "of some length"}')
    return TENSORS, 0


def remove_odd(mount):
    os.unlink(mount / "w1.odd.npy")
    return {name: array for name, array in TENSORS.items() if name != "w1.odd"}, 2 * PART


@needs_root
@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["xfs", "btrfs"])
def test_an_edit_costs_the_bytes_that_changed(kind):
    Disk(kind)
    for source, output in [("one", "out"), ("one", "one"), ("many", "out/"), ("many", "many/")]:
        for edit in [rename, replace, append, edit_metadata, remove_odd]:
            sh("rm -rf disk/*")
            names = sorted(TENSORS)
            if source == "one":
                save("disk/one", TENSORS)
            else:
                save_sharded("disk/many", [{n: TENSORS[n] for n in part} for part in (names[:5], names[5:])])
            sh(f"cp -rl disk/{source} disk/held")
            mount = Mount(f"disk/{source}", "-O", f"disk/{output}", "--reflink", "--no-autosave")
            want, changed = edit(mount)
            summary = mount.unmount().stdout
            assert re.search(r"cloned [\d.]+\sMB, copied [\d.]+\s\w+$", summary, re.MULTILINE)
            assert load(f"disk/{output}") == all_stored(want)
            assert own_bytes(f"disk/{output}") <= changed + 7 * PART // 100, (output, edit)


def own_bytes(path):
    """What the extents of its files take that no other file shares."""
    files = [file for file in [Path(path), *Path(path).rglob("*")] if file.is_file()]
    rows = [run("filefrag", "-sv", "-b4096", file).stdout for file in files if file.stat().st_nlink == 1]
    extents = re.findall(r"^ *\d+: +\d+\.\. *\d+: +\d+\.\. *\d+: +(\d+):(.*)", "".join(rows), re.MULTILINE)
    assert extents
    return sum(4096 * int(blocks) for blocks, flags in extents if not re.search("shared|inline", flags))


@needs_root
@pytest.mark.parametrize("kind", ["xfs", "btrfs"])
def test_without_the_flag_what_is_unchanged_is_cloned_and_all_is_canonical(kind):
    Disk(kind)
    save_sharded("disk/m", [{"a": f32(PART)}, {"b": f32(5000), "c": f32(5000).astype(BF16)}])
    Path("disk/m/tokenizer.model").write_bytes(os.urandom(PART + 5))
    if kind == "xfs":  # There is no room for a copy, not even for a moment.
        run("fallocate", "-l", os.statvfs("disk").f_bavail * 4096 - 2 * PART, "disk/filler")
    tm("pack", "disk/m", "-O", "disk/out/", "--rename=^c$=a longer name")
    assert own_bytes("disk/out") < 100_000
    files = read_folder("disk/out")
    assert files["tokenizer.model"] == Path("disk/m/tokenizer.model").read_bytes()
    assert all(data == reference(load(f"disk/out/{n}")) for n, data in files.items() if n.endswith("tensors"))


def test_a_filesystem_that_cannot_clone_copies_and_says_so(in_memory):
    tensors = save("m", {"a": f32(9000)})
    summary = tm("pack", "m", "-O", "out", "--reflink", "--rename=a=longer").stdout
    assert re.search(r"cloned 0\sbytes, copied 40.2\skB: this filesystem cannot clone", summary)
    assert load("out") == {"longer": tensors["a"]}


@pytest.mark.parametrize("seed", range(8))
def test_any_edit_of_any_order_stays_valid_and_aligned(seed):
    rng, bits = random.Random(seed), np.random.default_rng(seed)

    def tensor():
        return random_tensor(bits, rng.choice(list(NATIVE)), [rng.choice([0, 1, 3, 8, 4096, 5001])])

    tensors = {name: tensor() for name in rng.sample("abcdefghijkl", 8)}
    Path("m").write_bytes(laid_out(tensors) if seed % 2 else reference(tensors))
    mount = Mount("m", "-O", "out", "--reflink", "--no-autosave")
    for _ in range(25):
        name, other = rng.sample("abcdefghijkl", 2)
        if name in tensors and rng.random() < 0.3:
            os.rename(mount / f"{name}.npy", mount / f"{other}.npy")
            tensors[other] = tensors.pop(name)
        else:
            tensors[name] = tensor()
            np.save(mount / f"{name}.npy", values(tensors[name]))
        mount.commit()
        assert load("out") == tensors and is_aligned("out")


@needs_root
@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["xfs", "btrfs"])
def test_a_replaced_tensor_reaches_the_disk_once(kind):
    Disk(kind)
    device = Path(run("findmnt", "-no", "SOURCE", "disk").stdout.strip()).name

    def written():
        return int(Path("/sys/block", device, "stat").read_text().split()[6]) * 512

    array = f32(4 * MIB)
    save("disk/m", {"a": array, "b": array})
    costs = []
    for _ in range(3):  # Another program's sync may send the staged file there too.
        sh("rm -f disk/out; sync -f disk")
        mount, before = Mount("disk/m", "-O", "disk/out", "--reflink", "--no-autosave"), written()
        np.save(mount / "b.npy", -array)
        mount.unmount()
        costs.append(written() - before)
    assert array.nbytes <= min(costs) < 1.5 * array.nbytes
    assert load("disk/out") == all_stored({"a": array, "b": -array})
