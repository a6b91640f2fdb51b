"""What desktops leave in folders, and the capitals that some systems give to names."""

import os
from pathlib import Path

import numpy as np
import pytest
from forge import gguf_of, state_dict, zipped
from harness import Mount, read_folder, sh, tm
from judges import all_stored, f32, load, npy, reference, save, save_sharded

W = {"w": f32(3)}


def test_arrays_in_any_letter_case():
    os.mkdir("d")
    Path("d/W.NPY").write_bytes(npy(f32(3)))
    Path("x.Npy").write_bytes(npy(f32(2)))
    tm("pack", "d", "x.Npy", "-O", "packed")
    mount = Mount("-O", "out")
    sh("cp d/W.NPY x.Npy mnt/")
    mount.unmount()
    assert load("packed") == load("out") == all_stored({"W": f32(3), "x": f32(2)})


def test_a_folder_named_like_an_array_in_capitals_is_a_folder():
    tensors = {"x.NPY/w": f32(3), "x": f32(2)}
    Path("in").write_bytes(reference(tensors))
    tm("extract", "in", "d")
    tm("pack", "d", "-O", "packed")
    mount = Mount("in", "-O", "out")
    sh("cp mnt/x.NPY/w.npy mnt/x.NPY/v.npy")
    mount.unmount()
    assert load("packed") == all_stored(tensors)
    assert load("out") == all_stored(tensors | {"x.NPY/v": f32(3)})


@pytest.mark.parametrize(
    ("name", "data"),
    {
        "MODEL.SAFETENSORS": reference(W),
        "weights.SafeTensors": reference(W),
        "PYTORCH_MODEL.BIN": state_dict(W),
        "Last.CKPT": state_dict(W),
        "m.GGUF": gguf_of(W),
        "m.NPZ": zipped({"w.npy": npy(W["w"])}),
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_checkpoint_in_any_letter_case(name, data):
    os.mkdir("m")
    Path("m", name).write_bytes(data)
    tm("pack", "m", "-O", "out/")
    assert os.listdir("out") == ["model.safetensors"] and load("out") == all_stored(W)


def test_an_index_in_capitals():
    tensors = save_sharded("m", [W, {"b": f32(1)}])
    sh("cd m; mv model.safetensors.index.json model.SAFETENSORS.INDEX.JSON")
    tm("pack", "m", "-O", "out")
    assert load("out") == tensors


def test_an_edit_in_place_keeps_the_capitals():
    save("m/MODEL.SAFETENSORS", W)
    mount = Mount("m", "-O", "m/")
    np.save(mount / "w.npy", f32(5))
    mount.unmount()
    assert read_folder("m") == {"MODEL.SAFETENSORS": reference({"w": f32(5)})}


LITTER = {
    ".DS_Store": b"\0\0\0\1Bud1 junk",
    "._w.npy": b"\0\5\x16\7 junk",
    "._model.safetensors": b"\0\5\x16\7 junk",
    "._empty": b"",
    "Thumbs.db": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1 junk",
}


def strew(folder):
    for name, data in LITTER.items():
        Path(folder, name).write_bytes(data)


@pytest.mark.parametrize("source", ["arrays", "z.npz"])
def test_litter_among_arrays(source):
    os.mkdir("arrays")
    np.save("arrays/w.npy", W["w"])
    strew("arrays")
    Path("z.npz").write_bytes(zipped(read_folder("arrays")))
    assert not tm("pack", source, "-O", "out").stderr and load("out") == all_stored(W)


def test_litter_in_a_mount():
    save("m/model.safetensors", W)
    mount = Mount("m", "-O", "out/")
    strew("mnt")
    Path("mnt/.model/.DS_Store").write_bytes(b"junk")
    assert mount.status()["left_out"] == []
    mount.unmount()
    assert os.listdir("out") == ["model.safetensors"] and sorted(os.listdir()) == ["m", "out"]


@pytest.mark.parametrize("folder", ["mnt", "mnt/.model"])
def test_litter_that_is_renamed_into_place(folder):
    save("m/model.safetensors", W)
    os.mkdir("desktop")
    strew("desktop")
    mount = Mount("m", "-O", "out/")
    # .model takes no new file with a checkpoint's extension.
    sh(f"rsync -r --exclude '*.safetensors' desktop/ {folder}")
    mount.unmount()
    assert os.listdir("out") == ["model.safetensors"] and not os.path.exists("out.left-out")


def test_an_array_under_the_name_of_litter_is_kept():
    save("m", W)
    mount = Mount("m", "-O", "out")
    sh("mv mnt/w.npy mnt/._w.npy; cp mnt/._w.npy mnt/._x.npy")
    mount.unmount(code=3)
    assert read_folder("out.left-out") == dict.fromkeys(["._w.npy", "._x.npy"], npy(W["w"]))


@pytest.mark.parametrize("folder", ["mnt", "mnt/.model"])
@pytest.mark.parametrize("name", ["Thumbs.db", ".DS_Store", "._README.md"])
def test_a_companion_under_the_name_of_litter_is_kept(folder, name):
    save("m/model.safetensors", W)
    Path("m/README.md").write_text("the only copy")
    mount = Mount("m", "-O", "m/")
    sh(f"mv {folder}/README.md {folder}/{name}")
    mount.unmount(code=3)
    assert list(read_folder("m.left-out").values()) == [b"the only copy"]


def test_a_part_of_an_array_under_the_name_of_litter_is_kept():
    mount = Mount("-O", "out")
    np.save(mount / "w.npy", W["w"])
    part = npy(f32(1 << 20))[: 1 << 21]
    (mount / "x.npy").write_bytes(part)
    sh("mv mnt/x.npy mnt/._x.npy")
    mount.unmount(code=3)
    assert read_folder("out.left-out") == {"._x.npy": part}
