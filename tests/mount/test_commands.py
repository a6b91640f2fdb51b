"""The commands that need no FUSE."""

import json
import os
import pty
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from harness import BINARY, MIB, Mount, read_folder, sh, tm, wait_until
from judges import (
    BF16,
    all_stored,
    entry,
    every_type,
    f32,
    framed,
    load,
    metadata_of,
    npy,
    reference,
    save,
    save_sharded,
    values,
)  # fmt: skip


def as_json(*arguments, code=0):
    return json.loads(tm(*arguments, "--json", code=code).stdout)


def sparse_model(size):
    head = framed({"w": entry("F32", [size // 4], 0, size)})
    Path("m").write_bytes(head)
    os.truncate("m", len(head) + size)


def test_ls():
    save("m", {"l.10": f32(2, 500), "l.2": f32(3).astype(BF16), "x": f32(2**53 + 1, 0)}, {"k": "v"})
    assert as_json("ls", "m", "l.*") == {
        "tensors": [
            dict(name="l.2", dtype="BF16", shape=[3], bytes=6),
            dict(name="l.10", dtype="F32", shape=[2, 500], bytes=4000),
        ],
        "types": {
            "BF16": dict(tensors=1, parameters=3, bytes=6),
            "F32": dict(tensors=1, parameters=1000, bytes=4000),
        },
        "total": dict(tensors=2, parameters=1003, bytes=4006),
        "metadata": {"k": "v"},
    }
    assert as_json("ls", "m", "x")["tensors"][0]["shape"] == [2**53 + 1, 0]
    assert tm("ls", "m").stdout.splitlines()[1].split() == ["l.10", "F32", "[2,", "500]", "4.0", "kB"]
    assert "no tensor matches 'y*'" in tm("ls", "m", "y*", code=1).stderr


def test_stats_and_check_agree_with_numpy():
    tensors = every_type() | {"offset": 1e9 + np.arange(50_000) % 3, "none": f32(0), "bad": f32(3) * np.nan}
    tensors = save("m", tensors | {"f64.w": np.array([np.inf, -np.inf, 1e150, -2])})
    found = {each["name"]: each for each in as_json("ls", "--stats", "m")["tensors"]}
    nonfinite = {each.pop("name"): each for each in as_json("check", "m", code=1)["nonfinite"]}
    for name, tensor in tensors.items():
        array, got = values(tensor), found[name]
        counts = dict(nan=np.isnan(array).sum(), inf=(np.isinf(array) & ~np.isnan(array)).sum())
        assert counts.items() <= got.items() and nonfinite.get(name, dict(nan=0, inf=0)) == counts
        figures = [got[key] for key in ("min", "max", "mean", "std")]
        if tensor.dtype == "C64" or not np.isfinite(array).any():
            assert figures == [None] * 4
        else:
            finite = array[np.isfinite(array)].astype(np.float64)
            assert figures == pytest.approx(
                [finite.min(), finite.max(), finite.mean(), finite.std()], rel=1e-9
            )


def test_check():
    save("m", {"a": f32(9)})
    assert as_json("check", "m") == dict(ok=True, tensors=1, problems=[], nonfinite=[])
    os.truncate("m", 80)
    result = as_json("check", "m", code=1)
    assert not result["ok"] and "truncated" in result["problems"][0]


def test_diff():
    edited = f32(20_000)
    edited[[3, 19_999]] += [0.5, -2]
    big = np.array([2**63 + 1], np.uint64)
    same = {"same": f32(2) * np.nan}
    save("a", same | dict(gone=f32(1), v=f32(20_000), t=f32(3), s=f32(2, 3), big=big), {"k": "1", "x": "y"})
    save("b", same | dict(new=f32(1), v=edited, t=f32(3).astype(BF16), s=f32(3, 2), big=big + 1), {"k": "2"})
    result = as_json("diff", "a", "b", code=1)
    changed = {each.pop("name"): each for each in result.pop("changed")}
    metadata = [dict(key="k", value=["1", "2"]), dict(key="x", value=["y", None])]
    assert result == dict(
        added=["new"],
        removed=["gone"],
        renamed=[{"from": "gone", "to": "new"}],
        metadata=metadata,
        same=False,
    )
    assert changed.pop("s") == dict(dtype=["F32", "F32"], shape=[[2, 3], [3, 2]])
    figures = {
        name: (each["dtype"][1], each["differing"], each["max_difference"]) for name, each in changed.items()
    }
    assert figures == dict(big=("U64", 1, 1), t=("BF16", 0, None), v=("F32", 2, 2))
    assert "v: 2 of 20000 values differ, by at most 2\n" in tm("diff", "a", "b", code=1).stdout
    assert tm("diff", "a", "a").stdout == "" and as_json("diff", "b", "b")["same"]
    tm("diff", "a", "missing", code=2)


@pytest.mark.parametrize("options", [[], ["--raw", "--tree", "--align=256"]])
def test_cat_and_extract_give_what_the_mount_shows(options):
    save("m", every_type() | {"../up": f32(1), "/abs": f32(2), "": f32(3)}, {"k": "v"})
    shown = read_folder(Mount("m", *options).path)
    tm("extract", "m", "new/d", *options)
    assert read_folder("new/d") == shown and sorted(os.listdir()) == ["m", "mnt", "new"]
    for path, data in shown.items():
        assert tm("cat", "m", path, *options, text=False, errors=None).stdout == data
    assert tm("cat", "m", "/abs", text=False, errors=None).stdout == npy(f32(2))
    assert "no tensor" in tm("cat", "m", "nothing", code=1).stderr


def test_extract_overwrites_only_with_force_and_follows_no_link():
    save("m", {"a": f32(1), "b": f32(2), "sub/c": f32(3)})
    sh("mkdir d outside; echo theirs > outside/b; ln -s ../outside/b d/b.npy; ln -s ../outside d/sub")
    assert "--force" in tm("extract", "m", "d", code=1).stderr and not Path("d/a.npy").exists()
    assert "link" in tm("extract", "--force", "m", "d", code=1).stderr
    tm("extract", "--force", "m", "d", "[ab]")
    assert read_folder("outside") == {"b": b"theirs\n"} and Path("d/b.npy").read_bytes() == npy(f32(2))


def test_pack_merges_reshards_casts_and_repairs():
    tensors = save_sharded("model", [{"a": f32(100)}, {"b": f32(100)}], {"k": "old"})
    sh("""mkdir -p arrays/sub; echo '{"k": "new"}' > arrays/__metadata__.json""")
    np.save("arrays/sub/c.npy", f32(3, 2).T)
    np.save("d.npy", np.arange(3, dtype=">i2"))
    tensors |= all_stored({"sub/c": f32(3, 2).T, "d": np.arange(3, dtype="i2")})
    tm("pack", "-O", "out", "model", "arrays", "d.npy")
    assert Path("out").read_bytes() == reference(tensors, {"k": "new"})

    tm("pack", "-O", "shards", "--max-shard-size=200", "--cast=BF16", "out")
    assert load("shards")["a"].dtype == "BF16" and len(os.listdir("shards")) == 4
    sh("echo junk >> out; tensormount pack -O out out")
    assert load("out") == tensors and metadata_of("out") == {"k": "new"}

    Path("arrays/notes.txt").touch()
    assert "notes.txt" in tm("pack", "-O", "partial", "arrays", code=3).stderr
    assert "--force" in tm("pack", "-O", "out", "d.npy", code=1).stderr
    assert "'d' is in both" in tm("pack", "-O", "x", "out", "d.npy", code=1).stderr
    os.truncate("d.npy", 130)
    assert "d.npy: incomplete" in tm("pack", "-O", "x", "d.npy", code=1).stderr
    assert not Path("x").exists() and not list(Path().glob(".*"))


@pytest.mark.parametrize("command", ["pack -O d/out m", "pack -O d/out/ m", "extract m d"])
def test_ctrl_c_leaves_no_partial_file(command):
    sparse_model(8 << 30)
    os.mkdir("d")
    process = subprocess.Popen(
        [BINARY, *command.split()], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_until(lambda: sh("find d -type f -size +1M", code=None).stdout)
    process.send_signal(signal.SIGINT)
    assert process.wait() == -signal.SIGINT and os.listdir("d") == []


def test_in_a_pipe():
    sparse_model(64 * MIB)
    done = sh("tensormount cat m w | head -c 6 | tail -c 5", code=128 + signal.SIGPIPE)
    assert (done.stdout, done.stderr) == ("NUMPY", "")
    for command in ("cat m w", "ls m"):
        assert "No space left" in sh(f"tensormount {command} > /dev/full", code=1).stderr


def test_progress_shows_on_a_terminal():
    sparse_model(8 * MIB)
    ours, theirs = pty.openpty()
    with subprocess.Popen([BINARY, "cat", "m", "w"], stdout=subprocess.PIPE, stderr=theirs) as process:
        process.stdout.read(1)
        time.sleep(0.5)
        process.stdout.read()
    assert b"% " in os.read(ours, 4096)
    assert subprocess.run([BINARY, "cat", "m", "w"], stdout=theirs, stderr=subprocess.DEVNULL).returncode == 1
    os.close(ours)
    os.close(theirs)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "command", ["ls --stats m", "check m", "diff m m", "extract m d", "pack --cast BF16 -O o m"]
)
def test_memory_is_constant(command):
    sparse_model(256 * MIB)
    tm(*command.split(), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (48 * MIB, 48 * MIB)))


def test_names_never_drive_the_terminal():
    name = "a\x1b[2J\x9b\x7f\0\n\u202e"
    save("m", {name: f32(1) * np.nan}, {name: name})
    save("e", {})
    outputs = [
        tm(*c.split(), *form, code=None).stdout
        for c in ("ls m", "check m", "diff e m")
        for form in ([], ["--json"])
    ]
    mount = Mount("m", "-O", "out", "--no-autosave")
    os.rename(next(mount.path.glob("*.npy")), mount / "\x1b[0m")
    outputs += [tm("status", "mnt").stdout, tm("status", "--json", "mnt").stdout]
    done = mount.unmount(code=3)
    for output in [*outputs, done.stdout, done.stderr]:
        assert "1b" in output and not set(output) & set("\x1b\x9b\x7f\0\u202e")
    assert json.loads(outputs[1])["tensors"][0]["name"] == name
