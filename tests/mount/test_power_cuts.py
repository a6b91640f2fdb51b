"""Power cuts under real mounts. TM_CUTS sets how many each random test makes."""

import contextlib
import errno
import os
import random
import re
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from adapters import save_adapter
from disks import Disk, fsync
from forge import gguf_of, rank_files, state_dict
from harness import FAULTY, SANITIZED, Mount, needs_root, read_folder, run, sh, write_folder
from hubs import REPO
from judges import all_stored, f32, load, npy, save, save_sharded, stored, values

pytestmark = needs_root
on_both = pytest.mark.parametrize("kind", ["ext4", "xfs"])

CUTS = int(os.environ.get("TM_CUTS", 2 if SANITIZED else 15))
SETUPS = {
    "new file": ("one", "out"),
    "in place": ("one", "one"),
    "model folder": ("many", "out/", "--companion=extra.dat"),
    "folder in place": ("many", "many/"),
    "reflink": ("one", "one", "--reflink"),
    "reflink folder": ("many", "out/", "--reflink"),
    "dequantized": ("fp8", "out", "--dequantize"),
    "torch": ("pt", "out", "--metadata=*"),
    "gguf": ("gguf", "out"),
    "computed": ("one", "out", "--merge=task", "--base=disk/run/many", "--lora=disk/run/lora"),
    "ranks": ("ranks", "out", "--unwrap=auto"),
    "remote": (f"hf://{REPO}", "out"),
    "written once": ("", "out"),
    "shards written once": ("", "out/", "--max-shard-size=300000"),
    "chosen": ("more", "out", "--exclude=junk", "--rename=^x.=", "--cast=*=F32"),
}
NAMES = "abcd"


@contextlib.contextmanager
def until_the_daemon_dies():
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOTCONN, errno.ECONNABORTED):
            raise


