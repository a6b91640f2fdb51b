"""Keywords and paths, as the words of a command line. The library says what they mean."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from ctypes import Array, c_char_p
from typing import Any, TypedDict

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Globs = str | Sequence[str] | None
Rules = Globs | Mapping[str, str]


class Reading(TypedDict, total=False):
    include: Globs
    exclude: Globs
    rename: Rules
    metadata: Globs
    salvage: bool
    dequantize: bool
    threads: int | None


class Opening(Reading, total=False):
    raw: bool


class Writing(Reading, total=False):
    force: bool
    tree: bool
    companion: Globs
    cast: Rules
    max_shard_size: int | str | None
    reflink: bool


class Editing(Writing, Opening, total=False):
    pass


class Mounting(Editing, total=False):
    align: int | None
    single_thread: bool
    options: Globs


class Packing(Writing, total=False):
    replace: bool
    dry_run: bool


class Comparing(Reading, total=False):
    top: int | None
    atol: float | None
    rtol: float | None


def path_bytes(path: PathLike) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError("embedded null byte")
    return encoded


def anchored(path: PathLike) -> bytes:
    encoded = path_bytes(path)
    return os.path.join(os.getcwdb(), encoded) if encoded and not os.path.isabs(encoded) else encoded


def _values(key: str, value: object) -> Iterator[object]:
    if isinstance(value, Mapping):
        yield from (f"{left}={right}" for left, right in value.items())
    elif isinstance(value, list | tuple):
        yield from value
    elif value is not None:
        yield value
    if key == "include" and isinstance(value, list | tuple) and not value:
        raise ValueError("include is empty, which would take every tensor")


def words(known: Any, keywords: Mapping[str, object], output: PathLike | None = None) -> list[bytes]:
    """`known` is one of the classes above."""
    found = [] if output is None else [b"output=" + path_bytes(output)]
    # A Path cannot end in a slash.
    if isinstance(output, os.PathLike) and os.path.isdir(output):
        found[0] += b"/"
    for key, given in keywords.items():
        if key not in known.__annotations__:
            raise TypeError(f"unexpected keyword argument {key!r}")
        name = key.replace("_", "-")
        for value in _values(key, given):
            if value is not False:
                text = os.fsdecode(value) if isinstance(value, bytes) else value
                found.append(path_bytes(name if value is True else f"{name}={text}"))
    return found


def c_list(texts: Iterable[bytes]) -> "Array[c_char_p]":
    items = [*texts, None]
    return (c_char_p * len(items))(*items)
