"""The check of weights against their config, judged by transformers."""

import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import architectures
import gguf
import numpy as np
import pytest
import torch
import transformers
from harness import Mount, tm
from safetensors.torch import load_file

pytestmark = pytest.mark.filterwarnings("ignore")
LLAMA = dict(vocab_size=64, hidden_size=32, intermediate_size=48, num_hidden_layers=3, num_attention_heads=2)
TOKENS = torch.tensor([[5, 17, 42]])
# $TM_ARCHITECTURES=1 takes them all.
EVERY = int(os.environ.get("TM_ARCHITECTURES", 3))


def misfits(folder):
    return json.loads(tm("check", "--json", folder, code=None).stdout)["problems"]


def last_layer(tensors):
    """The prefix of the last layer of the stack that has the most tensors."""
    places = [found.groups() for name in tensors if (found := re.match(r"(.*?\.)(\d+)\.", name))]
    if not places:
        return None
    stack = Counter(stack for stack, _ in places).most_common(1)[0][0]
    return f"{stack}{max(int(number) for prefix, number in places if prefix == stack)}."


def grown(tensors):
    """The tensors that have a row for each token, with five more."""
    return {
        name: torch.cat([tensor, tensor[:5]])
        for name, tensor in tensors.items()
        if tensor.ndim and len(tensor) == architectures.WORDS
    }


def count_catch(counts, kind, status, folder):
    counts[kind] += 1
    counts[kind, "publish"] += status == 3
    counts[kind, "check"] += bool(misfits(folder))


def prune_rightly(name, tensors):
    """Makes m/ the same model with two layers, if that is only a matter of removing tensors."""
    if not (model := architectures.tiny(name, 2)):
        return False
    model.save_pretrained("two")
    kept = load_file("two/model.safetensors")
    if len(kept) == len(tensors) or any(
        key not in tensors or tensors[key].shape != kept[key].shape for key in kept
    ):
        return False
    mount = Mount("m", "-O", "pruned/")
    for key in tensors.keys() - kept.keys():
        os.remove(mount / f"{key}.npy")
    shutil.copy("two/config.json", mount.path)
    assert mount.unmount().stderr == "", name
    return True


@pytest.mark.timeout(900)
def test_no_architecture_raises_an_alarm_and_most_damage_does(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    counts, missed = Counter(), []
    for name in architectures.names()[::EVERY]:
        if not (model := architectures.tiny(name)):
            continue
        model.save_pretrained("m")
        counts["models"] += 1
        assert misfits("m") == [], name
        assert tm("pack", "m", "--cast", "BF16", "--max-shard-size", "50KB", "-O", "same/").stderr == "", name
        tensors = load_file("m/model.safetensors")
        counts["pruned"] += prune_rightly(name, tensors)
        if layer := last_layer(tensors):
            status = tm("pack", "m", "--exclude", f"{layer}*", "-O", "short/", code=None).returncode
            count_catch(counts, "layer", status, "short")
            missed += [f"{name} {layer}"] * (status != 3)
        if rows := grown(tensors):
            mount = Mount("m", "-O", "grown/")
            for key, tensor in rows.items():
                np.save(mount / f"{key}.npy", tensor.numpy())
            count_catch(counts, "rows", status := mount.unmount(code=None).returncode, "grown")
            missed += [f"{name} {list(rows)}"] * (status != 3)
        for folder in ("m", "same", "two", "pruned", "short", "grown"):
            shutil.rmtree(folder, ignore_errors=True)
    print(counts, *missed, sep="\n")
    assert counts["models"] >= 100 and counts["pruned"] >= 100
    for kind in ("layer", "rows"):
        assert counts[kind, "publish"] > 0.85 * counts[kind] and counts[kind, "check"] > 0.8 * counts[kind]


def llama(folder="m", **options):
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA))
    model.save_pretrained(folder, **options)
    return model


