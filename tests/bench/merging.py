"""The client's actions that use PEFT and mergekit. As a program it makes their inputs: merging.py NAME"""

import json
import math
import os
import sys
from pathlib import Path

import peft
import torch
from data import from_hub
from mergekit.config import MergeConfiguration
from mergekit.merge import MergeOptions, run_merge
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from timing import IN_MEMORY, call, timed
from transformers import LlamaForCausalLM, logging

logging.disable_progress_bar()


def distance(base: str) -> int:
    """How far the result is from the base, to within 3%. The peers round more often than we do."""
    with (
        safe_open(f"{base}/model.safetensors", "pt") as old,
        safe_open(f"{IN_MEMORY}/model.safetensors", "pt") as new,
    ):
        names = old.keys()[1:272:7]
        total = sum((new.get_tensor(n).float() - old.get_tensor(n).float()).square().sum() for n in names)
    return int(math.log(total) * 16)


def pack(program: str, base: str, *arguments: str) -> int:
    with timed():
        call(program, "pack", "--output", f"{IN_MEMORY}/", *arguments)
    return distance(base)


def merge_and_unload(base: str, adapter: str) -> int:
    with timed():
        model = peft.PeftModel.from_pretrained(LlamaForCausalLM.from_pretrained(base), adapter)
        model.merge_and_unload().save_pretrained(IN_MEMORY)
    return distance(base)


def mergekit(base: str, config: str) -> int:
    options = MergeOptions(quiet=True, copy_tokenizer=False, write_model_card=False)
    with timed():
        run_merge(MergeConfiguration.model_validate(json.loads(config)), IN_MEMORY, options)
    return distance(base)


def make(folder: str) -> None:
    """SmolLM2 with its layers so many times over, two fine-tunes of that, and an adapter."""
    times, source = int(Path(folder).stem), from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")
    config = json.loads(Path(source, "config.json").read_text())
    layers, base, adapter = config["num_hidden_layers"], {}, {}
    for name, tensor in load_file(f"{source}/model.safetensors").items():
        parts = name.split(".", 3)
        for turn in range(times if parts[1] == "layers" else 1):
            own = ".".join([*parts[:2], str(int(parts[2]) + turn * layers), parts[3]]) if turn else name
            base[own] = tensor.clone()
            if name.endswith("proj.weight"):
                stem = "base_model.model." + own.removesuffix("weight")
                adapter[f"{stem}lora_A.weight"] = torch.randn(16, tensor.shape[1]) / 16
                adapter[f"{stem}lora_B.weight"] = torch.randn(tensor.shape[0], 16) / 16
    for name in ("base", "a", "b"):
        os.makedirs(f"{folder}/{name}")
        tuned = {n: t + (name != "base") * 0.03 * torch.randn_like(t) for n, t in base.items()}
        save_file(tuned, f"{folder}/{name}/model.safetensors", {"format": "pt"})
        Path(folder, name, "config.json").write_text(
            json.dumps(config | {"num_hidden_layers": layers * times})
        )
    peft.LoraConfig(r=16, lora_alpha=32, target_modules=r".*_proj").save_pretrained(f"{folder}/lora")
    save_file(adapter, f"{folder}/lora/adapter_model.safetensors")


if __name__ == "__main__":
    torch.manual_seed(0)
    make(sys.argv[1])
