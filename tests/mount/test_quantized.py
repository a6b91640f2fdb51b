"""What --dequantize refuses, and what it does to a model. loaders/test_dequantize.py judges its numbers."""

import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from harness import MIB, Mount, read_folder, tm
from judges import BF16, all_stored, entry, f32, framed, load, metadata_of, save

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
W8 = {"weight": np.arange(-4, 4, dtype="i1").reshape(2, 4), "weight_scale": f32(2, 1, start=2)}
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
        "'mxfp6'",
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
    "NF4 with more to its state": (
        NF4 | {STATE: spelled({"shape": [8, 8], "blocksize": 64, "signs": "apart"})},
        {},
        "'signs'",
    ),
    "which way a scale_inv goes": ({"weight": FP8["weight"], "weight_scale_inv": f32()}, {}, "divides"),
    "a third way": (BLOCKS, method("fp8", weight_scale_semantics="logarithm"), "'logarithm'"),
    "scales by row or by column": (FP8 | {"weight_scale": f32(2)}, method("fp8"), "for each row"),
    "int8 that may be two nibbles": (
        {"weight": zeros("i1", 2, 4), "weight_scale": f32(2, 1)},
        {"config.json": {"quantization_bit": 4}},
        "'quantization_bit'",
    ),
    "a method in a word": (FP8, {"config.json": {"quantization": "fp8_rot"}}, "'quantization'"),
    "an entry as text": (FP8, {"config.json": {"quantization_config": "{}"}}, "'quantization_config'"),
    "int8 with no zeros": (W8, grouped({"symmetric": False}, form="int-quantized"), "weight_zero_point"),
    "the zeros of version 2": (
        GPTQ | {"qzeros": np.full((2, 1), 0x88888888, "u4").view("i4")},
        method("gptq", sym=True, **FOUR),
        "zeros of version 2",
    ),
    "the zeros of version 1": (
        GPTQ | {"qzeros": np.full((2, 1), 0x77777777, "i4")},
        method("gptq", format="gptq_v2", **FOUR),
        "zeros of version 1",
    ),
    "two sizes of groups": (
        without(GPTQ, "g_idx"),
        method("gptq", dynamic={"+:a": {"group_size": 40}}, **FOUR),
        "several sizes",
    ),
    "nested configs that differ": (
        FP8,
        {
            "config.json": {
                "text_config": method("fp8")["config.json"],
                "vision_config": method("fp8", weight_scale_semantics="inverse")["config.json"],
            }
        },
        "sets 'weight_scale_semantics' differently",
    ),
    "AutoRound with no packing": (GPTQ, method("auto-round", **FOUR), "packing_format"),
    "Conv1D or not": ({f"c_attn.{key}": part for key, part in NF4.items()}, {}, "Conv1D"),
    "Conv1D or not, in a relative of GPT-2": (
        {f"c_fc.{key}": part for key, part in NF4.items()},
        {"config.json": {"model_type": "gpt9", "n_embd": 8}},
        "Conv1D",
    ),
    "smoothed under a usual name": (
        FP8 | {"input_scale": f32(4)},
        {},
        "'a.input_scale': it is an unknown part",
    ),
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


