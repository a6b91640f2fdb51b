"""Damage in the members of a zip archive, which only their checksums show."""

import os
import struct
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
import pytest
from disks import Disk
from forge import tensor, torch_zip, zipped
from harness import MIB, Mount, needs_root, run, tm
from judges import f32, load, npy, stored

COUNT = 3 * MIB
NOISE = np.random.default_rng(0).random(COUNT, "f4")
GOOD = {"good": tensor("1", 4)}
SOURCES = {
    "npz": lambda method: zipped({"w.npy": npy(NOISE), "good.npy": npy(f32(4))}, method),
    "small": lambda method: zipped({"w.npy": npy(NOISE[:2000]), "good.npy": npy(f32(4))}, method),
    "integers": lambda method: zipped({"w.npy": npy(NOISE.view("i4")), "good.npy": npy(f32(4))}, method),
    "fortran": lambda method: zipped({"w.npy": npy(NOISE.reshape(3, -1).T), "good.npy": npy(f32(4))}, method),
    "torch": lambda method: torch(tensor("0", COUNT), method),
    "early view": lambda method: torch(tensor("0", COUNT, 0, (COUNT // 4,)), method),
    "late view": lambda method: torch(tensor("0", COUNT, COUNT // 2, (COUNT // 4,)), method),
    "strided": lambda method: torch(tensor("0", COUNT, 0, (100,), (5000,)), method),
}


def torch(view, method):
    return torch_zip({"w": view} | GOOD, {"0": NOISE.tobytes(), "1": f32(4).tobytes()}, method)


def write_damaged(data, path="m"):
    """Flips a bit early in the largest member. Deflated, it still inflates, and to the same size."""
    Path(path).write_bytes(data)
    member = max(ZipFile(path).infolist(), key=lambda info: info.file_size)
    for at in range(member.header_offset + 3000, member.header_offset + 3100):
        Path(path).write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        with ZipFile(path).open(member.filename) as file:
            file._expected_crc = None
            if len(file.read()) == member.file_size:
                return member
    raise AssertionError("no such bit")


@pytest.mark.parametrize("method", [ZIP_STORED, ZIP_DEFLATED], ids=["stored", "deflated"])
@pytest.mark.parametrize("source", SOURCES)
def test_whatever_reads_a_tensor_whole_fails(source, method):
    write_damaged(SOURCES[source](method))
    assert "'w'" in tm("check", "m", code=1).stdout
    assert "fails its checksum" in tm("cat", "m", "w", code=1).stderr
    tm("extract", "m", "d", code=1)
    for options in [], ["--cast=BF16"], ["--threads=1"]:
        assert "'w'" in tm("pack", "m", "-O", "out", *options, code=1).stderr
    assert not os.path.exists("out") and not os.path.exists("d/w.npy")
    for path in "w.npy", ".model/model.safetensors":
        mount = Mount("m", "-O", "out", "--no-autosave")
        for _ in range(2):
            assert "Input/output error" in run("cat", mount / path, code=1).stderr
        assert (mount / "good.npy").read_bytes() == npy(f32(4))
        assert "fails its checksum" in mount.unmount(code=1).stderr
        mount.unmount("--discard")
    tm("pack", "m", "-O", "out", "--exclude=w")


@pytest.mark.parametrize("source", ["npz", "torch"])
def test_no_byte_of_a_damaged_deflated_member_is_served(source):
    write_damaged(SOURCES[source](ZIP_DEFLATED))
    mount = Mount("m")
    for offset in 128, 4 * MIB, 128:
        with open(mount / "w.npy", "rb", buffering=0) as file, pytest.raises(OSError):
            os.pread(file.fileno(), 4096, offset)


def test_a_look_at_a_stored_tensor_does_not_read_it_all():
    Path("m").write_bytes(SOURCES["torch"](ZIP_STORED))
    mount = Mount("m")
    with open(mount / "w.npy", "rb", buffering=0) as file:
        assert os.pread(file.fileno(), 4, 128 + 4 * (COUNT - 1)) == NOISE[-1].tobytes()
    assert int(Path(f"/proc/{mount.pid}/io").read_text().split()[1]) < MIB


@pytest.mark.parametrize("method", [ZIP_STORED, ZIP_DEFLATED], ids=["stored", "deflated"])
def test_a_checksum_of_0_is_none(method):
    data = SOURCES["torch"](method)
    Path("m").write_bytes(data)
    crc = struct.pack("<I", ZipFile("m").getinfo("m/data/0").CRC)
    Path("m").write_bytes(data.replace(crc, bytes(4)))
    tm("pack", "m", "-O", "out")
    assert load("out")["w"] == stored(NOISE)


@needs_root
def test_blocks_that_are_cloned_are_checked_too():
    Disk("xfs")
    # With a name of this length, the payload is aligned.
    data = zipped({"ww.npy": npy(NOISE)})
    Path("disk/m").write_bytes(data)
    options = ["disk/m", "-O", "disk/out", "--force", "--reflink"]
    assert "cloned 12." in tm("pack", *options).stdout
    write_damaged(data, "disk/m")
    assert "fails its checksum" in tm("pack", *options, code=1).stderr
