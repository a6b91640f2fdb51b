"""What is compared with what. In each row we come first and the baseline second."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from glob import glob

import data
from data import MIB, Model
from runs import Contender

GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Row:
    work: str
    target: float
    contenders: Callable[[], list[Contender]]
    writes: bool = False  # the bytes written are of interest
    disk: tuple[int, float] | None = None  # the size of its output, and a target for the peak disk over that
    baseline: str = ""  # rows that name the same one measure it once
    same_values: bool = True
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
    yield Row(first, 0.5, lambda: [ours(program, big()), library(big()), plain(big()), squash(big())])
    if new_program:
        yield Row(f"{first}, libfuse 3.18", 0.45, lambda: [ours(new_program, big()), library(big())])
    yield Row(
        "The same load again",
        0.5,
        lambda: [again(ours(program, big())), library(big()), plain(big()), again(squash(big()))],
    )
    yield Row(
        "The same from a cold cache",
        0.9,
        lambda: [cold(ours(program, big())), cold(library(big())), cold(squash(big()))],
    )
    yield Row(
        "First load, 256 MiB BF16 as float32",
        0.7,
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


def duel(
    mine: list[str], name: str, theirs: list[str], *files: str, mount: Sequence[str] = ()
) -> list[Contender]:
    """Two actions that must give one value, with their files in the cache."""
    return [Contender("tensormount", mine, None, mount, files), Contender(name, theirs, None, cached=files)]


def whole_models(program: str) -> Iterator[Row]:
    def contenders(name: str) -> list[Contender]:
        path = f"{data.from_hub(name)}/model.safetensors"
        return duel(["load_model", path], "safetensors", ["get_model", path], path, mount=[program, path])

    targets = {GPT2: 0.9, SMOL: 1.1, "google-bert/bert-base-uncased": 1.0, "google-t5/t5-small": 1.0}
    for name, target in targets.items():
        yield Row(f"Load every tensor of {name.split('/')[1]}", target, partial(contenders, name))


def python_module() -> Iterator[Row]:
    def summing(consumer: str, name: str) -> list[Contender]:
        path = data.made(name) if name.endswith(".pt") else f"{data.from_hub(name)}/model.safetensors"
        mine, peer = (["readers.sum_all", reader, consumer, path] for reader in ("tensormount", "ztensor"))
        return duel(mine, "ztensor", peer, path)

    def row(size: int) -> Contender:
        return Contender(f"{size:,} MiB", ["readers.one_row", data.sparse_tensor(size * MIB)], None)

    def opening() -> list[Contender]:
        mine, peer = (["readers.count", reader, many().file] for reader in ("tensormount", "ztensor"))
        return duel(mine, "ztensor", peer, many().file)

    for name in (GPT2, "google-t5/t5-small", "gpt2.pt"):
        for consumer in ("torch", "NumPy"):
            work = f"DLPack: open {name.split('/')[-1]} and sum each tensor in {consumer}"
            yield Row(work, 1, partial(summing, consumer, name))
    yield Row("Python: open a tensor of 4 GiB and read a row", 1.5, lambda: [row(4096), row(4)], growth=True)
    yield Row("Python: open 100,000 tensors", 1, opening)


def other_formats(program: str) -> Iterator[Row]:
    def one_of_torch() -> list[Contender]:
        path = data.made("m.torch")
        peer = ["torch_work.load_one", path, "w77"]
        mapped = Contender("mmap=True", [*peer, "mapped"], None, cached=[path])
        return [*duel(["load_one", "w77", program, path], "torch.load", peer, path), mapped]

    def converting() -> list[Contender]:
        path = data.made("m.torch")
        return duel(
            ["pack", program, "disk", path],
            "torch.load, save_file, fsync",
            ["torch_work.convert", path],
            path,
        )

    def blocks(name: str) -> list[Contender]:
        path = data.made("m.gguf")
        return duel(
            ["load_one", name], "gguf-py", ["gguf_dequantize", path, name], path, mount=[program, path]
        )

    def inflating() -> list[Contender]:
        path = data.made("m.npz")
        return duel(["load_one", "w"], "numpy.load", ["load_npz", path], path, mount=[program, path])

    def dequantizing(scheme: str) -> list[Contender]:
        folder = data.made(f"{scheme}.quantized")
        mine = ["pack", program, "tmpfs", "--dequantize", "--cast=BF16", f"{folder}/model.safetensors"]
        return duel(mine, "its library, save_file", ["torch_work.dequantize_all", folder], mine[-1])

    yield Row("Mount a 2 GiB .pt and load 16 MiB", 0.1, one_of_torch)
    yield Row("Convert that .pt", 0.8, converting)
    for name in ("Q4_K", "Q6_K", "Q8_0"):
        yield Row(f"Load 64 Mi elements of {name}", 0.5, partial(blocks, name))
    yield Row("Load 128 MiB of a deflated .npz", 1.2, inflating)
    for scheme, words in {"fp8": "FP8 blocks", "mxfp4": "MXFP4", "nf4": "NF4"}.items():
        yield Row(f"Dequantize 128 Mi of {words} to BF16, tmpfs", 0.7, partial(dequantizing, scheme))


def distributed(program: str) -> Iterator[Row]:
    def joining(axis: int, place: str) -> list[Contender]:
        folder = data.made(f"{axis}.dcp", "ranks.py")
        peer = ["torch_work.join", folder, place]
        return duel(["pack", program, place, folder], "dcp_to_torch_save", peer, *glob(f"{folder}/*"))

    def opening(form: str) -> list[Contender]:
        folders = {ranks: data.made(f"{ranks}.{form}", "ranks.py") for ranks in (512, 51)}
        return [
            Contender(
                f"{ranks} ranks", ["count_with_few_files", program, folder], 1000, cached=glob(f"{folder}/*")
            )
            for ranks, folder in folders.items()
        ]

    for axis, words in enumerate(["rows", "columns"]):
        yield Row(f"Join a DCP of 2 GiB from 8 ranks by {words}, tmpfs", 0.5, partial(joining, axis, "tmpfs"))
    yield Row("Join that DCP by rows, to disk", 0.5, partial(joining, 0, "disk"))
    for form, words in {"index": "a DCP", "fsdp": "FSDP files"}.items():
        yield Row(f"ls of {words} from 512 ranks of 1,000 tensors", 12, partial(opening, form), growth=True)


def commands(program: str) -> Iterator[Row]:
    def casting(model: Callable[[], Model], dtype: str) -> list[Contender]:
        path = model().file
        mine, peer = ["pack", program, "tmpfs", f"--cast={dtype}", path], ["torch_work.cast", path, dtype]
        first = Contender("its first run", [*peer, "1"], None, cached=[path])
        return [*duel(mine, "torch, third run", [*peer, "3"], path), first]

    def reading(action: str, *models: Callable[[], Model]) -> list[Contender]:
        paths = [model().file for model in models]
        return duel([action, program, *paths], "torch", [f"torch_work.{action}", *paths], *paths)

    yield Row("pack --cast BF16 of 1 GiB F32, tmpfs", 0.9, partial(casting, data.one_gib, "bfloat16"))
    yield Row("pack --cast F16 of 512 MiB BF16, tmpfs", 0.9, partial(casting, data.half_gib, "float16"))
    yield Row("check of 512 MiB BF16", 0.33, partial(reading, "check", data.large_bfloat))
    yield Row("ls --stats of it", 0.33, partial(reading, "stats", data.large_bfloat))
    yield Row(
        "diff of two such, all changed", 0.5, partial(reading, "diff", data.large_bfloat, data.tuned_bfloat)
    )


def writing(program: str, probe: str) -> Iterator[Row]:
    gib = 1024 * MIB
    yield Row(
        "Save 1 GiB in 32 files and unmount",
        1.0,
        lambda: [
            saving(program, gib),
            Contender("save_file, fsync", ["library_save", str(gib)], data.weights_digest(gib)),
            Contender("probe", ["probe_save", str(gib)], data.weights_digest(gib), [probe, "append", "out"]),
        ],
        disk=(gib, 1.1),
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


def live(program: str, probe: str) -> Iterator[Row]:
    def trying() -> list[Contender]:
        folder = data.from_hub(SMOL)
        cached = [f"{folder}/model.safetensors"]
        return [
            Contender(
                "tensormount", ["models.edit_in_mount"], None, [program, folder, "--output", "out/"], cached
            ),
            Contender("load, edit, save, load", ["models.edit_and_save", folder], None, cached=cached),
        ]

    def cloning(action: str) -> list[Contender]:
        path = f"{data.from_hub(GPT2)}/model.safetensors"
        return [
            Contender("tensormount", [action, "mnt/.model/model.safetensors"], None, [program, path], [path]),
            Contender("the real file", [action, path], None, cached=[path]),
            Contender("probe", [action, "mnt/model.safetensors"], None, [probe, "serve", path], [path]),
        ]

    yield Row("Try one edit of SmolLM2-135M", 1, trying, writes=True)
    yield Row(
        "load_file of gpt2 from .model, cloning each tensor", 2.0, partial(cloning, "torch_work.clone_all")
    )
    yield Row("The same, dropping each clone", 2.0, partial(cloning, "torch_work.clone_each"))
    yield Row(
        "First look at .model after an edit, 100,000 tensors",
        3,
        lambda: [
            Contender(
                "tensormount", ["first_look"], many().count, [program, many().file, "--output", "out/"]
            ),
            Contender("mounting", ["mount", program, many().file], many().count),
        ],
    )
    yield Row(
        "status that finds a misfit, 100,000 tensors",
        4,
        lambda: [
            Contender(
                "tensormount",
                ["misfit", program],
                many().count,
                [program, data.configured(many()), "--output", "out/"],
            ),
            Contender("mounting", ["mount", program, many().file], many().count),
        ],
    )


def reflink(program: str) -> Iterator[Row]:
    def contenders(kind: str, edit: str) -> list[Contender]:
        disk, mount = data.loop_disk(kind), [program, "disk/in", "--output", "disk/out", "--reflink"]
        untouched = data.digest(data.floats(64 * MIB, n) for n in (0, 8, 31))
        return [
            Contender(
                "tensormount", ["edit_and_clone", program, edit], untouched, mount, ["disk/in"], disk=disk
            ),
            Contender("cp, sync", ["plain_copy"], data.two_gib().digest, cached=["disk/in"], disk=disk),
        ]

    edits = {
        "rename": "rename",
        "metadata": "metadata",
        "replace": "replace 64 MiB",
        "append": "append 64 MiB",
    }
    for kind in ("xfs", "btrfs") if os.getuid() == 0 else ():
        for edit, words in edits.items():
            yield Row(
                f"--reflink in 2 GiB on {kind}: {words}",
                0.1,
                partial(contenders, kind, edit),
                writes=True,
                baseline=kind,
            )


def growth(program: str) -> Iterator[Row]:
    def listing(count: int) -> Contender:
        return Contender(f"{count:,}", ["mount", program, data.sparse_shards(count), "list"], count)

    def loading(size: int) -> Contender:
        return replace(ours(program, data.one_tensor(size * MIB)), name=f"{size:,} MiB")

    def saved(size: int) -> Contender:
        return saving(program, size * MIB, name=f"{size:,} MiB")

    yield Row(
        "Mount and list 500,000 tensors in 1 TB", 12, lambda: [listing(500_000), listing(50_000)], growth=True
    )
    yield Row("First load, 1,280 MiB", 12, lambda: [loading(1280), loading(128)], growth=True)
    yield Row("Save 1,280 MiB and unmount", 12, lambda: [saved(1280), saved(128)], growth=True)


def all_rows(program: str, probe: str, new_program: str | None) -> list[Row]:
    return [
        *whole_models(program),
        *python_module(),
        *reading(program, new_program),
        *commands(program),
        *writing(program, probe),
        *live(program, probe),
        *reflink(program),
        *other_formats(program),
        *distributed(program),
        *growth(program),
    ]
