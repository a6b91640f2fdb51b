"""Running the programs under test."""

import ctypes
import errno
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TM_BUILD", ROOT / "build")).resolve()
BINARY = BUILD / "tensormount"
FAULTY = BUILD / "tests/tensormount-faulty"
SANITIZED = bool(os.environ.get("TM_SANITIZED"))
MIB = 1 << 20
LIBC, PIDFD_SEND_SIGNAL, PIDFD_OPEN = ctypes.CDLL(None, use_errno=True), 424, 434

needs_root = pytest.mark.skipif(os.getuid() != 0, reason="needs root")


def run(*argv, code=0, **options):
    options = {"text": True, "errors": "replace", "timeout": 120, "capture_output": True} | options
    done = subprocess.run([str(word) for word in argv], **options)
    assert code is None or done.returncode == code, f"{argv} gave {done.returncode}: {done.stderr}"
    return done


def tm(*arguments, **options):
    return run(BINARY, *arguments, **options)


def sh(script, **options):
    return run("bash", "-euo", "pipefail", "-c", script, **options)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def end_process(pid, number=signal.SIGKILL):
    """Sends the signal, if any, and waits until the process is gone."""
    # conda-forge's Python is built without os.pidfd_open.
    descriptor = LIBC.syscall(PIDFD_OPEN, pid, 0)
    if descriptor < 0:
        assert ctypes.get_errno() in (errno.ESRCH, errno.ENOENT, errno.EINVAL)
        return
    if number:
        LIBC.syscall(PIDFD_SEND_SIGNAL, descriptor, int(number), None, 0)
    assert select.select([descriptor], [], [], 60)[0]
    os.close(descriptor)


def paused(call="output"):
    """Keywords for running FAULTY so that each such call waits while the file `pause` exists."""
    Path("pause").touch()
    return {"env": os.environ | {"TM_PAUSE": f"{call}:{os.path.abspath('pause')}"}}


def mounts_below(folder):
    table = Path("/proc/self/mounts").read_bytes().splitlines()
    points = [os.fsdecode(line.split()[1].decode("unicode_escape").encode("latin-1")) for line in table]
    return [point for point in points if Path(point).is_relative_to(folder)]


def bytes_read():
    """By this process, through system calls."""
    return int(Path("/proc/self/io").read_text().split()[1])


def read_folder(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def write_folder(folder, files):
    for name, data in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(data.encode() if isinstance(data, str) else data)


class Mount:
    """A daemon started as users start it. conftest.py ends whatever a test leaves."""

    def __init__(self, *arguments, at="mnt", binary=BINARY, **options):
        self.path = Path(at).absolute()
        self.stderr = run(binary, *arguments, at, **options).stderr
        self.pid = self.status()["pid"]
        self.has_companions = any(str(word).endswith("/") for word in arguments)

    def __truediv__(self, name):
        return self.path / name

    def names(self):
        return os.listdir(self.path)

    def status(self):
        return json.loads(tm("status", "--json", self.path).stdout)

    def commit(self, *arguments, **options):
        return tm("commit", *arguments, self.path, **options)

    def unmount(self, *arguments, **options):
        return tm("unmount", *arguments, self.path, **options)

    def kill(self, number=signal.SIGKILL):
        # This waits for the release of a companion that was just closed, of which the kernel tells late.
        if self.has_companions:
            tm("status", self.path, code=None)
        end_process(self.pid, number)

    def memory(self, field):
        """A figure of /proc/PID/status, in bytes."""
        return int(Path(f"/proc/{self.pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024
