"""Which metadata reaches an output."""

import json
import os
from pathlib import Path

import pytest
from forge import call, tensor, torch_legacy, torch_zip
from harness import Mount, read_folder, tm
from judges import f32, metadata_of, save

WAYS = pytest.mark.parametrize("way", ["pack", "mount"])
ARGUMENTS = {"hub_token": "hf_secret", "dir": "/home/secret", "rate": 0.5, "tags": ["secret"]}
NUMBERS = {"format": "pt", "step": "7", "args/rate": "0.5"}


def convert(way, *arguments):
    return (tm("pack", *arguments) if way == "pack" else Mount(*arguments).unmount()).stdout


@pytest.fixture(params=[torch_zip, torch_legacy])
def checkpoint(request):
    arguments = call("argparse Namespace", state=ARGUMENTS)
    root = {"state_dict": {"w": tensor("0", 2)}, "step": 7, "args": arguments, "name": "small"}
    Path("m.pt").write_bytes(request.param(root, {"0": f32(2).tobytes()}))


@WAYS
def test_the_strings_of_a_pickle_stay_behind(checkpoint, way):
    assert "4 strings of the pickle" in convert(way, "m.pt", "-O", "out", "--include", "state_dict/*")
    assert metadata_of("out") == NUMBERS


def test_nothing_else_shows_them(checkpoint):
    tm("extract", "m.pt", "d")
    Mount("m.pt")
    assert not any(b"secret" in data for f in ("d", "mnt", "mnt/.model") for data in read_folder(f).values())
    assert json.loads(tm("ls", "--json", "m.pt").stdout)["metadata"] == NUMBERS
    tm("check", "m.pt")


@WAYS
def test_those_that_are_named_go_along(checkpoint, way):
    convert(way, "m.pt", "-O", "out", "--metadata", "name", "-o", "metadata=args/tags/*")
    assert metadata_of("out") == NUMBERS | {"name": "small", "args/tags/0": "secret"}


@pytest.mark.parametrize("command", ["pack m.pt -O out", "m.pt mnt -O out", "m.pt mnt", "ls m.pt"])
def test_a_pattern_must_match(checkpoint, command):
    assert "no key matches --metadata 'nome'" in tm(*command.split(), "--metadata=nome", code=1).stderr
    assert os.listdir() == ["m.pt"]


@WAYS
def test_a_key_on_which_sources_disagree_is_dropped_and_named(way):
    for name, rank in zip("abc", ["4", "8", "4"], strict=True):
        save(name, {name: f32(1)}, {"rank": rank, "licence": name, "format": "pt", name: "own"})
    assert "the sources disagree: licence, rank" in convert(way, "a", "b", "c", "-O", "out")
    assert metadata_of("out") == {"format": "pt", "a": "own", "b": "own", "c": "own"}


def test_the_user_settles_a_disagreement():
    for name in "ab":
        save(name, {name: f32(1)}, {"licence": name})
    mount = Mount("a", "b", "-O", "out")
    assert "dropped: licence" in mount.stderr and json.loads((mount / "__metadata__.json").read_text()) == {}
    (mount / "__metadata__.json").write_text('{"licence": "a"}')
    assert "dropped" not in mount.unmount().stdout and metadata_of("out") == {"licence": "a"}
