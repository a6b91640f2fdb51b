"""--include, --exclude, --rename, --cast and --dry-run, and what the summaries say of them."""

import os

import numpy as np
import pytest
from harness import Mount, read_folder, tm
from judges import BF16, all_stored, f32, load, save

TENSORS = {"model.a.weight": f32(2), "model.norm.weight": f32(3), "optimizer.a": f32(4), "step": f32(1)}
CHOICE = ["--include", "*.*", "--exclude", "optimizer.*", "--rename", r"^model\.(\w+)=\1_", "--rename", "_=2"]
CHOSEN = {"a2.weight": f32(2), "norm2.weight": f32(3)}


@pytest.mark.parametrize("output", ["out", "m"])
@pytest.mark.parametrize("way", ["pack", "mount", "resumed"])
def test_a_choice_is_an_edit(way, output):
    save("m", TENSORS)
    command = ["m", "-O", output, "--force", *CHOICE]
    if way == "resumed":
        first = Mount(*command, "--no-autosave")
        os.utime(first / "a2.weight.npy")
        first.kill()
    summary = (tm("pack", *command) if way == "pack" else Mount(*command).unmount()).stdout
    assert load(output) == all_stored(CHOSEN) and "2 removed" in summary and "2 renamed" in summary


def test_a_resume_needs_the_same_choice():
    save("m", TENSORS)
    mount = Mount("m", "-O", "out", "--no-autosave", *CHOICE)
    np.save(mount / "new.npy", f32(5))
    mount.kill()
    assert "--include" in tm("m", "mnt", "-O", "out", code=1).stderr
    Mount("m", "-O", "out", *CHOICE).unmount()
    assert load("out") == all_stored(CHOSEN | {"new": f32(5)})


def test_reading_commands_choose_too():
    save("m", TENSORS)
    tm("extract", "m", "arrays", *CHOICE)
    assert {name: np.load(f"arrays/{name}").size for name in os.listdir("arrays")} == {
        "a2.weight.npy": 2,
        "norm2.weight.npy": 3,
    }


@pytest.mark.parametrize("command", [["pack", "m"], ["m", "mnt"]], ids=["pack", "mount"])
@pytest.mark.parametrize(
    ("option", "code", "cause"),
    [
        ("--include=none", 1, "no tensor matches"),
        ("--exclude=none", 1, "no tensor matches"),
        ("--rename=none=x", 1, "no tensor matches"),
        ("--cast=none=F16", 1, "no tensor matches"),
        ("--rename=(=x", 2, "regular expression"),
        ("--rename=^optimizer.a=step", 1, "'optimizer.a'"),
        ("--cast=step=I8", 2, "I8"),
    ],
)
def test_a_bad_pattern_is_refused_before_anything_is_written(command, option, code, cause):
    save("m", TENSORS)
    assert cause in tm(*command, "-O", "out", option, code=code).stderr
    assert os.listdir() == ["m"]


def test_the_last_cast_wins_and_scales_are_spared():
    scale = np.full(1, 2e-8, np.float32)
    save(
        "m",
        {
            "q.weight": f32(2).astype("float8_e4m3fn"),
            "third": f32(2) / 3,
            "q.weight_scale_inv": scale,
            "norm": f32(2),
            "tiny": scale,
        },
    )
    summary = tm("pack", "m", "-O", "out", "--cast", "half", "--cast", "norm=keep").stdout
    assert {name for name, tensor in load("out").items() if tensor.dtype == "F32"} == {
        "q.weight_scale_inv",
        "norm",
    }
    assert "tiny: 1 value became zero" in summary
    third = np.float32(1) / 3
    assert f"{abs(np.float32(np.float16(third)) - third) / third:.3g}, in third" in summary
    tm("pack", "m", "-O", "named", "--cast", "*_inv=bfloat16")
    assert load("named")["q.weight_scale_inv"].data == scale.astype(BF16).tobytes()


def test_a_dry_run_tells_what_a_real_one_writes():
    save("in/model.safetensors", {name: array / 3 for name, array in TENSORS.items()})
    command = ["pack", "in", "-O", "out/", "--cast", "BF16", "--max-shard-size", "10"]
    told = tm(*command, "--dry-run").stdout
    assert os.listdir() == ["in"]
    summary = tm(*command).stdout.replace("packed", "would pack")
    assert told.startswith(summary)
    sizes = {line.split()[1]: int(line.split()[0]) for line in told.removeprefix(summary).splitlines()}
    assert sizes == {name: len(data) for name, data in read_folder("out").items()}


def test_a_new_float32_tensor_in_a_bf16_model_is_pointed_out():
    save("m", {"a": f32(90).astype(BF16), "b": f32(90).astype(BF16)})
    mount = Mount("m", "-O", "out")
    np.save(mount / "new.npy", f32(2))
    assert "--cast BF16" in mount.unmount().stdout


def test_a_discard_says_what_was_already_published():
    mount = Mount("-O", "out")
    np.save(mount / "early.npy", f32(2))
    mount.commit()
    assert "already published" in mount.unmount("--discard").stdout
    assert list(load("out")) == ["early"]
