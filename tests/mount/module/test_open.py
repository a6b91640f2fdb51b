"""tensormount.open, against NumPy and a mount."""

import gc
import os
import random
import tracemalloc
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED

import forge
import numpy as np
import pytest
import tensormount
from harness import MIB, Mount, bytes_read, tm
from judges import BF16, Stored, entry, every_type, f32, framed, laid_out, npy, save, save_sharded, values
from test_checksums import SOURCES, write_damaged


def same(got, want):
    return (type(got), got.dtype, got.shape, got.tobytes()) == (
        type(want),
        want.dtype,
        want.shape,
        want.tobytes(),
    )


def mapped_files():
    return Path("/proc/self/maps").read_text().count(os.getcwd())


@pytest.mark.filterwarnings("ignore::tensormount.Notice")
@pytest.mark.parametrize("raw", [False, True])
def test_every_type_is_as_a_mount_shows_it(raw):
    odd = {
        "f6": Stored("F6_E2M3", (2, 4), bytes(range(6))),
        "flat": Stored("F4", (2, 3), b"abc"),
        "unknown": Stored("Q4", (2, 3), b"abcd"),
        "scalar": Stored("BF16", (), b"\x80\x3f"),
        "empty": Stored("F32", (0, 3), b""),
    }
    tensors = every_type() | odd
    Path("m").write_bytes(laid_out(tensors))
    mount = Mount("m", *["--raw"] * raw)
    with tensormount.open("m", raw=raw) as model:
        assert [f"{name}.npy" for name in model] == mount.names()
        for name, tensor in model.items():
            shown = np.load(mount / f"{name}.npy")
            assert same(np.asarray(tensor), shown) and same(tensor[...], shown)
            assert (tensor.shape, tensor.dtype, tensor.stored) == (
                shown.shape,
                shown.dtype,
                tensors[name].dtype,
            )
            assert (tensor.ndim, tensor.size, tensor.nbytes) == (shown.ndim, shown.size, shown.nbytes)
            assert shown.ndim < 2 or same(tensor[1:, ::-2], shown[1:, ::-2])


def test_it_is_a_mapping():
    save("m", {"w10": f32(2), "w2": f32(2, 3).astype(BF16), "n\0\x1b/é": f32(1)}, {"k\0": "", "a": "b"})
    model = tensormount.open(Path("m"))
    assert list(model) == ["n\0\x1b/é", "w2", "w10"] and len(model) == 3 and model == model
    assert model.metadata == {"k\0": "", "a": "b"} and model["n\0\x1b/é"][0] == 0
    assert "w2" in model and not any(name in model for name in ["w", "n", 2, None, "\ud800", b"w2"])
    assert model.get("w") is None and [row.tolist() for row in model["w2"]] == f32(2, 3).tolist()
    assert repr(model["w2"]) == "<tensormount.Tensor 'w2': BF16 [2, 3]>"
    assert repr(model) == f"<tensormount.Checkpoint '{os.getcwd()}/m': 3 tensors>"
    assert "\x1b" not in repr(model["n\0\x1b/é"])
    assert np.asarray(model["w2"], "f8").dtype == "f8"
    with pytest.raises(TypeError, match="asarray"):
        assert model["w2"] == 0


def random_index(rng, shape):
    def part(length):
        if rng.random() < 0.3:
            return rng.choice([int, np.int64])(rng.randrange(-length, length))
        ends = [rng.choice([None, rng.randrange(-length - 2, length + 2)]) for _ in "ab"]
        return slice(*ends, rng.choice([None, None, None, 2, -1, -3, 700, 10**30]))

    key = [part(length) for length in shape]
    first = rng.randrange(len(key) + 1)
    last = rng.randrange(first, len(key) + 1)
    key = rng.choice([key, key[:first], [*key[:first], ..., *key[last:]]])
    if rng.random() < 0.2:
        key.insert(rng.randrange(len(key) + 1), None)
    return tuple(key)


FORMS = {
    "plain": lambda a: save("m", {"w": a}),
    "widened": lambda a: save("m", {"w": a.astype(BF16)}),
    "stored": lambda a: Path("m").write_bytes(forge.zipped({"w.npy": npy(a)})),
    "swapped": lambda a: Path("m").write_bytes(forge.zipped({"w.npy": npy(a.astype(">f4"))})),
    "fortran": lambda a: Path("m").write_bytes(forge.zipped({"w.npy": npy(np.asfortranarray(a))})),
    "deflated": lambda a: Path("m").write_bytes(forge.zipped({"w.npy": npy(a)}, ZIP_DEFLATED)),
}


