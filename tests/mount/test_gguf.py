"""GGUF sources, judged by gguf-py."""

import json
import os
import struct
from pathlib import Path

import forge
import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from harness import Mount, read_folder, tm
from judges import BF16, NATIVE, all_stored, f32, load, metadata_of, stored, values

DECODED = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS TQ1_0 TQ2_0 MXFP4 NVFP4".split()
GRIDS = "IQ2_XXS IQ2_XS IQ3_XXS IQ1_S IQ3_S IQ2_S IQ1_M Q8_K".split()


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_blocks(names):
    rng, writer, blocks = np.random.default_rng(0), gguf.GGUFWriter("m.gguf", "llama"), {}
    for name in names:
        shape = (2, rng.integers(100, 200), 3 * gguf.GGML_QUANT_SIZES[Type[name]][1])
        blocks[name] = rng.integers(0, 256, shape, np.uint8)
        writer.add_tensor(name, blocks[name], raw_dtype=Type[name])
    finish(writer)
    return blocks


def same_bits(ours, theirs):
    """Random scales make NaNs, whose bits nobody defines."""
    return (
        ours.shape == theirs.shape
        and ((ours.view("u4") == theirs.view("u4")) | (np.isnan(ours) & np.isnan(theirs))).all()
    )


@pytest.mark.parametrize("path", [{}, {"TENSORMOUNT_PORTABLE": "1"}], ids=["vectors", "portable"])
def test_each_block_type_decodes_to_the_very_bits(path):
    blocks = write_blocks(DECODED)
    mount = Mount("m.gguf", "-O", "out", env=os.environ | path)
    assert "not Hugging Face's" in mount.commit().stdout
    packed, rng = load("out"), np.random.default_rng(1)
    for name, data in blocks.items():
        with np.errstate(all="ignore"):
            want = gguf.dequantize(data, Type[name])
        assert same_bits(np.load(mount / f"{name}.npy"), want) and same_bits(values(packed[name]), want), name
        whole, fd = (
            (mount / f"{name}.npy").read_bytes(),
            os.open(mount / f"{name}.npy", os.O_RDONLY | os.O_DIRECT),
        )
        for start, size in rng.integers(0, 3000, (20, 2)):
            assert os.pread(fd, size, start) == whole[start : start + size]
        os.close(fd)


def test_q1_0_is_its_scale_with_a_sign_for_each_bit():
    """gguf-py has no decoder for it."""
    Path("m").write_bytes(
        forge.gguf([("w", [128], 41, 0)], data=np.float16(0.75).tobytes() + bytes(range(16)))
    )
    signs = np.unpackbits(np.arange(16, dtype=np.uint8), bitorder="little") * 2.0 - 1
    assert np.array_equal(np.load(Mount("m") / "w.npy"), 0.75 * signs)


def test_ls_and_raw_show_the_blocks():
    blocks = write_blocks(["Q4_K", *GRIDS])
    listed = json.loads(tm("ls", "--json", "m.gguf").stdout)["tensors"]
    assert {t["dtype"]: t["bytes"] for t in listed} == {name: data.size for name, data in blocks.items()}
    raw, usual = Mount("m.gguf", "--raw"), Mount("m.gguf", at="usual")
    assert "no decoder" in usual.stderr and os.getxattr(usual / "Q4_K.npy", "user.tensor.dtype") == b"Q4_K"
    assert all(np.load(raw / f"{name}.npy").tobytes() == data.tobytes() for name, data in blocks.items())
    assert all(np.load(usual / f"{name}.npy").tobytes() == blocks[name].tobytes() for name in GRIDS)
    tm("pack", "m.gguf", "--include=Q4_K", "--cast=BF16", "-O", "out")
    with np.errstate(all="ignore"):
        want = gguf.dequantize(blocks["Q4_K"], Type.Q4_K).astype(BF16).astype("f4")
    assert same_bits(values(load("out")["Q4_K"]), want)


@pytest.mark.parametrize("version", [2, 3])
def test_plain_types_and_keys(version):
    arrays = {name: f32(2, 3, 4).astype(NATIVE[name]) for name in "F32 F16 F64 I8 I16 I32 I64".split()} | {
        "scalar": f32()
    }
    writer = gguf.GGUFWriter("m", "llama")
    writer.add_custom_alignment(256)
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    writer.add_tensor("BF16", f32(5).astype(BF16).view("u1"), raw_dtype=Type.BF16)
    lists = {"tokens": ['"a\n', "é\0"] * 20_000, "scores": [0.1, -2.0], "nested": [[1], [-2, 3]]}
    for key, items in lists.items():
        writer.add_array(key, items)
    writer.add_uint64("large", 2**64 - 1)
    writer.add_int8("small", -128)
    writer.add_float32("epsilon", 1e-5)
    writer.add_bool("yes", True)
    finish(writer)
    with open("m", "r+b") as file:
        file.write(b"GGUF" + struct.pack("<I", version))
    tm("pack", "m", "-O", "out")
    assert load("out") == all_stored(arrays) | {"BF16": stored(f32(5).astype(BF16))}
    metadata = metadata_of("out")
    assert metadata.pop("general.architecture") == "llama"
    scalars = {"general.alignment": 256, "large": 2**64 - 1, "small": -128, "epsilon": 1e-5, "yes": True}
    assert {key: json.loads(text) for key, text in metadata.items()} == lists | scalars


