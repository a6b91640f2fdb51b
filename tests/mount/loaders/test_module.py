"""The Python module, judged by torch and transformers."""

import json

import numpy as np
import pytest
import safetensors.torch
import tensormount
import torch
from judges import WIDENED, every_type, load, save
from test_loaders import compute, tiny_bert
from transformers import AutoModel


def bits(tensor):
    return tensor.dtype, tensor.shape, tensor.contiguous().reshape(-1).view(torch.uint8).tolist()


def test_every_type_goes_to_torch_as_stored_and_back():
    tensors = save("m", every_type())
    theirs = safetensors.torch.load_file("m")
    with tensormount.open("m") as model:
        ours = {name: torch.from_dlpack(tensor) for name, tensor in model.items()}
        old_style = torch.utils.dlpack.from_dlpack(model["bf16.w"].__dlpack__())
    assert {name: bits(t) for name, t in ours.items()} == {name: bits(t) for name, t in theirs.items()}
    assert bits(old_style) == bits(theirs["bf16.w"]) and len(ours) > len(WIDENED)
    with tensormount.edit(output="out") as model:
        model.update(theirs)
    assert load("out") == tensors


def test_torchs_views_are_stored_by_their_values():
    base = torch.arange(24.0).reshape(2, 3, 4)
    pairs = torch.complex(base, base + 1)
    views = {
        "parameter": torch.nn.Parameter(base),
        "permuted": base.bfloat16().permute(2, 0, 1)[1:],
        "expanded": base[0, 0].expand(5, 4),
        "conjugate": pairs.conj(),
        "negated": pairs.conj().imag,
        "scalar": base[1, 2, 3],
        "empty": base[:0],
    }
    with tensormount.edit(output="out") as model:
        model.update(views)
        for wrong in [pairs.to(torch.complex128), base.to("meta"), base.to_sparse()]:
            with pytest.raises((tensormount.Error, BufferError, NotImplementedError)):
                model["wrong"] = wrong
    saved = safetensors.torch.load_file("out")
    assert saved.keys() == views.keys()
    assert all(
        saved[name].dtype == view.dtype and torch.equal(saved[name], view) for name, view in views.items()
    )


def test_a_mapped_tensor_is_torchs_own():
    torch.save({"w": torch.ones(300, 300, dtype=torch.bfloat16)}, "m.pt")
    with tensormount.open("m.pt") as model:
        first, second = torch.from_dlpack(model["w"]), torch.from_dlpack(model["w"])
    first.mul_(2)
    assert first.min() == 2 and second.max() == torch.load("m.pt")["w"].max() == 1


class Rows(torch.utils.data.Dataset):
    def __init__(self, tensor):
        self.tensor = tensor

    def __len__(self):
        return len(self.tensor)

    def __getitem__(self, row):
        return self.tensor[row]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_data_loaders_forked_workers_share_a_checkpoint():
    array = np.random.default_rng(0).random((200, 5000), "f4")
    np.savez_compressed("m.npz", w=array)
    rows = Rows(tensormount.open("m.npz")["w"])
    assert np.array_equal(rows[3], array[3])
    loader = torch.utils.data.DataLoader(rows, 16, num_workers=2, multiprocessing_context="fork", timeout=60)
    assert np.array_equal(torch.cat(list(loader)), array)


def test_a_pruned_and_edited_model_computes_what_torch_does():
    model = tiny_bert()
    model.save_pretrained("in")
    del model.encoder.layer[0]
    model.embeddings.LayerNorm.weight.data *= 2

    def prune(edit):
        name = "embeddings.LayerNorm.weight"
        edit[name] = torch.from_dlpack(edit[name]) * 2
        for name in [name for name in edit if ".layer.1." in name]:
            edit[name.replace(".layer.1.", ".layer.0.")] = edit.pop(name)

    with pytest.raises(tensormount.Incomplete, match="num_hidden_layers"):
        with tensormount.edit("in", output="misfit/") as edit:
            prune(edit)
    with tensormount.edit("in", output="in/") as edit:
        prune(edit)
        edit.write_file(
            "config.json", json.dumps(json.loads(edit.read_file("config.json")) | {"num_hidden_layers": 1})
        )
    with tensormount.mount("in") as path:
        loaded, found = AutoModel.from_pretrained(path / ".model", output_loading_info=True)
    assert not found["missing_keys"] and torch.equal(compute(loaded), compute(model))
