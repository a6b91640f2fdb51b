"""PyTorch and GGUF files made by hand, for what their own libraries will not write. It needs only Python."""

import io
import pickle
import struct
import zipfile


class Raw(bytes):
    """Opcodes, as they are."""


def spell(value):
    """The opcodes that push a value, in protocol 2."""
    if isinstance(value, Raw):
        return value
    if isinstance(value, dict):
        return Raw(b"}(" + b"".join(spell(k) + spell(v) for k, v in value.items()) + b"u")
    if isinstance(value, (tuple, list)):
        items = b"".join(map(spell, value))
        return Raw(b"(" + items + b"t" if isinstance(value, tuple) else b"](" + items + b"e")
    if isinstance(value, str):
        return Raw(b"X" + struct.pack("<I", len(value.encode())) + value.encode())
    return Raw(pickle.dumps(value, 2)[2:-1])


def named(name):
    return Raw(b"c" + name.replace(" ", "\n").encode() + b"\n")


def call(name, *arguments, state=None):
    return Raw(named(name) + spell(arguments) + b"R" + (b"" if state is None else spell(state) + b"b"))


def storage(key, count, kind="Float"):
    return Raw(spell(("storage", named(f"torch {kind}Storage"), key, "cpu", count)) + b"Q")


def tensor(key, count, offset=0, shape=None, strides=(1,), kind="Float", flags=()):
    shape = (count,) if shape is None else shape
    return call(
        "torch._utils _rebuild_tensor_v2",
        storage(key, count, kind),
        offset,
        shape,
        strides,
        False,
        {},
        *flags,
    )


def pickled(value):
    return b"\x80\2" + spell(value) + b"."


def zipped(members, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def torch_zip(value, storages, method=zipfile.ZIP_STORED, **others):
    members = {"data.pkl": pickled(value)} | {f"data/{key}": data for key, data in storages.items()} | others
    return zipped({f"m/{name}": data for name, data in members.items()}, method)


def torch_legacy(value, storages, little=True):
    """Each storage is of float32."""
    parts = [0x1950A86A20F9469CFC6C, 1001, {"little_endian": little}, value, list(storages)]
    return b"".join(map(pickled, parts)) + b"".join(
        struct.pack("<q", len(s) // 4) + s for s in storages.values()
    )


def state_dict(arrays):
    """A zip checkpoint of float32 vectors, each a view with a stride of 2."""
    entries = {name: tensor(name, 2 * len(array), 0, (len(array),), (2,)) for name, array in arrays.items()}
    return torch_zip(entries, {name: array.repeat(2).tobytes() for name, array in arrays.items()})


def text(string):
    return struct.pack("<Q", len(string.encode())) + string.encode()


def gguf(tensors=(), keys=(), data=b"", version=3):
    """A tensor is its name, dimensions, type and offset. A key is its name, type and bytes."""
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys))
    header += b"".join(text(name) + struct.pack("<I", kind) + value for name, kind, value in keys)
    header += b"".join(
        text(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, kind, offset)
        for name, dims, kind, offset in tensors
    )
    return header + bytes(-len(header) % 32) + data


def gguf_of(arrays):
    """Vectors of float32 or bfloat16. Those that Q8_0 holds exactly, with a scale of 1, are stored so."""
    tensors, data = [], b""
    for name, array in arrays.items():
        kind, payload = 0 if array.itemsize == 4 else 30, array.tobytes()
        if array.size == 32 and (array.astype("i1") == array).all():
            kind, payload = 8, struct.pack("<e", 1) + array.astype("i1").tobytes()
        tensors.append((name, array.shape, kind, len(data)))
        data += payload + bytes(-len(payload) % 32)
    return gguf(tensors, data=data)
