"""Resuming after a crash, on real mounts."""

import contextlib
import os
import random
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from driver import Driver
from harness import FAULTY, ROOT, SANITIZED, Mount, read_folder, sh, tm
from judges import BF16, all_stored, f32, load, metadata_of, npy, save, values

COMMANDS = {"new": ["m", "-O", "out"], "in place": ["m", "-O", "m"], "continued": ["-O", "m"]}


@pytest.mark.parametrize("commits", [0, 1, 2])
@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_the_same_command_resumes(command, commits):
    save(
        "m",
        {"a": f32(3), "b": f32(3, start=1), "c": f32(3).astype(BF16), "d": f32(4), "e": f32(5)},
        {"k": "v"},
    )
    mount = Mount(*command, "--no-autosave")
    edits = ["mv a.npy t; mv b.npy a.npy; mv t b.npy; mv d.npy d.bak", "mkdir s; mv a.npy s/; rm e.npy"]
    for number, edit in enumerate(edits):
        sh(f"cd mnt; {edit}")
        if number < commits:
            mount.commit(code=3)
    np.save(mount / "c.npy", f32(2))
    sh("cd mnt; mv d.bak d.npy; mkdir empty; chmod 600 b.npy; touch -d @77 c.npy")
    before = read_folder("mnt")
    mount.kill()
    mount = Mount(*command, "--no-autosave")
    assert "resumed" in mount.stderr and read_folder("mnt") == before and (mount / "empty").is_dir()
    assert (mount / "b.npy").stat().st_mode == 0o100600 and (mount / "c.npy").stat().st_mtime == 77
    mount.unmount()
    want = {"s/a": f32(3, start=1), "b": f32(3), "c": f32(2).astype(BF16), "d": f32(4)}
    assert load(command[-1]) == all_stored(want) and metadata_of(command[-1]) == {"k": "v"}
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(
    ("meddling", "arguments", "cause"),
    [
        ("touch -d @5 m", ["m"], "source has changed"),
        ("", [], "another source"),
        ("", ["m", "--tree"], "without --tree"),
        ("echo theirs > out", ["m"], "another program"),
        (
            "echo 'tensormount-work 99 '$(printf 'tensormount-work 99' | md5sum | cut -c-8) > .out.*/journal",
            ["m"],
            "newer",
        ),
    ],
)
def test_a_resume_that_would_be_wrong_is_refused(meddling, arguments, cause):
    save("m", {"a": f32(1)})
    mount = Mount("m", "-O", "out", "--no-autosave")
    np.save(mount / "mine.npy", f32(2))
    mount.kill()
    assert "resumes" in mount.unmount(code=1).stderr
    sh(meddling)
    stderr = tm(*arguments, "-O", "out", "mnt", code=1).stderr
    assert cause in stderr and ".out.tensormount/staged" in stderr
    assert "unpublished work" in tm("pack", "--force", "-O", "out", "m", code=1).stderr
    assert read_folder(".out.tensormount/staged") == {"1-mine.npy": npy(f32(2))}


@pytest.mark.parametrize("output", ["model/edited.safetensors", "model/edited/"])
def test_an_output_inside_the_source_folder_resumes(output):
    save("model/model.safetensors", {"a": f32(1)})
    mount = Mount("model", "-O", output)
    mount.commit()
    np.save(mount / "w.npy", f32(2))
    mount.kill()
    Mount("model", "-O", output).unmount()
    assert set(load(output)) == {"a", "w"}


def test_after_a_power_cut_at_unmount_the_output_stands():
    """The last publish does not sync the staged files, so after a restart they must not be trusted."""
    mount = Mount("-O", "out", "--no-autosave")
    np.save(mount / "w.npy", f32(9))
    with open(mount / "w.npy", "rb"):
        mount.unmount(code=1)
    mount.kill()
    os.truncate(".out.tensormount/staged/1-w.npy", 0)
    Mount("-O", "out").unmount()
    assert load("out") == all_stored({"w": f32(9)})


def test_a_work_folder_of_version_1_resumes():
    """This journal stands for what users have on their disks. Never edit it."""
    save("m", {"a": f32(3), "b": f32(2).astype(BF16), "gone": f32(1)}, {"k": "v"})
    os.utime("m", (1_000_000_000, 1_000_000_000))
    os.makedirs(".out.tensormount/staged")
    shutil.copy(ROOT / "tests/mount/journal-v1.txt", ".out.tensormount/journal")
    np.save(".out.tensormount/staged/1-b.npy", f32(4))
    np.save(".out.tensormount/staged/2-n_w.npy", f32(5))
    Mount("m", "-O", "out").unmount()
    assert load("out") == all_stored({"d/a": f32(3), "b": f32(4).astype(BF16), "n w": f32(5)})


def churn(mount, rng, states):
    """Changes the folder until the daemon dies. The last state is the one under way, if any."""
    while True:
        name = f"t{rng.randrange(6)}.npy"
        if rng.random() < 0.1:
            states.append(states[-1])
            if mount.commit(code=None).returncode:
                return
        elif name in states[-1] and rng.random() < 0.3:
            states.append({other: data for other, data in states[-1].items() if other != name})
            os.unlink(mount / name)
        else:
            data = npy(f32(rng.randrange(100_000), start=len(states)))
            states.append(states[-1] | {name: data})
            (mount / "tmp").write_bytes(data)
            os.rename(mount / "tmp", mount / name)
        del states[:-1]


