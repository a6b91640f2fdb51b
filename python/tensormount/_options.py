"""Keywords and paths, as the words of a command line. The library says what they mean."""

import os
import re
from collections.abc import Iterable, Mapping
from ctypes import Array, c_char_p
from typing import Any, TypedDict

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Globs = str | Iterable[str] | None
Rules = Globs | Mapping[str, str]


class Reading(TypedDict, total=False):
    include: Globs
    exclude: Globs
    rename: Rules
    unwrap: str | None
    metadata: Globs
    salvage: bool
    dequantize: bool
    lora: PathLike | Iterable[PathLike] | Mapping[PathLike, float] | None
    merge: str | None
    base: PathLike | None
    weights: float | Iterable[float] | None
    density: float | None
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
    plot: PathLike | None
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
    return encoded if re.match(rb"$|/|\w+://", encoded) else os.path.join(os.getcwdb(), encoded)


def _values(key: str, value: object) -> list[str]:
    if isinstance(value, Mapping) and key == "lora":
        value = [path_bytes(path) + f":{strength}".encode() for path, strength in value.items()]
    elif isinstance(value, Mapping):
        value = [f"{left}={right}" for left, right in value.items()]
    values: list[Any] = (
        list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    )
    if any(isinstance(each, bool | None) for each in values):
        raise TypeError(f"{key} takes a value, not {value}")
    if key == "include" and not values:
        raise ValueError("include is empty, which would take every tensor")
    # A checkpoint travels with its options, to processes with other working folders.
    values = [anchored(each) for each in values] if key in ("lora", "base", "plot") else values
    texts = [os.fsdecode(each) if isinstance(each, bytes) else str(each) for each in values]
    return [",".join(texts)] if key == "weights" else texts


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
        if given is None:
            continue
        if known.__annotations__[key] is not bool:
            found += [path_bytes(f"{name}={value}") for value in _values(key, given)]
        elif given not in (True, False):
            raise TypeError(f"{key} is True or False, not {given!r}")
        elif given:
            found.append(name.encode())
    return found


def c_list(texts: Iterable[bytes]) -> "Array[c_char_p]":
    items = [*texts, None]
    return (c_char_p * len(items))(*items)
