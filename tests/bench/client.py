"""One timed piece of work in a fresh process: client.py ACTION ARGUMENT...

Prints the seconds, a value that shows the work was right, and this process's peak memory.
Imports, preparation and checking are not timed."""

import json
import os
import sys

import numpy as np
from data import digest, weights
from safetensors import safe_open
from safetensors.numpy import save_file
from timing import call, result, timed


def archive_digest(path: str) -> int:
    with safe_open(path, "numpy") as archive:
        return digest(archive.get_tensor(key) for key in sorted(archive.keys()))


def numpy_load(folder: str, plain: str) -> int:
    """Takes the names from the plain folder, so that no listing warms the mount."""
    keys = sorted(name.removesuffix(".npy") for name in os.listdir(plain))
    with timed():
        arrays = [np.load(f"{folder}/{key}.npy") for key in keys]
    return digest(arrays)


def get_tensor(path: str) -> int:
    with timed(), safe_open(path, "numpy") as archive:
        array = archive.get_tensor("w").astype(np.float32, copy=False)
    return digest([array])


def keys(path: str) -> int:
    with timed(), safe_open(path, "numpy") as archive:
        names = archive.keys()
    return len(names)


def mount(program: str, source: str, listing: str = "") -> int:
    with timed():
        call(program, source, "mnt")
        os.statvfs("mnt")
        if listing:
            os.listdir("mnt")
    return len(os.listdir("mnt"))


def long_listing(folder: str) -> int:
    with timed():
        output = call("ls", "-l", folder)
    return output.count(b".npy\n")


def numpy_save(program: str, size: str, order: str) -> int:
    arrays = weights(int(size), order == "F")
    with timed():
        for key, array in arrays.items():
            np.save(f"mnt/{key}.npy", array)
        call(program, "unmount", "mnt")
    return archive_digest("out")


def library_save(size: str) -> int:
    arrays = weights(int(size))
    with timed():
        save_file(arrays, "out")
        call("sync", "out")
    return archive_digest("out")


def rename(program: str) -> int:
    with timed():
        os.rename("mnt/w9.npy", "mnt/w99.npy")
        call(program, "unmount", "mnt")
    return archive_digest("out")


def copy(path: str) -> int:
    with timed():
        call("cp", path, "out")
        call("sync", "out")
    return archive_digest("out")


if __name__ == "__main__":
    value = globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(result | {"value": value}))
