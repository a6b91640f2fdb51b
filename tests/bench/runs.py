"""One run of one contender: mounting, the client, the check of its value, and cleaning up."""

import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from timing import IN_MEMORY

CLIENT = Path(__file__).with_name("client.py")
MARKED = os.environ | {"TM_BENCH": str(os.getpid())}


@dataclass(frozen=True)
class Contender:
    name: str
    action: Sequence[str]
    value: int | None  # None: whatever the others in its row give
    mount: Sequence[str] = ()  # the command, without the mount point
    cached: Sequence[str] = ()  # files to read into the page cache first
    cold: Sequence[str] = ()  # files to drop from it
    disk: str = ""  # an image to mount as `disk`
    again: bool = False  # time the second of two runs on one mount
    fetched: Callable[[], int] | None = None  # the bytes that its server has sent so far


@dataclass(frozen=True)
class Sample:
    seconds: float
    stolen: float
    client_peak: int
    daemon_peak: int
    disk_peak: int
    written: int
    fetched: int
    value: float


def daemons() -> list[Path]:
    """The /proc folders of the daemons that this benchmark started."""
    marker, found = f"TM_BENCH={os.getpid()}".encode(), []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            named = (process / "comm").read_text().strip() in ("tensormount", "squashfuse_ll", "probe")
            if named and marker in (process / "environ").read_bytes().split(b"\0"):
                found.append(process)
    return found


@contextmanager
def watching(peaks: list[int], disk: list[int]) -> Iterator[None]:
    """Samples the daemons' anonymous memory and the disk taken. That costs time, so only the warm-up does."""
    done, free = threading.Event(), shutil.disk_usage(".").free

    def watch() -> None:
        while not done.wait(0.002):
            disk.append(free - shutil.disk_usage(".").free)
            for process in daemons():
                with suppress(OSError, IndexError):
                    peaks.append(int((process / "status").read_text().split("RssAnon:")[1].split()[0]) * 1024)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def prepare_cache(contender: Contender) -> None:
    os.sync()
    for path in contender.cached:
        subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)
    for path in contender.cold:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@cache
def client(module: str) -> subprocess.Popen[str]:
    """It has done its imports, which take longer than most work, and ends with its input."""
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, CLIENT, module], stdin=pipe, stdout=pipe, text=True, env=MARKED)


def run_client(contender: Contender) -> dict[str, float]:
    module, _, action = contender.action[0].rpartition(".")
    requests, answers = client(module).stdin, client(module).stdout
    assert requests and answers
    if contender.mount:
        subprocess.run([*contender.mount, "mnt"], check=True, env=MARKED)
    for _ in range(1 + contender.again):
        print(json.dumps([action, *contender.action[1:]]), file=requests, flush=True)
        output = answers.readline()
    result: dict[str, float] = json.loads(output)
    if contender.value not in (None, result["value"]):
        sys.exit(f"{contender.name} gave wrong values for {contender.action}")
    return result


def run(contender: Contender, watch_memory: bool) -> Sample:
    if contender.disk:
        subprocess.run(["mount", "-o", "loop", contender.disk, "disk"], check=True)
    peaks, disk = [0], [0]
    fetched = contender.fetched or int
    before = fetched()
    try:
        prepare_cache(contender)
        with watching(peaks, disk) if watch_memory else nullcontext():
            result = run_client(contender)
    finally:
        if os.path.ismount("mnt"):
            ours = [contender.mount[0], "unmount", "--discard"] if "--output" in contender.mount else []
            subprocess.run([*(ours or ["fusermount3", "-u"]), "mnt"], check=True)
        while daemons():
            threading.Event().wait(0.01)
        subprocess.run(["rm", "-rf", "out", "disk/out", IN_MEMORY], check=True)
        if contender.disk:
            subprocess.run(["umount", "disk"], check=True)
    return Sample(
        result["seconds"],
        result["stolen"],
        int(result["peak"]),
        max(peaks),
        max(disk),
        int(result["written"]),
        fetched() - before,
        result["value"],
    )
