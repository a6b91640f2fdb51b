"""Weights held against their config. loaders/test_fit.py has transformers judge the same."""

import json
import os
from pathlib import Path

import forge
import ml_dtypes
import numpy as np
import pytest
from harness import Mount, tm
from judges import f32, load, save

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
CONFIG = dict(
    architectures=["LlamaForCausalLM"],
    model_type="llama",
    num_hidden_layers=3,
    num_attention_heads=2,
    hidden_size=4,
    vocab_size=10,
    tie_word_embeddings=False,
)
QUANTIZED = {"quantization_config": {"quant_method": "fp8"}}


def layer(number, prefix="model.layers"):
    names = ("self_attn.q_proj.weight", "self_attn.o_proj.weight", "mlp.up_proj.weight")
    return {f"{prefix}.{number}.{name}": f32(4, 4, start=number) for name in names}


def weights(*layers, rows=10):
    ends = {EMBEDDING: f32(rows, 4), HEAD: f32(rows, 4, start=7), "model.norm.weight": f32(4)}
    return ends | {name: array for n in layers or range(3) for name, array in layer(n).items()}


def without(tensors, *names):
    return {name: array for name, array in tensors.items() if name not in names}


def model(tensors=None, folder="m", name="model.safetensors", **config):
    save(f"{folder}/{name}", tensors or weights(), {"format": "pt"})
    Path(folder, "config.json").write_text(json.dumps(CONFIG | config))


def problems(folder):
    report = tm("check", "--json", folder, code=None)
    assert report.returncode == (not json.loads(report.stdout)["ok"])
    return json.loads(report.stdout)["problems"]


# The tensors, the changes to the config, and what the message names.
MISFITS = {
    "a layer too few": (weights(0, 1), {}, ["num_hidden_layers is 3", "'model.layers.1.", "set it to 2"]),
    "a layer too many": (
        weights(0, 1, 2, 3),
        {},
        ["num_hidden_layers is 3", "'model.layers.3.", "set it to 4"],
    ),
    "a gap": (weights(0, 2), {}, ["num_hidden_layers", "'model.layers.1.*'", "renumber"]),
    "a gap and a config that counts": (weights(0, 2), {"num_hidden_layers": 2}, ["'model.layers.1.*'"]),
    "a list of another length": (
        weights(0, 1),
        {"num_hidden_layers": 2, "layer_types": ["full_attention"] * 3},
        ["layer_types has 3 items"],
    ),
    "as many as another key says": (weights(0, 1), {"max_window_layers": 2}, ["set it to 2"]),
    "no layers": (without(weights(0), *layer(0)), {}, ["num_hidden_layers is 3", "no tensor"]),
    "more rows": (weights() | {EMBEDDING: f32(12, 4)}, {}, ["vocab_size is 10", EMBEDDING, "set it to 12"]),
    "a head of fewer": (weights() | {HEAD: f32(8, 4)}, {}, ["vocab_size is 10", HEAD, "set it to 8"]),
    "another width": (weights(), {"hidden_size": 8}, ["hidden_size is 8", "set it to 4"]),
    "no head": (without(weights(), HEAD), {}, ["tie_word_embeddings is false", HEAD]),
    "no embedding": (without(weights(), HEAD, EMBEDDING), {}, ["vocab_size is 10", EMBEDDING]),
    "tied, and different": (
        weights(),
        {"tie_word_embeddings": True},
        ["tie_word_embeddings", HEAD, EMBEDDING],
    ),
    "plain weights": (weights(), QUANTIZED, ["quantization_config", "'model.layers.", "remove it"]),
    "a wrapper": ({f"module.{name}": array for name, array in weights().items()}, {}, ["without 'module.'"]),
    "an attribute": ({f"net.{name}": array for name, array in weights().items()}, {}, ["without 'net.'"]),
    "compiled": (
        {f"_orig_mod.{name}": array for name, array in weights().items()},
        {},
        ["without '_orig_mod.'"],
    ),
    "nested": (
        weights(0, 1) | layer(0, "vision.layers") | layer(1, "vision.layers"),
        {"num_hidden_layers": None, "text_config": CONFIG, "vision_config": {"num_hidden_layers": 2}},
        ["text_config.num_hidden_layers is 3"],
    ),
}
FITS = {
    "whole": (weights(), {}),
    "tied, and stored once": (without(weights(), HEAD), {"tie_word_embeddings": True}),
    "tied, and only the head": (without(weights(), EMBEDDING), {"tie_word_embeddings": True}),
    "tied, and equal": (weights() | {HEAD: f32(10, 4).astype("f2")}, {"tie_word_embeddings": True}),
    "a layer that predicts further": (weights(0, 1, 2, 3), {"num_nextn_predict_layers": 1}),
    "without that layer": (weights(), {"num_nextn_predict_layers": 1}),
    "padded": (weights(rows=16), {"pad_vocab_size_multiple": 8}),
    "padded by its own code": (weights(rows=16), {"auto_map": {}, "model_type": "own"}),
    "a layer with no weights": (weights(0, 2), {"auto_map": {}}),
    "one layer with no number": (
        {name.replace("s.0", ""): array for name, array in weights(0).items()},
        {"num_hidden_layers": 1},
    ),
    "a base model": ({name[6:]: array for name, array in without(weights(), HEAD).items()}, {}),
    "a part that the config leaves out": (weights() | layer(0, "vision.layers"), {}),
    "a part that only the config has": (weights(), {"vision_config": {"num_hidden_layers": 7}}),
    "activations quantized": (weights(), {"quantization_config": {"quant_method": "compressed-tensors"}}),
    "nobody's config": (weights(0), {"model_type": None, "architectures": None}),
}


