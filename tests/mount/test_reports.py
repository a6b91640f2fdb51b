"""--json for pack, commit and unmount."""

import json
import os
from pathlib import Path

import numpy as np
from harness import Mount, sh, tm
from judges import f32, save

NO_CHANGES = dict.fromkeys(["added", "replaced", "renamed", "removed", "retyped", "companions"], 0) | {
    "metadata": False
}
NOTHING = {"ok": True, "written": False, "summary": "", "warnings": [], "problems": []}


def test_pack_says_the_same_in_both_forms():
    save("m", {"a": f32(3), "b": f32(2), "c": f32(1)}, {"k": "v"})
    name = 'o"ut\x1b'
    arguments = ["pack", "m", "-O", name, "--exclude", "c", "--rename", "a=z", "--force"]
    rehearsed = json.loads(tm(*arguments, "--json", "--dry-run").stdout)
    assert not os.path.exists(name) and not rehearsed["written"]
    printed = tm(*arguments, "--json").stdout
    assert "\x1b" not in printed and json.loads(printed) == NOTHING | {
        "written": True,
        "output": name,
        "tensors": 2,
        "left_out": [],
        "changes": NO_CHANGES | {"renamed": 1, "removed": 1},
        "summary": tm(*arguments).stdout,
    }
    assert rehearsed["files"] == [{"path": name, "bytes": os.path.getsize(name)}]


def test_pack_names_what_it_left_out_and_prints_nothing_if_it_fails():
    os.mkdir("in")
    np.save("in/a.npy", f32(3))
    Path("in/note").write_text("x")
    report = json.loads(tm("pack", "in", "-O", "out", "--json", code=3).stdout)
    assert not report["ok"] and report["problems"] == ["left out in/note: only NAME.npy is a tensor"]
    assert report["left_out"] == [{"path": "in/note", "reason": "only NAME.npy is a tensor"}]
    assert tm("pack", "in", "-O", "out", "--json", code=1).stdout == ""


def test_commit_and_unmount():
    save("m", {"a": f32(3), "b": f32(2)})
    mount = Mount("m", "-O", "out", "--no-autosave")
    sh("""cd mnt; mv a.npy z.npy; cp b.npy c.npy; echo '{"k": 1}' > __metadata__.json""")
    first = json.loads(mount.commit("--json").stdout)
    assert first["changes"] == NO_CHANGES | {"added": 1, "renamed": 1, "metadata": True}
    assert first["written"] and first["ok"] and first["output"] == os.path.abspath("out")
    second = json.loads(mount.commit("--json").stdout)
    assert not second["written"] and second["changes"] == NO_CHANGES and second["tensors"] == 3
    sh("cd mnt; rm b.npy; echo x > note")
    last = json.loads(mount.unmount("--json", code=3).stdout)
    assert last["changes"] == NO_CHANGES | {"removed": 1} and not last["ok"]
    assert [file["path"] for file in last["left_out"]] == ["note"] and "are kept in" in last["problems"][1]


def test_an_unmount_that_publishes_nothing():
    save("m", {"a": f32(3)})
    assert json.loads(Mount("m").unmount("--json").stdout) == NOTHING
    assert json.loads(Mount("m", "-O", "out").unmount("--json", "--discard").stdout) == NOTHING
    dead = Mount("m")
    dead.kill()
    assert json.loads(dead.unmount("--json").stdout) == NOTHING
