"""Damaged, hostile and misplaced files of the other formats. They are made by hand."""

import json
import os
import resource
import struct
import zipfile
from pathlib import Path

import pytest
from forge import Raw, call, gguf, spell, state_dict, tensor, text, torch_legacy, torch_zip, zipped
from harness import MIB, Mount, read_folder, tm
from judges import all_stored, f32, load, metadata_of, npy, save

FOUR = {"0": f32(4).tobytes()}
GOOD = torch_zip({"w": tensor("0", 4)}, FOUR)
LEGACY = torch_legacy({"v": tensor("0", 4), "w": tensor("1", 4)}, FOUR | {"1": bytes(16)})
GGUF = gguf([("v", [4], 0, 0), ("w", [8], 0, 32)], data=f32(4).tobytes() + bytes(48))


def holding(bad):
    return torch_zip({"v": tensor("0", 4), "w": bad}, FOUR)


# Each has a good tensor `v`.
SALVAGED = {
    "offset": (holding(tensor("0", 4, 1)), "outside its storage"),
    "stride": (holding(tensor("0", 4, 0, (3,), (2,))), "outside its storage"),
    "overflow": (holding(tensor("0", 4, 0, (5,), (2**62,))), "outside its storage"),
    "backward": (holding(tensor("0", 4, 3, (4,), (-1,))), "negative"),
    "short storage": (holding(tensor("0", 5)), "should have 20 bytes"),
    "no storage": (holding(tensor("1", 4)), "missing"),
    "flag": (holding(tensor("0", 4, flags=[{"zero": True}])), "a flag"),
    "rank": (holding(tensor("0", 4, 0, (1,) * 65, (1,) * 65)), "limit of 64"),
    "function": (holding(call("torch._utils _rebuild_tensor_v9", tensor("0", 4))), "_rebuild_tensor_v9"),
    "legacy cut": (LEGACY[:-1], "truncated"),
    "gguf cut": (GGUF[:-1], "truncated"),
    "gguf rows": (gguf([("v", [4], 0, 0), ("w", [8, 4], 8, 32)], data=GGUF[-64:]), "whole blocks"),
}
REFUSED = {
    "zip cut": (GOOD[:-30], "truncated"),
    "zips joined": (GOOD + GOOD, "joined"),
    "checksum": (GOOD.replace(b"cpu", b"gpu"), "checksum"),
    "method": (torch_zip({}, {}, zipfile.ZIP_BZIP2), "method 12"),
    "two models": (zipped({"a/data.pkl": "", "b/data.pkl": ""}), "both"),
    "big-endian": (torch_zip({}, {}, byteorder="big"), "big-endian"),
    "legacy big-endian": (torch_legacy({}, {}, little=False), "big-endian"),
    "legacy count": (LEGACY.replace(struct.pack("<q", 4), struct.pack("<q", 3)), "not as long"),
    "legacy header cut": (LEGACY[:70], "truncated"),
    "opcode": (torch_zip(Raw(b"\xff"), {}), "opcode"),
    "one name twice": (torch_zip({"a/b": tensor("0", 4), "a": {"b": tensor("0", 4)}}, FOUR), "duplicate"),
    "npz cut": (zipped({"w.npy": npy(f32(9))[:-1]}), "incomplete"),
    "gguf 1": (gguf(version=1), "version 1"),
    "gguf big-endian": (gguf(version=3 << 24), "big-endian"),
    "gguf header cut": (GGUF[:40], "truncated"),
    "gguf overlap": (gguf([("v", [9], 0, 0), ("w", [4], 0, 32)], data=bytes(64)), "overlap"),
    "gguf alignment": (gguf(keys=[("general.alignment", 4, bytes(4))]), "power of two"),
}


@pytest.mark.parametrize("case", SALVAGED | REFUSED)
def test_refused_with_the_cause(case):
    data, cause = (SALVAGED | REFUSED)[case]
    Path("model").write_bytes(data)
    message = tm("model", "mnt", "-O", "out", code=1).stderr
    assert cause in message and "model: " in message and os.listdir() == ["model"]
    if case in SALVAGED:
        assert "tensor 'w'" in message or "truncated" in message
        tm("pack", "model", "-O", "out", "--salvage")
        assert load("out") == all_stored({"v": f32(4)})


def test_nothing_is_executed_and_a_name_stays_text():
    trap = call("os system", "touch ran", state={"../\x1b\0": tensor("0", 4)})
    Path("m").write_bytes(torch_zip({"x": trap, "y": call("builtins eval", "open('ran', 'w')")}, FOUR))
    assert "\x1b" not in tm("ls", "m").stdout
    tm("extract", "m", "out")
    assert sorted(os.listdir()) == ["m", "out"] and len(read_folder("out")) == 2


def doubling(leaf, times):
    return Raw(spell(leaf) + b"2\x86" * times)


def array_of(kind, count, item):
    return struct.pack("<IQ", kind, count) + item * count


