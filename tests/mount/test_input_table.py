"""Each row of the table of inputs in docs/formats.md, and a comparison with the safetensors library."""

import io
import json
import os
import pickle
import random
import resource
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors
from harness import SANITIZED, Mount, read_folder, sh, tm
from judges import (
    BITS,
    Stored,
    entry,
    f32,
    framed,
    laid_out,
    load,
    metadata_of,
    npy,
    parse,
    random_tensor,
    reference,
    save,
    save_sharded,
    stored,
)  # fmt: skip

DATA = f32(2).tobytes()
W = entry("F32", [2], 0, 8)
TEXT = json.dumps({"w": W})
ONE = {"w": stored(f32(2))}

OPENS = {
    "unpadded": (framed(TEXT, DATA), ONE),
    "leading blanks": (framed(" \n" + TEXT, DATA), ONE),
    "misaligned": (
        framed({"b": entry("U8", [1], 0, 1), "w": entry("F32", [2], 1, 9)}, b"\7" + DATA),
        ONE | {"b": Stored("U8", (1,), b"\7")},
    ),
    "null metadata": (framed({"__metadata__": None, "w": W}, DATA), ONE),
    "empty metadata": (framed({"__metadata__": {}, "w": W}, DATA), ONE),
    "unknown fields": (framed({"w": W | {"note": [{"a": None}]}}, DATA), ONE),
    "scalar": (framed({"w": entry("F32", [], 0, 4)}, DATA[:4]), {"w": stored(f32())}),
    "empty tensor": (framed({"w": entry("F32", [0, 3], 0, 0)}), {"w": stored(f32(0, 3))}),
    "no tensors": (framed("{}"), {}),
    "a length like a pickle's magic": (framed(TEXT.ljust(0x280), DATA), ONE),
    "a length like a brace": (framed(TEXT.ljust(ord("{")), DATA), ONE),
}
WARNS = {
    "after the last tensor": (framed(TEXT, DATA + b"xx"), ONE),
    "gaps": (framed({"w": entry("F32", [2], 4, 12)}, b"gap!" + DATA), ONE),
    "NUL": (framed(TEXT + "\0\0", DATA), ONE),
    "'f32' is not standard": (framed({"w": entry("f32", [2], 0, 8)}, DATA), ONE),
    "'bfloat16' is not standard": (
        framed({"w": entry("bfloat16", [4], 0, 8)}, DATA),
        {"w": Stored("BF16", (4,), DATA)},
    ),
}


def zipped():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("model/config.json", "x")
    return buffer.getvalue()


REFUSED = [
    (framed(TEXT, DATA[:3]), ["truncated", "5 of", "--salvage"]),
    (framed(TEXT, DATA)[:20], ["truncated inside the header", f"{len(TEXT) - 12} bytes"]),
    (
        b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
        ["git-lfs pointer", "git lfs pull"],
    ),
    (b"\n<!DOCTYPE html><html>Not found</html>", ["HTML page"]),
    (zipped(), ["zip archive"]),
    (pickle.dumps({"w": 1}, 2), ["pickle"]),
    (pickle.dumps({"w": 1}, 4), ["pickle"]),
    (b"GGUF\3\0\0\0" + b"{" * 40, ["GGUF"]),
    (npy(f32(2)), [".npy file"]),
    (b"", ["empty"]),
    (b"```json\n{}\n```", ["it is text"]),
    (bytes(999), ["zeros"]),
    (b'{"error": "not found"}', ["JSON", "weight_map"]),
    (framed(TEXT[:-1] + "," + TEXT[1:], DATA), ["duplicate", "'w'"]),
    (
        framed(TEXT[:-1] + "," + json.dumps({"w": entry("F32", [2], 8, 16)})[1:], DATA * 2),
        ["duplicate", "'w'"],
    ),
    (framed({"w": W, "v": entry("F32", [2], 4, 12)}, DATA * 2), ["overlap", "'w'", "'v'"]),
    (framed({"w": entry("F32", [3], 0, 8)}, DATA), ["'w'", "needs 12 bytes"]),
    (framed({"w": entry("F32", [2**40, 2**40], 0, 8)}, DATA), ["'w'", "overflows"]),
    (framed({"w": entry("U8", [8], 2**64 - 9, 2**64 - 1)}, DATA), ["'w'", "overflows"]),
    (framed({"w": entry("F32", [2.0], 0, 8)}, DATA), ["'w'", "integer"]),
    (framed(TEXT.encode().replace(b"w", b"w\xff\x1b"), DATA), ["invalid UTF-8", "'w\\xff'"]),
]


@pytest.mark.parametrize("row", OPENS | WARNS)
def test_opens_and_the_output_is_canonical(row):
    data, tensors = (OPENS | WARNS)[row]
    Path("m").write_bytes(data)
    mount = Mount("m", "-O", "out")
    assert mount.stderr == "" if row in OPENS else "warning" in mount.stderr and row in mount.stderr
    assert sorted(mount.names()) == sorted(f"{name}.npy" for name in tensors)
    tm("check", "m", code=int(row in WARNS))
    mount.unmount()
    assert Path("out").read_bytes() == reference(tensors)


def test_odd_metadata_and_an_unknown_type_open_with_a_warning():
    Path("m").write_bytes(framed({"__metadata__": {"n": 1, "o": {"a": None}}, "w": W}, DATA))
    mount = Mount("m", "-O", "out")
    assert "not strings" in mount.stderr
    mount.unmount()
    assert metadata_of("out") == {"n": "1", "o": '{"a":null}'}
    Path("m").write_bytes(framed({"w": entry("Q3", [99], 0, 8)}, DATA))
    mount = Mount("m")
    assert "unknown type 'Q3'" in mount.stderr and np.load(mount / "w.npy").tobytes() == DATA


