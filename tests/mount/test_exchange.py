"""Republishing a model folder: it stays in place, and others' files in it stay as they are."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import BINARY, FAULTY, Mount, needs_root, read_folder, run, sh, tm
from judges import all_stored, f32, load, save, save_sharded

SHARDS = [{f"t{n}": f32(9, start=n), f"u{n}": f32(9)} for n in range(3)]
NAMES = [f"model-0000{n}-of-00003.safetensors" for n in (1, 2, 3)]
INDEX = "model.safetensors.index.json"
THEIRS = {"theirs": f32(1)}


def edit(mount):
    edits = {f"t{n}": f32(2, start=n) for n in range(3)}
    for name, array in edits.items():
        np.save(mount / f"{name}.npy", array)
    return all_stored(edits)


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("force", [[], ["--force"]])
def test_a_shard_that_we_never_had_stays(crash, force):
    tensors = save_sharded("d", SHARDS)
    mount = Mount("d", "-O", "out/", *force)
    mount.commit()
    theirs = save("out/model-00001-of-00009.safetensors", THEIRS)
    tensors |= edit(mount)
    mount.commit()
    if crash:
        mount.kill()
        mount = Mount("d", "-O", "out/")
    mount.unmount()
    os.rename("out/model-00001-of-00009.safetensors", "theirs")
    assert load("theirs") == theirs and load("out") == tensors


@pytest.mark.parametrize("name", [NAMES[1], "model.safetensors"])
@pytest.mark.parametrize("when", ["before the first publish", "after it", "after a resume"])
@pytest.mark.parametrize("force", [[], ["--force"]])
def test_a_shard_in_our_way_is_refused(name, when, force):
    tensors = save_sharded("d", SHARDS)
    mount = Mount("d", "-O", "out/", *force)
    if when != "before the first publish":
        mount.commit()
    if when == "after a resume":
        mount.kill()
        mount = Mount("d", "-O", "out/", *force)
    save(f"out/{name}", THEIRS)
    before = read_folder("out")
    tensors |= edit(mount)
    assert f"another program has written {os.getcwd()}/out/{name}" in mount.unmount(code=1).stderr
    assert read_folder("out") == before
    os.unlink(f"out/{name}")
    mount.unmount()
    assert load("out") == tensors


def test_a_shard_that_we_would_delete_stays_if_it_has_changed():
    save_sharded("d", SHARDS)
    mount = Mount("-O", "d/")
    sh("rm mnt/?0.npy")
    theirs = save("other", THEIRS)
    os.rename("other", f"d/{NAMES[0]}")
    mount.unmount()
    assert load(f"d/{NAMES[0]}") == theirs and NAMES[0] not in Path("d", INDEX).read_text()


@pytest.mark.parametrize("size", ["80", "1GB"])
def test_a_variant_leaves_the_full_model_beside_it(size):
    save_sharded("out", SHARDS)
    full = read_folder("out")
    half = save("half/model.fp16-00001-of-00001.safetensors", {name: f32(30).astype("f2") for name in "ab"})
    index = {"weight_map": dict.fromkeys(half, "model.fp16-00001-of-00001.safetensors")}
    Path("half/model.safetensors.index.fp16.json").write_text(json.dumps(index))
    tm("pack", "--force", "--max-shard-size", size, "-O", "out/", "half")
    files = read_folder("out")
    assert full.items() <= files.items() and all("fp16" in name for name in files.keys() - full.keys())
    assert {n: t for shard in Path("out").glob("*fp16*.safetensors") for n, t in load(shard).items()} == half


def test_one_changed_shard_is_one_rename():
    tensors = save_sharded("d", SHARDS)
    mount = Mount("d", "-O", "out/", binary=FAULTY, env=os.environ | {"TM_TRACE": f"{os.getcwd()}/log"})
    mount.commit()
    np.save(mount / "t1.npy", f32(9, start=7))
    os.unlink("log")
    mount.commit()
    calls = [line.split() for line in Path("log").read_text().splitlines() if "/out/" in line]
    assert [call[-1] for call in calls if call[0] in ("rename", "unlink")] == [
        os.path.abspath(f"out/{NAMES[1]}")
    ]
    assert load("out") == tensors | all_stored({"t1": f32(9, start=7)})


def crash_in_mid_exchange(act):
    """`act` gets the environment for the faulty build. It dies with one new shard in place."""
    shutil.copytree("d", "pristine")
    act(os.environ | {"TM_TRACE": f"{os.getcwd()}/log"})
    calls = Path("log").read_text().splitlines()
    moves = [n for n, call in enumerate(calls, 1) if call.startswith("rename") and "folder.next/" in call]
    sh("rm -r d; mv pristine d")
    act(os.environ | {"TM_FAULT": f"kill:{moves[1]}"})
    assert os.listdir("d") == NAMES[:1]


@pytest.mark.parametrize(
    ("place", "source", "output"), [(".", f"d/{INDEX}", "d/"), ("d", ".", "./"), ("d", INDEX, "../d/")]
)
def test_the_same_command_finishes_an_exchange(place, source, output):
    tensors = save_sharded("d", SHARDS)
    point = os.path.abspath("mnt")

    def act(environment):
        mount = Mount(source, "-O", output, at=point, cwd=place, binary=FAULTY, env=environment)
        tensors.update(edit(mount))
        mount.unmount(code=None)

    crash_in_mid_exchange(act)
    os.makedirs("d", exist_ok=True)
    assert "only 1 of its 3 shards" in tm("ls", "d", code=1).stderr
    save(f"d/{NAMES[2]}", THEIRS)
    assert "another program" in tm(source, "-O", output, point, cwd=place, code=1).stderr
    os.unlink(f"d/{NAMES[2]}")
    Mount(source, "-O", output, at=point, cwd=place).unmount()
    assert load("d") == tensors and not list(Path().glob(".*"))


def test_the_same_pack_finishes_an_exchange():
    save_sharded("d", SHARDS)
    command = ["pack", "--cast", "F16", "-O", "d/", f"d/{INDEX}"]
    crash_in_mid_exchange(lambda environment: run(FAULTY, *command, code=None, env=environment))
    run(BINARY, *command)
    assert load("d") == all_stored({n: t.astype("f2") for shard in SHARDS for n, t in shard.items()})


@needs_root
def test_a_folder_in_a_lower_layer_of_overlayfs():
    sh("mkdir layers top; mount -t tmpfs tmpfs layers; mkdir layers/upper layers/work")
    tensors = save_sharded("lower/d", SHARDS)
    sh(
        "mount -t overlay overlay -o lowerdir=lower,upperdir=layers/upper,"
        "workdir=layers/work,redirect_dir=off top"
    )
    mount = Mount("-O", "top/d/")
    tensors |= edit(mount)
    mount.unmount()
    assert load("top/d") == tensors


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("output", ["out", "out/"])
@pytest.mark.parametrize("change", ["touch $f", "cp $f copy; mv copy $f", "patch"])
def test_all_of_its_content_tells_whether_a_file_is_still_ours(change, output, resume):
    """The patch lies between the blocks that a sample reads."""
    tensors = save("m", {"big": f32(4 << 20), "small": f32(3), "tail": f32(4 << 20)})
    mount = Mount("m", "-O", output, "--no-autosave")
    mount.commit()
    path = Path("out/model.safetensors" if output.endswith("/") else "out")
    patch = "printf 1234 | dd of=$f bs=1 seek=16900000 conv=notrunc"
    sh(f"sleep 0.02; f={path}; {patch if change == 'patch' else change}")
    before = path.read_bytes()
    os.rename(mount / "small.npy", mount / "renamed.npy")
    if resume:
        mount.kill()
        os.utime(path)
        mount = Mount("m", "-O", output, "--no-autosave")
    if change == "patch":
        assert "another program has written" in mount.unmount(code=1).stderr and path.read_bytes() == before
    else:
        mount.unmount()
        assert load("out")["renamed"] == tensors["small"]


def test_an_untouched_shard_that_is_not_canonical_is_shown_and_stays_as_it_is():
    save_sharded("d", SHARDS)
    path = Path("d", NAMES[0])
    data = path.read_bytes()
    size = int.from_bytes(data[:8], "little")
    odd = (size + 8).to_bytes(8, "little") + data[8 : 8 + size] + b" " * 8 + data[8 + size :]
    path.write_bytes(odd)
    mount = Mount("d", "-O", "d/")
    for steps in ["rm mnt/t1.npy", "mv mnt/t0.npy mnt/x.npy", "mv mnt/x.npy mnt/t0.npy"]:
        sh(steps)
        shown = read_folder("mnt/.model")
        mount.commit()
        assert read_folder("d") == shown and (path.read_bytes() == odd) == ("t0.npy mnt/x" not in steps)
