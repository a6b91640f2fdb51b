"""In a folder, the checkpoint that its loader would take wins."""

import json
import os

import pytest
from forge import saved
from harness import Mount, read_folder, tm, write_folder
from judges import all_stored, f32, load, reference

MODEL, STRAY = {"a": f32(2), "b": f32(3)}, {"v": f32(1)}
BINS = {
    "one": {"pytorch_model.bin": saved(MODEL)},
    "sharded": {f"pytorch_model-0000{i}-of-00002.bin": saved({n: MODEL[n]}) for i, n in enumerate("ab", 1)}
    | {
        "pytorch_model.bin.index.json": json.dumps(
            {"weight_map": {n: f"pytorch_model-0000{i}-of-00002.bin" for i, n in enumerate("ab", 1)}}
        )
    },
}
FIRST = {"model-00001-of-00002.safetensors": reference({"a": f32(9)})}
INDEX = json.dumps({"weight_map": {n: f"model-0000{i}-of-00002.safetensors" for i, n in enumerate("ab", 1)}})


@pytest.mark.parametrize("form", BINS)
@pytest.mark.parametrize("stray", ["value_head.safetensors", "lora/adapter_model.safetensors"])
def test_a_stray_file_does_not_hide_the_model(form, stray):
    write_folder("m", BINS[form] | {stray: reference(STRAY), "config.json": "{}"})
    tm("pack", "m", "-O", "out/")
    assert load("out") == all_stored(MODEL) and load(f"out/{stray}") == all_stored(STRAY)
    assert not [name for name in os.listdir("out") if ".bin" in name]


@pytest.mark.parametrize("form", BINS)
@pytest.mark.parametrize("stumps", [FIRST, FIRST | {"model.safetensors.index.json": INDEX}])
def test_nor_does_an_interrupted_conversion(form, stumps):
    write_folder("m", BINS[form] | stumps | {"config.json": "{}"})
    assert "is passed over for pytorch_model.bin" in tm("pack", "m", "-O", "out/").stderr
    assert load("out") == all_stored(MODEL)


def test_a_whole_safetensors_model_hides_all_older_files():
    old = saved(STRAY)
    write_folder(
        "m", {"model.safetensors": reference(MODEL), "pytorch_model.bin": old, "step/pytorch_model.bin": old}
    )
    tm("pack", "m", "-O", "out")
    assert load("out") == all_stored(MODEL)


def test_in_place_only_safetensors_files_are_edited():
    write_folder("m", BINS["one"] | {"head.safetensors": reference(STRAY)})
    mount = Mount("m", "-O", "m/")
    os.rename(mount / "v.npy", mount / "w.npy")
    mount.unmount()
    assert read_folder("m") == BINS["one"] | {"head.safetensors": reference({"w": STRAY["v"]})}


@pytest.mark.parametrize(
    "files",
    [
        {"adapter_model.safetensors": reference(MODEL), "checkpoint-5/pytorch_model.bin": saved(STRAY)},
        {"best.safetensors": reference(MODEL), "config.json": '{"transformers_weights": "best.safetensors"}'},
        {"model.fp16.safetensors": reference(MODEL)},
        {f"model-0000{i}-of-00002.safetensors": reference({n: MODEL[n]}) for i, n in enumerate("ab", 1)},
    ],
)
def test_a_bin_that_is_stale_or_deeper_stays_hidden(files):
    write_folder(
        "m", files if "adapter_model.safetensors" in files else files | {"pytorch_model.bin": saved(STRAY)}
    )
    tm("pack", "m", "-O", "out")
    assert load("out") == all_stored(MODEL)
