"""Real models from the Hugging Face hub. TM_MODELS names others, separated by blanks."""

import os
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from harness import Mount, sh, tm
from judges import load, metadata_of, reference, values


@pytest.mark.hub
@pytest.mark.parametrize(
    "model", os.environ.get("TM_MODELS", "sentence-transformers/all-MiniLM-L6-v2").split()
)
def test_a_snapshot_reads_right_and_copies_exactly(model):
    try:
        snapshot = huggingface_hub.snapshot_download(
            model, allow_patterns=["model.safetensors", "config.json"]
        )
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"the hub is out of reach: {error}")
    file = Path(snapshot, "model.safetensors")
    tensors = load(file)
    mount = Mount(snapshot, at="a")
    assert set(mount.names()) == {f"{name}.npy" for name in tensors} | {"__metadata__.json"}
    for name, tensor in tensors.items():
        want = values(tensor)
        for mode in (None, "r"):
            got = np.load(mount / f"{name}.npy", mmap_mode=mode)
            assert got.dtype == want.dtype and np.array_equal(got, want), name
    target = Mount("-O", "out", at="b")
    sh("cp a/* b/")
    target.unmount()
    assert load("out") == tensors
    tm("pack", "out", "-O", "packed")
    assert Path("packed").read_bytes() == reference(tensors, metadata_of(file))
