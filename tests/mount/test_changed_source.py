"""Sources that change while they keep their size and modification time, and sources that only seem to."""

import os
from pathlib import Path

import numpy as np
import pytest
from harness import MIB, Mount, run, sh, tm
from judges import all_stored, f32, load, save

REWRITE = "touch -r m time; dd if=other of=m conv=notrunc; touch -r time m"
EXCHANGE = "touch -r m other; mv other m"
HARMLESS = ["chmod 400 m", "ln m link", "cp -p m copy; mv copy m"]


def twins(size):
    save("other", {"a": f32(size, start=1)})
    return save("m", {"a": f32(size)})


@pytest.mark.parametrize("size", [9, 4 * MIB])
@pytest.mark.parametrize("output", [[], ["-O", "out"]])
def test_a_rewrite_under_the_mount_gives_eio(output, size):
    twins(size)
    mount = Mount("m", *output)
    sh(REWRITE)
    assert "Input/output error" in run("cat", mount / "a.npy", code=1).stderr
    assert not output or (
        "truncated or rewritten" in mount.commit(code=1).stderr and not Path("out").exists()
    )


@pytest.mark.parametrize("change", [REWRITE, EXCHANGE])
@pytest.mark.parametrize("output", ["out", "m"])
def test_a_resume_notices(change, output):
    twins(4 * MIB)
    mount = Mount("m", "-O", output, "--no-autosave")
    np.save(mount / "w.npy", f32(2))
    mount.kill()
    sh(change)
    assert "the source has changed" in tm("m", "-O", output, "mnt", code=1).stderr


def test_a_resume_notices_that_shards_have_changed_places():
    for number in (1, 2):
        save(f"d/m-{number}-of-2.safetensors", {f"t{number}": f32(9, start=number)})
    mount = Mount("d", "-O", "out")
    os.unlink(mount / "t1.npy")
    mount.kill()
    sh("cd d; mv m-1-* x; mv m-2-* m-1-of-2.safetensors; mv x m-2-of-2.safetensors")
    assert "the source has changed" in tm("d", "-O", "out", "mnt", code=1).stderr


@pytest.mark.parametrize("change", HARMLESS)
@pytest.mark.parametrize("output", ["out", "m"])
@pytest.mark.parametrize("crash", [False, True])
def test_what_leaves_the_content_strands_no_work(change, output, crash):
    tensors = twins(4 * MIB)
    mount = Mount("m", "-O", output, "--no-autosave")
    np.save(mount / "w.npy", f32(2))
    sh(change)
    if crash:
        mount.kill()
        mount = Mount("m", "-O", output)
    mount.unmount()
    assert load(output) == tensors | all_stored({"w": f32(2)})


def test_an_exchanged_source_is_not_overwritten_in_place():
    twins(9)
    theirs = load("other")
    mount = Mount("m", "-O", "m", "--no-autosave")
    np.save(mount / "w.npy", f32(2))
    sh(EXCHANGE)
    assert "another program" in mount.unmount(code=1).stderr and load("m") == theirs


def test_a_resume_notices_a_change_to_an_sft_file():
    save("d/model.sft", {"a": f32(2), "b": f32(1)})
    mount = Mount("d", "-O", "d/")
    os.unlink(mount / "a.npy")
    mount.kill()
    save("d/model.sft", {"a": f32(3), "b": f32(1)})
    assert "the source has changed" in tm("d", "-O", "d/", "mnt", code=1).stderr
