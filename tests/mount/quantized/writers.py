"""Whole tiny models, each quantized and saved by its own library: writers.py LIBRARY FOLDER [CASE...]

Each case fills FOLDER/CASE/, and FOLDER/CASE.pt gets what the library itself then computes, with its
activations unquantized. The libraries patch transformers, so each has a process of its own.
"""

import json
import os
import sys
from pathlib import Path

import diffusers
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = 256
TOKENS = torch.arange(3, 3 + 24 * 7, 7)[None]
SIZES = dict(
    vocab_size=WORDS,
    hidden_size=128,
    intermediate_size=256,
    num_hidden_layers=2,
    num_attention_heads=2,
    num_key_value_heads=2,
    initializer_range=0.06,
)
EXPERTS = dict(num_experts_per_tok=2, **SIZES)
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**SIZES),
    "gpt2": lambda: transformers.GPT2Config(
        vocab_size=WORDS,
        n_embd=128,
        n_layer=2,
        n_head=2,
        n_ctx=1024,
        bos_token_id=1,
        eos_token_id=2,
        initializer_range=0.06,
    ),
    "moe": lambda: transformers.Qwen3MoeConfig(
        num_experts=2, moe_intermediate_size=128, head_dim=64, **EXPERTS
    ),
    "mixtral": lambda: transformers.MixtralConfig(num_local_experts=2, **EXPERTS),
}
LIBRARIES = {}


def writes(**cases):
    """A case is the kind of model, and the function's options."""

    def register(function):
        LIBRARIES[function.__name__] = function, cases
        return function

    return register


def tokenizer():
    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(WORDS)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="w0", bos_token="w1", eos_token="w2"
    )


def samples():
    return [torch.randint(3, WORDS, (1, 64)) for _ in range(16)]


def build(kind):
    if kind == "dit":
        return diffusers.DiTTransformer2DModel(2, 64, num_layers=1, sample_size=8, num_embeds_ada_norm=4)
    return transformers.AutoModelForCausalLM.from_config(CONFIGS[kind]())


def load(folder, **options):
    is_dit = "_class_name" in json.loads(Path(folder, "config.json").read_text())
    loader = diffusers.DiTTransformer2DModel if is_dit else transformers.AutoModelForCausalLM
    return loader.from_pretrained(folder, **{"torch_dtype" if is_dit else "dtype": torch.float32} | options)


def logits(model):
    one = torch.tensor([1])
    with torch.no_grad():
        if isinstance(model, diffusers.ModelMixin):
            return model.eval()(torch.arange(256.0).sin().reshape(1, 4, 8, 8), one, one).sample
        return model.eval()(TOKENS).logits.float()


@writes(
    nf4=("llama", dict(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)),
    nf4_gpt2=("gpt2", dict(load_in_4bit=True, bnb_4bit_quant_type="nf4")),
    int8=("llama", dict(load_in_8bit=True)),
    int8_gpt2=("gpt2", dict(load_in_8bit=True)),
)
def bitsandbytes(original, out, **options):
    model = load(original, quantization_config=transformers.BitsAndBytesConfig(**options), device_map="cpu")
    model.save_pretrained(out)
    # Its own kernels round the activations: to 8 bits, or on some processors to BF16.
    return logits(model.dequantize(torch.float32))


