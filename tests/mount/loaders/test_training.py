"""Training checkpoints, written by real ranks and trainers, and judged by torch and transformers."""

import io
import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from harness import Mount, run, tm
from judges import metadata_of

pytestmark = pytest.mark.filterwarnings("ignore")
RANKS = Path(__file__).with_name("ranks.py")
TOKENS = torch.tensor([[5, 17, 42]])


def same(found, want):
    assert found.keys() == want.keys()
    assert not [n for n, t in want.items() if t.dtype != found[n].dtype or not torch.equal(t, found[n])]


def packed(source, *options):
    tm("pack", source, "-O", "out", "--force", *options)
    return safetensors.torch.load(Path("out").read_bytes())


def check_tensors():
    whole = torch.load("whole.pt")
    assert len(whole) > 70
    for source in {"fsdp", "files", "apart", "shards"} & set(os.listdir()):
        same(packed(source), whole)
    same(packed("dcp", "--unwrap=model"), whole)
    same(packed("dcp"), packed("converted.pt"))
    assert metadata_of("out")["step"] == "3"
    tm("diff", "dcp", "converted.pt")
    assert "'w': it is a DTensor with the placement Partial" in tm("ls", "partial", code=1).stderr


def check_model(folder, model):
    loaded, found = type(model).from_pretrained(folder, output_loading_info=True)
    assert not found["missing_keys"] and not found["unexpected_keys"]
    with torch.no_grad():
        assert torch.equal(loaded(TOKENS)[0], model.eval()(TOKENS)[0])


def test_what_real_ranks_have_saved():
    run(sys.executable, RANKS, ".", "model", timeout=250)
    assert {"apart", "shards"} <= set(os.listdir())
    check_tensors()
    model = transformers.LlamaForCausalLM(transformers.AutoConfig.from_pretrained("app"))
    model.load_state_dict(torch.load("trained.pt"))
    for source in "verl", "trainer", "app":
        tm("pack", source, "-O", f"{source}-model/")
        assert sorted(os.listdir(f"{source}-model")) == ["config.json", "model.safetensors"]
        check_model(f"{source}-model", model)
    check_model(Mount("trainer", "--unwrap=auto") / ".model", model)


@pytest.mark.parametrize("python", os.environ.get("TM_OTHER_TORCHES", "").split() or [None])
def test_what_the_ranks_of_another_torch_have_saved(python):
    assert python, "scripts/test sets TM_OTHER_TORCHES"
    run(python, RANKS, ".", timeout=250)
    check_tensors()


SIZES = dict(vocab_size=99, hidden_size=16, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2)
MODELS = {
    "llama": lambda: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(tie_word_embeddings=True, **SIZES)
    ),
    "bert": lambda: transformers.BertForSequenceClassification(transformers.BertConfig(**SIZES)),
    "gpt2": lambda: transformers.GPT2Model(
        transformers.GPT2Config(vocab_size=99, n_embd=16, n_layer=2, n_head=2)
    ),
}


def by_lightning(model, **more):
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            for name, module in {"backbone": model, **more}.items():
                self.add_module(name, module)

        def training_step(self, tokens):
            return self.backbone(tokens)[0].square().mean()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    trainer = lightning.Trainer(
        max_steps=1, logger=False, enable_checkpointing=False, enable_progress_bar=False
    )
    trainer.fit(Task(), torch.utils.data.DataLoader(TOKENS))
    trainer.save_checkpoint("run/last.ckpt")


def by_compile(model):
    torch.save(torch.compile(model).state_dict(), "run/compiled.pt")


def by_a_module_around_it(model):
    torch.save(torch.nn.ModuleDict({"model": torch.compile(model)}).state_dict(), "run/best.pt")


def by_ddp(model):
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        state = torch.nn.parallel.DistributedDataParallel(model).state_dict()
    finally:
        torch.distributed.destroy_process_group()
    torch.save({"model": state, "optimizer": {"m": torch.ones(2)}, "epoch": 1}, "run/checkpoint.pth")


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("train", [by_lightning, by_compile, by_a_module_around_it, by_ddp])
def test_a_checkpoint_beside_a_config_becomes_a_model(train, kind, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model = MODELS[kind]()
    model.save_pretrained("first")
    os.mkdir("run"), shutil.copy("first/config.json", "run")
    train(model)
    tm("pack", "run/", "-O", "model/")
    check_model("model", model)


def test_averaged_weights_are_a_choice():
    model, averaged = MODELS["llama"](), MODELS["llama"]()
    model.config.save_pretrained("run")
    by_lightning(model, ema=averaged)
    assert "state_dict/backbone, state_dict/ema;" in tm("pack", "run/", "-O", "model/", code=1).stderr
    tm("pack", "run/", "-O", "model/", "--unwrap=state_dict/ema")
    check_model("model", averaged)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_plain_pickle_of_a_module(protocol):
    layer = torch.nn.Sequential(torch.nn.Linear(20, 30), torch.nn.BatchNorm1d(2).bfloat16())
    Path("m.pt").write_bytes(pickle.dumps(layer, protocol))
    same(packed("m.pt"), layer.state_dict())


@pytest.mark.parametrize("protocol", [2, 4])
def test_extra_state_is_named(protocol):
    torch.save(
        {"l.weight": torch.ones(2), "l._extra_state": io.BytesIO(b"x")}, "m.pt", pickle_protocol=protocol
    )
    assert "'l._extra_state' is ignored" in tm("pack", "m.pt", "-O", "out").stderr
