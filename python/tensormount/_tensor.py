"""One tensor: its description, and its values as arrays."""

import ast
import math
import numbers
import operator
from collections.abc import Sequence
from ctypes import c_uint64, c_void_p
from functools import lru_cache
from types import EllipsisType
from typing import Any, Protocol, SupportsIndex

import numpy
from numpy.typing import DTypeLike, NDArray

from . import _dlpack
from ._calls import Progress, checked, watched
from ._library import COPY, Array, CheckpointHandle, Values, encode, library

Index = SupportsIndex | slice | EllipsisType | None
Description = tuple[tuple[int, ...], "numpy.dtype[Any]", str]


class Home(Protocol):
    """Where a tensor is read from."""

    @property
    def _progress(self) -> Progress: ...

    def _open_handle(self) -> CheckpointHandle: ...

    def _travelling(self) -> "Home": ...


class _Memory:
    """The base of an array."""

    def __init__(self, values: Values, shape: Sequence[int], item: int) -> None:
        self._values = values
        start = c_void_p.from_address(values.value or 0).value
        self.__array_interface__ = {
            "data": (start, False),
            "shape": tuple(shape),
            "typestr": f"|V{item}",
            "version": 3,
        }


@lru_cache(maxsize=256)
def _dtype(descr: bytes) -> "numpy.dtype[Any]":
    text = descr.decode()
    return numpy.dtype(ast.literal_eval(text) if text.startswith("[") else text)


def _describe(located: tuple[CheckpointHandle, int]) -> Description:
    array = Array()
    checked(library.tensormount_describe(*located, None, array))
    return tuple(array.shape[: array.rank]), _dtype(array.descr), array.stored.decode()


def _position(index: SupportsIndex, axis: int, length: int) -> int:
    axes = getattr(index, "ndim", 0)
    if axes or isinstance(index, bool | numpy.bool_) or not hasattr(index, "__index__"):
        raise IndexError(
            "only integers, slices, ... and None index a tensor; for more, use numpy.asarray of it"
        )
    position = operator.index(index)
    if not -length <= position < length:
        raise IndexError(f"index {position} is out of bounds for axis {axis} with size {length}")
    return position % length


def _split(key: tuple[Index, ...], shape: tuple[int, ...]) -> tuple[list[range], tuple[Index, ...]]:
    """What to read along each axis, upwards, and the index that turns that into the result."""
    named = sum(index is not None and index is not ... for index in key)
    if named > len(shape):
        raise IndexError(f"too many indices: the tensor has {len(shape)} axes, but {named} were indexed")
    if sum(index is ... for index in key) > 1:
        raise IndexError("an index can have only one ellipsis")
    ranges: list[range] = []
    after: list[Index] = []
    for index in key:
        axis = len(ranges)
        if index is None:
            after.append(None)
        elif isinstance(index, EllipsisType):
            ranges += map(range, shape[axis : axis + len(shape) - named])
            after.append(...)
        elif isinstance(index, slice):
            chosen = range(shape[axis])[index]
            direction = -1 if chosen.step < 0 else 1
            ranges.append(chosen[::direction])
            after.append(slice(None, None, direction))
        else:
            position = _position(index, axis, shape[axis])
            ranges.append(range(position, position + 1))
            after.append(0)
    return ranges + [range(length) for length in shape[len(ranges) :]], tuple(after)


def _spans(ranges: Sequence[range]) -> object:
    flat = [number for r in ranges for number in (r.start if r else 0, len(r), r.step if len(r) > 1 else 1)]
    return (c_uint64 * len(flat))(*flat)


class Tensor:
    """A tensor that has not been read.

    `numpy.asarray(tensor)` and `tensor[100:200]` give NumPy arrays of `dtype`, in which BF16, FP8 and F4 are
    float32. `torch.from_dlpack(tensor)` gives the stored type. Each array is your own: it outlives the
    checkpoint, and writing to it changes nothing else.

    A tensor of `tensormount.open` is pickled as its address, without its values.

    Attributes:
        name: Its name in the checkpoint.
        shape: The shape of its NumPy arrays.
        dtype: Their type.
        stored: Its type in the checkpoint, such as "BF16" or "Q4_K".
    """

    __module__ = "tensormount"
    name: str
    shape: tuple[int, ...]
    dtype: "numpy.dtype[Any]"
    stored: str

    def __init__(self, home: Home, name: str, description: Description | None = None) -> None:
        self._home, self.name = home, name
        self.shape, self.dtype, self.stored = description or _describe(self._locate())

    def _locate(self) -> tuple[CheckpointHandle, int]:
        handle = self._home._open_handle()
        return handle, checked(library.tensormount_find(handle, encode(self.name)))

    def _load(
        self,
        shape: Sequence[int],
        dtype: "numpy.dtype[Any]",
        spans: object = None,
        flags: int = 0,
    ) -> NDArray[Any]:
        values = watched(self._home._progress, library.tensormount_load, *self._locate(), None, spans, flags)
        return numpy.asarray(_Memory(values, shape, dtype.itemsize)).view(dtype)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of items."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of all of it as a NumPy array."""
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a tensor with no axes")
        return self.shape[0]

    def __eq__(self, other: object) -> bool:
        if other is not self and isinstance(other, Tensor | numbers.Number):
            raise TypeError("a tensor has not been read; compare numpy.asarray of it")
        return True if other is self else NotImplemented

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: Index | tuple[Index, ...]) -> Any:
        """Reads only that part, with NumPy's basic slicing."""
        ranges, after = _split(key if isinstance(key, tuple) else (key,), self.shape)
        array: Any = self._load([len(each) for each in ranges], self.dtype, _spans(ranges))
        return array[after]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        array = self._load(self.shape, self.dtype, flags=COPY if copy else 0)
        return array if dtype is None else array.astype(dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CPU

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if stream is not None or dl_device not in (None, _dlpack.CPU):
            raise BufferError("a tensor is in main memory, and has no stream")
        versioned = max_version is not None and max_version[0] >= 1
        return _dlpack.export(self._locate(), versioned, bool(copy), self._home._progress)

    def __reduce__(self) -> tuple[object, ...]:
        return Tensor, (self._home._travelling(), self.name, (self.shape, self.dtype, self.stored))

    def __repr__(self) -> str:
        return f"<tensormount.Tensor {self.name!r}: {self.stored} {list(self.shape)}>"
