"""Writers, readers and publishes at once. CI also runs this under ThreadSanitizer."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import Mount, sh, wait_until
from judges import BF16, all_stored, f32, load, npy, save, values

SIZE = 60_000


def write(mount, number, rounds):
    """Replaces its own tensor by turns in three ways. Each version is one value throughout."""
    path, scratch = mount / f"w{number}.npy", mount / f"w{number}.tmp"
    for _ in range(15):
        rounds[number] += 1
        array = np.full(SIZE, rounds[number], np.float32)
        if rounds[number] % 3 == 0:
            path.write_bytes(npy(array))
        else:
            scratch.write_bytes(npy(array))
            if rounds[number] % 3 == 1:
                path.unlink(missing_ok=True)
            os.rename(scratch, path)
        assert path.read_bytes() == npy(array)


def read(mount, number, stop, source):
    rng = random.Random(number)
    while not stop.is_set():
        name = rng.choice(list(source))
        with open(mount / f"{name}.npy", "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            assert file.read()[128:] == values(source[name]).tobytes()
        assert f"{name}.npy" in mount.names()


def check_archive(path, source):
    archive = load(path)
    assert source.items() <= archive.items()
    for name in archive.keys() - source.keys():
        assert len(set(values(archive[name])[:: SIZE // 100])) == 1
    return archive


@pytest.mark.threads
@pytest.mark.parametrize("output", ["out", "m"])
def test_8_writers_and_8_readers(output):
    source = save("m", {f"r{n}": f32(SIZE, start=n).astype(BF16 if n % 2 else np.float32) for n in range(8)})
    mount = Mount("m", "-O", output)
    stop, rounds = threading.Event(), [0] * 8
    with ThreadPoolExecutor(16) as pool:
        readers = [pool.submit(read, mount, number, stop, source) for number in range(8)]
        try:
            for phase in range(3):
                writers = [pool.submit(write, mount, number, rounds) for number in range(8)]
                while phase > 0 and not all(writer.done() for writer in writers):
                    assert mount.commit(code=None).returncode in (0, 3)
                    check_archive(output, source)
                    mount.status()
                    # It fails if it finds a tensor half written.
                    done = sh("sync mnt", code=None)
                    assert done.returncode == 0 or "Input/output error" in done.stderr
                for writer in writers:
                    writer.result()
                want = source | all_stored({f"w{n}": np.full(SIZE, rounds[n], np.float32) for n in range(8)})
                # In place, autosave only takes additions, as those of the first phase are.
                if output == "out" or phase == 0:
                    wait_until(
                        lambda want=want: os.path.exists(output) and check_archive(output, source) == want
                    )
        finally:
            stop.set()
        for reader in readers:
            reader.result()
    mount.unmount()
    assert load(output) == want
