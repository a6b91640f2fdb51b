"""The demo: `demo.py run PROGRAM [CHECKPOINT]`, or `demo.py sample PATH` for its small model alone."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

LISTED = 12


def write_sample(path: str) -> None:
    shapes = {"embed.weight": (1000, 64), "optimizer.embed.momentum": (1000, 64), "head.bias": (4,)}
    shapes |= {f"model.layers.{layer}.weight": (64, 64) for layer in range(2)}
    tensors = {name: np.resize(np.arange(8, dtype=np.float32) / 4, shape) for name, shape in shapes.items()}
    tensors["embed.weight"] = tensors["embed.weight"].astype(ml_dtypes.bfloat16)
    save_file(tensors, path, {"format": "pt"})


def call(program: str, *arguments: str) -> None:
    print("\n$", shlex.join(["tensormount", *arguments]), flush=True)
    subprocess.run([program, *arguments], check=True)


@contextmanager
def mounted(program: str, *arguments: str) -> Iterator[None]:
    call(program, *arguments)
    try:
        yield
    finally:
        call(program, "unmount", arguments[-1])


def show_reading(program: str, checkpoint: str) -> None:
    with mounted(program, checkpoint, "mnt"):
        files = [Path(folder, name) for folder, _, names in os.walk("mnt") for name in names]
        for file in files[:LISTED]:
            print(f"{file.stat().st_size:>12}  {file}")
        if len(files) > LISTED:
            print(f"and {len(files) - LISTED} more")
        arrays = [file for file in files[:LISTED] if file.suffix == ".npy"]
        if arrays:
            smallest = min(arrays, key=lambda file: file.stat().st_size)
            array = np.load(smallest)
            print(f"\n>>> numpy.load({str(smallest)!r})\n{array.dtype} {array.shape} {array.ravel()[:4]}")


def show_writing(program: str) -> None:
    array = np.eye(3, dtype=np.float32)
    with mounted(program, "--output", "new.safetensors", "mnt"):
        print(">>> numpy.save('mnt/identity.npy', numpy.eye(3, dtype='float32'))")
        np.save("mnt/identity.npy", array)
    result = load_file("new.safetensors")
    if not np.array_equal(result["identity"], array):
        sys.exit("the saved tensor reads back wrong")
    print(f"\nsafetensors reads new.safetensors as:\n{result}")


def main(action: str, first: str, checkpoint: str = "") -> None:
    if action == "sample":
        write_sample(first)
        return
    checkpoint = checkpoint and os.path.abspath(checkpoint)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if not checkpoint:
            checkpoint = "model.safetensors"
            write_sample(checkpoint)
        show_reading(first, checkpoint)
        show_writing(first)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
