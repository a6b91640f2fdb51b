"""A fault at every I/O call in turn, of starting, staging, the journal, publishing and ending."""

import contextlib
import os
import re
import shutil
import zipfile
from pathlib import Path

import pytest
from adapters import save_adapter
from driver import Died, Driver, Plain
from forge import dcp_files, gguf_of, halves, tensor, torch_zip, zipped
from harness import SANITIZED, read_folder, sh, write_folder
from hubs import REPO
from judges import BF16, f32, load, metadata_of, npy, reference, save, save_sharded, values

SOURCE = [{"a": f32(2100), "b": f32(9)}, {"c": f32(4).astype(BF16), "d": f32(5), "e": f32(6)}]
ARRAYS = SOURCE[0] | SOURCE[1]
STEPS = [
    ("save", "new.npy", npy(f32(3, 4).T)[:128], npy(f32(3, 4).T)[128:]),
    ("mkdir", "dir"),
    ("rename", "a.npy", "dir/a.npy"),
    ("save", "c.npy", npy(f32(7))),
    ("rename", "d.npy", "d.bak"),
    ("commit",),
    ("patch", "b.npy", 132, b"\0\0\0\0"),
    ("unlink", "e.npy"),
    ("save", "new.npy", npy(f32(2))),
    ("truncate", "d.bak", 140),
    ("commit",),
    ("rename", "dir/a.npy", "e.npy"),
    ("finish",),
]
KINDS = ["ENOSPC", "EIO", "kill", "short"]
SETUPS = {
    "new file": ("out", "src", 0),
    "in place": ("one", "one", 0),
    "new folder": ("out", "src", 64),
    "folder in place": ("src/", "src", 0),
    "cast": ("out", "one", 0, "--cast=F16 --reflink"),
    "chosen": ("out", "more", 0, "--exclude=junk --rename=^x.= --cast=*=F16"),
    "dequantized": ("out", "q", 0, "--dequantize"),
    "npz": ("out", "z", 0),
    "gguf": ("out", "g", 0),
    "pickle": ("out/", "p/m.pt", 0, "--metadata=note --companion=extra.dat"),
    "remote": ("out/", f"hf://{REPO}", 0, "--cast=F16"),
    "distributed": ("out/", "d", 0, "--unwrap=model"),
    "computed": ("out", "one", 0, "--merge=ties --base=src --lora=lora"),
    "raw tree": ("out/", "src", 0, "--raw --tree"),
}


