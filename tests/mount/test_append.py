"""Writing once: a new archive is appended to, and published with no copy."""

import errno
import json
import os
import re
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from disks import Disk, fsync
from driver import Driver
from harness import FAULTY, MIB, ROOT, Mount, needs_root, read_folder, run, sh, tm, wait_until
from judges import all_stored, f32, is_appended, load, metadata_of, npy, reference

TENSORS = {name: f32(300, 500, start=number) % 999 for number, name in enumerate("zaqb")}


def start(*arguments, threshold=100_000, autosave=False, **environment):
    options = [] if autosave else ["--no-autosave"]
    environment = os.environ | environment | {"TM_THRESHOLD": str(threshold)}
    return Mount(*(arguments or ["-O", "out"]), *options, binary=FAULTY, env=environment)


def write(mount, tensors=TENSORS):
    for name, array in tensors.items():
        np.save(mount / f"{name}.npy", array)


def piles(folder="."):
    return sorted(Path(folder).glob(".*.tensormount/staged/pile-*"))


def order_in(path):
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    header.pop("__metadata__", None)
    return sorted(header, key=lambda name: header[name]["data_offsets"])


def finish_without_a_copy(mount, output="out"):
    """The output is the very files that were written to, and `check` has nothing to say of it."""
    written = {pile.stat().st_ino for pile in piles(Path(output).parent)}
    done = mount.unmount()
    files = list(Path(output).glob("*.safetensors")) if os.path.isdir(output) else [Path(output)]
    assert {file.stat().st_ino for file in files} == written and "copied" not in done.stdout
    assert all(file.stat().st_nlink == 1 for file in files) and not piles(Path(output).parent)
    assert not tm("check", output).stderr
    return load(output)


def by_memmap(path, array):
    mapped = np.lib.format.open_memmap(path, "w+", array.dtype, array.shape)
    mapped[::-1] = array[::-1]
    mapped.flush()


def by_command(*command):
    def copy(path, array):
        np.save(f"plain-{path.name}", array)
        run(*command, f"plain-{path.name}", path)

    return copy


def in_small_pieces(path, array):
    data = npy(array)
    with open(path, "wb", buffering=0) as file:
        file.truncate(len(data))
        for piece in (data[:7], data[7:100], data[100:131], data[131:]):
            file.write(piece)


WRITERS = {
    "numpy.save": np.save,
    "open_memmap": by_memmap,
    "cp": by_command("cp"),
    "cp --sparse": by_command("cp", "--sparse=always"),
    "rsync": by_command("rsync", "-a"),
    "rsync --preallocate": by_command("rsync", "--preallocate", "--inplace"),
    "pieces": in_small_pieces,
}


@pytest.mark.parametrize("output", ["out", "out/"])
@pytest.mark.parametrize("writers", [1, 4])
@pytest.mark.parametrize("way", WRITERS)
def test_every_way_of_writing_goes_straight_to_its_place(way, writers, output):
    mount = start("-O", output)
    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(lambda name: WRITERS[way](mount / f"{name}.npy", TENSORS[name]), TENSORS))
    assert all((mount / f"{name}.npy").read_bytes() == npy(array) for name, array in TENSORS.items())
    assert finish_without_a_copy(mount) == all_stored(TENSORS)
    assert writers > 1 or order_in("out/model.safetensors" if "/" in output else "out") == list(TENSORS)


@pytest.mark.threads
def test_writers_readers_and_commits_at_once():
    tensors = {f"t{number}": f32(1 << 20, start=number) for number in range(40)}
    mount = Mount("-O", "out/", "--max-shard-size=20MB")

    def work(name):
        np.save(mount / f"{name}.npy", tensors[name])
        np.save(mount / f"{name}.gone.npy", f32(9))
        assert np.array_equal(np.load(mount / f"{name}.npy"), tensors[name])
        os.unlink(mount / f"{name}.gone.npy")
        fsync(mount / f"{name}.npy")
        if name in ("t25", "t35"):
            mount.commit(code=None)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, tensors))
    mount.unmount()
    assert load("out") == all_stored(tensors)


