""".nemo files and plain pickles."""

import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
from forge import call, saved, tarred, tensor, torch_legacy
from harness import Mount, tm
from judges import all_stored, f32, load

MODEL = {"w": f32(3, 200), "b": f32(3)}
WEIGHTS = "model_weights.ckpt"


def refusal(data, *options):
    Path("m").write_bytes(data)
    return tm("ls", "m", *options, code=1).stderr


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
@pytest.mark.parametrize("folder", ["", "./", "d" * 120 + "/"])
def test_the_weights_of_a_nemo_file_are_read_where_they_lie(form, folder):
    Path("m.nemo").write_bytes(tarred({"./model_config.yaml": b"a: 1", folder + WEIGHTS: saved(MODEL)}, form))
    assert "left in the .nemo file: model_config.yaml" in tm("pack", ".", "-O", "out/").stdout
    assert load("out") == all_stored(MODEL)
    assert np.array_equal(np.load(Mount("m.nemo") / "w.npy"), MODEL["w"])


def test_they_may_be_of_the_legacy_format():
    Path("m").write_bytes(
        tarred({"x": b"y", WEIGHTS: torch_legacy({"b": tensor("0", 3)}, {"0": f32(3).tobytes()})})
    )
    tm("pack", "m", "-O", "out")
    assert load("out") == all_stored({"b": f32(3)})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lambda: tarred({"a": b"b"}), "a tar archive with no model_weights.ckpt"),
        (lambda: tarred({WEIGHTS: b"some text, not weights"}), "model_weights.ckpt is text"),
        (lambda: tarred({WEIGHTS: saved(MODEL)})[:2000], "truncated"),
        (lambda: tarred({f"mp_rank_0{r}/{WEIGHTS}": saved(MODEL) for r in range(2)}), "model-parallel ranks"),
        (lambda: tarred({"model_weights/.metadata": b""}), "holds a distributed checkpoint"),
        (lambda: tarred({"x" * 70000: b""}), "limit of 64 KiB"),
        (lambda: pickle.dumps({"a": 1}), "a pickle with no tensor in it"),
        (lambda: pickle.dumps(MODEL)[:-900], "neither torch.save nor pickle.dump wrote whole"),
    ],
)
def test_anything_else_is_named(data, cause):
    assert cause in refusal(data())


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_plain_pickle_of_arrays(protocol):
    arrays = MODEL | {"f": np.asfortranarray(f32(40, 50)), "big": f32(900).astype(">f4"), "n": f32(3) + 1}
    Path("model.pkl").write_bytes(pickle.dumps(arrays | {"step": 3}, protocol))
    tm("pack", ".", "-O", "out")
    assert load("out") == all_stored(arrays)


@pytest.mark.heavy
def test_a_plain_pickle_is_not_held_in_memory():
    array = np.arange(20 << 20, dtype="u4")
    Path("m").write_bytes(pickle.dumps({"a": array}, 4))
    mount = Mount("m")
    assert mount.memory("VmHWM") < 30 << 20 and np.array_equal(np.load(mount / "a.npy"), array)


def test_nothing_in_a_plain_pickle_is_run():
    class Trap:
        def __reduce__(self):
            return open, ("sprung", "w")

    Path("m").write_bytes(pickle.dumps([Trap(), f32(2)]))
    assert tm("ls", "m").stdout.startswith("1 ") and not Path("sprung").exists()


def test_what_cannot_be_read_may_be_excluded_and_salvage_must_find_something():
    sparse = call("torch._utils _rebuild_sparse_tensor")
    assert "'s': it is a sparse tensor; --exclude or --salvage" in refusal(saved(MODEL | {"s": sparse}))
    for option in "--exclude=s", "--include=[wb]":
        assert not tm("pack", "m", "-O", "out", "--force", option).stderr and load("out") == all_stored(MODEL)
    assert "--salvage finds no tensor" in refusal(saved({"s": sparse}), "--salvage")
