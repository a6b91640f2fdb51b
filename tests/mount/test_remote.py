"""Remote sources, from servers that behave."""

import io
import json
import mmap
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import forge
import huggingface_hub
import numpy as np
import pytest
from harness import MIB, Mount, read_folder, run, tm, wait_until
from hubs import REPO, fail
from judges import BF16, all_stored, f32, load, npy, reference, save_sharded, values

SOURCE = f"hf://{REPO}"
ARRAYS = {"b": f32(150_000), "a": f32(7), "c": f32(40_000, start=9)}
COMPANIONS = {"config.json": b'{"dtype": "float32"}', "tokenizer.json": b"{}", "README.md": b"card"}


def npz(arrays, write):
    write(out := io.BytesIO(), **arrays)
    return out.getvalue()


FILES = {
    "model.safetensors": lambda: reference(ARRAYS, {"k": "v"}),
    "pytorch_model.bin": lambda: forge.state_dict(ARRAYS),
    "model.pt": lambda: forge.torch_legacy(
        {name: forge.tensor(name, len(array)) for name, array in ARRAYS.items()},
        {name: array.tobytes() for name, array in ARRAYS.items()},
    ),
    "model.gguf": lambda: forge.gguf_of(ARRAYS),
    "model.npz": lambda: npz(ARRAYS | {"f": f32(30, 50).T}, np.savez),
    "weights.npz": lambda: npz(ARRAYS, np.savez_compressed),
}


def write_folder(folder, files):
    for name, data in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(data)


def sharded():
    save_sharded("m", [{name: array} for name, array in ARRAYS.items()], {"k": "v"})
    write_folder("m", COMPANIONS | {"train.log": b"secret", "onnx/model.onnx": b"other"})
    return read_folder("m")


def download(*options):
    script = f"import huggingface_hub as h; print(h.snapshot_download({REPO!r}, {', '.join(options)}))"
    return run(sys.executable, "-c", script).stdout.strip()


def names_in(source, **options):
    return [each["name"] for each in json.loads(tm("ls", "--json", source, **options).stdout)["tensors"]]


def test_huggingface_hub_takes_the_mock_for_the_hub_and_its_cache_is_used(hub, monkeypatch):
    hub.page, hub.access, hub.tokens = 2, "gated", {"hf_good": True}
    monkeypatch.setenv("HF_TOKEN", "hf_good")
    hub.commit(files := sharded())
    snapshot = download()
    assert read_folder(snapshot) == files and any(exchange.at_cdn for exchange in hub.log)
    tm("pack", "m", "-O", "local/")

    hub.log.clear()
    tm("pack", SOURCE, "-O", "cached/")
    assert not any("resolve" in exchange.path for exchange in hub.log)

    hub.log.clear()
    tm("pack", SOURCE, "-O", "offline/", env=os.environ | {"HF_HUB_OFFLINE": "Yes"})
    refusal = tm("ls", f"{SOURCE}@other", env=os.environ | {"HF_HUB_OFFLINE": "1"}, code=1).stderr
    assert "HF_HUB_OFFLINE is set" in refusal and not hub.log

    # A blob that is cut short is no copy.
    shard = next(Path(snapshot).glob("model-00001*")).resolve()
    os.truncate(shard, 100)
    tm("pack", SOURCE, "-O", "mixed/")
    assert {Path(exchange.path).name[:11] for exchange in hub.log if exchange.at_cdn} == {"model-00001"}
    shard.write_bytes(next(Path("m").glob("model-00001*")).read_bytes())

    hub.close()
    assert "only what the cache has" in tm("pack", SOURCE, "-O", "unreached/").stderr
    for output in "cached", "offline", "mixed", "unreached":
        assert read_folder(output) == read_folder("local")


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_what_its_download_gives(hub, name):
    files = COMPANIONS | {name: FILES[name]()}
    hub.commit(files)
    write_folder("m", files)
    tm("pack", "m", "-O", "local/", "--cast=bf16", "--exclude=a")
    tm("pack", SOURCE, "-O", "remote/", "--cast=bf16", "--exclude=a")
    assert read_folder("remote") == read_folder("local") and "config.json" in os.listdir("remote")
    tm("pack", hub.publish(name, files[name]), "-O", "plain")
    assert load("plain").items() >= all_stored(ARRAYS).items()
    mount = Mount(f"{SOURCE}/{name}")
    assert (mount / "b.npy").read_bytes() == npy(ARRAYS["b"])


