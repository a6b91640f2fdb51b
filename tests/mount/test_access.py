"""Ordinary users, other users, and machines without FUSE. Each script runs in a mount namespace
of its own, where /dev/fuse is whatever the test needs."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import BINARY, needs_root, run
from judges import BITS, NUMPY_NAMES, all_stored, every_type, f32, laid_out, load, npy, save

pytestmark = needs_root

PRELUDE = """
    mkdir dev; mount -t tmpfs tmpfs dev; mknod -m $MODE dev/fuse c 10 229; mount --bind dev/fuse /dev/fuse
    owner() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }
    other() { setpriv --reuid 1 --regid 1 --clear-groups "$@"; }
    fails() {
        local cause=$1 said; shift
        if said=$("$@" 2>&1); then exit 9; fi
        echo "$said" >&2; [[ $said = *"$cause"* ]]
    }
    denied="Permission denied" foreign="belongs to another user"
"""


@pytest.fixture(autouse=True)
def public_folder(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        monkeypatch.chdir(folder)
        shutil.copy(BINARY, "tm")
        yield


def isolated(script, mode=666):
    # Ordinary users could not write the sanitizers' log, so reports go to stderr.
    environment = {name: value for name, value in os.environ.items() if not name.endswith("SAN_OPTIONS")}
    done = run("unshare", "--mount", "bash", "-euc", f"MODE={mode}; {PRELUDE} {script}", env=environment)
    assert "Sanitizer" not in done.stderr
    return done


def test_an_ordinary_user_through_fusermount3():
    tensors = save("m", every_type(), {"format": "pt"})
    Path("new.npy").write_bytes(npy(f32(3)))
    isolated("""
        owner ./tm m a; owner ./tm -O out b; grep 'fuse.tensormount.*user_id=65534' /proc/mounts
        owner sh -ec 'cp -a a/* b/; ./tm commit b; cmp m out; cat new.npy > b/new.npy'
        kill -9 $(owner ./tm status b | sed -n 's/.*(pid \\(.*\\))/\\1/p')
        while owner stat -f b; do sleep 0.01; done
        owner ./tm -O out b; owner ./tm unmount b; owner ./tm unmount a
        [ ! -e a ]
    """)
    assert load("out") == tensors | all_stored({"new": f32(3)}) and os.stat("out").st_uid == 65534


def test_other_users_stay_out():
    save("m", {"a": f32(1)})
    done = isolated("""
        owner ./tm m mnt -O out
        fails "$denied" other ls mnt; fails "$foreign" other ./tm status mnt
        fails "$foreign" other ./tm commit mnt
        fails "$foreign" other ./tm unmount --discard mnt
        fails "$denied" other ls .out.tensormount; [ ! -e out ]
        ./tm unmount mnt
    """)
    assert done.stderr.count("belongs to another user") == 3 and list(load("out")) == ["a"]


def test_with_allow_other_the_modes_decide():
    save("m", {"a": f32(1)})
    isolated("""
        ./tm m mnt -O out -o allow_other --no-autosave
        other cat mnt/a.npy > /dev/null; other ./tm status mnt; other sync mnt
        fails "$denied" other rm -f mnt/a.npy; fails "$foreign" other ./tm commit mnt; [ ! -e out ]
        chmod 777 mnt; other cp mnt/a.npy mnt/b.npy; other ./tm commit mnt
        fails "$foreign" other ./tm unmount --discard mnt
        chmod 700 mnt; fails "$foreign" other ./tm status mnt; ./tm unmount mnt
    """)
    assert set(load("out")) == {"a", "b"}


def test_allow_other_shows_nobody_a_source_that_they_could_not_read():
    save("m/model.safetensors", {"a": f32(1)})
    isolated("""
        chmod 600 m/model.safetensors; ./tm m mnt -o allow_other
        for path in a.npy .model/model.safetensors; do fails "$denied" other cat mnt/$path; done
        ./tm unmount mnt; chmod 644 m/model.safetensors; chmod 700 m; ./tm m mnt -o allow_other
        for path in a.npy .model/model.safetensors; do fails "$denied" other cat mnt/$path; done
        ./tm unmount mnt
    """)


@pytest.mark.parametrize("options", ["", "--raw", "--tree", "--align 4096"])
def test_without_fuse_extract_and_pack_give_the_canonical_file(options):
    order = (
        "U64 I64 F64 C64 F32 U32 I32 BF16 F16 U16 I16 F8_E5M2FNUZ F8_E4M3FNUZ F8_E8M0 F8_E4M3 F8_E5M2 I8 U8"
    )
    types = [*order.split(), "F6_E3M2", "F6_E2M3", "F4", "BOOL"]
    assert set(types) == set(BITS) > set(NUMPY_NAMES)
    Path("m").write_bytes(laid_out(every_type(types)))
    done = isolated(
        f"""
        fails "cannot open /dev/fuse" owner ./tm m mnt -O out; [ ! -e mnt ]; [ ! -e .out.tensormount ]
        owner ./tm extract {options} m d; owner ./tm pack {"--tree" * ("tree" in options)} -O out d; cmp m out
        """,
        mode=600,
    )
    advice = ["/dev/fuse", "chmod 666", "--device /dev/fuse", "unshare -Urm", "extract"]
    assert all(word in done.stderr for word in advice)
