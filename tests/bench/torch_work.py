"""The client's actions that use torch."""

from data import digest
from safetensors.torch import load_file
from timing import timed


def load_and_clone(path: str) -> int:
    with timed():
        tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    return digest(tensors[name].float().numpy() for name in sorted(tensors))
