"""Which files go along with a model, and which stay behind."""

import json
import os
from pathlib import Path

import pytest
from harness import Mount, read_folder, sh, tm
from judges import f32, load, save

W = {"w": f32(3)}
WAYS = pytest.mark.parametrize("way", ["pack", "mount"])
LISTED = """config.json generation_config.json tokenizer.json tokenizer.model spiece.model merges.txt
    README.md LICENSE .gitattributes chat_template.jinja additional_chat_templates/tools.jinja""".split()
OF_A_FOLDER = "notes.txt extra.json settings.yaml helper.py sub/vocab.txt sub/more.json".split()
NEVER = """.env id_rsa optimizer.pt training_args.bin trainer_state.json all_results.json train.log log.txt
    credentials.json hf_token.txt photo.png pytorch_model.bin .git/config .cache/README.md onnx/config.json
    wandb/run-1/files/config.yaml wandb/run-1/files/README.md runs/events.out.tfevents.1 private/diary.txt
    checkpoint-5/config.json sub/data.bin sub/.hidden.json""".split()


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def write(folder, *paths, **texts):
    for path, text in (dict.fromkeys(paths, "{}") | texts).items():
        Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, path).write_text(text if isinstance(text, str) else json.dumps(text))


def convert(way, source, *options, code=0):
    """The summary, once the output has been held against the live model."""
    if way == "pack":
        return tm("pack", source, "-O", "out/", *options, code=code)
    mount = Mount(source, "-O", "out/", *options)
    live = read_folder(mount / ".model")
    done = mount.unmount(code=code)
    assert read_folder("out") == live
    return done


def companions():
    return {path for path in read_folder("out") if not path.endswith("model.safetensors")}


@pytest.fixture
def cluttered():
    save("m/model.safetensors", W)
    write("m", *LISTED, *OF_A_FOLDER, *NEVER, ".DS_Store", "._config.json", "only_mine.txt")
    write("elsewhere", "README.md", "table.json")
    sh("chmod 600 m/only_mine.txt; ln -s ../elsewhere m/data; ln -s ../elsewhere/table.json m/linked.json")


@WAYS
def test_from_a_folder(cluttered, way):
    went, stayed = convert(way, "m").stdout.split("went along: ")[1].split("left behind: ")
    assert companions() == {*LISTED, *OF_A_FOLDER} == set(went.replace(",", "").split())
    assert {
        ".env",
        "id_rsa",
        "wandb/",
        "data/",
        "linked.json",
        "only_mine.txt",
        "private/",
        "sub/data.bin",
    } <= set(stayed.replace(",", "").split())
    assert "DS_Store" not in stayed


@WAYS
def test_from_a_file(cluttered, way):
    assert "credentials.json" in convert(way, "m/model.safetensors").stdout.split("left behind")[1]
    assert companions() == set(LISTED)


def test_from_a_file_with_no_config():
    save("m/w.safetensors", W)
    write("m", "params.json", "tekken.json", "notes.txt")
    convert("pack", "m/w.safetensors")
    assert companions() == {"params.json", "tekken.json"}


@WAYS
@pytest.mark.parametrize("others", [[], ["home/b/deep/model.safetensors"], ["home/model.safetensors"]])
def test_from_a_folder_that_is_no_model(way, others):
    for path in ["home/a/model.safetensors", *others]:
        save(path, W)
    write(
        "home",
        "notes.txt",
        "a/config.json",
        "a/notes.txt",
        "a/sub/README.md",
        "letters/README.md",
        "b/b.json",
    )
    os.symlink("../notes.txt", "home/a/README.md")
    convert(way, "home")
    assert companions() == {"a/config.json" if others else "config.json"}


