"""The client's actions that use torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from client import archive_digest
from data import digest, rough
from safetensors.torch import load_file, save_file
from timing import IN_MEMORY, call, timed
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save


def clone_all(path: str) -> int:
    with timed():
        tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    return digest(tensors[name].float().numpy() for name in sorted(tensors))


def clone_each(path: str) -> int:
    """One clone lives at a time, so most of them get memory that is mapped already."""
    with timed():
        tensors = load_file(path)
        for tensor in tensors.values():
            tensor.clone()
    return digest(tensors[name].float().numpy() for name in sorted(tensors))


def load_one(path: str, name: str, mapped: str = "") -> int:
    with timed():
        tensor = torch.load(path, mmap=bool(mapped))[name]
        tensor = tensor.clone() if mapped else tensor
    return digest([tensor.numpy()])


def convert(path: str) -> int:
    with timed():
        save_file(torch.load(path), "out")
        call("sync", "out")
    return archive_digest("out")


def join(folder: str, place: str) -> int:
    output = IN_MEMORY if place == "tmpfs" else "out"
    with timed():
        dcp_to_torch_save(folder, output)
        call("sync", output)
    tensors = torch.load(output, mmap=True)
    return digest(tensors[name].numpy() for name in sorted(tensors))


def cast(path: str, dtype: str, runs: str) -> int:
    """The last run counts. From the second on, the results get memory that is mapped already."""
    for _ in range(int(runs)):
        Path(IN_MEMORY).unlink(missing_ok=True)
        with timed():
            save_file({name: t.to(getattr(torch, dtype)) for name, t in load_file(path).items()}, IN_MEMORY)
    return archive_digest(IN_MEMORY)


def check(path: str) -> int:
    with timed():
        return int(all(tensor.isfinite().all() for tensor in load_file(path).values()))


def stats(path: str) -> int:
    with timed():
        tensor = load_file(path)["w"]
        return rough(figure().item() for figure in (tensor.min, tensor.max, tensor.mean, tensor.std))


def diff(first: str, second: str) -> int:
    with timed():
        a, b = load_file(first)["w"], load_file(second)["w"]
        return rough([(a != b).count_nonzero().item(), (a - b).abs().max().item()])


def judge_of(scheme: str) -> Callable[[dict[str, Any]], Any]:
    """It takes a layer's tensors, by what follows `weight` in their names."""
    if scheme == "fp8":
        from compressed_tensors.quantization import QuantizationArgs, dequantize

        blocks = QuantizationArgs(type="float", strategy="block", block_structure=[128, 128])
        return lambda parts: dequantize(parts[""], parts["_scale_inv"], args=blocks)
    if scheme == "nf4":
        from bitsandbytes.functional import QuantState, dequantize_4bit

        return lambda parts: dequantize_4bit(parts.pop(""), QuantState.from_dict(parts, "cpu"))
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    return lambda parts: convert_moe_packed_tensors(parts["_blocks"], parts["_scales"])


def dequantize_all(folder: str) -> int:
    judge, weights = judge_of(folder.split(".")[0]), {}
    with timed():
        tensors = load_file(f"{folder}/model.safetensors")
        for name in (f"{layer}.weight" for layer in range(4)):
            parts = {key.removeprefix(name): part for key, part in tensors.items() if key.startswith(name)}
            weights[name] = judge(parts).to(torch.bfloat16)
        save_file(weights, IN_MEMORY)
    return archive_digest(IN_MEMORY)
