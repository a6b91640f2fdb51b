"""What may replace data that existed before the mount, and what may not."""

import errno
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from disks import fsync
from harness import BINARY, Mount, mounts_below, needs_root, read_folder, run, sh, tm, wait_until
from judges import all_stored, f32, load, npy, save

WB = {"w": f32(4), "b": f32(2)}
SETUPS = {
    "file": ["m/model.safetensors", "-O", "m/model.safetensors"],
    "folder": ["m", "-O", "m/"],
    "forced": ["other", "-O", "m/model.safetensors", "--force"],
}
WAYS = pytest.mark.parametrize("way", ["pack", "mount"])
IN_PLACE = pytest.mark.parametrize("setup", ["file", "folder"])


@pytest.fixture(autouse=True)
def before():
    save("m/model.safetensors", WB)
    save("other", WB | {"more": f32(1)})
    Path("m/config.json").write_text("{}")
    Path("new.npy").write_bytes(npy(f32(3)))
    return read_folder("m")


def in_foreground(*command):
    daemon = subprocess.Popen([BINARY, "-f", *command, "mnt"], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: os.path.ismount("mnt"))
    return daemon


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_replaces_nothing_and_a_resume_has_the_changes(before, setup, number):
    daemon = in_foreground(*SETUPS[setup])
    sh("rm mnt/*; cp new.npy mnt/w.npy")
    daemon.send_signal(number)
    assert "not published" in daemon.communicate()[1] and daemon.returncode == 3
    assert before.items() <= read_folder("m").items() and not mounts_below(Path.cwd())
    Mount(*SETUPS[setup]).unmount()
    assert load("m") == all_stored({"w": f32(3)})


@pytest.mark.parametrize("option", ["--exclude=b", "--rename=b=c", "--cast=F16"])
@IN_PLACE
def test_an_option_is_a_change_like_any_other(before, setup, option):
    Mount(*SETUPS[setup], option).kill(signal.SIGTERM)
    assert read_folder("m") == before


@pytest.mark.parametrize("edit", ["true", "cp new.npy mnt/"])
@IN_PLACE
def test_a_signal_publishes_additions(setup, edit):
    daemon = in_foreground(*SETUPS[setup])
    sh(edit)
    daemon.terminate()
    daemon.communicate()
    assert daemon.returncode == 0 and not list(Path().rglob("*.tensormount"))
    assert load("m") == all_stored(WB | ({"new": f32(3)} if "cp" in edit else {}))


def test_an_addition_does_not_cost_what_a_source_holds_besides_its_tensors():
    sh("echo more >> m/model.safetensors; cp m/model.safetensors copy")
    mount = Mount(*SETUPS["file"])
    sh("cp new.npy mnt/; sync mnt")
    mount.kill(signal.SIGTERM)
    run("cmp", "copy", "m/model.safetensors")


@pytest.mark.parametrize(
    ("edit", "published"),
    [
        ("cp new.npy mnt/", True),
        ("echo new > mnt/.model/notes.txt", True),
        ("rm mnt/b.npy", False),
        ("mv mnt/b.npy mnt/c.npy", False),
        ("cp new.npy mnt/w.npy", False),
        ("echo {} > mnt/.model/notes.txt; echo [] > mnt/config.json", False),
        ("rm mnt/.model/config.json", False),
    ],
)
def test_an_fsync_of_the_folder_publishes_only_additions(before, edit, published):
    mount = Mount(*SETUPS["folder"])
    sh(f"{edit}; sync mnt")
    assert any("not published" in line for line in mount.status()["messages"]) != published
    mount.unmount("--discard")
    assert (read_folder("m") != before) == published


def test_a_program_that_is_named_sync_is_not_special():
    mount = Mount("m", "-O", "out", "--no-autosave")
    sh("printf '#!/bin/bash\\n: < mnt\\n' > sync; chmod +x sync; ./sync")
    mount.unmount("--discard")
    assert not os.path.exists("out")


@pytest.mark.parametrize("output", ["out", "m/"])
def test_an_fsync_of_the_folder_fails_if_a_tensor_is_left_out(output):
    Mount("m", "-O", output)
    sh("rm mnt/b.npy; echo draft > mnt/scratch; sync mnt; head -c 130 new.npy > mnt/w.npy")
    with pytest.raises(OSError) as failure:
        fsync("mnt")
    assert failure.value.errno == errno.EIO
    assert "left out w.npy: incomplete" in tm("status", "mnt").stdout.split("log:")[-1]


@pytest.mark.parametrize(
    "ask", ["tensormount commit mnt", "fusermount3 -u mnt", pytest.param("umount -i mnt", marks=needs_root)]
)
@pytest.mark.parametrize("setup", SETUPS)
def test_what_is_asked_for_replaces(setup, ask):
    Mount(*SETUPS[setup])
    sh(f"rm -f mnt/b.npy mnt/more.npy; {ask}; tensormount ls {SETUPS[setup][2]}")
    assert load("m") == all_stored({"w": f32(4)})


def test_a_new_output_follows_a_signal_whatever_changed():
    mount = Mount("m", "-O", "out/")
    mount.commit()
    np.save(mount / "w.npy", f32(9))
    os.unlink(mount / "b.npy")
    mount.kill(signal.SIGTERM)
    assert load("out") == all_stored({"w": f32(9)})


def convert(way, *arguments, code=0):
    if way == "pack":
        return tm("pack", *arguments, code=code)
    return tm(*arguments, "mnt", code=code) if code else Mount(*arguments).unmount()


@WAYS
@pytest.mark.parametrize("name", ["o.gguf", "o.npz", "o.pt", "o.pth", "o.bin", "o.ckpt", "o.npy", "O.PT"])
def test_an_output_may_not_promise_another_format(way, name):
    for options in [], ["--force"], ["--max-shard-size", "1MB"]:
        assert "would be SafeTensors" in convert(way, "m", "-O", name, *options, code=1).stderr
    assert sorted(os.listdir()) == ["m", "new.npy", "other"]
    convert(way, "m", "-O", f"{name}/")
    assert load(name) == all_stored(WB)


@WAYS
@pytest.mark.parametrize("target", ["snapshots/1/", "snapshots/1/model.safetensors", "snapshots/2/", ""])
def test_nothing_is_written_into_a_hugging_face_cache(before, way, target):
    sh("mkdir -p models--a--b/snapshots; mv m models--a--b/snapshots/1")
    if not target:
        sh("cp -r models--a--b/snapshots/{1,2}")
    source = "models--a--b/" + target.replace("2", "1")
    done = convert(way, source, "-O", f"models--a--b/{target}", "--force", "--cast=F16", code=1)
    assert "Hugging Face cache" in done.stderr and read_folder("models--a--b/snapshots/1") == before


@WAYS
@IN_PLACE
def test_include_in_place_needs_force(before, way, setup):
    assert "--force" in convert(way, *SETUPS[setup], "--include=b", code=1).stderr
    assert read_folder("m") == before
    convert(way, *SETUPS[setup], "--include=b", "--force")
    assert load("m") == all_stored({"b": f32(2)})


@IN_PLACE
def test_emptying_the_source_needs_force(before, setup):
    assert "--force" in tm("pack", *SETUPS[setup], "--exclude=*", code=1).stderr
    mount = Mount(*SETUPS[setup])
    sh("rm mnt/*")
    assert "--force" in mount.commit(code=1).stderr and "stays mounted" in mount.unmount(code=1).stderr
    run("fusermount3", "-u", "mnt")
    mount.kill(0)
    assert before.items() <= read_folder("m").items()
    Mount(*SETUPS[setup], "--force").unmount()
    assert load("m") == {}
