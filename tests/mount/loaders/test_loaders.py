"""Each result must load, and compute what the same change computes when it is made in memory."""

import gc
import json
import logging.handlers
import os
import re
import shutil
import sys
import warnings
from pathlib import Path

import diffusers
import huggingface_hub
import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers
from harness import ROOT, Mount, read_folder, run, sh, tm
from hubs import REPO
from judges import is_appended
from sentence_transformers import SentenceTransformer
from transformers import AutoModel

RECIPES = re.findall(
    r"## ([^\n]*)\n(?:(?!\n## ).)*?```sh\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL
)
NORM = "embeddings.LayerNorm.weight"


def tiny_bert():
    torch.manual_seed(0)
    sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
    return transformers.BertModel(transformers.BertConfig(vocab_size=200, **sizes)).eval()


def mini_lm():
    try:
        return huggingface_hub.snapshot_download(
            "sentence-transformers/all-MiniLM-L6-v2",
            allow_patterns=["model.safetensors", "*.json", "vocab.txt"],
        )
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"the hub is out of reach: {error}")


@pytest.fixture(params=["tiny", pytest.param("MiniLM", marks=pytest.mark.hub)])
def model(request):
    """The model in `in/`, loaded."""
    if request.param == "tiny":
        tiny_bert().save_pretrained("in")
    else:
        shutil.copytree(mini_lm(), "in")
    shutil.copytree("in", "untouched")
    return AutoModel.from_pretrained("untouched").requires_grad_(False)


def compute(model):
    with torch.no_grad():
        return model.eval()(torch.tensor([[5, 17, 101, 42]])).last_hidden_state


def check(folder, model, **options):
    loaded, found = AutoModel.from_pretrained(folder, output_loading_info=True, **options)
    assert not found["missing_keys"] and not found["unexpected_keys"]
    assert loaded.dtype == model.dtype and torch.equal(compute(loaded), compute(model))
    if Path("in/modules.json").exists():
        ours = SentenceTransformer(folder, device="cpu", model_kwargs=options)
        theirs = SentenceTransformer("untouched", device="cpu")
        theirs[0].auto_model.encoder.layer = theirs[0].auto_model.encoder.layer[: len(model.encoder.layer)]
        theirs.to(model.dtype)[0].auto_model.load_state_dict(model.state_dict())
        assert np.array_equal(ours.encode(["a whole model"]), theirs.encode(["a whole model"]))


def test_an_untouched_copy(model):
    Mount("in", "-O", "out/").unmount()
    assert read_folder("out").keys() == read_folder("in").keys()
    check("out", model)


def test_a_model_on_the_hub_loads_from_the_live_model_and_each_byte_comes_once(model, hub):
    """In another process, as a page fault here could stop the Hub."""
    hub.commit(files := read_folder("in"))
    Mount(f"hf://{REPO}")
    script = "import torch, transformers; model = transformers.AutoModel.from_pretrained('mnt/.model')"
    run(sys.executable, "-c", f"{script}; torch.save(model.state_dict(), 'loaded')")
    torch.testing.assert_close(torch.load("loaded"), model.state_dict(), rtol=0, atol=0)
    # The daemon fetches the first 128 KiB again.
    assert hub.sent("model.safetensors") <= 1.05 * len(files["model.safetensors"]) + (128 << 10)
    tm("pack", f"hf://{REPO}", "-O", "out/", "--cast=BF16")
    check("out", model.to(torch.bfloat16))


@pytest.mark.parametrize("output", ["out", "in"])
def test_an_edit(model, output):
    mount = Mount("in", "-O", f"{output}/")
    np.save(mount / f"{NORM}.npy", np.load(mount / f"{NORM}.npy") * 2)
    mount.unmount()
    model.get_parameter(NORM).mul_(2)
    check(output, model)


@pytest.mark.parametrize("output", ["out", "in"])
@pytest.mark.parametrize(("name", "dtype"), [("BF16", torch.bfloat16), ("F16", torch.float16)])
def test_a_cast(model, name, dtype, output):
    tm("pack", "in", "-O", f"{output}/", "--cast", name)
    check(output, model.to(dtype))


@pytest.mark.parametrize("variant", [None, "fp16"])
def test_a_reshard(model, variant):
    weights = Path("in/model.safetensors")
    size = weights.stat().st_size // 3
    if variant:
        weights.rename("in/model.fp16.safetensors")
    tm("pack", "in", "-O", "out/", "--max-shard-size", size)
    assert len(list(Path("out").glob("*.safetensors"))) > 2
    check("out", model, variant=variant)


@pytest.mark.parametrize("options", [[], ["--max-shard-size=30MB"]])
def test_a_model_that_is_written_once_loads_without_a_warning(options):
    torch.manual_seed(0)
    sizes = dict(hidden_size=512, intermediate_size=2048, num_hidden_layers=6, num_attention_heads=2)
    model = transformers.BertModel(transformers.BertConfig(vocab_size=200, **sizes))
    mount = Mount("-O", "out/", *options)
    for name, tensor in model.state_dict().items():
        np.save(mount / f"{name}.npy", tensor.numpy())
    model.config.to_json_file(mount / "config.json")
    assert "copied" not in mount.unmount().stdout
    shards = list(Path("out").glob("*.safetensors"))
    assert len(shards) == (3 if options else 1) and all(map(is_appended, shards))
    assert not tm("check", "out").stderr
    log = logging.handlers.BufferingHandler(100)
    transformers.logging.add_handler(log)
    with warnings.catch_warnings(action="error"):
        check("out", model)
    transformers.logging.remove_handler(log)
    assert not log.buffer


