"""Widening, narrowing, the raw forms and --cast."""

import hashlib
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from harness import Mount, run, sh, tm
from judges import (
    BF16,
    BITS,
    NUMPY_NAMES,
    WIDENED,
    Stored,
    all_stored,
    every_type,
    f32,
    laid_out,
    load,
    npy,
    random_tensor,
    reference,
    save,
    stored,
    values,
    within,
)  # fmt: skip


def every_pattern(dtype):
    data = np.arange(65536, dtype=np.uint16).tobytes() if dtype == "BF16" else bytes(range(256))
    return Stored(dtype, (len(data) * 8 // BITS[dtype],), data)


def assert_same_values(got, want):
    """Equal bits, but for the payloads of NaNs, which ml_dtypes drops."""
    nan = np.isnan(want)
    assert np.array_equal(np.isnan(got), nan) and got[~nan].tobytes() == want[~nan].tobytes()


@pytest.mark.parametrize("dtype", WIDENED)
def test_every_bit_pattern_widens_and_narrows_back(dtype):
    tensor = every_pattern(dtype)
    save("m", {"marked": tensor, "replaced": tensor._replace(data=bytes(len(tensor.data)))})
    mount = Mount("m", "-O", "out")
    wide = np.load(mount / "marked.npy")
    assert wide.dtype == np.float32
    assert_same_values(wide, values(tensor))
    np.save(mount / "replaced.npy", wide)
    sh("cp mnt/marked.npy disk.npy; cp disk.npy mnt/copy.npy")
    mount.unmount()
    assert load("out") == dict.fromkeys(["marked", "replaced", "copy"], tensor)


@pytest.mark.parametrize("raw", [[], ["--raw"]])
def test_cp_between_mounts_gives_the_reference_file(raw):
    tensors = every_type() | {"scalar": f32(), "none": f32(0, 2).astype(BF16), "one": f32().astype(BF16)}
    save("m", tensors, {"format": "pt"})
    Mount("m", *raw, at="a")
    target = Mount("-O", "out", at="b")
    sh("cp a/* b/")
    target.unmount()
    want = reference(tensors, {"format": "pt"})
    assert hashlib.sha256(Path("out").read_bytes()).digest() == hashlib.sha256(want).digest()


@pytest.mark.parametrize("raw", [[], ["--raw"]])
def test_packed_and_unknown_types_survive_numpy(raw):
    rng = np.random.default_rng(3)
    tensors = {
        "a": random_tensor(rng, "F6_E3M2", (3, 8)),
        "b": random_tensor(rng, "F6_E2M3", (4, 3)),
        "c": random_tensor(rng, "F4", (2, 3)),
        "d": Stored("Q4 'k'", (7, 2), b"12345"),
    }
    Path("m").write_bytes(laid_out(tensors))
    source, target = Mount("m", *raw, at="a"), Mount("-O", "out", at="b")
    assert np.load(source / "a.npy").dtype == [("float6_e3m2fn_x4", "V3")]
    for name in "abd":
        array = np.load(source / f"{name}.npy")
        assert array.tobytes() == tensors[name].data
        np.save(target / f"{name}.npy", array)
    sh("cp a/c.npy b/")
    target.unmount()
    assert Path("out").read_bytes() == laid_out(tensors)


def test_raw_files_are_what_numpy_saves():
    tensors = save("m", every_type([name for name in WIDENED if name != "F4"]))
    mount = Mount("m", "--raw")
    for name, tensor in tensors.items():
        field = [(WIDENED[tensor.dtype], f"V{BITS[tensor.dtype] // 8}")]
        assert (mount / f"{name}.npy").read_bytes() == npy(np.frombuffer(tensor.data, field).reshape(5, 12))


def test_what_ml_dtypes_saves():
    e4m3 = f32(4).astype(ml_dtypes.float8_e4m3fn)
    mount = Mount("-O", "out")
    arrays = {"bf": f32(2, 3).astype(BF16).T, "e5": f32(3).astype(ml_dtypes.float8_e5m2)}
    for name, array in arrays.items():
        np.save(mount / f"{name}.npy", array)
    np.save(mount / "bytes.npy", e4m3.view("V1"))
    with pytest.raises(OSError):
        np.save(mount / "new.npy", e4m3)
    assert "ambiguous" in mount.unmount(code=3).stderr
    arrays |= {"bytes": e4m3.view(np.uint8)}
    assert Path("out").read_bytes() == reference(arrays)


def test_an_inexact_replacement_stays_f32_and_says_so():
    save("m", {"a": f32(4).astype(BF16), "b": f32(4).astype(BF16), "c": f32(4)})
    mount = Mount("m", "-O", "out")
    np.save(mount / "a.npy", f32(4) + 0.001)
    os.rename(mount / "c.npy", mount / "b.npy")
    assert "a: stays F32, as BF16 cannot hold it" in mount.commit().stdout
    assert load("out") == {"a": stored(f32(4) + 0.001), "b": stored(f32(4))}
    np.save(mount / "a.npy", f32(6, 2).astype(">f4").T)
    mount.unmount()
    assert load("out")["a"] == stored(f32(6, 2).T.astype(BF16))


def awkward_floats():
    rng = np.random.default_rng(4)
    ties = (np.arange(65536, dtype=np.uint32) << 16 | 0x8000).view(np.float32)
    halves = (np.arange(1 << 19, dtype=np.uint32) << 13 | 0x1000).view(np.float32)
    patterns = values(every_pattern("BF16"))
    everything = np.concatenate([ties, halves, patterns, rng.normal(size=50_000).astype(np.float32)])
    finite = everything[~np.isnan(everything)]
    return finite[: len(finite) // 2 * 2]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("target", ["F32", "F16", "BF16"])
def test_cast_rounds_as_numpy_does(target):
    singles = within(awkward_floats(), target)
    floats = {str(t): within(singles.astype(t), target) for t in (np.float64, np.float32, np.float16, BF16)}
    others = every_type(["I32", "F8_E4M3", "C64"])
    save("m", floats | others)
    mount = Mount("m", "-O", "out", "--cast", target)
    np.save(mount / "new.npy", singles.reshape(2, -1).T)
    mount.unmount()
    floats["new"] = singles.reshape(2, -1).T
    want = {
        name: stored(array.astype(np.float32).astype(NUMPY_NAMES[target])) for name, array in floats.items()
    }
    assert load("out") == want | others


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [*WIDENED, "F16", "F64"])
def test_cast_keep_rounds_to_the_replaced_type(dtype):
    singles = within(awkward_floats(), dtype)
    if dtype == "F8_E8M0":  # below 2**-126, ml_dtypes does not round to the nearest
        singles = singles[singles >= 2.0**-126]
    save("m", every_type([dtype]))
    mount = Mount("m", "-O", "out", "--cast=keep")
    np.save(mount / f"{dtype.lower()}.w.npy", singles)
    np.save(mount / "new.npy", f32(2))
    mount.unmount()
    result = load("out")
    got = result[f"{dtype.lower()}.w"]
    assert (got.dtype, result["new"].dtype) == (dtype, "F32")
    assert_same_values(values(got), singles.astype(NUMPY_NAMES[dtype]).astype(values(got).dtype))


@pytest.mark.parametrize(
    ("value", "cast"), [(np.float32(65520), "F16"), (np.float32(-3.4e38), "BF16"), (np.float64(1e39), "F32")]
)
def test_a_cast_that_overflows_fails_and_names_the_way_round(value, cast):
    big = np.ones(3_000_000, value.dtype)
    big[-2:] = np.inf, value
    save("m", {"big": big, "small": f32(2)})
    before = Path("m").read_bytes()
    for options in ["-O", "out"], ["-O", "out/"], ["-O", "m"], ["-O", "out", "--dry-run"]:
        said = tm("pack", "m", "--cast", cast, *options, code=1).stderr
        assert f"tensor 'big': a value overflows {cast}" in said and "--cast 'big=keep'" in said
    mount = Mount("m", "-O", "m", "--cast", cast)
    assert "Input/output error" in run("cat", "mnt/.model/model.safetensors", code=1).stderr
    assert "'big'" in mount.status()["messages"][-1] and "'big'" in mount.unmount(code=1).stderr
    mount.unmount("--discard")
    assert os.listdir() == ["m"] and Path("m").read_bytes() == before
    tm("pack", "m", "-O", "out", "--cast", cast, "--cast", "big=keep")
    assert load("out")["big"] == stored(big)


@pytest.mark.parametrize(("dtype", "value"), [("F8_E4M3", 500), ("F8_E5M2", 1e5), ("F4", 7), ("F16", 1e5)])
def test_a_replacement_that_overflows_its_type_waits_for_another_cast(dtype, value):
    save("m", every_type([dtype]))
    name, array = f"{dtype.lower()}.w", np.full(2, value, "f4")
    mount = Mount("m", "-O", "out", "--cast=keep")
    np.save(mount / f"{name}.npy", array)
    assert f"--cast '{name}=F32'" in mount.unmount(code=1).stderr and not os.path.exists("out")
    mount.kill()
    Mount("m", "-O", "out", "--cast=keep", f"--cast={name}=F32").unmount()
    assert load("out") == {name: stored(array)}


def test_cast_in_place_rewrites_once():
    save("m", {"a": f32(3)})
    assert "a (F32 to F16)" in Mount("m", "-O", "m", "--cast", "F16").unmount().stdout
    assert "nothing changed" in Mount("m", "-O", "m", "--cast", "F16").unmount().stdout
    assert "F16" in tm("ls", "m").stdout


@pytest.mark.parametrize(
    "writer", ["cp disk.npy mnt/w.npy", "rsync -I disk.npy mnt/w.npy", "mv disk.npy mnt/w.npy"]
)
@pytest.mark.parametrize("void", [ml_dtypes.float8_e5m2fnuz, "V1"])
def test_bytes_of_no_type_do_not_replace_an_8_bit_float(writer, void):
    old = save("m", {"w": f32(4).astype(ml_dtypes.float8_e4m3fnuz)})
    mount = Mount("m", "-O", "out")
    array = f32(4).astype(ml_dtypes.float8_e5m2fnuz)
    np.save("disk.npy", array.view(void))
    assert sh(writer, code=None).returncode != 0
    assert "a.view([('float8_e4m3fnuz', 'V1')])" in mount.status()["messages"][-1]
    mount.commit(code=None)
    assert load("out") == old
    np.save(mount / "w.npy", array.view([("float8_e5m2fnuz", "V1")]))
    mount.unmount()
    assert load("out") == {"w": stored(array)}


def test_a_cast_spares_the_routers_that_loaders_keep_in_f32():
    spared = ["a.gate.weight", "b.gate.weight", "b.gate.e_score_correction_bias", "a.expert_bias"]
    others = ["a.experts.0.up.weight", "a.shared_expert_gate.weight", "c.gate.weight", "a.gate.bias"]
    save("m", {name: f32(2, 2) / 3 for name in spared + others})
    assert "4 kept in F32 as routers" in tm("pack", "m", "--cast", "BF16", "-O", "out").stdout
    want = {name: (f32(2, 2) / 3).astype("f4" if name in spared else BF16) for name in spared + others}
    assert load("out") == all_stored(want)
    tm("pack", "m", "--cast", "BF16", "--cast", "a.*=BF16", "-O", "all")
    assert load("all")["a.gate.weight"] == load("all")["c.gate.weight"]
