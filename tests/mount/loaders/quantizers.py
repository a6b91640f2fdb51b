"""Each scheme's tensors for one layer, and what its own library makes of them."""

import importlib.util
import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import bitsandbytes.functional as bnb
import mlx.core as mx
import numpy as np
import torch
from comfy_kitchen.backends.eager import quantization as comfy
from compressed_tensors import compressors
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from modelopt.torch.quantization.qtensor import NVFP4QTensor
from transformers.integrations.mxfp4 import convert_moe_packed_tensors


class Layer(NamedTuple):
    parts: dict
    want: torch.Tensor
    config: dict | None = None
    name: str = "weight"


@cache
def module_of(package, path):
    """Importing these packages whole would need a GPU."""
    spec = importlib.util.spec_from_file_location(
        "judge", Path(importlib.util.find_spec(package).origin).parent / path
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def codes(*shape, dtype=torch.uint8):
    return torch.randint(256, (*shape[:-1], shape[-1] * dtype.itemsize), dtype=torch.uint8).view(dtype)


def scales(*shape, dtype=torch.float32):
    return (torch.rand(shape) / 100 + 1e-4).to(dtype)


def fp8(*shape, dtype=torch.float8_e4m3fn):
    return (torch.randn(shape) * 30).to(dtype)


def as_bytes(value):
    return torch.tensor(list(json.dumps(value).encode()), dtype=torch.uint8)


def quantized(method, **settings):
    return {"quantization_config": {"quant_method": method} | settings}


def compressed(compressor, form, parts, **weights):
    scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**weights))
    config = quantized("compressed-tensors", format=form, config_groups={"a": scheme.model_dump(mode="json")})
    return Layer(parts, compressor.decompress(parts, scheme)["weight"], config)