def test_a_pruned_layer(model):
    last = len(model.encoder.layer) - 1
    mount = Mount("in", "-O", "out/", "--exclude", f"encoder.layer.{last}.*")
    config = json.loads(Path("in/config.json").read_text())
    (mount / "config.json").write_text(json.dumps(config | {"num_hidden_layers": last}))
    mount.unmount()
    del model.encoder.layer[last]
    check("out", model)


def test_each_load_from_the_mount_sees_the_edits_before_it(model):
    mount = Mount("in", "-O", "out/")
    loaded = []
    for _ in range(3):
        np.save(mount / f"{NORM}.npy", np.load(mount / f"{NORM}.npy") * 2)
        model.get_parameter(NORM).mul_(2)
        tensors = safetensors.torch.load_file("mnt/.model/model.safetensors")
        loaded.append((AutoModel.from_pretrained("mnt/.model"), compute(model), tensors[NORM]))
    check("mnt/.model", model)
    assert all(torch.equal(compute(old), result) for old, result, _ in loaded)
    assert all(
        torch.equal(norm * 2 ** (2 - n), model.get_parameter(NORM)) for n, (*_, norm) in enumerate(loaded)
    )
    assert not os.path.exists("out")


def test_the_live_model_follows_a_cast_and_a_reshard(model):
    Mount("in", "--cast", "BF16", "--max-shard-size", os.path.getsize("in/model.safetensors") // 5)
    check("mnt/.model", model.to(torch.bfloat16))


def with_lora(model):
    torch.manual_seed(1)
    config = peft.LoraConfig(r=1, lora_alpha=2, target_modules=["query"], init_lora_weights=False)
    adapted = peft.get_peft_model(model, config)
    adapted.save_pretrained("lora")
    return adapted


def test_an_adapter_stays_one_file(model):
    adapted = with_lora(model)
    tm("pack", "lora", "-O", "out/", "--max-shard-size", "200")
    loaded = peft.PeftModel.from_pretrained(AutoModel.from_pretrained("in"), "out")
    assert torch.equal(compute(loaded), compute(adapted))


def test_a_lora_is_merged_through_the_mount(model):
    adapted = with_lora(model)
    lora, mount = Mount("lora", at="adapter"), Mount("in", "-O", "out/")
    for a in lora.path.glob("*.lora_A.weight.npy"):
        target = mount / a.name.removeprefix("base_model.model.").replace(".lora_A", "")
        np.save(target, np.load(target) + 2 * np.load(str(a).replace("lora_A", "lora_B")) @ np.load(a))
    mount.unmount()
    check("out", adapted.merge_and_unload())


def tiny_pipeline():
    torch.manual_seed(2)
    small = dict(block_out_channels=(8,), norm_num_groups=4, layers_per_block=1, sample_size=8)
    unet = diffusers.UNet2DModel(
        down_block_types=("DownBlock2D",), up_block_types=("UpBlock2D",), attention_head_dim=4, **small
    )
    return diffusers.LDMPipeline(diffusers.VQModel(**small).eval(), unet.eval(), diffusers.DDIMScheduler())


def draw(pipeline):
    return pipeline(
        generator=torch.Generator().manual_seed(3), num_inference_steps=2, output_type="np"
    ).images


@pytest.mark.parametrize("output", ["out", "in"])
@pytest.mark.parametrize("variant", [None, "fp16"])
@pytest.mark.parametrize("options", [[], ["--max-shard-size", "8kB"]])
def test_a_pipeline(variant, options, output):
    pipeline = tiny_pipeline()
    pipeline.save_pretrained("in", variant=variant)
    before = draw(pipeline)
    mount = Mount("in", "-O", f"{output}/", *options)
    for name in ("unet", "vqvae"):
        path = mount / name / ("conv_out.bias.npy" if name == "unet" else "decoder.conv_out.bias.npy")
        np.save(path, np.load(path) + np.float32(0.25))
        getattr(pipeline, name).get_parameter(path.stem).data += 0.25
    live = draw(diffusers.DiffusionPipeline.from_pretrained("mnt/.model", variant=variant))
    assert np.array_equal(live, draw(pipeline))
    gc.collect()
    mount.unmount()
    after = draw(diffusers.DiffusionPipeline.from_pretrained(output, variant=variant))
    assert np.array_equal(after, draw(pipeline)) and not np.array_equal(after, before)


@pytest.mark.parametrize("script", [pytest.param(script, id=title) for title, script in RECIPES])
def test_a_recipe_ends_in_a_model_that_loads(script):
    tiny_bert().save_pretrained("bert")
    with_lora(tiny_bert())
    tiny_pipeline().save_pretrained("pipeline")
    state = tiny_bert().state_dict()
    sh("mkdir bin fp8; cp bert/config.json bin; cp bert/config.json fp8")
    torch.save(state, "bin/pytorch_model.bin")
    name = "pooler.dense.weight"
    state |= {name: (state[name] * 64).to(torch.float8_e4m3fn), f"{name}_scale": torch.tensor(1 / 64)}
    safetensors.torch.save_file(state, "fp8/model.safetensors")
    *steps, last = script.strip().splitlines()
    sh("\n".join(steps))
    loaders = {"AutoModel": AutoModel, "DiffusionPipeline": diffusers.DiffusionPipeline}
    assert "from_pretrained" in last and eval(last.split("; ")[1].rstrip('"'), loaders)
    assert not os.path.ismount("mnt")