def test_every_command_reads_it(hub):
    hub.commit(sharded())
    assert tm("ls", "--stats", SOURCE).stdout == tm("ls", "--stats", "m").stdout
    assert tm("cat", SOURCE, "b", text=False, errors=None).stdout == npy(ARRAYS["b"])
    tm("extract", SOURCE, "x")
    assert Path("x/c.npy").read_bytes() == npy(ARRAYS["c"])
    assert tm("check", SOURCE).stdout == f"{SOURCE}: 3 tensors, no problems\n"
    tm("diff", SOURCE, "m")
    np.save("a.npy", f32(7, start=1))
    tm("pack", "--replace", SOURCE, "a.npy", "-O", "out/")
    assert load("out") == all_stored(ARRAYS | {"a": f32(7, start=1)})
    assert sorted(name for name in os.listdir("out") if "safetensors" not in name) == sorted(COMPANIONS)
    assert hub.sent("train.log") == hub.sent("model.onnx") == 0
    assert "a path on this machine" in tm("pack", "m", "-O", SOURCE, code=2).stderr


def quantized():
    """Its files, and the values that they stand for."""
    codes = np.linspace(-4, 4, 256 * 128).reshape(256, 128).astype("float8_e4m3fn")
    scales = np.float32([[2], [0.5]])
    config = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    weights = reference({"l.weight": codes, "l.weight_scale_inv": scales})
    files = {"config.json": json.dumps(config).encode(), "model.safetensors": weights}
    return files, all_stored({"l.weight": codes.astype("f4") * scales.repeat(128, 0)})


def test_a_quantized_model_is_dequantized_on_its_way_down(hub):
    files, plain = quantized()
    hub.commit(files)
    tm("pack", SOURCE, "--dequantize", "--cast=f32", "-O", "out/")
    assert load("out") == plain and "quantization_config" not in Path("out/config.json").read_text()


def test_settings_that_a_server_refuses_are_not_taken_to_be_absent(hub):
    files, plain = quantized()
    url = [hub.publish(name, data) for name, data in files.items()][-1]
    tm("pack", url, "--dequantize", "--cast=f32", "-O", "out")
    assert load("out") == plain and hub.sent("config.json")
    hub.meddle(fail(403), where=lambda exchange: exchange.path.endswith("/config.json"))
    assert "refuses access (403)" in tm("ls", url, "--dequantize", code=1).stderr


@pytest.mark.parametrize("listed", [True, False])
def test_a_part_of_a_model_in_the_cache_does_not_pass_for_all(hub, listed, monkeypatch):
    hub.commit(quantized()[0])
    snapshot = Path(download("allow_patterns='*.safetensors'"))
    if not listed:
        shutil.rmtree(snapshot / "../../trees")
    (snapshot / "model.safetensors").chmod(0o600)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    words = "config.json: the cache does not have it" if listed else f"to take it as it is, name {snapshot}"
    for command in ["ls", "--dequantize"], ["pack", "-O", "out/"]:
        assert words in tm(*command, SOURCE, code=1).stderr.splitlines()[-1]
    assert (words in tm("extract", SOURCE, "x").stderr) != listed
    assert Path("x/l.weight.npy").stat().st_mode & 0o777 == 0o600


def test_companions_come_side_by_side(hub):
    hub.commit(
        files := COMPANIONS
        | {f"{n}.txt": b"x" for n in range(20)}
        | {"model.safetensors": FILES["model.safetensors"]()}
    )
    hub.latency = 0.02
    tm("pack", SOURCE, "-O", "out/")
    assert read_folder("out") == files and hub.most_at_once > 4


def test_a_pipeline_its_subfolders_and_its_pages(hub):
    hub.page = 2
    files = {"model_index.json": b'{"unet": ["diffusers", "U"], "vae": ["diffusers", "V"]}'}
    for part, name in ("unet", "a"), ("vae", "b"):
        files[f"{part}/config.json"] = b"{}"
        files[f"{part}/diffusion_pytorch_model.safetensors"] = reference({name: ARRAYS[name]})
    hub.commit(files)
    tm("pack", SOURCE, "-O", "out/")
    assert read_folder("out") == files
    assert names_in(f"{SOURCE}/vae/") == ["b"]
    tm("pack", f"{SOURCE}/unet", "-O", "unet/")
    assert read_folder("unet") == read_folder("out/unet")


