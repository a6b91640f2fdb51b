"""The wheel and the source distribution, installed as users install them."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from harness import ROOT, needs_root, run, sh
from judges import BF16, all_stored, f32, load, save

pytestmark = [pytest.mark.heavy, pytest.mark.long, pytest.mark.timeout(900)]

# Another Debian and another Python than those that build the wheel.
SUITE, PYTHON = "trixie", "3.13"
LINKED = ["GLib", "PCRE2", "cJSON", "libdeflate", "libfuse", "zlib"]

WITHOUT_FUSE = """
import numpy, tensormount
with tensormount.open("m", rename={"^a": "w"}) as model:
    assert model["b"][1].tolist() == [3, 4, 5] and numpy.from_dlpack(model["w"]).sum() == 3
with tensormount.edit("m", output="edited") as model:
    model["b"] = numpy.asarray(model["b"]) * 2
tensormount.pack("edited", output="packed/", cast="F16")
assert tensormount.check("packed")["ok"] and not tensormount.diff("m", "edited")["same"]
try:
    tensormount.mount("m").__enter__()
except tensormount.Error as error:
    print(error)
"""
WITH_FUSE = """
import numpy, tensormount
with tensormount.mount("m", output="mounted") as path:
    numpy.save(path / "c.npy", numpy.load(path / "a.npy"))
"""
# In a mount namespace of its own. A chroot may not make namespaces, so the root is changed for good.
USE = """
    mount --bind root root; cd root; mount -t proc proc proc; mount -t tmpfs tmpfs dev
    mknod -m 666 dev/null c 1 3; mknod -m 666 dev/urandom c 1 9; mkdir old; pivot_root . old; umount -l old
    cd /home/user; chown -R 1000 .; echo user:x:1000:1000::/home/user:/bin/sh >> /etc/passwd; hash -r
    user() {
        setpriv --reuid 1000 --regid 1000 --clear-groups env -i TM_TEST="$TM_TEST" HOME=/home/user \
            PATH=/home/user/.local/bin:/usr/bin "$@"
    }
    ldconfig -p > libraries
    user python3 "$(echo pip-*.whl)/pip" install -q --user --break-system-packages --no-index -f . tensormount
    user tensormount ls m > listed
    user tensormount ls http://127.0.0.1:9/m 2> no-libcurl || true
    user python3 without.py > no-device
    mknod -m 666 /dev/fuse c 10 229
    rm -r edited packed
    user python3 without.py > no-helper
    user unshare -Urm sh -ec 'tensormount m mnt -O unshared; rm mnt/a.npy; tensormount unmount mnt'
    dpkg -i *.deb; rm -f /etc/mtab
    user tensormount m stuck; user tensormount unmount stuck 2> no-mtab || true
    ln -s /proc/self/mounts /etc/mtab; ! mountpoint -q stuck || umount -l stuck
    user python3 with.py
