"""What --dequantize refuses, and what it does to a model. loaders/test_dequantize.py judges its numbers."""

import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from harness import MIB, Mount, read_folder, tm
from judges import all_stored, entry, f32, framed, load, metadata_of, save

F8 = ml_dtypes.float8_e4m3fn


def zeros(dtype, *shape):
    return np.zeros(shape, dtype)


def spelled(value):
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def method(name, **settings):
    return {"config.json": {"quantization_config": {"quant_method": name} | settings}}


def grouped(*weights, form="pack-quantized", **settings):
    return method(
        "compressed-tensors",
        format=form,
        config_groups={str(n): {"weights": w} for n, w in enumerate(weights)},
        **settings,
    )


def without(parts, name):
    return {key: part for key, part in parts.items() if key != name}


FP8 = {"weight": f32(2, 4).astype(F8), "weight_scale": f32(2, 1, start=2)}
BLOCKS = {"weight": zeros(F8, 200, 300), "weight_scale_inv": f32(2, 3)}
NVFP4 = {"weight": zeros("u1", 128, 32), "weight_scale": zeros(F8, 128, 4), "weight_scale_2": f32()}
GPTQ = {
    "qweight": zeros("i4", 8, 8),
    "qzeros": zeros("i4", 2, 1),
    "scales": f32(2, 8),
    "g_idx": zeros("i4", 64),
}
AWQ = {"qweight": zeros("i4", 64, 1), "qzeros": zeros("i4", 2, 1), "scales": f32(2, 8)}
PACKED = {"weight_packed": zeros("i4", 8, 8), "weight_scale": f32(8, 2), "weight_shape": np.array([8, 64])}
MLX = {"weight": zeros("u4", 2, 8), "scales": f32(2, 2), "biases": f32(2, 2)}
STATE = "weight.quant_state.bitsandbytes__nf4"
NF4 = {
    "weight": zeros("u1", 32, 1),
    "weight.absmax": f32(1),
    "weight.quant_map": f32(16),
    STATE: spelled({"shape": [8, 8], "blocksize": 64}),
}
FOUR, INT4 = dict(bits=4, group_size=32), dict(num_bits=4, group_size=32)

