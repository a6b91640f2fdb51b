"""Reading: `open`."""

from __future__ import annotations

import errno
import itertools
import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ._calls import Error, Progress, check_progress, watched
from ._library import CheckpointHandle, decode, encode, library
from ._options import Opening, PathLike, c_list, path_bytes, words
from ._tensor import Tensor

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


def _error(code: int, message: str) -> Error:
    error = Error(message)
    error.errno = code
    return error


class _Address(NamedTuple):
    """All that another process needs to open the same checkpoint. It does so when it first reads."""

    sources: tuple[bytes, ...]
    options: tuple[bytes, ...]
    stamp: int | None = None
    shown: tuple[bytes, ...] = ()

    @property
    def _progress(self) -> Progress:
        return False

    def _open_handle(self) -> CheckpointHandle:
        return _recently_opened(self)

    def _travelling(self) -> _Address:
        return self

    def open(self, progress: Progress = False) -> CheckpointHandle:
        handle: CheckpointHandle = watched(
            progress, library.tensormount_open_with, c_list(self.sources), c_list(self.options)
        )
        if self.stamp not in (None, library.tensormount_stamp(handle)):
            raise _error(errno.ESTALE, f"{self} has changed since it was opened, or is another file here")
        return handle

    def __str__(self) -> str:
        return ", ".join(repr(os.fsdecode(source)) for source in self.shown)


_recently_opened = lru_cache(maxsize=8)(_Address.open)


class Checkpoint(Mapping[str, Tensor]):
    """The tensors of opened sources by their names, in natural order. `tensormount.open` makes it.

    Threads and forked processes may share it. It is pickled as its address.
    """

    __module__ = "tensormount"
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, address: _Address, progress: Progress = None) -> None:
        self._progress = progress
        handle = address.open(progress)
        self._handle: CheckpointHandle | None = handle
        pinned, shown = (
            tuple(library.tensormount_source(handle, index, whole) for index in range(len(address.sources)))
            for whole in (True, False)
        )
        self._address = _Address(pinned, address.options, library.tensormount_stamp(handle), shown)

    def _open_handle(self) -> CheckpointHandle:
        handle = self._handle
        if handle is None:
            raise _error(errno.EBADF, "the checkpoint is closed")
        return handle

    def _travelling(self) -> _Address:
        return self._address

    @property
    def metadata(self) -> dict[str, str]:
        """A copy of the metadata."""
        handle = self._open_handle()
        keys = (library.tensormount_metadata_key(handle, index) for index in itertools.count())
        return {
            decode(key): decode(library.tensormount_metadata(handle, key))
            for key in itertools.takewhile(lambda key: key is not None, keys)
        }

    @property
    def closed(self) -> bool:
        """Whether it has been closed."""
        return self._handle is None

    def close(self) -> None:
        """Closes its files, once the reads under way have ended. Arrays stay valid, and tensors do not."""
        self._handle = None

    def __len__(self) -> int:
        return int(library.tensormount_count(self._open_handle()))

    def _name_at(self, index: int) -> str:
        handle = self._open_handle()
        return decode(library.tensormount_name(library.tensormount_at(handle, index)))

    def __iter__(self) -> Iterator[str]:
        return map(self._name_at, range(len(self)))

    def __contains__(self, name: object) -> bool:
        handle = self._open_handle()
        return isinstance(name, str) and bool(library.tensormount_find(handle, encode(name)))

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise KeyError(name)
        return Tensor(self, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[object, ...]:
        return Checkpoint, (self._address,)

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"{len(self)} tensor{'s' * (len(self) != 1)}"
        return f"<tensormount.Checkpoint {self._address}: {state}>"


def open(*sources: PathLike, progress: Progress = None, **options: Unpack[Opening]) -> Checkpoint:
    """Opens a SafeTensors, PyTorch, GGUF or .npz file, an index, a model folder or a URL, by its headers.

    Args:
        sources: Several are merged.
        progress: For long reads, a function of the bytes done and their total. By default there is a meter
            if stderr is a terminal; True and False overrule that.
        options: include, exclude, rename, metadata, salvage, dequantize, raw and threads, as on the command
            line. A list repeats an option, and a dict gives KEY=VALUE for each item.

    Raises:
        Error: A source cannot be read, or an option is wrong.
    """
    address = _Address(tuple(map(path_bytes, sources)), tuple(words(Opening, options)))
    return Checkpoint(address, check_progress(progress))
