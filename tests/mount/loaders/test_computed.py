"""Adapters and merges, judged by PEFT, diffusers and mergekit on whole models."""

import copy
import json
import os
import re
from pathlib import Path

import diffusers
import huggingface_hub
import peft
import pytest
import safetensors.torch
import torch
import transformers
from harness import Mount, tm
from mergekit.config import MergeConfiguration
from mergekit.merge import MergeOptions, run_merge

pytestmark = pytest.mark.filterwarnings("ignore")
TOKENS = torch.tensor([[5, 17, 3, 42]])
SIZES = dict(vocab_size=50, hidden_size=16, intermediate_size=24, num_hidden_layers=2, num_attention_heads=2)
GPT2 = dict(vocab_size=50, n_embd=16, n_layer=2, n_head=2)
T5 = dict(vocab_size=50, d_model=16, d_kv=8, d_ff=24, num_layers=2, num_heads=2, decoder_start_token_id=0)
BART = dict(
    vocab_size=50, d_model=16, pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=1
) | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in dict(layers=1, attention_heads=2, ffn_dim=24).items()
}
PICTURES = dict(image_size=16, patch_size=8, **SIZES)


def family(name, head, **settings):
    return lambda: getattr(transformers, name + head)(getattr(transformers, f"{name}Config")(**settings))


MODELS = {
    "masked bert": family("Bert", "ForMaskedLM", **SIZES),
    "roberta": family("Roberta", "ForMaskedLM", **SIZES),
    "modernbert": family("ModernBert", "ForMaskedLM", pad_token_id=0, **SIZES),
    "distilbert": family("DistilBert", "ForMaskedLM", vocab_size=50, dim=16, n_layers=1, n_heads=2),
    "biogpt": family("BioGpt", "ForCausalLM", **SIZES),
    "neox": family("GPTNeoX", "ForCausalLM", **SIZES),
    "whisper": family("Whisper", "ForConditionalGeneration", max_source_positions=8, **BART),
    "untied bart": family("Bart", "ForConditionalGeneration", tie_word_embeddings=False, **BART),
    "vit": family("ViT", "ForImageClassification", **PICTURES),
    "dinov2": family("Dinov2", "Model", **PICTURES),
    "swin": family("Swin", "Model", image_size=16, embed_dim=8, depths=[1], num_heads=[2], window_size=2),
    "llama": lambda: transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES)),
    "tied": lambda: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(tie_word_embeddings=True, **SIZES)
    ),
    "gpt2": lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(**GPT2)),
    "bert": lambda: transformers.BertForSequenceClassification(transformers.BertConfig(**SIZES)),
    "t5": lambda: transformers.T5ForConditionalGeneration(transformers.T5Config(**T5)),
    "resnet": lambda: transformers.ResNetModel(
        transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    ),
}
Q, ENDS = ["q_proj"], ["embed_tokens", "lm_head"]
ADAPTERS = {
    "plain": ("llama", dict(target_modules="all-linear")),
    "rslora": ("llama", dict(use_rslora=True)),
    "patterns": (
        "llama",
        dict(
            rank_pattern={"0.self_attn.q_proj": 2, "^model.layers.1.*v_proj": 6},
            alpha_pattern={"proj": 1, r"[kv]_proj": 3, "v_proj": 9},
        ),
    ),
    "dora": ("llama", dict(use_dora=True, target_modules=["k_proj", "up_proj", *ENDS])),
    "conv1d": ("gpt2", dict(target_modules=["c_attn", "c_proj"], bias="lora_only", lora_bias=True)),
    "conv1d and a head": ("gpt2", dict(target_modules=["c_proj", "lm_head"])),
    "conv1d dora": ("gpt2", dict(target_modules=["c_fc", "c_proj"], use_dora=True)),
    "convolutions": (
        "resnet",
        dict(target_modules=["convolution"], modules_to_save=["embedder.embedder.normalization"]),
    ),
    "convolutions dora": ("resnet", dict(target_modules=["convolution"], use_dora=True)),
    "classifier": (
        "bert",
        dict(task_type="SEQ_CLS", bias="all", target_modules=["query", "word_embeddings"]),
    ),
    "encoder and decoder": ("t5", dict(target_modules=["q", "wi", "lm_head"])),
    "tied embedding": ("tied", dict(target_modules=ENDS[:1])),
    "tied ends": ("tied", dict(target_modules=ENDS)),
    "saved head": ("tied", dict(modules_to_save=ENDS[1:])),
    "saved embedding": ("tied", dict(modules_to_save=ENDS[:1])),
    "saved ends": ("tied", dict(modules_to_save=ENDS)),
    "saved and kept tied": ("tied", dict(modules_to_save=ENDS[:1], ensure_weight_tying=True)),
    "tokens": ("tied", dict(trainable_token_indices=[17, 3])),
    "tokens by layer": ("llama", dict(trainable_token_indices={"embed_tokens": [17, 3], "lm_head": [2]})),
    "grown": ("tied", dict(grow=3)),
    "grown, untied": ("llama", dict(grow=3, target_modules=ENDS)),
    "grown, saved head": ("tied", dict(grow=3, modules_to_save=ENDS[1:])),
    "grown tokens": ("tied", dict(grow=3, trainable_token_indices={"embed_tokens": [51, 5]})),
    "shrunk": ("gpt2", dict(grow=-2)),
    "saved around the head": ("masked bert", dict(modules_to_save=["cls"])),
    "saved decoder": ("masked bert", dict(modules_to_save=["decoder"])),
    "saved around the embedding": ("roberta", dict(modules_to_save=["embeddings"])),
    "grown with two biases": ("roberta", dict(grow=3)),
    "grown projector": ("distilbert", dict(grow=3, target_modules=["q_lin"])),
    "saved odd head": ("modernbert", dict(target_modules=["Wo"], modules_to_save=["decoder"])),
    "odd head left behind": ("biogpt", dict(target_modules=Q, modules_to_save=ENDS[:1])),
    "head of another name in memory": ("neox", dict(modules_to_save=ENDS[1:])),
    "odd tied head": ("whisper", dict(target_modules=["proj_out"])),
    "saved head of a decoder": ("whisper", dict(target_modules=Q, modules_to_save=["proj_out"])),
    "tokens of a decoder": ("whisper", dict(target_modules=Q, trainable_token_indices=[17, 3])),
    "embeddings apart": ("untied bart", dict(target_modules=ENDS[:1])),
    **{f"{kind} renamed": (kind, dict(target_modules="all-linear")) for kind in ("vit", "dinov2", "swin")},
}


