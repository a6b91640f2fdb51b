"""--unwrap. loaders/test_training.py has the real trainers and loaders."""

import json
import os

import numpy as np
import pytest
from forge import call, dcp_files, halves, saved
from harness import Mount, read_folder, tm, write_folder
from judges import all_stored, f32, load, metadata_of, save

MODEL = {"a.weight": f32(2, 2), "b.0.bias": f32(3)}
OTHER = {name: array + 1 for name, array in MODEL.items()}
TRAINER = {"optimizer": {"state": {0: {"exp_avg": f32(2)}}, "lr": 0.5}, "step": 7, "rng": f32(1)}
LIGHTNING = {"pytorch-lightning_version": "2.5.0"}
CONFIG = json.dumps({"model_type": "mine"})


def behind(prefix, state=MODEL):
    return {prefix + name: array for name, array in state.items()}


def run_of(value, config=CONFIG):
    write_folder("run", {"last.ckpt": saved(value), "config.json": config})


WRAPPED = {
    "state_dict": {"state_dict": MODEL} | TRAINER,
    "model_state_dict": {"model_state_dict": MODEL, "optimizer_state_dict": {"m": f32(1)}},
    "ddp": behind("module."),
    "compile": behind("_orig_mod."),
    "both, nested": {"model": behind("_orig_mod.module.")} | TRAINER,
    "compiled blocks": {
        "a._orig_mod.weight": MODEL["a.weight"],
        "b.0._checkpoint_wrapped_module.bias": MODEL["b.0.bias"],
    },
    "app": {"app": {"model": MODEL} | TRAINER},
    "lightning": {"state_dict": behind("anything._orig_mod.")} | LIGHTNING | TRAINER,
    "attribute": {"state_dict": behind("net.")},
    "unreadable beside": {"model": MODEL, "other": call("torch._utils _rebuild_sparse_tensor")},
    "at the top": behind("module.") | {"optimizer": {"m": f32(1)}},
    "the one with weights": {"generator": MODEL, "optim_g": {"m": f32(1)}},
    "plain": MODEL,
}


@pytest.mark.parametrize("kind", WRAPPED)
def test_a_model_folder_implies_it(kind):
    run_of(WRAPPED[kind])
    assert ("unwrapped: " in tm("pack", "run", "-O", "out/").stdout) == (kind != "plain")
    Mount("run", "-O", "mounted/").unmount()
    tm("pack", "run/last.ckpt", "-O", "file", "--unwrap", "auto")
    assert load("out") == load("mounted") == load("file") == all_stored(MODEL)
    assert sorted(os.listdir("out")) == ["config.json", "model.safetensors"]


def test_the_summary_names_what_stays_and_the_optimizers_numbers_stay_too():
    run_of(WRAPPED["state_dict"])
    assert (
        "unwrapped: took state_dict/*, and not optimizer/*, rng\n" in tm("pack", "run", "-O", "out/").stdout
    )
    assert metadata_of("out/model.safetensors") == {"format": "pt", "step": "7"}
    tm("pack", "run", "-O", "asked/", "--metadata=optimizer/lr")
    assert metadata_of("asked/model.safetensors")["optimizer/lr"] == "0.5"


def test_a_file_is_offered_it_and_a_folder_may_decline():
    run_of({"model": MODEL})
    assert "--unwrap auto" in tm("pack", "run", "-O", "file").stdout
    assert "--unwrap" in tm("pack", "run", "-O", "out/", "--unwrap=none", code=3).stderr
    assert load("file") == load("out") == all_stored(behind("model/"))
    assert "--unwrap" not in tm("pack", "run", "-O", "again", "--rename=^model/=").stdout


def test_all_that_read_a_source_take_it():
    run_of({"model": OTHER, "ema": behind("module.")})
    key = "--unwrap=ema/module"
    save("want", MODEL)
    (
        tm("diff", "run", "want", "*.*t", "*.*s", key),
        tm("diff", "want", "run", "*.*t", key),
        tm("extract", "run", "x", key),
    )
    assert "2 tensors" in tm("check", "run", key).stdout and tm("ls", "run", key).stdout.startswith(
        "a.weight"
    )
    assert (
        tm("cat", "run", "a.weight", key, text=False, errors=None).stdout == read_folder("x")["a.weight.npy"]
    )
    assert load(Mount("run", "-o", key[2:]) / ".model") == all_stored(MODEL)
    for command in ["ls"], ["check"], ["diff", "want"], ["pack", "-O", "out"], ["pack", "-O", "out/"]:
        done = tm(*command, "run", "--unwrap=teacher", code=None)
        assert done.returncode and "no tensor lies under --unwrap 'teacher'; the keys are" in done.stderr


