"""pack, check, diff and mount, and what the package says of itself."""

import contextlib
import inspect
import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tensormount
from harness import ROOT, Mount, end_process, mounts_below, read_folder, run, tm
from judges import BF16, f32, load, save, stored
from tensormount import _options


def test_each_returns_the_programs_json():
    save("m", {"a": f32(3), "b": np.array([np.nan], "f4"), "c\0": f32(2)})
    np.save("a.npy", f32(3) + 0.1)
    want = json.loads(tm("pack", "m", "a.npy", "-O", "out/", "--replace", "--cast=*=BF16", "--json").stdout)
    first = read_folder("out")
    shutil.rmtree("out")
    assert tensormount.pack("m", Path("a.npy"), output="out/", replace=True, cast={"*": "BF16"}) == want
    assert read_folder("out") == first
    assert tensormount.check("m") == json.loads(tm("check", "--json", "m", code=1).stdout)
    assert not tensormount.check("missing")["ok"] and tensormount.check("m", exclude="b")["ok"]
    want = json.loads(tm("diff", "--json", "m", "out", "a", "c*", "--atol=0.01", code=1).stdout)
    assert tensormount.diff("m", "out", "a", "c*", atol=0.01) == want and not want["same"]


def test_failures_raise():
    os.mkdir("in")
    np.save("in/a.npy", f32(3))
    Path("in/note").touch()
    with pytest.raises(tensormount.Incomplete, match="left out in/note") as caught:
        tensormount.pack("in", output="out")
    assert list(load("out")) == ["a"] and caught.value.report["tensors"] == 1
    for call, message in [
        (lambda: tensormount.pack("in", output="out"), "exists and is not the source"),
        (lambda: tensormount.pack(output="x"), "usage"),
        (lambda: tensormount.pack("in", output=None), "usage"),
        (lambda: tensormount.edit("out", output=None), "needs an output"),
        (lambda: tensormount.edit(output=""), "needs a path"),
        (lambda: tensormount.edit(output="no/such"), "cannot write"),
        (lambda: tensormount.diff("out", "missing"), "No such file"),
        (lambda: tensormount.check("out", include="x"), "no tensor matches"),
        (lambda: tensormount.mount("missing").__enter__(), "No such file"),
        (lambda: tensormount.mount("out", align=3).__enter__(), "power of two"),
    ]:
        with pytest.raises(tensormount.Error, match=message) as caught:
            call()
        assert not isinstance(caught.value, tensormount.Incomplete)


def test_a_mount_publishes_on_leaving():
    save("-ls", {"a": f32(3).astype(BF16), "b": f32(1)})
    mount = tensormount.mount("-ls", output="o,ut", rename={"^b": "c"})
    with mount as path:
        assert isinstance(path, Path) and str(path) in repr(mount)
        np.save(path / "a.npy", np.load(path / "a.npy") * 2)
    assert load("o,ut") == {"a": stored((f32(3) * 2).astype(BF16)), "c": stored(f32(1))}
    assert "1 replaced: a" in mount.summary and not path.exists()
    with pytest.raises(tensormount.Incomplete, match="left out note"):
        with tensormount.mount(output="new", at="mnt") as path:
            (path / "note").write_text("x")
    assert path == Path("mnt").absolute() and not mounts_below(Path.cwd())


def test_an_exception_publishes_nothing_and_keeps_earlier_work():
    save("m", {"a": f32(3), "b": f32(1)})
    with pytest.raises(KeyError), tensormount.mount("m", output="out", at="mnt") as path:
        (path / "a.npy").unlink()
        raise KeyError
    assert os.listdir() == ["m"]
    earlier = Mount("m", "-O", "out", "--no-autosave")
    np.save(earlier / "c.npy", f32(2))
    earlier.kill()
    with pytest.warns(tensormount.Notice) as record:
        with pytest.raises(KeyError), tensormount.mount("m", output="out", at="mnt"):
            raise KeyError
    assert "resumed" in str(record[0].message) and "the changes wait" in str(record[1].message)
    assert not os.path.exists("out")
    Mount("m", "-O", "out").unmount()
    assert sorted(load("out")) == ["a", "b", "c"]


@pytest.mark.parametrize("output, exception", [(None, None), ("out", None), ("out", KeyError)])
def test_a_mount_ends_though_an_array_maps_it(output, exception):
    tensors = save("m", {"a": f32(9000), "b": f32(1)})
    mount = tensormount.mount("m", output=output, at="mnt")
    with pytest.raises(exception) if exception else contextlib.nullcontext(), mount as path:
        daemon = json.loads(tm("status", "--json", path).stdout)["pid"]
        array = np.load(path / "a.npy", mmap_mode="r")
        if output:
            (path / "b.npy").unlink()
        if exception:
            raise exception
    assert not mounts_below(Path.cwd()) and array[-1] == 8999
    published = output and not exception
    assert not published or ("1 removed: b" in mount.summary and load("out") == {"a": tensors["a"]})
    del array
    end_process(daemon, None)
    assert set(os.listdir()) - {"mnt"} == ({"m", "out"} if published else {"m"})


def test_anothers_mount_is_left_alone():
    save("m", {"a": f32(1)})
    other = Mount("m")
    with pytest.raises(tensormount.Error, match="already mounted"), tensormount.mount("m", at="mnt"):
        pass
    assert other.names() == ["a.npy"]


@pytest.mark.parametrize(
    "command, keywords, others",
    [
        ("pack", _options.Packing, "output"),
        ("check", _options.Reading, ""),
        ("diff", _options.Comparing, "map"),
    ],
)
def test_the_keywords_are_the_programs_options(command, keywords, others):
    listed = set(re.findall(r"^ .{5}--([a-z-]+)", tm(command, "--help").stdout, re.MULTILINE))
    named = {name.replace("_", "-") for name in keywords.__annotations__}
    assert listed - {"json", "options", "help", "version"} == named | set(others.split())


def test_all_that_is_public_has_a_docstring_and_a_place_in_the_manual():
    manual = (ROOT / "docs/python.md").read_text()
    assert tm("--version").stdout.split()[1] == tensormount.__version__
    for name in tensormount.__all__:
        thing = getattr(tensormount, name)
        own = [each for each in vars(thing) if each[0] != "_"] if inspect.isclass(thing) else []
        assert thing.__doc__ and all(inspect.getdoc(getattr(thing, each)) for each in own if each != "errno")
        assert all(re.search(rf"`[\w.]*\b{each}\b", manual) for each in [name, *own]), name


def test_numpy_is_all_that_it_imports():
    script = "import numpy, sys; old = set(sys.modules); import tensormount; print(*set(sys.modules) - old)"
    loaded = {name.split(".")[0] for name in run(sys.executable, "-c", script).stdout.split()}
    assert loaded - sys.stdlib_module_names <= {"tensormount", "numpy"}
