"""The client's actions on a Hub, and those of its peers. Each starts with an empty cache."""

import json
import os
import shutil
from typing import Any

import huggingface_hub
import numpy as np
import torch
import transformers
from client import archive_digest
from data import digest
from timing import call, timed

CACHE = "out/cache"
WANTED = ["model.safetensors", "*.json", "*.txt", "README.md"]
LOADER: Any = transformers.GPT2Model


def begin(endpoint: str) -> None:
    shutil.rmtree("out", ignore_errors=True)
    os.makedirs(CACHE)
    huggingface_hub.utils.disable_progress_bars()
    os.environ.update(HF_ENDPOINT=endpoint, HF_HUB_CACHE=os.path.abspath(CACHE))


def download(endpoint: str, repo: str) -> str:
    return str(
        huggingface_hub.snapshot_download(
            repo, endpoint=endpoint, cache_dir=CACHE, allow_patterns=WANTED, ignore_patterns="*/*"
        )
    )


def listing(endpoint: str, repo: str, program: str = "") -> int:
    begin(endpoint)
    with timed():
        if program:
            return len(json.loads(call(program, "ls", "--json", f"hf://{repo}"))["tensors"])
        files = huggingface_hub.HfApi(endpoint).get_safetensors_metadata(repo).files_metadata
        return sum(len(file.tensors) for file in files.values())


def read_by_ranges(endpoint: str, repo: str, name: str) -> Any:
    with huggingface_hub.HfFileSystem(endpoint=endpoint).open(f"{repo}/model.safetensors", "rb") as file:
        size = int.from_bytes(file.read(8), "little")
        start, end = json.loads(file.read(size))[name]["data_offsets"]
        file.seek(8 + size + start)
        return np.frombuffer(file.read(end - start), np.float32)


def one_tensor(endpoint: str, repo: str, name: str, program: str = "") -> int:
    begin(endpoint)
    with timed():
        if program:
            call(program, f"hf://{repo}", "mnt")
        array = np.load(f"mnt/{name}.npy") if program else read_by_ranges(endpoint, repo, name)
    return digest([array])


def pack(endpoint: str, repo: str, program: str, downloading: str = "") -> int:
    begin(endpoint)
    with timed():
        call(program, "pack", download(endpoint, repo) if downloading else f"hf://{repo}", "-O", "out/model/")
    return archive_digest("out/model/model.safetensors")


def load(endpoint: str, repo: str, program: str = "") -> int:
    """A forward pass makes sure that every weight has come."""
    begin(endpoint)
    transformers.logging.disable_progress_bar()
    with timed(), torch.no_grad():
        if program:
            call(program, f"hf://{repo}", "mnt")
        model = LOADER.from_pretrained("mnt/.model" if program else download(endpoint, repo))
        state = model(torch.tensor([[5, 17]])).last_hidden_state + model.wte.weight.sum()
    return digest([state.numpy()])
