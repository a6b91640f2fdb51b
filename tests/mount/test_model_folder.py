"""The reference model for a folder output: tensors and companions, under kills and a full disk.

After each step .model has the model's files, and each commit writes just what .model had."""

import contextlib
import errno
import json
import os
import random
from pathlib import Path

import pytest
from driver import Driver, Mounted
from harness import SANITIZED, needs_root, read_folder, sh
from judges import f32, npy, parse, save_sharded, stored

TENSORS = ["a", "b", "c", "d"]
# The first three are the source's. `sub` is a folder or a file by turns.
COMPANIONS = ["config.json", "README.md", "sub/vocab.txt", "tokenizer.json", "notes.bin", "sub"]
ALWAYS_IN_THE_ROOT = ["config.json", "tokenizer.json"]


class Model:
    def __init__(self, make, seed, output, options):
        self.rng, self.count = random.Random(seed), 0
        self.half = "--cast" in options
        sources, shard_size = ([], 30) if output == "new" else (["disk/m"], 0)
        self.start = lambda: make(f"disk/{output}/", *sources, shard_size=shard_size, options=options)
        self.output = f"disk/{output}"
        arrays = {name: f32(4 + number) for number, name in enumerate(TENSORS[:3])}
        save_sharded("disk/m", [{name: array} for name, array in arrays.items()])
        # What a commit would write, by the path in the mount. A spoiled file leaves that as it was.
        self.good = {f"{name}.npy": array for name, array in arrays.items()}
        self.good |= {"config.json": b"[0]", "README.md": b"read me", "sub/vocab.txt": b"words"}
        self.spoiled = set()
        os.mkdir("disk/m/sub")
        for path in COMPANIONS[:3]:
            Path("disk/m", path).write_bytes(self.good[path])
        self.source = read_folder("disk/m")
        self.ours = self.start()
        self.linked = 0
        if not sources:
            self.ours.mkdir(".model/sub")
            for path, value in self.good.items():
                self.ours.save(*((path, npy(value)) if path.endswith(".npy") else (f".model/{path}", value)))

    def fresh(self, path, size=3):
        self.count += 1
        if path.endswith(".npy"):
            return f32(size, start=self.count % 1000) % 1000
        return json.dumps([self.count] * size).encode()

    def name(self, path):
        """One of the names by which it is reached."""
        by_root = path in ALWAYS_IN_THE_ROOT or ("/" not in path and path in self.good)
        return path if path.endswith(".npy") or (by_root and self.rng.random() < 0.5) else f".model/{path}"

    def make_room(self, path):
        """Turns `sub` into what the path needs."""
        other = {"sub": "sub/vocab.txt", "sub/vocab.txt": "sub"}.get(path)
        if other:
            self.op_remove(other, force=True)
            with contextlib.suppress(FileExistsError, FileNotFoundError, NotADirectoryError):
                (self.ours.rmdir if path == "sub" else self.ours.mkdir)(".model/sub")

    def settle(self, path, value):
        self.good[path] = value
        self.spoiled.discard(path)

    def op_write(self, path):
        self.make_room(path)
        value = self.fresh(path)
        data = npy(value) if path.endswith(".npy") else value
        name, way = self.name(path), self.rng.randrange(3)
        if way == 1 and path in self.good:
            self.ours.unlink(name)
        if way < 2:
            self.ours.save(name, data[:2], data[2:])
        else:
            draft = os.path.join(os.path.dirname(name), "draft")
            self.ours.save(draft, data)
            self.ours.rename(draft, name)
        self.settle(path, value)

    def is_sound_companion(self, path):
        return path in self.good and path not in self.spoiled and not path.endswith(".npy")

    def op_append(self, path):
        if self.is_sound_companion(path):
            self.ours.patch(self.name(path), len(self.good[path]), b" ")
            self.good[path] += b" "

    def op_open(self, path):
        if self.is_sound_companion(path):
            self.ours.close(self.ours.open(self.name(path), os.O_RDWR | os.O_CREAT))
            assert self.ours.read(self.name(path)) == self.good[path]

    def op_remove(self, path, force=False):
        last = path.endswith(".npy") and sum(name.endswith(".npy") for name in self.good) < 2
        if (path in self.good or path in self.spoiled) and (force or not last):
            self.ours.unlink(self.name(path))
            self.good.pop(path, None)
            self.spoiled.discard(path)

    def op_move(self, path):
        target = f"{self.rng.choice(TENSORS)}.npy" if path.endswith(".npy") else self.rng.choice(COMPANIONS)
        valid = not target.endswith(".json") or self.good.get(path, b"")[:1] == b"["
        if path in self.good and path not in self.spoiled and path[:3] != target[:3] and valid:
            self.make_room(target)
            place = "" if path.endswith(".npy") else ".model/"
            self.ours.rename(place + path, place + target)
            self.settle(target, self.good.pop(path))

    def op_cut_short(self, path):
        if path in self.good and path.endswith((".npy", ".json")):
            value = self.fresh(path)
            self.ours.save(self.name(path), (npy(value) if path.endswith(".npy") else value)[:-1])
            self.spoiled.add(path)

    def op_full_disk(self, path):
        if path in self.good:
            value = self.fresh(path, 20_000)
            sh("cat /dev/zero > disk/ballast", code=1)
            with pytest.raises(OSError) as caught:
                self.ours.save(self.name(path), npy(value) if path.endswith(".npy") else value)
            assert caught.value.errno == errno.ENOSPC
            with contextlib.suppress(OSError):
                self.ours.commit()
            os.unlink("disk/ballast")
            self.spoiled.add(path)

    def op_kill(self, path):
        if path in self.good and self.rng.random() < 0.5:
            handle = self.ours.open(self.name(path), os.O_WRONLY | os.O_TRUNC)
            self.ours.pwrite(handle, npy(f32(9))[:130] if path.endswith(".npy") else b"1", 0)
            self.spoiled.add(path)
            self.ours.kill()
            if isinstance(self.ours, Mounted):
                self.ours.close_quietly(handle)
        self.ours.kill()
        self.ours = self.start()

    def shown(self):
        """A spoiled companion reads back as it was written."""
        files = {path[len(".model/") :]: data for path, data in self.ours.snapshot(".model/").items()}
        files |= {path: self.good[path] for path in self.spoiled if not path.endswith(".npy")}
        return {path: data for path, data in files.items() if data is not None}

    def check(self):
        files, tensors = self.shown(), {}
        for path in [path for path in files if "safetensors" in path]:
            data = files.pop(path)
            tensors |= {} if path.endswith(".json") else parse(data)
        for path, value in self.good.items():
            if path.endswith(".npy"):
                assert tensors.pop(path[:-4]) == stored(value.astype("f2") if self.half else value)
            else:
                assert files.pop(path) == value
        assert not files and not tensors

    def publish(self, call):
        shown = self.shown()
        assert call() == (3 if self.spoiled else 0)
        assert read_folder(self.output) == shown
        self.linked += any(path.stat().st_nlink > 1 for path in Path(self.output).glob("*.safetensors"))
        assert self.output == "disk/m" or read_folder("disk/m") == self.source

    def op_commit(self, _):
        self.publish(self.ours.commit)

    def run(self, count, commits):
        weights = dict(write=8, append=3, open=2, remove=3, move=3, cut_short=1, full_disk=1, kill=1)
        weights["commit"] = 2
        for step, op in enumerate(self.rng.choices(list(weights), list(weights.values()), k=count)):
            path = self.rng.choice([f"{name}.npy" for name in TENSORS] + COMPANIONS)
            try:
                getattr(self, f"op_{op}")(path)
                self.check()
                if commits == "always":
                    self.op_commit(path)
            except (AssertionError, KeyError, OSError) as error:
                raise AssertionError(f"step {step}: {op} {path}") from error
        self.publish(self.ours.finish)


