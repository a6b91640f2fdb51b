"""The product as installed, with no checkout and no build folder. Each installation goes into an
overlay in a mount namespace of its own, so the machine stays as it is."""

import os
import re
from pathlib import Path

import pytest
from harness import ROOT, needs_root, run, sh
from judges import BF16, all_stored, f32, load, npy, save

pytestmark = [needs_root, pytest.mark.heavy, pytest.mark.long]

OVERLAY = """
    mkdir layers; mount -t tmpfs tmpfs layers
    for top in usr etc var; do
        layer=$PWD/layers/$top; mkdir $layer $layer.work
        mount -t overlay overlay -o lowerdir=/$top,upperdir=$layer,workdir=$layer.work /$top
    done
    mount -t tmpfs tmpfs /run
    export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
"""

USE = """
    tensormount m mnt -O out; cmp mnt/a.npy a.npy; cp a.npy mnt/new.npy; tensormount unmount mnt

    mkdir point; mount -t fuse.tensormount $PWD/m point -o output=$PWD/second,no-autosave
    rm point/a.npy; echo x > point/note; umount point > summary 2> warnings || echo $? > status
    cp second second.at-once

    tensormount m direct -O fourth; rm direct/a.npy; umount $PWD/direct | grep '1 removed: a'
    [ -z "$(grep direct /run/mount/utab)" ]

    echo "$PWD/m $PWD/point fuse.tensormount noauto,nofail,user,_netdev,tree 0 0" >> /etc/fstab
    mount point; cmp point/a.npy a.npy; umount point; [ ! -e point/a.npy ]
    mount point; (cd point; umount -l $PWD); [ ! -e point/a.npy ]

    mkdir -m 777 /run/user; mknod -m 666 layers/fuse c 10 229; mount --bind layers/fuse /dev/fuse
    echo "none /run/user/mnt fuse.tensormount noauto,user,output=/run/user/out 0 0" >> /etc/fstab
    setpriv --reuid 65534 --regid 65534 --clear-groups sh -ec \\
        'cd /run/user; mkdir mnt; mount mnt; cat > mnt/u.npy; umount mnt; cp out at-once' < a.npy
    cp /run/user/at-once third

    ldconfig; cc -Wall -Wextra -Werror example.c $(pkg-config --cflags --libs tensormount) -o example
    ./example m b > printed; if ./example a.npy b 2> complaint; then exit 9; fi
    nm -D --defined-only $(pkg-config --variable=libdir tensormount)/libtensormount.so > symbols
"""


def install_and_use(install, afterwards=""):
    tensors = save("m", {"a": f32(3), "b": f32(2, 3, start=1).astype(BF16)}, {"format": "pt"})
    Path("a.npy").write_bytes(npy(f32(3)))
    manual = (ROOT / "docs/library.md").read_text()
    Path("example.c").write_text(re.search(r"```c\n(.*?)```", manual, re.DOTALL)[1])
    run("unshare", "--mount", "bash", "-euxc", OVERLAY + install + USE + afterwards, timeout=280)

    assert load("out") == tensors | {"new": tensors["a"]} and load("third") == all_stored({"u": f32(3)})
    assert list(load("second.at-once")) == ["b"] and "1 removed: a" in Path("summary").read_text()
    assert Path("status").read_text() == "3\n" and "left out note" in Path("warnings").read_text()
    assert Path("printed").read_text() == re.search(r"```text\n(.*?)```", manual, re.DOTALL)[1]
    assert "it is a .npy file" in Path("complaint").read_text()
    header = (ROOT / "include/tensormount/tensormount.h").read_text()
    exported = {line.split()[2] for line in Path("symbols").read_text().splitlines()}
    assert exported == set(re.findall(r"TENSORMOUNT_API[^;(]*?(tensormount_\w+)\(", header))


def test_the_debian_package():
    run(ROOT / "packaging/build-deb", "debs", timeout=280, env=os.environ | {"DEB_BUILD_OPTIONS": "noopt"})
    sh("lintian --fail-on error debs/*.deb; dpkg -c debs/*.deb | grep man1/tensormount.1.gz > /dev/null")
    helper = "/usr/sbin" if Path("/sbin").is_symlink() else "/sbin"
    assert f" .{helper}/umount.fuse.tensormount\n" in sh("dpkg -c debs/*.deb").stdout
    install_and_use("dpkg -i debs/*.deb", "dpkg --purge tensormount; [ ! -e /usr/bin/tensormount ]")


def test_meson_install_from_a_clone():
    sh(f"git -c safe.directory='*' clone -q file://{ROOT} clone")
    install_and_use(
        "(cd clone; meson setup build -Doptimization=0 -Ddebug=false; meson install -C build); rm -r clone"
    )
