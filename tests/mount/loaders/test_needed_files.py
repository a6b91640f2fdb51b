"""The rule for companions must not cost a model a file that it needs. Each is copied from among clutter,
and must then give what the original gives."""

import json
import os
import shutil
import sys
from pathlib import Path

import diffusers
import huggingface_hub
import numpy as np
import peft
import pytest
import torch
import transformers
from harness import Mount, read_folder, run, sh, tm
from sentence_transformers import SentenceTransformer
from test_loaders import compute, draw, tiny_bert, tiny_pipeline, with_lora
from transformers import AutoTokenizer

SOURCES = pytest.mark.parametrize("source", ["folder", "file"])
TEXT = "Grüße from a whole model."


def copy(folder, source, weights="model.safetensors"):
    tm("pack", folder if source == "folder" else f"{folder}/{weights}", "-O", "out/")
    assert not [data for data in read_folder("out").values() if data == b"secret\n"]


def clutter(folder):
    sh(f"""cd {folder}; mkdir -p wandb/run/files
        echo secret | tee .env id_rsa credentials.json optimizer.pt wandb/run/files/config.yaml""")


def generated(model, **inputs):
    return model.generate(**inputs, max_new_tokens=5, do_sample=False).tolist()


def whisper(folder):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    sound = processor(np.sin(np.arange(16000) / 9), sampling_rate=16000, return_tensors="pt")
    tokens = generated(transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder), **sound, language="en")
    return tokens, processor.batch_decode(tokens), processor.tokenizer.normalize("the colour")


def t5(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    return tokenizer.batch_decode(generated(model, **tokenizer(TEXT, return_tensors="pt")))


def mini_lm(folder):
    return SentenceTransformer(folder, device="cpu").encode([TEXT]).tolist()


def smol_lm(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    chat = tokenizer.apply_chat_template([{"role": "user", "content": TEXT}], return_tensors="pt")
    return generated(transformers.AutoModelForCausalLM.from_pretrained(folder), **chat)


REAL = {
    "openai/whisper-tiny": whisper,
    "google-t5/t5-small": t5,
    "sentence-transformers/all-MiniLM-L6-v2": mini_lm,
    "HuggingFaceTB/SmolLM2-135M-Instruct": smol_lm,
}


@pytest.mark.hub
@pytest.mark.parametrize("name", REAL)
def test_a_real_model(name):
    try:
        wanted = ["model.safetensors", "*.json", "*.txt", "*.model", "README.md"]
        cached = huggingface_hub.snapshot_download(name, allow_patterns=wanted, ignore_patterns="onnx/*")
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"the hub is out of reach: {error}")
    shutil.copytree(cached, "in")
    files, want = set(read_folder("in")), REAL[name]("in")
    clutter("in")
    for folder, source in ("in", "folder"), ("in", "file"), (cached, "folder"), (cached, "file"):
        copy(folder, source)
        assert set(read_folder("out")) == files
        assert REAL[name]("out") == want
        shutil.rmtree("out")


def save_tokenizer(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "from", "a", "whole", "model"]
    transformers.BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    return AutoTokenizer.from_pretrained(folder)(TEXT)


@SOURCES
def test_a_pipeline(source):
    pipeline = tiny_pipeline()
    pipeline.save_pretrained("in")
    tokens = save_tokenizer("in/tokenizer")
    for folder in "in", "in/unet":
        clutter(folder)
    want = draw(pipeline)
    if source == "folder":
        copy("in", source)
        assert AutoTokenizer.from_pretrained("out/tokenizer")(TEXT) == tokens
        pipeline = diffusers.DiffusionPipeline.from_pretrained("out")
    else:
        copy("in/unet", source, "diffusion_pytorch_model.safetensors")
        pipeline.unet = diffusers.UNet2DModel.from_pretrained("out")
    assert np.array_equal(draw(pipeline), want)


@SOURCES
def test_an_adapter(source):
    adapted, tokens = with_lora(tiny_bert()), save_tokenizer("lora")
    clutter("lora")
    copy("lora", source, "adapter_model.safetensors")
    assert torch.equal(compute(peft.PeftModel.from_pretrained(tiny_bert(), "out")), compute(adapted))
    assert AutoTokenizer.from_pretrained("out")(TEXT) == tokens


CODE = {
    "own_config.py": """
from transformers import BertConfig
class OwnConfig(BertConfig):
    model_type = "own"
""",
    "own_model.py": """
from transformers import BertModel
from .own_config import OwnConfig
from .own_layers import doubled
class OwnModel(BertModel):
    config_class = OwnConfig
    def forward(self, *arguments, **options):
        return doubled(super().forward(*arguments, **options))
""",
    "own_layers.py": """
from .own_numbers import TWO
def doubled(result):
    result.last_hidden_state *= TWO
    return result
""",
    "own_numbers.py": "TWO = 2",
    "own_tokenizer.py": """
from transformers import PreTrainedTokenizer
VOCAB_FILES_NAMES = {"vocab_file": "words.lst"}
class OwnTokenizer(PreTrainedTokenizer):
    vocab_files_names = VOCAB_FILES_NAMES
    def __init__(self, vocab_file, **options):
        self.words = open(vocab_file).read().split()
        super().__init__(**options)
    vocab_size = property(lambda self: len(self.words))
    def get_vocab(self):
        return {word: number for number, word in enumerate(self.words)}
    def _tokenize(self, text):
        return text.split()
    def _convert_token_to_id(self, token):
        return self.words.index(token)
""",
    "words.lst": "model whole",
    "tokenizer_config.json": '{"auto_map": {"AutoTokenizer": ["own_tokenizer.OwnTokenizer", null]}}',
}


@SOURCES
def test_a_model_with_code_of_its_own(source):
    tiny_bert().save_pretrained("in")
    classes = {"AutoConfig": "own_config.OwnConfig", "AutoModel": "own_model.OwnModel"}
    config = json.loads(Path("in/config.json").read_text()) | {"model_type": "own", "auto_map": classes}
    others = {"config.json": json.dumps(config), "train.py": "secret\n" * (source == "file")}
    for name, text in (CODE | others).items():
        Path("in", name).write_text(text)
    clutter("in")
    Mount("in" if source == "folder" else "in/model.safetensors", "-O", "out/").unmount()
    assert set(CODE) <= set(read_folder("out")) and b"secret\n" not in read_folder("out").values()
    # transformers keeps a copy of such code, which could stand in for a missing file.
    judge = """
import torch, transformers
model = transformers.AutoModel.from_pretrained("out", trust_remote_code=True)
tokenizer = transformers.AutoTokenizer.from_pretrained("out", trust_remote_code=True)
assert tokenizer.convert_tokens_to_ids(tokenizer.tokenize("whole model")) == [1, 0]
torch.save(model(torch.tensor([[5, 17, 101, 42]])).last_hidden_state, "result")"""
    run(sys.executable, "-c", judge, env=os.environ | {"HF_MODULES_CACHE": os.path.abspath("modules")})
    assert torch.equal(torch.load("result"), compute(tiny_bert()) * 2)