@pytest.mark.parametrize("case", MISFITS)
def test_a_misfit_is_a_problem_and_a_warning_for_what_is_made_from_it(case):
    tensors, config, words = MISFITS[case]
    model(tensors, **config)
    found = problems("m")
    assert found and all(word in found[0] for word in ["config.json: ", *words]), found
    assert Mount("m", at="shown").status()["misfits"] == found
    said = tm("pack", "m", "--cast", "F16", "-O", "out/", "--unwrap=none").stderr
    mount = Mount("m", "-O", "again/", "--unwrap=none")
    assert mount.status()["misfits"] == []
    # Tied weights that nobody has touched are not read.
    assert case.startswith("tied") or (
        words[0] in said and "warning" in said and found[0] in mount.unmount().stderr
    )


@pytest.mark.parametrize("output", ["out/", "m/", "m/model.safetensors"])
@pytest.mark.parametrize("case", MISFITS)
def test_a_misfit_that_is_made_gives_status_3(case, output):
    tensors, config, words = MISFITS[case]
    model()
    mount = Mount("m", "-O", output)
    for name in weights():
        if name not in tensors:
            os.remove(mount / f"{name}.npy")
    for name, array in tensors.items():
        if not np.array_equal(array, weights().get(name)):
            np.save(mount / f"{name}.npy", array)
    Path("mnt" if output.endswith("/") else "m", "config.json").write_text(json.dumps(CONFIG | config))
    found = mount.status()["misfits"]
    assert found and all(word in found[0] for word in words), found
    assert found[0] in tm("status", "mnt").stdout and found[0] in mount.commit(code=3).stderr
    assert found[0] in mount.unmount(code=3).stderr
    assert set(load(output)) == set(tensors) and not [name for name in os.listdir() if "tensormount" in name]


@pytest.mark.parametrize("case", FITS)
def test_no_false_alarm(case):
    tensors, config = FITS[case]
    model(tensors, **config)
    assert problems("m") == [] and tm("pack", "m", "--cast", "BF16", "-O", "out/").stderr == ""


@pytest.mark.parametrize("where", ["mnt", "mnt/.model", "out"])
def test_doing_as_the_message_says_mends_it(where):
    model()
    mount = Mount("m", "--exclude", "*.layers.2.*", "-O", "out/")
    assert "set it to 2" in mount.commit(code=3).stderr
    Path(where, "config.json").write_text(json.dumps(CONFIG | {"num_hidden_layers": 2}))
    assert mount.status()["misfits"] == [] and mount.unmount().stderr == "" and problems("out") == []


