"""PyTorch sources, written and judged by torch."""

import argparse
import collections
import enum
import json
import os
import pathlib
import random
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from harness import Mount, sh, tm
from judges import metadata_of

pytestmark = pytest.mark.filterwarnings("ignore")
OLD = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool complex64".split()
NEW = "uint16 uint32 uint64 float8_e4m3fn float8_e5m2".split()
NEW += "float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2".split()


def save(value, form="zip", **options):
    torch.save(value, "m.pt", _use_new_zipfile_serialization=form != "legacy", **options)
    if form == "deflated":
        zipfile.ZipFile("m.pt").extractall("x")
        sh("rm m.pt; cd x; zip -qr -fz ../m.pt .")


def content(tensor):
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype)
    if tensor.element_size() == 1:
        flat.view(torch.uint8).view(tensor.shape).copy_(tensor.resolve_neg().view(torch.uint8))
    else:
        flat.view(tensor.shape).copy_(tensor.detach())
    return tensor.dtype, tensor.shape, flat.view(torch.uint8).numpy().tobytes()


def check(want, *options):
    """The mount, the live model and the output all hold these tensors."""
    mount = Mount("m.pt", "-O", "out", "--raw", *options)
    want = {name: content(tensor) for name, tensor in want.items()}
    assert {name: np.load(mount / f"{name}.npy").tobytes() for name in want} == {
        n: c[2] for n, c in want.items()
    }
    live = (mount / ".model/model.safetensors").read_bytes()
    mount.unmount()
    assert live == pathlib.Path("out").read_bytes()
    assert {name: content(tensor) for name, tensor in safetensors.torch.load_file("out").items()} == want


def flatten(value, path=()):
    if isinstance(value, torch.Tensor):
        return {"/".join(path): value}
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list | tuple)
        else ()
    )
    return {name: t for key, item in items for name, t in flatten(item, (*path, str(key))).items()}


def random_view(rng, bases):
    base = rng.choice(bases)
    shape = [rng.choice([1, 2, 3, 9, 17, 0 if rng.random() < 0.2 else 5]) for _ in range(rng.randrange(4))]
    shape = shape or [1] * (base.dtype == torch.float4_e2m1fn_x2)
    view = base.as_strided(shape, [rng.choice([0, 1, 2, 17, 150]) for _ in shape], rng.randrange(50))
    whole = base[: view.numel()].view(shape)
    view = rng.choice([view, whole, whole.permute(rng.sample(range(len(shape)), len(shape)))])
    if view.is_complex() and rng.random() < 0.5:
        view = view.conj()
    signed = view.dtype in (torch.complex64, torch.float32, torch.bfloat16, torch.int16, torch.int8)
    return torch._neg_view(view) if signed and rng.random() < 0.4 else view