@needs_root
@pytest.mark.parametrize("make", [Driver, Mounted])
@pytest.mark.parametrize("commits", ["always", "at times"])
@pytest.mark.parametrize("options", ["", "--cast=F16 --reflink"])
@pytest.mark.parametrize("output", ["out", "m"])
def test_random_lives(output, options, commits, make):
    sh("mkdir disk; mount -t tmpfs -o size=2m tmpfs disk")
    for life in range(int(os.environ.get("TM_LIVES", 1 if SANITIZED else 3))):
        sh("find disk -mindepth 1 -delete")
        Model(make, f"{output} {options} {commits} {make.__name__} {life}", output, options).run(100, commits)


@needs_root
@pytest.mark.parametrize("make", [Driver, Mounted])
@pytest.mark.parametrize("commits", ["always", "at times"])
def test_random_lives_of_a_model_that_is_written_once(commits, make, monkeypatch):
    monkeypatch.setenv("TM_THRESHOLD", "13")
    sh("mkdir disk; mount -t tmpfs -o size=2m tmpfs disk")
    for life in range(int(os.environ.get("TM_LIVES", 1 if SANITIZED else 3))):
        sh("find disk -mindepth 1 -delete")
        model = Model(make, f"{commits} {make.__name__} {life}", "new", "")
        model.op_commit(None)
        model.run(100, commits)
        assert model.linked
