"""Writes a first corpus for each fuzz target: seeds.py FOLDER."""

import argparse
import json
import pickle
import struct
import sys
import tarfile
import zipfile
from pathlib import Path

from forge import (
    Part,
    Raw,
    call,
    dcp_index,
    gguf,
    named,
    pickled,
    storage,
    tarred,
    tensor,
    text,
    torch_legacy,
    torch_zip,
    zipped,
)

TYPES = {"F32": 32, "BF16": 16, "F8_E4M3": 8, "F4": 4, "F6_E2M3": 6, "BOOL": 8, "float16": 16, "Q4": 8}
DESCRS = [
    "'<f4'",
    "'>c8'",
    "'float32'",
    "'<V2'",
    "'|V1'",
    "[('bfloat16', '|V2')]",
    "[('float4_e2m1fn_x2', '|V1')]",
    "[('float6_e2m3fn_x4[4,6]', '|V3')]",
    "[('safetensors:Q4[2,3]', '|V1')]",
]


def headers():
    for name, bits in TYPES.items():
        text = json.dumps(
            {
                "__metadata__": {"k": "v\u00e9\U0001f600", "n": [1.5e3, None, True]},
                "a/b\0": {"dtype": name, "shape": [2, 4], "data_offsets": [0, bits], "x": {}},
                "": [{"U8": None}, [], [bits, bits + 1]],
            }
        ).encode()
        yield text
        yield struct.pack("<Q", len(text)) + text


def npys():
    for descr in DESCRS:
        yield f"{{'descr': {descr}, 'fortran_order': False, 'shape': (2, 3), }}".encode()
    yield b'{u"shape": (0x6L, +1_0,), "fortran_order": True, """descr""": "\\x3c" "i2"} # note'
    marked = b"{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3),  }".ljust(117) + b"\n"
    yield b"\x93NUMPY\1\0" + struct.pack("<H", len(marked)) + marked


def indexes():
    index = {"metadata": {"total_size": 3}, "weight_map": {"a": "x.safetensors", "b": "d/./y", "c": "..z"}}
    for document in (index, {"k": "v\0", "n": -1.5, "t": True}):
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            yield json.dumps(document, indent=2).encode(encoding)


def journals():
    times = "0 0 1 2 3 4 5 6"
    start = "tensormount-work 6\nbase 1 2 3 0 0 0 4 0\n"
    yield (
        f"{start}put e 16877 {times} - - - - 0\nput e/n.npy 33188 {times} :a :1-n :2-s/3-t :BF16 1\n"
        "blob 2-s 128 5 durable\nmanifest 1/2/3/4/5/1/6/7/c\n"
        f"put .model/s/c 33188 {times} : :4-c - - 0\nremove .model/s\ninstalled\n"
        f"move d e/d 16877 {times} - - - - 0\nremove a.npy\npublish 1 :boot\nsynced\n"
    ).encode()
    start += f"clear\nput  16877 {times} - - - - 0\n"
    yield f"{start}put m%20 33188 {times} :__metadata__ - - - 0\n!".encode()


def names():
    for name in ("a.b/c", "../%2E%25%~%", "x.npy/__metadata__.json/%00\x7f\x85", "é" * 200, "a/" * 70):
        yield name.encode()


STORAGES = {"0": bytes(range(48))}


