"""tensormount.h, for ctypes, which releases the GIL for each call.

What the library hands over is freed with its last reference. A call holds one to each of its arguments, so
nothing is freed under a call, whatever other threads do."""

from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_int,
    c_int64,
    c_size_t,
    c_uint,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

PROGRAM = Path(__file__).with_name("tensormount")
library = CDLL(str(Path(__file__).with_name("libtensormount.so")), use_errno=True)

RESUME = COPY = 1
UNVERSIONED = 2
PUBLISH, DISCARD, ABANDON = range(3)
NOT_WHOLE = 3


class Owned(c_void_p):
    # Module globals may be gone when the last of these goes.
    free: Any = library.tensormount_free

    def __del__(self) -> None:
        self.free(self)


class CheckpointHandle(Owned):
    free = library.tensormount_close


class EditorHandle(Owned):
    free = library.tensormount_close_editor


class Values(Owned):
    free = library.tensormount_release


class Event(Structure):
    _fields_ = [
        ("data", c_void_p),
        ("message", c_char_p),
        ("meter", c_char_p),
        ("done", c_uint64),
        ("total", c_uint64),
    ]


class Array(Structure):
    _fields_ = [
        ("stored", c_char_p),
        ("item", c_size_t),
        ("rank", c_size_t),
        ("shape", c_uint64 * 64),
        ("descr", c_char * 2048),
    ]


Listener = CFUNCTYPE(c_int, POINTER(Event))
_texts, _numbers, _json = POINTER(c_char_p), POINTER(c_uint64), POINTER(Owned)
_typed = [c_void_p, c_void_p, c_char_p]
_FUNCTIONS: dict[str, list[Any]] = {
    "error": [c_char_p],
    "free": [None, c_void_p],
    "version": [c_char_p],
    "listen": [None, c_void_p, c_void_p],
    "open_with": [CheckpointHandle, _texts, _texts],
    "stamp": [c_uint64, c_void_p],
    "source": [c_char_p, c_void_p, c_size_t, c_int],
    "close": [None, c_void_p],
    "count": [c_size_t, c_void_p],
    "at": [c_void_p, c_void_p, c_size_t],
    "find": [c_void_p, c_void_p, c_char_p],
    "metadata_key": [c_char_p, c_void_p, c_size_t],
    "metadata": [c_char_p, c_void_p, c_char_p],
    "name": [c_char_p, c_void_p],
    "describe": [c_int, *_typed, POINTER(Array)],
    "load": [Values, *_typed, _numbers, c_uint],
    "release": [None, c_void_p],
    "edit": [EditorHandle, _texts, _texts, c_uint],
    "resumed": [c_int, c_void_p],
    "names": [Owned, c_void_p],
    "get_metadata": [Owned, c_void_p, c_char_p],
    "put_metadata": [c_int, c_void_p, c_char_p, c_int],
    "remove_metadata": [c_int, c_void_p, c_char_p],
    "has": [c_int, c_void_p, c_char_p],
    "get": [CheckpointHandle, c_void_p, c_char_p],
    "put": [c_int, c_void_p, c_char_p, c_char_p, c_size_t, _numbers, POINTER(c_int64), c_void_p],
    "put_dlpack": [c_int, c_void_p, c_char_p, c_void_p],
    "put_tensor": [c_int, c_void_p, c_char_p, c_void_p, c_void_p],
    "remove": [c_int, c_void_p, c_char_p],
    "get_file": [Owned, c_void_p, c_char_p, POINTER(c_size_t)],
    "put_file": [c_int, c_void_p, c_char_p, c_char_p, c_size_t],
    "commit": [c_int, c_void_p, _json],
    "finish": [c_int, c_void_p, c_int, _json],
    "close_editor": [None, c_void_p],
    "pack": [c_int, _texts, _texts, _json],
    "check": [c_int, _texts, _texts, _json],
    "diff": [c_int, c_char_p, c_char_p, _texts, _texts, _json],
    "unmount": [c_int, c_char_p, c_int, _json],
}
for _name, (_result, *_arguments) in _FUNCTIONS.items():
    _function = getattr(library, f"tensormount_{_name}")
    _function.restype, _function.argtypes = _result, _arguments


def encode(name: str) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"a name is a str, not {type(name).__name__}")
    return name.encode(errors="surrogatepass").replace(b"\0", b"\xc0\x80")


def decode(text: bytes) -> str:
    return text.replace(b"\xc0\x80", b"\0").decode(errors="replace")
