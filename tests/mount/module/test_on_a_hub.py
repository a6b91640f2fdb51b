"""The module on remote sources."""

import multiprocessing
import os
import pickle
import signal
import threading

import numpy as np
import pytest
import tensormount
from harness import MIB, wait_until
from hubs import REPO, fail, stall
from judges import all_stored, f32, load, reference

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

SOURCE = f"hf://{REPO}"
TENSORS = {"a": f32(2000, 1000), "b": f32(300_000, start=1)}


@pytest.fixture(autouse=True)
def commit(hub):
    return hub.commit({"model.safetensors": reference(TENSORS), "config.json": b"{}"})


def test_a_slice_fetches_its_own_bytes(hub):
    with tensormount.open(SOURCE) as model:
        assert np.array_equal(model["a"][1500], TENSORS["a"][1500]) and hub.sent() < MIB / 4
        assert np.array_equal(np.from_dlpack(model["b"]), TENSORS["b"])
        assert np.array_equal(model["a"][::7, 5:9], TENSORS["a"][::7, 5:9])


def test_the_functions_take_it():
    with tensormount.edit(SOURCE, output="edited/") as model:
        model["b"] = model["b"][:5]
    assert load("edited") == all_stored(TENSORS | {"b": f32(5, start=1)})
    tensormount.pack(SOURCE, output="packed/")
    assert tensormount.check(SOURCE)["ok"] and tensormount.diff(SOURCE, "packed")["same"]
    with tensormount.mount(SOURCE) as path:
        assert np.array_equal(np.load(path / "b.npy"), TENSORS["b"])


def test_a_pickle_keeps_the_commit_and_a_repr_no_secret(hub, commit):
    model = tensormount.open(SOURCE)
    hub.commit({"model.safetensors": reference({"b": f32(1)})})
    assert np.array_equal(pickle.loads(pickle.dumps(model["b"]))[:], TENSORS["b"]) and commit in repr(model)
    signed = tensormount.open(hub.publish("m", reference(TENSORS)) + "?key=s3cret")
    assert len(pickle.loads(pickle.dumps(signed))) == 2 and hub.log[-1].query == {"key": "s3cret"}
    assert "s3cret" not in repr(signed) + repr(signed["a"])


def test_a_forked_worker_has_connections_of_its_own():
    model = tensormount.open(SOURCE)

    def read(row):
        os._exit(not np.array_equal(model["a"][row : row + 400], TENSORS["a"][row : row + 400]))

    workers = [multiprocessing.get_context("fork").Process(target=read, args=[row]) for row in (0, 500, 999)]
    for worker in workers:
        worker.start()
    assert np.array_equal(model["b"][:], TENSORS["b"])
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0] * 3


def test_trouble_raises_and_a_stall_yields_to_a_signal(hub, monkeypatch):
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "0")
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1000")
    model = tensormount.open(SOURCE)
    hub.meddle(fail(503), times=1)
    with pytest.raises(tensormount.Error, match="503"):
        model["b"][:5]

    def interrupt():
        wait_until(lambda: hub.log[-1].stalls)
        os.kill(os.getpid(), signal.SIGINT)

    hub.meddle(stall)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for call in (
            lambda: model["b"][:5],
            lambda: np.from_dlpack(model["a"]),
            lambda: tensormount.open(SOURCE),
        ):
            hub.log[-1].stalls = False
            threading.Thread(target=interrupt).start()
            with pytest.raises(KeyboardInterrupt):
                call()
    finally:
        signal.signal(signal.SIGINT, before)