# Each place where settings can stand, with an entry that is whole.
PLACES = {
    "config.json": (FP8, lambda more: method("fp8", **more)),
    "nested": (FP8, lambda more: {"config.json": {"a": {"b": method("fp8", **more)["config.json"]}}}),
    "in a list": (FP8, lambda more: {"config.json": {"a": [method("fp8", **more)["config.json"]]}}),
    "a new key": (FP8, lambda more: {"config.json": {"quantization_extras": more}}),
    "a group": (PACKED, lambda more: grouped(INT4 | more)),
    "an override": (GPTQ, lambda more: method("gptq", dynamic={"+:.*/b": more}, **FOUR)),
    "MLX": (MLX, lambda more: {"config.json": {"quantization": FOUR | more}}),
    "a layer of MLX": (MLX, lambda more: {"config.json": {"quantization": FOUR | {"a.b": FOUR | more}}}),
    "params.json": (
        {"weight": FP8["weight"], "qscale_weight": f32(), "qscale_act": f32()},
        lambda more: {"params.json": {"quantization": {"qformat_weight": "fp8_e4m3"} | more}},
    ),
    "quantize_config.json": (GPTQ, lambda more: method("gptq", **FOUR) | {"quantize_config.json": more}),
    "quant_config.json": (
        AWQ,
        lambda more: {"quant_config.json": {"w_bit": 4, "q_group_size": 32, "version": "GEMM"} | more},
    ),
    "hf_quant_config.json": (NVFP4, lambda more: {"hf_quant_config.json": {"quantization": more}}),
    "around that": (NVFP4, lambda more: {"hf_quant_config.json": {"quantization": {}} | more}),
    "quanto_qmap.json": (
        {"weight._data": FP8["weight"], "weight._scale": f32(2, 1)},
        lambda more: {"quanto_qmap.json": {"a": {"weights": "qfloat8_e4m3fn"} | more}},
    ),
    "a new side file": (FP8, lambda more: {"config.json": {}, "next_quant_layout.json": more}),
    "metadata": (FP8, lambda more: {"quantization_config": {"quant_method": "fp8"} | more}),
    "markers": (FP8, lambda more: {"_quantization_metadata": {"layers": {"a": "float8_e4m3fn"}} | more}),
    "a marker": (
        FP8,
        lambda more: {"_quantization_metadata": {"layers": {"a": {"format": "float8_e4m3fn"} | more}}},
    ),
    "torchao's metadata": (
        {"_weight_qdata": FP8["weight"], "_weight_scale": f32(2, 1)},
        lambda more: {"tensor_names": ["a.weight"], "a.weight": {"_type": "Float8Tensor", "_data": more}},
    ),
    "a new key of the metadata": (FP8, lambda more: {f"quant.{key}": value for key, value in more.items()}),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_setting_of_the_next_release_is_refused_wherever_it_stands(place):
    parts, spell = PLACES[place]

    def pack(more, code):
        said = spell(more)
        files = {name: value for name, value in said.items() if name.endswith(".json")}
        write(parts, files, {key: json.dumps(value) for key, value in said.items() if key not in files})
        return tm("pack", "m", "--dequantize", "-O", "out/", code=code).stderr

    for value in (True, False, 0, "rows", [1], {"deep": 1}):
        assert "scale_twist" in pack({"scale_twist": value}, 1)
    pack({}, 0)
    assert list(load("out")) == ["a.weight"] and not metadata_of("out/model.safetensors")
    assert not [name for name in os.listdir("out") if "quant" in name]
    assert place == "in a list" or b"quant" not in b"".join(read_folder("out").values())


@pytest.mark.parametrize(
    "name", ["gain", "weight_gain", "weight.gain", "meta.gain", "output_scale", "q_scale"]
)
@pytest.mark.parametrize(
    ("parts", "files"),
    [
        ({"weight": FP8["weight"]}, {}),
        ({"codes": FP8["weight"]}, {}),
        ({"codes": W8["weight"]}, {}),
        (FP8, {}),
        (GPTQ, method("gptq", **FOUR)),
        (NF4, {}),
    ],
    ids=["FP8 alone", "FP8 codes", "int8 codes", "FP8", "GPTQ", "NF4"],
)
def test_a_scale_is_noticed_under_any_name(parts, files, name):
    write(parts | {name: f32(2, 1)}, files)
    assert f"'a.{name}'" in tm("pack", "m", "--dequantize", "-O", "out/", code=1).stderr


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("b_scale", "f4"),
        ("scales.b.weight", "f4"),
        ("b.gain", F8),
        ("b.exponent", "i1"),
        ("b.exp_bias", "f4"),
        ("b.input_scale", "f4"),
    ],
)
def test_fp8_is_no_plain_cast_beside_anything_like_a_scale(name, kind):
    write({"b.weight": FP8["weight"], name: zeros(kind)}, {})
    assert f"'a.{name}'" in tm("ls", "m", "--dequantize", code=1).stderr


def test_codes_are_noticed_under_any_name_but_masks_stay():
    plain = {"x.attn.bias": zeros("u1", 1, 1, 2, 2), "x.position_ids": zeros("i4", 1, 2), "x.k_scale": f32(4)}
    quantized = {f"b.{name}": part for name, part in FP8.items()} | plain
    write(quantized | {"c.nibbles": zeros("u1", 2, 2)}, {})
    assert "'a.c.nibbles'" in tm("pack", "m", "--dequantize", "-O", "out", code=1).stderr
    write(quantized, {})
    tm("pack", "m", "--dequantize", "-O", "out")
    assert set(load("out")) == {f"a.{name}" for name in ["b.weight", *plain]}


def test_the_scales_of_fused_experts_are_noticed():
    experts = {"up": zeros(F8, 2, 2, 4), "up_scale": f32(2, 1, 1), "up_bias": f32(2, 2), "down": f32(2, 4, 2)}
    write(experts, {})
    tm("ls", "m", "--dequantize")
    write(experts | {"up_gain": f32(2)}, {})
    assert "'a.up_gain'" in tm("ls", "m", "--dequantize", code=1).stderr


CODES = np.arange(-6, 6).reshape(3, 4)
POWERS = np.array([[0.5, 4], [2, 0.25]], "f4")
SPREAD = POWERS.repeat(2, 0).repeat(2, 1)[:3]
MISTRAL = {"qformat_weight": "fp8_e4m3", "qscheme_act": "TENSOR"}


