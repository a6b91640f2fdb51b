"""Nothing that we make is more readable than what it is made from."""

import os
import stat
from pathlib import Path

import pytest
from harness import Mount, sh, tm
from judges import f32, npy, save, save_sharded

WAYS = pytest.mark.parametrize("way", ["pack", "mount"])
MODES = pytest.mark.parametrize(("mode", "folder"), [(0o600, 0o700), (0o640, 0o750), (0o644, 0o755)])


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def modes_in(folder):
    """Those of the files, and those of the folders."""
    paths = [Path(folder), *Path(folder).rglob("*")]
    return {mode_of(p) for p in paths if p.is_file()}, {mode_of(p) for p in paths if p.is_dir()}


def convert(way, *arguments):
    return tm("pack", *arguments) if way == "pack" else Mount(*arguments).unmount()


@WAYS
@MODES
def test_an_output_follows_a_file(way, mode, folder):
    save("m", {"a": f32(9), "d/b": f32(9)})
    os.chmod("m", mode)
    convert(way, "m", "-O", "out")
    convert(way, "m", "-O", "shards", "--max-shard-size=40")
    assert mode_of("out") == mode and modes_in("shards") == ({mode}, {folder})


@MODES
def test_so_do_the_mount_the_extracted_files_and_those_left_out(mode, folder):
    save("m", {"a": f32(9), "d/b": f32(9)}, {"k": "v"})
    os.chmod("m", mode)
    tm("extract", "m", "arrays")
    mount = Mount("m", "-O", "out")
    assert modes_in("arrays") == modes_in("mnt") == modes_in("mnt/.model") == ({mode}, {folder})
    sh("mv mnt/d/b.npy mnt/d/b.bak; head -c 130 mnt/a.npy > mnt/cut.npy")
    mount.unmount(code=3)
    assert modes_in("out.left-out") == ({mode}, {folder})


@WAYS
def test_each_file_and_folder_of_a_model_follows_its_own(way):
    save_sharded("m", [{"a": f32(1)}, {"b": f32(1)}])
    sh("""cd m; mkdir tokenizer; echo '{"dtype": "float32"}' | tee config.json README.md tokenizer/vocab.json
        chmod 600 model-00002* config.json tokenizer/*; chmod 700 tokenizer; chmod 750 .""")
    Mount("m", "--cast=F16", at="view")
    convert(way, "m", "-O", "out/", "--cast=F16")
    want = {"": 0o750, "README.md": 0o644, "config.json": 0o600, "tokenizer": 0o700}
    want |= dict.fromkeys(["tokenizer/vocab.json", "model.safetensors.index.json"], 0o600)
    for folder in "out", "view/.model":
        assert {path: mode_of(Path(folder, path)) for path in want} == want


def test_a_private_companion_stays_so_when_it_is_edited():
    save("m/model.safetensors", {"a": f32(1)})
    sh("cd m; mkdir sub; echo {} | tee config.json sub/config.json; chmod -R go= *")
    os.mkdir("out")
    mount = Mount("m", "-O", "out/")
    sh("echo >> mnt/.model/config.json")
    assert mode_of("mnt/.model/config.json") == 0o600
    mount.unmount()
    assert modes_in("out") == ({0o600}, {0o755, 0o700})


def test_private_arrays_make_a_private_archive():
    Path("a.npy").write_bytes(npy(f32(2)))
    os.chmod("a.npy", 0o600)
    tm("pack", "a.npy", "-O", "packed/")
    mount = Mount("-O", "out", "--no-autosave")
    sh("cp a.npy mnt/")
    mount.unmount()
    assert mode_of("out") == 0o600 and modes_in("packed") == ({0o600}, {0o700})


@WAYS
def test_force_does_not_take_over_the_readers_of_what_it_replaces(way):
    for name in "m", "out":
        save(name, {name: f32(1)})
    os.chmod("m", 0o600)
    convert(way, "m", "-O", "out", "--force")
    assert mode_of("out") == 0o600


def test_the_umask_counts_too():
    save("m", {"a": f32(1)})
    os.chmod("m", 0o444)
    sh("umask 027; tensormount pack m -O out/")
    assert modes_in("out") == ({0o640}, {0o750})