class Scenario:
    steps = STEPS

    def __init__(self, output, source, shard_size, options=""):
        self.options = options
        self.output, self.source, self.shard_size = output, source, shard_size
        self.in_place = output.rstrip("/") == source
        save_sharded("template/src", SOURCE)
        save("template/one", SOURCE[0] | SOURCE[1])
        save("template/more", {f"x.{n}": t for n, t in (SOURCE[0] | SOURCE[1]).items()} | {"junk": f32(1)})
        arrays = SOURCE[0] | SOURCE[1] | {"b": f32(3, 3).T, "c": f32(4).astype(BF16)}
        Path("template/z").write_bytes(
            zipped({f"{n}.npy": npy(a) for n, a in arrays.items()}, zipfile.ZIP_DEFLATED)
        )
        save(
            "template/q", SOURCE[0] | SOURCE[1] | {"a": f32(3, 4).astype("float8_e5m2"), "a_scale": f32(3, 1)}
        )
        Path("template/g").write_bytes(gguf_of(SOURCE[0] | SOURCE[1] | {"a": f32(32)}))
        os.mkdir("template/p")
        views = {n: tensor(n, a.size, kind="BFloat16" if n == "c" else "Float") for n, a in ARRAYS.items()}
        storages = {name: array.tobytes() for name, array in ARRAYS.items()}
        Path("template/p/m.pt").write_bytes(torch_zip(views | {"note": "kept", "token": "x"}, storages))
        write_folder(
            "template/d", dcp_files({f"model/{n}": a for n, a in ARRAYS.items()} | {"step": 1}, halves)
        )
        save_adapter("template/lora", {"b": f32(9)})
        sh("cd template/p; echo x | tee extra.dat README.md .env")
        self.learn()

    def reset(self):
        os.chdir(self.home)
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("template", "run")
        os.chdir("run")

    def start(self, **environment):
        return Driver(
            self.output, self.source, shard_size=self.shard_size, options=self.options, **environment
        )

    def archive(self):
        return load(self.output) if os.path.exists(self.output) else None

    def learn(self):
        """Finds the folder and the archive before each step, and counts the calls."""
        self.home = os.getcwd()
        self.reset()
        folder = self.start()
        os.mkdir("plain")
        plain = Plain("plain")
        for name, data in folder.snapshot().items():
            plain.save(name, data)
        self.folders, self.archives = [plain.snapshot()], [self.archive()]
        for call, *arguments in self.steps:
            getattr(folder, call)(*arguments)
            if arguments:
                getattr(plain, call)(*arguments)
            self.folders.append(plain.snapshot())
            self.archives.append(self.archive())
        self.check_lesson()
        self.reset()
        self.play(self.start(TM_TRACE="../log"), 0)
        self.calls = Path("../log").read_text().splitlines()

    def check_lesson(self):
        assert set(self.archives[-1]) == {"b", "c", "e", "new"}
        dtype = "F16" if "--cast" in self.options else "F32" if "--raw" in self.options else "BF16"
        assert self.archives[-1]["c"].dtype == dtype
        assert ("dir.a" if "--tree" in self.options else "dir/a") in self.archives[6]

    def play(self, folder, first):
        """Returns the step that failed, or None."""
        for step in range(first, len(self.steps)):
            try:
                getattr(folder, self.steps[step][0])(*self.steps[step][1:])
            except (OSError, Died):
                return step
        return None

    def check_output(self, step):
        folder = Path(self.output)
        if list(Path().glob(".*/folder.steps")) and not list(folder.glob("*.index.json")):
            held = dict(item for shard in folder.glob("*.safetensors") for item in load(shard).items())
            assert any(held.items() <= archive.items() for archive in self.archives[step : step + 2])
        else:
            assert self.archive() in self.archives[step : step + 2]
        if "--companion" in self.options and folder.exists():
            assert set(os.listdir(folder)) == {"model.safetensors", "extra.dat", "README.md"}
            assert metadata_of(folder / "model.safetensors") == {"format": "pt", "note": "kept"}
        assert self.in_place or read_folder("src") == read_folder("../template/src")

    def resume(self, step):
        """Resumes after a crash in this step, and returns the folder and the step to go on with."""
        if step == len(self.steps) - 1 and not list(Path().glob(".*/journal")):
            return None, step + 1
        folder = self.start()
        found, before, after = folder.snapshot(), self.folders[step], self.folders[step + 1]
        if self.steps[step][0] == "save":
            path = self.steps[step][1]
            if path in found and after[path].startswith(found[path]):
                found[path] = after[path]
        elif self.steps[step][0] == "finish" and os.path.exists(self.output.rstrip("/") + ".left-out/d.bak"):
            found["d.bak"] = before["d.bak"]
        elif self.steps[step][0] == "patch" and found["b.npy"][136:] == before["b.npy"][136:]:
            found["b.npy"] = found["b.npy"][:132] + after["b.npy"][132:]
        assert found in (before, after)
        return folder, step + (found == after and self.steps[step][0] in ("mkdir", "rename", "unlink"))

    def replace_damaged(self, folder, step, call):
        """A staged file whose fsync has failed counts for nothing, until it is written again."""
        staged = re.fullmatch(r"fsync .*/staged/\d+-(\w+\.npy)(\.tmp)? ", call)
        if staged:
            folder.save(staged[1], self.folders[step][staged[1]])

    def run(self, kind, number):
        self.reset()
        folder, step = None, 0
        with contextlib.suppress(OSError, Died):
            folder = self.start(TM_FAULT=f"{kind}:{number}", TM_TRACE="calls")
            step = self.play(folder, 0)
        if step is not None:
            self.check_output(step)
            # After ENOSPC the user tries again. After the others the daemon dies too.
            if folder is None or kind in ("EIO", "kill") or self.steps[step][0] == "finish":
                if folder:
                    folder.kill()
                folder, step = self.resume(step)
            if kind != "kill" and step < len(self.steps):
                # The thread that sums ahead makes the numbers differ from run to run.
                for call in Path("calls").read_text().splitlines()[number - 1 : number]:
                    self.replace_damaged(folder, step, call)
            if step < len(self.steps) and self.steps[step][0] == "patch":
                folder.save("b.npy", self.folders[step]["b.npy"])
            assert self.play(folder, step) is None
        assert self.archive() == self.archives[-1]
        if "d.bak" in self.folders[-1]:
            assert self.folders[-1]["d.bak"] in read_folder(self.output.rstrip("/") + ".left-out").values()


