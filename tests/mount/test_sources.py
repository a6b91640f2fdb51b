"""Indexes, model folders and several sources."""

import json
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from harness import MIB, Mount, read_folder, sh, tm
from judges import entry, f32, framed, load, metadata_of, npy, save, save_sharded

SHARDS = [{"a": f32(1), "层": f32(2)}, {"c": f32(3)}]
FILES = {f"{name}.npy": npy(array) for shard in SHARDS for name, array in shard.items()}
INDEX = "d/model.safetensors.index.json"
FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"


def write_index(places):
    Path(INDEX).write_text(json.dumps({"weight_map": places}))


@pytest.mark.parametrize(
    ("preparation", "source"),
    [
        ("", INDEX),
        ("touch d/pytorch_model.bin.index.json d/config.json; mkdir d/onnx", "d"),
        (f"rm {INDEX}", "d"),
        (f"mv {INDEX} d/anything", "d/anything"),
        ("mkdir -p r/{blobs,snapshots/0}; for f in d/*; do b=$RANDOM$RANDOM; mv $f r/blobs/$b; "
         "ln -s ../../blobs/$b r/snapshots/0/${f#d/}; done", "r/snapshots/0"),
        ("mkdir -p r/snapshots; mv d r/snapshots/0", "r"),
    ],
)  # fmt: skip
def test_one_checkpoint_shows_at_the_root(preparation, source):
    save_sharded("d", SHARDS)
    sh(preparation)
    assert Mount(source).stderr == "" and read_folder("mnt") == FILES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("indent", [None, "\t"])
def test_an_index_as_editors_save_it(encoding, indent):
    save_sharded("d", SHARDS)
    text = json.dumps(json.loads(Path(INDEX).read_text()), indent=indent, ensure_ascii=False) + "\n"
    Path(INDEX).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert Mount(INDEX).stderr == "" and read_folder("mnt") == FILES


def test_several_checkpoints_are_subfolders():
    save("p/unet/diffusion_pytorch_model.safetensors", {"a.w": f32(1)}, {"k": "v"})
    save("p/vae/model.safetensors", {"a.w": f32(2)})
    save("p/vae/model.fp16.safetensors", {"a.w": f32(3)})
    save_sharded("p/text", SHARDS)
    Mount("p", "--tree")
    shown = read_folder("mnt")
    tm("extract", "--tree", "p", "copy")
    assert read_folder("copy") == shown
    assert json.loads(shown.pop("unet/__metadata__.json")) == {"k": "v"}
    want = {
        f"{part}/a/w.npy": npy(f32(n)) for n, part in enumerate(["unet", "vae/model", "vae/model.fp16"], 1)
    }
    assert shown == want | {f"text/{name}": data for name, data in FILES.items()}
    assert "read-only" in tm("p", "rw", "-O", "out", code=1).stderr


def test_several_sources_merge():
    tensors = save_sharded("d", SHARDS, {"k": "1"}) | save("x", {"z": f32(4)}, {"k": "2", "j": "3"})
    mount = Mount("d", "x", "-O", "out")
    assert "is dropped: k" in mount.stderr
    mount.unmount()
    assert load("out") == tensors and metadata_of("out") == {"j": "3"}
    message = tm("x", "out", "mnt", code=1).stderr
    assert "'z' is in both" in message and "/x and " in message and "/out" in message


def test_headers_decide_and_the_index_settles_duplicates():
    save_sharded("d", [{"a": f32(1), "twin": f32(2)}, {"twin": f32(3), "unlisted": f32(4)}])
    write_index({"a": FIRST, "twin": SECOND, "ghost": FIRST})
    mount = Mount("d")
    assert "'ghost'" in mount.stderr and "2 tensors that the index does not put there" in mount.stderr
    assert read_folder("mnt") == {"a.npy": npy(f32(1)), "twin.npy": npy(f32(3)), "unlisted.npy": npy(f32(4))}
    write_index({"a": FIRST, "unlisted": SECOND})
    assert "'twin' is in both" in tm("d", "other", code=1).stderr