class Life:
    """One mount, up to the cut. For each name it knows the values that may come back; None is no tensor."""

    def __init__(self, hub, seed, source, output, *options):
        self.rng, self.count = random.Random(seed), 0
        self.now = {name: self.array() for name in NAMES[:3]}
        shutil.rmtree("disk/run", ignore_errors=True)
        if source == "fp8":
            self.now["a"] = f32(8) * 3
            save("disk/run/fp8", self.now | {"a": f32(8).astype("float8_e5m2"), "a_scale": f32(start=3)})
        if source == "gguf":
            self.now["a"] = f32(32)
        save("disk/run/one", self.now)
        save_sharded("disk/run/many", [{name: array} for name, array in self.now.items()])
        save("disk/run/more", {f"x.{name}": array for name, array in self.now.items()} | {"junk": f32(1)})
        Path("disk/run/many/config.json").write_text("0")
        Path("disk/run/many/extra.dat").write_text("extra")
        Path("disk/run/pt").write_bytes(state_dict(self.now))
        Path("disk/run/gguf").write_bytes(gguf_of(self.now))
        write_folder(
            "disk/run/ranks", rank_files(self.now, [2], lambda name: [0], lambda state: {"model": state})
        )
        save_adapter("disk/run/lora", {"b": self.now["b"]})
        hub.commit({"model.safetensors": Path("disk/run/one").read_bytes()})
        self.configs = ["0"]
        self.appends = not source
        self.durable = True  # nothing has been written since all was
        run("sync", "-f", "disk")
        self.output = f"disk/run/{output}"
        self.command = [
            *[source if "://" in source else f"disk/run/{source}"] * bool(source),
            "-O",
            self.output,
            "--no-autosave",
            *options,
        ]
        self.allowed = defaultdict(lambda: {None})
        if not source:
            self.now, self.configs = {}, [None]
        self.settle(*NAMES)
        self.archives = [all_stored(self.now) if output.rstrip("/") == source else None]
        # The daemon may die first, at any of its calls.
        call = self.rng.randrange(400) + {"": 40, "one": 130, f"hf://{REPO}": 40}.get(source, 260)
        call += 260 * any("--lora" in option for option in options)
        fault = {"TM_FAULT": f"kill:{call}"} if self.rng.random() < 0.6 else {}
        self.mount = self.start(**fault)

    def start(self, **fault):
        return Mount(*self.command, binary=FAULTY, env=os.environ | fault | {"TM_THRESHOLD": "10000"})

    def array(self):
        self.count += 1
        return f32(self.rng.choice([5, 3000, 70_000]), start=self.count)

    def settle(self, *names):
        for name in names:
            self.allowed[name] = {stored(self.now[name]) if name in self.now else None}

    def expect(self, name, array):
        self.now[name] = array
        self.allowed[name].add(stored(array))
        return npy(array)

    def op_overwrite(self, name, path):
        path.write_bytes(self.expect(name, self.array()))

    def op_unlink_first(self, name, path):
        before = set(self.allowed[name])
        self.allowed[name].add(None)
        path.unlink(missing_ok=True)
        with open(path, "wb") as file:
            self.allowed[name] = before
            file.write(self.expect(name, self.array()))

    def op_rename_over(self, name, path):
        (self.mount / ".tmp").write_bytes(self.expect(name, self.array()))
        os.rename(self.mount / ".tmp", path)

    def op_edit(self, name, path):
        if name in self.now:
            with open(path, "r+b", buffering=0) as file:
                for _ in range(self.rng.randrange(1, 5)):
                    array = self.now[name].copy()
                    index = self.rng.randrange(array.size)
                    array[index] = -self.rng.random()
                    os.pwrite(file.fileno(), self.expect(name, array)[128 + 4 * index :][:4], 128 + 4 * index)
                    if self.rng.random() < 0.5:
                        os.fsync(file.fileno())
                        self.settle(name)

    def op_remove(self, name, path):
        self.allowed[name].add(None)
        path.unlink(missing_ok=True)
        self.now.pop(name, None)

    def op_move(self, name, path):
        other = self.rng.choice(NAMES)
        if name in self.now and other != name:
            self.allowed[other] |= self.allowed[name] - {None}
            self.allowed[name].add(None)
            os.rename(path, self.mount / f"{other}.npy")
            self.now[other] = self.now.pop(name)

    def op_fsync(self, name, path):
        if name in self.now:
            fsync(path)
            self.settle(name)

    def op_config(self, *_):
        if self.output.endswith("/"):
            path = self.mount / self.rng.choice(["config.json", ".model/config.json"])
            text = str(int(self.configs[-1] or 0) + 1)
            self.configs.append(text)
            written = self.rng.choice([path, path.with_name("draft")])
            written.write_text(text)
            written.rename(path)
            if self.rng.random() < 0.4:
                fsync(path)
                del self.configs[:-1]

    def publish(self, published):
        self.archives.append(all_stored(self.now))
        if not published():
            raise OSError(errno.ENOTCONN, "no publish")
        del self.archives[:-1], self.configs[:-1]
        self.settle(*NAMES)

    def op_commit(self, *_):
        self.publish(lambda: self.mount.commit(code=None).returncode == 0)

    def op_fsync_folder(self, *_):
        """Whether or not it publishes, the changes are durable."""
        self.archives.append(all_stored(self.now))
        fsync(self.mount.path)
        del self.configs[:-1]
        self.settle(*NAMES)

    def op_busy_unmount(self, *_):
        fd = os.open(self.mount.path, os.O_PATH)
        try:
            self.publish(lambda: "is published" in self.mount.unmount(code=None).stderr)
        finally:
            os.close(fd)

    def live(self):
        weights = dict(
            overwrite=4,
            unlink_first=3,
            rename_over=3,
            edit=3,
            remove=1,
            move=1,
            fsync=1,
            fsync_folder=2,
            commit=3,
            busy_unmount=1,
            config=3,
        )
        for op in self.rng.choices(list(weights), list(weights.values()), k=self.rng.randrange(2, 16)):
            unused = [name for name in NAMES if name not in self.now and self.appends]
            name = self.rng.choice(unused if unused and op in ("overwrite", "rename_over") else NAMES)
            settles = op in ("commit", "fsync_folder", "busy_unmount")
            self.durable &= settles or op in ("remove", "move", "fsync")
            getattr(self, f"op_{op}")(name, self.mount / f"{name}.npy")
            self.durable |= settles

    def leave_half_written(self, files):
        self.durable = False
        data = npy(self.array())
        file = files.enter_context(open(self.mount / f"{self.rng.choice(NAMES)}.npy", "wb", buffering=0))
        file.write(data[: len(data) - 8])
        file.truncate(len(data))

    def write_early(self):
        """The kernel may write any file before it is asked to."""
        work = next(Path("disk/run").glob(".*.tensormount"))
        early = [path for path in sorted(work.glob("staged/*")) if self.rng.random() < 0.3]
        for path in self.rng.choice([[], early, [work / "journal"], [*early, work / "journal"]]):
            with contextlib.suppress(FileNotFoundError):
                fsync(path)

    def check_status(self, done, files):
        """It is 3 just if a file is named. Each that the output lacks is named, and no durable one."""
        named = set(re.findall(r"left out (\S+): ", done.stderr))
        assert done.returncode == (3 if named else 0), done.stderr
        assert not (named and self.durable), done.stderr
        published = {f"{name}.npy": npy(values(tensor)) for name, tensor in load(self.output).items()}
        published |= read_folder(self.output) if self.output.endswith("/") else {}
        files.pop("__metadata__.json", None)
        assert {name for name, data in files.items() if published.get(name) != data} <= named

    def check(self):
        exchanging = self.output.endswith("/") and not list(Path(self.output).glob("*.index.json"))
        if not (exchanging and len(self.archives) > 1):
            assert (load(self.output) if os.path.exists(self.output) else None) in self.archives
        mount = self.start()
        files = read_folder(mount.path)
        if self.output.endswith("/"):
            files |= {
                name: data for name, data in read_folder(mount / ".model").items() if "safet" not in name
            }
        done = mount.unmount(code=None)
        self.check_status(done, files)
        config = Path(self.output, "config.json")
        assert (
            not self.output.endswith("/") or (config.read_text() if config.exists() else None) in self.configs
        )
        assert (
            "--companion=extra.dat" not in self.command
            or Path(self.output, "extra.dat").read_text() == "extra"
        )
        archive = load(self.output)
        for name in archive.keys() | set(NAMES):
            assert archive.get(name) in self.allowed[name], name