@pytest.mark.parametrize(("data", "words"), REFUSED, ids=[words[0] for _, words in REFUSED])
def test_refused_with_the_cause(data, words):
    Path("model").write_bytes(data)
    message = tm("model", "mnt", "-O", "out", code=1).stderr
    assert all(word in message for word in [*words, "model: "]), message
    assert os.listdir() == ["model"]


def test_salvage():
    save("m", {"a": f32(2), "b": f32(50)})
    os.truncate("m", os.path.getsize("m") - 1)
    mount = Mount("m", "-O", "out", "--salvage")
    assert "1 of 2 tensors" in mount.stderr and read_folder("mnt") == {"a.npy": npy(f32(2))}
    mount.unmount()
    assert load("out") == {"a": stored(f32(2))}


@pytest.mark.parametrize(("make", "kind"), [("mkfifo $f", "FIFO"), ("ln -s /dev/zero $f", "device")])
def test_a_fifo_or_device_does_not_hang(make, kind):
    save_sharded("d", [{"a": f32(1)}])
    sh(f"for f in source d/model-00001-of-00001.safetensors; do rm -f $f; {make}; done")
    for source in ("source", "d"):
        assert kind in tm(source, "mnt", code=1, timeout=20).stderr


def many_tensors():
    for shard in range(2):
        entries = (f'"{shard}{n:x}":["U8",[0],[0,0]]' for n in range(1_000_001))
        Path(f"m/model-{shard}-of-2.safetensors").write_bytes(framed("{" + ",".join(entries) + "}"))


def long_index():
    entries = (f'"{n:x}":"s"' for n in range(2_000_001))
    Path("m/model.safetensors.index.json").write_text('{"weight_map":{' + ",".join(entries) + "}}")


def sparse(name, start, size):
    def make():
        Path("m", name).write_bytes(start)
        os.truncate(f"m/{name}", size)

    return make


def filled(start, filler):
    text = start + filler * ((100_000_000 - len(start)) // len(filler))
    Path("m/model.safetensors").write_bytes(framed(text))


LIMITS = {
    "limit of 100,000,000": sparse("model.safetensors", struct.pack("<Q", 100_000_001) + b"{", 1 << 30),
    "limit of 256 MiB": sparse("model.safetensors.index.json", b"{", 1 << 30),
    "limit of 2,000,000 tensors": many_tensors,
    "index: over the limit of 2,000,000": long_index,
    "not a checkpoint": lambda: filled("", "0,"),
    "expected a JSON object": lambda: filled("[", "0,"),
    "limit of 1,024": lambda: filled('{"w":{"shape":[', "0,"),
    "limit of 16 MiB": lambda: filled('{"__metadata__":{"k":[', "0,"),
    "limit of 128": lambda: filled('{"w":{"x":', "["),
    "limit of 1,000,000 keys": lambda: filled('{"__metadata__":{', '"k":"",'),
}


@pytest.mark.heavy
@pytest.mark.parametrize("limit", LIMITS)
def test_past_a_limit_is_refused_within_1_gib_and_5_seconds(limit):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))

    os.mkdir("m")
    LIMITS[limit]()
    assert limit in tm("m", "mnt", code=1, preexec_fn=cap).stderr


def random_archive(rng):
    numbers = np.random.default_rng(rng.randrange(1 << 30))
    tensors = {}
    for _ in range(rng.randrange(4)):
        dtype = rng.choice(list(BITS))
        shape = [rng.randrange(4) for _ in range(rng.randrange(3))] + [4] * (BITS[dtype] < 8)
        name = "".join(rng.choices('ab./%\\"é\0😀 ', k=rng.randrange(4)))
        tensors[name] = random_tensor(numbers, dtype, shape)
    data = laid_out(tensors)
    length = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:length])
    if rng.random() < 0.5:
        header["__metadata__"] = rng.choice([None, {}, {"k": "v\n"}])
    items = rng.sample(list(header.items()), len(header))
    text = json.dumps(dict(items), ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 0]))
    return bytearray(text.encode()), data[length:]


def mutate(rng, text):
    pieces = [
        b" ",
        b"0",
        b"1",
        b",",
        b'"',
        b"\\",
        b"-",
        b".",
        b"e",
        b"]",
        b"}",
        b"\t",
        b"\xc3",
        b'"x":[1e2,{}],',
        b"\\u0041",
    ]
    for _ in range(rng.choice([0, 1, 1, 1, 2])):
        at = rng.randrange(len(text) + 1)
        text[at : at + rng.randrange(2)] = rng.choice([*pieces, b"", rng.randbytes(1)])


def has_duplicate_names(text):
    names = [name for name, _ in json.loads(text, object_pairs_hook=list)]
    return len(names) != len(set(names))


def test_whatever_the_library_opens_we_open(in_memory):
    rng = random.Random(6)
    opened, rounds = 0, 200 if SANITIZED else 1000
    for _ in range(rounds):
        text, payload = random_archive(rng)
        mutate(rng, text)
        data = framed(bytes(text), payload)
        Path("m").write_bytes(data)
        ours = tm("pack", "--force", "-O", "out", "m", code=None)
        assert ours.returncode in (0, 1), text
        try:
            theirs = parse(data)
        except safetensors.SafetensorError:
            continue
        if not has_duplicate_names(text):
            assert (ours.returncode, ours.stderr) == (0, ""), text
            assert load("out") == theirs and (metadata_of("out") or {}) == (metadata_of("m") or {}), text
            opened += 1
    assert 0.2 < opened / rounds < 0.6
