"""The rows on remote sources. Bytes are counted at the tests' own Hub, which runs in this process."""

import importlib
import json
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import data
import huggingface_hub
import numpy as np
from rows import GPT2, Row
from runs import Contender
from safetensors.numpy import save

LATENCY = 0.05


def shards(count: int) -> dict[str, bytes]:
    files = {}
    places: dict[str, str] = {}
    for number in range(1, count + 1):
        name = f"model-{number:05}-of-{count:05}.safetensors"
        tensors = {f"layers.{number}.experts.{n}.weight": np.zeros(1024, np.float32) for n in range(500)}
        files[name] = save(tensors)
        places |= dict.fromkeys(tensors, name)
    return files | {"model.safetensors.index.json": json.dumps({"weight_map": places}).encode()}


@cache
def mock() -> Any:
    sys.path.append(str(Path(__file__).parents[1] / "mount"))
    hub = importlib.import_module("hubs").Hub()
    hub.latency = LATENCY
    hub.commit(shards(100), repo="bench/shards")
    files = Path(data.from_hub(GPT2)).glob("[cm]*")
    hub.commit({path.name: path.read_bytes() for path in files}, repo=GPT2)
    return hub


def pair(real: bool, action: list[str], ours: list[str], peer: str, its: list[str]) -> list[Contender]:
    endpoint, counter = (huggingface_hub.constants.ENDPOINT, None) if real else (mock().url, mock().sent)
    words = [f"remote_work.{action[0]}", endpoint, *action[1:]]
    return [
        Contender("tensormount", words + ours, None, fetched=counter),
        Contender(peer, words + its, None, fetched=counter),
    ]


def remote(program: str) -> Iterator[Row]:
    def row(work: str, real: bool, action: list[str], peer: str, its: list[str]) -> Row:
        return Row(
            f"{'Hub' if real else 'Mock Hub'}: {work}", 1, partial(pair, real, action, [program], peer, its)
        )

    yield row("ls of 100 shards", False, ["listing", "bench/shards"], "get_safetensors_metadata", [])
    yield row("mount gpt2 and read 3 KB", False, ["one_tensor", GPT2, "ln_f.bias"], "HfFileSystem", [])
    for real in (True, False):
        yield row("mount gpt2 and read 154 MB", real, ["one_tensor", GPT2, "wte.weight"], "HfFileSystem", [])
        yield row("pack gpt2", real, ["pack", GPT2], "download, pack", [program, "downloading"])
        yield row("gpt2 from .model in transformers", real, ["load", GPT2], "download, load", [])