def random_tree(rng, bases, depth):
    if depth == 0:
        return random_view(rng, bases)
    items = [random_tree(rng, bases, rng.choice([depth - 1, depth // 2])) for _ in range(rng.randrange(2, 7))]
    keyed = {rng.choice([n, f"k.{n}", f"é{n}"]): item for n, item in enumerate(items + items[:1])}
    return rng.choice([items, tuple(items), keyed, collections.OrderedDict(keyed)])


@pytest.mark.parametrize("form", ["zip", "legacy", "deflated"])
@pytest.mark.parametrize("seed", range(8))
def test_random_views_in_random_nests(form, seed):
    rng, bases = random.Random(seed), []
    torch.manual_seed(seed)
    for dtype in (getattr(torch, name) for name in OLD + NEW * (form != "legacy")):
        if dtype.is_complex or (dtype.is_floating_point and dtype.itemsize > 1):
            bases.append(torch.randn(8000, dtype=dtype))
        else:
            bases.append(
                torch.randint(
                    2 if dtype == torch.bool else 256, (8000 * dtype.itemsize,), dtype=torch.uint8
                ).view(dtype)
            )
    save(random_tree(rng, bases, 4), form, pickle_protocol=1 + seed % 5)
    check(flatten(torch.load("m.pt", weights_only=False)))


class Colour(enum.Enum):
    RED = "red"


class Box:
    __slots__ = ("inside", "outer")


class Tagged(torch.Tensor):
    pass


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(
            torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 3, False)
        )
        self.head = self.body[2]
        self.kept = torch.nn.Buffer(torch.rand(2))
        self.register_buffer("transient", torch.rand(2), persistent=False)
        self.plain = torch.rand(2)

    def forward(self, x):
        return self.head(self.body(x))


class Table(dict):
    pass


class Row(list):
    pass


@pytest.mark.parametrize("form", ["zip", "legacy"])
def test_protocol_1_shows_what_protocol_2_does(form):
    table = Table(w=torch.ones(2), row=Row([torch.zeros(3), 5]))
    numbers = [True, False, -(2**40), 2**63, -(2**63), 2**70, -(2**70)]
    value = {"net": torch.nn.BatchNorm1d(2), "table": table, "args": argparse.Namespace(n=numbers)}
    for protocol in (1, 2):
        save(value, form, pickle_protocol=protocol)
        tm("pack", "m.pt", "-O", protocol)
    assert "table/row/0" in safetensors.torch.load_file("2") and metadata_of("1") == metadata_of("2")
    assert pathlib.Path("1").read_bytes() == pathlib.Path("2").read_bytes()


@pytest.mark.parametrize(("form", "protocol"), [("zip", 2), ("legacy", 2), ("zip", 5), ("legacy", 4)])
def test_a_training_checkpoint_as_lightning_nests_it(form, protocol):
    net, box = Net(), Box()
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.rand(4, 3)).sum().backward()
    optimizer.step()
    box.inside, box.outer = torch.rand(2), box
    array = np.arange(200, 206, dtype="u2").reshape(2, 3).T
    settings = argparse.Namespace(
        lr=0.1, colour=Colour.RED, path=pathlib.Path("a"), tags={"x"}, none=None, seed=-(2**70)
    )
    plain = {"state_dict": net.state_dict(), "optimizer_states": [optimizer.state_dict()]}
    others = dict(epoch=3, best=np.float32(0.1), hyper_parameters=settings, array=array, box=box, done=True)
    save(plain | others | {"tagged": net.plain.as_subclass(Tagged)}, form, pickle_protocol=protocol)
    check(flatten(plain) | {"box/inside": box.inside, "array": torch.from_numpy(array), "tagged": net.plain})
    assert metadata_of("out").items() >= {
        "format": "pt", "epoch": "3", "best": "0.1", "done": "true", "hyper_parameters/lr": "0.1",
        "hyper_parameters/seed": str(-(2**70)), "optimizer_states/0/param_groups/0/betas/1": "0.999",
    }.items()  # fmt: skip
    assert not [key for key in metadata_of("out") if "_metadata" in key or "colour" in key or "path" in key]
    tm("pack", "m.pt", "-O", "all", "--metadata=*")
    assert (
        metadata_of("all").items() >= {"hyper_parameters/colour": "red", "hyper_parameters/path": "a"}.items()
    )


@pytest.mark.parametrize("form", ["zip", "legacy"])
@pytest.mark.parametrize("prefix", ["", "ema/"])
def test_a_whole_module_shows_its_state_dict(form, prefix):
    net = torch.nn.ModuleDict({"net": Net(), "rnn": torch.nn.LSTM(2, 2)})
    save({"ema": net} if prefix else net, form)
    check({prefix + name: tensor for name, tensor in net.state_dict().items()})
    assert metadata_of("out") == {"format": "pt"}


def test_a_bare_tensor_and_a_large_transposed_one():
    tensor = torch.rand(1500, 1100).T
    save(tensor)
    check({"tensor": tensor})


def test_torchscript():
    net = torch.jit.script(torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2)).eval())
    net.save("m.pt")
    check(net.state_dict())
    torch.jit.freeze(net).save("m.pt")
    listed = json.loads(tm("ls", "--json", "m.pt").stdout)["tensors"]
    assert sum(np.prod(t["shape"]) for t in listed if t["name"].startswith("constants/")) == 26


UNREADABLE = {
    "sparse": lambda: torch.eye(3).to_sparse(),
    "quantized": lambda: torch.quantize_per_tensor(torch.rand(3), 0.1, 0, torch.qint8),
    "is a quantized": lambda: torch.ao.nn.quantized.dynamic.Linear(2, 2),
    "meta": lambda: torch.nn.Parameter(torch.empty(3, device="meta")),
    "nested": lambda: torch.nested.nested_tensor([torch.rand(1), torch.rand(2)]),
    "complex128": lambda: torch.rand(2, dtype=torch.complex128),
    "complex32": lambda: torch.zeros(2, dtype=torch.complex32),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_what_cannot_be_read_is_refused_by_name(kind):
    good = torch.rand(3)
    save({"bad": UNREADABLE[kind](), "good": good})
    message = tm("ls", "m.pt", code=1).stderr
    assert kind in message and "tensor 'bad" in message
    check({"good": good}, "--salvage")


@pytest.mark.parametrize("shards", [1, 3])
def test_a_bin_model_loads_converted_and_from_the_mount(shards):
    sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=99, tie_word_embeddings=True, **sizes)
    ).eval()
    model.config.save_pretrained("bin")
    state = model.state_dict()
    files = (
        [f"pytorch_model-{n + 1:05}-of-{shards:05}.bin" for n in range(shards)]
        if shards > 1
        else ["pytorch_model.bin"]
    )
    places = {name: files[n % shards] for n, name in enumerate(state)}
    for file in files:
        torch.save({name: state[name] for name in state if places[name] == file}, f"bin/{file}")
    if shards > 1:
        pathlib.Path("bin/pytorch_model.bin.index.json").write_text(
            json.dumps({"metadata": {}, "weight_map": places})
        )
    tm("pack", "-O", "out/", "bin/")
    Mount("bin")
    tokens = torch.tensor([[5, 17, 42]])
    for folder in ("out", "mnt/.model"):
        assert not [name for name in os.listdir(folder) if "pytorch" in name]
        assert torch.equal(
            transformers.AutoModelForCausalLM.from_pretrained(folder)(tokens).logits, model(tokens).logits
        )
    safetensors.torch.save_file(
        {name: tensor.clone() for name, tensor in state.items()}, "theirs", {"format": "pt"}
    )
    tm("diff", "bin", "theirs")
