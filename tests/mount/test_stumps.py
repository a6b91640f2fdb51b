"""A file that was cut short never replaces a good one, be it a tensor or a companion."""

import contextlib
import errno
import json
import mmap
import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import MIB, Mount, needs_root, read_folder, sh
from judges import f32, load, npy, save

PLACES = pytest.mark.parametrize("place", ["mnt", "mnt/.model"])
OLD = b"the whole tokenizer"


def save_model(folder, name="tokenizer.model", data=OLD):
    tensors = save(f"{folder}/model.safetensors", {"w": f32(MIB // 4)})
    Path(folder, "config.json").write_text("{}")
    Path(folder, name).write_bytes(data)
    return tensors


@contextlib.contextmanager
def full_disk():
    sh("cat /dev/zero > disk/ballast", code=1)
    yield
    os.unlink("disk/ballast")


@pytest.fixture
def small_disk():
    sh("mkdir disk; mount -t tmpfs -o size=8m tmpfs disk")


@needs_root
@PLACES
@pytest.mark.parametrize("how", ["cat big > $f", "cat big >> $f", "cp big $f", "mv big $f"])
def test_a_companion_that_meets_a_full_disk(small_disk, place, how):
    save_model("disk/m")
    mount = Mount("disk/m", "-O", "disk/m/")
    sh("head -c 9M /dev/urandom > big; head -c 4M big > disk/ballast")
    assert "No space" in sh(f"f={place}/tokenizer.model; {how}", code=1).stderr
    os.unlink("disk/ballast")
    assert "No space left on device; the model keeps the earlier file" in mount.unmount(code=3).stderr
    assert Path("disk/m/tokenizer.model").read_bytes() == OLD


@PLACES
@pytest.mark.parametrize("written", [b"", b"half"])
@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL", "unmount", "commit"])
def test_a_companion_that_is_half_written(place, written, ending):
    save_model("m")
    mount = Mount("m", "-O", "m/")
    with contextlib.suppress(OSError), open(f"{place}/tokenizer.model", "wb", buffering=0) as file:
        file.write(written)
        if ending.startswith("SIG"):
            mount.kill(signal.Signals[ending])
        else:
            getattr(mount, ending)(code=1 if ending == "unmount" else 3)
            assert Path("m/tokenizer.model").read_bytes() == OLD
            mount.kill()
    if Path(".m.tensormount").exists():
        assert "tokenizer.model: unfinished" in Mount("m", "-O", "m/").unmount(code=3).stderr
    assert Path("m/tokenizer.model").read_bytes() == OLD
    assert list(read_folder("m.left-out").values()) == ([written] if written else [])


@PLACES
@pytest.mark.parametrize("number", ["1", "NaN"])
def test_a_large_json_file_that_is_cut_short(place, number):
    text = f'{{"n": {number}, "vocab": {json.dumps([f"token{n}" for n in range(400_000)])}}}'.encode()
    save_model("m", "tokenizer.json", b"{}")
    mount = Mount("m", "-O", "m/")
    Path(place, "tokenizer.json").write_bytes(text)
    mount.commit()
    Path(place, "tokenizer.json").write_bytes(text[: 5 * MIB])
    assert "tokenizer.json: invalid JSON" in mount.unmount(code=3).stderr
    assert Path("m/tokenizer.json").read_bytes() == text


@needs_root
def test_a_later_write_does_not_make_up_for_one_that_failed(small_disk):
    old, data = save_model("m"), npy(f32(MIB // 4, start=1))
    mount = Mount("m", "-O", "disk/out", "--no-autosave")
    first, second = (os.open(mount / "w.npy", os.O_WRONLY | os.O_TRUNC) for _ in range(2))
    os.write(first, data[:4096])
    with full_disk(), pytest.raises(OSError, match="No space"):
        os.write(first, data[4096:104_096])
    os.pwrite(second, data[104_096:], 104_096)
    os.close(second)
    with pytest.raises(OSError):
        os.close(first)
    assert "No space left" in mount.unmount(code=3).stderr and load("disk/out") == old


@needs_root
def test_nor_for_the_lost_pages_of_a_mapping(small_disk):
    save_model("m")
    mount = Mount("m", "-O", "disk/out", "--no-autosave")
    with full_disk(), pytest.raises(OSError) as caught, open(mount / "w.npy", "r+b") as file:
        with mmap.mmap(file.fileno(), 0) as pages:
            pages[128:132] = b"lost"
    assert caught.value.errno in (errno.ENOSPC, errno.EIO)
    sh("printf kept | dd of=mnt/w.npy bs=1 seek=9000 conv=notrunc")
    assert "No space left" in mount.unmount(code=3).stderr


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL", "commit"])
def test_a_shell_that_goes_on_writing_has_not_closed_it(ending):
    save_model("m")
    mount = Mount("m", "-O", "m/")
    script = "exec 3> mnt/tokenizer.model; echo half >&3; echo written; read"
    with subprocess.Popen(["bash", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        if ending == "commit":
            assert "still open for writing" in mount.commit(code=3).stderr
        mount.kill(signal.SIGTERM if ending == "SIGTERM" else signal.SIGKILL)
    if Path(".m.tensormount").exists():
        Mount("m", "-O", "m/").unmount(code=3)
    assert Path("m/tokenizer.model").read_bytes() == OLD