REFUSED = {
    "unknown method": ({"codes": zeros("i2", 4, 4)}, method("aqlm"), "'aqlm' is unknown"),
    "known names, unknown method": (FP8, method("quark"), "'quark'"),
    "integers with no scales": ({"weight": zeros("i1", 4, 4)}, {}, "scales are missing"),
    "FP8 with no scale": (without(FP8, "weight_scale"), method("fp8"), "scales are missing"),
    "one FP8 of two with no scale": (FP8 | {"b.weight": FP8["weight"]}, {}, "scales are missing"),
    "FP8 with a scale of another name": ({"weight": FP8["weight"], "scale": f32(1)}, {}, "unknown"),
    "a scale with no weight": (without(FP8, "weight"), {}, "its weight"),
    "blocks of no stated size": (BLOCKS, {}, "weight_block_size"),
    "blocks of another size": (BLOCKS, method("fp8", weight_block_size=[64, 64]), "[4, 5] would fit"),
    "too few blocks": (
        BLOCKS | {"weight_scale_inv": f32(1, 1)},
        method("fp8", weight_block_size=[128, 128]),
        "[2, 3] would",
    ),
    "FP8 with a zero": (FP8 | {"weight_zero_point": f32(2, 1)}, {}, "out of the range"),
    "rotated": (FP8 | {"comfy_quant": spelled({"format": "rotated_fp8"})}, {}, "'rotated_fp8'"),
    "unknown setting": (
        FP8 | {"comfy_quant": spelled({"format": "float8_e4m3fn", "convrot": True})},
        {},
        "'convrot'",
    ),
    "a transform": (FP8, grouped(transform_config={"a": 1}), "transform_config"),
    "whose NVFP4": (NVFP4, {}, "ComfyUI's or modelopt's"),
    "both NVFP4s": (
        NVFP4 | {"comfy_quant": spelled({"format": "nvfp4"})},
        method("modelopt"),
        "marks of both",
    ),
    "no global scale": (
        without(NVFP4, "weight_scale_2"),
        {"hf_quant_config.json": {}},
        "'a.weight_scale_2' is missing",
    ),
    "smoothed": (NVFP4 | {"pre_quant_scale": f32(64)}, method("modelopt"), "pre_quant_scale"),
    "MXFP4 with no scales": ({"x_blocks": zeros("u1", 1, 2, 3, 16)}, {}, "'a.x_scales' is missing"),
    "MXFP6": (
        {"weight_packed": zeros("u1", 2, 24), "weight_scale": zeros("u1", 2, 1)},
        grouped({}, form="mxfp6"),
        "mxfp4",
    ),
    "which GPTQ": (GPTQ, {}, "several readings"),
    "marlin": (GPTQ, method("gptq", checkpoint_format="marlin", **FOUR), "'marlin'"),
    "two GPTQs": (
        GPTQ,
        method("gptq", format="gptq", **FOUR) | {"quantize_config.json": {"format": "gptq_v2"}},
        "both",
    ),
    "index too high": (
        GPTQ | {"g_idx": np.full(64, 2, "i4")},
        {"quantize_config.json": FOUR},
        "'a.g_idx' has a value out",
    ),
    "index negative": (
        GPTQ | {"g_idx": np.full(64, -1, "i4")},
        method("gptq", **FOUR),
        "'a.g_idx' has a value out",
    ),
    "no index": (without(GPTQ, "g_idx"), method("gptq", desc_act=True, **FOUR), "g_idx is missing"),
    "a zero of all ones": (
        GPTQ | {"qzeros": np.array([[0], [0xF00]], "i4")},
        method("gptq", **FOUR),
        "all ones",
    ),
    "other bits": (GPTQ, method("gptq", bits=8, group_size=32), "would fit"),
    "gemv": (AWQ, method("awq", version="gemv", **FOUR), "'gemv'"),
    "scaled activations": (
        AWQ | {"act.scales": f32(8)},
        method("awq", version="gemm", **FOUR),
        "a.act.scales",
    ),
    "3 bits packed": (PACKED, grouped(INT4 | {"num_bits": 3}), "4 or 8 bits"),
    "no zeros": (PACKED, grouped(INT4 | {"symmetric": False}), "'a.weight_zero_point' is missing"),
    "no order": (PACKED, grouped(INT4 | {"actorder": "group"}), "weight_g_idx is missing"),
    "two groups": (PACKED, grouped(INT4, INT4 | {"group_size": 40}), "several groups"),
    "another shape": (PACKED | {"weight_shape": np.array([9, 64])}, grouped(INT4), "[9, 8] would fit"),
    "MLX with no config": (MLX, {}, "several readings"),
    "MLX of another mode": (MLX, {"config.json": {"quantization": FOUR | {"mode": "mxfp4"}}}, "'mxfp4'"),
    "NF4 with no state": (without(NF4, STATE), {}, "quant_state"),
    "NF4 of another shape": (NF4 | {STATE: spelled({"shape": [8, 9], "blocksize": 64})}, {}, "does not fit"),
    "NF4 with no block size": (NF4 | {STATE: spelled({"shape": [8, 8]})}, {}, "block size"),
    "int8 in tiles": (
        {"weight": zeros("i1", 2, 2), "SCB": f32(2), "weight_format": np.array(2, "u1")},
        {},
        "weight_format",
    ),
}


def write(parts, files, metadata=None):
    save("m/model.safetensors", {f"a.{name}": part for name, part in parts.items()}, metadata)
    for name, value in files.items():
        Path("m", name).write_text(json.dumps(value))


@pytest.mark.parametrize("case", REFUSED)
def test_refused_by_name_and_nothing_is_written(case):
    parts, files, cause = REFUSED[case]
    write(parts, files)
    for command in (["pack", "m"], ["m", "mnt"]):
        message = tm(*command, "--dequantize", "-O", "out/", code=1).stderr
        assert "cannot dequantize 'a." in message and cause in message, message
    assert os.listdir() == ["m"]


