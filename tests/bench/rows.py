"""What is compared with what. In each row we come first and the baseline second."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import data
from data import MIB, Model
from runs import Contender


@dataclass(frozen=True)
class Row:
    work: str
    target: float
    contenders: Callable[[], list[Contender]]
    growth: bool = False  # the baseline is ourselves, on a tenth of the job


def ours(program: str, model: Model) -> Contender:
    action = ["numpy_load", "mnt", model.folder]
    return Contender("tensormount", action, model.digest, [program, model.file], cached=[model.file])


def library(model: Model) -> Contender:
    return Contender("safetensors", ["get_tensor", model.file], model.digest, cached=[model.file])


def plain(model: Model) -> Contender:
    return Contender("plain .npy", ["numpy_load", model.folder, model.folder], model.digest, again=True)


def squash(model: Model) -> Contender:
    action = ["numpy_load", "mnt", model.folder]
    return Contender(
        "squashfuse_ll", action, model.digest, ["squashfuse_ll", model.image], cached=[model.image]
    )


def again(contender: Contender) -> Contender:
    return replace(contender, again=True)


def cold(contender: Contender) -> Contender:
    return replace(contender, cached=(), cold=contender.cached)


def saving(program: str, size: int, order: str = "C", name: str = "tensormount") -> Contender:
    action = ["numpy_save", program, str(size), order]
    return Contender(name, action, data.weights_digest(size), [program, "--output", "out"])


def big() -> Model:
    return data.one_tensor(512 * MIB)


def small() -> Model:
    return data.small_tensors(5000, 1024)


def many() -> Model:
    return data.small_tensors(100_000, 4)


def reading(program: str, new_program: str | None) -> Iterator[Row]:
    first = "First load, 512 MiB F32"
    yield Row(first, 0.7, lambda: [ours(program, big()), library(big()), plain(big()), squash(big())])
    if new_program:
        yield Row(f"{first}, libfuse 3.18", 0.45, lambda: [ours(new_program, big()), library(big())])
    yield Row(
        "The same load again", 1.3, lambda: [again(ours(program, big())), plain(big()), again(squash(big()))]
    )
    yield Row(
        "The same from a cold cache",
        0.9,
        lambda: [cold(ours(program, big())), cold(library(big())), cold(squash(big()))],
    )
    yield Row(
        "First load, 256 MiB BF16 as float32",
        1.1,
        lambda: [ours(program, data.bfloat()), library(data.bfloat())],
    )
    yield Row(
        "5,000 tensors of 4 KiB", 0.8, lambda: [ours(program, small()), squash(small()), plain(small())]
    )
    yield Row(
        "Mount 100,000 tensors",
        0.9,
        lambda: [
            Contender("tensormount", ["mount", program, many().file], many().count),
            Contender("safetensors", ["keys", many().file], many().count),
        ],
    )
    yield Row(
        "ls -l of those",
        1.5,
        lambda: [
            Contender("tensormount", ["long_listing", "mnt"], many().count, [program, many().file]),
            Contender("plain folder", ["long_listing", many().folder], many().count),
        ],
    )


def writing(program: str) -> Iterator[Row]:
    gib = 1024 * MIB
    yield Row(
        "Save 1 GiB in 32 files and unmount",
        1.3,
        lambda: [
            saving(program, gib),
            Contender("save_file, fsync", ["library_save", str(gib)], data.weights_digest(gib)),
        ],
    )
    yield Row(
        "The same in Fortran order",
        2.0,
        lambda: [saving(program, gib, "F"), saving(program, gib, name="C order")],
    )

    def renaming() -> list[Contender]:
        model = data.two_gib()
        mount = [program, model.file, "--output", "out"]
        return [
            Contender("tensormount", ["rename", program], model.digest, mount, cached=[model.file]),
            Contender("cp, sync", ["copy", model.file], model.digest, cached=[model.file]),
        ]

    yield Row("Rename one tensor of 2 GiB and unmount", 1.2, renaming)


def growth(program: str) -> Iterator[Row]:
    def listing(count: int) -> Contender:
        return Contender(f"{count:,}", ["mount", program, data.sparse_shards(count), "list"], count)

    def loading(size: int) -> Contender:
        return replace(ours(program, data.one_tensor(size * MIB)), name=f"{size:,} MiB")

    def saved(size: int) -> Contender:
        return saving(program, size * MIB, name=f"{size:,} MiB")

    yield Row("Mount and list 500,000 tensors in 1 TB", 12, lambda: [listing(500_000), listing(50_000)], True)
    yield Row("First load, 1,280 MiB", 12, lambda: [loading(1280), loading(128)], True)
    yield Row("Save 1,280 MiB and unmount", 12, lambda: [saved(1280), saved(128)], True)


def all_rows(program: str, new_program: str | None) -> list[Row]:
    return [*reading(program, new_program), *writing(program), *growth(program)]
