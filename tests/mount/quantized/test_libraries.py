"""--dequantize on whole models that each library quantized and saved itself, loaded back by transformers."""

import os
import sys

import pytest
import torch
import writers
from harness import Mount, read_folder, run, tm

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(900)]

# The exit status and the cause, for what cannot become a model for transformers.
NOT_WHOLE = {
    "quanto-int4": (1, "'qint4'"),
    "modelopt-smoothed": (1, "W8A8_SQ_PER_CHANNEL"),
    "modelopt_for_diffusers-swizzled": (1, "enable_swizzle_layout"),
    "modelopt_for_diffusers-marked": (1, "enable_layerwise_quant_metadata"),
    "mlx-mixtral": (3, "switch_mlp"),
    "mlx-gpt2": (3, "without 'model.'"),
}
# These compute with weights of 16 bits.
ROUNDING = {"gptqmodel": 3e-3, "auto_round": 3e-3}
CASES = [
    pytest.param(library, case, marks=pytest.mark.xdist_group(library))
    for library, (_, cases) in writers.LIBRARIES.items()
    for case in cases
]


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """$TM_QUANTIZED names a folder that keeps the models from one run to the next."""
    root = os.environ.get("TM_QUANTIZED") or tmp_path_factory.mktemp("quantized")

    def write(library, case):
        folder = os.path.join(root, library)
        if not os.path.exists(f"{folder}/{case}.pt"):
            run(sys.executable, writers.__file__, library, folder, timeout=800)
        return f"{folder}/{case}"

    return write


def distance(a, b):
    return float((a - b).norm() / b.norm())


@pytest.mark.parametrize(("library", "case"), CASES)
def test_it_computes_what_the_library_does(written, library, case):
    source = written(library, case)
    code, cause = NOT_WHOLE.get(f"{library}-{case}", (0, ""))
    assert cause in tm("pack", source, "--dequantize", "-O", "out/", code=code).stderr
    assert os.path.exists("out") == (code != 1)
    if code:
        return
    tm("check", source)
    assert_same_model(source)


@pytest.mark.xdist_group("mlx")
def test_gpt2_of_mlx_does_once_it_is_renamed(written):
    assert_same_model(written("mlx", "gpt2"), "--rename", "^model\\.=")


def assert_same_model(source, *options):
    tm("pack", source, "--dequantize", *options, "-O", "out/", "--force")
    tm("check", "out")
    assert not [name for name in os.listdir("out") if "quant" in name]
    assert b"quantization" not in b"".join(read_folder("out").values())
    Mount(source, "--dequantize", *options)
    assert read_folder("mnt/.model") == read_folder("out")

    model, found = writers.load("out", output_loading_info=True)
    assert not any(found.values()), found
    want = torch.load(f"{source}.pt")
    error = distance(writers.logits(model), want["library"])
    assert (
        error < ROUNDING.get(source.split("/")[-2], 1e-5)
        and error < distance(want["original"], want["library"]) / 3
    )
