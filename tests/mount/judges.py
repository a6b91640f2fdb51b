"""Expected values, from NumPy, ml_dtypes and the safetensors library. A tensor is a Stored."""

import io
import json
import math
import struct
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import safetensors

NATIVE = dict(
    BOOL="bool", U8="uint8", I8="int8", U16="uint16", I16="int16", U32="uint32", I32="int32", U64="uint64",
    I64="int64", F16="float16", F32="float32", F64="float64", C64="complex64",
)  # fmt: skip
WIDENED = dict(
    BF16="bfloat16", F8_E4M3="float8_e4m3fn", F8_E5M2="float8_e5m2", F8_E4M3FNUZ="float8_e4m3fnuz",
    F8_E5M2FNUZ="float8_e5m2fnuz", F8_E8M0="float8_e8m0fnu", F4="float4_e2m1fn",
)  # fmt: skip
NUMPY_NAMES = NATIVE | WIDENED
BITS = {name: np.dtype(numpy).itemsize * 8 for name, numpy in NUMPY_NAMES.items()}
BITS |= dict(F4=4, F6_E2M3=6, F6_E3M2=6)
BF16 = ml_dtypes.bfloat16


class Stored(NamedTuple):
    dtype: str
    shape: tuple
    data: bytes


def stored(array):
    if isinstance(array, Stored):
        return array
    name = next(name for name, numpy in NUMPY_NAMES.items() if numpy == array.dtype.name)
    return Stored(name, array.shape, array.astype(array.dtype.newbyteorder("=")).tobytes("C"))


def all_stored(tensors):
    return {name: stored(tensor) for name, tensor in tensors.items()}


def values(tensor):
    """The array that a mount must show."""
    data = np.frombuffer(tensor.data, np.uint8)
    if tensor.dtype == "F4":
        data = np.stack([data & 15, data >> 4], axis=-1)
    array = data.view(NUMPY_NAMES[tensor.dtype]).reshape(tensor.shape)
    with np.errstate(invalid="ignore"):
        return array.astype(np.float32) if tensor.dtype in WIDENED else array


def random_tensor(rng, dtype, shape):
    data = rng.integers(0, 2 if dtype == "BOOL" else 256, math.prod(shape) * BITS[dtype] // 8, np.uint8)
    return Stored(dtype, tuple(shape), data.tobytes())


def every_type(types=NUMPY_NAMES):
    rng = np.random.default_rng(1)
    return {f"{name.lower()}.w": random_tensor(rng, name, (5, 12)) for name in types}


def reference(tensors, metadata=None):
    """The file that the safetensors library writes."""
    buffers, specs = [], {}
    for name, tensor in all_stored(tensors).items():
        buffers.append(np.frombuffer(tensor.data + b"\0", np.uint8))
        dtype, shape = NUMPY_NAMES[tensor.dtype], list(tensor.shape)
        if tensor.dtype == "F4":
            dtype, shape[-1] = dtype + "_x2", shape[-1] // 2
        specs[name] = safetensors.TensorSpec(
            dtype=dtype, shape=shape, data_ptr=buffers[-1].ctypes.data, data_len=len(tensor.data)
        )
    return bytes(safetensors.serialize(specs, metadata))


def save(path, tensors, metadata=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(reference(tensors, metadata))
    return all_stored(tensors)


def parse(data):
    entries = safetensors.deserialize(data)
    return {name: Stored(t["dtype"], tuple(t["shape"]), bytes(t["data"])) for name, t in entries}


def load(path):
    """The tensors of a file, or of a model folder as its index lists them."""
    path = Path(path)
    if not path.is_dir():
        return parse(path.read_bytes())
    shards = {shard.name: load(shard) for shard in path.glob("model*.safetensors")}
    if list(shards) == ["model.safetensors"]:
        assert not list(path.glob("*.index.json"))
        return shards["model.safetensors"]
    places = json.loads((path / "model.safetensors.index.json").read_text())["weight_map"]
    assert sorted(places.items()) == sorted((n, shard) for shard, held in shards.items() for n in held)
    return {name: shards[shard][name] for name, shard in places.items()}


def metadata_of(path):
    with safetensors.safe_open(path, "numpy") as archive:
        return archive.metadata()


def framed(header, payload=b""):
    """A file with any header at all."""
    if isinstance(header, dict):
        header = json.dumps(header, separators=(",", ":"))
    header = header.encode() if isinstance(header, str) else header
    return struct.pack("<Q", len(header)) + header + payload


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": list(shape), "data_offsets": [begin, end]}


def laid_out(tensors):
    """A file of these tensors in this order, for what the library cannot write."""
    header, payload = {}, b""
    for name, tensor in tensors.items():
        header[name] = entry(tensor.dtype, tensor.shape, len(payload), len(payload) + len(tensor.data))
        payload += tensor.data
    text = json.dumps(header, separators=(",", ":"))
    return framed(text + " " * (-len(text) % 8), payload)


def save_sharded(folder, shards, metadata=None):
    """Writes each dict of tensors as one shard, with an index."""
    places, everything = {}, {}
    for number, tensors in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        everything |= save(Path(folder, name), tensors, metadata)
        places |= dict.fromkeys(tensors, name)
    index = {"metadata": {"total_size": 0}, "weight_map": places}
    Path(folder, "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    return everything


def npy(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version)
    return buffer.getvalue()


def npy_with(header, payload=b""):
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header.encode() + payload


def f32(*shape, start=0):
    return np.arange(start, start + math.prod(shape), dtype=np.float32).reshape(shape)


def within(array, dtype):
    """The array, with a one for each value that has no place in a float type."""
    wide = np.asarray(array).astype("f8")
    with np.errstate(all="ignore"):
        rounded = wide.astype("f4").astype(NUMPY_NAMES[dtype]).astype("f8")
    lost = np.abs(wide) >= 7 if dtype == "F4" else ~np.isfinite(rounded) & ~np.isnan(wide) & (rounded != wide)
    return np.where(lost, np.ones((), array.dtype), array)


def is_appended(path):
    """Whether blanks pad its header to whole blocks, as only those of an archive that was written once do."""
    with open(path, "rb") as file:
        length = struct.unpack("<Q", file.read(8))[0]
        return (length + 8) % 4096 == 0 and file.read(length).endswith(b" " * 8)
