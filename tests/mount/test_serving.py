"""What the tricks for speed must not cost: polling, reading ahead, and reads past the kernel's cache."""

import errno
import mmap
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import FAULTY, MIB, Mount, paused, sh, wait_until
from judges import BF16, f32, npy, save


def activity(pid):
    """The time that the daemon's threads have run, and how often they have."""
    return {path: path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/schedstat")}


def stays_asleep(pid):
    before = activity(pid)
    time.sleep(0.3)
    return before and before == activity(pid)


@pytest.mark.parametrize("options", [[], ["-s"], ["-O", "out"]])
def test_an_idle_mount_never_wakes(options):
    save("m", {"a": f32(MIB)})
    mount = Mount("m", *options)
    sh("for n in 1 2 3 4; do cat mnt/a.npy > /dev/null & done; wait")
    wait_until(lambda: stays_asleep(mount.pid), 10)


def test_a_mount_sleeps_again_once_it_has_saved():
    mount = Mount("-O", "out")
    np.save(mount / "a.npy", f32(3))
    wait_until(Path("out").exists)
    wait_until(lambda: stays_asleep(mount.pid), 10)


@pytest.mark.parametrize("dtype", [np.float32, BF16])
@pytest.mark.parametrize("damage", ["truncate -s 5000 m", "dd if=/dev/zero of=m bs=1M count=3 conv=notrunc"])
def test_a_read_that_was_prepared_notices_a_changed_source(dtype, damage):
    save("m", {"a": f32(2, MIB).astype(dtype)})
    os.utime("m", (1, 1))
    mount = Mount("m")
    with open(mount / "a.npy", "rb", buffering=0) as file:
        assert len(file.read(MIB // 2)) == MIB // 2
        wait_until(lambda: stays_asleep(mount.pid))
        sh(damage)
        with pytest.raises(OSError) as caught:
            file.read(MIB // 4)
    assert caught.value.errno == errno.EIO and mount.status()["pid"] == mount.pid


@pytest.mark.threads
def test_runs_of_reads_that_change_size_and_cross_each_other():
    arrays = {f"t{n}": f32(700_001 + n, start=n).astype(BF16 if n % 2 else np.float32) for n in range(6)}
    save("m", arrays)
    mount = Mount("m")

    def read(seed):
        rng = random.Random(seed)
        for name in rng.choices(list(arrays), k=8):
            with open(mount / f"{name}.npy", "rb", buffering=0) as file:
                sizes = [1, 131_072, 200_001, 262_144, MIB]
                whole = b"".join(iter(lambda sizes=sizes, file=file: file.read(rng.choice(sizes)), b""))
            assert whole[128:] == arrays[name].astype(np.float32).tobytes()

    read(0)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(read, range(6)))


def test_reads_and_mappings_see_each_others_changes():
    array = f32(MIB)
    save("m", {"a": array})
    path = Mount("m", "-O", "out") / "a.npy"
    shown, edited = np.load(path, mmap_mode="r"), np.load(path, mmap_mode="r+")
    with open(path, "rb", buffering=0) as file:
        file.read(MIB)
        edited[::1000] = array[::1000] = -1
        assert file.read() == npy(array)[MIB:]
    assert np.array_equal(np.load(path), array) and np.array_equal(shown, array)
    with open(path, "r+b", buffering=0) as file:
        file.seek(-4, os.SEEK_END)
        file.write(np.float32(-2).tobytes())
    assert shown[-1] == edited[-1] == np.load(path)[-1] == -2


@pytest.mark.skipif(tuple(map(int, os.uname().release.split(".")[:2])) < (6, 7), reason="needs Linux 6.7")
def test_a_large_file_is_not_cached_a_second_time():
    save("m", {"a": f32(MIB)})
    np.load(Mount("m") / "a.npy")
    assert sh("fincore --bytes --noheadings --output RES mnt/a.npy").stdout.strip() == "0"


@pytest.mark.threads
def test_streams_of_the_live_model_among_other_reads():
    save("m", {"a": f32(4 * MIB), "b": f32(9)})
    mount, data = Mount("m"), Path("m").read_bytes()
    with open(mount / ".model/model.safetensors", "rb") as file, ThreadPoolExecutor(4) as pool:
        parts = [pool.submit(os.pread, file.fileno(), MIB, start) for start in range(0, len(data), MIB)]
        assert (mount / "a.npy").read_bytes() == npy(f32(4 * MIB))
        assert b"".join(part.result() for part in parts) == data


def test_slow_reads_of_the_live_model_hold_up_nothing_else():
    save("m", {"a": f32(2 * MIB)})
    data = Path("m").read_bytes()
    environment = paused("pread64")["env"] | {"TM_TRACE": os.path.abspath("log")}
    os.unlink("pause")
    one_core = [min(os.sched_getaffinity(0))]
    mount = Mount("m", binary=FAULTY, env=environment, preexec_fn=lambda: os.sched_setaffinity(0, one_core))
    starts = range(MIB, 7 * MIB, MIB)
    with open(mount / ".model/model.safetensors", "rb") as file, ThreadPoolExecutor(8) as pool:
        os.truncate("log", 0)
        Path("pause").touch()
        try:
            reads = [pool.submit(os.pread, file.fileno(), 100, start) for start in starts]
            wait_until(lambda: Path("log").read_text().count("pread") == len(starts), 10)
            assert "a.npy" in pool.submit(mount.names).result(10)
            assert not any(read.done() for read in reads)
        finally:
            os.unlink("pause")
        assert [read.result() for read in reads] == [data[start : start + 100] for start in starts]
    wait_until(lambda: stays_asleep(mount.pid), 10)


@pytest.mark.parametrize("policy", [os.SCHED_OTHER, os.SCHED_IDLE])
def test_only_a_stream_gives_way_to_its_reader_and_a_chosen_policy_stays(policy):
    save("m", {"a": f32(MIB)})
    mount = Mount("m", "-s", preexec_fn=lambda: os.sched_setscheduler(0, policy, os.sched_param(0)))
    with open(mount / ".model/model.safetensors", "rb") as file:
        assert mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[:] == Path("m").read_bytes()
        assert os.sched_getscheduler(mount.pid) == (policy or os.SCHED_BATCH)
    assert (mount / "a.npy").read_bytes() == npy(f32(MIB))
    assert os.sched_getscheduler(mount.pid) == policy
