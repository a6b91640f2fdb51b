"""Computed tensors in Python."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import tensormount
from adapters import save_adapter
from judges import all_stored, f32, load, save

W = f32(3, 2)


@pytest.fixture(autouse=True)
def sources(sandbox):
    save("a", {"l.weight": W}), save("b", {"l.weight": W * 3}), save("c", {"l.weight": W * 0})
    save_adapter("lora", {"l.lora_A.weight": np.ones((1, 2), "f4"), "l.lora_B.weight": np.ones((3, 1), "f4")})


@pytest.mark.parametrize(
    ("names", "options", "want"),
    [
        ("a", {"lora": "lora"}, W + 1),
        ("a", {"lora": [Path("lora"), "lora:2"]}, W + 3),
        ("a", {"lora": {Path("lora"): 0.5}}, W + 0.5),
        ("ab", {"merge": "linear", "weights": [3, 1]}, W * 1.5),
        ("ab", {"merge": "slerp", "weights": 0.25}, W * 1.5),
        ("ab", {"merge": "ties", "base": Path("c"), "density": 1, "lora": "lora"}, W * 2 + 1),
    ],
)
def test_each_function_takes_the_options(names, options, want):
    tensormount.pack(*names, output="packed", **options)
    with tensormount.edit(*names, output="edited", **options) as model:
        model["moved"] = model.pop("l.weight")
    with tensormount.mount(*names, **options) as path:
        assert np.array_equal(np.load(path / "l.weight.npy"), want)
    assert load("packed") == all_stored({"l.weight": want}) and load("edited") == all_stored({"moved": want})
    assert (
        tensormount.check(*names, **options)["ok"] and tensormount.diff(*names, "packed", **options)["same"]
    )
    with tensormount.open(*names, **options) as model:
        assert np.array_equal(model["l.weight"][1:], want[1:])
        travelling = pickle.dumps(model["l.weight"])
    os.chdir("/")
    assert np.array_equal(np.from_dlpack(pickle.loads(travelling)), want)
