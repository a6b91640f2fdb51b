"""An archive that was written once and is published, while its mount goes on."""

import errno
import os

import numpy as np
import pytest
from appending import TENSORS, finish_without_a_copy, piles, start, write
from harness import MIB, needs_root, sh, tm, wait_until
from judges import all_stored, f32, load, npy

LATER = {
    "another tensor": lambda mount: np.save(mount / "more.npy", f32(50_000)),
    "an edit": lambda mount: np.load(mount / "large.npy", "r+").fill(3),
    "a removal at the end": lambda mount: os.unlink(mount / "large.npy"),
    "a removal before it": lambda mount: os.unlink(mount / "a.npy"),
    "a cut": lambda mount: (os.truncate(mount / "a.npy", 200), np.save(mount / "a.npy", f32(2))),
    "a rename": lambda mount: os.rename(mount / "a.npy", mount / "x.npy"),
}


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("change", LATER)
def test_a_published_file_is_never_written_again(change, crash):
    mount = start()
    write(mount, TENSORS | {"large": f32(3 * MIB)})
    mount.commit()
    assert os.path.samefile("out", piles()[0])
    with open("out", "rb") as published:
        data, time = published.read(), os.stat("out").st_mtime_ns
        if crash:
            mount.kill()
            mount = start()
        LATER[change](mount)
        tensors = {path.stem: np.load(path) for path in mount.path.glob("*.npy")}
        assert "copied" in mount.unmount().stdout
        assert os.pread(published.fileno(), len(data) + 1, 0) == data
        assert os.stat(published.fileno()).st_mtime_ns == time
    assert load("out") == all_stored(tensors)


@pytest.mark.parametrize("crash", [False, True])
def test_shards_that_are_published_get_new_names_and_no_copy(crash):
    command = ["-O", "out", "--max-shard-size=1300000"]
    mount = start(*command)
    write(mount, {name: TENSORS[name] for name in "zaq"})
    mount.commit()
    if crash:
        mount.kill()
        mount = start(*command)
    write(mount, {"b": TENSORS["b"]})
    assert finish_without_a_copy(mount) == all_stored(TENSORS) and len(os.listdir("out")) == 4


def test_an_autosave_in_a_pause_does_not_make_the_rest_cost_double():
    mount = start(autosave=True)
    write(mount)
    wait_until(lambda: os.path.exists("out"))
    assert load("out") == all_stored(TENSORS) and not os.path.samefile("out", piles()[0])
    write(mount, {"more": f32(9)})
    assert finish_without_a_copy(mount) == all_stored(TENSORS | {"more": f32(9)})


@needs_root
def test_an_autosave_leaves_a_tight_disk_to_the_rest():
    sh("mkdir disk; mount -t tmpfs -o size=6m tmpfs disk")
    mount = start("-O", "disk/out", autosave=True)
    write(mount)
    wait_until(lambda: "the changes are synced" in tm("status", mount.path).stdout)
    assert not os.path.exists("disk/out")
    write(mount, {"more": f32(700_000)})
    assert finish_without_a_copy(mount, "disk/out") == all_stored(TENSORS | {"more": f32(700_000)})


def overwrite_and_move_away(times_ns):
    with open("out", "r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"oops")
    os.utime("out", ns=times_ns)
    os.rename("out", "theirs")


@pytest.mark.parametrize("crash", [False, True])
def test_a_change_to_the_published_file_never_passes_for_what_was_written(crash):
    mount = start()
    write(mount)
    mount.commit()
    overwrite_and_move_away((10**9, 10**9))
    if crash:
        mount.kill()
        mount = start()
    else:
        with pytest.raises(OSError) as caught:
            (mount / "b.npy").read_bytes()
        assert caught.value.errno == errno.EIO
        assert "the published output, which has been changed since" in mount.commit(code=1).stderr
    assert (mount / "a.npy").read_bytes() == npy(TENSORS["a"])
    assert "left out b.npy" in mount.unmount(code=3).stderr
    assert load("out") == all_stored({name: TENSORS[name] for name in "zaq"})


@pytest.mark.parametrize("edited", [False, True])
def test_a_change_that_keeps_the_time_of_the_published_file_is_not_copied(edited):
    mount = start()
    write(mount)
    mount.commit()
    before = os.stat("out")
    overwrite_and_move_away((before.st_atime_ns, before.st_mtime_ns))
    if edited:
        sh("printf 1234 | dd of=mnt/b.npy bs=4 seek=32 conv=notrunc", code=1)
    else:
        assert "the published output, which has been changed since" in mount.commit(code=1).stderr
    assert "left out b.npy" in mount.unmount(code=3).stderr
    assert load("out") == all_stored({name: TENSORS[name] for name in "zaq"})


@pytest.mark.parametrize("command", ["rm out", "mv out backup", "ln out backup; rm out"])
def test_an_output_that_is_taken_away_is_published_again_as_a_file_of_its_own(command):
    mount = start()
    write(mount)
    mount.commit()
    sh(command)
    assert ("copied" in mount.unmount().stdout) == ("backup" in command)
    assert load("out") == all_stored(TENSORS) and os.stat("out").st_nlink == 1