"""


def fetch_for_the_root(home):
    apt = "chroot root apt-get -qq -o Dir::Cache::Archives=/home/user -o APT::Sandbox::User=root"
    sh(f"debootstrap --variant=minbase --include=python3 {SUITE} root", timeout=600)
    (home / "partial").mkdir(parents=True)
    sh(f"{apt} update; {apt} install -y --download-only --no-install-recommends fuse3", timeout=300)
    wanted = [
        "--only-binary=:all:",
        "--python-version",
        PYTHON,
        "--platform",
        f"manylinux_2_28_{os.uname()[4]}",
    ]
    run(sys.executable, "-m", "pip", "download", "-q", "-d", home, *wanted, "pip", "numpy", timeout=300)


def check_contents(wheel):
    assert re.fullmatch(r"tensormount-[\d.]+-py3-none-manylinux_2_28_\w+\.whl", wheel.name)
    assert wheel.stat().st_size < 3_000_000
    zipfile.ZipFile(wheel).extractall("unpacked")
    info = next(Path("unpacked").glob("*.dist-info"))
    assert all((info / f"licenses/linked/{name}.txt").stat().st_size > 500 for name in LINKED)
    fields = re.findall(
        r"^(?:Requires-\w+|License-Expression): (.*)", (info / "METADATA").read_text(), re.MULTILINE
    )
    assert sorted(fields) == [">=3.10", "MIT AND LGPL-2.1-or-later AND BSD-3-Clause AND Zlib", "numpy>=1.23"]
    assert Path("unpacked/tensormount/py.typed").exists()
    binaries = [
        *Path("unpacked").rglob("*.so"),
        *(p for p in Path("unpacked").rglob("tensormount") if p.is_file()),
    ]
    for binary in binaries:
        dynamic = run("readelf", "-d", binary).stdout
        needed = set(re.findall(r"NEEDED.*\[(?:lib)?([a-z]+)", dynamic))
        assert "PATH" not in dynamic and needed <= {"c", "m", "dl", "rt", "pthread", "ld"}
    symbols = run("nm", "-D", "--defined-only", binaries[0]).stdout.split()[2::3]
    assert len(binaries) == 3 and all(symbol.startswith("tensormount_") for symbol in symbols)


@needs_root
def test_the_wheel_in_a_minimal_root():
    home = Path("root/home/user")
    with subprocess.Popen([ROOT / "packaging/build-wheel", "dist"]) as building:
        fetch_for_the_root(home)
    assert building.returncode == 0
    (wheel,) = Path("dist").iterdir()
    check_contents(wheel)
    wheel.rename(home / wheel.name)
    a, b = f32(3), f32(2, 3).astype(BF16)
    save(home / "m", {"a": a, "b": b})
    (home / "without.py").write_text(WITHOUT_FUSE)
    (home / "with.py").write_text(WITH_FUSE)
    run("unshare", "--mount", "bash", "-euxc", USE)

    assert not re.search("lib(glib|cjson|fuse|deflate|curl)", (home / "libraries").read_text())
    assert "BF16" in (home / "listed").read_text()
    assert "install the package libcurl4" in (home / "no-libcurl").read_text()
    assert "ln -s /proc/self/mounts" in (home / "no-mtab").read_text()
    assert load(home / "edited") == all_stored({"a": a, "b": b * BF16(2)})
    assert load(home / "packed") == all_stored({"a": a.astype("f2"), "b": b.astype("f2") * 2})
    for name, missing in ("no-device", "cannot open /dev/fuse"), ("no-helper", "fusermount3 is missing. "):
        assert all(words in (home / name).read_text() for words in [missing, "unshare -Urm", "extract, pack"])
    assert load(home / "unshared") == all_stored({"b": b}) and (home / "unshared").stat().st_uid == 1000
    assert load(home / "mounted") == all_stored({"a": a, "b": b, "c": a})


def pip_install(source, **options):
    quick = [
        "--config-settings=setup-args=-Doptimization=0",
        "--no-deps",
        "--no-cache-dir",
        "--target",
        "installed",
    ]
    return run(sys.executable, "-m", "pip", "install", *quick, source, timeout=600, **options)


def test_a_source_distribution_of_a_clone():
    sh(f"git -c safe.directory='*' clone -q file://{ROOT} clone")
    run(sys.executable, "-m", "build", "--sdist", "--outdir", ".", "clone", timeout=600)
    pip_install(next(Path().glob("*.tar.gz")).absolute())
    tensors = save("m", {"a": f32(3)})
    script = "import tensormount as t; assert 'installed' in t.__file__; t.pack('m', output='out')"
    run(sys.executable, "-c", script, env=os.environ | {"PYTHONPATH": "installed"})
    assert load("out") == tensors and "F32" in run("installed/bin/tensormount", "ls", "out").stdout


def test_a_build_from_git_names_all_that_is_missing():
    os.mkdir("found")
    sh("cp $(pkg-config --variable=pcfiledir zlib)/zlib.pc found")
    sh(f"git -c safe.directory='*' clone -q file://{ROOT} clone")
    environment = os.environ | {"PKG_CONFIG_LIBDIR": os.path.abspath("found"), "CC": "missing"}
    done = pip_install(f"git+file://{os.getcwd()}/clone", env=environment, code=1)
    assert (
        ": gcc libc6-dev libglib2.0-dev libdeflate-dev libcjson-dev libcurl4-openssl-dev libfuse3-dev\n"
        in done.stderr
    )
