"""Read-only mounts of one file."""

import errno
import json
import mmap
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import MIB, Mount, read_folder, run, sh, tm
from judges import BF16, NATIVE, entry, every_type, f32, framed, load, npy, reference, save, values

ODD_NAMES = [
    "", "a b:0", "層.вес", "../a", "/abs", "a//b", "dir/", ".", "..", ".hidden", "\0", "a\nb\x1b[2J",
    "%", "%2E", "50%", "x.npy/y", "x", "x/z", "__metadata__.json/q", "n" * 300, "n" * 301,
    "é" * 200 + "/w", "d/" * 3000, "a.b", "a.b.c", "a..b", "." * 100,
]  # fmt: skip


def test_files_are_byte_for_byte_what_numpy_saves():
    arrays = {name: values(tensor) for name, tensor in every_type(NATIVE).items()}
    arrays |= {"scalar": f32(), "empty": f32(0, 3), "wide": f32(10**12, 0)}
    arrays |= {f"rank{rank}": f32(*[1] * rank) for rank in range(1, 65)}
    save("m", arrays)
    assert read_folder(Mount("m").path) == {f"{name}.npy": npy(array) for name, array in arrays.items()}


@pytest.mark.parametrize("mode", [None, "r", "c"])
@pytest.mark.parametrize("threads", [[], ["-s"]])
def test_numpy_loads_in_every_mode(mode, threads):
    arrays = {"small": f32(3, 5), "large": f32(5, MIB), "wide": f32(5, MIB).astype(BF16)}
    save("m", arrays)
    mount = Mount("m", *threads)
    for name, array in arrays.items():
        assert np.array_equal(np.load(mount / f"{name}.npy", mmap_mode=mode), array.astype(np.float32))


def test_listing_and_attributes():
    names = [f"layers.{number}.w" for number in range(1200)]
    save("m", {name: f32(2).astype(BF16) for name in names})
    os.utime("m", ns=(5, 1_234_567_890_123_456_789))
    mount = Mount("m")
    assert mount.names() == [f"{name}.npy" for name in names]
    file = mount / "layers.2.w.npy"
    info = file.stat()
    assert (info.st_mode, info.st_mtime_ns, info.st_uid) == (0o100644, 1_234_567_890_123_456_789, os.getuid())
    attributes = {
        key.removeprefix("user.tensor."): os.getxattr(file, key).decode() for key in os.listxattr(file)
    }
    offset = int(attributes.pop("offset"))
    assert attributes == dict(name="layers.2.w", dtype="BF16", shape="[2]", source=os.path.abspath("m"))
    assert Path("m").read_bytes()[offset : offset + 4] == f32(2).astype(BF16).tobytes()
    assert f"{mount.path} fuse.tensormount ro," in Path("/proc/mounts").read_text()
    mount.unmount()
    assert (Mount("m") / "layers.2.w.npy").stat().st_ino == info.st_ino


def test_ordinary_tools_read_it():
    save("m", every_type() | {"sub/t": f32(1000)}, {"k": "v"})
    Mount("m")
    sh("""
        cp -r mnt copy; rsync -a mnt/ synced; mkdir untarred; tar c -C mnt . | tar x -C untarred
        diff -r mnt copy; diff -r mnt synced; diff -r mnt untarred
        [ "$(du -s mnt | cut -f1)" -gt 4 ]; df mnt; [ "$(stat -c %a copy/f32.w.npy)" = 644 ]
    """)
    assert json.loads(Path("copy/__metadata__.json").read_text()) == {"k": "v"}


def test_every_change_is_refused():
    save("m", {"a": f32(2)})
    mount = Mount("m")
    for change in ((mount / "a.npy").unlink, (mount / "b").touch, lambda: open(mount / "a.npy", "r+b")):
        with pytest.raises(OSError) as caught:
            change()
        assert caught.value.errno == errno.EROFS
    assert "read-only" in mount.commit(code=1).stderr


@pytest.mark.parametrize("tree", [[], ["--tree"]])
def test_every_legal_name_has_one_path_and_survives(tree):
    tensors = save("m", {name: f32(1, start=number) for number, name in enumerate(ODD_NAMES)}, {"\0": "\0"})
    mount = Mount("m", "-O", "out", *tree)
    files = list(mount.path.rglob("*.npy"))
    assert not any(ord(c) < 32 or part[0] == "." for f in files for part in f.parts for c in part)
    shown = {os.getxattr(f, "user.tensor.name").decode(): np.load(f).tobytes() for f in files}
    assert len(files) == len(ODD_NAMES) and shown == {name: t.data for name, t in tensors.items()}
    assert (mount / "a b:0.npy").exists()
    for file in files[::2]:
        file.write_bytes(file.read_bytes())
    mount.unmount()
    assert Path("out").read_bytes() == reference(tensors, {"\0": "\0"})