@pytest.mark.parametrize(
    ("parts", "files"),
    [
        (NF4, {}),
        (GPTQ, {"quantize_config.json": FOUR}),
        (AWQ, method("awq", format="gemm", **FOUR)),
        (PACKED, grouped(INT4 | {"num_bits": 8}, INT4)),
        (NVFP4, {"hf_quant_config.json": {}}),
        (MLX, {"config.json": {"quantization": FOUR}}),
    ],
)
def test_those_cases_open_when_they_are_whole(parts, files):
    write(parts, files)
    assert "--dequantize" in Mount("m").stderr
    tm("pack", "m", "--dequantize", "-O", "out/")
    assert list(load("out")) == ["a.weight"] and not [name for name in os.listdir("out") if "quant" in name]


def test_comfyui_may_mark_its_layers_in_the_metadata():
    write(NVFP4, {}, {"_quantization_metadata": json.dumps({"layers": {"a": {"format": "nvfp4"}}}), "k": "v"})
    tm("pack", "m", "--dequantize", "-O", "out")
    assert load("out")["a.weight"].shape == (128, 64) and metadata_of("out") == {"k": "v"}


def test_with_nothing_quantized_it_does_nothing():
    write(
        {"weight": zeros(F8, 2, 2), "ids": zeros("i8", 1, 4), "b.scales": f32(2), "k_scale": f32()},
        {"config.json": {}},
    )
    assert Mount("m").stderr == ""
    tm("pack", "m", "--dequantize", "-O", "out/")
    assert read_folder("out") == read_folder("m")


ENTRY = '"quantization_config": {"quant_method": "fp8", "x": [{}, "}"]}'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{\n  "a": NaN,\n  Q,\n  "dtype": "float32"\n}\n', '{\n  "a": NaN,\n  "dtype": "float16"\n}\n'),
        ('{\r\n Q ,\r\n "a": -Infinity\r\n}', '{\r\n "a": -Infinity\r\n}'),
        (
            '{"text_config": {"a": 1e3, Q}, "quantization": "text"}',
            '{"text_config": {"a": 1e3}, "quantization": "text"}',
        ),
        ("\ufeff{Q}", "{}"),
    ],
)
def test_the_config_loses_its_quantization_and_nothing_else(before, after):
    write(FP8 | {"input_scale": f32()}, {})
    Path("m/config.json").write_text(before.replace("Q", ENTRY), newline="")
    mount = Mount("m", "--dequantize", "--cast=F16", "-O", "out/")
    live = read_folder("mnt/.model")
    assert "quantization removed" in mount.unmount().stdout and read_folder("out") == live
    assert live["config.json"].decode() == after
    assert load("out") == all_stored({"a.weight": (f32(2, 4) * f32(2, 1, start=2)).astype("f2")})


def test_it_resumes_only_with_the_flag_and_never_works_in_place():
    write(FP8, {})
    assert "would destroy" in tm("pack", "m", "--dequantize", "-O", "m/", code=1).stderr
    mount = Mount("m", "--dequantize", "-O", "out", "--no-autosave")
    np.load(mount / "a.weight.npy", mmap_mode="r+")[0] = -1
    mount.kill()
    assert "--dequantize" in tm("m", "mnt", "-O", "out", code=1).stderr
    Mount("m", "--dequantize", "-O", "out").unmount()
    assert load("out") == all_stored({"a.weight": np.array([[-1] * 4, [12, 15, 18, 21]], "f4")})


@pytest.mark.heavy
def test_a_range_of_a_huge_tensor_costs_only_that_range():
    size = 1 << 36
    header = {"weight": entry("F8_E4M3", [2, size // 2], 4, size + 4), "weight_scale": entry("F32", [], 0, 4)}
    Path("m").write_bytes(framed(header, np.float32(3).tobytes()))
    os.truncate("m", os.path.getsize("m") + size - 1)
    with open("m", "ab") as file:
        file.write(np.array(1.5, F8).tobytes())
    mount = Mount("m", "--dequantize")
    mapped = np.load(mount / "weight.npy", mmap_mode="r")
    assert mapped[1, -1] == 4.5 and not mapped[0, : 32 * MIB].any()
    assert (
        int(Path(f"/proc/{mount.pid}/io").read_text().split()[1]) < 64 * MIB
        and mount.memory("VmHWM") < 64 * MIB
    )