def test_split_files_are_one_checkpoint():
    os.mkdir("d")
    arrays = {f"w{n}": f32(4, start=n) for n in range(5)}
    writer = gguf.GGUFWriter("d/m.gguf", "llama", split_max_tensors=2, small_first_shard=True)
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    finish(writer)
    for source in ["d", "d/m-00001-of-00004.gguf", "d/m-00003-of-00004.gguf"]:
        tm("pack", source, "-O", "out", "--force")
        assert load("out") == all_stored(arrays) and metadata_of("out") == {"general.architecture": "llama"}
    os.rename("d/m-00003-of-00004.gguf", "stray.gguf")
    assert "only 3 of its 4" in tm("ls", "d/m-00001-of-00004.gguf", code=1).stderr
    assert "one of 4 parts" in tm("ls", "stray.gguf", code=1).stderr
    Mount("stray.gguf", "--salvage")
    assert read_folder("mnt").keys() == {"w2.npy", "w3.npy"}


@pytest.mark.parametrize("place", range(3))
def test_a_type_that_is_newer_than_we_are_hides_nothing(place):
    kinds = [42 if n == place else 0 for n in range(3)]
    data = f32(24).tobytes()
    Path("m").write_bytes(forge.gguf([(f"t{n}", [8], kinds[n], 32 * n) for n in range(3)], data=data))
    mount = Mount("m")
    assert f"'t{place}' has the type GGUF_42" in mount.stderr
    assert b"".join(np.load(mount / f"t{n}.npy").tobytes() for n in range(3)) == data
    assert [np.load(mount / f"t{n}.npy").dtype == "f4" for n in range(3)] == [not kind for kind in kinds]
    assert f"cannot dequantize 't{place}'" in tm("ls", "m", "--dequantize", code=1).stderr


@pytest.mark.parametrize("kind", [Type.F32, Type.Q8_0])
@pytest.mark.parametrize("shape", [[8, 64], [2, 4, 8, 8], [512], [8, 65], [-8, -64]])
def test_comfyui_notes_the_true_shape(kind, shape):
    writer, blocks = gguf.GGUFWriter("m.gguf", "flux"), gguf.quantize(f32(2, 256), kind)
    writer.add_tensor("img_in.weight", blocks, raw_dtype=kind)
    writer.add_array("comfy.gguf.orig_shape.img_in.weight", shape)
    finish(writer)
    if shape[-1] in (65, -64):
        assert "orig_shape" in tm("ls", "m.gguf", code=1).stderr
        return
    tm("pack", "m.gguf", "-O", "out")
    assert load("out") == all_stored({"img_in.weight": gguf.dequantize(blocks, kind).reshape(shape)})


@pytest.mark.parametrize("factors", [[0.25], [3, 0.5, 7], [1, 2]], ids=["one", "experts", "too few"])
def test_nvfp4_has_a_further_factor(factors):
    blocks = np.random.default_rng(0).integers(0, 120, (3, 700, 72), np.uint8)
    writer = gguf.GGUFWriter("m.gguf", "llama")
    writer.add_tensor("up_exps.weight", blocks, raw_dtype=Type.NVFP4)
    writer.add_tensor("up_exps.scale", np.array(factors, "f4"))
    writer.add_tensor("up_exps.input_scale", np.array(factors, "f4"))
    writer.add_tensor("norm.scale", f32(2))
    finish(writer)
    assert "--dequantize" in Mount("m.gguf", at="plain").stderr and "codes" in tm("ls", "m.gguf").stdout
    if len(factors) == 2:
        assert "'up_exps.scale' is F32 [2]" in tm("ls", "m.gguf", "--dequantize", code=1).stderr
        return
    want = gguf.dequantize(blocks, Type.NVFP4) * np.array(factors, "f4")[:, None, None]
    mount = Mount("m.gguf", "--dequantize", "-O", "out")
    assert np.array_equal(np.load(mount / "up_exps.weight.npy"), want)
    mount.unmount()
    assert load("out") == all_stored({"up_exps.weight": want, "norm.scale": f32(2)})
