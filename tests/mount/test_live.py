"""MOUNTPOINT/.model: the model folder that publishing would write."""

import errno
import hashlib
import json
import mmap
import os
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import FAULTY, MIB, Mount, read_folder, sh, tm, wait_until
from judges import BF16, all_stored, f32, load, npy, parse, reference, save, save_sharded
from safetensors import safe_open

SHARDS = [{"a": f32(70_000) / 2, "b": f32(4).astype(BF16)}, {"c": f32(3, 5), "d": f32(1)}]
FIRST = "mnt/.model/model-00001-of-00002.safetensors"
CONFIG = '{"dtype": "float32", "layers": 2}\n'


def save_model():
    tensors = save_sharded("m", SHARDS, {"format": "pt"})
    Path("m/config.json").write_text(CONFIG)
    Path("m/README.md").write_text("read me\n")
    os.mkdir("m/tokenizer")
    Path("m/tokenizer/vocab.txt").write_text("a\nb\n")
    return tensors


@pytest.fixture
def model():
    return save_model()


def fails_with(number, call, *arguments):
    with pytest.raises(OSError) as caught:
        call(*arguments)
    return caught.value.errno == number


def staged():
    return os.listdir(".out.tensormount/staged")


@pytest.mark.parametrize("options", [[], ["-O", "out"], ["-O", "out/"], ["-s"]])
def test_it_is_reached_by_name_alone(model, options):
    mount = Mount("m", *options)
    before = sh("find mnt | sort; du -s mnt; stat -c %h mnt").stdout
    assert load("mnt/.model") == model
    assert not os.path.exists("out") and not list(Path().glob(".*/staged/*"))
    if "out/" in options:
        Path("mnt/.model/notes").write_text("x")
    assert sh("find mnt | sort; du -s mnt; stat -c %h mnt").stdout == before and ".model" not in mount.names()
    assert (mount / ".model/tokenizer/vocab.txt").read_text() == "a\nb\n"
    with safe_open(FIRST, "numpy") as shard:
        assert np.array_equal(shard.get_tensor("a"), SHARDS[0]["a"])


@pytest.mark.parametrize("options", [["--cast=F16"], ["--max-shard-size=100"], ["--reflink", "--exclude=b"]])
def test_options_shape_it_on_a_read_only_mount(model, options):
    Mount("m", *options)
    tm("pack", "m", "-O", "out/", *options)
    assert read_folder("mnt/.model") == read_folder("out") != read_folder("m")


@pytest.mark.parametrize("point", ["m", "m/mnt"])
def test_a_mount_over_or_inside_the_source(model, point):
    tm("pack", "m", "-O", "out/")
    mount = Mount("m", "-s", at=point)
    assert read_folder(mount / ".model") == read_folder("out")


