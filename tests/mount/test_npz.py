""".npz sources, judged by NumPy."""

import os
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from forge import zipped
from harness import MIB, Mount, read_folder, tm
from judges import NATIVE, all_stored, f32, load, npy, random_tensor, values


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("seed", range(4))
def test_random_arrays(save, seed):
    rng, bits = random.Random(seed), np.random.default_rng(seed)
    arrays = {}
    for number, dtype in enumerate(NATIVE):
        shape = [rng.choice([0, 1, 2, 7, 33, 70]) for _ in range(rng.randrange(4))]
        array = values(random_tensor(bits, dtype, shape))
        arrays[rng.choice(["a", "d/é ", "d/e/"]) + str(number)] = rng.choice(
            [array, array.T, array.astype(array.dtype.newbyteorder(">"))]
        )
    with open("no suffix", "wb") as file:
        save(file, **arrays)
    want = all_stored(dict(np.load("no suffix")))
    mount = Mount("no suffix", "-O", "out")
    assert read_folder("mnt") == {f"{name}.npy": npy(values(tensor)) for name, tensor in want.items()}
    assert load("mnt/.model") == want
    mount.unmount()
    assert load("out") == want
    tm("diff", "no suffix", "out")


def bytes_read(mount):
    return int(Path(f"/proc/{mount.pid}/io").read_text().split()[1])


@pytest.mark.threads
def test_a_deflated_member_is_checked_once_then_read_in_order_and_a_seek_starts_nearby():
    array = np.random.default_rng(0).integers(0, 16, 24 * MIB, np.uint8)
    np.savez_compressed("m.npz", a=array, b=array[::-1].copy())
    size, mount = os.path.getsize("m.npz") // 2, Mount("m.npz")
    before = bytes_read(mount)
    assert np.array_equal(np.load(mount / "a.npy"), array)
    assert bytes_read(mount) - before < 3.5 * size
    mapped = np.load(mount / "b.npy", mmap_mode="r")
    assert mapped[-1] == array[0]
    before = bytes_read(mount)
    places = [n * MIB + 4321 for n in (21, 18, 15)]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda at: mapped[at], places)) == [array[-1 - at] for at in places]
    assert bytes_read(mount) - before < size / 2


def test_a_deflated_member_in_fortran_order_is_inflated_once():
    array = f32(1500, 2000).T
    np.savez_compressed("m.npz", a=array)
    os.mkdir("tmp")
    mount = Mount("m.npz", env=os.environ | {"TMPDIR": os.path.abspath("tmp")})
    assert np.array_equal(np.load(mount / "a.npy"), array) and not os.listdir("tmp")
    assert bytes_read(mount) < 15 * array.nbytes
    failed = tm("cat", "m.npz", "a", env=os.environ | {"TMPDIR": "/nowhere"}, code=1)
    assert "TMPDIR" in failed.stderr


def test_many_fortran_members_in_turn_are_not_inflated_over_and_over():
    arrays = {f"a{n}": f32(1000, 1000, start=n).T for n in range(12)}
    np.savez_compressed("m.npz", **arrays)
    mount = Mount("m.npz")
    files = {name: os.open(mount / f"{name}.npy", os.O_RDONLY) for name in arrays}
    for offset in range(128, 4_000_000, 200_000):
        for name, fd in files.items():
            assert os.pread(fd, 200_000, offset) == arrays[name].tobytes()[offset - 128 :][:200_000]
    written = int(Path(f"/proc/{mount.pid}/io").read_text().split("wchar:")[1].split()[0])
    assert written < 5 * 12 * 4_000_000


def test_a_flipped_bit_in_a_deflated_member_fails_the_read():
    np.savez_compressed("m.npz", a=np.random.default_rng(0).integers(0, 256, 90_000, np.uint8))
    data = bytearray(Path("m.npz").read_bytes())
    data[50_000] ^= 1
    Path("m.npz").write_bytes(data)
    assert "is damaged" in tm("pack", "m.npz", "-O", "out", code=1).stderr
    assert os.listdir() == ["m.npz"]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_members_count_as_they_do_for_numpy():
    Path("m").write_bytes(
        zipped(
            {"a.npy": npy(f32(1)), "bare": npy(f32(2)), "notes.txt": "x", "__MACOSX/._a.npy": "x", "d/": ""}
        )
    )
    with zipfile.ZipFile("m", "a") as archive:
        archive.writestr("a.npy", npy(f32(3)))
        archive.comment = b"a comment"
    assert "ignored: notes.txt\n" in tm("pack", "m", "-O", "out").stderr
    assert load("out") == all_stored({name: np.load("m")[name] for name in ("a", "bare")})
    np.savez("none.npz")
    assert "0 tensors" in tm("check", "none.npz").stdout


def test_objects_are_refused_by_name():
    np.savez("m.npz", good=f32(2), bad=np.array([{}]))
    assert "tensor 'bad'" in tm("ls", "m.npz", code=1).stderr
    assert "'bad' is left out" in tm("pack", "m.npz", "-O", "out", "--salvage").stderr
    assert load("out") == all_stored({"good": f32(2)})
