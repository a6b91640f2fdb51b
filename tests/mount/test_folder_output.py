"""Model folders as the output."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from harness import Mount, read_folder, sh, tm
from judges import all_stored, f32, load, reference, save, save_sharded

SHARDS = [{f"layers.{n}.w": f32(250, start=n), f"layers.{n}.b": f32(250)} for n in (1, 2, 10)]
NAMES = [f"model-0000{n}-of-00003.safetensors" for n in (1, 2, 3)]
INDEX = "model.safetensors.index.json"


def inodes(folder):
    return {file.name: file.stat().st_ino for file in Path(folder).iterdir()}


def rewritten(folder, before):
    return {name for name, inode in inodes(folder).items() if before.get(name) != inode}


def test_it_keeps_the_layout_and_gets_config_and_tokenizer():
    tensors = save_sharded("d", SHARDS, {"format": "pt"})
    sh("cd d; echo c > config.json; echo t > blob; ln -s blob tokenizer.model; touch pytorch_model.bin")
    mount = Mount("d", "-O", "out/")
    np.save(mount / "layers.1.w.npy", f32(3))
    np.save(mount / "new.npy", f32(1))
    os.rename(mount / "layers.2.b.npy", mount / "moved.npy")
    mount.unmount()
    files = read_folder("out")
    assert sorted(files) == sorted([*NAMES, INDEX, "config.json", "tokenizer.model"])
    assert files["tokenizer.model"] == b"t\n" and not os.path.islink("out/tokenizer.model")
    assert files[NAMES[0]] == reference(SHARDS[0] | {"layers.1.w": f32(3)}, {"format": "pt"})
    assert set(load(f"out/{NAMES[1]}")) == {"layers.2.w", "moved"} and "new" in load(f"out/{NAMES[2]}")
    total = sum(len(tensor.data) for tensor in load("out").values())
    assert json.loads(files[INDEX])["metadata"] == {"total_size": total} and load("d") == tensors


@pytest.mark.parametrize(("size", "shards"), [("2KB", 3), ("1999", 6), ("4KiB", 2), ("1", 6), ("0.5 GB", 1)])
def test_max_shard_size(size, shards):
    tensors = save("m", SHARDS[0] | SHARDS[1] | SHARDS[2])
    Mount("m", "-O", "out", "--max-shard-size", size).unmount()
    assert load("out") == tensors and len(list(Path("out").glob("*.safetensors"))) == shards
    assert shards != 3 or [load(f"out/{name}") for name in NAMES] == [all_stored(shard) for shard in SHARDS]


def test_a_later_publish_rewrites_only_what_changed():
    save_sharded("d", SHARDS)
    mount = Mount("d", "-O", "out/")
    mount.commit()
    sh("mkdir out/notes; echo mine > out/notes/a; echo mine > out/README")
    before = inodes("out")
    np.save(mount / "layers.2.w.npy", f32(1))
    mount.commit()
    assert rewritten("out", before) == {NAMES[1], INDEX}
    sh("rm mnt/layers.1.*")
    mount.unmount()
    assert sorted(read_folder("out")) == ["README", *NAMES[1:], INDEX, "notes/a"] and len(load("out")) == 4


def test_a_folder_in_place():
    tensors = save_sharded("d", SHARDS)
    before = inodes("d")
    mount = Mount("-O", "d/")
    np.save(mount / "layers.10.w.npy", f32(1))
    mount.unmount()
    tensors |= all_stored({"layers.10.w": f32(1)})
    assert rewritten("d", before) == {NAMES[2], INDEX} and load("d") == tensors
    Mount("d", "-O", "d", "--max-shard-size", "1GB").unmount()
    assert os.listdir("d") == ["model.safetensors"] and load("d") == tensors


def test_an_existing_folder_needs_force():
    save_sharded("out", SHARDS)
    Path("out/mine").touch()
    tensors = save("m", {"a": f32(1)})
    assert "--force" in tm("m", "mnt", "-O", "out/", code=1).stderr
    assert "part of the source" in tm(f"out/{NAMES[0]}", "mnt", "-O", "out/", "--force", code=1).stderr
    Mount("m", "-O", "out/", "--force").unmount()
    assert sorted(os.listdir("out")) == ["mine", "model.safetensors"] and load("out") == tensors


def test_a_lone_file_gets_the_name_that_loaders_look_for():
    tensors = save("run/epoch3.safetensors", {"new": f32(1)})
    Path("run/config.json").touch()
    save("out/model.safetensors", {"old": f32(1)})
    tm("pack", "--force", "-O", "out/", "run/epoch3.safetensors")
    assert sorted(os.listdir("out")) == ["config.json", "model.safetensors"] and load("out") == tensors


def test_a_resume_keeps_an_edited_config():
    save_sharded("d", SHARDS)
    Path("d/config.json").write_text("theirs")
    mount = Mount("d", "-O", "out/")
    mount.commit()
    Path("out/config.json").write_text("mine")
    mount.kill()
    Mount("d", "-O", "out/").unmount()
    assert Path("out/config.json").read_text() == "mine"


def test_another_program_may_add_a_file_but_its_shard_is_not_overwritten():
    save_sharded("d", SHARDS)
    mount = Mount("d", "-O", "out/")
    mount.commit()
    save("out/lora.safetensors", {"x": f32(1)})
    mount.commit()
    save(f"out/{NAMES[0]}", {"x": f32(1)})
    assert NAMES[0] in mount.unmount(code=1).stderr


def test_a_loss_in_an_untouched_shard_is_reported():
    save("m", {"a": f32(4, start=1) * 1e-20, "b": f32(4)})
    mount = Mount("m", "-O", "out/", "--cast=F16", "--max-shard-size=8")
    sh("sync mnt")
    np.save(mount / "b.npy", f32(3))
    assert "a: 4 values became zero in F16" in mount.unmount().stdout


def test_in_place_a_hidden_twin_does_not_come_back():
    save_sharded("d", [{"a": f32(1), "twin": f32(2)}, {"b": f32(1), "twin": f32(3)}])
    mount = Mount("-O", "d/")
    os.unlink(mount / "twin.npy")
    mount.unmount()
    assert set(load("d")) == {"a", "b"}
