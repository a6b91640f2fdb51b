"""Random operations, compared with a plain folder and, after each publish, with the library."""

import contextlib
import functools
import io
import os
import pickle
import random
import shutil
from pathlib import Path
from zipfile import ZIP_DEFLATED

import numpy as np
import pytest
from adapters import save_adapter
from driver import Driver, Mounted, Plain
from forge import dcp_files, gguf_of, halves, rank_files, saved, state_dict, tarred, zipped
from harness import SANITIZED, write_folder
from hubs import REPO
from judges import BF16, all_stored, f32, is_appended, load, npy, parse, reference, save, stored, values

FOLDERS = ["d", "e", "d/e"]
FILES = [
    folder + name for folder in ("", "", "d/", "e/", "d/e/") for name in ("a.npy", "b.npy", "c.npy", "t")
]
HEADER = 128
RAW = np.dtype([("bfloat16", "V2")])
VECTORS = {"a": f32(32), "b": f32(5) * 3, "d/b": f32(4), "e/c": f32(7, start=2)}
FOREIGN = {
    "torch": lambda: state_dict(VECTORS),
    "npz": lambda: zipped({f"{name}.npy": npy(array) for name, array in VECTORS.items()}, ZIP_DEFLATED),
    "gguf": lambda: gguf_of(VECTORS),
    "nemo": lambda: tarred({"model_weights.ckpt": saved({"model": VECTORS, "rng": f32(1)})}),
    "pickle": lambda: pickle.dumps(VECTORS),
    "computed": lambda: reference(VECTORS | {"b": f32(5)}),
    "dcp": lambda: dcp_files(VECTORS, halves),
    "ranks": lambda: rank_files(VECTORS, [3], lambda name: [0]),
    "fp8": lambda: reference(VECTORS | {"b": f32(5).astype("float8_e5m2"), "b_scale": f32(start=3)}),
}


def tensor_in(data):
    """The tensor of a complete .npy file, or None."""
    file = io.BytesIO(data or b"")
    try:
        array = np.lib.format.read_array(file)
    except Exception:
        return None
    return None if file.read() else stored(array.view(BF16) if array.dtype == RAW else array)


@functools.cache
def as_half(tensor):
    if not tensor or tensor.dtype not in ("F32", "F64"):
        return tensor
    with np.errstate(all="ignore"):
        return stored(values(tensor).astype(np.float16))


def refused(data):
    """Whether a header is wrong, not just short. Our files only ever lose bytes to zeros."""
    if len(data) < HEADER:
        return data[:8] != b"\x93NUMPY\1\0"[: len(data)] or data[8:10] == b"\0\0"
    return data[HEADER - 1] != 10


