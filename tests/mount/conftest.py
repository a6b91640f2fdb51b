import contextlib
import os
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from harness import BUILD, ROOT, SANITIZED, end_process, mounts_below, run
from hubs import Hub

# A library with AddressSanitizer loads only into a Python that has its runtime first.
PRELOADED = "libasan" in os.environ.get("LD_PRELOAD", "")
collect_ignore = ["module"] if SANITIZED and not PRELOADED else []
sys.path.insert(0, str(BUILD / "python"))

# Under nohup or in the background, children would inherit that these are ignored. A handler is not inherited.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Under a sanitizer each value of a parameter runs, but not each combination: the plain build has all."""
    if not SANITIZED:
        return
    seen, kept = set(), set()
    for least in range(6, 0, -1):
        for item in items:
            values = item.callspec.params.items() if hasattr(item, "callspec") else [(None, None)]
            new = {(item.function, name, id(value)) for name, value in values} - seen
            if len(new) >= least or (least == 1 and len(list(item.iter_markers("parametrize"))) < 2):
                seen |= new
                kept.add(item)
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def end_our_processes(marker):
    """Ends the processes that inherited this test's marker, and no others."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if marker in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                end_process(int(pid))


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch, request):
    """Runs each test in its own folder, and leaves no mount, daemon or sanitizer report."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TM_TEST", str(tmp_path))
    monkeypatch.setenv("PATH", f"{BUILD}:{os.environ['PATH']}")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.setenv("G_SLICE", "always-malloc")
    monkeypatch.setenv("G_DEBUG", "fatal-criticals")
    for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
        monkeypatch.setenv(
            name, f"log_path={tmp_path}/sanitizer:print_stacktrace=1:detect_leaks={int(not PRELOADED)}"
        )
    monkeypatch.setenv("TSAN_OPTIONS", f"suppressions={ROOT}/tests/harness/races.txt", prepend=":")
    monkeypatch.setenv("PYTHONPATH", str(BUILD / "python"), prepend=":")
    marker = f"TM_TEST={tmp_path}".encode()
    limit = request.node.get_closest_marker("timeout")
    # A test that waits on a stuck daemon cannot be interrupted, but it ends with the daemon.
    watchdog = threading.Timer(
        float(limit.args[0] if limit else request.config.getini("timeout")), end_our_processes, [marker]
    )
    watchdog.start()
    yield folder
    watchdog.cancel()
    os.chdir("/")
    for point in reversed(mounts_below(folder)):
        run(BUILD / "tensormount", "unmount", "--discard", point, code=None)
    end_our_processes(marker)
    for point in reversed(mounts_below(folder)):
        run(*(["umount", "-il"] if os.getuid() == 0 else ["fusermount3", "-uz"]), point)
    assert not mounts_below(folder)
    shutil.rmtree(folder)
    reports = [report.read_text() for report in tmp_path.glob("sanitizer*")]
    assert not reports, reports[0]


@pytest.fixture
def in_memory(monkeypatch):
    """A working folder on tmpfs, for tests that sync thousands of times."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        monkeypatch.chdir(folder)
        yield Path(folder)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty Hub on loopback, which all programs of the test take for the real one."""
    with contextlib.closing(Hub()) as server:
        for name, value in server.environment(tmp_path / "hf").items():
            if value:
                monkeypatch.setenv(name, value)
            else:
                monkeypatch.delenv(name, raising=False)
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("hub"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