@pytest.mark.timeout(60 + 4 * CUTS)
@pytest.mark.parametrize(
    ("kind", "setup"),
    [("xfs", setup) for setup in SETUPS]
    + [("ext4", s) for s in SETUPS if not re.match("reflink|computed|torch|ranks|gguf|deq|remote", s)],
)
def test_random_edits_and_cuts(kind, setup, hub):
    disk = Disk(kind)
    for number in range(CUTS):
        life = Life(hub, f"{kind} {setup} {number}", *SETUPS[setup])
        with until_the_daemon_dies(), contextlib.ExitStack() as files:
            with until_the_daemon_dies():
                life.live()
                if life.rng.random() < 0.3:
                    life.leave_half_written(files)
            life.write_early()
            disk.cut_power(life.mount)
        try:
            life.check()
        except AssertionError as error:
            raise AssertionError(f"after cut {number}") from error


@pytest.mark.parametrize("overwrite", ["cp w mnt/t.npy", "cp w x; mv x mnt/t.npy", "rsync -I w mnt/t.npy"])
@on_both
def test_a_committed_tensor_outlives_unsynced_successors(kind, overwrite):
    disk = Disk(kind)
    Path("w").write_bytes(npy(f32(9000, start=1)))
    mount = Mount("-O", "disk/out", "--no-autosave")
    np.save(mount / "t.npy", f32(9000))
    mount.commit()
    sh(f"{overwrite}; {overwrite}")
    fsync("disk/.out.tensormount/journal")
    disk.cut_power(mount)
    Mount("-O", "disk/out").unmount(code=None)
    assert load("disk/out") in [all_stored({"t": f32(9000, start=start)}) for start in (0, 1)]


@on_both
def test_tensors_that_are_all_removed_before_any_is_written_again(kind):
    disk = Disk(kind)
    mount = Mount("-O", "disk/out", "--no-autosave")
    for start in (0, 1):
        for name in NAMES:
            np.save(mount / f"{name}.npy", f32(300_000, start=start))
        if start == 0:
            mount.commit()
            sh("rm mnt/*")
    fsync("disk/.out.tensormount/journal")
    disk.cut_power(mount)
    Mount("-O", "disk/out").unmount(code=3)
    assert load("disk/out") == all_stored(dict.fromkeys(NAMES, f32(300_000)))


@pytest.mark.parametrize("count", [3, 100])
@pytest.mark.parametrize("publish", ["commit", "unmount", "unmount, then a change"])
@on_both
def test_a_finished_publish_is_not_undone(kind, publish, count):
    disk = Disk(kind)
    tensors = save("m", {"0": f32(1), "kept": f32(2)})
    mount = Mount("m", "-O", "disk/out", "--no-autosave")
    for number in range(count):
        np.save(mount / f"{number}.npy", f32(9000, start=number))
        tensors[str(number)] = stored(f32(9000, start=number))
    with open(mount / "0.npy", "rb"):
        mount.commit() if publish == "commit" else mount.unmount(code=1)
    if "change" in publish:
        os.mkdir(mount / "later")
        fsync("disk/.out.tensormount/journal")
    disk.cut_power(mount)
    mount = Mount("m", "-O", "disk/out")
    assert "resumed" in mount.stderr and (mount / "0.npy").read_bytes() == npy(f32(9000))
    mount.unmount()
    assert load("disk/out") == tensors and not list(Path("disk").glob(".*"))
