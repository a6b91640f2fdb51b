"""What goes into an archive, who can write it, and what is refused."""

import errno
import io
import json
import mmap
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from harness import MIB, Mount, read_folder, sh, tm
from judges import (
    BF16,
    NATIVE,
    every_type,
    f32,
    load,
    metadata_of,
    npy,
    npy_with,
    reference,
    save,
    stored,
    values,
)

WRITERS = {
    "np.save": "python -c \"import numpy as n; n.save('mnt/w.npy', n.load('w.npy'))\"",
    "open_memmap": "python -c \"import numpy as n; a = n.load('w.npy'); "
    "n.lib.format.open_memmap('mnt/w.npy', 'w+', a.dtype, a.shape)[:] = a\"",
    "cp": "cp w.npy mnt/",
    "cp sparse": "cp --sparse=always w.npy mnt/",
    "cp inside": "cp w.npy mnt/x.npy; cp mnt/x.npy mnt/w.npy; rm mnt/x.npy",
    "cp -a": "setfattr -n user.note -v 1 w.npy || true; cp -a w.npy mnt/",
    "mv": "mv w.npy mnt/",
    "tar": "tar c w.npy | tar x -C mnt",
    "rsync": "mkdir from; mv w.npy from; rsync -a from/ mnt/",
    "rsync --inplace": "rsync --inplace w.npy mnt/",
    "cat": "cat w.npy > mnt/w.npy",
    "cat twice": "head -c 50 w.npy > mnt/w.npy; tail -c +51 w.npy >> mnt/w.npy",
    "dd": "dd if=w.npy of=mnt/w.npy",
    "dd backwards": "d='dd if=w.npy of=mnt/w.npy bs=64'; $d skip=1 seek=1; $d count=1 conv=notrunc",
    "sed -i": "sed '1s/<f4/<i4/' w.npy > mnt/w.npy; sed -i '1s/<i4/<f4/' mnt/w.npy",
}


@pytest.mark.parametrize("before", ["nothing", "source", "staged", "published"])
@pytest.mark.parametrize("writer", WRITERS)
def test_every_writer(writer, before):
    array = np.concatenate([f32(40_000), np.zeros(40_000, np.float32)]).reshape(4, -1)
    np.save("w.npy", array)
    save("m", {"w": f32(100_000)} if before == "source" else {})
    mount = Mount("m", "-O", "out")
    if before in ("staged", "published"):
        np.save(mount / "w.npy", f32(100_000))
    if before == "published":
        mount.commit()
    sh(WRITERS[writer])
    assert (mount / "w.npy").read_bytes() == npy(array)
    mount.unmount()
    assert Path("out").read_bytes() == reference({"w": array})


@pytest.mark.parametrize("before", ["source", "staged", "published"])
@pytest.mark.parametrize("writer", ["cp", "mv", "tar", "rsync", "rsync --inplace", "cat", "dd"])
def test_a_truncated_overwrite_leaves_the_old_tensor(writer, before):
    old = f32(5000).astype(BF16) if before == "source" else f32(5000)
    cut = npy(f32(5000, start=7))[:9000]
    Path("w.npy").write_bytes(cut)
    save("m", {"w": old} if before == "source" else {})
    mount = Mount("m", "-O", "out")
    if before != "source":
        np.save(mount / "w.npy", old)
    if before == "published":
        mount.commit()
    sh(WRITERS[writer])
    assert "left out w.npy: incomplete: 9000 of 20128 bytes" in mount.unmount(code=3).stderr
    assert load("out") == {"w": stored(old)}
    assert read_folder("out.left-out") == {"w.npy": cut}


def test_a_mapping_that_outlives_its_descriptor():
    data = npy(f32(MIB))
    mount = Mount("-O", "out", "-s")
    with open(mount / "w.npy", "w+b") as file:
        os.posix_fallocate(file.fileno(), 0, len(data))
        pages = mmap.mmap(file.fileno(), 0)
    pages[:] = data
    sh("sync mnt")
    assert load("out") == {"w": stored(f32(MIB))}
    pages[128:132] = np.float32(-1).tobytes()
    pages.close()
    mount.unmount()
    assert values(load("out")["w"])[0] == -1