@pytest.mark.parametrize("shape", [(9,), (4, 1, 5, 3), (1500, 700), (3, 2, 300_000)], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_any_basic_slice_is_numpys(form, shape):
    array = np.random.default_rng(0).integers(0, 256, shape).astype("f4")
    FORMS[form](array)
    rng, tensor = random.Random(f"{form} {shape}"), tensormount.open("m")["w"]
    for _ in range(150 if array.size < 100 else 25):
        key = random_index(rng, shape)
        assert same(tensor[key], array[key]), key


@pytest.mark.parametrize("threads", [1, 7])
def test_a_long_read_reports_each_byte_once(threads):
    array = (np.arange(40 * MIB, dtype="u4") % 251).astype(BF16).reshape(5, -1)
    save("m", {"w": array})
    seen = []
    tensor = tensormount.open("m", threads=threads, progress=lambda *step: seen.append(step))["w"]
    for key in np.s_[:], np.s_[::2, 1:], np.s_[:, ::1000]:
        assert np.array_equal(tensor[key], array[key].astype("f4"))
        assert seen[-1] == (array[key].size * 4,) * 2 and seen == sorted(seen)
        seen.clear()


@pytest.mark.parametrize(
    "key", [3, -4, (0, 0, 0), (..., ...), [0], np.array([0]), True, 1.0, "a", 10**30, np.s_[::0], np.s_[1.5:]]
)
def test_a_wrong_index_raises(key):
    save("m", {"w": f32(3, 2)})
    with pytest.raises((IndexError, ValueError, TypeError)):
        tensormount.open("m")["w"][key]


def test_an_array_is_mapped_private_and_outlives_its_checkpoint():
    save("m", {"w": f32(300, 300), "small": f32(3)})
    before = Path("m").read_bytes()
    with tensormount.open("m") as model:
        tensor = model["w"]
        arrays = [np.asarray(tensor), tensor[:], np.from_dlpack(tensor), tensor[100:]]
        assert mapped_files() == 4
        copied = np.array(tensor)
        assert mapped_files() == 4
        arrays[0][:] = arrays[2][-1] = np.asarray(model["small"])[:] = -1
        assert same(np.asarray(tensor), f32(300, 300)) and same(model["small"][:], f32(3))
    assert model.closed and "closed" in repr(model) and tensor.shape == (300, 300)
    for use in [lambda: tensor[0], lambda: np.asarray(tensor), tensor.__dlpack__, model.keys().__len__]:
        with pytest.raises(tensormount.Error, match="closed"):
            use()
    row = arrays[3][5]
    assert same(arrays[1], copied) and Path("m").read_bytes() == before
    model = tensor = arrays = None
    os.unlink("m")
    gc.collect()
    assert mapped_files() == 1 and same(row, copied[105])
    del row
    assert mapped_files() == 0 and not any(
        link.endswith("(deleted)") and "/work/m" in link for link in links()
    )


def links():
    return [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]


def test_a_capsule_that_nobody_takes_lets_go():
    save("m", {"w": f32(300, 300), "odd": Stored("U8", (1,), b"x")})
    tensor = tensormount.open("m")["w"]
    capsules = [tensor.__dlpack__(), tensor.__dlpack__(max_version=(1, 1))]
    assert mapped_files() == 2 and tensor.__dlpack_device__() == (1, 0)
    del capsules
    assert mapped_files() == 0
    with pytest.raises((BufferError, ValueError)):
        tensor.__dlpack__(dl_device=(2, 0))


def test_dlpack_gives_numpy_its_own_types_and_refuses_what_it_cannot_describe():
    odd = {"f6": Stored("F6_E2M3", (4,), b"abc"), "flat": Stored("F4", (2, 3), b"abc")}
    tensors = every_type()
    Path("m").write_bytes(laid_out(odd | tensors))
    model = tensormount.open("m")
    for name in odd:
        with pytest.raises(BufferError, match=name):
            model[name].__dlpack__()
    for name, tensor in tensors.items():
        if tensor.dtype.startswith(("BF", "F8", "F4")):
            with pytest.raises((BufferError, RuntimeError)):
                np.from_dlpack(model[name])
        else:
            assert same(np.from_dlpack(model[name]), values(tensor))


def test_options_are_the_programs():
    scaled = {"l.weight": f32(2, 4).astype("float8_e4m3fn"), "l.weight_scale": f32(1, start=3)}
    save_sharded("m", [scaled, {"é.x": f32(1), "junk": f32(1)}])
    save("more", {"b": f32(2)})
    Path("g").write_bytes(forge.gguf_of({"q": f32(32)}))
    model = tensormount.open("m/", "more", dequantize=np.True_, exclude={"junk", "?.x"}, rename={"^l": "k"})
    os.chdir("/")
    assert list(model) == ["b", "k.weight"] and same(model["k.weight"][1], f32(2, 4)[1] * 3)
    blocks = tensormount.open(Path(os.environ["TM_TEST"], "work/g"), raw=False, include=None)["q"]
    assert blocks.stored == "Q8_0" and same(np.from_dlpack(blocks), f32(32))


@pytest.mark.filterwarnings("ignore::tensormount.Notice")
def test_failures_have_the_programs_message():
    save("m", {"a": f32(100), "b": f32(100)})
    os.truncate("m", 700)
    for name, options in ("none", {}), ("m", {}), ("m", {"salvage": True, "include": "x"}):
        flags = [f"--{key}" + f"={value}" * (value is not True) for key, value in options.items()]
        said = tm("ls", os.path.abspath(name), *flags, code=1).stderr.splitlines()
        with pytest.raises(tensormount.Error) as caught:
            tensormount.open(name, **options)
        assert f"tensormount: {caught.value}" == said[-1] and caught.value.errno
    with pytest.warns(tensormount.Notice, match="truncated") as record:
        assert list(tensormount.open("m", salvage=True)) == ["a"]
    assert record[0].filename == __file__


@pytest.mark.parametrize(
    "sources, options",
    [
        ([], {}), ([""], {}), ([None], {}), ([3], {}), (["m\0x"], {}), (["m"], {"nonsense": False}),
        (["m"], {"cast": "F16"}), (["m"], {"threads": -1}), (["m"], {"raw": "yes"}),
        (["m"], {"include": []}), (["m"], {"include": "a\0"}), (["m"], {"rename": "("}),
        (["m"], {"include": True}), (["m"], {"progress": 3}), (["m"], {"include": {}}),
        (["m"], {"include": False}),
    ],
)  # fmt: skip
def test_a_wrong_argument_raises(sources, options):
    save("m", {"a": f32(1)})
    with pytest.raises((tensormount.Error, TypeError, ValueError)):
        tensormount.open(*sources, **options)


@pytest.mark.parametrize("method", [ZIP_STORED, ZIP_DEFLATED], ids=["stored", "deflated"])
@pytest.mark.parametrize("source", ["npz", "small", "fortran", "torch", "late view", "strided"])
def test_no_whole_tensor_is_given_past_its_checksum(source, method):
    write_damaged(SOURCES[source](method))
    for read in np.asarray, np.from_dlpack:
        model = tensormount.open("m")
        for _ in range(2):
            with pytest.raises(tensormount.Error, match="tensor 'w'.*damaged"):
                read(model["w"])
        assert same(read(model["good"]), f32(4)) and mapped_files() == 0


def test_a_rewritten_source_raises():
    save("m", {"w": f32(300, 300)})
    tensor = tensormount.open("m")["w"]
    os.truncate("m", 1000)
    for key in np.s_[:], 7:
        with pytest.raises(tensormount.Error, match="truncated or rewritten"):
            tensor[key]


@pytest.mark.heavy
@pytest.mark.parametrize("dtype, width", [("F32", 4), ("BF16", 2)])
def test_a_row_of_a_tensor_larger_than_memory_costs_that_row(dtype, width):
    rows, row = 1 << 26, 4096 * width
    Path("m").write_bytes(framed({"w": entry(dtype, (rows, 4096), 0, rows * row)}))
    with open("m", "r+b") as file:
        file.seek((rows - 1) * row, os.SEEK_END)
        file.write(np.full(4096, 3, BF16 if dtype == "BF16" else "f4").tobytes())
    tensor, before = tensormount.open("m")["w"], bytes_read()
    assert same(tensor[-1], np.full(4096, 3, "f4")) and tensor[:: rows // 4, 5].tolist() == [0] * 4
    assert bytes_read() - before < 2 * row
    assert dtype == "BF16" or np.asarray(tensor)[-1, -1] == 3


@pytest.mark.heavy
def test_many_tensors_cost_no_python_objects_and_not_all_mappings():
    count, size = 100_000, 65536
    header = {f"w{n}": entry("U8", [size], n * size, (n + 1) * size) for n in range(count)}
    Path("m").write_bytes(framed(header))
    os.truncate("m", os.path.getsize("m") + count * size)
    tracemalloc.start()
    model = tensormount.open("m")
    assert len(model) == count and model["w99999"][0] == 0 and next(iter(model)) == "w0"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < count
    arrays = [np.asarray(model[f"w{n}"]) for n in range(46_000)]
    assert 40_000 < mapped_files() < 46_000 and not arrays[-1].any()