class Model:
    kills = 0.6  # the share of remounts that follow one

    def __init__(self, make, seed, source, options):
        self.options = options
        self.rng, self.make, self.source = random.Random(seed), make, source
        self.versions = set()  # every tensor that was ever complete
        self.kept = {}  # path -> the tensor that a failed overwrite must leave
        self.handles = []
        self.appended = 0
        self.gaps = {}  # inode in the plain folder -> the offsets that nobody wrote; -1 once a kill has come
        os.mkdir("plain")
        self.plain = Plain("plain")
        if source == ["out"]:
            self.refill(save("out", {"a": f32(3), self.name_of("d/b.npy"): f32(2, 2)}))
        elif source:
            if source[0] in FOREIGN:
                made = FOREIGN[source[0]]()
                write_folder(*((source[0], made) if isinstance(made, dict) else (".", {source[0]: made})))
            self.refill(all_stored(VECTORS))
        self.ours = make("out", *source, options=options)

    def name_of(self, path):
        return path[:-4].replace("/", "." if "--tree" in self.options else "/")

    def as_stored(self, tensor):
        return as_half(tensor) if "--cast" in self.options else tensor

    def refill(self, tensors):
        shutil.rmtree("plain")
        os.mkdir("plain")
        self.kept.clear()
        self.gaps.clear()
        self.versions |= set(tensors.values())
        for name, tensor in tensors.items():
            path, array = name.replace(".", "/") + ".npy", values(tensor)
            os.makedirs(os.path.dirname(f"plain/{path}"), exist_ok=True)
            if tensor.dtype == "BF16":
                array = np.frombuffer(tensor.data, RAW).reshape(tensor.shape)
            self.plain.save(path, npy(array))

    def peek(self, path):
        return self.plain.read(path) if os.path.isfile(f"plain/{path}") else None

    def gaps_of(self, file):
        return self.gaps.setdefault(os.stat(file).st_ino, set())

    def note_write(self, file, before, offset, size):
        gaps = self.gaps_of(file)
        gaps |= set(range(before, offset))
        gaps -= set(range(offset, offset + size))

    def tensor_at(self, path):
        data = self.peek(path)
        return tensor_in(data) if data and not self.gaps_of(f"plain/{path}") else None

    def both(self, call, *arguments):
        results = []
        for folder in (self.plain, self.ours):
            try:
                results.append((0, getattr(folder, call)(*arguments)))
            except OSError as error:
                results.append((error.errno, None))
        # Where a rename is wrong in two ways, either error may come first.
        assert results[0][0] == results[1][0] or (call == "rename" and results[0][0] and results[1][0]), (
            call,
            arguments,
        )
        return None if results[0][0] else [result for _, result in results]

    def change(self, call, path, *arguments):
        before, size, file = self.tensor_at(path), len(self.peek(path) or b""), f"plain/{path}"
        if self.both(call, path, *arguments):
            if call == "patch":
                self.note_write(file, size, arguments[0], len(arguments[1]))
            elif call == "truncate" and arguments[0]:
                self.note_write(file, size, arguments[0], 1000)
            else:
                self.gaps_of(file).clear()
        after = self.tensor_at(path)
        self.versions.add(after)
        if after or any(handle for handle in self.handles):
            self.kept.pop(path, None)
        elif before:
            self.kept[path] = before

    def op_save(self, path):
        rng = self.rng
        shape = [rng.randrange(5) for _ in range(rng.randrange(4))]
        array = f32(*shape, start=rng.randrange(99)).astype(rng.choice(["<f4", ">i4", "u1", "f8"]))
        if "--raw" in self.options and rng.random() < 0.5:
            array = array.astype(BF16).view(RAW)
        data = npy(array.T)
        data = data[: rng.randrange(len(data))] if rng.random() < 0.2 else data
        cut = rng.randrange(len(data) + 1)
        self.change("save", path, *filter(None, [data[:cut], data[cut:]]))

    def noise(self, count):
        """Under a cast, bytes of which no float is made that overflows it."""
        return bytes(
            byte & (0x3F if "--cast" in self.options else 0xFF) for byte in self.rng.randbytes(count)
        )

    def op_patch(self, path):
        self.change("patch", path, HEADER + self.rng.randrange(40), self.noise(self.rng.randrange(1, 9)))

    def op_truncate(self, path):
        self.change("truncate", path, self.rng.choice([0, self.rng.randrange(200)]))

    def op_read(self, path):
        results = self.both("read", path)
        assert not results or results[0] == results[1]

    def op_unlink(self, path):
        self.both("unlink", path)
        self.kept.pop(path, None)

    def op_rename(self, path):
        target, data = self.rng.choice(FILES), self.peek(path)
        if self.rng.random() < 0.1:
            self.both("rename", self.rng.choice(FOLDERS), self.rng.choice(FOLDERS))
            self.kept.clear()
        elif data is not None and target.endswith(".npy") and target != path and refused(data):
            with pytest.raises(OSError):
                self.ours.rename(path, target)
        elif data is None or not 8 < len(data.rstrip(b"\0")) < 10:
            replaced = self.tensor_at(target)
            if self.both("rename", path, target) and target != path:
                if target.endswith(".npy") and -1 not in self.gaps_of(f"plain/{target}"):
                    self.gaps_of(f"plain/{target}").clear()
                self.versions.add(self.tensor_at(target))
                self.kept.pop(path, None)
                self.kept.pop(target, None)
                if replaced and not self.tensor_at(target) and not self.handles:
                    self.kept[target] = replaced

    def op_folder(self, _):
        self.both(self.rng.choice(["mkdir", "mkdir", "rmdir"]), self.rng.choice(FOLDERS))

    def op_handle(self, path):
        """Keeps a file open across other operations, and writes and reads through it later."""
        self.kept.clear()
        if len(self.handles) < 2 and self.rng.random() < 0.3:
            self.handles += filter(None, [self.both("open", path, os.O_RDWR)])
        elif self.handles:
            pair = list(zip((self.plain, self.ours), self.handles[0], strict=True))
            data, offset = self.noise(2), HEADER + self.rng.randrange(20)
            self.note_write(pair[0][1], os.stat(pair[0][1]).st_size, offset, len(data))
            for folder, handle in pair:
                folder.pwrite(handle, data, offset)
            contents = {folder.pread(handle, 4096, 0) for folder, handle in pair}
            assert len(contents) == 1
            self.versions.add(tensor_in(contents.pop()))
            if self.rng.random() < 0.6:
                self.close_handle()

    def close_handle(self):
        for folder, handle in zip((self.plain, self.ours), self.handles.pop(0), strict=True):
            folder.close(handle)

    def check_publish(self, status):
        files = {path: data for path, data in self.plain.snapshot().items() if data is not None}
        archive = load("out")
        with open("out", "rb") as file:
            appended = "TM_THRESHOLD" in os.environ and is_appended("out")
            assert "--reflink" in self.options or appended or file.read() == reference(archive)
        self.appended += appended
        tensors = {self.name_of(p): self.as_stored(self.tensor_at(p)) for p in files if p.endswith(".npy")}
        complete = {name: tensor for name, tensor in tensors.items() if tensor}
        assert status == (0 if len(complete) == len(files) else 3)
        assert complete.items() <= archive.items()
        for name in archive.keys() - complete.keys():
            assert name in tensors and archive[name] in map(self.as_stored, self.versions)
        for path, tensor in self.kept.items():
            assert not path.endswith(".npy") or archive.get(self.name_of(path)) == self.as_stored(tensor)
        return archive

    def op_commit(self, _):
        assert self.ours.snapshot() == self.plain.snapshot()
        live = self.ours.snapshot(".model/")
        before = Path("out").read_bytes() if os.path.exists("out") else None
        archive = self.check_publish(self.ours.commit())
        assert list(live) == [".model/model.safetensors"]
        # An archive in which nothing has changed keeps the layout that it has.
        if "TM_THRESHOLD" in os.environ and before == Path("out").read_bytes():
            assert parse(*live.values()) == archive
        else:
            assert list(live.values()) == [Path("out").read_bytes()]

    def op_remount(self, _):
        while self.handles:
            self.close_handle()
        if self.rng.random() < self.kills:
            self.ours.kill()
            for gaps in filter(None, self.gaps.values()):
                gaps.add(-1)
        else:
            self.refill(self.check_publish(self.ours.finish()))
            shutil.rmtree("out.left-out", ignore_errors=True)
            if self.source != ["out"] and self.source:
                self.source, self.options = ["out"], ""
        self.ours = self.make("out", *self.source, options=self.options)
        assert self.ours.snapshot() == self.plain.snapshot()

    def run(self, count, **emphasis):
        weights = dict(
            save=60,
            patch=15,
            truncate=10,
            read=20,
            unlink=25,
            rename=40,
            folder=15,
            handle=8,
            commit=5,
            remount=1,
        )
        weights |= emphasis
        for name in self.rng.choices(list(weights), list(weights.values()), k=count):
            getattr(self, f"op_{name}")(self.rng.choice(FILES))
        self.op_remount(None)
        self.check_publish(self.ours.finish())


