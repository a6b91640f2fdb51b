"""Components and companions: what a model folder keeps."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import FAULTY, MIB, Mount, paused, read_folder, run, tm, wait_until
from judges import all_stored, f32, load, metadata_of, save, save_sharded

AB = {"a": f32(8, 8), "b": f32(8, 8, start=1)}
WAYS = pytest.mark.parametrize("way", ["pack", "mount"])


def write(files):
    for path, content in files.items():
        Path("in", path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            save(Path("in", path), content)
        else:
            Path("in", path).write_text(content)


def convert(way, *options, output="out/"):
    if way == "pack":
        return tm("pack", "in", "-O", output, *options).stdout
    return Mount("in", "-O", output, *options).unmount().stdout


PIPELINE = {
    "model_index.json": "{}",
    "scheduler/scheduler_config.json": "{}",
    "text_encoder/config.json": '{"dtype": "float32"}',
    "text_encoder/model.safetensors": {"t": f32(2)},
    "unet/config.json": "{}",
    "unet/diffusion_pytorch_model.safetensors": AB,
}
MODELS = {
    "subfolders": {"model.safetensors": AB, "modules.json": "[]", "1_Pooling/deep/config.json": "{}"},
    "pipeline": PIPELINE,
    "one component": {name: file for name, file in PIPELINE.items() if "text" not in name},
    "two copies": {"model.safetensors": AB, "consolidated.safetensors": AB},
    "variants": {"model.safetensors": AB, "model.fp16.safetensors": AB},
    "unrelated index": {"model.safetensors": AB, "search.index.json": '{"words": []}'},
    "other format": PIPELINE | {"safety_checker/pytorch_model.bin": "weights"},
}


@WAYS
@pytest.mark.parametrize("model", MODELS)
def test_an_untouched_model_comes_out_the_same(way, model):
    write(MODELS[model])
    convert(way)
    assert read_folder("out") == read_folder("in")


@WAYS
def test_other_copies_of_the_weights_stay_behind_and_are_named(way):
    write(
        {"model.safetensors": AB, "pytorch_model.bin": "x", "onnx/model.onnx": "x", "training_args.bin": "x"}
    )
    summary = convert(way)
    assert set(read_folder("out")) == {"model.safetensors"}
    assert "pytorch_model.bin" in summary and "onnx/" in summary


def test_a_stale_index_is_passed_over():
    stale = json.dumps({"weight_map": {"a": "model-00001-of-00002.safetensors"}})
    write({"model.safetensors": AB, "model.safetensors.index.json": stale})
    assert "shards are missing" in tm("pack", "in", "-O", "out/").stderr
    assert load("out") == all_stored(AB)


@WAYS
def test_an_index_keeps_its_fields_and_a_shard_its_metadata(way):
    save_sharded("in", [{"a": AB["a"]}, {"b": AB["b"]}], {"part": "1"})
    save("in/model-00002-of-00002.safetensors", {"b": AB["b"]}, {"part": "2"})
    index = Path("in/model.safetensors.index.json")
    fields = {"total_size": 1, "total_parameters": 1, "origin": "run 7"}
    index.write_text(json.dumps(json.loads(index.read_text()) | {"metadata": fields}))
    convert(way, "--cast", "F16")
    written = json.loads(Path("out", index.name).read_text())["metadata"]
    assert written == {"total_size": 256, "total_parameters": 128, "origin": "run 7"}
    assert [metadata_of(shard)["part"] for shard in sorted(Path("out").glob("*.safetensors"))] == ["1", "2"]
    assert "part" in convert(way, "--max-shard-size", "1MB", output="one/")
    assert "part" not in (metadata_of("one/model.safetensors") or {})


@WAYS
def test_names_follow_the_loaders(way):
    write({"model.fp16.safetensors": AB, "lora/adapter_model.safetensors": AB})
    assert "not sharded" in convert(way, "--max-shard-size", "300")
    assert set(read_folder("out")) == {
        "lora/adapter_model.safetensors",
        "model.fp16-00001-of-00002.safetensors",
        "model.fp16-00002-of-00002.safetensors",
        "model.safetensors.index.fp16.json",
    }


@WAYS
@pytest.mark.parametrize("output", ["out/", "in/"])
def test_a_cast_changes_only_the_dtypes_of_the_config(way, output):
    config = '{"dtype" : "float32",\r\n "text": {"torch_dtype":"float32"}, "eps": 1e-05, "x": "dtype"}'
    write({"model.safetensors": AB, "config.json": config})
    convert(way, "--cast", "BF16", output=output)
    assert Path(output, "config.json").read_bytes() == config.replace("float32", "bfloat16").encode()


@pytest.mark.parametrize("output", ["out/", "in/"])
@pytest.mark.parametrize("killed", [False, True])
def test_a_written_config_replaces_the_sources(output, killed):
    write({"model.safetensors": AB, "config.json": "{}"})
    command = ["in", "-O", output, "--cast", "F16"]
    mount = Mount(*command)
    (mount / "config.json").write_text('{"dtype": "float32"}')
    assert mount.status()["pending"]["companions"] == 1
    if killed:
        mount.kill()
        mount = Mount(*command)
    assert "config.json: as you wrote it, so its dtype is not float16" in mount.commit().stdout
    assert Path(output, "config.json").read_text() == '{"dtype": "float32"}'
    (mount / "config.json").write_text('{"dtype": "float16"}')
    assert "dtype" not in mount.unmount().stdout


def test_a_broken_config_is_left_out():
    write({"model.safetensors": AB, "config.json": "{}"})
    mount = Mount("in", "-O", "out/")
    (mount / "config.json").write_text('{"layers": ')
    assert "invalid JSON" in mount.unmount(code=3).stderr
    assert Path("out/config.json").read_text() == "{}"


@pytest.mark.parametrize("output", ["out/", "in/"])
def test_a_tensor_moves_between_components(output):
    write(PIPELINE)
    mount = Mount("in", "-O", output)
    os.rename(mount / "unet/b.npy", mount / "text_encoder/c.npy")
    mount.unmount()
    assert load(f"{output}text_encoder") == all_stored({"t": f32(2), "c": AB["b"]})
    assert load(f"{output}unet/diffusion_pytorch_model.safetensors") == all_stored({"a": AB["a"]})


def test_a_file_output_is_refused_with_a_whole_component_as_advice():
    save_sharded("in", [{"a": AB["a"]}, {"b": AB["b"]}])
    write({"z/model.safetensors": AB})
    message = tm("pack", "in", "-O", "out", code=1).stderr
    assert "such as in/z/" in message and "-of-" not in message
    assert os.listdir() == ["in"]


def test_a_file_output_says_that_a_folder_would_keep_the_config():
    write({"model.safetensors": AB, "config.json": "{}"})
    assert "out/ would be a model folder" in Mount("in", "-O", "out").stderr


def large_companion(size):
    write({"model.safetensors": AB, "data.bin": ""})
    os.truncate("in/data.bin", size)


@pytest.mark.heavy
def test_a_large_companion_takes_no_memory():
    large_companion(400 * MIB)
    mount = Mount("in", "-O", "out/", "--companion=data.bin")
    mount.commit()
    assert mount.memory("VmHWM") < 40 * MIB
    run("cmp", "in/data.bin", "out/data.bin")


def test_an_interrupted_pack_leaves_no_model():
    large_companion(0)
    save("in/model.safetensors", {"w": np.zeros(8 * MIB, np.float32)})
    with subprocess.Popen(
        [FAULTY, "pack", "in", "-O", "out/"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **paused(),
    ) as pack:
        wait_until(lambda: list(Path().glob(".out.tensormount/**/*.safetensors")))
        pack.send_signal(signal.SIGINT)
        os.unlink("pause")
    assert pack.returncode != 0 and os.listdir() == ["in"]


@pytest.mark.parametrize("source", ["in", "in/model.safetensors"])
@pytest.mark.parametrize("path", ["config.json", "modules.json", "1_Pooling/config.json"])
@pytest.mark.parametrize(
    "text", ["", '{"layers": 2,}', "\ufeff{}", "version https://git-lfs.github.com/spec/v1"]
)
def test_check_reports_a_config_that_is_not_json(source, path, text):
    modules = '[{"path": ""}, {"path": "1_Pooling"}]'
    write({"model.safetensors": AB, "config.json": '{"eps": NaN}', "modules.json": modules})
    write({"1_Pooling/config.json": "{}"})
    tm("check", source)
    write({path: text})
    [problem] = json.loads(tm("check", "--json", source, code=1).stdout)["problems"]
    assert problem.startswith(f"in/{path}: invalid JSON")