def test_every_layout_and_version():
    arrays = {"scalar": f32(), "empty": f32(2, 0), "empty.T": f32(2, 0, 3).T, "tiles": f32(2500, 2100).T}
    for name, tensor in every_type(NATIVE).items():
        array = values(tensor).reshape(3, 1, 4, 5)
        swapped = array.byteswap().view(array.dtype.newbyteorder(">"))
        arrays |= {name: array, f"{name}.T": array.T, f"{name}.big": swapped, f"{name}.both": swapped.T}
    mount = Mount("-O", "out")
    for number, (name, array) in enumerate(arrays.items()):
        data = npy(array, (number % 3 + 1, 0))
        (mount / f"{name}.npy").write_bytes(data)
        assert (mount / f"{name}.npy").read_bytes() == data
    mount.unmount()
    assert Path("out").read_bytes() == reference(arrays)


def header(descr="'<f4'", shape="(6,)", order="False"):
    return f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}}}"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_whatever_header_numpy_accepts():
    spellings = (
        "f4 =f4 |f4 float32 <f ? <u1 d >e B int half >q L complex64 F b1 bool single ulonglong".split()
    )
    headers = [header(repr(spelling)) for spelling in spellings]
    headers += [header(shape=shape) for shape in ("(6L,)", "(2,\n 3, )", "(0x6,)", "((6),)", "(+1_0,)", "()")]
    headers += [
        '{"shape":(2,3),"fortran_order":True,"descr":"<i2"}',
        header() + " # note",
        header("u'<' 'f\\x34'"),
    ]
    mount = Mount("-O", "out")
    arrays = {}
    for number, text in enumerate(headers):
        array = arrays[str(number)] = np.load(io.BytesIO(npy_with(text, b"\1\0\0" * 40)))
        (mount / f"{number}.npy").write_bytes(npy_with(text, (b"\1\0\0" * 40)[: array.nbytes]))
    mount.unmount()
    assert Path("out").read_bytes() == reference(arrays)


UNSTORABLE = {
    "not a .npy": b"hello\n",
    "complex128": npy(np.zeros(2, np.complex128)),
    "strings": npy(np.array(["a"])),
    "objects": npy(np.array([None])),
    "records": npy(np.zeros(2, "f4,i2")),
    "dates": npy(np.zeros(2, "M8[s]")),
    "float8_e3m4": npy(np.zeros(2, [("float8_e3m4", "V1")])),
    "ambiguous": npy_with(header("'<V1'")),
    "not a tuple": npy_with(header(shape="(6)")),
    "not a valid dict": npy_with(header()[:-1] + ", 'extra': 1}"),
    "overflows": npy_with(header(shape=f"({2**40}, {2**40})")),
    "limit of 64 KiB": npy_with(header() + " " * 70_000),
    "limit of 64": npy_with(header(shape=str((1,) * 65))),
    "version 4.0": b"\x93NUMPY\4\0\0\0",
}


@pytest.mark.parametrize("cause", UNSTORABLE)
def test_what_cannot_be_stored_fails_the_write(cause):
    tensors = save("m", {"w": f32(2)})
    mount = Mount("m", "-O", "out")
    fd = os.open(mount / "w.npy", os.O_WRONLY | os.O_TRUNC)
    (mount / "scratch").write_bytes(UNSTORABLE[cause])
    for call in (
        lambda: os.write(fd, UNSTORABLE[cause]),
        lambda: os.write(fd, npy(f32(1))),
        lambda: os.close(fd),
        lambda: os.rename(mount / "scratch", mount / "new.npy"),
    ):
        with pytest.raises(OSError) as caught:
            call()
        assert caught.value.errno == errno.EINVAL
    reasons = {file["path"]: file["reason"] for file in mount.status()["left_out"]}
    assert cause in reasons["w.npy"] and cause in tm("status", "mnt").stdout
    assert cause in mount.unmount(code=3).stderr
    assert load("out") == tensors and read_folder("out.left-out") == {"scratch": UNSTORABLE[cause]}


