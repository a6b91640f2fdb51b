"""The benchmark's inputs, made on first use in the current folder."""

import json
import os
import struct
import subprocess
import sys
import zlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors.numpy import save_file

MIB = 1 << 20
Arrays = dict[str, NDArray[Any]]


def floats(size: int, seed: int = 0) -> NDArray[np.float32]:
    """`size` bytes in rows of 4,096 values."""
    return np.random.default_rng(seed).random((size // 4 // 4096, 4096), np.float32)


def weights(size: int, fortran: bool = False) -> Arrays:
    """`size` bytes in 32 tensors."""
    return {f"w{n}": np.asarray(floats(size // 32, n), order="F" if fortran else "C") for n in range(32)}


def digest(arrays: Iterable[NDArray[Any]]) -> int:
    """Adding 0 makes one value of the two zeros."""
    value = 0
    for array in arrays:
        value = zlib.crc32(np.ascontiguousarray(array + 0).data, value)
    return value


def rough(figures: Iterable[float]) -> int:
    """A digest that BF16 arithmetic can match."""
    return zlib.crc32(repr([round(figure * 64) for figure in figures]).encode())


def layer_name(number: int) -> str:
    return f"model.layers.{number // 1000}.mlp.experts.{number % 1000}.down_proj.weight"


class Model:
    """One set of tensors as a checkpoint, as plain .npy files, and as a SquashFS image of those."""

    def __init__(self, name: str, arrays: Arrays, plain: bool = True) -> None:
        self.file, self.folder = f"{name}.safetensors", name
        save_file(arrays, self.file)
        shown = {key: arrays[key].astype(np.float32, copy=False) for key in sorted(arrays)}
        self.digest, self.count = digest(shown.values()), len(arrays)
        os.mkdir(self.folder)
        for key, array in shown.items() if plain else ():
            np.save(f"{self.folder}/{key}.npy", array)

    @property
    def image(self) -> str:
        path = f"{self.folder}.sqfs"
        if not os.path.exists(path):
            options = ["-noI", "-noD", "-noF", "-noX", "-no-duplicates", "-quiet", "-no-progress"]
            subprocess.run(["mksquashfs", self.folder, path, *options], check=True)
        return path


@cache
def one_tensor(size: int) -> Model:
    return Model(f"one-{size}", {"w": floats(size)})


@cache
def bfloat() -> Model:
    return Model("bfloat", {"w": floats(512 * MIB).astype(ml_dtypes.bfloat16)})


@cache
def small_tensors(count: int, elements: int) -> Model:
    values = np.random.default_rng(0).random((count, elements), np.float32)
    return Model(f"small-{count}", {layer_name(number): values[number] for number in range(count)})


@cache
def configured(model: Model) -> str:
    """Its small tensors as a model folder."""
    folder = Path(f"{model.folder}-model")
    folder.mkdir()
    os.link(model.file, folder / "model.safetensors")
    config = {"model_type": "moe", "num_hidden_layers": model.count // 1000, "hidden_size": 4}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@cache
def two_gib() -> Model:
    return Model("large", weights(2048 * MIB), plain=False)


@cache
def weights_digest(size: int) -> int:
    arrays = weights(size)
    return digest(arrays[key] for key in sorted(arrays))


@cache
def sparse_tensor(size: int) -> str:
    """One BF16 tensor in rows of 4,096 values, all but the last of them holes."""
    path, row = f"sparse-{size}.safetensors", floats(4 * 4096).astype(ml_dtypes.bfloat16).tobytes()
    entry = {"dtype": "BF16", "shape": [size // len(row), 4096], "data_offsets": [0, size]}
    header = json.dumps({"w": entry}).encode().ljust(248)
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.seek(size - len(row), os.SEEK_CUR)
        file.write(row)
    return path


@cache
def sparse_shards(count: int) -> str:
    """A model folder with 5,000 tensors of 2 MB in each shard, all of them holes."""
    folder, size = Path(f"sparse-{count}"), 2_000_000
    places: dict[str, str] = {}
    folder.mkdir()
    for first in range(0, count, 5000):
        shard = f"model-{first // 5000 + 1:05}-of-{count // 5000:05}.safetensors"
        header = {
            layer_name(first + n): {
                "dtype": "BF16",
                "shape": [1000, 1000],
                "data_offsets": [n * size, (n + 1) * size],
            }
            for n in range(5000)
        }
        text = json.dumps(header).encode()
        (folder / shard).write_bytes(struct.pack("<Q", len(text)) + text)
        os.truncate(folder / shard, 8 + len(text) + 5000 * size)
        places |= dict.fromkeys(header, shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}, indent=2))
    return str(folder)


@cache
def from_hub(name: str) -> str:
    """A model folder with the real weights and config."""
    folder = name.split("/")[1]
    snapshot_download(name, allow_patterns=["model.safetensors", "config.json"], local_dir=folder)
    return folder


@cache
def loop_disk(kind: str) -> str:
    """The image of a filesystem that holds the 2 GiB model as `in`."""
    image = f"{kind}.img"
    script = f"""truncate -s 5G {image}; mkfs.{kind} -q {image} > /dev/null; mkdir -p disk
        mount -o loop {image} disk; trap 'umount disk' EXIT; cp {two_gib().file} disk/in"""
    subprocess.run(["bash", "-ec", script], check=True)
    return image


@cache
def made(name: str, maker: str = "formats.py") -> str:
    """What the maker makes for this suffix."""
    subprocess.run([sys.executable, Path(__file__).with_name(maker), name], check=True)
    return name


@cache
def tuned_bfloat() -> Model:
    """512 MiB of BF16."""
    return Model("tuned", {"w": (floats(1024 * MIB, 1) + 1).astype(ml_dtypes.bfloat16)}, plain=False)


@cache
def large_bfloat() -> Model:
    """The same size, and no value as in that."""
    return Model("base", {"w": (floats(1024 * MIB) - 0.5).astype(ml_dtypes.bfloat16)}, plain=False)


@cache
def one_gib() -> Model:
    return Model("gib", weights(1024 * MIB), plain=False)


@cache
def half_gib() -> Model:
    """The same values in BF16."""
    tensors = {name: array.astype(ml_dtypes.bfloat16) for name, array in weights(1024 * MIB).items()}
    return Model("half", tensors, plain=False)