def test_a_dry_run_says_what_pack_does_and_a_file_has_no_config():
    model()
    pack = ["pack", "m", "--exclude", "*.layers.2.*", "-O"]
    rehearsed = tm(*pack, "out/", "--dry-run", code=3).stderr
    assert "set it to 2" in rehearsed and not os.path.exists("out")
    assert tm(*pack, "out/", code=3).stderr == rehearsed and len(load("out")) == 9
    tm(*pack, "file.safetensors")
    tm("check", "m", "--exclude", "*.layers.2.*")


def test_a_worse_misfit_is_not_the_one_that_the_source_had():
    model(weights(0, 1))
    assert "set it to 1" in tm("pack", "m", "--exclude", "*.layers.1.*", "-O", "out/", code=3).stderr


@pytest.mark.parametrize(
    ("exclude", "cause"),
    [
        ("*.layers.2.*", "set it to 2"),
        ("*.1.mlp.*", "has lost"),
        ("lm_head.*", "lm_head"),
        ("*.mlp.*", "has lost"),
        ("*.norm.*", None),
    ],
)
def test_what_agreed_in_the_source_must_still_agree(exclude, cause):
    model(model_type=None, architectures=None)
    said = tm("pack", "m", "--exclude", exclude, "-O", "out/", code=3 if cause else 0).stderr
    assert (cause or "") in said and problems("out") == []


@pytest.mark.parametrize(("start", "code"), [(7, 3), (0, 0)])
def test_a_head_may_go_only_if_it_was_tied(start, code):
    model(weights() | {HEAD: f32(10, 4, start=start)}, tie_word_embeddings=None)
    assert (HEAD in tm("pack", "m", "--exclude", HEAD, "-O", "out/", code=code).stderr) == bool(code)


