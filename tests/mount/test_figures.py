"""diff, ls --stats and --histogram, judged by NumPy in float64, on each path and with any threads."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from harness import SANITIZED, Mount, tm
from judges import BF16, BITS, NUMPY_NAMES, WIDENED, Stored, f32, load, save, values, within

PORTABLE = {"TENSORMOUNT_PORTABLE": "1"}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def diff(*arguments, code=1):
    return json.loads(tm("diff", "--json", "a", "b", *arguments, code=code).stdout)


def noise(seed, count=600_003):
    return np.random.default_rng(seed).standard_normal(count)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("F32", "F32"),
        ("BF16", "BF16"),
        ("F32", "F16"),
        ("F8_E4M3", "BF16"),
        ("F64", "F32"),
        ("I16", "I16"),
        ("C64", "C64"),
    ],
)
def test_the_figures_of_a_change(first, second):
    turn = 1 + 2j if first == "C64" else 1
    a, b = (
        (noise(0) * 20 * turn).astype(NUMPY_NAMES[first]),
        (noise(0) * 20 * turn + noise(1)).astype(NUMPY_NAMES[second]),
    )
    save("a", {"w": a})
    save("b", {"w": b})
    x, y = (array.astype(type(turn * 1.0)) for array in (a, b))
    change = diff()["changed"][0]
    assert change["max_difference"] == pytest.approx(abs(y - x).max(), 1e-14)
    assert change["relative_l2"] == pytest.approx(np.linalg.norm(y - x) / np.linalg.norm(x), 1e-12)
    assert change["cosine"] == pytest.approx(
        np.vdot(x, y).real / np.linalg.norm(x) / np.linalg.norm(y), 1e-12
    )
    for atol, rtol in [(1, 0), (0, 0.125), (0.5, 0.03)]:
        far = np.count_nonzero(~np.isclose(x, y, rtol, atol))
        assert diff(f"--atol={atol}", f"--rtol={rtol}")["changed"][0]["differing"] == far > 0
    assert diff("--atol=99", code=int(first != second))["same"] == (first == second)


def test_a_tolerance_does_not_hide_nan_or_infinity():
    save("a", {"same": np.float32([np.nan, np.inf, 0, 1]), "w": np.float32([np.nan, np.inf, 1, 1])})
    save("b", {"same": np.float32([-np.nan, np.inf, -0.0, 2]), "w": np.float32([1, -np.inf, np.inf, 2])})
    (change,) = diff("--rtol=1e9")["changed"]
    assert (change["name"], change["differing"], change["relative_l2"], change["cosine"]) == (
        "w",
        3,
        None,
        None,
    )


def test_top_and_globs():
    save("a", {f"l{n}": f32(4) for n in range(5)} | {"gone": f32(1), "shape": f32(2)}, {"k": "1"})
    save(
        "b",
        {f"l{n}": f32(4) * scale for n, scale in enumerate([1, 3, 1.5, 9, 2])} | {"shape": f32(3)},
        {"k": "2"},
    )
    report = diff("--top=3")
    assert [change["name"] for change in report["changed"]] == ["shape", "l3", "l1"] and report[
        "removed"
    ] == ["gone"]
    report = diff("l[0-2]")
    assert [change["name"] for change in report["changed"]] == ["l1", "l2"] and not report[
        "removed"
    ] + report["metadata"]
    assert diff("l0", code=0)["same"] and diff("__metadata__.json")["metadata"] and diff("gone")["removed"]
    for wrong in ["nothing", "--top=0", "--atol=-1", "--rtol=nan", "--threads=x"]:
        assert wrong.split("=")[0] in tm("diff", "a", "b", wrong, code=2).stderr


def test_renames_need_the_same_type_shape_and_bytes():
    twin = f32(6, start=9)
    save(
        "a", {"a1": twin, "a2": twin, "a3": twin, "shape": f32(6), "type": np.zeros(2, "i4"), "value": f32(5)}
    )
    save("b", {"b1": twin, "b2": twin, "s": f32(2, 3), "t": np.zeros(2, "f4"), "v": f32(5, start=1)})
    report = diff()
    assert report["renamed"] == [{"from": "a1", "to": "b1"}, {"from": "a2", "to": "b2"}]
    assert (len(report["removed"]), len(report["added"])) == (6, 5)
    assert "renamed  a2 to b2\n" in tm("diff", "a", "b", code=1).stdout


def test_statistics_and_histograms():
    spoilt = noise(2).astype("f2")
    spoilt[[5, 300_000, -1]] = np.nan, np.inf, -np.inf
    arrays = {
        "bf16": noise(0).astype(BF16),
        "far": (noise(1) + 1e6).astype("f4"),
        "negative": -abs(noise(1)).astype("f4"),
        "spoilt": spoilt,
        "f64": noise(3) * 1e100,
        "on the edges": np.arange(-32, 33, dtype="i1"),
        "tenths": np.arange(33) * 0.1,
        "constant": np.full(3, 2, "f4"),
    }
    save("m", arrays | {"empty": f32(0), "nan": np.float32([np.nan]), "complex": np.ones(2, "c8")})
    for entry in json.loads(tm("ls", "--json", "--stats", "--histogram", "m").stdout)["tensors"]:
        if entry["name"] not in arrays:
            assert entry["histogram"] is None
            continue
        array = arrays[entry["name"]].astype("f8")
        finite = array[np.isfinite(array)]
        counts, edges = np.histogram(finite, 32)
        assert entry["histogram"] == {"edges": edges.tolist(), "counts": counts.tolist()}
        want = [
            finite.min(),
            finite.max(),
            finite.mean(),
            finite.std(),
            np.isnan(array).sum(),
            np.isinf(array).sum(),
        ]
        assert [entry[key] for key in ("min", "max", "mean", "std", "nan", "inf")] == pytest.approx(
            want, 1e-11
        )
    save("m", {"w": np.repeat(np.uint8([0, 1, 32]), [80, 40, 1])})
    assert f"0 █▄{' ' * 29}▁ 32\n" in tm("ls", "--histogram", "m").stdout


def every_pattern(ties=True):
    """The finite ones come alone too, since one NaN sends its neighbours down the slow path."""
    tensors = {}
    for name in [*WIDENED, "F16"]:
        codes = np.arange(1 << max(BITS[name], 8), dtype=f"u{max(BITS[name] // 8, 1)}")
        whole = Stored(name, (codes.nbytes * 8 // BITS[name],), codes.tobytes())
        finite = codes[np.isfinite(values(whole))] if name != "F4" else codes
        tensors |= {
            name: whole,
            f"{name} finite": Stored(name, (finite.nbytes * 8 // BITS[name],), finite.tobytes()),
        }
    # Every float32 on or beside a tie of either 16-bit type.
    near = (np.arange(1 << 20, dtype="u4") << 12)[:, None] + np.uint32([0, 1, 0xFFF])
    return tensors | {"F32": Stored("F32", near.shape, near.tobytes())} if ties else tensors


@pytest.mark.parametrize("path", [{}, PORTABLE], ids=["vectors", "portable"])
def test_every_pattern_converts_as_in_numpy(path):
    tensors = save("m", every_pattern())
    mount = Mount("m", env=os.environ | path)
    for name, tensor in tensors.items():
        assert np.array_equal(np.load(mount / f"{name}.npy"), values(tensor), equal_nan=True)
    castable = {name: t for name, t in tensors.items() if t.dtype in ("F16", "BF16", "F32")}
    for dtype in ("F32", "F16", "BF16"):
        floats = {n: within(values(t).astype(NUMPY_NAMES[t.dtype]), dtype) for n, t in castable.items()}
        save("fitting", floats)
        tm("pack", "fitting", "-O", dtype, "--cast", dtype, env=os.environ | path)
        for name, tensor in load(dtype).items():
            want = floats[name].astype("f4").astype(NUMPY_NAMES[dtype]).astype("f4")
            ours = values(tensor).astype("f4")
            assert np.array_equal(ours, want, equal_nan=True) and (np.signbit(ours) == np.signbit(want)).all()
    counted = json.loads(tm("check", "--json", "m", code=1, env=os.environ | path).stdout)["nonfinite"]
    counts = {name: (np.isnan(values(t)).sum(), np.isinf(values(t)).sum()) for name, t in tensors.items()}
    assert {e["name"]: (e["nan"], e["inf"]) for e in counted} == {
        name: c for name, c in counts.items() if any(c)
    }


@pytest.mark.threads
def test_no_path_or_number_of_threads_changes_a_result():
    patterns = every_pattern(ties=not SANITIZED)
    save("a", patterns | {"w": noise(0, 2_000_001).astype(BF16)})
    save(
        "b",
        {name: t._replace(data=t.data[2:] + t.data[:2]) for name, t in patterns.items()}
        | {"w": noise(1, 2_000_001).astype("f4")},
    )
    floats = {name: t for name, t in load("a").items() if t.dtype in ("F16", "BF16", "F32")}
    save("fitting", {n: within(values(t).astype(NUMPY_NAMES[t.dtype]), "F16") for n, t in floats.items()})
    commands = [
        "diff --json a b",
        "ls --json --stats --histogram a",
        "check a",
        "pack fitting -O out --force --cast F16",
    ]
    results = set()
    for threads, path in [(1, {}), (5, {}), (2, PORTABLE)]:
        printed = [
            tm(*c.split(), "--threads", threads, code=None, env=os.environ | path).stdout for c in commands
        ]
        assert all(printed)
        results.add((*printed, Path("out").read_bytes()))
    assert len(results) == 1
