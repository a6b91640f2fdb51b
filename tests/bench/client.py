"""Timed pieces of work: client.py [MODULE] reads lines of JSON, each an action with its arguments.

For each it forks a process, which prints the seconds, a value that shows the work was right, and its peak
memory. Imports, preparation and checking are not timed."""

import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import gguf
import numpy as np
from data import digest, layer_name, rough, weights
from safetensors import safe_open
from safetensors.numpy import save_file
from timing import IN_MEMORY, call, result, timed


def archive_digest(path: str) -> int:
    with safe_open(path, "numpy") as archive:
        return digest(
            archive.get_tensor(key).astype(np.float32, copy=False) for key in sorted(archive.keys())
        )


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


def mount_each(program: str, *commands: str) -> int:
    points = [f"mnt{number}" for number in range(len(commands))]
    with timed():
        for command, point in zip(commands, points, strict=True):
            call(program, *command.split(), point)
    count = len(os.listdir(points[0]))
    for point in points:
        call(program, "unmount", point)
    return count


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


def probe_save(size: str) -> int:
    """The probe's output is the .npy files, one after the other."""
    arrays = weights(int(size))
    with timed():
        for key, array in arrays.items():
            np.save(f"mnt/{key}.npy", array)
        call("sync", "out")
    with open("out", "rb") as file:
        saved = {key: np.load(file) for key in arrays}
    return digest(saved[key] for key in sorted(saved))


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


def edit_and_clone(program: str, edit: str) -> int:
    """Gives the digest of the tensors that the edit leaves alone."""
    array = np.ones((4096, 4096), np.float32)
    os.sync()
    free = os.statvfs("disk").f_bfree
    with timed():
        if edit == "rename":
            os.rename("mnt/w9.npy", "mnt/w99.npy")
        elif edit == "metadata":
            Path("mnt/__metadata__.json").write_text('{"note": "edited"}')
        else:
            np.save("mnt/w9.npy" if edit == "replace" else "mnt/x.npy", array)
        call(program, "unmount", "mnt")
    os.statvfs("disk")  # This has XFS start to free deleted files.
    time.sleep(1)
    os.sync()
    result["written"] = (free - os.statvfs("disk").f_bfree) * 4096
    with safe_open("disk/out", "numpy") as archive:
        return digest(archive.get_tensor(f"w{n}") for n in (0, 8, 31))


def plain_copy() -> int:
    with timed():
        call("cp", "--reflink=never", "disk/in", "disk/out")
        call("sync", "disk/out")
    result["written"] = os.stat("disk/out").st_blocks * 512
    return archive_digest("disk/out")


def first_look() -> int:
    os.unlink(f"mnt/{layer_name(0)}.npy")
    with timed():
        os.stat("mnt/.model/model.safetensors")
    with safe_open("mnt/.model/model.safetensors", "numpy") as archive:
        return len(archive.keys()) + 1


def misfit(program: str) -> int:
    os.unlink(f"mnt/{layer_name(0)}.npy")
    with timed():
        status = json.loads(call(program, "status", "--json", "mnt"))
    return int(status["tensors"]) + len(status["misfits"])


def load_one(name: str, *mount_command: str) -> int:
    with timed():
        if mount_command:
            call(*mount_command, "mnt")
        array = np.load(f"mnt/{name}.npy")
    return digest([array])


def load_npz(path: str) -> int:
    with timed():
        array = np.load(path)["w"]
    return digest([array])


def gguf_dequantize(path: str, name: str) -> int:
    tensor = next(tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == name)
    with timed():
        array = gguf.dequantize(tensor.data, tensor.tensor_type)
    return digest([array])


def load_model(path: str) -> int:
    with safe_open(path, "numpy") as archive:
        names = sorted(archive.keys())
    with timed():
        arrays = [np.load(f"mnt/{name}.npy") for name in names]
    return digest(array for array in arrays if array.dtype == np.float32)


def get_model(path: str) -> int:
    with timed(), safe_open(path, "numpy") as archive:
        arrays = [archive.get_tensor(name) for name in sorted(archive.keys())]
        for number, array in enumerate(arrays):
            if array.dtype.name == "bfloat16":
                arrays[number] = array.astype(np.float32)
    return digest(array for array in arrays if array.dtype == np.float32)


def pack(program: str, place: str, *arguments: str) -> int:
    output = IN_MEMORY if place == "tmpfs" else "out"
    with timed():
        call(program, "pack", "--output", output, *arguments)
    return archive_digest(output)


def count_with_few_files(program: str, source: str) -> int:
    with timed():
        listing = call("prlimit", "--nofile=1024:1024", program, "ls", "--json", source)
    return len(json.loads(listing)["tensors"])


def check(program: str, path: str) -> int:
    with timed():
        report = json.loads(call(program, "check", "--json", path))
    return int(report["ok"])


def stats(program: str, path: str) -> int:
    with timed():
        figures = json.loads(call(program, "ls", "--stats", "--json", path))["tensors"][0]
    return rough(figures[key] for key in ("min", "max", "mean", "std"))


def diff(program: str, a: str, b: str) -> int:
    with timed():
        done = subprocess.run([program, "diff", "--json", a, b], stdout=subprocess.PIPE)
    change = json.loads(done.stdout)["changed"][0]
    return rough([change["differing"], change["max_difference"]])


if __name__ == "__main__":
    module = importlib.import_module(sys.argv[1] or "__main__")
    for action, *arguments in map(json.loads, sys.stdin):
        if os.fork() == 0:
            value = getattr(module, action)(*arguments)
            print(json.dumps(result | {"value": value}), flush=True)
            os._exit(0)
        if os.wait()[1] != 0:
            sys.exit(1)
