"""Work folders that released builds wrote (see freeze.py). They stand for users' disks: never edit them."""

import json
import os
import shutil
from pathlib import Path

import pytest
from freeze import MORE_COMPANIONS, PILED, PILING, publish_source
from harness import ROOT, Mount, read_folder
from hubs import REPO
from judges import BF16, all_stored, f32, load, metadata_of, npy

RELEASED = ROOT / "tests/mount/released"
EDITED = {"d/a": f32(3), "b": f32(2, start=5).astype(BF16), "c": f32(5), "still": f32(6), "new": f32(2, 3).T}


def versions(name):
    return pytest.mark.parametrize("version", sorted(path.parent.name for path in RELEASED.glob(f"*/{name}")))


def thaw(version, name):
    """Git keeps no times, and a work folder knows its source by them."""
    shutil.copytree(RELEASED / version / name, ".", dirs_exist_ok=True)
    for path, time in json.loads(Path("times.json").read_text()).items():
        os.utime(path, ns=(time, time))
    os.unlink("times.json")


@versions("in-place")
@pytest.mark.parametrize("crashes", [0, 1])
@pytest.mark.parametrize(("name", "output"), [("new-file", "out"), ("in-place", "m")])
def test_a_single_file_resumes(version, name, output, crashes):
    thaw(version, name)
    for _ in range(crashes):
        Mount("m", "-O", output, "--no-autosave").kill()
    mount = Mount("m", "-O", output)
    assert "resumed" in mount.stderr and (mount / "late.npy").read_bytes() == npy(f32(7))
    assert "new.npy: incomplete: 140 of 164 bytes; the archive keeps" in mount.unmount(code=3).stderr
    assert load(output) == all_stored(EDITED | {"late": f32(7)}) and metadata_of(output) == {"k": "w"}
    assert read_folder(f"{output}.left-out") == {"new.npy": npy(f32(9))[:140]}
    assert not list(Path().glob(".*"))


@versions("mid-exchange")
@pytest.mark.parametrize("source", ["m", "m/model.safetensors.index.json"])
def test_a_model_folder_in_mid_exchange_resumes(version, source):
    thaw(version, "mid-exchange")
    assert list(Path(".m.tensormount/folder.next").glob("*.safetensors"))
    Mount(source, "-O", "m/").unmount()
    assert load("m") == all_stored(EDITED) and Path("m/config.json").read_text() == "{}\n"
    assert [metadata_of(shard) for shard in Path("m").glob("*.safetensors")] == [{"k": "w"}] * 3
    assert os.listdir() == ["m"]


@versions("companions-new")
@pytest.mark.parametrize("crashes", [0, 1])
@pytest.mark.parametrize(("name", "output"), [("companions-new", "out/"), ("companions-in-place", "m/")])
def test_companions_resume(version, name, output, crashes):
    thaw(version, name)
    weights = Path("m/model.safetensors").read_bytes()
    # Before version 5, every file was a companion.
    command = ["m", "-O", output, *(MORE_COMPANIONS if version >= "v5" else [])]
    for _ in range(crashes):
        Mount(*command).kill()
    Mount(*command).unmount()
    assert read_folder(output) == {
        "model.safetensors": weights,
        "config.json": b'{"step": 2}\n',
        "README.md": b"source\nmore\n",
        "voice.dat": b"early\n",
        "notes.dat": b"added\n",
        "same.dat": b"source\n",
        "extra/table.csv": b"late\n",
    }


@versions("piles")
@pytest.mark.parametrize("crashes", [0, 1])
def test_piles_resume(version, crashes):
    thaw(version, "piles")
    assert len(list(Path(".out.tensormount/staged").glob("pile-*"))) == 3
    for _ in range(crashes):
        Mount(*PILING).kill()
    assert "half.npy: incomplete: 140 of 164 bytes" in Mount(*PILING).unmount(code=3).stderr
    assert load("out") == all_stored(PILED)
    assert read_folder("out.left-out") == {"half.npy": npy(f32(9))[:140]}


@versions("remote")
def test_a_remote_source_resumes_at_its_commit(version, hub):
    thaw(version, "remote")
    publish_source(hub)
    hub.commit({"README.md": b"The weights have moved."})
    Mount(f"hf://{REPO}", "-O", "out").unmount()
    assert load("out") == all_stored(EDITED) and metadata_of("out") == {"k": "w"}


@versions("odd-tensors")
@pytest.mark.parametrize("crashes", [0, 1])
def test_what_a_release_took_for_a_tensor_stays_one(version, crashes):
    thaw(version, "odd-tensors")
    for _ in range(crashes):
        Mount("m", "-O", "m", "--no-autosave").kill()
    Mount("m", "-O", "m").unmount()
    eight, sparse = f32(4, start=2).astype("float8_e4m3fn"), (f32(3000) == 0).astype("f4")
    assert load("m") == all_stored({"eight": eight, "._hidden": f32(2), "sparse": sparse})


def test_a_good_config_in_the_live_model_stands_in_for_a_broken_one_in_the_root():
    thaw("v5", "two-configs")
    Mount("m", "-O", "out/").unmount(code=3)
    assert Path("out/config.json").read_text() == "[1]\n"
    assert read_folder("out.left-out") == {"config.json": b"[2\n"}


@pytest.mark.parametrize("name", ["wrapped", "stray"])
@pytest.mark.parametrize("crashes", [0, 1])
def test_a_source_means_what_it_meant_to_the_release(name, crashes):
    thaw("v4", name)
    for _ in range(crashes):
        Mount("m", "-O", "out/", "--no-autosave").kill()
    Mount("m", "-O", "out/").unmount()
    assert load("out") == all_stored({"model/a": f32(3), "late": f32(7)})