@pytest.mark.parametrize(("size", "appended"), [(64 * MIB - 4, False), (64 * MIB, True)])
def test_a_small_archive_is_canonical_and_pack_makes_a_large_one_so(size, appended):
    tensors = {"b": f32(size // 4 - 1), "a": f32(1)}
    mount = Mount("-O", "out")
    write(mount, tensors)
    assert "copied" not in mount.unmount().stdout and is_appended("out") == appended
    tm("pack", "out", "-O", "packed")
    assert Path("packed").read_bytes() == reference(tensors)
    assert (Path("out").read_bytes() == reference(tensors)) != appended


def test_names_metadata_and_values_can_change_until_the_end():
    mount = start()
    tensors = {"large": f32(3 * MIB), "empty": f32(0, 3), "scalar": f32()}
    write(mount, tensors | {"last": f32(9)})
    sh('cd mnt; rm last.npy; mv scalar.npy s.npy; echo \'{"k": "v"}\' > __metadata__.json')
    mapped = np.load(mount / "large.npy", "r+")
    mapped[[0, -1]] = tensors["large"][[0, -1]] = 7
    del mapped
    tensors["s"] = tensors.pop("scalar")
    live = (mount / ".model/model.safetensors").read_bytes()
    assert finish_without_a_copy(mount) == all_stored(tensors) and metadata_of("out") == {"k": "v"}
    assert Path("out").read_bytes() == live


def test_shards_fill_in_the_order_written():
    mount = start("-O", "out", "--max-shard-size=1300000")
    tensors = TENSORS | {"huge": f32(MIB), "end": f32(1)}
    write(mount, tensors)
    assert finish_without_a_copy(mount) == all_stored(tensors)
    shards = sorted(Path("out").glob("*.safetensors"))
    assert list(map(order_in, shards)) == [["z", "a"], ["q", "b"], ["huge"], ["end"]]


@needs_root
@pytest.mark.heavy
@pytest.mark.parametrize("options", [[], ["--max-shard-size=100MB"]])
def test_512_mib_are_saved_on_a_disk_of_640(options):
    sh("mkdir disk; mount -t tmpfs -o size=640m tmpfs disk")
    mount = Mount("-O", "disk/out", *options)
    tensors = {f"t{number}": f32(8 * MIB, start=number) for number in range(16)}
    write(mount, tensors)
    assert finish_without_a_copy(mount, "disk/out") == all_stored(tensors)


OBSTACLES = {
    "removed": ("rm mnt/a.npy", "a file written before q was removed, replaced or left out"),
    "replaced": ("cp mnt/z.npy x; cp x mnt/z.npy", "a file written before a was removed"),
    "edited": ("printf 1234 | dd of=mnt/b.npy bs=4 seek=32 conv=notrunc", "b was edited"),
    "transposed": ("cp fortran.npy mnt/", "fortran had to be converted"),
    "odd": ("cp odd.npy tail.npy mnt/", "tail would not be aligned to its type"),
    "scratch": ("cp tail.npy mnt/tail.bak", "a file that is no part of it lies at its end"),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_the_summary_says_why_it_was_copied(obstacle):
    for name, array in dict(fortran=f32(2, 3).T, odd=np.ones(3, bool), tail=f32(2)).items():
        np.save(name, array)
    mount = start()
    write(mount)
    sh(OBSTACLES[obstacle][0])
    tensors = {path.stem: np.load(path) for path in mount.path.glob("*.npy")}
    summary = mount.unmount(code=3 if obstacle == "scratch" else 0).stdout
    assert re.search(rf"copied [\d.]+\sMB, as {OBSTACLES[obstacle][1]}", summary)
    assert load("out") == all_stored(tensors)
    if obstacle == "scratch":
        assert read_folder("out.left-out") == {"tail.bak": npy(f32(2))}
    else:
        assert Path("out").read_bytes() == reference(tensors)


@pytest.mark.parametrize(
    ("options", "denied", "reason"),
    [(["--cast=F16"], "", "z had to be converted"), ([], "link", "this filesystem has no hard links")],
)
def test_a_cast_and_a_filesystem_without_links_lead_to_the_copy(options, denied, reason):
    mount = start("-O", "out", *options, TM_DENY=denied)
    write(mount)
    assert f", as {reason}" in mount.unmount().stdout
    assert load("out") == all_stored({n: t.astype("f2" if options else "f4") for n, t in TENSORS.items()})


def test_a_tensor_in_fortran_order_does_not_have_its_neighbours_copied():
    mount = start("-O", "out", "--max-shard-size=2000000")
    write(mount, TENSORS | {"a": np.asfortranarray(TENSORS["a"])})
    assert re.search(r"copied 600.\d\skB, as a had to be converted", mount.unmount().stdout)
    assert load("out") == all_stored(TENSORS)


def test_only_the_shard_that_lost_a_tensor_is_copied():
    mount = start("-O", "out", "--max-shard-size=1300000")
    write(mount)
    intact = piles()[1].stat().st_ino
    os.unlink(mount / "z.npy")
    assert re.search(r"copied 600.\d\skB, as a file written before a", mount.unmount().stdout)
    assert os.stat("out/model-00001-of-00002.safetensors").st_ino == intact
    assert load("out") == all_stored({name: TENSORS[name] for name in "aqb"})


@needs_root
def test_a_removed_tensor_frees_its_space_and_a_copy_that_does_not_fit_says_why():
    sh("mkdir disk; mount -t tmpfs -o size=3m tmpfs disk")
    mount = start("-O", "disk/out")
    write(mount)
    free = os.statvfs("disk").f_bfree
    os.unlink(mount / "z.npy")
    (mount / "__metadata__.json").write_text("{}")  # Until another name comes, it may be overwritten.
    wait_until(lambda: (os.statvfs("disk").f_bfree - free) * 4096 > 580_000)
    assert "it must be copied, as a file written before a" in mount.commit(code=1).stderr
    sh("mount -o remount,size=5m disk")
    mount.unmount()
    assert load("disk/out") == all_stored({name: TENSORS[name] for name in "aqb"})


LATER = {
    "another tensor": lambda mount: np.save(mount / "more.npy", f32(50_000)),
    "an edit": lambda mount: np.load(mount / "large.npy", "r+").fill(3),
    "a removal at the end": lambda mount: os.unlink(mount / "large.npy"),
    "a removal before it": lambda mount: os.unlink(mount / "a.npy"),
    "a cut": lambda mount: (os.truncate(mount / "a.npy", 200), np.save(mount / "a.npy", f32(2))),
    "a rename": lambda mount: os.rename(mount / "a.npy", mount / "x.npy"),
}


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("change", LATER)
def test_a_published_file_is_never_written_again(change, crash):
    mount = start()
    write(mount, TENSORS | {"large": f32(3 * MIB)})
    mount.commit()
    assert os.path.samefile("out", piles()[0])
    with open("out", "rb") as published:
        data, time = published.read(), os.stat("out").st_mtime_ns
        if crash:
            mount.kill()
            mount = start()
        LATER[change](mount)
        tensors = {path.stem: np.load(path) for path in mount.path.glob("*.npy")}
        assert "copied" in mount.unmount().stdout
        assert os.pread(published.fileno(), len(data) + 1, 0) == data
        assert os.stat(published.fileno()).st_mtime_ns == time
    assert load("out") == all_stored(tensors)


@pytest.mark.parametrize("crash", [False, True])
def test_shards_that_are_published_get_new_names_and_no_copy(crash):
    command = ["-O", "out", "--max-shard-size=1300000"]
    mount = start(*command)
    write(mount, {name: TENSORS[name] for name in "zaq"})
    mount.commit()
    if crash:
        mount.kill()
        mount = start(*command)
    write(mount, {"b": TENSORS["b"]})
    assert finish_without_a_copy(mount) == all_stored(TENSORS) and len(os.listdir("out")) == 4


def test_an_autosave_in_a_pause_does_not_make_the_rest_cost_double():
    mount = start(autosave=True)
    write(mount)
    wait_until(lambda: os.path.exists("out"))
    assert load("out") == all_stored(TENSORS) and not os.path.samefile("out", piles()[0])
    write(mount, {"more": f32(9)})
    assert finish_without_a_copy(mount) == all_stored(TENSORS | {"more": f32(9)})


@needs_root
def test_an_autosave_leaves_a_tight_disk_to_the_rest():
    sh("mkdir disk; mount -t tmpfs -o size=6m tmpfs disk")
    mount = start("-O", "disk/out", autosave=True)
    write(mount)
    wait_until(lambda: "the changes are synced" in tm("status", mount.path).stdout)
    assert not os.path.exists("disk/out")
    write(mount, {"more": f32(700_000)})
    assert finish_without_a_copy(mount, "disk/out") == all_stored(TENSORS | {"more": f32(700_000)})


@needs_root
@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs"])
def test_the_room_grows_for_a_large_header(kind):
    Disk(kind)
    mount = start("-O", "disk/out")
    write(mount)
    metadata = {"long": "x" * 20_000_000}
    (mount / "__metadata__.json").write_text(json.dumps(metadata))
    if kind == "btrfs":
        assert "has outgrown its room, which this filesystem cannot enlarge" in mount.unmount().stdout
    else:
        with open(mount / "a.npy", "rb") as reader:
            mount.commit()
            assert reader.read() == npy(TENSORS["a"])
        mount.kill()
        mount = start("-O", "disk/out")
        finish_without_a_copy(mount, "disk/out")
    assert load("disk/out") == all_stored(TENSORS) and metadata_of("disk/out") == metadata


@pytest.mark.parametrize("promise", ["fsync", "resume"])
def test_payloads_that_are_safe_on_the_disk_are_not_moved_for_a_header(promise):
    mount = start()
    write(mount)
    if promise == "fsync":
        fsync(mount / "a.npy")
    else:
        mount.kill()
        mount = start()
    metadata = {"long": "x" * 100_000}
    (mount / "__metadata__.json").write_text(json.dumps(metadata))
    assert "has outgrown its room since a sync or a resume" in mount.unmount().stdout
    assert load("out") == all_stored(TENSORS) and metadata_of("out") == metadata


def test_a_header_past_the_limit_of_the_format_is_refused_and_nothing_is_lost():
    mount = start()
    write(mount)
    (mount / "__metadata__.json").write_text(json.dumps({"long": "x" * 99_999_900}))
    assert "100,000,000" in mount.commit(code=1).stderr
    os.unlink(mount / "__metadata__.json")
    assert finish_without_a_copy(mount) == all_stored(TENSORS)


@pytest.mark.parametrize("crash", [False, True])
def test_a_change_to_the_published_file_never_passes_for_what_was_written(crash):
    mount = start()
    write(mount)
    mount.commit()
    with open("out", "r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"oops")
    os.utime("out", (1, 1))
    os.rename("out", "theirs")
    if crash:
        mount.kill()
        mount = start()
    else:
        with pytest.raises(OSError) as caught:
            (mount / "b.npy").read_bytes()
        assert caught.value.errno == errno.EIO
        assert "the published output, which has been changed since" in mount.commit(code=1).stderr
    assert (mount / "a.npy").read_bytes() == npy(TENSORS["a"])
    assert "left out b.npy" in mount.unmount(code=3).stderr
    assert load("out") == all_stored({name: TENSORS[name] for name in "zaq"})


@pytest.mark.parametrize("command", ["rm out", "mv out backup", "ln out backup; rm out"])
def test_an_output_that_is_taken_away_is_published_again_as_a_file_of_its_own(command):
    mount = start()
    write(mount)
    mount.commit()
    sh(command)
    assert ("copied" in mount.unmount().stdout) == ("backup" in command)
    assert load("out") == all_stored(TENSORS) and os.stat("out").st_nlink == 1


def test_the_output_has_no_more_readers_than_its_tensors():
    mount = start()
    write(mount)
    os.chmod(mount / "a.npy", 0o600)
    finish_without_a_copy(mount)
    assert stat.S_IMODE(os.stat("out").st_mode) == 0o600


def test_a_resume_goes_on_in_the_same_place():
    mount = start()
    write(mount)
    (mount / "half.npy").write_bytes(npy(f32(9000))[:5000])
    tm("status", mount.path, code=None)  # It waits for the close to arrive.
    mount.kill()
    mount = start()
    assert (mount / "half.npy").stat().st_size == 5000
    write(mount, {"half": f32(9000), "more": f32(9)})
    assert finish_without_a_copy(mount) == all_stored(TENSORS | {"half": f32(9000), "more": f32(9)})


def test_a_journal_that_lost_its_end_gives_up_whole_files():
    folder = Driver("out")
    folder.save("a.npy", npy(f32(5)))
    folder.save("b.npy", npy(f32(7)))
    folder.kill()
    journal = Path(".out.tensormount/journal")
    journal.write_bytes(journal.read_bytes().replace(b"put b.npy", b"put c.npy"))
    Driver("out").finish()
    assert read_folder("out.left-out") == {"2-b.npy": npy(f32(7))}
    assert load("out") == all_stored({"a": f32(5)})


@pytest.mark.parametrize("sealed", [False, True])
def test_the_recipe_for_recovery_by_hand(sealed):
    mount = start()
    write(mount)
    if sealed:
        mount.commit()
    mount.kill()
    recipe = re.search(r"```python\n(.*?)```", (ROOT / "docs/work-folder.md").read_text(), re.DOTALL)[1]
    run(sys.executable, "-c", recipe.replace("NAME", "out"))
    recovered = {path.name.split("-")[1]: path.read_bytes() for path in Path().glob("*.npy")}
    assert recovered == {f"{name}.npy": npy(array) for name, array in TENSORS.items()}


def test_a_last_tensor_that_was_synced_and_removed_gives_up_its_place():
    mount = start()
    write(mount, TENSORS | {"last": f32(9)})
    fsync(mount / "last.npy")
    os.unlink(mount / "last.npy")
    assert finish_without_a_copy(mount) == all_stored(TENSORS)


@needs_root
def test_a_sparse_file_that_is_left_out_takes_no_more_space_than_it_had():
    sh("mkdir disk; mount -t tmpfs -o size=8m tmpfs disk")
    mount = start("-O", "disk/out")
    write(mount)
    array = np.lib.format.open_memmap(mount / "vast.part", "w+", "f4", (1 << 38,))
    array[[5, 1 << 37]] = 7
    del array
    mount.unmount(code=3)
    kept = np.load("disk/out.left-out/vast.part", mmap_mode="r")
    assert kept.shape == (1 << 38,) and list(kept[[4, 5, 1 << 37, -1]]) == [0, 7, 7, 0]
    del kept


@needs_root
def test_a_left_out_file_that_cannot_be_kept_gives_the_space_back():
    sh("mkdir disk; mount -t tmpfs -o size=8m tmpfs disk")
    mount = start("-O", "disk/out")
    write(mount, {"a": f32(9)})
    (mount / "b.part").write_bytes(npy(f32(5 * MIB // 4)))
    assert "cannot keep b.part" in mount.unmount(code=1).stderr
    assert os.statvfs("disk").f_bavail * 4096 > 2 * MIB
    mount = start("-O", "disk/out")
    os.rename(mount / "b.part", mount / "b.npy")
    assert finish_without_a_copy(mount, "disk/out") == all_stored({"a": f32(9), "b": f32(5 * MIB // 4)})


@needs_root
def test_space_that_was_reserved_before_the_header_stays_reserved():
    sh("mkdir disk; mount -t tmpfs -o size=8m tmpfs disk")
    mount, data = start("-O", "disk/out"), npy(f32(MIB))
    with open(mount / "a.npy", "wb", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, len(data))
        file.write(data[:128])
        sh("cat /dev/zero > disk/filler", code=1)
        assert file.write(data[128:]) == len(data) - 128
        os.unlink("disk/filler")
    assert finish_without_a_copy(mount, "disk/out") == all_stored({"a": f32(MIB)})


def test_a_work_folder_that_is_resumed_where_links_fail_is_copied():
    mount = start()
    write(mount)
    mount.kill()
    assert "as this filesystem has no hard links" in start(TM_DENY="link").unmount().stdout
    assert load("out") == all_stored(TENSORS)


def test_shards_that_become_one_file_are_not_blamed_on_a_commit():
    mount = start("-O", "out", "--max-shard-size=1900000")
    write(mount, {name: TENSORS[name] for name in "zaq"} | {"big": f32(30_000)})
    os.unlink(mount / "q.npy")
    assert "as it was begun as several shards" in mount.unmount().stdout


@pytest.mark.parametrize("edited", [False, True])
def test_a_change_that_keeps_the_time_of_the_published_file_is_not_copied(edited):
    mount = start()
    write(mount)
    mount.commit()
    before = os.stat("out")
    with open("out", "r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"oops")
    os.utime("out", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.rename("out", "theirs")
    if edited:
        sh("printf 1234 | dd of=mnt/b.npy bs=4 seek=32 conv=notrunc", code=1)
    else:
        assert "the published output, which has been changed since" in mount.commit(code=1).stderr
    assert "left out b.npy" in mount.unmount(code=3).stderr
    assert load("out") == all_stored({name: TENSORS[name] for name in "zaq"})


@pytest.mark.parametrize("data", [b"\n", b"\0\n", b"tensormount-stub\n"])
def test_a_staged_file_with_an_odd_first_line_is_no_stub(data):
    mount = start()
    write(mount)
    (mount / "notes").write_bytes(data)
    mount.kill()
    assert (start() / "notes").read_bytes() == data
