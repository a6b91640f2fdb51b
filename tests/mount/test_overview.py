"""ls --summary, diff --map and --plot. bash judges the patterns, and an XML parser the pictures."""

import json
import os
import pty
import random
import re
import subprocess
import termios
import unicodedata
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from forge import gguf_of
from harness import BINARY, run, tm, write_folder
from judges import Stored, f32, reference, save

SVG = "{http://www.w3.org/2000/svg}"
BLOCKS = "▁▂▃▄▅▆▇█"
W = f32(4, 4, start=1)


@pytest.fixture(autouse=True)
def plain_terminal(monkeypatch):
    for name in "COLUMNS", "LINES", "NO_COLOR":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")


def in_terminal(*arguments, size=(24, 80), **environment):
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, size)
    output = b""
    with subprocess.Popen([BINARY, *arguments], stdout=slave, env=os.environ | environment):
        os.close(slave)
        with suppress(OSError), open(master, "rb", buffering=0) as screen:
            while piece := screen.read(4096):
                output += piece
    return output.decode().replace("\r\n", "\n")


def width(text):
    lines = re.sub(r"\033\[[0-9;]*m", "", text).splitlines()
    return max(sum(1 + (unicodedata.east_asian_width(letter) == "W") for letter in line) for line in lines)


def groups(source, *more):
    return json.loads(tm("ls", "--summary", "--json", source, *more).stdout)["groups"]


def patterns(source, *more):
    return [group["pattern"] for group in groups(source, *more)]


def experts(layers=61, count=256):
    """Three dense layers, and then experts."""
    tensors = {"model.embed_tokens.weight": f32(64, 4), "model.norm.weight": f32(4)}
    for layer in range(layers):
        tensors |= {f"model.layers.{layer}.self_attn.{kind}_proj.weight": W for kind in "qkvo"}
        places = [""] if layer < 3 else [f"experts.{number}." for number in range(count)]
        for kind in "gate", "up", "down":
            tensors |= {f"model.layers.{layer}.mlp.{place}{kind}_proj.weight": W for place in places}
    return tensors


def test_61_layers_of_256_experts_fit_one_screen():
    save("m", experts())
    screen = in_terminal("ls", "--summary", "m", size=(24, 110))
    assert len(screen.splitlines()) < 24 and width(screen) <= 110
    assert "model.layers.{0..2}.mlp.up_proj.weight" in screen
    assert re.search(
        r"layers.\{3..60\}.mlp.experts.\{0..255\}.up_proj.weight +F32 +\[4, 4\] .* 33% █{8}\n", screen
    )
    found = {group.pop("pattern"): group for group in groups("m")}
    assert found["model.layers.{3..60}.mlp.experts.{0..255}.up_proj.weight"] == {
        "dtype": "F32",
        "shape": [4, 4],
        "tensors": 58 * 256,
        "parameters": 58 * 256 * 16,
        "bytes": 58 * 256 * 64,
    }


@pytest.mark.parametrize("seed", range(12))
def test_the_patterns_expand_to_just_the_names_of_their_shape_and_type(seed):
    rng = random.Random(seed)
    numbers = [
        *map(str, range(rng.choice([3, 12]))),
        "00",
        "01",
        "02",
        "007",
        "20",
        "30",
        "40",
        "12345678901",
    ]
    forms = ["a.{}.w", "a.{}.e.{}.w", "layer{}.{}.conv{}", "{}", "{}_{}", "plain"]
    kinds = [f32(2), f32(3), f32(2).astype("f2")][: 1 + seed % 3]
    tensors = {rng.choice(forms).format(*rng.choices(numbers, k=3)): rng.choice(kinds) for _ in range(300)}
    save("m", tensors)
    found, seen = groups("m"), []
    lines = run("bash", input="".join(f"echo {group['pattern']}\n" for group in found)).stdout.splitlines()
    for group, line in zip(found, lines, strict=True):
        seen += (names := line.split())
        if len(names) > 1:
            listed = json.loads(tm("ls", "--json", "m", group["pattern"]).stdout)["tensors"]
            assert {tensor["name"] for tensor in listed} == set(names)
        assert {(tensors[name].shape, tensors[name].nbytes * len(names)) for name in names} == {
            (tuple(group["shape"]), group["bytes"])
        }
    assert sorted(seen) == sorted(tensors) and len(found) < len(tensors)