def objects():
    view = tensor("0", 12, 1, (2, 3), (1, 3), flags=[{"neg": True}])
    yield {"a": [view, 1.5, -(2**70), "é", None], 3: storage("0", 12)}
    yield call("torch._utils _rebuild_parameter", tensor("0", 6, kind="ComplexFloat", flags=[{"conj": True}]))
    typed = (storage("0", 48, "Untyped"), 0, (2, 2), (1, 4), False, {}, named("torch float4_e2m1fn_x2"))
    yield call(
        "torch._tensor _rebuild_from_type_v2", named("torch._utils _rebuild_tensor_v3"), None, typed, {}
    )
    module = {"_parameters": {"w": view}, "_buffers": {"b": view}, "_non_persistent_buffers_set": ["b"]}
    yield call("m Net", state=module | {"_modules": {"s": call("__torch__ S", state={"x": view})}})
    dtype = call("numpy dtype", "u2", state=(3, ">"))
    content = call("_codecs encode", "aébcdefg", "latin1")
    yield [call("numpy.core.multiarray _reconstruct", state=(1, (2, 2), dtype, True, content)), view]
    yield [call("numpy.core.multiarray scalar", dtype, "ab"), call("collections OrderedDict", [["k", view]])]
    loop = argparse.Namespace(a={1}, b=frozenset("x"), c=bytearray(2), d=b"x")
    loop.e = (loop, [loop])
    yield [Raw(pickle.dumps(loop, 5)[:-1]), view]
    strided = call("torch _StridedShard", state={"dim": 0, "split_factor": 1})
    spec = Part(None, None, [strided, None, 1], [1, 2, 1], [0, 1, 0]).spec | {
        "shard_order": (call("torch E", 0, (0,)),)
    }
    state = {"_local_tensor": view, "_spec": call("torch S", state=spec)}
    dtensor = call(
        "torch _rebuild_from_type_v2", None, named("torch DTensor"), (None, None, (2, 3)), (None, state)
    )
    yield {"model": {"module._orig_mod.w": dtensor, "module.b": view}, "mp_world_size": 1}


def pickles():
    yield from (torch_legacy(value, STORAGES) for value in objects())
    inner = torch_legacy(storage("0", 300), {"0": bytes(1200)})
    for spelled in (
        Raw(pickle.dumps(inner, 3)[2:-1]),
        call("_codecs encode", inner.decode("latin1"), "latin1"),
    ):
        loaded = call("torch.storage _load_from_bytes", spelled)
        yield pickled({"w": call("torch._utils _rebuild_tensor_v2", loaded, 1, (2, 3), (3, 1), False, {})})


def tars():
    for form in tarfile.PAX_FORMAT, tarfile.GNU_FORMAT:
        weights = torch_zip(next(objects()), STORAGES)
        yield tarred({"a.yaml": b"a", "d" * 101 + "/model_weights.ckpt": weights}, form).rstrip(
            b"\0"
        ) + bytes(1100)


def dcps():
    """The chunks follow the index, in the file that source.c makes."""
    chunk = torch_zip(tensor("0", 12, 0, (2, 6), (6, 1)), STORAGES)
    for second in (0, 6), (2, 0):
        boxes = [((0, 0), (2, 6)), (second, (2, 6)), ((0, 0), (0, 6))]
        tensors = {"m.w": ("float32", (2 + second[0], 6 + second[1]), boxes), "v": None}
        keys = [("m.w", (0, 0)), ("m.w", second), ("v", None)]
        places = {
            key: {"relative_path": "99", "offset": 3000 + i * len(chunk), "length": len(chunk)}
            for i, key in enumerate(keys)
        }
        yield dcp_index(tensors, places, {"m.w": ("model", "w")}).ljust(3000) + 3 * chunk


def zips():
    header = b"{'descr': '>u2', 'fortran_order': True, 'shape': (2, 3), }\n"
    array = b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(12)
    for zipfile.ZIP64_LIMIT in (1 << 30, 1):
        for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            yield zipped({"a.npy": array, "b": "x"}, method)
            yield torch_zip(next(objects()), STORAGES, method, byteorder="little")


def ggufs():
    keys = [("general.alignment", 4, struct.pack("<I", 32)), ("t", 9, struct.pack("<IQ", 8, 1) + text("é"))]
    for kind in range(42):
        yield gguf(
            [("w", [256, 1], kind, 0), ("e", [], 0, 2048)],
            [*keys, ("n", kind % 8, bytes(4))][: 2 + (kind % 8 in (4, 5, 6))],
            bytes(2052),
        )


TARGETS = dict(
    header=headers,
    npy=npys,
    index=indexes,
    journal=journals,
    names=names,
    zip=zips,
    pickle=pickles,
    gguf=ggufs,
    tar=tars,
    dcp=dcps,
)
for target, seeds in TARGETS.items():
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (folder / f"seed{number}").write_bytes(seed)
