"""Inputs of the other formats and of quantized models, each made by a process of its own: formats.py NAME"""

import json
import os
import sys
from pathlib import Path

import gguf
import numpy as np
import torch
from data import MIB, floats, from_hub
from safetensors.torch import load_file, save_file

SIDE = 8192


def make_torch(path: str) -> None:
    torch.save({f"w{n}": torch.from_numpy(floats(16 * MIB, n)) for n in range(128)}, path)


def make_pt(path: str) -> None:
    torch.save(load_file(f"{from_hub('openai-community/gpt2')}/model.safetensors", "cpu"), path)


def make_npz(path: str) -> None:
    np.savez_compressed(path, w=floats(128 * MIB))


def make_gguf(path: str) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    for name in ("Q4_K", "Q6_K", "Q8_0"):
        kind = gguf.GGMLQuantizationType[name]
        elements, size = gguf.GGML_QUANT_SIZES[kind]
        # Bytes below 0x70 keep the scales finite.
        blocks = np.random.default_rng(0).integers(1, 0x70, (SIDE, SIDE // elements * size), np.uint8)
        writer.add_tensor(name, blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


def make_quantized(folder: str) -> None:
    """Four layers of 32 Mi weights, which for MXFP4 are four experts as large as those of gpt-oss."""
    scheme, config = Path(folder).stem, {}
    tensors: dict[str, torch.Tensor] = {}
    for layer in range(4):
        if scheme == "fp8":
            parts = {
                "": (torch.randn(SIDE // 2, SIDE) * 30).to(torch.float8_e4m3fn),
                "_scale_inv": torch.rand(32, 64),
            }
            config = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
        elif scheme == "nf4":
            from bitsandbytes.functional import quantize_4bit

            packed, state = quantize_4bit(torch.randn(SIDE // 2, SIDE), quant_type="nf4")
            parts = {"": packed} | {f".{key}": part for key, part in state.as_dict(packed=True).items()}
        else:
            parts = {
                "_blocks": torch.randint(256, (4, 2880, 90, 16), dtype=torch.uint8),
                "_scales": torch.randint(115, 125, (4, 2880, 90), dtype=torch.uint8),
            }
        tensors |= {f"{layer}.weight{suffix}": part for suffix, part in parts.items()}
    os.mkdir(folder)
    save_file(tensors, f"{folder}/model.safetensors")
    Path(folder, "config.json").write_text(json.dumps(config))


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[f"make_{Path(sys.argv[1]).suffix[1:]}"](sys.argv[1])