@pytest.mark.parametrize(
    ("value", "keys", "key"),
    [
        ({"model": OTHER, "ema": behind("module.")} | TRAINER, "model, ema;", "ema"),
        (MODEL | {"ema": OTHER}, "/, ema;", "/"),
        ({"llm": MODEL, "llm_ema": OTHER} | TRAINER, "llm, llm_ema;", "llm"),
        ({"unet": MODEL, "ema": {"shadow_params": {0: f32(2)}}}, "unet, ema;", "unet"),
        ({"generator": MODEL, "critic": OTHER}, "generator, critic;", "generator"),
        (
            {"state_dict": behind("lm.") | {"criterion.weight": f32(1)}},
            "state_dict/lm, state_dict/criterion;",
            "state_dict/lm",
        ),
        ({"params": OTHER, "params_ema": MODEL}, "params, params_ema;", "params_ema"),
        (
            OTHER | {"ema_state_dict": MODEL},
            "/, ema_state_dict; take one with --unwrap KEY, or all with --unwrap none",
            "ema_state_dict/",
        ),
        (
            {"state_dict": behind("model.", OTHER) | behind("model_ema.")},
            "state_dict/model, state_dict/model_ema;",
            "state_dict/model_ema",
        ),
        (
            {"state_dict": behind("lm.") | {"loss.weight": f32(1)}} | LIGHTNING,
            "state_dict/lm, state_dict/loss;",
            "state_dict/lm",
        ),
    ],
)
def test_a_choice_is_left_to_the_user(value, keys, key):
    run_of(value)
    for arguments in ["pack", "run", "-O", "out/"], ["ls", "run", "--unwrap=auto"]:
        assert f"a choice of weights: {keys}" in tm(*arguments, code=1).stderr
    assert "--unwrap KEY" in tm("pack", "run", "-O", "file").stdout
    tm("pack", "run", "-O", "out/", "--unwrap", key)
    assert load("out") == all_stored(MODEL)


@pytest.mark.parametrize("attribute", ["llm", "model"])
@pytest.mark.parametrize("wrappers", ["", "_orig_mod.", "module.", "_orig_mod._fsdp_wrapped_module."])
def test_an_attribute_is_known_by_the_whole_language_model_in_it(attribute, wrappers):
    config = json.dumps({"model_type": "x", "architectures": ["XForCausalLM"], "num_hidden_layers": 1})
    model = behind("model.") | {"lm_head.weight": f32(2, 2)}
    held = behind(f"{attribute}.{wrappers}", model)
    run_of({"state_dict": held}, config)
    tm("pack", "run", "-O", "out/")
    assert load("out") == all_stored(model)
    run_of({"state_dict": held | {"probe.weight": f32(1)}}, config)
    assert f"state_dict/{attribute}, state_dict/probe;" in tm("pack", "run", "-O", "two/", code=1).stderr


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("attribute", ["encoder.", "module.backbone._orig_mod.", "model."])
@pytest.mark.parametrize(
    "model", [behind("mine.") | {"out.weight": f32(1)}, MODEL | {"lm_head.weight": f32(1)}]
)
def test_an_attribute_is_known_by_a_body_or_a_head(model, attribute, nested):
    held = behind(attribute, model)
    run_of(
        {"model": held} if nested else held,
        json.dumps({"model_type": "mine", "architectures": ["XLMHeadModel"]}),
    )
    tm("pack", "run", "-O", "out/")
    assert load("out") == all_stored(model)


@pytest.mark.parametrize(
    ("value", "off", "on"),
    [
        ({"model": behind("encoder.")} | TRAINER, "model/encoder", "model"),
        (behind("encoder."), "encoder", "/"),
        (behind("module.encoder."), "module.encoder", "module"),
    ],
)
def test_a_lone_module_that_may_be_the_models_own_is_a_choice(value, off, on):
    run_of(value)
    said = tm("pack", "run", "-O", "out/", code=1).stderr
    assert f"take it off with --unwrap {off}, or keep it with --unwrap {on}\n" in said
    tm("pack", "run", "-O", "off/", "--unwrap", off), tm("pack", "run", "-O", "on/", "--unwrap", on)
    assert load("off") == all_stored(MODEL) and load("on") == all_stored(behind("encoder."))


def test_a_model_that_generates_and_shows_neither_body_nor_head_is_a_choice():
    run_of(behind("model."), json.dumps({"model_type": "x", "architectures": ["XForConditionalGeneration"]}))
    assert "all weights lie in 'model'" in tm("pack", "run", "-O", "out/", code=1).stderr


