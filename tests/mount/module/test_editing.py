"""tensormount.edit, against the safetensors library and a mount."""

import json
import os
import pickle
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tensormount
from harness import MIB, Mount, read_folder, sh, tm
from judges import (
    BF16,
    Stored,
    all_stored,
    every_type,
    f32,
    is_appended,
    laid_out,
    load,
    metadata_of,
    reference,
    save,
    save_sharded,
    stored,
)

SOURCE = {"a": f32(2, 3), "half": f32(4).astype(BF16), "old.bias": f32(2, start=5)}


def staged(output="out"):
    return sum(file.stat().st_size for file in Path(f".{output}.tensormount").glob("staged/*"))


def abandon(model):
    """As a kill would."""
    model._handle, model._closed = None, True


def test_it_publishes_what_a_mount_would():
    save_sharded("m", [SOURCE, {"b": f32(9)}], {"format": "pt"})
    Path("m/config.json").write_text("{}")
    mount = Mount("m", "-O", "out/")
    np.save(mount / "half.npy", np.load(mount / "half.npy") * 2)
    sh("""cd mnt; mv old.bias.npy head.bias.npy; rm b.npy; echo '{"format": "pt", "n": 1}' > __metadata__.json
          printf '{"x": 1}' > config.json""")
    summary = mount.unmount().stdout
    os.rename("out", "mounted")
    with tensormount.edit("m", output="out/") as model:
        model["half"] = np.asarray(model["half"]) * 2
        model["head.bias"] = model.pop("old.bias")
        del model["b"]
        model.metadata["n"] = 1
        assert model.read_file("config.json") == b"{}"
        model.write_file("config.json", '{"x": 1}')
        assert list(model) == ["a", "half", "head.bias"] and len(model) == 3 and "b" not in model
        assert model.metadata == {"format": "pt", "n": "1"} and model.summary is None
        assert not os.path.exists("out") and "open" in repr(model)
    assert read_folder("out") == read_folder("mounted") and model.summary + "\n" == summary
    assert model.closed and model.report["changes"]["renamed"] == 1 and not os.path.exists(".out.tensormount")


def test_arrays_of_any_type_and_layout():
    cube = np.random.default_rng(0).random((70, 90, 110), "f4")
    arrays = {
        "transposed": cube.T,
        "rows": cube[::-2, 3:],
        "wide rows": np.arange(3 * 900_001, dtype="i2").reshape(3, -1)[:, 1:],
        "columns": cube.astype("f2")[..., 7],
        "broadcast": np.broadcast_to(np.arange(3, dtype="i1"), (4, 1, 3)),
        "swapped": cube[0].astype(">f8"),
        "scalar": np.array(2, "c8"),
        "empty": np.zeros((2, 0), "u2")[::-1],
        "n\0/../é" + "x" * 300: np.ones(1, "?"),
        "": f32(1),
        "w.npy/x": f32(1),
        "w": f32(1),
    }
    for name in "bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e8m0fnu".split():
        arrays[name] = f32(3, 2, start=1).astype(getattr(ml_dtypes, name)).T
    with tensormount.edit(output="out") as model:
        model.update(arrays)
        model["bfloat16"] = arrays["bfloat16"].astype(np.dtype(BF16).newbyteorder(">"))
        model["list"], model["number"] = [[1, 2]], 0.5
        assert np.array_equal(model["swapped"], cube[0]) and model["bfloat16"].stored == "BF16"
    assert Path("out").read_bytes() == reference(
        arrays | {"list": np.array([[1, 2]]), "number": np.array(0.5)}
    )


@pytest.mark.parametrize("way", ["tensor", "raw array", "another edit"])
def test_every_type_goes_from_one_checkpoint_to_another(way):
    tensors = every_type() | {"f6": Stored("F6_E2M3", (4,), b"abc"), "flat": Stored("F4", (2, 3), b"abc")}
    Path("m").write_bytes(laid_out(tensors))
    os.chmod("m", 0o600)
    source = (
        tensormount.edit("m", output="other") if way == "another edit" else tensormount.open("m", raw=True)
    )
    with tensormount.edit(output="out") as model:
        for name, tensor in source.items():
            model[name] = np.asarray(tensor) if way == "raw array" else tensor
    source.close()
    assert load("out") == tensors and (way == "raw array" or os.stat("out").st_mode & 0o077 == 0)


def test_its_own_tensors_move_no_data_and_keep_their_value():
    big = {name: f32(MIB, start=number) for number, name in enumerate("abc")}
    save("m", big, {"tied.weight": "c"})
    with tensormount.edit("m", output="out") as model:
        model["a"], model["b"] = model["b"], model["a"]
        model["copy"] = model["c"]
        assert staged() == 0
        model["new"] = f32(MIB, start=9)
        written, size = model["new"], staged()
        model["renamed"] = model.pop("new")
        assert staged() == size
        model["twice"] = written
        model["renamed"] = f32(1)
        assert written[5] == 14 and written.name == "new"
    want = big | {
        "a": big["b"],
        "b": big["a"],
        "copy": big["c"],
        "twice": f32(MIB, start=9),
        "renamed": f32(1),
    }
    assert load("out") == all_stored(want) and metadata_of("out") == {"tied.weight": "c"}
    assert "3 added: copy, renamed, twice" in model.summary and written.shape == (MIB,)
    for use in [lambda: written[0], lambda: model["a"], lambda: len(model), model.commit]:
        with pytest.raises(tensormount.Error, match="has ended"):
            use()
    for thing in written, model:
        with pytest.raises(TypeError):
            pickle.dumps(thing)


