"""--merge, judged by its formulas in NumPy. loaders/test_computed.py has mergekit."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from forge import dcp_files, gguf_of, halves, saved
from harness import Mount, read_folder, sh, tm, write_folder
from hubs import REPO
from judges import BF16, all_stored, f32, load, metadata_of, reference, save, save_sharded, values

SHAPES = {"one": (), "short": (7,), "odd": (33, 17), "long": (3, 70001), "empty": (0, 4)}
METHODS = {
    "linear": ["a", "b", "c", "--merge=linear", "--weights=1,3,-0.5"],
    "slerp": ["a", "b", "--merge=slerp", "--weights=0.3"],
    "task": ["a", "b", "--merge=task", "--base=c", "--weights=0.7,-0.2"],
    "ties": ["a", "b", "--merge=ties", "--base=c", "--weights=0.7,0.4", "--density=0.3"],
}
by_each_method = pytest.mark.parametrize("method", METHODS)


def models(dtype="f4"):
    rng = np.random.default_rng(0)
    made = {m: {n: rng.normal(size=s).astype("f4").astype(dtype) for n, s in SHAPES.items()} for m in "abc"}
    for name, tensors in made.items():
        save(name, tensors | {"ids": np.arange(3)}, {"of": name})
    return made


def largest(delta, density):
    """Of equal ones, the first."""
    flat, kept = delta.ravel(), np.zeros(delta.size, "f4")
    order = np.argsort(-np.abs(flat), kind="stable")[: max(1, int(density * flat.size))]
    kept[order] = flat[order]
    return kept.reshape(delta.shape)


def ties(base, sources, weights, density):
    deltas = np.stack(
        [largest(x - base, density) * np.float32(w) for x, w in zip(sources, weights, strict=True)]
    )
    agree = np.sign(deltas) == np.where(deltas.sum(0) >= 0, 1, -1)
    divisor = sum(mask * np.float32(w) for mask, w in zip(agree, weights, strict=True))
    return base + (deltas * agree).sum(0) / np.where(divisor == 0, 1, divisor).astype("f4")


def slerp(a, b, t):
    cosine = (a * b).sum(dtype="f8") / (np.linalg.norm(a.astype("f8")) * np.linalg.norm(b.astype("f8")) or 1)
    if abs(cosine) > 0.9995:
        return (1 - t) * a + t * b
    angle = np.arccos(cosine)
    return (np.sin((1 - t) * angle) * a + np.sin(t * angle) * b) / np.sin(angle)


def formula(method, a, b, c):
    a, b, c = (x.astype("f4") for x in (a, b, c))
    return {
        "linear": lambda: (a + 3 * b - c / 2) / 3.5,
        "slerp": lambda: slerp(a, b, 0.3),
        "task": lambda: c + 0.7 * (a - c) - 0.2 * (b - c),
        "ties": lambda: ties(c, [a, b], [0.7, 0.4], 0.3),
    }[method]()


def packed(*arguments, **options):
    tm("pack", *arguments, "-O", "out", "--force", **options)
    return load("out")


@by_each_method
@pytest.mark.parametrize("dtype", ["f4", "f2", BF16, "f8"])
def test_the_values_are_the_formula_rounded_once(method, dtype):
    made, found = models(dtype), packed(*METHODS[method])
    assert metadata_of("out") == {"of": "c" if method in ("task", "ties") else "a"}
    assert found.pop("ids") == all_stored({"ids": np.arange(3)})["ids"]
    for name, tensor in found.items():
        assert tensor[:2] == all_stored(made["a"])[name][:2]
        half_step = {"f2": 2**-11, BF16: 2**-8}.get(dtype, 0)
        want = formula(method, *(made[m][name] for m in "abc"))
        assert np.allclose(values(tensor), want, rtol=half_step, atol=2e-6)


@pytest.mark.parametrize("density", [1e-9, 0.01, 0.5, 0.999, 1])
def test_ties_keeps_exactly_so_many_however_the_differences_lie(density):
    rng, count = np.random.default_rng(1), 150_000
    deltas = {
        "few values": rng.integers(-2, 3, count),
        "all equal": np.ones(count),
        "zeros": np.zeros(count),
        "last bits": (np.int32(0x3F800000) + rng.integers(0, 300, count, "i4")).view("f4"),
        "any bits": rng.integers(0, 0x7F000000, count, "i4").view("f4"),
    }
    deltas = {name: delta.astype("f4") for name, delta in deltas.items()}
    save("tuned", deltas), save("base", dict.fromkeys(deltas, np.zeros(count, "f4")))
    found = packed("tuned", "--merge=ties", "--base=base", f"--density={density}")
    assert found == all_stored({name: largest(delta, density) for name, delta in deltas.items()})


@by_each_method
@pytest.mark.threads
def test_every_way_to_any_range_gives_the_same_bits(method):
    models(BF16)
    whole = packed(*METHODS[method], "--threads=1")
    assert packed(*METHODS[method], "--threads=5", env=os.environ | {"TENSORMOUNT_PORTABLE": "1"}) == whole
    mount, want = Mount(*METHODS[method], "--raw"), whole["long"].data

    def read(seed):
        rng = random.Random(seed)
        at, size = rng.randrange(len(want)), rng.choice([1, 77, 5000, 300_000])
        with open(mount / "long.npy", "rb", buffering=0) as file:
            start = os.fstat(file.fileno()).st_size - len(want)
            assert os.pread(file.fileno(), size, start + at) == want[at : at + size]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read, range(60)))
    assert load(mount / ".model") == whole


@by_each_method
def test_every_command_takes_the_sources(method):
    models()
    given = METHODS[method]
    packed(*given)
    tm("diff", *given, "out", "long"), tm("check", *given), tm("extract", *given, "x", "odd")
    assert tm("cat", *given, "odd", text=False, errors=None).stdout == Path("x/odd.npy").read_bytes()
    assert np.array_equal(np.load("x/odd.npy"), values(load("out")["odd"]))
    assert tm("ls", "--stats", *given, "o*").stdout == tm("ls", "--stats", "out", "o*").stdout


def test_the_defaults_and_the_ends():
    save("a", {"w": f32(2) * [1, 0] + [1, 0]}), save("b", {"w": f32(2)}), save("c", {"w": f32(2) * 0})
    for arguments, want in {
        "--merge=linear": [0.5, 0.5],
        "--merge=slerp": [0.5**0.5] * 2,
        "--merge=slerp --weights=0": [1, 0],
        "--merge=slerp --weights=1": [0, 1],
        "--merge=task --base=c": [1, 1],
        "--merge=ties --base=c": [1, 1],
    }.items():
        assert np.allclose(values(packed("a", "b", *arguments.split())["w"]), want)
        tm("diff", "a", "b", *arguments.split(), "out", *["*w"] * ("slerp" in arguments))


@by_each_method
def test_a_mask_of_infinities_stays(method):
    mask = np.array([0, -np.inf, 0], "f4")
    for name in "abc":
        save(name, {"mask": mask})
    given = [word.replace("-0.5", "0") for word in METHODS[method]]
    assert packed(*given) == all_stored({"mask": mask})


def test_sources_of_any_format_type_and_place(hub):
    w = f32(32)
    hub.commit({"model.safetensors": reference({"w": (w * 2).astype(BF16)})})
    save_sharded("first", [{"w": w.astype("f2")}])
    write_folder(
        ".", {"first/config.json": "{}", "g": gguf_of({"w": w * 3}), "t": saved({"model": {"w": w * 4}})}
    )
    write_folder("d", dcp_files({"w": w * 5}, halves))
    save("q", {"w": np.ones(32).astype("float8_e5m2"), "w_scale": f32(start=6)})
    sources = [
        "first",
        f"hf://{REPO}",
        "g",
        "t",
        "d",
        "q",
        "--merge=linear",
        "--weights=1,1,1,1,1,3",
        "-O",
        "out/",
    ]
    assert (
        "q is quantized, and codes cannot be merged; add --dequantize" in tm("pack", *sources, code=1).stderr
    )
    assert "merged 6 checkpoints by linear" in tm("pack", *sources, "--dequantize").stdout
    assert load("out") == all_stored({"w": ((w * 15 + 18) / 8).astype("f2")})
    assert sorted(os.listdir("out")) == sorted(os.listdir("first"))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({}, "'x': it is in a, but not in b"),
        ({"x": f32(2), "y": f32(2)}, "'y': it is in b, but not in a"),
        ({"x": f32(1, 2)}, "'x': it is [2] in a, but [1, 2] in b"),
        ({"x": np.arange(2)}, "'x': tensors of I64 must be equal"),
    ],
)
def test_sources_that_differ_are_refused_by_the_tensor(other, cause):
    save("a", {"w": f32(2), "x": f32(2)}), save("b", {"w": f32(2) * 3} | other)
    assert cause in tm("pack", "a", "b", "--merge=linear", "-O", "out", code=1).stderr
    assert packed("a", "b", "--merge=linear", "--exclude=[xy]") == all_stored({"w": f32(2) * 2})


def test_integers_that_differ_are_refused_and_names_pair_up_once_renamed():
    save("a", {"w": f32(2), "n": np.arange(2)}), save("b", {"p.w": f32(2) * 3, "p.n": np.arange(2) + 1})
    given = ["a", "b", "--merge=linear", "--rename=^p.="]
    assert "'n': tensors of I64 must be equal, and it differs" in tm("ls", *given, code=1).stderr
    assert packed(*given, "--exclude=*n") == all_stored({"w": f32(2) * 2})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a b --merge=dare", "linear, slerp, task or ties"),
        ("a --merge=linear", "two checkpoints or more"),
        ("a b c --merge=slerp", "two sources"),
        ("a b --merge=slerp --weights=1.5", "from 0"),
        ("a b --merge=slerp --weights=0.5,0.5", "one weight"),
        ("a b --merge=linear --weights=1", "1 number for 2 sources"),
        ("a b --merge=linear --weights=1,-1", "add up to 0"),
        ("a b --merge=linear --weights=1,nan", "takes numbers"),
        ("a b --merge=linear --weights=1,", "takes numbers"),
        ("a b --merge=linear --base=c", "takes no --base"),
        ("a b --merge=task", "needs --base"),
        ("a --merge=task --base=c --density=0.5", "only --merge ties"),
        ("a --merge=ties --base=c --density=0", "above 0"),
        ("a b --weights=1,1", "need --merge"),
    ],
)
def test_wrong_usage(arguments, cause):
    assert cause in tm(*arguments.split(), "mnt", code=2).stderr


def test_a_result_that_its_type_cannot_hold_fails():
    save("a", {"w": np.full(2, 60000, "f2")}), save("c", {"w": np.zeros(2, "f2")})
    given = ["a", "a", "--merge=task", "--base=c"]
    assert (
        "'w': in the computed result, a value overflows F16" in tm("pack", *given, "-O", "out", code=1).stderr
    )
    with pytest.raises(OSError, match="Input/output"):
        np.load(Mount(*given) / "w.npy")


@pytest.mark.parametrize("output", ["m/a/", "m/b/", "m/c/", "m/b/model.safetensors", "m/"])
def test_no_input_is_an_output(output):
    for name in "abc":
        save(f"m/{name}/model.safetensors", {"w": f32(2)})
    before = read_folder("m")
    given = ["m/a", "m/b", "--merge=task", "--base=m/c", "-O", output, "--force"]
    for command in ["pack", *given], [*given, "mnt"]:
        assert "what the tensors are computed from" in tm(*command, code=1).stderr
    assert read_folder("m") == before


def test_the_result_is_no_more_readable_than_any_source():
    models()
    sh("chmod 644 a c; chmod 600 b")
    packed(*METHODS["task"])
    assert os.stat("out").st_mode & 0o777 == 0o600


def test_edits_sit_on_top_and_resume_only_on_the_same_merge():
    models()
    want = packed(*METHODS["ties"])
    mount = Mount(*METHODS["ties"], "-O", "edited", "--no-autosave")
    np.save(mount / "odd.npy", np.load(mount / "odd.npy") * 2)
    os.rename(mount / "long.npy", mount / "moved.npy")
    mount.kill()
    for other in [*METHODS["ties"], "--density=0.4"], ["b", "a", *METHODS["ties"][2:]], ["c"]:
        assert "cannot resume" in tm(*other, "-O", "edited", "mnt", code=1).stderr
    Mount(*METHODS["ties"], "-O", "edited").unmount()
    want |= all_stored({"odd": values(want["odd"]) * 2, "moved": want.pop("long")})
    assert load("edited") == want


def test_a_source_that_changes_is_not_mixed_in():
    models()
    mount = Mount(*METHODS["slerp"])
    save("b", load("c"))
    with pytest.raises(OSError, match="Input/output"):
        np.load(mount / "long.npy")


def test_mounting_reads_no_values(hub):
    hub.commit({"model.safetensors": reference({"w": f32(2 << 20)})})
    save("c", {"w": f32(2 << 20) * 2})
    mount = Mount(f"hf://{REPO}", "--merge=ties", "--base=c", "--density=0.5")
    assert json.loads(tm("status", "--json", "mnt").stdout)["tensors"] == 1 and hub.sent() < 1 << 20
    assert np.load(mount / "w.npy")[[1, -1]].tolist() == [2, (2 << 20) - 1]


@pytest.mark.heavy
@by_each_method
def test_no_tensor_is_held_whole(method):
    for name in "abc":
        save(name, {"w": np.random.default_rng(ord(name)).random(12 << 20, "f4")})
    mount = Mount(*METHODS[method])
    np.load(mount / "w.npy")
    assert mount.memory("VmHWM") < 32 << 20


def test_a_tied_head_is_not_merged_with_one_that_is_apart():
    for name, tied in ("a", True), ("b", False):
        config = json.dumps({"model_type": "x", "tie_word_embeddings": tied})
        ends = {"wte.weight": f32(3, 2), "lm_head.weight": f32(3, 2, start=not tied)}
        write_folder(name, {"model.safetensors": reference(ends), "config.json": config})
    assert "tied to the embedding in" in tm("ls", "a", "b", "--merge=linear", code=1).stderr
    tm("pack", "b", "a", "--merge=linear", "-O", "out/")