@pytest.mark.parametrize("output", ["out", "m"])
def test_sigkill_at_random_moments(output):
    rng = random.Random(5)
    save("m", {"t0": f32(100_000)})
    source = Path("m").read_bytes()
    states = [{"t0.npy": npy(f32(100_000))}]
    for _ in range(10 if SANITIZED else 50):
        mount = Mount("m", "-O", output, "--no-autosave")
        (mount / "tmp").unlink(missing_ok=True)
        assert read_folder("mnt") in states
        states = [read_folder("mnt")]
        killer = threading.Timer(rng.uniform(0, 0.06), mount.kill)
        killer.start()
        with contextlib.suppress(OSError):
            churn(mount, rng, states)
        killer.join()
        assert output == "m" or Path("m").read_bytes() == source
        if Path(output).exists():
            for tensor in load(output).values():
                array = np.frombuffer(tensor.data, np.float32)
                assert np.all(np.diff(array) == 1)
    mount = Mount("m", "-O", output)
    (mount / "tmp").unlink(missing_ok=True)
    mount.unmount()
    assert {f"{name}.npy": npy(values(tensor)) for name, tensor in load(output).items()} in states


@pytest.mark.parametrize("output", ["out", "m"])
def test_the_order_of_fsync_and_rename(output):
    save("m", {"a": f32(1)})
    here = os.getcwd()
    mount = Mount(
        "m", "-O", output, "--no-autosave", binary=FAULTY, env=os.environ | {"TM_TRACE": f"{here}/log"}
    )
    np.save(mount / "w.npy", f32(2))
    os.unlink("log")
    mount.commit()
    log = Path("log").read_text().replace(f"{here}/.{output}.tensormount", "WORK").replace(here, ".")
    steps = [line.strip() for line in log.splitlines() if line.startswith(("fsync", "rename"))]
    journal = ["fsync WORK/journal"] if output == "out" else ["fsync WORK/journal.next", "fsync WORK"]
    switch = [] if output == "out" else ["rename WORK/journal.next WORK/journal", "fsync WORK"]
    staged = ["fsync WORK/staged/1-w.npy", "fsync WORK/staged"]
    assert steps == [
        "fsync WORK/output.tmp",
        *staged,
        *journal,
        f"rename WORK/output.tmp ./{output}",
        "fsync .",
        *switch,
    ]
    assert log.rindex("pwrite64 WORK/output.tmp") < log.index("fsync WORK/output.tmp")


def test_the_journal_cut_at_every_byte(in_memory):
    save("m", {"a": f32(1), "b": f32(2)})
    folder = Driver("out", "m")
    journal = Path(".out.tensormount/journal")
    states = {journal.stat().st_size: folder.snapshot()}
    for call, *arguments in [
        ("mkdir", "d"), ("rename", "a.npy", "d/a.npy"), ("save", "n.npy", npy(f32(3))), ("unlink", "b.npy"),
        ("save", "d/a.npy", npy(f32(4))), ("rename", "d", "e"),
    ]:  # fmt: skip
        start = journal.stat().st_size
        getattr(folder, call)(*arguments)
        for line in journal.read_bytes()[start:].splitlines(keepends=True):
            start += len(line)
            states[start] = folder.snapshot()
    folder.kill()
    os.rename(".out.tensormount", "whole")
    for size in range(0, max(states) + 1, 7 if SANITIZED else 1):
        for leftover in (".out.tensormount", "out.left-out"):
            shutil.rmtree(leftover, ignore_errors=True)
        shutil.copytree("whole", ".out.tensormount")
        os.truncate(journal, size)
        if size < min(states):
            with pytest.raises(OSError, match="damaged at the start"):
                Driver("out", "m")
            assert read_folder(".out.tensormount/staged") == read_folder("whole/staged")
            continue
        want = states[max(end for end in states if end <= size)]
        folder = Driver("out", "m")
        assert folder.snapshot() == want
        folder.mkdir("later")
        folder.kill()
        folder = Driver("out", "m")
        assert folder.snapshot() == want | {"later": None}
        folder.stop()
        if size not in states:
            assert npy(f32(3)) in [*want.values(), *read_folder("out.left-out").values()]


def test_a_change_costs_the_same_however_many_came_before(in_memory):
    save("m", {"a": f32(1)})
    folder = Driver("out", "m", TM_TRACE="log")
    costs = []
    for number in range(1000, 4000):
        Path("log").write_text("")
        size = os.path.getsize(".out.tensormount/journal")
        folder.save(f"{number}.npy", npy(f32(1)))
        calls = [line for line in Path("log").read_text().splitlines() if not line.startswith("fallocate")]
        costs.append((len(calls), os.path.getsize(".out.tensormount/journal") - size))
    folder.stop()
    assert len({calls for calls, _ in costs}) == 1 and max(size for _, size in costs) < 200
