"""Editing: `edit`."""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Iterator, Mapping, MutableMapping
from ctypes import c_size_t, get_errno, string_at
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _values
from ._calls import (
    Error,
    Progress,
    Report,
    check_progress,
    checked,
    failed,
    notify,
    parse,
    require_whole,
    run,
    watched,
)
from ._library import ABANDON, DISCARD, PUBLISH, RESUME, CheckpointHandle, EditorHandle, encode, library
from ._options import Editing, PathLike, c_list, path_bytes, words
from ._tensor import Home, Tensor

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class _Lent(NamedTuple):
    handle: CheckpointHandle
    progress: Progress

    @property
    def _progress(self) -> Progress:
        return self.progress

    def _open_handle(self) -> CheckpointHandle:
        return self.handle

    def _travelling(self) -> Home:
        raise TypeError("a tensor of an edit has no address to pickle; use one of tensormount.open")


class _Metadata(MutableMapping[str, str]):
    def __init__(self, handle: EditorHandle) -> None:
        self._handle = handle

    def copy(self) -> dict[str, str]:
        return dict(parse(checked(library.tensormount_get_metadata(self._handle, None))))

    def _put(self, metadata: Mapping[str, object], only: bool = False) -> None:
        checked(library.tensormount_put_metadata(self._handle, json.dumps(dict(metadata)).encode(), only))

    def _by_key(self, function: Any, key: str) -> Any:
        result = function(self._handle, encode(key))
        if failed(result) and get_errno() == errno.ENOENT:
            raise KeyError(key)
        return checked(result)

    def __getitem__(self, key: str) -> str:
        return str(parse(self._by_key(library.tensormount_get_metadata, key)))

    def __setitem__(self, key: str, value: str) -> None:
        self._put({key: value})

    def __delitem__(self, key: str) -> None:
        self._by_key(library.tensormount_remove_metadata, key)

    def update(self, other: Any = (), /, **more: str) -> None:
        self._put(dict(other, **more))

    def clear(self) -> None:
        self._put({}, only=True)

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def __repr__(self) -> str:
        return repr(self.copy())


class Edit(MutableMapping[str, Tensor]):
    """The tensors of a checkpoint in the making. `tensormount.edit` makes it.

    It takes NumPy arrays, anything with DLPack such as torch's tensors, and `Tensor`s. Each goes to the work
    folder at once, so memory does not grow. A `Tensor` that it gives keeps its value through later changes,
    until the edit ends. Leaving a `with` block publishes, unless there is an exception.

    Attributes:
        resumed: Whether it has taken up the work that a crash or a failed publish left.
        report: What the last publish gave, as the program's JSON; or None.
    """

    __module__ = "tensormount"
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, handle: EditorHandle, output: str, progress: Progress) -> None:
        self._handle, self._output, self._progress = handle, output, progress
        self._closed = False
        self._unfinished = False
        self._process = os.getpid()
        self.resumed = bool(library.tensormount_resumed(handle))
        self.report: Report | None = None

    @property
    def summary(self) -> str | None:
        """What the last publish did, as the program prints it; or None."""
        return self.report["summary"].rstrip("\n") if self.report else None

    @property
    def closed(self) -> bool:
        """Whether it has ended."""
        return self._closed

    @property
    def metadata(self) -> MutableMapping[str, str]:
        """The metadata, to change or to assign. Numbers and booleans become strings."""
        return _Metadata(self._handle)

    @metadata.setter
    def metadata(self, metadata: Mapping[str, object]) -> None:
        _Metadata(self._handle)._put(metadata, only=True)

    def read_file(self, path: PathLike) -> bytes:
        """A file of the model, such as "config.json", as it would be published now."""
        size = c_size_t()
        data = checked(library.tensormount_get_file(self._handle, path_bytes(path), size))
        return string_at(data, size.value)

    def write_file(self, path: PathLike, content: bytes | str) -> None:
        """Replaces or adds such a file. The output must be a folder."""
        data = content.encode() if isinstance(content, str) else bytes(memoryview(content))
        checked(library.tensormount_put_file(self._handle, path_bytes(path), data, len(data)))

    def _finish(self, ending: int) -> None:
        if self._unfinished and ending != ABANDON:
            raise Error("the edit has ended with a failure; the same call to edit() takes up its changes")
        if not self._closed:
            self._closed = self._unfinished = True
            self.report, whole = run(self._progress, library.tensormount_finish, self._handle, ending)
            self._unfinished = False
            require_whole(self.report, whole)

    def __del__(self) -> None:
        if not self._closed and self._process == os.getpid():
            notify(f"the edit to {self._output!r} was never closed, so any changes wait unpublished")

    def commit(self) -> Report:
        """Publishes now, goes on, and returns the report. What is committed outlasts a power cut."""
        self.report, whole = run(self._progress, library.tensormount_commit, self._handle)
        return require_whole(self.report, whole)

    def close(self) -> None:
        """Publishes and ends.

        Raises:
            Incomplete: It is published, but something was left out or does not fit the config.
            Error: It is not published, and the changes wait in the work folder.
        """
        self._finish(PUBLISH)

    def discard(self) -> None:
        """Ends, and drops all that is unpublished, resumed work too."""
        self._finish(DISCARD)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._finish(ABANDON if kind else PUBLISH)

    def _names(self) -> list[str]:
        return list(parse(checked(library.tensormount_names(self._handle))))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(checked(library.tensormount_has(self._handle, encode(name))))

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise KeyError(name)
        return Tensor(
            _Lent(checked(library.tensormount_get(self._handle, encode(name))), self._progress), name
        )

    def __setitem__(self, name: str, value: object) -> None:
        _values.put(self._handle, encode(name), value, self._progress)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        checked(library.tensormount_remove(self._handle, encode(name)))

    def clear(self) -> None:
        """Removes every tensor."""
        for name in self:
            del self[name]

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("an edit works only in the process that began it")

    def __repr__(self) -> str:
        return f"<tensormount.Edit to {self._output!r}: {'closed' if self._closed else 'open'}>"


def edit(
    *sources: PathLike,
    output: PathLike,
    resume: bool = False,
    progress: Progress = None,
    **options: Unpack[Editing],
) -> Edit:
    """Begins a new SafeTensors checkpoint from the sources, with a mount's work folder and rules.

    After a crash, the same call goes on with every change whose call had returned.

    Args:
        sources: With none it starts empty, or goes on with an output that exists.
        output: A file, or a model folder if it ends in "/" or is the Path of a folder.
            It may be the source.
        resume: After a crash, allows looking at what the earlier run changed and then changing that again.
            This is refused by default, as a script that starts over would make its change twice.
        progress: As for `open`.
        options: Those of `open`, and force, cast, companion, max_shard_size, reflink and tree.

    Raises:
        Error: A source cannot be read, the output is refused, or an option is wrong.
    """
    given = c_list(map(path_bytes, sources)), c_list(words(Editing, options, output))
    handle = watched(check_progress(progress), library.tensormount_edit, *given, RESUME if resume else 0)
    return Edit(handle, os.fsdecode(output), progress)
