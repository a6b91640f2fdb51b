"""Handing the values of arrays and tensors to an editor."""

from ctypes import c_int64, c_uint64
from typing import Any

import numpy

from . import _dlpack
from ._calls import Progress, watched
from ._library import EditorHandle, library
from ._tensor import Tensor

# torch's way to plain values in main memory. Its DLPack export would drop a pending negation.
_PLAIN_VALUES = ("detach", "cpu", "resolve_conj", "resolve_neg")
_USER_DEFINED = 2


def _type_of(dtype: "numpy.dtype[Any]") -> bytes:
    if dtype.names:
        return repr(dtype.descr).encode()
    return (dtype.name if dtype.isbuiltin == _USER_DEFINED else dtype.str).encode()


def _put_array(editor: EditorHandle, name: bytes, value: object, progress: Progress) -> None:
    if hasattr(value, "mask") and isinstance(value, numpy.ma.MaskedArray):
        raise TypeError("a checkpoint has no place for a mask; store array.filled()")
    array = numpy.asarray(value)
    if array.dtype.kind == "V" and array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("="))
    rank = array.ndim
    layout = rank, (c_uint64 * rank)(*array.shape), (c_int64 * rank)(*array.strides), array.ctypes.data
    watched(progress, library.tensormount_put, editor, name, _type_of(array.dtype), *layout)


def _put_dlpack(editor: EditorHandle, name: bytes, value: Any, progress: Progress) -> None:
    for method in _PLAIN_VALUES:
        value = getattr(value, method)() if hasattr(value, method) else value
    capsule = value.__dlpack__()
    watched(progress, library.tensormount_put_dlpack, editor, name, _dlpack.tensor_in(capsule))


def put(editor: EditorHandle, name: bytes, value: object, progress: Progress) -> None:
    if isinstance(value, Tensor):
        watched(progress, library.tensormount_put_tensor, editor, name, *value._locate())
    elif hasattr(value, "__dlpack__") and not isinstance(value, numpy.ndarray):
        _put_dlpack(editor, name, value, progress)
    else:
        _put_array(editor, name, value, progress)
