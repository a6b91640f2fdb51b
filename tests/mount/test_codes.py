"""Edits of a quantized weight that is shown as its codes."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from disks import fsync
from harness import Mount, read_folder, sh, tm
from judges import BF16, all_stored, f32, load, npy, save, stored

FP8 = "float8_e4m3fn"
CODES, SCALE = f32(2, 4), f32(1, start=3)
LAYERS = {
    "fp8": ("l.weight", FP8, "l.weight_scale"),
    "blocks": ("l.weight", FP8, "l.weight_scale_inv"),
    "experts": ("l.up_proj", "float8_e5m2", "l.up_proj_scale_inv"),
    "int8": ("l.weight", "i1", "l.SCB"),
    "nf4": ("l.weight", "u1", "l.weight.absmax"),
    "nf4 as floats": ("l.weight", BF16, "l.weight.absmax"),
    "gptq": ("l.qweight", "i4", "l.scales"),
    "mlx": ("l.weight", "u4", "l.scales"),
    "packed": ("l.weight_packed", "i4", "l.weight_scale"),
    "mxfp4": ("l.up_blocks", "u1", "l.up_scales"),
}


def model(weight="l.weight", dtype=FP8, scale="l.weight_scale"):
    plain = {"norm.weight": f32(2), "norm.weight_scale": SCALE, "cast.weight": CODES.astype(FP8)}
    return save("m", {weight: CODES.astype(dtype), scale: SCALE} | plain)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_delta_is_not_scaled_behind_the_users_back(layer):
    before, weight = model(*LAYERS[layer]), LAYERS[layer][0]
    assert [line.split()[0] for line in tm("ls", "m").stdout.splitlines() if "codes" in line] == [weight]
    assert json.loads(tm("ls", "--json", "m", "--include", weight).stdout)["tensors"][0]["codes"]
    mount = Mount("m", "-O", "m")
    edited = np.load(mount / f"{weight}.npy") + np.float32(0.001)
    np.save(mount / f"{weight}.npy", edited)
    assert "--dequantize" in mount.status()["left_out"][0]["reason"]
    assert load("mnt/.model/model.safetensors") == before
    assert "keeps the earlier tensor" in mount.unmount(code=3).stderr
    assert load("m") == before and read_folder("m.left-out") == {f"{weight}.npy": npy(edited)}


@pytest.mark.parametrize("options", [["--cast=keep"], ["--cast=BF16"], ["--tree"], ["--rename=^l=k"]])
@pytest.mark.parametrize("dtype", ["f4", "f8", "f2"])
def test_no_option_or_type_gets_it_through(options, dtype):
    model()
    mount = Mount("m", "-O", "out", *options)
    path = {"--tree": "l/weight", "--rename=^l=k": "k.weight"}.get(options[0], "l.weight")
    np.save(mount / f"{path}.npy", (CODES + 0.01).astype(dtype))
    mount.unmount(code=3)
    assert load("out")[path.replace("/", ".")] == stored(CODES.astype(FP8))


@pytest.mark.parametrize(("dtype", "good", "bad"), [("i1", -128, 128), ("u1", 255, -1), (FP8, 448, 449)])
@pytest.mark.parametrize("written", ["f4", "f8", "i8"])
def test_values_that_the_codes_hold_go_through(dtype, good, bad, written):
    model(dtype=dtype)
    mount = Mount("m", "-O", "out")
    for value, code in (good, 0), (bad, 3):
        np.save(mount / "l.weight.npy", np.full((2, 4), value, written))
        mount.commit(code=code)
        assert (
            json.loads(tm("ls", "--json", "--stats", "out", "l.weight").stdout)["tensors"][0]["max"] == good
        )


@pytest.mark.parametrize(
    ("then", "code"),
    [
        ("rm l.weight_scale.npy", 0),
        ("cp ../one.npy l.weight_scale.npy", 0),
        ("touch l.weight_scale.npy", 3),
        ("head -c 130 ../one.npy > l.weight_scale.npy", 3),
    ],
)
def test_the_scale_may_be_written_or_removed_too(then, code):
    model()
    np.save("one.npy", np.ones(1, "f4"))
    mount = Mount("m", "-O", "out")
    np.save(mount / "l.weight.npy", CODES * 3.01)
    mount.commit(code=3)
    sh(f"cd mnt; {then}")
    mount.unmount(code=code)
    assert load("out")["l.weight"] == stored(CODES.astype(FP8) if code else CODES * 3.01)


def test_what_has_no_scale_is_no_code():
    model()
    mount = Mount("m", "-O", "out")
    for name in "norm.weight", "cast.weight":
        np.save(mount / f"{name}.npy", CODES + 0.01)
    mount.unmount()
    assert load("out").items() >= all_stored({"cast.weight": CODES + 0.01}).items()


@pytest.mark.parametrize("output", ["out", "m"])
@pytest.mark.parametrize("dtype", [FP8, "i1"])
def test_the_committed_codes_outlast_any_number_of_such_edits(output, dtype):
    model(dtype=dtype)
    mount = Mount("m", "-O", output)
    np.save(mount / "l.weight.npy", (CODES * 2).astype("f4" if dtype == FP8 else dtype))
    mount.commit()
    for step in range(7):
        np.save(mount / "l.weight.npy", CODES + 0.01)
        fsync(mount / "l.weight.npy")
        if step % 3 == 0:
            mount.kill()
            mount = Mount("m", "-O", output)
    mount.unmount(code=3)
    assert load(output)["l.weight"] == stored((CODES * 2).astype(dtype))


def test_an_edit_in_place_is_judged_anew():
    model()
    mount = Mount("m", "-O", "out")
    array = np.load(mount / "l.weight.npy", mmap_mode="r+")
    for value, left_out in (0.01, 1), (2, 0), (0.01, 1):
        array[0] = value
        array.flush()
        assert len(mount.status()["left_out"]) == left_out


def test_pack_refuses_it_too():
    model()
    Path("new.npy").write_bytes(npy(CODES + 0.01))
    done = tm("pack", "m", "new.npy", "-O", "out", "--exclude=l.weight", "--rename=^new=l.weight", code=1)
    assert "--dequantize" in done.stderr and not os.path.exists("out")
