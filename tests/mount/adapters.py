"""PEFT adapters made by hand."""

import json

from harness import write_folder
from judges import reference


def save_adapter(folder, tensors, **config):
    named = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
    config = json.dumps({"peft_type": "LORA", "r": 1, "lora_alpha": 1} | config)
    write_folder(folder, {"adapter_model.safetensors": reference(named), "adapter_config.json": config})