def test_braces_choose_tensors():
    save("m", {f"h.{layer}.{kind}": W for layer in range(12) for kind in "kv"} | {"{a,b}": W})
    assert patterns("m", "--exclude=*.{1,{5..999999999}}.*", "--exclude={a,b}") == [
        f"h.{{0,{{2..4}}}}.{kind}" for kind in "kv"
    ]
    assert patterns("m", "h.{11..0..5}.{k,x}") == ["h.{1,6,11}.k"]
    assert patterns("m", "{" + "model.layers.0.mlp.weight," * 1000 + "h.7.v}") == ["h.7.v"]
    for glob in "h.{1}.k", "h.{1,2.k", "h.\\{1,2}.k", "h.{01..03}.k", "{" * 5000:
        assert "no tensor matches" in tm("ls", "m", glob, code=1).stderr


def test_a_resnet_keeps_its_stages_apart_and_names_without_numbers_stay():
    save("m", {f"layer{s}.{b}.conv{c}.weight": f32(s, 2) for s in (1, 2) for b in range(3) for c in (1, 2)})
    assert patterns("m") == [f"layer{stage}.{{0..2}}.conv{{1,2}}.weight" for stage in (1, 2)]
    assert patterns("m", "*.0.*", "--exclude=layer2*") == ["layer1.0.conv{1,2}.weight"]
    save("m", {"in": W, "out": W})
    assert patterns("m") == ["in", "out"]
    save("m", {})
    assert patterns("m") == [] and "0 tensors" in tm("ls", "--summary", "m").stdout


def test_the_smallest_of_too_many_groups_share_a_row():
    save("m", {a + b: f32(1) for a in "abcdefghij" for b in "abcdefghij"} | {"zz": f32(100)})
    screen = in_terminal("ls", "--summary", "m")
    shown = len(re.findall(r"^\w\w ", screen, re.MULTILINE))
    assert len(screen.splitlines()) < 24 and re.search(r"^zz .* 50% █", screen, re.MULTILINE)
    assert f"and {101 - shown} tensors in smaller groups" in screen


def test_components_quantization_and_metadata_follow():
    layers = reference({f"l.{number}.w": W for number in range(3)}, {"format": "pt"})
    files = {f"{part}/model.safetensors": layers for part in ("text_encoder_1", "text_encoder_2")}
    write_folder("p", files | {"model_index.json": "{}"})
    assert patterns("p") == [f"text_encoder_{number}/l.{{0..2}}.w" for number in (1, 2)]
    text = tm("ls", "--summary", "p").stdout
    assert "component text_encoder_2/: 3 tensors, 192 bytes" in text and "format=pt" in text
    config = json.dumps({"quantization_config": {"quant_method": "fp8"}})
    codes = {"l.weight": Stored("F8_E4M3", (2, 2), bytes(4)), "l.weight_scale": f32(1, start=1)}
    write_folder("q", {"model.safetensors": reference(codes), "config.json": config})
    assert "quantized by fp8: 1 weight as codes" in tm("ls", "--summary", "q").stdout
    Path("g").write_bytes(gguf_of({"blk.0.w": W, "blk.1.w": W}))
    assert patterns("g") == ["blk.{0,1}.w"]


def every_fate():
    a = {f"h.{layer}.{kind}": W for layer in range(5) for kind in ("x", "y")} | {"head": W}
    b = a | {"h.0.x": W * 1.001, "h.0.y": W * 2, "h.1.x": W * np.inf, "h.1.y": f32(2), "h.2.z": W + 7}
    del b["h.2.x"]
    save("a", a), save("b", b)


def test_each_fate_has_its_own_sign_without_colour():
    every_fate()
    assert tm("diff", "a", "b", "--map", code=1).stdout == MAP
    assert in_terminal("diff", "a", "b", "--map", NO_COLOR="1") == MAP
    assert in_terminal("diff", "a", "b", "--map", TERM="dumb") == MAP
    coloured = in_terminal("diff", "a", "b", "--map")
    assert "\033[38;5;" in coloured and re.sub(r"\033\[[0-9;]*m", "", coloured) == MAP
    assert "tensors: 11 unchanged" in tm("diff", "a", "a", "--map").stdout