def ct_fp8(rows, columns, strategy, dtype=torch.float32, block=None, kind=torch.float8_e4m3fn):
    grid = {"tensor": (1,), "channel": (rows, 1)}.get(strategy) or (
        -(-rows // block[0]),
        -(-columns // block[1]),
    )
    parts = {"weight": fp8(rows, columns, dtype=kind), "weight_scale": scales(*grid, dtype=dtype)}
    settings = dict(type="float", strategy=strategy, block_structure=block)
    return compressed(compressors.FloatQuantizationCompressor, "float-quantized", parts, **settings)


def fp8_blocks(rows, columns):
    parts, want, *_ = ct_fp8(rows, columns, "block", block=[128, 128])
    return Layer(
        {"weight": parts["weight"], "weight_scale_inv": parts["weight_scale"]},
        want,
        quantized("fp8", weight_block_size=[128, 128]),
    )


def fp8_experts(rows, columns):
    """Fused, and with scales that are powers of two."""
    weights, powers = (
        fp8(3, rows, columns),
        scales(3, -(-rows // 128), -(-columns // 128), dtype=torch.float8_e8m0fnu),
    )
    settings = dict(type="float", strategy="block", block_structure=[128, 128])
    want = [
        compressed(
            compressors.FloatQuantizationCompressor, "", {"weight": w, "weight_scale": s.float()}, **settings
        ).want
        for w, s in zip(weights, powers, strict=True)
    ]
    return Layer(
        {"up": weights, "up_scale_inv": powers},
        torch.stack(want),
        quantized("fp8", weight_block_size=[128, 128]),
        "up",
    )


def comfy_fp8(rows, columns, old):
    weight, scale = fp8(rows, columns), scales()
    marked = {
        "weight_scale": scale,
        "input_scale": scales(),
        "comfy_quant": as_bytes({"format": "float8_e4m3fn"}),
    }
    parts = {"scale_weight": scale, "scale_input": scales(), "scaled_fp8": fp8(0)} if old else marked
    return Layer({"weight": weight} | parts, comfy.dequantize_per_tensor_fp8(weight, scale, torch.float32))


def powers(*shape):
    return torch.randint(115, 125, shape, dtype=torch.uint8)


def gpt_oss(rows, columns, experts=3, name="down_proj"):
    parts = {
        f"{name}_blocks": codes(experts, rows, columns // 32, 16),
        f"{name}_scales": powers(experts, rows, columns // 32),
    }
    return Layer(
        parts, convert_moe_packed_tensors(*parts.values(), dtype=torch.float32), quantized("mxfp4"), name
    )


def ct_mxfp4(rows, columns):
    parts = {"weight_packed": codes(rows, columns // 2), "weight_scale": powers(rows, columns // 32)}
    settings = dict(num_bits=4, type="float", strategy="group", group_size=32)
    return compressed(compressors.MXFP4PackedCompressor, "mxfp4-pack-quantized", parts, **settings)


def nibbles(rows, columns, kind="nf4", nested=False, label=torch.uint8):
    """With AVX-512 the judge misreads its own output unless the columns are odd or whole blocks."""
    packed, state = bnb.quantize_4bit(
        torch.randn(rows, columns) / 50,
        blocksize=64,
        quant_type=kind,
        compress_statistics=nested,
        quant_storage=label,
    )
    parts = {"weight": packed} | {f"weight.{key}": value for key, value in state.as_dict(packed=True).items()}
    return Layer(parts, bnb.dequantize_4bit(packed, state))


def int8(rows, columns):
    parts = {
        "weight": codes(rows, columns, dtype=torch.int8),
        "SCB": scales(rows),
        "weight_format": torch.tensor(0, dtype=torch.uint8),
    }
    return Layer(parts, bnb.int8_vectorwise_dequant(parts["weight"], parts["SCB"]))


def packed(rows, columns, bits=4, group=32, symmetric=True, dtype=torch.float32):
    groups = columns // group if group else 1
    parts = {
        "weight_packed": codes(rows, -(-columns * bits // 32), dtype=torch.int32),
        "weight_scale": scales(rows, groups, dtype=dtype),
        "weight_shape": torch.tensor([rows, columns]),
    } | ({} if symmetric else {"weight_zero_point": codes(-(-rows * bits // 32), groups, dtype=torch.int32)})
    settings = dict(
        num_bits=bits, strategy="group" if group else "channel", group_size=group, symmetric=symmetric
    )
    return compressed(compressors.PackedQuantizationCompressor, "pack-quantized", parts, **settings)


def packed_in_any_order(rows, columns):
    """The judge no longer reads weight_g_idx, so it gets the same columns in the order of their groups."""
    parts, want, config, _ = packed(rows, columns, 8)
    order = torch.randperm(columns)
    shuffled = parts["weight_packed"].view(torch.uint8)[:, order].contiguous().view(torch.int32)
    return Layer(
        parts | {"weight_packed": shuffled, "weight_g_idx": (order // 32).int()}, want[:, order], config
    )


def awq(rows, columns):
    parts = {
        "qweight": codes(columns, rows // 8, dtype=torch.int32),
        "qzeros": codes(columns // 32, rows // 8, dtype=torch.int32),
        "scales": scales(columns // 32, rows, dtype=torch.float16),
    }
    want = module_of("awq", "utils/packing_utils.py").dequantize_gemm(*parts.values(), 4, 32).T
    return Layer(parts, want, quantized("awq", version="GEMM", bits=4, group_size=32, zero_point=True))


def pack_along(fields, bits):
    spread = np.unpackbits(fields.numpy()[..., None], axis=-1, count=bits, bitorder="little")
    return torch.from_numpy(
        np.packbits(spread.reshape(len(fields), -1), axis=-1, bitorder="little").view("i4")
    )


def gptq(rows, columns, bits=4, version="gptq", group=64):
    judge = module_of("auto_gptq", "nn_modules/qlinear/qlinear_cuda.py").QuantLinear(
        bits, group, columns, rows, False, weight_dtype=torch.float32
    )
    zeros = torch.randint(2**bits - 1, judge.scales.shape, dtype=torch.uint8)
    judge.qweight, judge.qzeros = codes(*judge.qweight.shape, dtype=torch.int32), pack_along(zeros, bits)
    judge.scales, judge.g_idx = scales(*judge.scales.shape), judge.g_idx[torch.randperm(columns)]
    parts = dict(judge.state_dict()) | {"qzeros": pack_along(zeros + (version == "gptq_v2"), bits)}
    return Layer(
        parts,
        judge(torch.eye(columns)).T,
        quantized("gptq", bits=bits, group_size=group, checkpoint_format=version),
    )


def mlx(rows, columns, bits, *experts):
    parts = {
        "weight": codes(*experts, rows, columns * bits // 32, dtype=torch.uint32),
        "scales": scales(*experts, rows, columns // 32),
        "biases": -scales(*experts, rows, columns // 32),
    }
    want = mx.dequantize(*(mx.array(part.numpy()) for part in parts.values()), group_size=32, bits=bits)
    own = {"bits": bits, "group_size": 32}
    return Layer(
        parts,
        torch.from_numpy(np.array(want)),
        {"quantization": {"bits": 4, "group_size": 64, "layer": own} if experts else own},
    )


def ct_nvfp4(rows, columns):
    parts = {
        "weight_packed": codes(rows, columns // 2),
        "weight_scale": fp8(rows, columns // 16).abs(),
        "weight_global_scale": 1 / scales(1),
    }
    settings = dict(num_bits=4, type="float", strategy="tensor_group", group_size=16)
    return compressed(compressors.NVFP4PackedCompressor, "nvfp4-pack-quantized", parts, **settings)._replace(
        config=None
    )


def modelopt(rows, columns):
    weight, scale, whole = NVFP4QTensor.quantize(torch.randn(rows, columns), 16)
    want = weight.dequantize(torch.float32, scale=scale, double_scale=whole, block_sizes={-1: 16})
    return Layer(
        {"weight": weight._quantized_data, "weight_scale": scale, "weight_scale_2": whole},
        want,
        quantized("modelopt", quant_algo="NVFP4"),
    )


def comfy_nvfp4(rows, columns, label=torch.float8_e4m3fn):
    whole = scales()
    weight, scale = comfy.quantize_nvfp4(torch.randn(rows, columns), whole, pad_16x=True)
    marker = {"format": "nvfp4"} | ({"orig_shape": [rows, columns]} if rows % 16 else {})
    parts = {
        "weight": weight,
        "weight_scale": scale.view(label),
        "weight_scale_2": whole,
        "comfy_quant": as_bytes(marker),
    }
    return Layer(parts, comfy.dequantize_nvfp4(weight, whole, scale, torch.float32)[:rows, :columns])