@pytest.mark.parametrize("name", ["pytorch_model.bin", "value_head.bin"])
def test_a_bin_file_has_a_loaders_names(name):
    write_folder("run", {name: saved(behind("net.")), "config.json": CONFIG})
    tm("pack", f"run/{name}", "-O", "out/")
    assert load("out") == all_stored(behind("net."))


def test_keys_that_are_not_usual_are_listed():
    run_of({"generator": {"w": f32(1)}, "critic": {"w": f32(1)}})
    assert (
        "none of its keys is a usual one: generator, critic"
        in tm("ls", "run", "--unwrap=auto", code=1).stderr
    )


@pytest.mark.parametrize(
    ("state", "config"),
    [
        (behind("model.layers.0."), json.dumps({"model_type": "x", "architectures": ["XForCausalLM"]})),
        (behind("text_model."), CONFIG),
        (behind("mine."), CONFIG),
        (behind("base_model.model."), CONFIG),
        (behind("model."), "{}"),
        (behind("module.") | {"head.weight": f32(1)}, "{}"),
    ],
)
def test_a_models_own_prefix_stays(state, config):
    run_of({"state_dict": state}, config)
    tm("pack", "run", "-O", "out/", code=None)
    assert load("out") == all_stored(state)


@pytest.mark.parametrize(
    ("value", "options"),
    [
        ({"state_dict": MODEL} | TRAINER, ["--include=state_dict/*", "--rename=^state_dict/="]),
        ({"model": OTHER, "ema": MODEL}, ["--include=ema/*", "--rename=^ema/="]),
        (behind("module."), ["--rename=^module\\.="]),
        ({"model": MODEL | {"junk": f32(1)}}, ["--exclude=junk"]),
        ({"model": behind("x.")}, ["--rename=^x.="]),
    ],
)
def test_patterns_work_for_either_names(value, options):
    run_of(value)
    tm("pack", "run", "-O", "out/", *options)
    assert load("out") == all_stored(MODEL)


def test_safetensors_are_unwrapped_too_with_their_aliases_but_never_in_place():
    save(
        "m/model.safetensors", behind("_orig_mod."), {"_orig_mod.head.weight": "_orig_mod.a.weight", "k": "v"}
    )
    before = read_folder("m")
    tm("pack", "m", "-O", "out/")
    assert load("out") == all_stored(MODEL)
    assert metadata_of("out/model.safetensors") == {"head.weight": "a.weight", "k": "v"}
    assert "use --rename" in tm("pack", "m", "-O", "m/", "--unwrap=auto", code=1).stderr
    Mount("m", "-O", "m/").unmount()
    assert read_folder("m") == before


def test_slashes_of_another_framework_are_no_dicts():
    want = save("m/model.safetensors", {"params/dense/kernel": f32(2)})
    tm("pack", "m", "-O", "out/")
    assert load("out") == want


def test_names_that_become_one_or_reserved_are_refused():
    run_of(MODEL | {"a._orig_mod.w": f32(1), "a.w": f32(1)})
    assert "duplicate tensor name 'a.w'" in tm("pack", "run", "-O", "out/", code=1).stderr
    run_of({"model": {"__metadata__": f32(1)}})
    assert "reserves" in tm("pack", "run", "-O", "out/", code=1).stderr


def test_a_model_is_made_of_one_checkpoint():
    run_of({"model": MODEL})
    write_folder("run", {"best.ckpt": saved({"model": OTHER})})
    assert "there are 2: run/best.ckpt, run/last.ckpt" in tm("pack", "run", "-O", "out/", code=1).stderr
    tm("pack", "run", "-O", "out/", "--unwrap=none")


def test_the_optimizer_of_a_distributed_checkpoint_need_not_be_readable():
    def lose(tensors, places):
        del places["optimizer.m", (0,)]

    write_folder("m", dcp_files(behind("model/") | {"optimizer/m": f32(4)}, halves, edit=lose))
    tm("pack", "m", "-O", "out/")
    assert load("out") == all_stored(MODEL)


@pytest.mark.parametrize("options", [[], ["--unwrap=model"]])
def test_edits_resume_under_the_same_names(options):
    run_of({"model": MODEL | behind("model.", OTHER)}, "{}")
    mount = Mount("run", "-O", "out/", "--no-autosave", *options)
    mount.commit()
    np.save(mount / "a.weight.npy", f32(9))
    mount.kill()
    assert "cannot resume" in tm("run", "mnt", "-O", "out/", "--unwrap=auto", code=1).stderr
    assert "--unwrap" in tm("run", "mnt", "-O", "out/", "--unwrap=none", code=1).stderr
    Mount("run", "-O", "out/", *options).unmount()
    assert load("out") == all_stored(MODEL | behind("model.", OTHER) | {"a.weight": f32(9)})
