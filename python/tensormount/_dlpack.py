"""DLPack's capsules."""

import errno
from collections.abc import Callable
from ctypes import POINTER, PYFUNCTYPE, c_bool, c_char_p, c_uint, c_void_p, py_object, pythonapi

from ._calls import Error, Progress, watched
from ._library import COPY, UNVERSIONED, library

CPU = (1, 0)

_capsule = PYFUNCTYPE(py_object, POINTER(c_void_p), c_bool)(("tensormount_capsule", library))
_capsule_pointer = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))


class _Versioned(c_void_p):
    """What no capsule has taken over yet."""

    versioned = True
    drop = PYFUNCTYPE(None, c_void_p, c_bool)(("tensormount_capsule_drop", library))

    def __del__(self) -> None:
        if self:
            self.drop(self, self.versioned)


class _Unversioned(_Versioned):
    versioned = False


def _exporter(kind: type[_Versioned]) -> Callable[..., object]:
    function = library["tensormount_dlpack"]
    function.restype, function.argtypes = kind, [c_void_p, c_void_p, c_uint]
    return function


_EXPORTERS = {kind.versioned: _exporter(kind) for kind in (_Versioned, _Unversioned)}


def export(located: tuple[c_void_p, int], versioned: bool, copy: bool, progress: Progress) -> object:
    flags = (0 if versioned else UNVERSIONED) | (COPY if copy else 0)
    try:
        return _capsule(watched(progress, _EXPORTERS[versioned], *located, flags), versioned)
    except Error as error:
        if error.errno == errno.ENOTSUP:
            raise BufferError(str(error)) from None
        raise


def tensor_in(capsule: object) -> int:
    """The address of the DLTensor in an unversioned capsule, which stays its owner."""
    return int(_capsule_pointer(capsule, b"dltensor"))