LIMITS = {
    "limit of 64 MiB": lambda: torch_zip("x" * 64 * MIB, {}, zipfile.ZIP_DEFLATED),
    "header is over the limit": lambda: torch_legacy("x" * 64 * MIB, {}),
    "limit of 200": lambda: torch_zip(Raw(b"N" + b"\x85" * 1_000_000), {}),
    "limit of 4,000,000 objects": lambda: torch_zip(Raw(b"N" + b"]2a" * 4_000_000 + bytes(50 * MIB)), {}),
    "6,000,000 steps": lambda: torch_zip(
        Raw(b"Nr\x7f\x8d\x5b\0" + b"N\x85" * 1_999_000 + b"2" * 60 * MIB), {}
    ),
    "limit of 10,000,000 values": lambda: torch_zip(doubling(1.5, 60), {}),
    "500,000 tensors": lambda: torch_zip(doubling(tensor("0", 4, 0, (2,), (2,)), 30), FOUR),
    "64 MiB for their names": lambda: torch_zip({"n" * 4000: doubling(tensor("0", 4), 30)}, FOUR),
    "limit of 4,096 bytes": lambda: torch_zip({"n" * 5000: 1}, {}),
    "64 times their storages": lambda: torch_zip(tensor("0", 4, 0, (2**40,), (0,)), FOUR),
    "100,000 tensors": lambda: b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0),
    "100,000 keys": lambda: b"GGUF" + struct.pack("<IQQ", 3, 0, 100_001),
    "limit of 16 MiB": lambda: gguf(keys=[("k", 8, struct.pack("<Q", 2**63))]),
    "4,194,304 items": lambda: gguf(keys=[("k", 9, struct.pack("<IQ", 0, 2**63))]),
    "8 levels": lambda: gguf(keys=[("k", 9, struct.pack("<IQ", 9, 1) * 9999)]),
    "64 MiB as text": lambda: gguf(keys=[("k", 9, array_of(8, 4, text("\1" * 15 * MIB)))]),
}


@pytest.mark.heavy
@pytest.mark.parametrize("limit", LIMITS)
def test_past_a_limit_is_refused_within_512_mib_and_5_seconds(limit):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (512 * MIB, 512 * MIB))
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))

    Path("m").write_bytes(LIMITS[limit]())
    assert limit in tm("ls", "m", code=1, preexec_fn=cap).stderr


def test_a_long_history_of_numbers_does_not_hide_the_tensors():
    Path("m").write_bytes(torch_zip({"losses": [0.5] * 100_010, "w": tensor("0", 4)}, FOUR))
    assert "10 numbers and texts are ignored" in tm("pack", "m", "-O", "out").stderr
    assert load("out") == all_stored({"w": f32(4)}) and metadata_of("out")["losses/99999"] == "0.5"


def fill(*names):
    for name in names:
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        Path("d", name).write_bytes(state_dict({name.replace("/", "."): f32(2)}))


@pytest.mark.parametrize(
    ("weights", "others"),
    [
        (
            "pytorch_model.bin",
            ["training_args.bin", "optimizer.pt", "last.ckpt", "original/consolidated.00.pth"],
        ),
        ("q4.gguf", ["last.ckpt"]),
        ("checkpoints/last.ckpt", ["training_args.bin", "optimizer.pt", "rng_state_0.pth"]),
    ],
)
def test_a_folder_goes_by_the_usual_names(weights, others):
    fill(weights, *others)
    tm("pack", "d", "-O", "out/")
    assert list(load("out")) == [weights.replace("/", ".")]
    assert not os.path.exists("out/optimizer.pt") and not os.path.exists(f"out/{weights}")
    assert not os.path.exists("out/training_args.bin")


def test_safetensors_anywhere_in_a_folder_hides_what_no_loader_looks_for():
    fill("pytorch_model.fp16.bin", "a/x.pt", "x.gguf", "y.npz")
    save("d/b/model.safetensors", {"w": f32(1)})
    assert Mount("d").names() == ["w.npy"]


def test_variants_get_the_loaders_names():
    fill(
        "pytorch_model.bin", "pytorch_model.fp16-00001-of-00002.bin", "pytorch_model.fp16-00002-of-00002.bin"
    )
    shards = {name: name for name in os.listdir("d") if "-of-" in name}
    Path("d/pytorch_model.bin.index.fp16.json").write_text(json.dumps({"weight_map": shards}))
    tm("pack", "d", "-O", "out/")
    assert sorted(os.listdir("out")) == [
        "model.fp16-00001-of-00002.safetensors",
        "model.fp16-00002-of-00002.safetensors",
        "model.safetensors",
        "model.safetensors.index.fp16.json",
    ]


@pytest.mark.parametrize(
    "command",
    ["pack d -O d/", "pack F -O F --force", "d mnt -O d/", "F mnt -O F", "mnt -O F", "pack F -O d/ --force"],
)
def test_it_is_never_its_own_output(command):
    fill("pytorch_model.bin")
    before = read_folder(".")
    assert "not SafeTensors" in tm(*command.replace("F", "d/pytorch_model.bin").split(), code=1).stderr
    assert read_folder(".") == before


def test_a_changed_source_gives_eio():
    Path("m").write_bytes(torch_zip({"w": tensor("0", 4)}, FOUR, zipfile.ZIP_DEFLATED))
    mount = Mount("m")
    with open(mount / "w.npy", "rb", buffering=0) as file, pytest.raises(OSError, match="Input/output"):
        os.truncate("m", 9)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.read()