def compute(model):
    given = {
        "pixel_values": torch.linspace(0, 1, 3 * 256).view(1, 3, 16, 16),
        "input_features": torch.linspace(0, 1, 80 * 16).view(1, 80, 16),
    }.get(model.main_input_name, TOKENS)
    more = {"decoder_input_ids": TOKENS} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model.eval()(given, **more)[0].float()


def reload(folder, like, **options):
    model, found = type(like).from_pretrained(folder, output_loading_info=True, **options)
    assert not found["missing_keys"] and not found["mismatched_keys"]
    return model


def check(folder, want, before):
    found = compute(reload(folder, want))
    assert torch.allclose(found, compute(want), atol=1e-4, rtol=1e-4)
    assert found.shape != compute(before).shape or not torch.allclose(found, compute(before), atol=1e-3)


def train(model, folder, grow=0, amount=0.2, **settings):
    """Gives the model that the adapter is for."""
    model = copy.deepcopy(model)
    if grow:
        model.resize_token_embeddings(model.config.vocab_size + grow)
    tuned = peft.get_peft_model(copy.deepcopy(model), peft.LoraConfig(**{"r": 4, "lora_alpha": 6} | settings))
    for parameter in tuned.parameters():
        parameter.data += amount * torch.randn_like(parameter) if parameter.requires_grad else 0
    tuned.save_pretrained(folder, save_embedding_layers=bool(grow) or "auto")
    return model


