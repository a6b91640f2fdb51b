"""Mounts in which even a small archive is written once."""

import os
from pathlib import Path

import numpy as np
from harness import FAULTY, Mount, tm
from judges import f32, load

TENSORS = {name: f32(300, 500, start=number) % 999 for number, name in enumerate("zaqb")}


def start(*arguments, threshold=100_000, autosave=False, **environment):
    options = [] if autosave else ["--no-autosave"]
    environment = os.environ | environment | {"TM_THRESHOLD": str(threshold)}
    return Mount(*(arguments or ["-O", "out"]), *options, binary=FAULTY, env=environment)


def write(mount, tensors=TENSORS):
    for name, array in tensors.items():
        np.save(mount / f"{name}.npy", array)


def piles(folder="."):
    return sorted(Path(folder).glob(".*.tensormount/staged/pile-*"))


def finish_without_a_copy(mount, output="out"):
    """The output is the very files that were written to, and `check` has nothing to say of it."""
    written = {pile.stat().st_ino for pile in piles(Path(output).parent)}
    done = mount.unmount()
    files = list(Path(output).glob("*.safetensors")) if os.path.isdir(output) else [Path(output)]
    assert {file.stat().st_ino for file in files} == written and "copied" not in done.stdout
    assert all(file.stat().st_nlink == 1 for file in files) and not piles(Path(output).parent)
    assert not tm("check", output).stderr
    return load(output)
