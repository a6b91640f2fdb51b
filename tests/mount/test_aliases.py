"""The names that safetensors notes in the metadata for tied weights follow renames."""

import json
import os

import numpy as np
import pytest
from harness import Mount, tm
from judges import f32, metadata_of, save

NOTES = {"format": "pt", "best": "c", "note.txt": "a.bias"}


@pytest.fixture(autouse=True)
def tied(sandbox):
    save("m/model.safetensors", {"a.weight": f32(2), "c": f32(1)}, {"b.weight": "a.weight"} | NOTES)


def test_rename_applies_to_both_names():
    want = {"x.b.weight": "x.a.weight"} | NOTES
    tm("pack", "m", "--rename", "^=x.", "-O", "packed")
    Mount("m", "--rename", "^=x.", "-O", "out/").unmount()
    shown = Mount("m", "--rename", "^=x.")
    assert json.loads((shown / "__metadata__.json").read_text()) == want
    for path in ("packed", "out/model.safetensors", "mnt/.model/model.safetensors"):
        assert metadata_of(path) == want


@pytest.mark.parametrize("edited", [False, True])
def test_mv_moves_the_target_in_place_and_after_a_resume(edited):
    mount = Mount("m", "-O", "m/")
    os.rename(mount / "a.weight.npy", mount / "y.weight.npy")
    if edited:
        np.load(mount / "y.weight.npy", mmap_mode="r+")[0] = 5
    mount.commit()
    assert metadata_of("m/model.safetensors") == {"b.weight": "y.weight"} | NOTES
    os.rename(mount / "y.weight.npy", mount / "z.weight.npy")
    if not edited:
        mount.kill()
        mount = Mount("m", "-O", "m/")
    mount.unmount()
    assert metadata_of("m/model.safetensors") == {"b.weight": "z.weight"} | NOTES


def test_an_alias_that_the_user_wrote_stays():
    mount = Mount("m", "--rename", "^a=d", "--rename", "^c=a.weight", "-O", "out")
    (mount / "__metadata__.json").write_text('{"e.weight": "a.weight"}')
    mount.unmount()
    assert metadata_of("out") == {"e.weight": "a.weight"}