def base_of(kind):
    torch.manual_seed(0)
    model = MODELS[kind]()
    model.save_pretrained("base")
    return model


@pytest.mark.parametrize("case", ADAPTERS)
def test_an_adapter_is_merged_as_by_peft(case):
    kind, settings = ADAPTERS[case]
    base = base_of(kind)
    want = peft.PeftModel.from_pretrained(train(base, "lora", **settings), "lora").merge_and_unload()
    tm("pack", "base", "--lora=lora", "-O", "out/")
    check("out", want, base)
    check(Mount("base", "--lora=lora") / ".model", want, base)
    tm("check", "out")


@pytest.mark.parametrize(
    "case", [case for case in ADAPTERS if re.search("tied e|head|grown w|decoder|^grown$", case)]
)
def test_a_base_that_stores_both_tied_names(case):
    base = base_of(ADAPTERS[case][0])
    Path("base/model.safetensors").unlink(), torch.save(base.state_dict(), "base/pytorch_model.bin")
    want = peft.PeftModel.from_pretrained(train(base, "lora", **ADAPTERS[case][1]), "lora").merge_and_unload()
    tm("pack", "base", "--lora=lora", "-O", "out/")
    check("out", want, base)


def test_a_base_without_a_head_gets_the_one_that_the_adapter_was_trained_with():
    base = base_of("tied")
    base.model.save_pretrained("base")
    want = peft.PeftModel.from_pretrained(
        train(base, "lora", modules_to_save=ENDS[:1]), "lora"
    ).merge_and_unload()
    tm("pack", "base", "--lora=lora", "-O", "out/")
    check("out", want, base)


def test_layers_that_a_pickle_stores_once_change_together():
    base = base_of("llama")
    first, second = (layer.mlp.up_proj for layer in base.model.layers)
    second.weight = first.weight
    Path("base/model.safetensors").unlink(), torch.save(base.state_dict(), "base/pytorch_model.bin")
    train(base, "lora", target_modules=["0.mlp.up_proj"])
    tm("pack", "base", "--lora=lora", "-O", "out/")
    check("out", peft.PeftModel.from_pretrained(copy.deepcopy(base), "lora").merge_and_unload(), base)


def test_two_stacks_are_not_untied():
    sides = [transformers.BertConfig(**SIZES) for _ in range(2)]
    base = transformers.EncoderDecoderModel(
        transformers.EncoderDecoderConfig.from_encoder_decoder_configs(*sides)
    )
    base.save_pretrained("base")
    train(base, "lora", target_modules=["query"], modules_to_save=["word_embeddings"])
    assert "cannot untie them" in tm("ls", "base", "--lora=lora", code=1).stderr


def test_an_adapter_that_is_tied_itself_gives_the_model_that_was_trained():
    """merge_and_unload adds it to the one weight twice."""
    base = base_of("tied")
    tuned = peft.PeftModel.from_pretrained(
        train(base, "lora", target_modules=ENDS, ensure_weight_tying=True), "lora"
    )
    tm("pack", "base", "--lora=lora", "-O", "out/")
    assert torch.allclose(compute(reload("out", base)), compute(tuned), atol=1e-4)


def test_several_adapters_and_a_strength():
    base = want = base_of("llama")
    for name, settings in {"first": {}, "second": {"use_dora": True, "r": 2}}.items():
        want = peft.PeftModel.from_pretrained(train(want, name, **settings), name)
        for module in want.modules():
            if isinstance(module, peft.tuners.lora.LoraLayer):
                module.set_scale("default", 0.5)
        want = want.merge_and_unload()
    tm("pack", "base", "--lora=first:0.5", "--lora=second:0.5", "-O", "out/")
    check("out", want, base)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (lambda: peft.LoHaConfig(target_modules=Q), "LOHA"),
        (lambda: peft.LoKrConfig(target_modules=Q), "LOKR"),
        (lambda: peft.LoraConfig(init_lora_weights="pissa"), "pissa"),
        (lambda: peft.LoraConfig(init_lora_weights="olora"), "olora"),
        (lambda: peft.LoraConfig(layer_replication=[[0, 2], [1, 2]]), "layer_replication"),
    ],
)
def test_other_kinds_are_refused(config, cause):
    peft.get_peft_model(base_of("llama"), config()).save_pretrained("lora")
    assert cause in tm("ls", "base", "--lora=lora", code=1).stderr