@pytest.mark.parametrize("seed", range(12))
def test_a_copy_of_it_is_what_gets_published(model, seed):
    rng = random.Random(seed)
    output = rng.choice(["out", "m"])
    choices = [
        "--cast=BF16",
        "--cast=a*=F16",
        "--max-shard-size=200",
        "--reflink",
        "--rename=^d$=e",
        "--tree",
    ]
    command = ["m", "-O", f"{output}/", *[option for option in choices if rng.random() < 0.35]]
    mount = Mount(*command)
    companions = ["config.json", "README.md", "tokenizer/vocab.txt", "new/extra.json"]
    for step in range(40):
        tensor, other = (mount / f"{rng.choice('abcdx')}.npy" for _ in range(2))
        companion, target = (mount / ".model" / rng.choice(companions) for _ in range(2))
        array = f32(rng.randrange(1, 40), rng.randrange(1, 40), start=step / rng.choice([1, 3]) // 0.125)
        action = rng.randrange(11)
        if action < 3:
            np.save(tensor, rng.choice([array, array.T, array.astype(">f8"), array.astype("u1")]))
        elif action == 3 and tensor.exists():
            tensor.rename(other)
        elif action == 4:
            rng.choice([tensor, companion]).unlink(missing_ok=True)
        elif action == 5:
            companion.parent.mkdir(exist_ok=True)
            companion.write_text(f"{step}")
        elif action == 6 and companion.suffix == target.suffix and companion.exists():
            target.parent.mkdir(exist_ok=True)
            companion.rename(target)
        elif action == 7:
            (mount / "config.json").write_text(f"[{step}]")
            assert (mount / ".model/config.json").read_text() == f"[{step}]"
        elif action == 8:
            (mount / "__metadata__.json").write_text(json.dumps({"step": step}))
        elif action == 9:
            before = read_folder(mount / ".model")
            mount.kill()
            mount = Mount(*command)
            assert output == "m" or read_folder(mount / ".model") == before
        elif action == 10:
            sh("rm -rf a; cp -r mnt/.model a")
            mount.commit()
            assert read_folder("a") == read_folder(output), step
    sh("rm -rf a; cp -r mnt/.model a")
    mount.unmount()
    assert read_folder("a") == read_folder(output)


def test_each_open_sees_the_edits_and_an_older_one_does_not(model):
    mount = Mount("m", "-O", "out/")
    held = []
    for start in range(1, 4):
        np.save(mount / "a.npy", f32(70_000, start=start))
        with open(FIRST, "rb") as file:
            held.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
        if start != 2:  # That one is first read when it is old.
            assert parse(held[-1][:])["a"].data == f32(70_000, start=start).tobytes()
    np.load(mount / "a.npy", mmap_mode="r+")[:] = 9
    mount.commit()
    for start, mapping in enumerate(held, 1):
        assert parse(mapping[:])["a"].data == f32(70_000, start=start).tobytes()
    assert len(staged()) == 4
    for mapping in held:
        mapping.close()
    wait_until(lambda: len(staged()) == 1)


def test_a_closed_view_holds_no_staged_file(model):
    mount = Mount("m", "-O", "out/")
    np.save(mount / "a.npy", f32(9))
    load("mnt/.model")
    np.save(mount / "a.npy", f32(8))
    wait_until(lambda: len(staged()) == 1)


def test_an_untouched_shard_keeps_its_inode_and_so_its_cache(model):
    mount = Mount("m", "-O", "out/")
    before = os.stat(FIRST).st_ino
    np.save(mount / "c.npy", f32(2))
    assert os.stat(FIRST).st_ino == before


def test_it_sees_an_open_mapping_and_does_not_finish_it(model):
    mount = Mount("m", "-O", "out/")
    array = np.load(mount / "a.npy", mmap_mode="r+")
    array[:3] = 1, 0, 0
    with open(FIRST, "rb") as old:
        array[1] = 2
        assert np.frombuffer(load(FIRST)["a"].data, np.float32)[:3].tolist() == [1, 2, 0]
        assert np.frombuffer(parse(old.read())["a"].data, np.float32)[:3].tolist() == [1, 0, 0]
    mount.kill()
    Mount("m", "-O", "out/").unmount(code=3)
    assert load("out") == model


@pytest.mark.threads
def test_loads_during_edits_never_fail_or_mix():
    save("m.safetensors", {"w": np.zeros(1000, np.float32)})
    mount = Mount("m.safetensors", "-O", "out/")
    done = threading.Event()

    def edit():
        for value in range(1, 150):
            (mount / "tmp").write_bytes(npy(np.full(1000 + value, value, np.float32)))
            os.rename(mount / "tmp", mount / "w.npy")
            if value % 50 == 0:
                mount.commit()
        done.set()

    threading.Thread(target=edit).start()
    last = 0
    while not done.is_set():
        values = np.frombuffer(load("mnt/.model/model.safetensors")["w"].data, np.float32)
        assert values[0] >= last and len(values) == 1000 + values[0] and (values == values[0]).all()
        last = values[0]
    mount.unmount()


@pytest.mark.parametrize("options", [["-O", "out/"], ["-O", "out"], []])
def test_what_cannot_be_changed(model, options):
    Mount("m", *options)
    paths = [FIRST, "mnt/.model/model.safetensors.index.json"]
    for path in paths + ([] if "out/" in options else ["mnt/.model/config.json"]):
        assert fails_with(errno.EROFS, open, path, "r+b") and fails_with(errno.EROFS, os.truncate, path, 0)
        assert fails_with(errno.EROFS, os.unlink, path) and fails_with(
            errno.EROFS, os.rename, path, f"{path}x"
        )
        assert fails_with(errno.EROFS, os.rename, "mnt/.model/README.md", path)
    assert fails_with(errno.EROFS, open, "mnt/.model/model.safetensors", "w")
    assert fails_with(errno.EBUSY if options else errno.EROFS, os.rename, "mnt/.model", "mnt/x")
    assert load("mnt/.model") == model


@pytest.mark.parametrize("options", [[], ["--cast=F16"]])
def test_a_changed_source_gives_eio(model, options):
    Mount("m", *options)
    with open(FIRST, "rb", buffering=0) as early:
        with open("m/model-00001-of-00002.safetensors", "r+b") as source:
            source.write(reference({"a": f32(70_000, start=1), "b": SHARDS[0]["b"]}, {"format": "pt"}))
        assert fails_with(errno.EIO, early.readall) and fails_with(errno.EIO, open, FIRST)
    assert load(FIRST.replace("00001", "00002")).keys() == {"c", "d"}


def test_unmount_names_who_holds_the_mount(model):
    mount = Mount("m")
    with (
        open(FIRST, "rb") as file,
        subprocess.Popen(["cat"], cwd=mount / ".model", stdin=subprocess.PIPE) as cat,
    ):
        mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        file.close()
        for fd in os.listdir("/proc/self/fd"):  # Python keeps a descriptor, which loaders do not.
            if os.path.realpath(f"/proc/self/fd/{fd}").endswith(FIRST):
                os.dup2(0, int(fd))
        message = mount.unmount(code=1).stderr
    assert f"cat (pid {cat.pid})" in message and f"(pid {os.getpid()})" in message
    mapping.close()
    mount.unmount()


def test_a_mount_point_as_a_source_means_its_model(model):
    mount = Mount("m", "-O", "out/", "--tree")
    tm("diff", "m", "mnt")
    np.save(mount / "x.y.npy", f32(2))
    assert json.loads(tm("diff", "--json", "m", "mnt", code=1).stdout)["added"] == ["x.y"]
    assert "5 tensors, no problems" in tm("check", "mnt").stdout
    tm("pack", "mnt", "-O", "packed/")
    assert read_folder("packed") == read_folder("mnt/.model")
    assert (Mount("mnt", at="second") / "x.y.npy").read_bytes() == npy(f32(2))
    tm("unmount", "second")


def test_a_folder_of_that_name_from_version_2_keeps_its_tensors():
    mount = Mount("-O", "out", "--no-autosave")
    os.mkdir(mount / "folder")
    np.save(mount / "folder/w.npy", f32(2))
    mount.kill()
    journal = Path(".out.tensormount/journal")
    lines = [line[:-9] for line in journal.read_text().rstrip("\0").splitlines()]
    lines = ["tensormount-work 2"] + [line.replace(" folder", " .model") for line in lines[1:]]
    journal.write_text("".join(f"{line} {hashlib.md5(line.encode()).hexdigest()[:8]}\n" for line in lines))
    Mount("-O", "out").unmount()
    assert load("out") == all_stored({".model/w": f32(2)})


def test_unmount_does_not_hold_the_mount_itself(model):
    mount = Mount("m")
    tm("unmount", "..", cwd=mount / ".model")
    assert not mount.path.is_mount()


def test_work_on_companions_lays_nothing_out(model):
    """Each laying out opens the companions that are in place."""
    trace = os.environ | {"TM_TRACE": os.path.abspath("log")}
    mount = Mount("m", "-O", "m/", binary=FAULTY, env=trace)
    os.listdir(mount / ".model")
    os.unlink("log")
    for number in range(100):
        (mount / f".model/{number}.txt").write_text("x")
        assert (mount / ".model/README.md").exists()
    assert f"open64 {os.getcwd()}/m/config.json" not in Path("log").read_text()


@pytest.mark.parametrize("mode", ["r+", "w+"])
def test_looking_into_it_copies_no_tensor_that_is_being_filled(mode):
    save("m/model.safetensors", {"w": f32(4 * MIB)})
    Path("m/config.json").write_text("{}")
    mount = Mount("m", "-O", "out/")
    array = np.lib.format.open_memmap(mount / "w.npy", mode, np.float32, (4 * MIB,))
    for step in range(32):
        array[step * MIB // 8 : (step + 1) * MIB // 8] = step + 1
        assert (mount / ".model/model.safetensors").stat().st_size > 16 * MIB
        with open(mount / ".model/config.json"):
            array[step * MIB // 8] = -1
            array.flush() if mode == "w+" else os.listdir(mount / ".model")
    assert int(Path(f"/proc/{mount.pid}/io").read_text().split("wchar:")[1].split()[0]) < 4 * 16 * MIB


@pytest.mark.threads
@pytest.mark.parametrize("output", ["out", "m"])
def test_companions_are_read_whole_during_edits_and_commits(model, output):
    save_sharded("m", [{"a": f32(9000)}, {"d": f32(1)}])
    mount = Mount("m", "-O", f"{output}/", "--cast=F16")
    done = threading.Event()

    def read(path):
        while not done.is_set():
            assert json.loads((mount / path).read_text())["dtype"] == "float16"
            assert (mount / "README.md").read_text() == "read me\n" and load(FIRST)["a"].dtype == "F16"

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read, path) for path in ("config.json", ".model/config.json")]
        try:
            for step in range(40):
                np.save(mount / "d.npy", f32(step + 1))
                if step >= 20:
                    (mount / "draft").write_text(json.dumps({"dtype": "float16", "step": step}))
                    os.rename(mount / "draft", mount / "config.json")
                if step % 8 == 0:
                    mount.commit()
        finally:
            done.set()
    for reader in readers:
        reader.result()
    mount.unmount()
    assert json.loads(Path(output, "config.json").read_text())["step"] == 39
