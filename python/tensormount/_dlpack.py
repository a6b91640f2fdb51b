"""DLPack's capsules. NumPy makes ours, so that no Python code runs when their memory is let go."""

from ctypes import (
    POINTER,
    PYFUNCTYPE,
    Structure,
    c_char_p,
    c_int32,
    c_int64,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
    pythonapi,
)
from typing import Any

from numpy.typing import NDArray

CPU = 1
# Where the DLTensor lies in the structure that each kind of capsule points to.
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_capsule_name = PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", pythonapi))
_capsule_pointer = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))


class DLTensor(Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device", c_int32),
        ("device_number", c_int32),
        ("rank", c_int32),
        ("type", c_uint32),
        ("shape", POINTER(c_uint64)),
        ("strides", POINTER(c_int64)),
        ("offset", c_uint64),
    ]

    @property
    def item(self) -> int:
        bits, lanes = self.type >> 8 & 0xFF, self.type >> 16
        return int(bits * lanes // 8)


def inside(capsule: object) -> DLTensor:
    """It is valid while the capsule lives and has not been used."""
    name = _capsule_name(capsule)
    if name not in _OFFSETS:
        raise BufferError("__dlpack__ gave no unused DLPack capsule")
    return DLTensor.from_address(_capsule_pointer(capsule, name) + _OFFSETS[name])


def export(array: NDArray[Any], dlpack_type: int, request: dict[str, Any]) -> object:
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**request)
    inside(capsule).type = dlpack_type
    return capsule