def test_overwriting_again_and_again_frees_the_disk():
    with tensormount.edit(output="out", cast="F16") as model:
        model["w"] = np.zeros(MIB, "f4")
        for _ in range(12):
            model["w"] = np.asarray(model["w"]) + 1
        assert (
            sum(file.stat().st_blocks for file in Path(".out.tensormount").glob("staged/*")) * 512 < 20 * MIB
        )
    assert load("out") == {"w": stored(np.full(MIB, 12, "f2"))}


@pytest.mark.heavy
def test_a_new_archive_is_written_once_past_a_tensor_that_is_held():
    with tensormount.edit(output="out") as model:
        for number in range(3):
            model[f"w{number}"] = np.full(10 * MIB, number, "f4")
        piles = [pile.stat().st_ino for pile in Path().glob(".out.tensormount/staged/pile-*")]
    assert piles == [os.stat("out").st_ino] and is_appended("out")
    with tensormount.edit(output="second") as model:
        model.update(tensormount.open("out"))
        last = model.pop("w2")
        model.commit()
        assert sorted(load("second")) == ["w0", "w1"] and (last[::1000] == 2).all()
        model["w2"] = last
    assert load("second") == load("out")


@pytest.mark.parametrize("output", ["out", "m"])
@pytest.mark.parametrize("exception", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_publishes_nothing(output, exception):
    save("m", SOURCE)
    before = read_folder(".")
    with pytest.raises(exception), tensormount.edit("m", output=output) as model:
        model["new"] = f32(3)
        raise exception
    assert read_folder(".") == before and model.closed


class NoCapsule:
    def __dlpack__(self):
        return "no capsule"


@pytest.mark.parametrize(
    "name, value",
    [
        ("a", np.zeros(2, "c16")), ("a", "text"), ("a", None), ("a", np.zeros(2, "f4,f4")),
        ("a", np.zeros(2, "V1").view([("x", "V1")])), ("a", np.zeros(2, "M8[s]")), ("a", np.zeros(2, "g")),
        ("a", np.zeros(2, ml_dtypes.float4_e2m1fn)), ("a", np.zeros(2, ml_dtypes.int4)),
        ("a", NoCapsule()), ("a", np.ma.array([1.0], mask=[1])), ("a", [[1], [1, 2]]),
        ("eight", np.zeros(2, "V1")), ("__metadata__", f32(1)), ("\ud800", f32(1)), (3, f32(1)),
    ],
    ids=lambda value: ascii(getattr(value, "dtype", type(value).__name__)),
)  # fmt: skip
def test_what_cannot_be_stored_raises_and_changes_nothing(name, value):
    before = save("m", SOURCE | {"eight": f32(2).astype("float8_e4m3fn")})
    with tensormount.edit("m", output="out") as model:
        with pytest.raises((tensormount.Error, TypeError, ValueError, BufferError)):
            model[name] = value
        with pytest.raises(KeyError):
            del model["missing"]
    assert load("out") == before


@pytest.mark.filterwarnings("ignore::tensormount.Notice")
def test_what_is_not_whole_is_published_and_raises():
    save("m/model.safetensors", {"l.weight": f32(2, 4).astype("float8_e4m3fn"), "l.weight_scale": f32(1)})
    with pytest.raises(tensormount.Incomplete, match="left out l.weight.npy.*--dequantize") as caught:
        with tensormount.edit("m", output="out/") as model:
            model["l.weight"] = f32(2, 4) / 7
            assert model["l.weight"][0, 1] == np.float32(1 / 7)
    assert load("out") == load("m") and os.listdir("out.left-out") == ["l.weight.npy"]
    again = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(again, tensormount.Error) and again.report == model.report and not model.report["ok"]


def test_metadata_and_files_of_a_pipeline():
    for part in "unet", "vae":
        save(f"m/{part}/diffusion_pytorch_model.safetensors", {"w": f32(2)}, {"format": "pt", "old": "1"})
    Path("m/model_index.json").write_text("{}")
    with tensormount.edit(Path("m"), output=Path("m")) as model:
        del model.metadata["unet/old"]
        model.metadata = {**model.metadata, "vae/new": True}
        model["vae/moved"] = model.pop("unet/w")
        model["unet/v"] = f32(1)
        model.write_file("docs/note.txt", b"")
        assert model.read_file("docs/note.txt") == b""
        for wrong in [
            lambda: model.update(nowhere=f32(1)),
            lambda: model.metadata.update(nowhere="x"),
            lambda: model.metadata.update({"vae/k": [1]}),
            lambda: model.read_file("missing.json"),
            *[
                lambda p=p: model.write_file(p, "x")
                for p in ["../x", "/x", "", "a//b", "./x", "unet", "x.bin/.."]
            ],
        ]:
            with pytest.raises(tensormount.Error):
                wrong()
    result = tensormount.open("m")
    assert list(result) == ["unet/v", "vae/moved", "vae/w"] and Path("m/docs/note.txt").exists()
    assert result.metadata == {"unet/format": "pt", "vae/format": "pt", "vae/old": "1", "vae/new": "true"}
    with (
        tensormount.edit(output="file") as model,
        pytest.raises(tensormount.Error, match="end the output with /"),
    ):
        model.write_file("config.json", "{}")


def test_others_may_read_its_output_but_not_write_it():
    save("m", SOURCE)
    with tensormount.edit("m", output="m") as model:
        del model["a"]
        assert "a" in tensormount.open("m") and "a " in tm("ls", "m", timeout=20).stdout
        model.commit()
        assert "a" not in tensormount.open("m")
        with pytest.raises(tensormount.Error, match="in use by another"):
            tensormount.edit(output="m")


@pytest.mark.filterwarnings("ignore::tensormount.Notice")
class TestResuming:
    def double(self, **options):
        model = tensormount.edit("m", output="out", **options)
        model["a"] = np.asarray(model["a"]) * 2
        return model

    def test_a_script_that_starts_over_does_not_apply_its_change_twice(self):
        save("m", SOURCE)
        abandon(self.double())
        with (
            pytest.warns(tensormount.Notice, match="resumed"),
            pytest.raises(tensormount.Error, match="already"),
        ):
            with tensormount.edit("m", output="out") as model:
                assert model.resumed
                model["half"] = np.asarray(model["half"]) + 0
                model["a"] = np.asarray(model["a"]) * 2
        assert not os.path.exists("out")
        shutil.copytree(".out.tensormount", "kept")
        self.double(resume=True).close()
        assert load("out")["a"] == stored(f32(2, 3) * 4)
        os.unlink("out"), os.rename("kept", ".out.tensormount")
        tensormount.edit("m", output="out").discard()
        self.double().close()
        assert load("out")["a"] == stored(f32(2, 3) * 2)

    def test_nor_does_it_shift_names_twice(self):
        save("m", {f"x{n}": f32(1, start=n) for n in range(3)})
        model = tensormount.edit("m", output="out", rename="x=l")
        model["l0"] = model.pop("l1")
        model["l1"] = model.pop("l2")
        abandon(model)
        with pytest.raises(tensormount.Error, match="already"):
            with tensormount.edit("m", output="out", rename="x=l") as model:
                model.pop("l1")

    @pytest.mark.parametrize(
        "change",
        [
            lambda model: model.write_file("config.json", model.read_file("config.json") + b" "),
            lambda model: model.metadata.update(runs=model.metadata.get("runs", "") + "x"),
            lambda model: model.pop(list(model)[-1]),
        ],
    )
    def test_nor_any_other_change(self, change):
        save("m/model.safetensors", SOURCE)
        Path("m/config.json").write_text("{}")
        with pytest.warns(tensormount.Notice, match="never closed"):
            change(tensormount.edit("m", output="out/"))
        with (
            pytest.raises(tensormount.Error, match="resume=True"),
            tensormount.edit("m", output="out/") as model,
        ):
            change(model)

    def test_closing_again_after_a_failure_does_not_pass_for_success(self):
        model = tensormount.edit(output="out", cast="F16")
        model["w"] = f32(1, start=10**6)
        for message in "overflows", "ended with a failure":
            with pytest.raises(tensormount.Error, match=message):
                model.close()

    def test_a_publish_that_fails_keeps_the_work(self):
        with pytest.raises(tensormount.Error, match="overflows F16.*the changes wait in"):
            with tensormount.edit(output="out", cast="F16") as model:
                model["w"] = f32(1, start=10**6)
        with tensormount.edit(output="out") as model:
            model["w"] = f32(1, start=10**6)
        assert model.resumed and load("out") == {"w": stored(f32(1, start=10**6))}

    def test_a_mount_and_an_edit_go_on_with_each_other(self):
        save("m", SOURCE)
        mount = Mount("m", "-O", "out", "--tree", "--no-autosave")
        sh("cd mnt; cp a.npy x.y.NPY; head -c 130 a.npy > half.npy")
        mount.kill()
        model = tensormount.edit("m", output="out", tree=True)
        assert np.array_equal(model["x.y"], f32(2, 3)) and model["half"].stored == "BF16"
        model["deep.er.z"] = model["x.y"]
        del model["half"]
        abandon(model)
        assert json.loads(Mount("m", "-O", "out", "--tree").unmount("--json").stdout)["ok"]
        assert sorted(load("out")) == ["a", "deep.er.z", "old.bias", "x.y"]
