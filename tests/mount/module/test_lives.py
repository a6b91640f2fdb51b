"""Edits against a dict: at random, with a fault at every call, and with the power cut."""

import contextlib
import importlib.util
import itertools
import os
import random
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import tensormount
from disks import Disk
from harness import BUILD, needs_root
from judges import BF16, all_stored, f32, load, save, save_sharded, stored, values

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*fork:DeprecationWarning")
SOURCE = [{"a": f32(3000), "b": f32(9)}, {"c": f32(4).astype(BF16), "d/e": f32(5)}]
NAMES = ["a", "b", "c", "d/e", "new", "x/y/z"]
SETUPS = {
    "new file": (["src"], "out", {}),
    "in place": (["one"], "one", {}),
    "folder in place": (["src"], "src/", {}),
    "tree": (["src"], "out/", {"tree": True}),
    "written once": ([], "out/", {"max_shard_size": 30_000}),
}


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """The package, on the library that has tests/harness/faults.c in it."""
    folder = tmp_path_factory.mktemp("faulty") / "faulty"
    shutil.copytree(BUILD / "python/tensormount", folder, ignore=shutil.ignore_patterns("*tensormount*"))
    os.symlink(BUILD / "tests/libtensormount-faulty.so", folder / "libtensormount.so")
    spec = importlib.util.spec_from_file_location("faulty", folder / "__init__.py")
    sys.modules["faulty"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def prepare(setup):
    for old in Path().iterdir():
        shutil.rmtree(old) if old.is_dir() else old.unlink()
    save_sharded("src", SOURCE)
    tensors = save("one", SOURCE[0] | SOURCE[1])
    return as_lists(tensors) if SETUPS[setup][0] else {}


def begin(package, setup):
    sources, output, options = SETUPS[setup]
    return package.edit(*sources, output=output, resume=True, **options)


def as_lists(tensors):
    return {name: stored(values(tensor)) for name, tensor in tensors.items()}


def contents(model):
    return all_stored({name: np.asarray(tensor) for name, tensor in model.items()})


def published(setup):
    output = SETUPS[setup][1]
    return as_lists(load(output)) if os.path.exists(output) else None


class Life:
    def __init__(self, package, setup, seed):
        self.rng, self.now, self.held = random.Random(seed), prepare(setup), []
        self.model = begin(package, setup)

    def step(self):
        rng, model, now = self.rng, self.model, self.now
        name, action = rng.choice(NAMES), rng.choice(["write", "write", "hold", "pop", "place", "place"])
        if action == "write":
            model[name] = array = f32(rng.choice([0, 3, 2000, 5000]), start=rng.randrange(999))
            now[name] = stored(array)
        elif action == "place" and self.held:
            model[name], now[name] = rng.choice(self.held)
        elif name in now:
            taken = (model.pop(name), now.pop(name)) if action == "pop" else (model[name], now[name])
            self.held = [*self.held[-2:], taken]


@pytest.mark.parametrize("setup", SETUPS)
def test_random_edits_commits_and_kills(setup, faulty, in_memory, monkeypatch):
    monkeypatch.setenv("TM_THRESHOLD", "1000")
    for seed in range(6):
        life = Life(faulty, setup, f"{setup} {seed}")
        for _ in range(120):
            life.step()
            chance = life.rng.random()
            if chance < 0.1 and life.now:
                life.model.commit()
                assert published(setup) == life.now
            elif chance < 0.15:
                life.model, life.held = None, []
                life.model = begin(faulty, setup)
            assert contents(life.model) == life.now
            assert all(stored(np.asarray(tensor)) == value for tensor, value in life.held)
        life.model["last"] = f32(1)
        life.model.close()
        assert published(setup) == life.now | {"last": stored(f32(1))}


def steps(model):
    """Each changes one tensor, and can be done again."""
    yield model.update(new=f32(3000, start=1))
    yield model.update(a=f32(50, 60).T)
    held = model["a"]
    yield model.pop("a")
    yield model.commit()
    yield model.update({"x/y": held})
    yield model.update(b=model["new"])
    yield model.close()


def run_until_the_fault(package, setup, fault):
    """In a child. Gives the number of steps that returned."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.environ["TM_FAULT"] = fault
            for _ in steps(begin(package, setup)):
                os.write(writer, b".")
        except package.Error:
            os._exit(0)
        except BaseException:
            os._exit(9)
        os._exit(0)
    os.close(writer)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -9), fault
    with open(reader, "rb") as pipe:
        return len(pipe.read())


@pytest.mark.long
@pytest.mark.parametrize("setup", ["new file", "in place", "written once"])
def test_a_fault_at_every_call(setup, faulty, in_memory, monkeypatch):
    monkeypatch.setenv("TM_THRESHOLD", "1000")
    states = [prepare(setup)]
    with monkeypatch.context() as patch:
        patch.setenv("TM_TRACE", "trace")
        list(steps(begin(faulty, setup)))
    calls = len(Path("trace").read_text().splitlines())
    prepare(setup)
    model = begin(faulty, setup)
    states += [states[-1] if model.closed else contents(model) for _ in steps(model)]
    states[-1] = states[-2]
    reached, work = set(), f".{SETUPS[setup][1].rstrip('/')}.tensormount"
    for number, kind in zip(range(1, calls + 1), itertools.cycle(["kill", "ENOSPC", "short", "kill", "EIO"])):
        prepare(setup)
        done = run_until_the_fault(faulty, setup, f"{kind}:{number}")
        reached.add(done)
        model = begin(faulty, setup) if os.path.exists(f"{work}/journal") else None
        found = contents(model) if model is not None else published(setup) or states[0]
        try:
            model is None or model.close()
        except faulty.Incomplete as error:
            # A sync that fails makes a written tensor doubtful, and that is said.
            assert kind != "kill" and all(
                "a write into it failed" in e["reason"] for e in error.report["left_out"]
            )
            continue
        assert found in states[done : done + 2], f"{kind}:{number}"
        assert model is None or published(setup) == found
    assert reached >= set(range(len(states) - 1))


@needs_root
@pytest.mark.heavy
@pytest.mark.parametrize("setup", ["new file", "in place"])
def test_power_cuts(setup, sandbox):
    disk = Disk("ext4")
    for seed in range(8):
        os.makedirs(disk.path / "run", exist_ok=True)
        os.chdir(disk.path / "run")
        life = Life(tensormount, setup, f"{setup} {seed}")
        os.sync()
        life.model["kept"] = f32(1)
        life.now["kept"] = stored(f32(1))
        [life.step() for _ in range(10)]
        life.model.commit()
        states = [dict(life.now)]
        for _ in range(life.rng.randrange(1, 12)):
            life.step()
            states.append(dict(life.now))
        with open(next(Path().glob(".*/journal"))) as journal:
            os.fsync(journal.fileno())
        os.chdir(sandbox)
        disk.cut_power(types.SimpleNamespace(kill=life.__dict__.clear))
        os.chdir(disk.path / "run")
        assert published(setup) == states[0]
        with contextlib.suppress(tensormount.Incomplete):
            begin(tensormount, setup).close()
        result, ever = published(setup), [value for state in states for value in state.values()]
        assert all(value in ever for value in result.values())
        assert all(name in result for name in states[0] if all(name in state for state in states))
        assert all(
            result[name] == value
            for name, value in states[0].items()
            if all(s.get(name) == value for s in states)
        )
        os.chdir(sandbox)