def test_a_pipeline_below_such_a_folder_is_whole():
    for path in "home/pipe/unet/model.safetensors", "home/other/model.safetensors":
        save(path, W)
    index = {
        "unet": ["diffusers", "UNet"],
        "tokenizer": ["transformers", "T"],
        "_class_name": ["own", "Pipe"],
    }
    needed = {"pipe/unet/config.json", "pipe/tokenizer/words.txt", "pipe/own.py"}
    write("home", *needed, "README.md", "pipe/notes.txt", **{"pipe/model_index.json": index})
    convert("pack", "home")
    assert companions() == needed | {"pipe/model_index.json"}


@WAYS
def test_what_the_model_names_goes_along(way):
    save("m/model.safetensors", W)
    texts = {
        "config.json": {"text": {"auto_map": {"AutoModel": "org/name--modeling.Model"}}, "eps": float("nan")},
        "tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["words.Tokenizer", None]}},
        "modules.json": [{"path": "", "type": "own.Transformer"}, {"path": "2_Dense", "type": "x.Dense"}],
        "modeling.py": "import os\nfrom .layers import A\nfrom . import (\n one,\n two)\nopen('keys.json')",
        "layers.py": "if 1:\n    from .ops.fast import B\nfrom .modeling import C",
        "words.py": "VOCAB_FILES_NAMES = {\n  'vocab_file': 'words.dat'}",
    }
    named = "one.py two.py own.py ops/fast.py words.dat 2_Dense/config.json 2_Dense/pytorch_model.bin".split()
    write("m", *named, "train.py", "keys.json", "ops/notes.txt", "os.py", "2_Dense/.env", **texts)
    convert(way, "m/model.safetensors")
    assert companions() == {*named, *texts}


@pytest.mark.parametrize("source", ["m", "m/model.safetensors"])
def test_what_processors_load_goes_along(source):
    save("m/model.safetensors", W)
    voices = {"speaker_embeddings_path.json": {"repo_or_path": "m", "v2/a": {"fine": "voices/v2/a.npy"}}}
    needed = """config.json voices/v2/a.npy alphabet.json language_model/5gram.bin language_model/unigrams.txt
        qformer_tokenizer/vocab.txt""".split()
    write("m", *needed, "voices/other.npy", "language_model/corpus.gz", **voices)
    convert("pack", source)
    assert companions() == {*needed, *voices}
    sh("rm -r out; chmod 700 m/qformer_tokenizer")
    assert "left out qformer_tokenizer/" in convert("pack", source, code=3).stderr


def test_the_adapters_of_a_speech_model_go_along():
    for name in "model", "adapter.eng":
        save(f"m/{name}.safetensors", W)
    write("m", "config.json", "adapter.eng.bin", "adapter.fra.bin", "pytorch_model.bin")
    convert("pack", "m")
    assert companions() == {"config.json", "adapter.eng.safetensors", "adapter.fra.bin"}


def test_weights_in_another_format_go_along_only_as_a_part_of_the_model():
    save("m/model.safetensors", W)
    write(
        "m",
        "pytorch_model.bin",
        "2_Dense/pytorch_model.bin",
        **{"modules.json": [{"path": ""}, {"path": "2_Dense"}]},
    )
    convert("pack", "m")
    assert companions() == {"modules.json", "2_Dense/pytorch_model.bin"}


@pytest.mark.parametrize("source", ["", "snapshots/1", "snapshots/1/model.safetensors"])
def test_the_blobs_of_a_cache_are_inside(source):
    save("models--a--b/blobs/0", W)
    write("models--a--b", "blobs/1", "refs/main")
    sh("""mkdir -p models--a--b/snapshots/1; cd models--a--b/snapshots/1
        ln -s ../../blobs/0 model.safetensors; ln -s ../../blobs/1 config.json""")
    convert("pack", f"models--a--b/{source}")
    assert companions() == {"config.json"}


def test_links_within_the_model_and_to_a_component_are_followed():
    save("m/unet/model.safetensors", W)
    save("vae/model.safetensors", W)
    write(".", "m/model_index.json", "m/unet/config.json", "vae/config.json")
    sh("ln -s ../vae m/vae; ln -s unet/config.json m/copy.json; ln -s . m/loop")
    convert("pack", "m")
    assert companions() == {"model_index.json", "unet/config.json", "vae/config.json", "copy.json"}