@pytest.mark.parametrize("align", [64, 4096, 8192, 65536])
def test_align(align):
    tensors = save("m", {"a": f32(5000), "b": f32(7).astype(BF16)})
    mount = Mount("m", "-o", f"align={align}")
    assert ("max_header_size" in mount.stderr) == (align > 8192)
    array = np.load(mount / "a.npy", mmap_mode="r", max_header_size=max(align, 10000))
    assert array.offset % align == 0 and np.array_equal(array, f32(5000))
    del array
    tm("pack", "-O", "out", "mnt")
    assert load("out") == tensors


READER = """
import os, random, sys
rng = random.Random(int(sys.argv[1]))
for name in sorted(os.listdir("expected")):
    want, fd = open(f"expected/{name}", "rb").read(), os.open(f"mnt/{name}", os.O_RDONLY | int(sys.argv[2]))
    for _ in range(300):
        offset = rng.choice([rng.randrange(140), rng.randrange(len(want) + 9), len(want) - rng.randrange(9)])
        size = rng.choice([rng.randrange(1, 20), rng.randrange(1, 300_000)])
        assert os.pread(fd, size, offset) == want[offset : offset + size], (name, offset, size)
"""


def test_random_reads_from_eight_processes():
    rng = np.random.default_rng(2)
    numbers = rng.integers(0, 0x70, 600_000, np.uint8).tobytes()
    small = every_type(["F32", "BF16", "F8_E4M3", "F4"])
    tensors = {
        n: t._replace(shape=(len(numbers) * 60 // len(t.data),), data=numbers) for n, t in small.items()
    }
    save("m", tensors)
    mount = Mount("m")
    os.mkdir("expected")
    for name, tensor in tensors.items():
        with open(mount / f"{name}.npy", "rb") as file:
            Path(f"expected/{name}.npy").write_bytes(file.read(128) + values(tensor).tobytes())
        assert np.array_equal(np.load(f"expected/{name}.npy"), values(tensor))
    Path("reader.py").write_text(READER)
    # With O_DIRECT the daemon gets the very offsets, not whole pages.
    readers = [f"{sys.executable} reader.py {seed} {seed % 2 * os.O_DIRECT} &" for seed in range(8)]
    sh(" ".join(reader + " pids+=($!);" for reader in readers) + 'for p in "${pids[@]}"; do wait $p; done')


@pytest.mark.parametrize("dtype", ["F32", "BF16"])
def test_a_tensor_over_4_gib_at_an_offset_over_4_gib(dtype):
    size, width = 5 << 30, 4 if dtype == "F32" else 2
    head = framed({"pad": entry("U8", [size], 0, size), "big": entry(dtype, [size // width], size, 2 * size)})
    places = [0, 2**30, 2**32 // width + 1, size // width - 1]
    with open("m", "wb") as file:
        file.write(head)
        for number, place in enumerate(places, 1):
            file.seek(len(head) + size + place * width)
            file.write(np.float32(number).tobytes()[-width:])
    array = np.load(Mount("m") / "big.npy", mmap_mode="r")
    assert array.shape == (size // width,) and array[1] == 0
    assert [array[place] for place in places] == [1, 2, 3, 4]


def test_a_source_replaced_by_rename_keeps_serving():
    tensors = save("m", {"a": f32(MIB)})
    mount = Mount("m", "-O", "out")
    save("other", {"b": f32(3)})
    os.rename("other", "m")
    assert np.array_equal(np.load(mount / "a.npy"), f32(MIB))
    mount.unmount()
    assert load("out") == tensors


@pytest.mark.parametrize("dtype", [np.float32, BF16])
@pytest.mark.parametrize(
    "damage", ["truncate -s 5000 m", "dd if=/dev/urandom of=m seek=9 count=1 conv=notrunc"]
)
def test_a_source_changed_under_the_mount_gives_eio(dtype, damage):
    save("m", {"a": f32(8, MIB).astype(dtype)})
    os.utime("m", (1, 1))
    mount = Mount("m", "-O", "out")
    with open(mount / "a.npy", "rb", buffering=0) as file:
        sh(damage)
        for offset in (0, 4096, 9 * MIB):
            with pytest.raises(OSError) as caught:
                os.preadv(file.fileno(), [mmap.mmap(-1, MIB)], offset)
            assert caught.value.errno == errno.EIO
    assert "Input/output error" in run("cat", mount / "a.npy", code=1).stderr
    assert "truncated or rewritten" in mount.unmount(code=1).stderr
    assert not Path("out").exists() and "truncated or rewritten" in str(mount.status()["messages"])
