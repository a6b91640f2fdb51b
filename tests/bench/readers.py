"""The client's actions that use the Python module, and its peer."""

import importlib
import zlib

import numpy as np
import tensormount
import torch
from data import digest
from timing import timed


def sum_all(reader: str, consumer: str, path: str) -> int:
    """Reads each value once, through DLPack."""
    module = importlib.import_module(reader)
    take = torch.from_dlpack if consumer == "torch" else np.from_dlpack
    with timed(), module.open(path) as model:
        sums = {name: float(take(model[name]).sum()) for name in model}
    return zlib.crc32(repr(sorted(sums.items())).encode())


def one_row(path: str) -> int:
    with timed(), tensormount.open(path) as model:
        row = model["w"][-1].copy()
    return digest([row])


def count(reader: str, path: str) -> int:
    module = importlib.import_module(reader)
    with timed(), module.open(path) as model:
        return len(model)