@writes(
    gptq=("llama", dict(bits=4, group_size=32)),
    ordered=("llama", dict(bits=3, group_size=32, desc_act=True, sym=False, format="gptq_v2")),
    gpt2=("gpt2", dict(bits=4, group_size=32)),
    moe=("moe", dict(bits=4, group_size=32)),
    dynamic=(
        "llama",
        dict(
            bits=4, group_size=32, dynamic={r"+:.*\.0\.mlp": dict(bits=8, group_size=64), r"-:.*o_proj": {}}
        ),
    ),
    embeddings=("llama", dict(bits=4, group_size=32, embeddings=True)),
    awq=("llama", dict(bits=4, group_size=32, method="awq", format="gemm", sym=False)),
    fp8=("llama", dict(method="fp8")),
    fp8_tensor=("llama", dict(method="fp8", weight_scale_method="tensor")),
    fp8_blocks=("llama", dict(method="fp8", weight_scale_method="block", weight_block_size=[32, 64])),
    fp8_gpt2=("gpt2", dict(method="fp8")),
)
def gptqmodel(original, out, embeddings=False, **options):
    os.environ["GPTQMODEL_CPU_WORKERS"] = "2"
    from gptqmodel import BACKEND, GPTQModel
    from gptqmodel.quantization import config

    method = options.pop("method", "gptq")
    kind = {"gptq": config.GPTQConfig, "awq": config.AWQConfig, "fp8": config.FP8Config}[method]
    model = GPTQModel.load(original, kind(offload_to_disk=False, **options), device="cpu")
    data = [{"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in samples()]
    both = config.QuantizeEmbedConfig(config.QuantizeEmbed.BOTH, embed_only=False)
    model.quantize(None if method == "fp8" else data, embed_quant_config=both if embeddings else None)
    model.save(out)
    backend = {"gptq": BACKEND.GPTQ_TORCH, "awq": BACKEND.AWQ_TORCH, "fp8": BACKEND.AUTO}[method]
    return logits(GPTQModel.load(out, device="cpu", backend=backend, dtype=torch.float16).model)


@writes(
    gptq=("llama", dict(form="auto_round")),
    awq=("llama", dict(form="auto_round:auto_awq")),
    asymmetric=("llama", dict(form="auto_round", sym=False)),
    asymmetric2=("llama", dict(form="auto_round", sym=False, bits=2)),
    as_gptq=("llama", dict(form="auto_gptq")),
    as_awq=("llama", dict(form="auto_awq")),
    mixed=(
        "llama",
        dict(
            form="auto_round", layer_config={"model.layers.0.mlp.up_proj": {"bits": 8}, "k_proj": {"bits": 2}}
        ),
    ),
    gpt2=("gpt2", dict(form="auto_round")),
    moe=("moe", dict(form="auto_round")),
)
def auto_round(original, out, form, **options):
    from auto_round import AutoRound

    options = dict(bits=4, group_size=32, iters=0, disable_opt_rtn=True, device_map="cpu") | options
    _, folder = AutoRound(load(original), tokenizer(), **options).quantize_and_save(f"{out}.all", format=form)
    os.rename(folder if isinstance(folder, str) else folder[0], out)
    config = transformers.AutoRoundConfig(backend="torch")
    return logits(load(out, quantization_config=config, device_map="cpu"))


@writes(
    **{
        name: ("llama", dict(scheme=name.upper()))
        for name in ("w4a16", "w4a16_asym", "w8a8", "w4afp8", "fp8", "fp8_block", "mxfp8", "mxfp4", "nvfp4")
    },
    fp8_dynamic=("moe", dict(scheme="FP8_DYNAMIC")),
    w4a16_moe=("moe", dict(scheme="W4A16")),
    embeddings=("llama", dict(scheme="W8A16", targets=["Linear", "Embedding"])),
)
def llmcompressor(original, out, **options):
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    model = load(original)
    data = Dataset.from_list([{"input_ids": ids[0], "attention_mask": [1] * 64} for ids in samples()])
    recipe = QuantizationModifier(**dict(targets="Linear", ignore=["lm_head", "re:.*gate$"]) | options)
    oneshot(model=model, processor=tokenizer(), dataset=data, recipe=recipe)
    for module in model.modules():
        if scheme := getattr(module, "quantization_scheme", None):
            module.quantization_scheme = scheme.model_copy(update={"input_activations": None})
            module.whole_scheme = scheme
    want = logits(model)
    for module in model.modules():
        if hasattr(module, "whole_scheme"):
            module.quantization_scheme = module.whole_scheme
    model.save_pretrained(out, save_compressed=True)
    return want


@writes(
    fp8=("llama", dict(weights="qfloat8")),
    fp8_activations=("llama", dict(weights="qfloat8", activations="qfloat8")),
    int8=("llama", dict(weights="qint8")),
    int4=("llama", dict(weights="qint4")),
)
def quanto(original, out, **options):
    from optimum.quanto import QuantizedModelForCausalLM

    model = QuantizedModelForCausalLM.quantize(load(original), exclude="lm_head", **options)
    model.save_pretrained(out)
    plain = load(original)
    for name, module in model.named_modules():
        if getattr(module, "weight_qtype", None):
            plain.get_submodule(name).weight.data = module.qweight.dequantize()
    return logits(plain)


@writes(
    fp8=("llama", dict(kind="Float8WeightOnlyConfig")),
    int8=("llama", dict(kind="Int8WeightOnlyConfig", version=2)),
    intx=("llama", dict(kind="IntxWeightOnlyConfig")),
)
def torchao(original, out, kind, **options):
    from torchao import quantization

    model = load(
        original, quantization_config=transformers.TorchAoConfig(getattr(quantization, kind)(**options))
    )
    model.save_pretrained(out)
    return logits(model)


@writes(
    affine=("llama", {}),
    mxfp4=("llama", dict(q_mode="mxfp4")),
    mxfp8=("llama", dict(q_mode="mxfp8")),
    nvfp4=("llama", dict(q_mode="nvfp4")),
    mixed=("llama", dict(quant_predicate="mixed_3_6")),
    gpt2=("gpt2", {}),
    mixtral=("mixtral", {}),
)
def mlx(original, out, **options):
    import mlx.core as mx
    import mlx_lm
    import numpy as np

    if original.endswith("gpt2"):
        # It takes GPT-2 only under the names that it was first published with.
        load(original).transformer.save_pretrained(original := f"{original}-bare")
        tokenizer().save_pretrained(original)
    mlx_lm.convert(original, out, quantize=True, **options)
    return torch.from_numpy(np.array(mlx_lm.load(out)[0](mx.array(TOKENS.numpy())).astype(mx.float32)))


def rounded_by_modelopt(module):
    """Its simulation of NVFP4 and MXFP8 needs a GPU, but its real quantizers do not."""
    from modelopt.torch.quantization.qtensor import MXFP8QTensor, NVFP4QTensor

    weight, quantizer = module.weight.data, module.weight_quantizer
    if quantizer.is_mx_format:
        codes, scale = MXFP8QTensor.quantize(weight)
        return codes.dequantize(torch.float32, scale=scale)
    if quantizer.num_bits != (2, 1):
        return quantizer(weight)
    whole = NVFP4QTensor.get_weights_scaling_factor_2_from_quantizer(quantizer)
    codes, scale, _ = NVFP4QTensor.quantize(weight, 16, weights_scaling_factor_2=whole)
    return codes.dequantize(torch.float32, scale=scale, double_scale=whole, block_sizes={-1: 16})


def round_like(quantized, plain):
    for name, module in quantized.named_modules():
        quantizer = getattr(module, "weight_quantizer", None)
        if quantizer and quantizer.is_enabled:
            layer, weight = plain.get_submodule(name), rounded_by_modelopt(module)
            layer.weight.data = weight.T if isinstance(layer, transformers.Conv1D) else weight


@writes(
    fp8=("llama", dict(recipe="FP8_DEFAULT_CFG")),
    fp8_rows=("llama", dict(recipe="FP8_PER_CHANNEL_PER_TOKEN_CFG")),
    fp8_blocks=("llama", dict(recipe="FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG")),
    nvfp4=("llama", dict(recipe="NVFP4_DEFAULT_CFG")),
    int8=("llama", dict(recipe="INT8_WEIGHT_ONLY_CFG")),
    smoothed=("llama", dict(recipe="INT8_SMOOTHQUANT_CFG")),
    moe=("moe", dict(recipe="FP8_DEFAULT_CFG")),
    gpt2=("gpt2", dict(recipe="FP8_DEFAULT_CFG")),
    nvfp4_gpt2=("gpt2", dict(recipe="NVFP4_DEFAULT_CFG")),
    mxfp8=("llama", dict(recipe="MXFP8_DEFAULT_CFG")),
)
def modelopt(original, out, recipe):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.export.quant_utils import from_quantized_weight
    from modelopt.torch.export.unified_export_hf import requantize_resmooth_fused_llm_layers

    model = mtq.quantize(
        load(original), getattr(mtq, recipe), lambda model: [model(ids) for ids in samples()]
    )
    # The export does this too: layers that a server fuses get one scale.
    requantize_resmooth_fused_llm_layers(model)
    round_like(model, plain := load(original))
    export_hf_checkpoint(model, export_dir=out)
    if original.endswith("moe"):
        saved = load_file(f"{out}/model.safetensors")
        plain.save_pretrained(f"{out}.plain")
        weights = {
            name: from_quantized_weight(saved[name], saved.get(f"{name}_scale"), "fp8", torch.float32)
            for name in load_file(f"{original}/model.safetensors")
        }
        save_file(weights, f"{out}.plain/model.safetensors")
        plain = load(f"{out}.plain")
    return logits(plain)


@writes(
    nvfp4=("dit", {}),
    swizzled=("dit", dict(enable_swizzle_layout=True)),
    marked=("dit", dict(enable_layerwise_quant_metadata=True)),
    fp8_marked=("dit", dict(recipe="FP8_DEFAULT_CFG", enable_layerwise_quant_metadata=True)),
)
def modelopt_for_diffusers(original, out, recipe="NVFP4_DEFAULT_CFG", **options):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export.unified_export_hf import _fuse_qkv_linears_diffusion, export_hf_checkpoint

    recipe = getattr(mtq, recipe)
    off = [{"quantizer_name": f"*{name}*", "enable": False} for name in ("embed", "proj_out")]
    model = mtq.quantize(load(original), recipe | {"quant_cfg": recipe["quant_cfg"] + off}, logits)
    _fuse_qkv_linears_diffusion(model)
    round_like(model, plain := load(original))
    export_hf_checkpoint(model, export_dir=out, **options)
    return logits(plain)


def main(library, folder, *chosen):
    function, cases = LIBRARIES[library]
    Path(folder).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    for name in chosen or cases:
        kind, options = cases[name]
        torch.manual_seed(0)
        original = os.path.abspath(f"original-{kind}")
        model = build(kind)
        model.save_pretrained(original)
        tokenizer().save_pretrained(original)
        torch.save({"library": function(original, name, **options), "original": logits(model)}, f"{name}.pt")


if __name__ == "__main__":
    main(*sys.argv[1:])