class Appending(Scenario):
    """With no source, and a threshold that these tensors pass."""

    def __init__(self, output, shard_size, *later):
        data = npy(f32(2100))
        self.steps = [
            ("save", "a.npy", data[:60], data[60:200], data[200:]),
            ("save", "z.npy.tmp", npy(f32(9))),
            ("rename", "z.npy.tmp", "z.npy"),
            ("save", "gone.npy", npy(f32(2))),
            ("unlink", "gone.npy"),
            ("save", "c.npy", npy(f32(20))),
            *later,
            ("finish",),
        ]
        super().__init__(output, "", shard_size)

    def start(self, **environment):
        return Driver(self.output, shard_size=self.shard_size, TM_THRESHOLD="64", **environment)

    def check_lesson(self):
        wanted = {name[:-4]: data for name, data in self.folders[-1].items() if name.endswith(".npy")}
        assert {name: npy(values(tensor)) for name, tensor in self.archives[-1].items()} == wanted

    def learn(self):
        super().learn()
        assert any(re.match("link .*(output.tmp|folder.next)", call) for call in self.calls)


LATER = [("commit",), ("save", "e.npy", npy(f32(30))), ("save", "d.bak", npy(f32(40)))]
APPENDING = {"file": ("out", 0), "file, and more": ("out", 0, *LATER), "shards": ("out/", 200, *LATER)}


def sweep(scenario, kind, turn, stride):
    calls = list(enumerate(scenario.calls, 1))
    if kind == "short":
        calls = [pair for pair in calls if pair[1].startswith(("write", "pwrite", "copy_file_range"))]
    if kind == "ENOSPC":  # At calls that need no space, it would only repeat EIO.
        calls = [pair for pair in calls if not re.match("[fl]?stat|pread|mmap", pair[1])]
    for number, call in calls[turn % min(stride, len(calls)) :: stride]:
        try:
            scenario.run(kind, number)
        except (AssertionError, OSError) as error:
            raise AssertionError(f"{kind} at call {number}: {call}") from error


def stride(setup):
    """Where only options or the source's format differ, the kinds of fault take turns."""
    if os.environ.get("TM_ALL_FAULTS"):
        return 1
    return (3 if SETUPS[setup][3:] or setup in ("npz", "gguf") else 1) * (16 if SANITIZED else 1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "setup", [pytest.param(setup, marks=[pytest.mark.long] * (setup != "new file")) for setup in SETUPS]
)
def test_a_fault_at_every_call(setup, kind, in_memory, hub):
    hub.commit({"model.safetensors": reference(ARRAYS), "config.json": b"{}"})
    scenario = Scenario(*SETUPS[setup])
    assert len(scenario.calls) > 150
    sweep(scenario, kind, KINDS.index(kind) + len(KINDS) * list(SETUPS).index(setup), stride(setup))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "setup",
    [pytest.param(setup, marks=[pytest.mark.long] * (setup != "file, and more")) for setup in APPENDING],
)
def test_a_fault_at_every_call_of_writing_once(setup, kind, in_memory):
    sweep(Appending(*APPENDING[setup]), kind, KINDS.index(kind), 8 if SANITIZED else 1)


@pytest.mark.parametrize("kind", ["EIO", "kill"])
def test_a_fault_at_every_call_of_editing_companions(kind, in_memory):
    """Each file has its old or its new content, and the same steps then reach the goal."""
    old = {"config.json": b"[1]", "gone.txt": b"g", "moved.txt": b"m"}
    new = {"config.json": b"[2]", "there.txt": b"m"}

    def companions():
        return {name: data for name, data in read_folder("m").items() if "safetensors" not in name}

    def edit(folder):
        names = folder.list(".model")
        folder.patch(".model/config.json", 0, b"[2]")
        if "gone.txt" in names:
            folder.unlink(".model/gone.txt")
        if "moved.txt" in names:
            folder.rename(".model/moved.txt", ".model/there.txt")
        return folder.finish()

    def start(**environment):
        sh("rm -rf m* .m*")
        save("m/model.safetensors", SOURCE[0])
        for name, data in old.items():
            Path("m", name).write_bytes(data)
        return Driver("m/", "m", **environment)

    assert edit(start(TM_TRACE="log")) == 0 and companions() == new
    for number in range(1, len(Path("log").read_text().splitlines()) + 1, 5 if SANITIZED else 1):
        with contextlib.suppress(OSError, Died), contextlib.ExitStack() as cleanup:
            folder = start(TM_FAULT=f"{kind}:{number}")
            cleanup.callback(folder.kill)
            edit(folder)
        assert companions().items() <= old.items() | new.items(), number
        folder = Driver("m/", "m")
        folder.save(".model/config.json", b"[1]")
        if "there.txt" in folder.list(".model"):  # Its sync may have failed.
            folder.save(".model/there.txt", b"m")
        assert edit(folder) == 0 and companions() == new, number
