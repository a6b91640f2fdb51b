"""Calling the library: its errors, messages and progress."""

import json
import sys
import time
import warnings
from collections.abc import Callable, Generator
from ctypes import get_errno, string_at
from typing import Any

from ._library import NOT_WHOLE, Listener, Owned, library

Progress = Callable[[int, int], object] | bool | None
Report = dict[str, Any]

METER_DELAY = 0.3


class Error(Exception):
    """A failure, with the message that the program would print. `errno` gives its kind, if that is known."""

    __module__ = "tensormount"
    errno: int | None = None


class Incomplete(Error):
    """The output was published, but it is not whole: the program's exit status 3. `report` is its JSON."""

    __module__ = "tensormount"
    report: Report


class Notice(UserWarning):
    """A warning or a note that the program would print."""

    __module__ = "tensormount"


def failure() -> Error:
    """Of this thread's last call."""
    code = get_errno()
    error = Error(library.tensormount_error().decode(errors="replace"))
    error.errno = code
    return error


def failed(result: Any) -> bool:
    return result < 0 if isinstance(result, int) else not result


def checked(result: Any) -> Any:
    if failed(result):
        raise failure()
    return result


def notify(message: str) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message.removeprefix("warning: "), Notice, stacklevel=level)


def check_progress(progress: Progress) -> Progress:
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        raise TypeError(f"progress is a function, a bool or None, not {type(progress).__name__}")
    return progress


class _Watcher:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.began = time.monotonic()
        self.drawn = False
        self.messages: list[str] = []
        self.raised: list[BaseException] = []

    def draw(self, line: bytes | None) -> None:
        if not line or self.progress is False or time.monotonic() < self.began + METER_DELAY:
            return
        if sys.stderr and (self.progress or sys.stderr.isatty()):
            self.drawn = True
            print(f"\r{line.decode()}\033[K", end="", file=sys.stderr, flush=True)

    def listen(self) -> Generator[int, Any, None]:
        """ctypes drops what a callback raises, and a function can get a KeyboardInterrupt before it reaches
        its `try`. A generator resumes inside it."""
        try:
            while True:
                event = (yield 0).contents
                if event.message is not None:
                    self.messages.append(event.message.decode())
                elif not callable(self.progress):
                    self.draw(event.meter)
                elif event.total:
                    self.progress(event.done, event.total)
        except GeneratorExit:
            return
        except BaseException as exception:
            self.raised.append(exception)
        yield 1


def watched(progress: Progress, function: Callable[..., Any], *arguments: object) -> Any:
    """Makes a call that may take long or give messages, and raises if it fails or is interrupted."""
    watcher = _Watcher(progress)
    events = watcher.listen()
    next(events)
    if watcher.raised:
        raise watcher.raised.pop()
    listener = Listener(events.send)
    try:
        library.tensormount_listen(listener, None)
        result = function(*arguments)
        if failed(result) and not watcher.raised:
            watcher.raised.append(failure())
    finally:
        library.tensormount_listen(None, None)
        if watcher.drawn:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
    for message in watcher.messages:
        notify(message)
    if watcher.raised:
        raise watcher.raised.pop()
    return result


def parse(text: Owned) -> Any:
    return json.loads(string_at(text))


def run(progress: Progress, function: Callable[..., Any], *arguments: object) -> tuple[Report, bool]:
    """Calls a function that gives JSON. Returns that, and whether its exit status is not 3."""
    text = Owned()
    status = watched(progress, function, *arguments, text)
    return parse(text), status != NOT_WHOLE


def require_whole(report: Report, whole: bool) -> Report:
    if whole:
        return report
    error = Incomplete("\n".join(report["problems"]))
    error.report = report
    raise error
