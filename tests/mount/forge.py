"""PyTorch and GGUF files made by hand, for what their own libraries will not write. It needs only Python."""

import io
import itertools
import math
import pickle
import struct
import tarfile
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


KINDS = {"float32": "Float", "bfloat16": "BFloat16", "int64": "Long", "uint8": "Byte"}


class Part:
    """What one rank holds of a DTensor. A placement is an axis, None for a replica, or a call."""

    def __init__(self, local, whole, placements, mesh, coordinates):
        self.local, self.whole = local, whole
        kinds = "torch.distributed.tensor.placement_types "
        named = [
            call(kinds + "Replicate")
            if p is None
            else p
            if isinstance(p, Raw)
            else call(kinds + "Shard", state={"dim": p})
            for p in placements
        ]
        layout = call("torch L", state={"axes": [call("torch A", state={"shape": (size,)}) for size in mesh]})
        mesh = call("torch DeviceMesh", state={"_layout": layout, "_coordinate_on_dim": coordinates})
        self.spec = {"mesh": mesh, "placements": tuple(named)}


def saved(value):
    """What torch.save makes of dicts with arrays and Parts in them."""
    storages = {}

    def convert(value):
        if isinstance(value, dict):
            return {key: convert(item) for key, item in value.items()}
        if isinstance(value, Part):
            state = {
                "_local_tensor": convert(value.local),
                "_spec": call("torch DTensorSpec", state=value.spec),
            }
            wrapper = (
                named("torch._utils _rebuild_wrapper_subclass"),
                named("torch.distributed.tensor DTensor"),
            )
            return call(
                "torch._tensor _rebuild_from_type_v2", *wrapper, (None, None, value.whole), (None, state)
            )
        if not hasattr(value, "dtype"):
            return value
        key = str(len(storages))
        storages[key] = value.tobytes()
        strides = tuple(math.prod(value.shape[axis + 1 :]) for axis in range(value.ndim))
        return tensor(key, value.size, 0, value.shape, strides, KINDS[value.dtype.name])

    return torch_zip(convert(value), storages)


def chunk_of(length, parts, index):
    """As torch.chunk."""
    each = -(-length // parts)
    return slice(min(each * index, length), min(each * (index + 1), length))


def rank_files(arrays, mesh, placements, wrap=lambda state: state):
    """FSDP's files by name. `placements` gives those of an array, or None for one that is no DTensor."""
    files = {}
    for rank, coordinates in enumerate(itertools.product(*map(range, mesh))):
        state = dict(arrays)
        for name, local in arrays.items():
            for axis, size, at in zip(placements(name) or (), mesh, coordinates, strict=False):
                if axis is not None:
                    local = local[(slice(None),) * axis + (chunk_of(local.shape[axis], size, at),)]
            if placements(name):
                state[name] = Part(local, arrays[name].shape, placements(name), mesh, coordinates)
        files[f"model_world_size_{math.prod(mesh)}_rank_{rank}.pt"] = saved(wrap(state))
    return files


def dcp_index(tensors, places, paths=None):
    """A tensor is its type, its shape and its chunks as offsets and sizes; or None for any other value.
    `places` leads from a name and offsets to the fields of a _StorageInfo."""
    module = "torch.distributed.checkpoint.metadata "

    def entry(dtype, shape, chunks):
        fields = {
            "properties": call(module + "TensorProperties", state=(named(f"torch {dtype}"),)),
            "size": call("torch Size", shape),
            "chunks": [
                call(module + "ChunkStorageMetadata", state={"offsets": o, "sizes": s}) for o, s in chunks
            ],
        }
        return call(module + "TensorStorageMetadata", state=fields)

    fields = {
        "state_dict_metadata": {
            n: entry(*t) if t else call(module + "BytesStorageMetadata") for n, t in tensors.items()
        },
        "planner_data": paths,
        "storage_data": {
            call(module + "MetadataIndex", state={"fqn": name, "offset": offsets}): call(
                "torch _StorageInfo", state=place
            )
            for (name, offsets), place in places.items()
        },
    }
    return pickled(call(module + "Metadata", state=fields))


def dcp_files(values, boxes, ranks=2, edit=lambda tensors, places: None):
    """A distributed checkpoint's files by name. `boxes` gives an array's chunks as tuples of slices."""
    files, tensors, places = {f"__{rank}_0.distcp": b"" for rank in range(ranks)}, {}, {}
    flat = {name: name.replace("/", ".") for name in values}
    for name, value in values.items():
        is_array = hasattr(value, "dtype")
        chunks = (
            [(tuple(s.start for s in box), value[*box, ...]) for box in boxes(value)]
            if is_array
            else [(None, value)]
        )
        tensors[flat[name]] = (
            (value.dtype.name, value.shape, [(o, c.shape) for o, c in chunks]) if is_array else None
        )
        for number, (offsets, chunk) in enumerate(chunks):
            file, data = f"__{number % ranks}_0.distcp", saved(chunk)
            places[flat[name], offsets] = {
                "relative_path": file,
                "offset": len(files[file]),
                "length": len(data),
            }
            files[file] += data
    edit(tensors, places)
    return files | {".metadata": dcp_index(tensors, places, {flat[n]: tuple(n.split("/")) for n in values})}


def halves(array):
    """Two chunks along the last axis."""
    rest = tuple(slice(0, length) for length in array.shape[:-1])
    return [(*rest, chunk_of(array.shape[-1], 2, index)) for index in range(2)] if array.ndim else [()]


def tarred(members, form=tarfile.PAX_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=form) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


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