def loads_whole(folder):
    try:
        model, found = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    except (RuntimeError, OSError):
        return None
    return None if any(found.values()) else model


def test_one_shard():
    llama(max_shard_size="40KB")
    for number, shard in enumerate(Path("m").glob("model-*")):
        tm("pack", shard, "-O", f"{number}/", code=3)
        assert not loads_whole(str(number)) and misfits(str(number))


@pytest.mark.parametrize("form", ["lightning", "gguf"])
def test_other_weights_beside_the_config(form):
    state = llama().state_dict()
    os.remove("m/model.safetensors")
    if form == "lightning":
        torch.save({"state_dict": state, "epoch": 1}, "m/last.ckpt")
    else:
        writer, names = (
            gguf.GGUFWriter("m/m.gguf", "llama"),
            gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 3),
        )
        for name, tensor in state.items():
            writer.add_tensor(names.get_name(name, [".weight"]), tensor.numpy())
        writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
        writer.close()
    tm("pack", "m", "-O", "out/", "--unwrap=none", code=3)
    assert not loads_whole("out") and misfits("out")
    if form == "lightning":
        tm("pack", "m", "--rename", "^state_dict/=", "-O", "unwrapped/")
        assert loads_whole("unwrapped")


def test_the_change_that_a_message_names_makes_it_load():
    model = llama()
    mount = Mount("m", "--exclude", "*.layers.2.*", "-O", "out/")
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        np.save(mount / f"{name}.npy", np.pad(model.state_dict()[name].numpy(), [(0, 3), (0, 0)]))
    said = mount.commit(code=3).stderr
    assert not loads_whole("out")
    changes = {key: int(value) for key, value in re.findall(r"json: (\w+) is .*; set it to (\d+)", said)}
    assert changes == {"num_hidden_layers": 2, "vocab_size": 67}
    (mount / "config.json").write_text(json.dumps(json.loads(Path("m/config.json").read_text()) | changes))
    mount.unmount()
    assert loads_whole("out")


def test_editing_one_of_gpt2s_tied_weights():
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=64, n_embd=8, n_layer=1, n_head=2)
    )
    model.config.save_pretrained("m")
    torch.save(model.state_dict(), "m/pytorch_model.bin")
    mount = Mount("m", "-O", "out/")
    np.load(mount / "transformer.wte.weight.npy", mmap_mode="r+")[3] = 1
    assert "'transformer.wte.weight' and 'lm_head.weight' are tied" in mount.commit(code=3).stderr
    os.remove(mount / "lm_head.weight.npy")
    mount.unmount()
    assert (loads_whole("out").lm_head.weight[3] == 1).all()


@pytest.mark.parametrize("options", [[], ["--max-shard-size", "40KB"]])
def test_a_config_that_states_its_file(options):
    model = llama()
    os.rename("m/model.safetensors", "m/own.safetensors")
    config = json.loads(Path("m/config.json").read_text()) | {"transformers_weights": "own.safetensors"}
    Path("m/config.json").write_text(json.dumps(config))
    for output in ("out/", "m/"):
        tm("pack", "m", *options, "-O", output)
        assert torch.equal(loads_whole(output)(TOKENS).logits, model(TOKENS).logits)


def test_a_cast_rounds_what_transformers_does():
    torch.manual_seed(0)
    model = architectures.tiny("Glm4MoeForCausalLM")
    for name, tensor in model.state_dict().items():
        if "e_score" in name:
            tensor.normal_()
    model.save_pretrained("m")
    assert "routers" in tm("pack", "m", "--cast", "BF16", "-O", "out/").stdout
    want = transformers.AutoModelForCausalLM.from_pretrained("m", dtype=torch.bfloat16).state_dict()
    assert {tensor.dtype for tensor in want.values()} == {torch.bfloat16, torch.float32}
    torch.testing.assert_close(loads_whole("out").state_dict(), want, rtol=0, atol=0)