def published(name):
    try:
        return huggingface_hub.snapshot_download(name, allow_patterns=["model.safetensors", "config.json"])
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"the hub is out of reach: {error}")


def check_weights(found, want, loosely=False):
    """To within one step of their type. mergekit sums the squares of a whole tensor in float32."""
    found = found.state_dict()
    for name, tensor in want.state_dict().items():
        step = max(torch.finfo(tensor.dtype).eps, 1e-3 * loosely)
        assert found[name].dtype == tensor.dtype and torch.allclose(
            found[name], tensor, rtol=step, atol=1e-5
        ), name


def by_mergekit(method, base, sources, weights, **more):
    base, sources = base and os.path.abspath(base), map(os.path.abspath, sources)  # It caches by path.
    config = {"merge_method": method, "dtype": "float32", "parameters": more}
    config["models"] = [
        {"model": s, "parameters": {} if "t" in more else {"weight": w}}
        for s, w in zip(sources, weights, strict=True)
    ]
    config = MergeConfiguration.model_validate(config | ({"base_model": base} if base else {}))
    run_merge(config, "theirs", MergeOptions(quiet=True, copy_tokenizer=False, write_model_card=False))
    return transformers.AutoModelForCausalLM.from_pretrained("theirs")


@pytest.mark.hub
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_published_models(name):
    folder = published(name)
    base = transformers.AutoModelForCausalLM.from_pretrained(folder)
    want = peft.PeftModel.from_pretrained(
        train(base, "lora", amount=0.02, target_modules="all-linear"), "lora"
    ).merge_and_unload()
    check_weights(reload(Mount(folder, "--lora=lora") / ".model", base), want)
    assert not torch.allclose(compute(want), compute(base), atol=0.1)
    tm("pack", folder, "--lora=lora:10", "-O", "tuned/")
    want = by_mergekit("slerp", folder, [folder, "tuned"], [0, 0], t=0.3).to(base.dtype)
    mount = Mount(folder, "tuned", "--merge=slerp", "--weights=0.3", at="both")
    check_weights(reload(mount / ".model", base), want, loosely=True)


@pytest.mark.parametrize("kind", ["tied", "gpt2"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("--merge=linear --weights=1,3", ("linear", None, [1, 3], {})),
        ("--merge=slerp --weights=0.3", ("slerp", "a", [0, 0], {"t": 0.3})),
        ("--merge=task --base=base --weights=0.6,-0.3", ("task_arithmetic", "base", [0.6, -0.3], {})),
        (
            "--merge=ties --base=base --weights=0.6,0.3 --density=0.4",
            ("ties", "base", [0.6, 0.3], {"density": 0.4}),
        ),
    ],
)
def test_models_are_merged_as_by_mergekit(ours, theirs, kind):
    base = base_of(kind)
    for name in "ab":
        tuned = copy.deepcopy(base)
        for parameter in tuned.parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)
        tuned.save_pretrained(name)
    want = by_mergekit(*theirs[:2], ["a", "b"], theirs[2], **theirs[3])
    mount = Mount("a", "b", *ours.split())
    check(mount / ".model", want, base)
    check_weights(reload(mount / ".model", base), want)


def sdxl():
    torch.manual_seed(0)
    text = transformers.CLIPTextConfig(projection_dim=16, eos_token_id=2, **SIZES)
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 16),
        layers_per_block=2,
        norm_num_groups=4,
        attention_head_dim=2,
        cross_attention_dim=16,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
    )
    vae = diffusers.AutoencoderKL(block_out_channels=(4,), norm_num_groups=4)
    encoders = transformers.CLIPTextModel(text), transformers.CLIPTextModelWithProjection(text)
    pipeline = diffusers.StableDiffusionXLPipeline(
        vae, *encoders, None, None, unet, diffusers.EulerDiscreteScheduler()
    )
    pipeline.save_pretrained("base")
    return pipeline


