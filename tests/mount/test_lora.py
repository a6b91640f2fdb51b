"""--lora on adapters made by hand. loaders/test_computed.py has those of PEFT and diffusers."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from adapters import save_adapter
from harness import Mount, read_folder, sh, tm, write_folder
from hubs import REPO
from judges import BF16, all_stored, f32, load, reference, save, values

W = f32(3, 2)
BASE = {"l.weight": W, "l.bias": f32(3), "other": f32(2)}
FACTORS = {"l.lora_A.weight": f32(1, 2, start=1), "l.lora_B.weight": f32(3, 1, start=1)}
DELTA = FACTORS["l.lora_B.weight"] @ FACTORS["l.lora_A.weight"]


def packed(*arguments, **options):
    tm("pack", *arguments, "-O", "out", "--force", **options)
    return load("out")


def in_order(up, down):
    """Their product, summed as we sum it."""
    total = np.zeros((len(up), down.shape[1]), "f4")
    for k in range(len(down)):
        total += up[:, k, None] * down[k]
    return total


@pytest.mark.threads
def test_any_range_has_the_bits_of_the_formula():
    rng, pick = np.random.default_rng(0), random.Random(0)
    base, adapter, want = {}, {}, {}
    shapes = [(pick.randint(1, 40), pick.randint(1, 70)) for _ in range(30)] + [
        (700, 501),
        (2, 300_000),
        (300_000, 1),
    ]
    for number, (rows, columns) in enumerate(shapes * 2):
        name, embedding = f"m{number}", number >= len(shapes)
        base[f"{name}.weight"] = weight = rng.normal(size=(rows, columns)).astype(BF16)
        left, right = rng.normal(size=(rows, 3)).astype("f4"), rng.normal(size=(3, columns)).astype("f4")
        names = ["embedding_B", "embedding_A"] if embedding else ["A.weight", "B.weight"]
        adapter |= {
            f"{name}.lora_{n}": f.T if embedding else f for n, f in zip(names, [right, left], strict=True)
        }
        want[f"{name}.weight"] = (weight.astype("f4") + in_order(left, right) * np.float32(5 / 3)).astype(
            BF16
        )
    save("base", base), save_adapter("lora", adapter, r=3, lora_alpha=5)
    assert packed("base", "--lora=lora") == all_stored(want)
    assert packed("base", "--lora=lora", env=os.environ | {"TENSORMOUNT_PORTABLE": "1"}) == all_stored(want)
    mount = Mount("base", "--lora=lora", "--raw")

    def read(name, seed):
        data, rng = want[name].tobytes(), random.Random(seed)
        at, size = rng.randrange(len(data)), rng.randint(1, len(data))
        with open(mount / f"{name}.npy", "rb", buffering=0) as file:
            start = os.fstat(file.fileno()).st_size - len(data)
            assert os.pread(file.fileno(), size, start + at) == data[at : at + size]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read, [*want] * 4, range(1000)))
    assert load(mount / ".model") == all_stored(want)


@pytest.mark.parametrize("embedding", [False, True])
def test_dora_and_tokens_in_pieces(embedding):
    rng = np.random.default_rng(1)
    weight, up, down = (rng.normal(size=shape).astype("f4") for shape in [(700, 501), (700, 1), (1, 501)])
    lengths, rows = rng.random(weight.shape[embedding], "f4"), rng.random((2, 501), "f4")
    factors = (
        {"embedding_A": up.T, "embedding_B": down.T} if embedding else {"A.weight": down, "B.weight": up}
    )
    tensors = {f"l.lora_{n}": t for n, t in (factors | {"magnitude_vector": lengths}).items()}
    save("base", {"l.weight": weight, "e.weight": weight})
    save_adapter(
        "lora",
        tensors | {"e.token_adapter.trainable_tokens_delta": rows},
        use_dora=True,
        trainable_token_indices=[523, 0],
    )
    found, total = packed("base", "--lora=lora"), weight + up @ down
    norms = np.linalg.norm(total, axis=1 - embedding, keepdims=True)
    assert np.allclose(values(found["l.weight"]), total / norms * lengths.reshape(norms.shape), atol=1e-6)
    weight[[523, 0]] = rows
    assert (
        np.array_equal(values(found["e.weight"]), weight)
        and load(Mount("base", "--lora=lora") / ".model") == found
    )


def test_several_are_summed_before_any_rounding_each_at_its_strength():
    save("base", BASE | {"l.weight": np.full((3, 2), 256, BF16)})
    save_adapter("a:b", {name: np.ones_like(factor) for name, factor in FACTORS.items()})
    found = packed("base", "--lora=a:b:0.75", "--lora=a:b:-0.25", "--lora=a:b", "--lora=a:b:0")
    assert found == all_stored(BASE | {"l.weight": np.full((3, 2), 258, BF16)})


def test_it_follows_dequantizing_and_merging_and_comes_before_renaming():
    (
        save("q", {"l.weight": W.astype("float8_e5m2"), "l.weight_scale": f32(start=3)}),
        save("p", {"l.weight": W}),
    )
    save_adapter("lora", FACTORS)
    assert "codes of a quantized weight; add --dequantize" in tm("ls", "q", "--lora=lora", code=1).stderr
    found = packed("q", "p", "--merge=linear", "--lora=lora", "--dequantize", "--rename=^l=k")
    assert found == all_stored({"k.weight": W * 2 + DELTA})


def test_diff_computes_its_first_side_and_the_rest_stays_a_plain_range():
    save("base", BASE), save("want", BASE | {"l.weight": W + DELTA}), save_adapter("lora", FACTORS)
    tm("diff", "base", "want", "--lora=lora")
    mount = Mount("base", "--lora=lora")
    sh("truncate -s 0 lora/adapter_model.safetensors")
    assert np.array_equal(np.load(mount / "other.npy"), BASE["other"])
    with pytest.raises(OSError, match="Input/output"):
        np.load(mount / "l.weight.npy")


@pytest.mark.parametrize(
    ("tensors", "config", "cause"),
    [
        (FACTORS, {"peft_type": "LOHA"}, "its peft_type is LOHA"),
        (FACTORS, {"layer_replication": [[0, 1]]}, "the setting layer_replication"),
        (FACTORS, {"target_parameters": ["w"]}, "the setting target_parameters"),
        (FACTORS, {"alora_invocation_tokens": [1]}, "the setting alora_invocation_tokens"),
        (FACTORS, {"use_qalora": True}, "the setting use_qalora"),
        (FACTORS, {"invented_later": 1}, "the setting invented_later"),
        (FACTORS, {"init_lora_weights": "pissa_niter_4"}, "'pissa_niter_4', which may change the base"),
        (FACTORS, {"r": 2}, "its rank is 1, but the config gives it 2"),
        (FACTORS, {"lora_alpha": "8"}, "lora_alpha is no number"),
        (FACTORS, {"lora_alpha": 1e300}, "its scale is not finite"),
        (FACTORS, {"alpha_pattern": {"(": 1}}, "alpha_pattern has '('"),
        (FACTORS, {"use_dora": True}, "use_dora and its lora_magnitude_vector"),
        (FACTORS | {"l.lora_magnitude_vector": f32(2)}, {"use_dora": True}, "[2] does not fit 'l.weight'"),
        ({"l.lora_A.weight": f32(1, 2)}, {}, "lacks one of the two matrices"),
        (
            FACTORS | {"l.lora_A.weight": f32(1, 3)},
            {},
            "[1, 3] does not fit 'l.weight', which is [3, 2]; the adapter is for another",
        ),
        (FACTORS | {"l.lora_B.weight": f32(4, 1)}, {}, "[4, 1] does not fit"),
        (FACTORS | {"l.lora_B.weight": f32(3, 2)}, {}, "different ranks"),
        (FACTORS | {"l.lora_B.weight": np.ones((3, 1), "i4")}, {}, "of a type that is not"),
        (FACTORS | {"l.lora_A.weight": f32(0, 2)}, {}, "it is empty"),
        (FACTORS | {"l.lora_B.bias": f32(2)}, {}, "[2] does not fit 'l.bias'"),
        (FACTORS | {"l.lora_E": f32(1)}, {}, "'base_model.model.l.lora_E': it is no part of a LoRA"),
        (FACTORS | {"k.lora_A.weight": f32(1, 2)}, {}, "the source has no 'k.weight'"),
        (
            FACTORS | {"score.weight": f32(2, 2)},
            {},
            "no 'score.weight'; the adapter is for another model or head",
        ),
        ({"l.base_layer.weight": f32(4, 2)}, {}, "[4, 2] does not fit"),
        ({"l.hada_w1_a": f32(3, 1)}, {}, "it is a LoHa"),
        ({"l.lokr_w1": f32(3, 1)}, {}, "it is a LoKr"),
        (
            {"l.token_adapter.trainable_tokens_delta": f32(1, 2)},
            {"trainable_token_indices": [3]},
            "3, which is no row",
        ),
        ({"l.token_adapter.trainable_tokens_delta": f32(1, 2)}, {}, "an index for each of its rows"),
        ({}, {}, "it holds no tensor"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(tensors, config, cause):
    save("base", BASE), save_adapter("lora", tensors, **config)
    said = tm("pack", "base", "--lora=lora", "-O", "out", code=1).stderr
    assert cause in said and "/lora: " in said and not os.path.exists("out")


def test_settings_that_are_off_or_harmless_pass_and_a_config_is_needed():
    save("base", BASE)
    save_adapter(
        "lora",
        FACTORS,
        invented_later=None,
        use_qalora=False,
        loftq_config={},
        lora_dropout=0.1,
        init_lora_weights="gaussian",
    )
    assert packed("base", "--lora=lora/adapter_model.safetensors") == all_stored(
        BASE | {"l.weight": W + DELTA}
    )
    os.unlink("lora/adapter_config.json")
    assert "no adapter_config.json beside it" in tm("ls", "base", "--lora=lora", code=1).stderr
    assert "no part of a LoRA" in tm("ls", "base", "--lora=base", code=1).stderr
    assert "need a source" in tm("-O", "out", "mnt", "--lora=lora", code=1).stderr


@pytest.mark.parametrize(
    ("stored", "adapted"),
    [
        ("h.0.l", "transformer.h.0.l"),
        ("model.layers.0.l", "layers.0.l"),
        ("language_model.model.layers.0.l", "model.language_model.layers.0.l"),
        ("visual.blocks.0.l", "model.visual.blocks.0.l"),
    ],
)
def test_a_loaders_name_finds_the_files(stored, adapted):
    save("base", {f"{stored}.weight": W, "model.x": W})
    save_adapter("lora", {name.replace("l", adapted, 1): factor for name, factor in FACTORS.items()})
    assert np.array_equal(values(packed("base", "--lora=lora")[f"{stored}.weight"]), W + DELTA)


def test_a_square_layer_that_may_be_transposed_needs_a_config():
    save("base", {"c_proj.weight": f32(2, 2)})
    save_adapter("lora", {"c_proj.lora_A.weight": f32(1, 2), "c_proj.lora_B.weight": f32(2, 1)})
    assert "may be a Linear, or a Conv1D" in tm("ls", "base", "--lora=lora", code=1).stderr


def kohya(prefix, **more):
    return {
        f"{prefix}.lora_down.weight": FACTORS["l.lora_A.weight"],
        f"{prefix}.lora_up.weight": FACTORS["l.lora_B.weight"],
    } | {f"{prefix}.{name}": tensor for name, tensor in more.items()}


def test_each_part_of_a_file_reaches_its_component_and_all_its_variants():
    files = [
        "unet/diffusion_pytorch_model",
        "unet/diffusion_pytorch_model.fp16",
        "text_encoder/model",
        "text_encoder_2/model",
    ]
    write_folder(
        "p", {f"{f}.safetensors": reference({"a_b.0.weight": W}) for f in files} | {"model_index.json": "{}"}
    )
    save(
        "k",
        kohya("lora_unet_a_b_0", alpha=np.array(2, "f2"))
        | kohya("lora_te2_text_model_a_b_0", alpha=np.array(3)),
    )
    tm("pack", "p", "--lora=k", "-O", "whole/")
    for file, scale in zip(files, [2, 2, 0, 3], strict=True):
        assert load(f"whole/{file}.safetensors") == all_stored({"a_b.0.weight": W + scale * DELTA})
    assert "the source has no" in tm("ls", "p/text_encoder", "--lora=k", code=1).stderr
    save("one", kohya("lora_unet_a_b_0"))
    assert packed(f"p/{files[0]}.safetensors", "--lora=one") == all_stored({"a_b.0.weight": W + DELTA})
    save("dora", kohya("lora_unet_a_b_0", dora_scale=f32(3)))
    assert "kohya's DoRA" in tm("ls", "p", "--lora=dora", code=1).stderr
    save_adapter("any", {name.replace("l", "a_b.0", 1): factor for name, factor in FACTORS.items()})
    assert "several components" in tm("ls", "p", "--lora=any", code=1).stderr


@pytest.mark.parametrize("place", ["m", "m/lora"])
def test_an_adapter_within_the_model_is_not_there_to_be_applied_again(place):
    write_folder("m", {"model.safetensors": reference(BASE), "config.json": "{}"})
    save_adapter(place, FACTORS)
    tm("pack", "m", f"--lora={place}", "-O", "out/")
    assert set(read_folder("out")) == {"config.json", "model.safetensors"}
    assert load("out") == all_stored(BASE | {"l.weight": W + DELTA})
    for output in "m/", f"{place}/", f"{place}/adapter_model.safetensors":
        assert "computed from" in tm("pack", "m", f"--lora={place}", "-O", output, "--force", code=1).stderr


def test_an_adapter_beside_the_weights_is_stale_once_they_are_merged():
    write_folder("m", {"model.safetensors": reference(BASE), "config.json": "{}"})
    save_adapter("m", FACTORS), save_adapter("copy", FACTORS)
    assert "an adapter of its own" in tm("pack", "m", "--lora=copy", "-O", "out/", code=1).stderr
    tm("pack", "m/model.safetensors", "--lora=copy", "-O", "out/")
    assert set(read_folder("out")) == {"config.json", "model.safetensors"}


def test_the_module_that_is_missing_is_named():
    save("base", BASE)
    save_adapter("lora", FACTORS | {name.replace("l", "z", 1): factor for name, factor in FACTORS.items()})
    assert "the source has no 'z.weight'" in tm("ls", "base", "--lora=lora", code=1).stderr
    save("wrapped", {"state_dict/model.net.l.weight": W})
    assert "add --unwrap auto" in tm("ls", "wrapped", "--lora=lora", code=1).stderr


def test_a_vocabulary_grows_only_with_its_head():
    config = {
        "model_type": "x",
        "text_config": {"vocab_size": 3},
        "other": {"vocab_size": 33},
        "tie_word_embeddings": False,
    }
    write_folder(
        "m",
        {
            "model.safetensors": reference({"wte.weight": W, "lm_head.weight": W}),
            "config.json": json.dumps(config),
        },
    )
    save_adapter("lora", {"wte.weight": f32(5, 2)})
    assert "has no 'lm_head.weight' of that size" in tm("ls", "m", "--lora=lora", code=1).stderr
    save_adapter("lora", {"wte.weight": f32(5, 2), "lm_head.weight": f32(5, 2)})
    assert "copy the adapter's over it" in tm("pack", "m", "--lora=lora", "-O", "out/").stdout
    assert json.loads(Path("out/config.json").read_text()) == config | {"text_config": {"vocab_size": 5}}
    Path("m/config.json").write_text(json.dumps(config | {"text_config": {}}))
    assert "no vocab_size of 3" in tm("ls", "m", "--lora=lora", code=1).stderr


def test_an_adapter_on_the_hub_stays_at_its_commit_for_a_resume(hub):
    save("base", BASE), save_adapter("lora", FACTORS)
    hub.commit(read_folder("lora"))
    given = ["base", f"--lora=hf://{REPO}:2", "-O", "out", "--no-autosave"]
    mount = Mount(*given)
    os.unlink(mount / "other.npy")
    mount.kill()
    save_adapter("lora", FACTORS, lora_alpha=9)
    hub.commit(read_folder("lora"))
    Mount(*given).unmount()
    assert load("out") == all_stored({"l.weight": W + 2 * DELTA, "l.bias": BASE["l.bias"]})


def test_a_resume_notices_other_settings():
    save("base", BASE), save_adapter("lora", FACTORS)
    mount = Mount("base", "--lora=lora", "-O", "out", "--no-autosave")
    os.unlink(mount / "other.npy")
    mount.kill()
    Path("lora/adapter_config.json").write_text('{"r": 1, "lora_alpha": 2}')
    assert "cannot resume" in tm("base", "--lora=lora", "-O", "out", "mnt", code=1).stderr
