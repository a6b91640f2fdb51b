"""Has the build in TM_BUILD leave work folders as a crash does, and stores them: freeze.py FOLDER.

Run it once for each released version of the work folder, with that release's build."""

import json
import os
import shutil
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
from forge import saved
from harness import FAULTY, Mount, run, sh, write_folder
from hubs import REPO, Hub
from judges import BF16, f32, npy, reference, save, save_sharded

SHARDS = [{"a": f32(3), "b": f32(4).astype(BF16)}, {"c": f32(5), "gone": f32(1)}, {"still": f32(6)}]
MORE_COMPANIONS = ["--companion=*.dat", "--companion=extra"]
PILING = ["-O", "out", "--max-shard-size=100"]
PILED = {"z": f32(12), "a": f32(10, start=3), "m": f32(20, start=7), "late": f32(2, 3)}


def edit(mount):
    np.save(mount / "b.npy", f32(2, start=5))
    sh("cd mnt; mkdir d; mv a.npy d/; rm gone.npy; sed -i s/v/w/ __metadata__.json")
    np.save(mount / "new.npy", f32(2, 3).T)


def single_file(output):
    save("m", SHARDS[0] | SHARDS[1] | SHARDS[2], {"k": "v"})
    mount = Mount("m", "-O", output, "--no-autosave")
    edit(mount)
    mount.commit()
    np.save(mount / "late.npy", f32(7))
    (mount / "new.npy").write_bytes(npy(f32(9))[:140])
    return mount


def model_folder(**environment):
    save_sharded("m", SHARDS, {"k": "v"})
    Path("m/config.json").write_text("{}\n")
    mount = Mount("m", "-O", "m/", binary=FAULTY, env=os.environ | environment)
    edit(mount)
    mount.commit(code=None)
    return mount


def mid_exchange():
    """Dies when one new shard is in the folder and the others are not."""
    with tempfile.TemporaryDirectory() as rehearsal, chdir(rehearsal):
        model_folder(TM_TRACE=f"{rehearsal}/log").unmount()
        calls = Path("log").read_text().splitlines()
    moves = [n for n, call in enumerate(calls, 1) if call.startswith("rename") and "folder.next/" in call]
    return model_folder(TM_FAULT=f"kill:{moves[1]}")


def with_companions(output):
    """Companions of usual and of other names are written and removed, before a commit and after it."""
    save("m/model.safetensors", {"a": f32(3), "eight": f32(4).astype("float8_e5m2")})
    sh("""cd m; mkdir extra; echo {} > config.json
        for name in README.md vocab.txt merges.txt voice.dat old.dat same.dat extra/table.csv; do
            echo source > $name
        done""")
    mount = Mount("m", "-O", output, *MORE_COMPANIONS)
    sh("""cd mnt; echo '{"step": 1}' > config.json; echo early > voice.dat; echo more >> .model/README.md
        echo added > .model/notes.dat; rm .model/merges.txt""")
    mount.commit()
    sh("""cd mnt; echo '{"step": 2}' > .model/config.json; rm .model/old.dat .model/vocab.txt
        mkdir extra; echo late > extra/table.csv""")
    return mount


def with_piles():
    """Two are sealed and in the output, and a third is open and ends in half a tensor."""
    mount = Mount(*PILING, binary=FAULTY, env=os.environ | {"TM_THRESHOLD": "1"})
    for name, array in PILED.items():
        np.save(mount / f"{name}.npy", array)
        if name == "m":
            mount.commit()
    (mount / "half.npy").write_bytes(npy(f32(9))[:140])
    return mount


def publish_source(hub):
    hub.commit({"model.safetensors": reference(SHARDS[0] | SHARDS[1] | SHARDS[2], {"k": "v"})})


def on_the_hub():
    with closing(Hub()) as hub:
        publish_source(hub)
        wanted = os.environ | hub.environment(os.path.abspath("cache"))
        mount = Mount(
            f"hf://{REPO}", "-O", "out", "--no-autosave", env={k: v for k, v in wanted.items() if v}
        )
        edit(mount)
    return mount


def based_on(files):
    """For files that 0.2.0 takes for something else than later releases do."""
    write_folder("m", files)
    mount = Mount("m", "-O", "out/", "--no-autosave")
    np.save(mount / "late.npy", f32(7))
    return mount


def freeze(target, crash):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        crash().kill()
        run("fusermount3", "-uz", "mnt")
        os.rmdir("mnt")
        times = {str(path): path.stat().st_mtime_ns for path in sorted(Path().rglob("*")) if path.is_file()}
        Path("times.json").write_text(json.dumps(times, indent=2) + "\n")
        shutil.copytree(".", target)


if __name__ == "__main__":
    root = Path(sys.argv[1]).absolute()
    freeze(root / "new-file", lambda: single_file("out"))
    freeze(root / "in-place", lambda: single_file("m"))
    freeze(root / "mid-exchange", mid_exchange)
    freeze(root / "companions-new", lambda: with_companions("out/"))
    freeze(root / "companions-in-place", lambda: with_companions("m/"))
    freeze(root / "piles", with_piles)
    freeze(root / "remote", on_the_hub)
    freeze(root / "wrapped", lambda: based_on({"last.ckpt": saved({"model": {"a": f32(3)}})}))
    stray = {"pytorch_model.bin": saved({"b": f32(1)}), "head.safetensors": reference({"model/a": f32(3)})}
    freeze(root / "stray", lambda: based_on(stray))
