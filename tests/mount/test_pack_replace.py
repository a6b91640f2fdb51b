"""pack --replace."""

import json
import os
from pathlib import Path

import forge
import numpy as np
import pytest
from harness import Mount, read_folder, sh, tm
from judges import BF16, all_stored, f32, load, metadata_of, save, save_sharded, stored

FP8 = "float8_e4m3fn"


def pack(*arguments, **options):
    return tm("pack", "--replace", *arguments, **options)


@pytest.mark.parametrize("order", ["m p w.npy", "m w.npy p", "w.npy p m", "p w.npy m", "w.npy m p"])
def test_the_last_input_wins(order):
    inputs = {"m": {"w": f32(2), "a": f32(1)}, "p": {"w": f32(3), "b": f32(4)}, "w.npy": {"w": f32(5)}}
    save("m", inputs["m"]), save("p", inputs["p"]), np.save("w.npy", f32(5))
    assert "--replace takes the later" in tm("pack", "m", "w.npy", "-O", "out", code=1).stderr
    assert pack(*order.split(), "-O", "out").stdout == "packed out: 3 tensors\n  1 replaced: w\n"
    assert load("out") == all_stored({k: v for name in order.split() for k, v in inputs[name].items()})


@pytest.mark.parametrize("options", [[], ["--cast", "keep"], ["--cast", "F16"], ["--max-shard-size", "20"]])
def test_it_writes_what_a_mount_would(options):
    shards = [{"exact": f32(4).astype(BF16), "rough": f32(4).astype(BF16)}, {"a": f32(2)}, {"b": f32(2)}]
    save_sharded("m", shards, {"format": "pt"})
    Path("m/config.json").write_text('{"dtype": "bfloat16"}')
    os.mkdir("patch")
    for name, array in dict(exact=f32(4) * 2, rough=f32(4) / 3, a=f32(3), new=f32(1)).items():
        np.save(f"patch/{name}.npy", array)
    mount = Mount("m", "-O", "mounted/", *options)
    sh("cp patch/* mnt")
    mount.unmount()
    report = json.loads(pack("m", "patch", "-O", "packed/", "--json", *options).stdout)
    assert read_folder("packed") == read_folder("mounted") and report["changes"]["replaced"] == 3


def test_in_place_it_rewrites_only_the_shard_that_changes():
    before = save_sharded("m", [{"a": f32(2)}, {"b": f32(2)}])
    first = os.stat("m/model-00001-of-00002.safetensors").st_ino
    patch = save("p", {"b": f32(2, start=7)})
    pack("m", "p", "-O", "m/")
    assert load("m") == before | patch and os.stat("m/model-00001-of-00002.safetensors").st_ino == first


def test_it_goes_by_the_final_names_and_never_within_one_input():
    save("m", {"head": f32(2), "a": f32(1)})
    save("p", {"tuned": f32(3), "other": f32(4)})
    pack("m", "p", "-O", "out", "--rename", "tuned=head", "--exclude", "other")
    assert load("out") == all_stored({"head": f32(3), "a": f32(1)})
    assert "'x' is in both p and p" in pack("m", "p", "-O", "2", "--rename", "tuned|other=x", code=1).stderr


@pytest.mark.parametrize("inputs", ["q l.weight.npy", "q values", "plain q values"])
def test_values_do_not_replace_codes_under_their_scale(inputs):
    save("q", {"l.weight": f32(2, 4).astype(FP8), "l.weight_scale": f32(1, start=3)})
    save("plain", {"a": f32(1)})
    values = save("values", {"l.weight": f32(2, 4) / 7})
    np.save("l.weight.npy", f32(2, 4) / 7)
    assert "--dequantize" in pack(*inputs.split(), "-O", "out", code=1).stderr
    pack(*inputs.split(), "-O", "out", "--exclude", "*scale")
    assert load("out")["l.weight"] == values["l.weight"]


def test_one_byte_voids_are_ambiguous_over_small_floats():
    save("m", {"w": f32(4).astype(FP8)})
    np.save("w.npy", np.zeros(4, "V1"))
    assert "ambiguous" in pack("m", "w.npy", "-O", "out", code=1).stderr


@pytest.mark.parametrize("inputs", ["m p", "p m"])
def test_a_model_keeps_its_metadata_and_companions_but_not_its_readers(inputs):
    save("m/model.safetensors", {"w": f32(2)}, {"format": "pt"})
    Path("m/config.json").write_text("{}")
    save("p", {"w": f32(3)}, {"format": "np", "secret": "1"})
    os.chmod("p", 0o600)
    pack(*inputs.split(), "-O", "out/")
    assert metadata_of("out/model.safetensors") == {"format": "pt"} and os.path.exists("out/config.json")
    assert load("out") == load(inputs[-1]) and os.stat("out/model.safetensors").st_mode & 0o077 == 0


def test_a_pickle_may_be_the_patch():
    save("m", {"w": f32(2)})
    Path("p.pt").write_bytes(forge.state_dict({"w": f32(3)}))
    pack("m", "p.pt", "-O", "out")
    assert load("out") == {"w": stored(f32(3))}