MAP = """\
·· head

h.*
     x
     │  y
     │  │  z
   0 ▁▁ ██
   1 !! ##
   2 -- ·· ++
3..4 ·· ··

▁▁ ▂▂ ▃▃ ▄▄ ▅▅ ▆▆ ▇▇ ██ relative error, 0.001 to 1
·· unchanged
++ added
-- removed
## reshaped
!! not finite
tensors: 6 unchanged, 2 changed, 1 added, 1 removed, 1 reshaped, 1 not finite
"""


def test_a_larger_error_has_a_higher_block_and_experts_share_a_cell():
    names = [f"h.{layer}.e.{expert}.w" for layer in range(8) for expert in range(20)]
    save("a", dict.fromkeys(names, W))
    save(
        "b", dict.fromkeys(names, W) | {f"h.{n}.e.{n}.w": W * np.float32(1 + 2.0**n / 128) for n in range(8)}
    )
    text = tm("diff", "a", "b", "--map", code=1).stdout
    assert "".join(re.findall(r"^\d (.)", text, re.MULTILINE)) == BLOCKS and text.count("e.*.w") == 1
    assert "152 unchanged, 8 changed" in text
    assert "160 unchanged" in tm("diff", "a", "b", "--map", "--rtol=0.6").stdout


HOSTILE = ["<script>&amp;\"']]>", "\033[2J\a\n", "\uffff\ufffe", "模型" * 60, "\u202e"]


@pytest.mark.parametrize("columns", [40, 60, 80, 132])
def test_nothing_is_wider_than_the_terminal_or_drives_it(columns):
    names = [
        f"{name}.{layer}.{kind}{name}" for name in HOSTILE for layer in range(2) for kind in "abcdefghijklmn"
    ]
    save("a", dict.fromkeys(names + HOSTILE, W), {HOSTILE[1]: HOSTILE[3]})
    save("b", dict.fromkeys(names + HOSTILE, W * 2), {HOSTILE[1]: HOSTILE[3]})
    for command in ["ls", "--summary", "a"], ["diff", "--map", "a", "b"]:
        screen = in_terminal(*command, size=(200, columns), NO_COLOR="1")
        assert not set(screen) & set("\033\a\u202e")
        assert width(re.sub(r"(?m)^(total|F32) .*$", "", screen)) <= columns
        assert (
            tm(*command, code=None, env=os.environ | {"COLUMNS": str(columns), "LINES": "200"}).stdout
            == screen
        )


def test_the_picture_has_a_cell_for_each_tensor():
    every_fate()
    os.chmod("b", 0o600)
    done = tm("diff", "a", "b", "--plot=d.svg", "--json", code=1)
    assert json.loads(done.stdout)["added"] == ["h.2.z"] and os.stat("d.svg").st_mode & 0o777 == 0o600
    boxes = [
        (box.findtext(SVG + "title"), box.get("fill"))
        for box in ElementTree.parse("d.svg").iter(SVG + "rect")
    ]
    assert [hint for hint, _ in boxes[1:13]] == [
        "unchanged",
        "0.001",
        "1",
        "not finite",
        "reshaped",
        "removed",
        "unchanged",
        "added",
        *["unchanged"] * 4,
    ]
    assert len({fill for _, fill in boxes[1:13]}) == 7


def test_names_stay_text_in_the_picture():
    names = HOSTILE + [f"{name}.0.{name}" for name in HOSTILE]
    save("<a>&", dict.fromkeys(names, W)), save("b", dict.fromkeys(names, W * 2))
    tm("diff", "<a>&", "b", "--plot=d.svg", code=1)
    picture = ElementTree.parse("d.svg")
    assert {each.tag.removeprefix(SVG) for each in picture.iter()} == {"svg", "rect", "title", "text"}
    assert {HOSTILE[0], "<a>& → b"} <= {text.text for text in picture.iter(SVG + "text")}


def test_what_cannot_be_drawn_is_refused():
    every_fate()
    before = Path("a").read_bytes()
    assert ".svg" in tm("diff", "a", "b", "--plot=a", code=2).stderr and Path("a").read_bytes() == before
    assert "No such file" in tm("diff", "a", "b", "--plot=no/d.svg", code=2).stderr
    tm("diff", "a", "b", "--map", "--json", code=2), tm("ls", "a", "--summary", "--stats", code=2)
    letters = str.maketrans("0123456789", "abcdefghij")
    save("wide", {f"h.{n}.{str(n).translate(letters)}": f32(1) for n in range(2001)})
    assert "limit of 4,000,000 cells" in tm("diff", "wide", "wide", "--map", code=2).stderr