@WAYS
@pytest.mark.parametrize(
    "bar", ["chmod 600 m/tokenizer.json", "mv m/tokenizer.json .; ln -s ../tokenizer.json m"]
)
def test_a_model_without_a_file_that_it_needs_is_no_success(way, bar):
    save("m/model.safetensors", W)
    write("m", "config.json", "tokenizer.json")
    sh(bar)
    assert "--companion 'tokenizer.json'" in convert(way, "m", code=3).stderr
    assert companions() == {"config.json"}
    sh("rm -r out")
    convert(way, "m", "--companion", "tokenizer.json")
    assert companions() == {"config.json", "tokenizer.json"}


def test_such_a_file_can_be_written_into_the_mount():
    save("m/model.safetensors", W)
    write("m", "spiece.model")
    os.chmod("m/spiece.model", 0o600)
    mount = Mount("m", "-O", "out/")
    assert "left out spiece.model" in mount.stderr
    sh("cp m/spiece.model mnt/")
    mount.unmount()
    assert companions() == {"spiece.model"}


@WAYS
@pytest.mark.parametrize(
    ("glob", "added"),
    [
        ("*.png", {"photo.png"}),
        ("./.env", {".env"}),
        ("*env", None),
        ("only_mine.txt", {"only_mine.txt"}),
        ("data/", {"data/README.md", "data/table.json"}),
        ("data/*.json", {"data/table.json"}),
        ("sub", {"sub/data.bin"}),
        ("wandb/*/files/*.yaml", {"wandb/run-1/files/config.yaml"}),
        ("*.yml", None),
    ],
)
def test_a_glob_adds_what_it_matches(cluttered, way, glob, added):
    if added:
        convert(way, "m", "--companion", glob)
        assert companions() == {*LISTED, *OF_A_FOLDER, *added}
        return
    for command in ["pack", "m", "-O", "out/"], ["m", "mnt", *["-O", "out/"] * (way == "mount")]:
        assert "no file matches" in tm(*command, "--companion", glob, code=1).stderr
    assert sorted(os.listdir()) == ["elsewhere", "m"]


def test_no_companion_may_pass_for_the_weights():
    for name in "model", "tuned":
        save(f"m/{name}.safetensors", W)
    done = tm("pack", "m/tuned.safetensors", "-O", "out/", "--companion", "*.safetensors", code=1)
    assert "take it for the weights" in done.stderr
    assert (
        "needs a model folder"
        in tm("pack", "m/tuned.safetensors", "-O", "out", "--companion=x", code=2).stderr
    )


def test_in_place_the_rest_stays_where_it_is(cluttered):
    before = read_folder("m")
    mount = Mount("m", "-O", "m/", "--companion=photo.png")
    assert set(read_folder("mnt/.model")) == {*LISTED, *OF_A_FOLDER, "photo.png", "model.safetensors"}
    sh("mv mnt/w.npy mnt/v.npy; echo new > mnt/photo.png; tensormount commit mnt")
    mount.kill()
    Mount("m", "-O", "m/").unmount()
    assert list(load("m")) == ["v"]
    assert read_folder("m") | {"model.safetensors": 0} == before | {
        "photo.png": b"new\n",
        "model.safetensors": 0,
    }


def test_in_place_it_is_not_replaced_unseen(cluttered):
    mount = Mount("m", "-O", "m/")
    sh("echo more >> mnt/.model/train.log")
    assert "it is no companion" in mount.unmount(code=1).stderr
    assert Path("m/train.log").read_text() == "{}"


@WAYS
def test_the_summary_does_not_call_an_old_output_clean(cluttered, way):
    write("out", ".env", "wandb/log")
    command = ["m", "-O", "out/", "--force"]
    done = tm("pack", *command) if way == "pack" else Mount(*command).unmount()
    assert "the output already had these, and keeps them: .env, wandb/\n" in done.stdout