def factors(module, rank):
    shape = module.weight.shape
    return 0.2 * torch.randn(rank, *shape[1:]), 0.2 * torch.randn(shape[0], rank, *[1] * (len(shape) - 2))


def sgm_name(path):
    """What Stability's code calls a module of that UNet."""
    for old, new in {
        "conv1": "in_layers.2",
        "conv2": "out_layers.3",
        "time_emb_proj": "emb_layers.1",
        "conv_shortcut": "skip_connection",
    }.items():
        path = path.replace(old, new)
    side, level, kind, number, rest = re.match(r"(\w+)_blocks?(?:\.(\d))?\.(\w+)\.(\d)\.(.*)", path).groups()
    if side == "mid":
        return f"middle_block.{1 if kind == 'attentions' else 2 * int(number)}.{rest}"
    if kind.endswith("samplers"):
        return "input_blocks.3.0.op" if side == "down" else "output_blocks.2.2.conv"
    block = 3 * int(level) + int(number) + (side == "down")
    return f"{'input' if side == 'down' else 'output'}_blocks.{block}.{int(kind == 'attentions')}.{rest}"


def lora_file(pipeline, form):
    tensors, metadata = {}, {}
    for component, short in {"unet": "unet", "text_encoder": "te1", "text_encoder_2": "te2"}.items():
        metadata |= {
            f"{component}.{key}": value
            for key, value in {"r": 2, "lora_alpha": 5, "target_modules": []}.items()
        }
        for number, (path, module) in enumerate(getattr(pipeline, component).named_modules()):
            if not isinstance(module, torch.nn.Linear | torch.nn.Conv2d) or not re.search(
                r"_block|layers\.", path
            ):
                continue
            metadata[f"{component}.target_modules"].append(path)
            down, up = factors(module, 2 if form == "metadata" else 2 + number % 2)
            if form in ("kohya", "sgm"):
                path = sgm_name(path) if form == "sgm" and short == "unet" else path
                path = path if short == "unet" else "text_model." + path.removeprefix("text_model.")
                name = f"lora_{short}_{path.replace('.', '_')}"
                tensors |= {
                    f"{name}.lora_down.weight": down,
                    f"{name}.lora_up.weight": up,
                    f"{name}.alpha": torch.tensor(3.0),
                }
            else:
                tensors |= {
                    f"{component}.{path}.lora_A.weight": down,
                    f"{component}.{path}.lora_B.weight": up,
                }
    metadata = {"lora_adapter_metadata": json.dumps(metadata)} if form == "metadata" else None
    safetensors.torch.save_file(tensors, "lora.safetensors", metadata)


@pytest.mark.parametrize("form", ["diffusers", "metadata", "kohya", "sgm"])
def test_a_pipelines_lora_is_fused_as_by_diffusers(form):
    want = sdxl()
    before = copy.deepcopy(want.components)
    lora_file(want, form)
    want.load_lora_weights(".", weight_name="lora.safetensors")
    want.fuse_lora(lora_scale=0.7)
    want.unload_lora_weights()
    tm("pack", "base", "--lora=lora.safetensors:0.7", "-O", "out/")
    found = type(want).from_pretrained("out", tokenizer=None, tokenizer_2=None)
    for name in "text_encoder", "text_encoder_2":
        check(f"out/{name}", getattr(want, name), before[name])
    check_weights(found.unet, want.unet)
    given = torch.randn(1, 4, 8, 8), 1, torch.randn(1, 3, 16)
    assert torch.allclose(found.unet(*given)[0], want.unet(*given)[0], atol=1e-4)
    assert not torch.allclose(found.unet(*given)[0], before["unet"](*given)[0], atol=1e-2)