def test_one_shard_is_no_model_but_all_of_them_are():
    model(folder="whole")
    tm("pack", "whole", "--max-shard-size", "300", "-O", "m/")
    shards = sorted(Path("m").glob("model-*"))
    for number, shard in enumerate(shards):
        assert f"{len(shards)} shards" in tm("pack", shard, "-O", f"{number}/", code=3).stderr
        tm("check", shard)
    tm("pack", *shards, "-O", "all/")
    os.remove(shards[1])
    assert "misfit" in tm("pack", "m", "--salvage", "-O", "salvaged/", code=3).stderr


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        (
            "last.ckpt",
            forge.state_dict({f"state_dict/{name}": f32(2) for name in weights()}),
            "'state_dict/'",
        ),
        ("pytorch_model.bin", forge.state_dict({f"model/{name}": f32(2) for name in weights()}), "'model/'"),
        ("m.gguf", forge.gguf_of({"token_embd.weight": f32(2), "blk.0.attn_q.weight": f32(2)}), "GGUF's"),
        ("head.pt", forge.state_dict({"value.weight": f32(2), "scale": f32(1)}), "num_hidden_layers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_weights_beside_a_config_make_no_model(name, data, cause):
    model()
    os.remove("m/model.safetensors")
    Path("m", name).write_bytes(data)
    assert (
        cause in tm("pack", "m", "-O", "out/", "--unwrap=none", code=3).stderr and cause in problems("out")[0]
    )
    assert "misfit" in tm("pack", "m", "-O", "unwrapped/", code=3).stderr


def test_only_the_weights_that_a_loader_takes_are_judged_for_each_component():
    model(folder="p/a"), model(folder="p/b")
    save("p/a/value_head.safetensors", {"v": f32(1)})
    Path("p/model_index.json").write_text("{}")
    assert problems("p") == []
    said = tm("pack", "p", "--exclude", "b/*.layers.2.*", "-O", "out/", code=3).stderr
    assert said.count("misfit") == 1 and "b/config.json: num_hidden_layers" in said


def test_weights_that_a_pickle_ties_must_be_edited_together():
    model(tie_word_embeddings=None, num_hidden_layers=None, vocab_size=None, hidden_size=None)
    os.remove("m/model.safetensors")
    shared = {name: forge.tensor("0", 4) for name in ("first.weight", "second.weight")}
    Path("m/pytorch_model.bin").write_bytes(forge.torch_zip(shared, {"0": f32(4).tobytes()}))
    mount = Mount("m", "-O", "out/")
    np.save(mount / "first.weight.npy", f32(4, start=9))
    assert "'first.weight' and 'second.weight' are tied" in mount.commit(code=3).stderr
    np.save(mount / "second.weight.npy", f32(4, start=9))
    mount.unmount()


def test_the_config_must_say_whether_the_weights_are_quantized():
    name = "model.layers.0.mlp.up_proj.weight"
    model(weights() | {name: f32(4, 4).astype(ml_dtypes.float8_e4m3fn), f"{name}_scale": f32()}, **QUANTIZED)
    mount = Mount("m", "--dequantize", "-O", "out/")
    assert mount.status()["misfits"] == []
    (mount / "config.json").write_text(json.dumps(CONFIG | QUANTIZED))
    assert "quantization_config says" in mount.unmount(code=3).stderr
    assert "has lost" in tm("pack", "m", "--exclude", "*_scale", "-O", "bare/", code=3).stderr
    mount = Mount("m", "-O", "codes/")
    (mount / "config.json").write_text(json.dumps(CONFIG))
    assert "quantization_config is gone" in mount.unmount(code=3).stderr


@pytest.mark.parametrize(
    ("more", "config", "cause"),
    [
        ({}, {}, ""),
        (
            {"model.layers.0.conv.weight": f32(4, 3, 1)},
            {},
            "'model.layers.0.conv.weight' has its axes as MLX",
        ),
        (
            {},
            {"architectures": ["Gemma3ForConditionalGeneration"], "text_config": {"a": 1}},
            "only the language model",
        ),
    ],
)
def test_what_mlx_has_rearranged_is_no_model_for_transformers(more, config, cause):
    model(quantization={"bits": 8, "group_size": 4}, **config)
    codes = {HEAD: np.zeros((10, 1), "u4"), "lm_head.scales": f32(10, 1), "lm_head.biases": f32(10, 1)}
    save("m/model.safetensors", weights() | codes | more, {"format": "mlx"})
    tm("pack", "m", "-O", "same/")
    assert cause in tm("pack", "m", "--dequantize", "-O", "out/", code=3 if cause else 0).stderr


def names_in(path):
    return [entry["name"] for entry in json.loads(tm("ls", "--json", path).stdout)["tensors"]]


def stated(folder):
    return json.loads(Path(folder, "config.json").read_text())["transformers_weights"]


@pytest.mark.parametrize("output", ["out/", "m/"])
@pytest.mark.parametrize(
    "options", [[], ["--max-shard-size", "300"], ["--max-shard-size", "300", "--cast", "F16"]]
)
def test_a_config_follows_the_file_that_it_states(output, options):
    model(name="own.safetensors", transformers_weights="own.safetensors", dtype="float32")
    mount = Mount("m", *options, "-O", output)
    live = stated("mnt/.model")
    mount.commit()
    assert (
        stated(output) == live
        and len(names_in(output + live)) == 12
        and live.endswith(".json") == bool(options)
    )
    for name in weights():
        if name != EMBEDDING:
            os.remove(mount / f"{name}.npy")
    mount.unmount(code=3)
    assert names_in(output + stated(output)) == [EMBEDDING] and stated(output).endswith(".safetensors")


def test_a_stated_file_that_is_missing_is_a_problem_that_pack_mends():
    model(transformers_weights="gone.safetensors")
    assert "'gone.safetensors', which does not exist" in problems("m")[0]
    tm("pack", "m", "-O", "out/")
    assert problems("out") == [] and stated("out") == "model.safetensors"


def test_a_config_that_the_user_wrote_is_told_the_file():
    model(name="own.safetensors", transformers_weights="own.safetensors")
    mount = Mount("m", "-O", "out/")
    (mount / "config.json").write_bytes(Path("m/config.json").read_bytes())
    assert (
        "transformers_weights is 'own.safetensors', but the weights are in 'model.safetensors'"
        in mount.unmount(code=3).stderr
    )


def test_a_name_in_a_message_stays_text():
    model({name.replace(".2.", ".2.\x1b"): array for name, array in weights().items()}, num_hidden_layers=4)
    assert "\\x1b" in tm("check", "m", code=1).stdout and "\x1b" not in tm("pack", "m", "-O", "out/").stderr
