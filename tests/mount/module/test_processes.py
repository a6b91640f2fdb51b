"""Threads, forks, signals and other machines' workers."""

import contextlib
import multiprocessing
import os
import pickle
import pty
import signal
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import forge
import numpy as np
import pytest
import tensormount
from harness import MIB, bytes_read, run, wait_until
from judges import BF16, all_stored, entry, f32, framed, load, npy, save

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def endless(path="m", size=1 << 40):
    """Reading it takes many minutes."""
    Path(path).write_bytes(framed({"w": entry("BF16", [size // 2], 0, size)}))
    os.truncate(path, os.path.getsize(path) + size)


def test_closing_under_readers_raises_in_them():
    save("m", {"w": f32(500, 500).astype(BF16)})
    want = f32(500, 500).astype(BF16).astype("f4")

    def read(model):
        with pytest.raises(tensormount.Error, match="closed|has ended"):
            while True:
                assert np.array_equal(model["w"][::2], want[::2])
                started.set()

    with ThreadPoolExecutor(4) as pool:
        for number in range(30):
            started = threading.Event()
            model = tensormount.open("m") if number % 2 else tensormount.edit("m", output="m")
            readers = [pool.submit(read, model) for _ in range(4)]
            assert started.wait(30)
            model.close()
            [reader.result(30) for reader in readers]


def test_threads_share_an_edit():
    def work(number):
        model[f"w{number}"] = f32(300, start=number)
        model[f"v{number}"] = model.pop(f"w{number}")
        model.metadata[str(number)] = "x"

    with tensormount.edit(output="out") as model, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(100)))
    assert load("out") == all_stored({f"v{number}": f32(300, start=number) for number in range(100)})
    assert len(tensormount.open("out").metadata) == 100


def in_a_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(30)
    code = child.exitcode
    child.kill()
    return code == 0


def test_a_child_can_read_whatever_threads_were_doing_at_the_fork():
    array = np.random.default_rng(0).integers(0, 9, MIB).astype("f4")
    Path("m").write_bytes(forge.zipped({"w.npy": npy(array)}, zipfile.ZIP_DEFLATED))
    tensor, done = tensormount.open("m")["w"], threading.Event()

    def read():
        assert np.array_equal(tensor[1000:], array[1000:])

    def keep_reading():
        while not done.is_set():
            read()

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(keep_reading) for _ in range(2)]
        try:
            assert all(in_a_child(read) for _ in range(10))
        finally:
            done.set()
        [reader.result() for reader in readers]


def test_a_child_cannot_touch_its_parents_edit():
    def meddle():
        for use in [lambda: tensor[0], lambda: model.update(b=f32(1)), model.discard]:
            with pytest.raises(tensormount.Error, match="only in the process"):
                use()
        model._handle = tensor._home = None

    save("m", {"a": f32(2)})
    with tensormount.edit("m", output="out") as model:
        tensor = model["a"]
        assert in_a_child(meddle) and os.path.exists(".out.tensormount/journal")
    assert load("out") == load("m")


def test_a_tensor_travels_as_its_address():
    save("m", {"x.w": f32(500, 500)})
    with tensormount.open("m", rename="^x=y") as model:
        sent = pickle.dumps((model["y.w"], model))
    script = "import pickle, sys; w, m = pickle.load(sys.stdin.buffer); print(w, w[1, 2], list(m))"
    done = run(sys.executable, "-c", script, input=sent, text=False, errors=None, cwd="/")
    assert len(sent) < 1000 and done.stdout == b"<tensormount.Tensor 'y.w': F32 [500, 500]> 502.0 ['y.w']\n"
    sent = pickle.dumps(tensormount.open("m")["x.w"])
    save("m", {"x.w": f32(500, 500, start=1)})
    os.utime("m", (1, 1))
    with pytest.raises(tensormount.Error, match="has changed since"):
        pickle.loads(sent)[0]


def stop(done, total):
    assert 0 <= done <= total and total > 0
    raise ZeroDivisionError


def test_a_callback_can_stop_anything_and_nothing_is_left():
    endless()
    save("small", {"a": f32(3)})
    for call in [
        lambda: tensormount.check("m", progress=stop),
        lambda: tensormount.diff("m", "m", progress=stop),
        lambda: tensormount.pack("m", output="out", dry_run=True, cast="F16", progress=stop),
        lambda: tensormount.pack("small", output="out", progress=stop),
        lambda: tensormount.open("m", progress=stop)["w"][:: 1 << 14],
    ]:
        with pytest.raises(ZeroDivisionError):
            call()
        assert sorted(os.listdir()) == ["m", "small"]
    model = tensormount.edit("small", output="out", progress=stop)
    with pytest.raises(ZeroDivisionError):
        model["a"] = tensormount.open("m")["w"]
    assert model["a"].shape == (3,) and not os.listdir(".out.tensormount/staged")
    model["b"] = model.pop("a")
    with pytest.raises(ZeroDivisionError):
        model.close()
    with pytest.warns(tensormount.Notice, match="resumed"):
        tensormount.edit("small", output="out").close()
    assert list(load("out")) == ["b"]


def test_a_callback_may_read_but_not_use_its_own_edit():
    save("m", {"a": f32(3)})
    other, seen = tensormount.open("m"), []

    def progress(done, total):
        held.clear()
        with pytest.raises(tensormount.Error, match="its own progress"):
            len(model)
        seen.append(other["a"][1])

    with tensormount.edit("m", output="out", progress=progress) as model:
        held = [model["a"]]
        model["b"] = f32(2)
    assert set(seen) == {1} and sorted(load("out")) == ["a", "b"]


def test_other_threads_run_meanwhile_and_ctrl_c_ends_it_under_a_meter():
    endless()
    script = """if True:
        import tensormount, threading, time
        threading.Timer(0.5, lambda: open("ticked", "w").close()).start()
        try:
            tensormount.check("m")
        except KeyboardInterrupt:
            print("interrupted")
    """
    screen, terminal = pty.openpty()
    with subprocess.Popen([sys.executable, "-c", script], stderr=terminal, stdout=subprocess.PIPE) as child:
        os.close(terminal)
        shown = os.read(screen, 100)
        wait_until(Path("ticked").exists)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=30)[0] == b"interrupted\n"
    with contextlib.suppress(OSError):
        while True:
            shown += os.read(screen, 10000)
    os.close(screen)
    assert shown.startswith(b"\rchecking   0%") and shown.endswith(b"of 1.1 TB\x1b[K\r\x1b[K")


def test_the_interpreter_ends_cleanly_with_everything_in_use():
    endless()
    save("small", {"w": f32(300, 300)})
    script = """if True:
        import atexit, threading, time, numpy, tensormount
        atexit.register(lambda: print(kept[-1, -1], capsule is not None))
        kept = numpy.asarray(tensormount.open("small")["w"])
        capsule = tensormount.open("small")["w"].__dlpack__()
        model = tensormount.edit("small", output="out")
        model["cycle"] = model.lent = model["w"]
        threading.Thread(target=tensormount.check, args=["m"], daemon=True).start()
        time.sleep(0.2)
    """
    done = run(sys.executable, "-c", script)
    assert done.stdout == "89999.0 True\n" and "Traceback" not in done.stderr and not os.path.exists("out")


@pytest.mark.heavy
def test_each_worker_of_a_dask_cluster_reads_only_its_chunks():
    import dask.array
    import distributed

    array = np.random.default_rng(0).integers(0, 200, (8192, 4096)).astype(BF16)
    save("m", {"w": array, "other": array})
    cluster = dict(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with distributed.LocalCluster(**cluster) as started, distributed.Client(started) as client:
        with tensormount.open("m") as model:
            weight = dask.array.from_array(model["w"], chunks=(1024, 4096))
        workers = list(client.scheduler_info()["workers"])

        def compute(part, worker):
            return client.compute(part.sum(dtype="f8"), workers=[worker], allow_other_workers=False).result()

        def count():
            return client.run(lambda: int(open("/proc/self/io").read().split()[1]))

        assert [compute(weight[0], worker) for worker in workers] == [array[0].astype("f8").sum()] * 2
        before, own = count(), bytes_read()
        for rows, worker in zip([np.s_[:2048], np.s_[2048:]], workers, strict=True):
            assert compute(weight[rows], worker) == array[rows].astype("f8").sum()
        read = [(count()[worker] - before[worker]) / array.nbytes for worker in workers]
        assert read == pytest.approx([0.25, 0.75], abs=0.03) and bytes_read() - own < array.nbytes / 8
        assert np.array_equal(weight[[7, 5000, 3]].compute(), array[[7, 5000, 3]].astype("f4"))
        assert np.array_equal(weight.max(axis=1).compute(), array.astype("f4").max(axis=1))
