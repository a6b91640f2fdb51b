"""The clock of a client process, and what it reports besides."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

result: dict[str, float] = {}
# An output on tmpfs, where no disk hides the work.
IN_MEMORY = f"/dev/shm/tensormount-bench-{os.environ.get('TM_BENCH', os.getpid())}"


def touch_free_memory() -> None:
    """A virtual machine hands idle memory back to its host, and the first touch then costs several
    times as much. This gives every contender memory that is ready, and resets the peak."""
    np.empty(3 << 30, np.uint8)[::4096] = 1
    Path("/proc/self/clear_refs").write_text("5")


def dirtied_bytes() -> int:
    """What all processes have written into the page cache, so that a daemon's writes count."""
    return int(Path("/proc/vmstat").read_text().split("nr_dirtied")[1].split()[0]) * 4096


def stolen_seconds() -> float:
    """For how long the host of a virtual machine has withheld each core, on average."""
    ticks = int(Path("/proc/stat").read_text().split()[8])
    return ticks / os.sysconf("SC_CLK_TCK") / os.sysconf("SC_NPROCESSORS_ONLN")


@contextmanager
def timed() -> Iterator[None]:
    touch_free_memory()
    stolen = stolen_seconds()
    start, dirtied = time.perf_counter(), dirtied_bytes()
    yield
    result["seconds"] = time.perf_counter() - start
    result["stolen"] = stolen_seconds() - stolen
    result["written"] = dirtied_bytes() - dirtied
    result["peak"] = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def call(*argv: str) -> bytes:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, env=os.environ | {"LC_ALL": "C"}).stdout
