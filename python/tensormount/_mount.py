"""Mounting: `mount`. The daemon is the program, so it does not need this process to make way."""

from __future__ import annotations

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ._calls import Error, Progress, Report, check_progress, notify, require_whole, run
from ._library import ABANDON, PROGRAM, PUBLISH, library
from ._options import Mounting, PathLike, anchored, words

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Mount:
    """A mount for a `with` block, which gets its path. `tensormount.mount` makes it.

    Attributes:
        path: The mount point while it is mounted, or None.
        report: What unmounting gave, as the program's JSON; or None.
    """

    __module__ = "tensormount"

    def __init__(self, arguments: list[bytes], at: bytes | None, progress: Progress) -> None:
        self._arguments, self._at, self._progress = arguments, at, progress
        self.path: Path | None = None
        self.report: Report | None = None

    @property
    def summary(self) -> str | None:
        """What unmounting published, as the program prints it; or None."""
        return self.report["summary"].rstrip("\n") if self.report else None

    def _start(self, path: Path) -> list[str]:
        done = subprocess.run(
            [PROGRAM, "--no-autosave", *self._arguments, path], stdin=subprocess.DEVNULL, capture_output=True
        )
        lines = done.stderr.decode(errors="replace").splitlines()
        messages = [line.removeprefix("tensormount: ") for line in lines]
        if done.returncode:
            raise Error("\n".join(messages) or f"the program ended with status {done.returncode}")
        return messages

    def _remove_folder(self, path: Path) -> None:
        if self._at is None:
            with suppress(OSError):
                path.rmdir()

    def __enter__(self) -> Path:
        if self.path:
            raise Error(f"it is mounted at {self.path} already")
        path = Path(tempfile.mkdtemp(prefix="tensormount-") if self._at is None else os.fsdecode(self._at))
        try:
            messages = self._start(path)
            self.path = path
            for message in messages:
                notify(message)
        except BaseException:
            # What is mounted at a path of the caller's may be another's.
            if self.path or self._at is None:
                with suppress(Error):
                    run(False, library.tensormount_unmount, bytes(path), ABANDON)
            self.path = None
            self._remove_folder(path)
            raise
        return path

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        path, self.path = self.path, None
        if not path:
            return
        try:
            ending = ABANDON if kind else PUBLISH
            self.report, whole = run(self._progress, library.tensormount_unmount, bytes(path), ending)
        finally:
            self._remove_folder(path)
        require_whole(self.report, whole)

    def __repr__(self) -> str:
        return (
            f"<tensormount.Mount at {str(self.path)!r}>" if self.path else "<tensormount.Mount, not mounted>"
        )


def mount(
    *sources: PathLike,
    output: PathLike | None = None,
    at: PathLike | None = None,
    progress: Progress = None,
    **options: Unpack[Mounting],
) -> Mount:
    """Shows each tensor as a .npy file, and the model as `.model`, for a `with` block. It needs FUSE.

    Leaving the block publishes, unless there is an exception, and unmounts.

    Args:
        output: As for `edit`. Without one the mount is read-only.
        at: The mount point; by default a temporary folder.
        progress: As for `open`.
        options: Those of `edit`, and align, single_thread, and options for FUSE's own.

    Raises:
        Incomplete: On leaving: it is published, but something was left out or does not fit the config.
        Error: It cannot be mounted. On leaving: it cannot be published, and stays mounted.
    """
    flags = [b"--" + word for word in words(Mounting, options, output)]
    point = None if at is None else anchored(at)
    return Mount([*flags, b"--", *map(anchored, sources)], point, check_progress(progress))