@pytest.mark.parametrize("path", ["../x", "sub/../../x", "/etc/hostname", ""])
def test_a_shard_path_that_leaves_the_folder(path):
    save_sharded("d", SHARDS)
    save("x", {"a": f32(1)})
    write_index({"a": path})
    assert "leaves the folder" in tm(INDEX, "mnt", code=1).stderr


@pytest.mark.parametrize("also", ["", INDEX])
def test_a_missing_shard(also):
    save_sharded("d", SHARDS)
    sh(f"rm d/{FIRST} {also}")
    message = tm("d", "mnt", code=1).stderr
    assert "missing" in message and "--salvage" in message
    assert Mount("d", "--salvage").names() == ["c.npy"]


@pytest.mark.parametrize("hard", [256, 4096])
def test_more_shards_than_open_files(hard):
    tensors = save_sharded("d", [{f"t{n}": f32(2, start=n)} for n in range(1100)])
    hard = min(hard, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    mount = Mount(
        "d", "-O", "out", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    )
    assert read_folder("mnt") == {f"t{n}.npy": npy(f32(2, start=n)) for n in range(1100)}
    mount.unmount()
    assert load("out") == tensors


@pytest.mark.heavy
@pytest.mark.long
def test_500_000_tensors_in_a_terabyte():
    os.mkdir("d")
    size, places = 2_000_000, {}
    for shard in range(100):
        file = f"model-{shard + 1:05}-of-00100.safetensors"
        names = [f"model.layers.{shard}.mlp.experts.{n}.down_proj.weight_scale_inv" for n in range(5000)]
        head = framed(
            {name: entry("BF16", [1000, 1000], n * size, (n + 1) * size) for n, name in enumerate(names)}
        )
        with open(f"d/{file}", "wb") as sparse:
            sparse.write(head)
            sparse.seek(len(head) + 5000 * size - 2)
            sparse.write(np.float32(shard).tobytes()[2:])
        places |= dict.fromkeys(names, file)
    Path(INDEX).write_text(json.dumps({"weight_map": places}, indent=2))
    mount = Mount("d")
    assert mount.names() == [f"{name}.npy" for name in places]
    for shard in range(0, 100, 9):
        array = np.load(mount / f"model.layers.{shard}.mlp.experts.4999.down_proj.weight_scale_inv.npy")
        assert array[-1, -1] == array.sum() == shard
    assert mount.memory("VmHWM") < 200 * MIB
    mount = Mount("d", "--tree", at="tree")
    assert sum(len(files) for _, _, files in os.walk(mount / "model/layers/7")) == 5000
    assert np.load(mount / "model/layers/9/mlp/experts/4999/down_proj/weight_scale_inv.npy")[-1, -1] == 9
    assert mount.memory("VmHWM") < 200 * MIB


@pytest.mark.heavy
@pytest.mark.parametrize(("separator", "options"), [(".", ["--tree"]), ("/", [])])
def test_names_that_make_too_many_folders(separator, options):
    names = (str(number) + (separator + "a") * 64 for number in range(150_000))
    Path("m").write_bytes(framed({name: entry("U8", [0], 0, 0) for name in names}))
    done = sh(f"ulimit -v {512 * 1024}; tensormount m mnt {' '.join(options)}", code=1)
    assert "folders over the limit of 4,000,000" in done.stderr and not os.path.exists("mnt")


def test_a_folder_without_a_checkpoint():
    os.mkdir("d")
    assert "no checkpoint" in tm("d", "mnt", code=1).stderr
    assert "No such file" in tm("nothing", "mnt", code=1).stderr


def test_alike_warnings_become_one():
    save_sharded("d", [{f"t{number}": f32(1)} for number in range(60)])
    sh("for f in d/*.safetensors; do echo $RANDOM >> $f; done")
    for said in (tm("ls", "d").stderr, Mount("d").stderr):
        assert said.count("\n") == 1 and "60 such warnings" in said
    assert tm("check", "d", code=1).stdout.count("are ignored") == 60
