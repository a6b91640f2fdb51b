"""--dequantize, judged by each scheme's own library."""

import io
import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
import quantizers as q
import torch
import transformers
from harness import Mount, tm
from safetensors.torch import load_file, save_file

pytestmark = pytest.mark.filterwarnings("ignore")
# Each takes a number of rows and of columns that are multiples of 32.
SCHEMES = {
    "FP8 per tensor": lambda r, c: q.ct_fp8(r, c, "tensor")._replace(config=None),
    "FP8 per row": lambda r, c: q.ct_fp8(r + 1, c + 1, "channel", torch.bfloat16)._replace(config=None),
    "FP8 E5M2": lambda r, c: q.ct_fp8(r, c, "channel", kind=torch.float8_e5m2),
    "FP8 blocks of compressed-tensors": lambda r, c: q.ct_fp8(r + 3, c + 5, "block", block=[16, 64]),
    "FP8 blocks of transformers": lambda r, c: q.fp8_blocks(r + 8, c + 12),
    "FP8 experts": lambda r, c: q.fp8_experts(r + 1, c + 1),
    "FP8 of ComfyUI": lambda r, c: q.comfy_fp8(r, c, False),
    "FP8 of old ComfyUI": lambda r, c: q.comfy_fp8(r, c, True),
    "gpt-oss": lambda r, c: q.gpt_oss(r + 1, c)._replace(config=None),
    "MXFP4 of compressed-tensors": q.ct_mxfp4,
    "NF4": lambda r, c: q.nibbles(r + 1, c + 1),
    "NF4 nested": lambda r, c: q.nibbles(r + 1, c + 1, nested=True),
    "FP4 labelled BF16": lambda r, c: q.nibbles(r, 2 * c, "fp4", label=torch.bfloat16),
    "FP4 nested": lambda r, c: q.nibbles(r, 2 * c, "fp4", True),
    "int8": q.int8,
    "packed 4": lambda r, c: q.packed(r, c, dtype=torch.bfloat16),
    "packed 4 with zeros": lambda r, c: q.packed(r + 3, c, symmetric=False),
    "packed 4 by channel": lambda r, c: q.packed(r, c + 3, group=None),
    "packed 8 with zeros": lambda r, c: q.packed(r + 1, c, 8, symmetric=False),
    "packed in any order": q.packed_in_any_order,
    "AWQ": q.awq,
    **{f"GPTQ {bits}": lambda r, c, bits=bits: q.gptq(r, c, bits) for bits in (2, 3, 4, 8)},
    "GPTQ v2": lambda r, c: q.gptq(r, c, version="gptq_v2", group=-1),
    **{f"MLX {bits}": lambda r, c, bits=bits: q.mlx(r, c, bits) for bits in (2, 3, 4, 5, 6, 8)},
    "MLX experts, overridden": lambda r, c: q.mlx(r, c, 8, 2),
    "NVFP4 of compressed-tensors": q.ct_nvfp4,
    "NVFP4 of modelopt": q.modelopt,
    "NVFP4 of ComfyUI": q.comfy_nvfp4,
    "NVFP4 of ComfyUI, padded": lambda r, c: q.comfy_nvfp4(r + 3, c + 5, torch.uint8),
}


def save_apart(tensors, config):
    """Every other tensor goes into a second shard."""
    os.mkdir("m")
    for shard in (0, 1):
        part = {name: tensor.contiguous() for name, tensor in list(tensors.items())[shard::2]}
        save_file(part, f"m/model-0000{shard + 1}-of-00002.safetensors", {"format": "pt"})
    if config:
        Path("m/config.json").write_text(json.dumps(config, indent=2))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scheme", SCHEMES)
def test_it_equals_its_judge(scheme, seed):
    rng = random.Random(f"{scheme}{seed}")
    torch.manual_seed(seed)
    layer = SCHEMES[scheme](32 * rng.randrange(1, 12), 32 * (rng.randrange(1, 12) if seed else 131))
    save_apart({f"layer.{name}": part for name, part in layer.parts.items()}, layer.config)
    name, portable = f"layer.{layer.name}", {"TENSORMOUNT_PORTABLE": "1"} if seed == 1 else {}
    mount = Mount("m", "--dequantize", "-O", "out", env=os.environ | portable)
    assert sorted(mount.names()) == ["__metadata__.json", f"{name}.npy"]
    whole, fd = (
        (mount / f"{name}.npy").read_bytes(),
        os.open(mount / f"{name}.npy", os.O_RDONLY | os.O_DIRECT),
    )
    for _ in range(30):
        start, size = rng.randrange(len(whole)), rng.randrange(1, rng.choice([20, 30_000]))
        assert os.pread(fd, size, start) == whole[start : start + size]
    os.close(fd)
    mount.unmount()
    ours = torch.from_numpy(np.load(io.BytesIO(whole)))
    assert ours.dtype == torch.float32 and torch.equal(ours, load_file("out")[name])
    assert layer.want.count_nonzero() and torch.equal(ours.to(layer.want.dtype), layer.want)


def test_parts_may_have_strides_in_a_file_of_torch():
    layer = q.awq(64, 96)
    torch.save({f"a.{name}": part.T.contiguous().T for name, part in layer.parts.items()}, "m.pt")
    Path("config.json").write_text(json.dumps(layer.config))
    tm("pack", "m.pt", "--dequantize", "--cast=F16", "-O", "out")
    assert torch.equal(load_file("out")["a.weight"], layer.want)


SIZES = dict(
    vocab_size=99,
    hidden_size=192,
    intermediate_size=320,
    num_hidden_layers=2,
    num_attention_heads=2,
    num_key_value_heads=2,
)


@pytest.mark.parametrize("scheme", ["fp8_blocks", "gpt_oss", "packed", "gptq", "nibbles"])
def test_the_result_loads_as_an_ordinary_model(scheme):
    torch.manual_seed(0)
    config = (
        transformers.GptOssConfig(num_local_experts=4, num_experts_per_tok=2, **SIZES)
        if scheme == "gpt_oss"
        else transformers.LlamaConfig(**SIZES)
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained("original")
    tensors, changed = model.state_dict(), set()
    for name, weight in list(tensors.items()):
        stem, last = name.rsplit(".", 1)
        if name.endswith("_proj" if scheme == "gpt_oss" else "_proj.weight"):
            layer = (
                q.gpt_oss(*weight.shape[:0:-1], 4, last)
                if scheme == "gpt_oss"
                else getattr(q, scheme)(*weight.shape)
            )
            tensors.pop(name).copy_(layer.want)
            tensors |= {f"{stem}.{key}": part.clone() for key, part in layer.parts.items()}
            changed.add(name)
    save_apart(tensors, config.to_dict() | (layer.config or q.quantized("bitsandbytes")))
    model.save_pretrained("judged")
    tokens = torch.tensor([[5, 17, 42]])
    want = transformers.AutoModelForCausalLM.from_pretrained("judged", dtype=torch.bfloat16)(tokens).logits
    tm("pack", "-O", "out/", "--dequantize", "--cast", "BF16", "m/")
    Mount("m", "--dequantize", "--cast", "BF16")
    for folder in ("out", "mnt/.model"):
        loaded, found = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        assert not any(found.values()) and not hasattr(loaded.config, "quantization_config")
        assert torch.equal(loaded(tokens).logits, want)
    report = json.loads(tm("diff", "--json", "--dequantize", "original/", "m/", code=1).stdout)
    assert {entry["name"] for entry in report["changed"] if entry["max_difference"]} == changed
    assert not report["added"] and not report["removed"]
