"""The rows for computed tensors."""

import json
from collections.abc import Iterator
from functools import partial
from glob import glob
from typing import Any

import data
from rows import Row
from runs import Contender

# Our arguments, mergekit's method and parameters, and the target.
METHODS: dict[str, tuple[str, str, dict[str, Any], float]] = {
    "linear": ("--merge=linear", "linear", {}, 0.4),
    "slerp": ("--merge=slerp --weights=0.3", "slerp", {"t": 0.3}, 0.33),
    "task": ("--merge=task --base={}/base", "task_arithmetic", {}, 0.33),
    "ties": ("--merge=ties --base={}/base --density=0.5", "ties", {"density": 0.5}, 0.1),
}


def ours(program: str, method: str, times: int, name: str = "tensormount") -> Contender:
    folder = data.made(f"{times}.merging", "merging.py")
    words = "{}/base --lora={}/lora" if method == "lora" else "{}/a {}/b " + METHODS[method][0]
    action = ["merging.pack", program, f"{folder}/base", *words.replace("{}", folder).split()]
    return Contender(name, action, None, cached=glob(f"{folder}/*/*"))


def against_peer(program: str, method: str) -> list[Contender]:
    mine = ours(program, method, 1)
    base, a, b, adapter = (f"1.merging/{name}" for name in ("base", "a", "b", "lora"))
    if method == "lora":
        return [
            mine,
            Contender("PEFT", ["merging.merge_and_unload", base, adapter], None, cached=mine.cached),
        ]
    _, name, parameters, _ = METHODS[method]
    config = {
        "merge_method": name,
        "models": [
            {"model": model, "parameters": {} if method == "slerp" else {"weight": 1}} for model in (a, b)
        ],
        "base_model": {"linear": None, "slerp": a}.get(method, base),
        "parameters": parameters,
        "dtype": "bfloat16",
    }
    return [
        mine,
        Contender("mergekit", ["merging.mergekit", base, json.dumps(config)], None, cached=mine.cached),
    ]


def growing(program: str, method: str) -> list[Contender]:
    """Thirteen times the layers make ten times the parameters."""
    return [ours(program, method, 13, "1.4B"), ours(program, method, 1, "135M")]


def mounting(program: str) -> list[Contender]:
    folder = data.made("13.merging", "merging.py")
    a, b, base = (f"{folder}/{name}" for name in ("a", "b", "base"))
    return [
        Contender("tensormount", ["mount_each", program, f"{a} {b} --merge=ties --base={base}"], None),
        Contender("its three sources", ["mount_each", program, a, b, base], None),
    ]


def merges(program: str) -> Iterator[Row]:
    yield Row("Merge a LoRA of rank 16 into SmolLM2", 0.4, partial(against_peer, program, "lora"))
    for method, (*_, target) in METHODS.items():
        yield Row(f"Merge two of SmolLM2 by {method}", target, partial(against_peer, program, method))
    for method in ("lora", "ties"):
        yield Row(
            f"Merge 1.4B parameters by {method}",
            12,
            partial(growing, program, method),
            same_values=False,
            growth=True,
        )
    yield Row("Mount a merge of those", 1, partial(mounting, program))