def test_names_that_no_archive_can_hold():
    mount = Mount("-O", "out", "--tree")
    for name in ("__metadata__.npy", os.fsdecode(b"\xff.npy")):
        with pytest.raises(OSError):
            (mount / name).write_bytes(npy(f32(1)))
    os.mkdir(mount / "a")
    np.save(mount / "a/b.npy", f32(1))
    np.save(mount / "a.b.npy", f32(2))
    stderr = mount.unmount(code=3).stderr
    assert (
        "reserves" in stderr and "not valid UTF-8" in stderr and "a.b.npy: it names the same tensor" in stderr
    )
    assert load("out") == {"a.b": stored(f32(1))} and read_folder("out.left-out") == {"a.b.npy": npy(f32(2))}


def test_left_out_files_never_overwrite_earlier_ones():
    for data in (npy(f32(1)) + b"1", npy(f32(1)) + b"22"):
        mount = Mount("-O", "out")
        os.mkdir(mount / "d")
        (mount / "d/x.npy").write_bytes(data)
        assert "past the payload" in mount.unmount(code=3).stderr
    assert read_folder("out.left-out") == {"d/x.npy": npy(f32(1)) + b"1", "d/x.npy.1": npy(f32(1)) + b"22"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("style", [dict(), dict(indent="\t", ensure_ascii=False)])
def test_metadata_as_editors_save_it(encoding, style):
    mount = Mount("-O", "out")
    text = json.dumps({"имя": "模型 😀\n", "n": 1.5, "b": True, "big": 10**20}, **style) + "\n"
    (mount / "__metadata__.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    mount.unmount()
    assert metadata_of("out") == {"имя": "模型 😀\n", "n": "1.5", "b": "true", "big": str(10**20)}
    assert Path("out").read_bytes()[8:].startswith(b'{"__metadata__":{"b":"true","big":')


INVALID_METADATA = {
    "it is empty": b"",
    "ends early": b"{",
    "expected a JSON object": b"[]",
    "must be a string": b'{"a": {}}',
    "a number or a boolean": b'{"a": null}',
    "invalid UTF-8": b'{"a": "\xe9"}',
    "text follows": b'{"a": "b"} x',
    "trailing comma": b'{"a": "b",\n}',
    "no comments": b"// note\n{}",
    "no NaN": b'{"a": NaN}',
    "the value of 'loss'": b'{"a": 1, "loss": NaN}',
    "Markdown fence": b"```json\n{}\n```",
}


@pytest.mark.parametrize("cause", INVALID_METADATA)
def test_invalid_metadata_leaves_the_old(cause):
    save("m", {}, {"k": "v"})
    mount = Mount("m", "-O", "out")
    os.rename(mount / "__metadata__.json", mount / "backup~")
    (mount / "__metadata__.json").write_bytes(INVALID_METADATA[cause])
    (mount / "backup~").unlink()
    assert cause in mount.unmount(code=3).stderr
    assert metadata_of("out") == {"k": "v"}


@pytest.mark.heavy
@pytest.mark.long
def test_writing_2_gib_takes_little_memory():
    mount = Mount("-O", "out")
    done, peak = threading.Event(), []

    def watch():
        while not done.wait(0.005):
            peak.append(mount.memory("RssAnon"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        array = f32(8192, 8192)
        for number in range(8):
            np.save(mount / f"{number}.npy", array.T if number == 7 else array)
        mount.commit()
    finally:
        done.set()
        watcher.join()
    assert max(peak) < 64 * MIB
    assert np.array_equal(np.memmap("out", np.float32, "r")[-array.size :], array.T.ravel())