@pytest.mark.parametrize(
    ("parts", "files", "want"),
    [
        ({"qscale_weight": np.array(3, BF16)}, {"params.json": {"quantization": MISTRAL}}, CODES * 3),
        (
            {"qscale_weight": POWERS},
            {"params.json": {"quantization": MISTRAL | dict(block_size_in=2, block_size_out=2)}},
            CODES * SPREAD,
        ),
        (
            {"scale": POWERS.astype(ml_dtypes.float8_e8m0fnu)},
            method("fp8", fmt="e4m3", scale_fmt="ue8m0", weight_block_size=[2, 2]),
            CODES * SPREAD,
        ),
        (
            {"weight_scale_inv": np.array([3, 7, 11], "f4")},
            method("fp8", weight_scale_semantics="inverse"),
            CODES.astype("f4") / np.array([[3], [7], [11]], "f4"),
        ),
        (
            {
                "weight": CODES.astype("i1"),
                "weight_scale": f32(3, 2),
                "weight_zero_point": -CODES[:, :2].astype("i1"),
            },
            grouped({"group_size": 2, "symmetric": False}, form="int-quantized"),
            (CODES + CODES[:, :2].repeat(2, 1)) * f32(3, 2).repeat(2, 1),
        ),
    ],
    ids=["Mistral", "Mistral's blocks", "DeepSeek", "GPTQModel", "int8 with zeros"],
)
def test_codes_of_one_byte(parts, files, want):
    write({"weight": CODES.astype(F8)} | parts, files)
    assert np.array_equal(np.load(Mount("m", "--dequantize") / "a.weight.npy"), want)


@pytest.mark.parametrize(
    ("layer", "model", "turned"),
    [
        ("c_proj", "gpt2", True),
        ("c_proj", "gpt_bigcode", False),
        ("c_proj", "gpt_neo", False),
        ("head", "gpt2", False),
        ("wte", "gptj", True),
    ],
)
def test_a_conv1d_and_an_embedding_lie_as_in_the_plain_model(layer, model, turned):
    parts = GPTQ | {"qweight": np.arange(64, dtype="i4").reshape(8, 8) * 0x1234567}
    config = method("gptq", **FOUR)["config.json"] | {"model_type": model}
    write(
        {f"{name}.{key}": part for key, part in parts.items() for name in (layer, "linear")},
        {"config.json": config},
    )
    mount = Mount("m", "--dequantize")
    linear = np.load(mount / "a.linear.weight.npy")
    assert linear.shape == (8, 64)
    assert np.array_equal(np.load(mount / f"a.{layer}.weight.npy"), linear.T if turned else linear)


def test_a_zero_keeps_its_sign():
    write({"weight": np.array([[0, -0.0]], F8), "weight_scale": f32(start=2)}, {})
    assert np.signbit(np.load(Mount("m", "--dequantize") / "a.weight.npy")).tolist() == [[False, True]]


def test_mlx_no_longer_claims_the_file():
    write(MLX, {"config.json": {"quantization": FOUR}}, {"format": "mlx"})
    tm("pack", "m", "--dequantize", "-O", "out")
    assert metadata_of("out") == {"format": "pt"}


def test_comfyui_may_mark_its_layers_in_the_metadata():
    write(NVFP4, {}, {"_quantization_metadata": json.dumps({"layers": {"a": {"format": "nvfp4"}}}), "k": "v"})
    tm("pack", "m", "--dequantize", "-O", "out")
    assert load("out")["a.weight"].shape == (128, 64) and metadata_of("out") == {"k": "v"}


def test_with_nothing_quantized_it_does_nothing():
    write(
        {"weight": zeros(F8, 2, 2), "ids": zeros("i8", 1, 4), "bias": f32(2), "norm.weight": f32(2)},
        {"config.json": {}},
    )
    assert Mount("m").stderr == ""
    tm("pack", "m", "--dequantize", "-O", "out/")
    assert read_folder("out") == read_folder("m")


ENTRY = '"quantization_config": {"quant_method": "fp8", "ignored_layers": [{}, "}"]}'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{\n  "a": NaN,\n  Q,\n  "dtype": "float32"\n}\n', '{\n  "a": NaN,\n  "dtype": "float16"\n}\n'),
        ('{\r\n Q ,\r\n "a": -Infinity\r\n}', '{\r\n "a": -Infinity\r\n}'),
        (
            '{"text_config": {"a": 1e3, Q}, "quantization_dim": 2}',
            '{"text_config": {"a": 1e3}, "quantization_dim": 2}',
        ),
        ('{"a": {"b": {"c": {Q}, "d": [{}]}}}', '{"a": {"b": {"c": {}, "d": [{}]}}}'),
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
