"""The order of syncs, renames and deletions.

ext4 and XFS commit all earlier names with any fsync, so a power cut there cannot show that one is missing."""

import os
import re
from pathlib import Path

from driver import Driver
from harness import Mount
from judges import f32, npy, save, save_sharded
from test_released import thaw


def steps():
    """The calls since the last look, with W for the work folder."""
    log = Path("log").read_text().replace(os.getcwd(), ".")
    os.unlink("log")
    log = re.sub(r"\./\.\w+\.tensormount", "W", log).replace("model", "").replace(".safetensors", "")
    log = re.sub(r"(pile-\d+)-\w+", r"\1", log)
    calls = [line.strip() for line in log.splitlines() if not re.search(r"W/lock|memfd|\.link", line)]
    return [call for call in calls if call.startswith(("fsync", "syncfs", "rename", "link", "unlink"))]


def start(*arguments):
    return Driver(*arguments, TM_TRACE="log")


def test_from_start_to_finish():
    folder = start("out")
    assert steps() == [
        "fsync W",
        "fsync W/journal.next",
        "rename W/journal.next W/journal",
        "fsync W",
        "fsync .",
    ]
    folder.save("w.npy", npy(f32(300_000)))
    handle = folder.open("w.npy", os.O_RDONLY)
    folder.fsync(handle)
    folder.close(handle)
    assert steps() == ["fsync W/staged/1-w.npy", "fsync W/staged/pile-1", "fsync W/staged", "fsync W/journal"]
    folder.save("w.npy", npy(f32(1)))
    folder.save("note", b"x")
    folder.save("v.npy", npy(f32(1)))
    assert steps() == []
    folder.kill()
    folder = start("out")
    assert steps() == ["syncfs W/staged", "fsync W/journal"]
    # The rest goes in the order of the listing, which on ext4 depends on the pile's random name.
    listed = [re.sub(r"(pile-\d+)-\w+", r"\1", name) for name in os.listdir(".out.tensormount/staged")]
    folder.finish()
    assert steps() == [
        "fsync W/output.tmp",
        "fsync W/staged/pile-1",
        "fsync W/journal",
        "rename W/output.tmp ./out",
        "fsync .",
        "fsync W/journal",
        "unlink W/staged/1-w.npy",
        "fsync .",
        "fsync W/staged/3-note",
        "rename W/staged/3-note ./out.left-out/note",
        "fsync ./out.left-out",
        "unlink W/journal",
        "fsync W",
        *(f"unlink W/staged/{name}" for name in sorted(["pile-1", "2-w.npy", "4-v.npy"], key=listed.index)),
    ]


def test_an_archive_that_is_written_once():
    folder = Driver("out", TM_TRACE="log", TM_THRESHOLD="1")
    folder.save("w.npy", npy(f32(9)))
    steps()
    folder.commit()
    assert steps() == [
        "fsync W/staged/pile-1",
        "link W/staged/pile-1 W/output.tmp",
        "fsync W/staged/pile-1",
        "fsync W/staged/1-w.npy",
        "fsync W/staged/pile-1",
        "fsync W/staged",
        "fsync W/journal",
        "rename W/output.tmp ./out",
        "fsync .",
    ]
    folder.stop()


def test_the_journal_is_synced_before_a_committed_blob_goes():
    folder = start("out")
    folder.save("w.npy", npy(f32(300_000)))
    folder.commit()
    steps()
    folder.save("w.npy", npy(f32(1)))
    folder.unlink("w.npy")
    folder.save("v.npy", npy(f32(1)))
    assert steps() == ["unlink W/staged/2-w.npy"]
    folder.commit()
    assert steps()[:2] == ["fsync W/journal", "unlink W/staged/1-w.npy"]
    folder.stop()


def test_a_model_folder():
    save_sharded("d", [{"a": f32(1)}, {"b": f32(1)}, {"c": f32(1)}])
    folder = start("out/", "d")
    steps()
    folder.commit()
    assert steps() == [
        "fsync W/folder.next/-00001-of-00003",
        "fsync W/folder.next/-00002-of-00003",
        "fsync W/folder.next/-00003-of-00003",
        "fsync W/folder.next/.index.json",
        "fsync W/folder.next",
        "fsync W/journal",
        "rename W/folder.next ./out",
        "fsync .",
    ]
    folder.unlink("a.npy")
    folder.rename("b.npy", "z.npy")
    folder.commit()
    assert steps() == [
        "fsync W/folder.next/-00002-of-00003",
        "fsync W/folder.next/.index.json",
        "fsync W/folder.next",
        "fsync W/journal",
        "fsync W/folder.steps.tmp",
        "rename W/folder.steps.tmp W/folder.steps",
        "fsync W",
        "unlink ./out/.index.json",
        "fsync ./out",
        "unlink ./out/-00002-of-00003",
        "unlink ./out/-00001-of-00003",
        "fsync ./out",
        "rename W/folder.next/-00002-of-00003 ./out/-00002-of-00003",
        "fsync ./out",
        "rename W/folder.next/.index.json ./out/.index.json",
        "fsync ./out",
        "unlink W/folder.steps",
        "fsync W",
    ]
    folder.stop()


def test_an_upgrade():
    thaw("v1", "mid-exchange")
    start("m/", "m").stop()
    assert steps() == [
        "rename W/folder.next/-00002-of-00003 W/folder.held/-00002-of-00003",
        "rename W/folder.next/-00003-of-00003 W/folder.held/-00003-of-00003",
        "rename W/folder.next/.index.json W/folder.held/.index.json",
        "fsync W/folder.held",
        "rename W/folder.held ./m",
        "fsync .",
        "unlink W/folder.stale",
        "rename W/journal.next W/journal",
        "fsync W",
        "syncfs W/staged",
        "fsync W/journal.next",
        "fsync W",
        "rename W/journal.next W/journal",
        "fsync W",
    ]


def test_an_orphan_is_synced_before_its_source_is_replaced():
    save("m", {"a": f32(1), "b": f32(1)})
    folder = start("m", "m")
    folder.rename("a.npy", "a.bak")
    steps()
    folder.commit()
    assert steps()[:3] == ["fsync W/output.tmp", "fsync W/staged/1-a.bak", "fsync W/staged"]
    folder.stop()


def test_the_journal_is_synced_before_an_old_blob_is_used_again():
    save("m", {"a": f32(300_000)})
    folder = start("out", "m")
    handle = folder.open("a.npy", os.O_RDWR)
    for _ in range(2):
        folder.pwrite(handle, b"1234", 128)
        folder.fsync(handle)
    steps()
    folder.pwrite(handle, b"1234", 132)
    assert steps()[:2] == ["fsync W/journal", "rename W/staged/1-a.npy W/staged/3-a.npy"]
    folder.fsync(handle)
    steps()
    folder.close(handle)
    assert steps() == ["fsync W/journal", "unlink W/staged/2-a.npy"]
    folder.stop()


def test_an_output_is_synced_before_a_resume_drops_its_work_folder():
    mount = Mount("-O", "out", "--no-autosave")
    (mount / "w.npy").write_bytes(npy(f32(9)))
    with open(mount / "w.npy", "rb"):
        mount.unmount(code=1)
    mount.kill()
    os.truncate(".out.tensormount/staged/1-w.npy", 0)
    start("out").stop()
    assert steps()[:3] == ["syncfs W/staged", "fsync .", "unlink W/journal"]