@pytest.mark.long
@pytest.mark.parametrize(
    ("seed", "options"), list(enumerate(["", "", "--tree", "--raw --reflink", "--cast=F16"]))
)
def test_100_000_operations_without_fuse(seed, options, in_memory):
    Model(Driver, seed, ["out"] * (seed % 2), options).run(2_000 if SANITIZED else 20_000)


@pytest.mark.parametrize(
    ("seed", "options"), [(4, ""), (5, "--reflink"), (6, "--raw --tree"), (7, "--cast=F16 --tree")]
)
def test_6_000_operations_on_a_mount(seed, options):
    Model(Mounted, seed, ["out"] * (seed % 2), options).run(500 if SANITIZED else 1_500)


@pytest.mark.parametrize("source", [*FOREIGN, f"hf://{REPO}"])
def test_short_lives_on_other_formats(source, in_memory, hub):
    """Short, as the source's tensors are soon all replaced."""
    hub.commit({"model.safetensors": reference(VECTORS)})
    for seed in range(3 if SANITIZED else 15):
        os.mkdir(f"life{seed}")
        with contextlib.chdir(f"life{seed}"):
            options = {"fp8": "--dequantize", "torch": "--metadata=*", "nemo": "--unwrap=auto"}
            options["computed"] = "--merge=ties --base=base --lora=lora"
            save("base", {name: array * 0 for name, array in VECTORS.items()})
            save_adapter("lora", {"b": VECTORS["b"]})
            model = Model(Driver, seed, [source], options.get(source, ""))
            if source in ("torch", "nemo", "pickle", "dcp", "ranks"):
                model.ours.unlink("__metadata__.json")
            model.run(60)


@pytest.mark.parametrize(("make", "lives"), [(Driver, 300), (Mounted, 40)])
def test_short_lives_of_an_archive_that_is_written_once(make, lives, request, monkeypatch):
    """Short, as a removal or an odd size soon has it copied."""
    if make is Driver:
        request.getfixturevalue("in_memory")
    monkeypatch.setenv("TM_THRESHOLD", "1")
    appended, seeds = 0, range(lives // 4 if SANITIZED else lives)
    for seed in seeds:
        os.mkdir(f"life{seed}")
        with contextlib.chdir(f"life{seed}"):
            model = Model(make, seed, [], "")
            model.kills = 1  # After an unmount it would have a source.
            model.run(6 + seed % 30, commit=25, remount=10)
            appended += model.appended > 0
    assert appended > len(seeds) // 40