def test_addresses(hub):
    odd = "a b/#?%40@ü.safetensors"
    shas = {
        revision: hub.commit(
            {"model.safetensors": (data := reference({revision: f32(1)})), odd: data}, revision
        )
        for revision in ("main", "v1", "refs/pr/3", "a/b")
    }
    hub.commit({"model.safetensors": reference({"data": f32(1)})}, repo=f"datasets/{REPO}")
    for address, name in {
        f"hf://models/{REPO}/model.safetensors": "main",
        f"{SOURCE}/{odd}": "main",
        f"{SOURCE}@v1/{odd}": "v1",
        f"{SOURCE}@{shas['v1']}/a b": "v1",
        f"{SOURCE}@refs/pr/3/model.safetensors": "refs/pr/3",
        f"{SOURCE}@a%2Fb/model.safetensors": "a/b",
        f"hf://datasets/{REPO}": "data",
        f"{hub.url}/{REPO}/blob/v1/model.safetensors?download=true": "v1",
        f"{hub.url}/{REPO}/tree/v1/a%20b": "v1",
        f"{hub.url}/datasets/{REPO}": "data",
    }.items():
        assert names_in(address) == [name], address
    for address, words in {
        "hf://gpt2": "hf://NS/NAME",
        "hf://dataset/a/b": "models, datasets and spaces",
        "hf://a/b--c": "no '--'",
        f"{SOURCE}/a/../model.safetensors": "'..'",
        f"{SOURCE}@v2": "no such revision",
        f"{SOURCE}/missing.safetensors": "no such file or folder",
        f"{SOURCE}/missing/x": "no such file or folder",
        "hf://ns/other": "no such repository, or it is private",
        f"{hub.cdn.url}/": "a folder cannot be listed",
        f"{hub.cdn.url}/missing": "no such file (404)",
    }.items():
        assert words in tm("ls", address, code=1).stderr, address


def test_a_plain_url_of_an_index_finds_its_shards_with_its_query(hub):
    urls = {name: hub.publish(f"dir/{name}", data) for name, data in sharded().items()}
    tm("pack", urls["model.safetensors.index.json"] + "?key=1", "-O", "out/")
    assert load("out") == all_stored(ARRAYS)
    assert all(exchange.query == {"key": "1"} for exchange in hub.log)


def test_an_index_cannot_name_a_local_file_or_leave_the_model(hub):
    Path("local.safetensors").write_bytes(reference({"a": f32(1)}))
    hub.publish("local.safetensors", reference({"a": f32(1)}))
    for shard in os.path.abspath("local.safetensors"), "../local.safetensors", "../../../local.safetensors":
        index = json.dumps({"weight_map": {"a": shard}}).encode()
        hub.commit({"model.safetensors.index.json": index})
        for source in SOURCE, hub.publish("dir/model.safetensors.index.json", index):
            tm("ls", source, code=1)
    assert not any(exchange.path == "/local.safetensors" for exchange in hub.log)


def test_listing_fetches_headers_side_by_side(hub):
    shards = [
        {f"{'layer.' * 300}{n}.{i}": f32(4000) for i in range(100 if n % 10 == 0 else 20)} for n in range(30)
    ]
    save_sharded("m", shards)
    hub.commit(files := read_folder("m"))
    hub.latency = 0.02
    assert len(names_in(SOURCE)) == sum(map(len, shards)) and hub.most_at_once > 4
    for name in (name for name in files if name.endswith(".safetensors")):
        assert sum(exchange.path.endswith(name) for exchange in hub.log) <= 3
        assert hub.sent(name) <= int.from_bytes(files[name][:8], "little") + MIB // 4


@pytest.mark.parametrize("write", [forge.torch_zip, forge.torch_legacy])
def test_listing_looks_at_the_storages_of_a_pickle_side_by_side(hub, write):
    names = [f"w{n}" for n in range(40)]
    storages = dict.fromkeys(names, f32(100_000).tobytes())
    url = hub.publish("m", write({name: forge.tensor(name, 100_000) for name in names}, storages))
    hub.latency = 0.02
    assert names_in(url) == names and hub.most_at_once > 4 and hub.sent() < MIB / 2


