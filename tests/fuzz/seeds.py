"""Writes a first corpus for each fuzz target: seeds.py FOLDER."""

import json
import struct
import sys
from pathlib import Path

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
    start = "tensormount-work 3\nbase 1 2 3 0 0 0 4 0\n"
    yield (
        f"{start}put e 16877 {times} - - - - 0\nput e/n.npy 33188 {times} :a :1-n :2-s/3-t :BF16 1\n"
        "blob 2-s 128 5 durable\nclaim 7/a\ncover c 1\n"
        f"move d e/d 16877 {times} - - - - 0\nremove a.npy\npublish 1 :boot\nsynced\n"
    ).encode()
    start += f"clear\nput  16877 {times} - - - - 0\n"
    yield f"{start}put m%20 33188 {times} :__metadata__ - - - 0\n!".encode()


def names():
    for name in ("a.b/c", "../%2E%25%~%", "x.npy/__metadata__.json/%00\x7f\x85", "é" * 200, "a/" * 70):
        yield name.encode()


for target, seeds in dict(header=headers, npy=npys, index=indexes, journal=journals, names=names).items():
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (folder / f"seed{number}").write_bytes(seed)
