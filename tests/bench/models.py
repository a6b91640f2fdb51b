"""The client's actions that use transformers."""

import numpy as np
import torch
from data import digest
from timing import timed
from transformers import LlamaForCausalLM, logging

EDITED = "model.layers.3.mlp.down_proj.weight"
logging.disable_progress_bar()


def logits(folder: str) -> int:
    with torch.no_grad():
        model = LlamaForCausalLM.from_pretrained(folder)
        return digest([model(torch.tensor([[5, 17, 101]])).logits.float().numpy()])


def edit_in_mount() -> int:
    with timed():
        np.save(f"mnt/{EDITED}.npy", np.load(f"mnt/{EDITED}.npy") * 2)
        return logits("mnt/.model")


def edit_and_save(folder: str) -> int:
    with timed():
        model = LlamaForCausalLM.from_pretrained(folder)
        model.get_parameter(EDITED).data *= 2
        model.save_pretrained("out")
        del model
        return logits("out")