def large(count=6):
    rng = np.random.default_rng(0)
    return {f"w{n}": rng.random(MIB + n, np.float32) for n in range(count)} | {"w2.bias": f32(500)}


def test_a_mount_fetches_what_is_read_and_each_byte_about_once(hub):
    tensors = large()
    weights = reference(tensors)
    hub.commit(COMPANIONS | {"model.safetensors": weights})
    mount = Mount(SOURCE)
    assert np.array_equal(np.load(mount / "w2.bias.npy"), f32(500))
    assert hub.sent() < MIB / 2
    assert np.array_equal(np.load(mount / "w3.npy"), tensors["w3"])
    assert hub.sent() < tensors["w3"].nbytes + MIB
    assert (mount / ".model/tokenizer.json").stat().st_size == 2 and hub.sent("tokenizer.json") == 0
    assert (mount / ".model/README.md").read_bytes() == b"card"

    with open(mount / ".model/model.safetensors") as file:
        mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    whole, parts = np.frombuffer(mapping, np.uint8), range(0, len(weights), 3 * MIB)
    with ThreadPoolExecutor(len(parts)) as pool:
        assert b"".join(pool.map(lambda at: whole[at : at + 3 * MIB].copy().data, parts)) == weights
    assert hub.sent() < 1.05 * len(weights)


@pytest.mark.parametrize("options", [[], ["--rename=^w1=z"]])
def test_a_loader_that_touches_every_tensor_does_not_wait_for_each(hub, options):
    hub.commit({"model.safetensors": reference({f"w{n:02}": f32(MIB // 4) for n in range(40)})})
    mount = Mount(SOURCE, *options)
    order = np.random.default_rng(0).permutation(39) + 1
    with open(mount / ".model/model.safetensors", "rb", 0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        start = 8 + int.from_bytes(file.read(8), "little")
        for number in order[:10]:
            os.pread(file.fileno(), 1 << 17, start + number * MIB - (1 << 16))
    wait_until(lambda: len({(each.range[1] + MIB // 2) // MIB for each in hub.log if each.range}) == 40)
    assert hub.sent() < 12 * MIB


def test_a_pack_fetches_each_byte_once_and_only_what_it_keeps(hub):
    tensors = large()
    hub.commit({"model.safetensors": (weights := reference(tensors))})
    tm("pack", SOURCE, "--cast=bf16", "--max-shard-size=5MB", "-O", "out/")
    assert load("out") == all_stored({name: array.astype(BF16) for name, array in tensors.items()})
    assert hub.sent("model.safetensors") == len(weights)
    hub.log.clear()
    tm("pack", SOURCE, "--include=w[14]", "-O", "part")
    assert hub.sent() < 8.5 * MIB


@pytest.mark.heavy
def test_memory_does_not_grow_with_the_model(hub):
    block = np.random.default_rng(0).random(4 * MIB, np.float32)
    hub.commit({"model.safetensors": reference({f"w{n}": block for n in range(24)})})
    mount = Mount(SOURCE)
    run("cp", mount / ".model/model.safetensors", "/dev/null")
    assert hub.sent() > 384 * MIB and mount.memory("VmHWM") < 256 * MIB


@pytest.mark.hub
def test_real_tensors_of_gpt2_equal_a_download():
    try:
        tensors = load(huggingface_hub.hf_hub_download("openai-community/gpt2", "model.safetensors"))
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"the hub is out of reach: {error}")
    mount = Mount("hf://openai-community/gpt2", env=os.environ | {"HF_HUB_CACHE": os.path.abspath("empty")})
    assert set(mount.names()) == {f"{name}.npy" for name in tensors} | {"__metadata__.json"}
    for name in "ln_f.bias", "h.5.mlp.c_fc.weight", "wpe.weight":
        assert np.array_equal(np.load(mount / f"{name}.npy"), values(tensors[name]))
    assert json.loads((mount / ".model/config.json").read_text())["model_type"] == "gpt2"
    assert not os.path.exists("empty")
