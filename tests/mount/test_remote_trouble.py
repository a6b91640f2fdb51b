"""Servers that misbehave give right values or a clear error, and a resume keeps its commit."""

import gzip
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from harness import BINARY, MIB, Mount, sh, tm, wait_until
from hubs import REPO, fail, stall
from judges import all_stored, entry, f32, framed, load, npy, reference, save_sharded

SOURCE = f"hf://{REPO}"
TENSORS = {"a": f32(MIB // 2), "b": f32(MIB // 4, start=5), "z": f32(100)}
WEIGHTS = reference(TENSORS)


@pytest.fixture(autouse=True)
def impatient(hub, monkeypatch):
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "1")


def past_the_head(exchange):
    return exchange.range and exchange.range[0] > 0


def setting(**fields):
    return lambda exchange: vars(exchange).update(fields)


def with_headers(**headers):
    return lambda exchange: exchange.headers.update({k.replace("_", "-"): v for k, v in headers.items()})


def moved(start, end):
    return lambda exchange: exchange.give(WEIGHTS, (exchange.range[0] + start, exchange.range[1] + end))


def compressed(exchange):
    exchange.body, exchange.headers["Content-Encoding"] = gzip.compress(exchange.body, 1), "gzip"


def ends_unannounced(exchange):
    exchange.cut, exchange.headers["Content-Length"] = 5, None


def overlong(exchange):
    exchange.body = bytes(exchange.body) + b"more"


PASSING = {
    "500": (fail(500), "answers 500; gave up after 2 tries"),
    "429": (fail(429, Retry_After="0"), "answers 429"),
    "expired": (fail(403), "refuses access (403)"),
    "cut": (setting(cut=5), "gave up"),
    "cut with no length": (ends_unannounced, "ends too soon"),
    "shifted": (moved(-4, -4), "another range"),
    "no range named": (with_headers(Content_Range=None), "another range"),
    "absurd range": (with_headers(Content_Range=f"bytes 0-{1 << 70}/{1 << 71}"), "another range"),
    "short": (lambda each: each.give(WEIGHTS, (each.range[0], each.range[0] + 1)), "less than was asked"),
}
LASTING = {
    "long wait": (fail(429, RateLimit='"resolvers";r=0;t=9999'), "asks to wait 10000 s"),
    "compressed": (compressed, "compress"),
    "overlong": (overlong, "more than the range"),
    "grown": (lambda exchange: exchange.give(WEIGHTS + b"x", exchange.range), "has changed on the server"),
    "other whole": (
        lambda exchange: exchange.give(b"<html>Sign in</html>", None),
        "has changed on the server",
    ),
    "circle": (fail(302, Location=""), "redirected over 20 times"),
    "to a file": (fail(302, Location="file:///etc/passwd"), "no HTTP URL"),
    "headers": (with_headers(**{f"h{n}": "x" for n in range(300)}), "over 200 headers"),
}


@pytest.mark.parametrize("name", PASSING | LASTING)
def test_trouble_gives_eio_with_its_cause_and_a_later_read_succeeds(hub, name):
    trouble, words = (PASSING | LASTING)[name]
    hub.commit({"model.safetensors": WEIGHTS})
    mount = Mount(SOURCE)
    hub.meddle(trouble)
    with open(mount / "z.npy", "rb", 0) as file, pytest.raises(OSError, match="Input/output"):
        file.read()
    assert words in mount.status()["messages"][-1]
    hub.troubles.clear()
    hub.meddle(trouble, times=name in PASSING)
    assert (mount / "z.npy").read_bytes() == npy(TENSORS["z"])


@pytest.mark.threads
@pytest.mark.parametrize("seed", range(2))
def test_random_trouble_never_gives_a_wrong_value(hub, seed, monkeypatch):
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "20")
    rng = random.Random(seed)
    url = hub.publish("m", WEIGHTS)
    hub.commit({"model.safetensors": WEIGHTS})

    def any_trouble(exchange):
        if exchange.status == 206 and rng.random() < 0.3:
            cut = setting(cut=rng.randrange(len(exchange.body)))
            whole = lambda exchange: exchange.give(WEIGHTS, None)  # noqa: E731
            rng.choice([cut, cut, whole, moved(0, -1), moved(1, 1), fail(503)])(exchange)
        hub.epoch += rng.random() < 0.05

    hub.meddle(any_trouble)
    mount = Mount(url if seed else SOURCE, "-O", "out")
    sh("for name in a b z; do cp mnt/$name.npy . & done; wait")
    assert all(Path(f"{name}.npy").read_bytes() == npy(array) for name, array in TENSORS.items())
    mount.unmount()
    assert load("out") == all_stored(TENSORS)


def test_an_expired_signature_is_renewed_and_a_rate_limit_waited_out(hub):
    hub.commit({"model.safetensors": WEIGHTS})
    mount = Mount(SOURCE)
    hub.epoch += 1
    assert (mount / "z.npy").read_bytes() == npy(TENSORS["z"])
    assert [exchange.method for exchange in hub.log].count("HEAD") == 2
    hub.meddle(fail(429, RateLimit='"api";r=0;t=0'), times=1, where=lambda exchange: True)
    began = time.monotonic()
    tm("ls", SOURCE)
    assert time.monotonic() - began >= 1


def test_a_server_that_ignores_ranges_serves_only_small_files(hub):
    large = reference({"a": np.zeros(20 * MIB, np.uint8)})
    hub.meddle(lambda exchange: exchange.give(hub.plain[exchange.path][0], None))
    tm("pack", hub.publish("small", WEIGHTS), "-O", "out")
    assert load("out") == all_stored(TENSORS)
    assert "ignores requests for a range" in tm("ls", hub.publish("large", large), code=1).stderr


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified", "only in HEAD"])
def test_two_versions_of_a_plain_url_are_never_mixed(hub, validator):
    if validator == "Last-Modified":
        hub.meddle(lambda each: each.headers.update({validator: each.headers.pop("ETag")}))
    elif validator != "ETag":
        hub.meddle(with_headers(ETag=None))
    mount = Mount(hub.publish("m", WEIGHTS), "-O", "out")
    assert (mount / "z.npy").read_bytes() == npy(TENSORS["z"])
    url = hub.publish("m", reference(TENSORS | {"b": TENSORS["b"] + 1}))
    with pytest.raises(OSError, match="Input/output"):
        (mount / "b.npy").read_bytes()
    np.save(mount / "c.npy", f32(1))
    assert "has changed on the server" in mount.commit(code=1).stderr and not Path("out").exists()
    mount.kill()
    assert "the source has changed" in tm(url, "mnt", "-O", "out", code=1).stderr
    hub.publish("m", WEIGHTS)
    Mount(url + "?signed=anew", "-O", "out").unmount()
    assert load("out") == all_stored(TENSORS | {"c": f32(1)})


def test_a_plain_url_with_no_validator_is_refused(hub):
    hub.meddle(with_headers(ETag=None), where=lambda exchange: True)
    assert "no ETag and no Last-Modified" in tm("ls", hub.publish("m", WEIGHTS), code=1).stderr


@pytest.mark.parametrize("options", [[], ["--cast=bf16"], ["--rename=^a$=zz"], ["--max-shard-size=2.5MB"]])
def test_a_publish_of_a_whole_file_checks_its_sha256(hub, options):
    sha = hub.commit({"model.safetensors": WEIGHTS})
    hub.files[sha]["model.safetensors"] = WEIGHTS[:MIB] + b"\1" + WEIGHTS[MIB + 1 :]
    assert "SHA-256" in tm("pack", SOURCE, "-O", "out/", *options, code=1).stderr
    assert "SHA-256" in Mount(SOURCE, "-O", "out/", *options).commit(code=1).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"path": "../model.safetensors"}, "no plain path"),
        ({"path": "/etc/passwd"}, "no plain path"),
        ({"path": "a\x1b[2J//b"}, "no plain path"),
        ({"path": "a" * 5000}, "no plain path"),
        ({"path": "config.json"}, "twice"),
        ({"path": "config.json/x"}, "as a file and a folder"),
        ({"size": 1 << 63}, "over the limit"),
        ({"size": -1}, "not the Hub's"),
        ({"size": 1 << 50}, "has changed on the server"),
    ],
)
def test_an_absurd_listing_is_refused(hub, change, words):
    sha = hub.commit({"config.json": b"{}", "model.safetensors": WEIGHTS})
    hub.listings[sha]["model.safetensors"] |= change
    said = tm("pack", SOURCE, "-O", "out/", code=1).stderr
    assert words in said and "\x1b" not in said and os.listdir() == []


def test_endless_listings_and_pages_that_are_not_the_hubs_are_refused(hub):
    hub.commit({"model.safetensors": WEIGHTS})
    for trouble, words in [
        (lambda each: vars(each).update(body=b"[]", headers={"Link": '<?more>; rel="next"'}), "2000 pages"),
        (setting(body=b" " * 33 * MIB), "limit of 32 MiB"),
        (setting(body=b"<html>"), "check HF_ENDPOINT"),
    ]:
        hub.troubles = []
        hub.meddle(trouble, where=lambda exchange: "/tree/" in exchange.path)
        assert words in tm("ls", SOURCE, code=1).stderr


def test_a_file_that_claims_a_petabyte_costs_no_memory(hub):
    head = framed({"a": entry("U8", [1 << 50], 0, 1 << 50)})

    def endless(exchange):
        start, end = exchange.range
        exchange.status, exchange.body = 206, head[start:end].ljust(end - start, b"\0")
        exchange.headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(head) + (1 << 50)}"

    hub.meddle(endless)
    url = hub.publish("m", b"x")
    mount = Mount(url)
    with open(mount / "a.npy", "rb", 0) as file:
        assert os.pread(file.fileno(), 5, 1 << 50) == bytes(5)
    assert "cannot write" in tm("pack", url, "-O", "out", code=1).stderr and hub.sent() < 16 * MIB


def two_shards(hub):
    save_sharded("m", [{"a": TENSORS["a"]}, {"b": TENSORS["b"]}])
    hub.commit({path.name: path.read_bytes() for path in Path("m").iterdir()} | {"config.json": b"{}"})


@pytest.mark.parametrize("name", ["00002.safetensors", "config.json"])
def test_what_is_out_of_reach_is_not_taken_for_missing_or_damaged(hub, name):
    two_shards(hub)
    hub.meddle(fail(503), where=lambda exchange: exchange.path.endswith(name))
    assert "503" in tm("pack", SOURCE, "--salvage", "-O", "out/", code=1).stderr
    checked = tm("check", "--json", SOURCE, code=1)
    assert "503" in checked.stderr and not checked.stdout and not Path("out").exists()


def test_a_composite_model_does_not_lose_its_companions_to_a_failed_read(hub):
    weights = {f"{part}/model.safetensors": reference({"w": f32(1)}) for part in "ab"}
    hub.commit(weights | {"config.json": b'{"model_type": "two"}', "tokenizer.json": b"{}"})
    mount = Mount(SOURCE)
    hub.meddle(fail(400), where=lambda exchange: exchange.path.endswith("config.json"))
    assert "400" in tm("pack", SOURCE, "-O", "out/", code=1).stderr
    with pytest.raises(OSError, match="Input/output"):
        os.listdir(mount / ".model")
    hub.troubles.clear()
    assert sorted(os.listdir(mount / ".model")) == ["a", "b", "config.json", "tokenizer.json"]


def test_tied_weights_that_cannot_be_fetched_do_not_pass_and_status_fetches_none(hub):
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "tie_word_embeddings": True}
    tensors = {"lm_head.weight": f32(500, 500), "model.embed_tokens.weight": f32(500, 500, start=1)}
    hub.commit({"model.safetensors": reference(tensors), "config.json": json.dumps(config).encode()})
    assert not Mount(SOURCE).status()["misfits"] and hub.sent() < MIB / 4
    assert "but they differ" in tm("check", SOURCE, code=1).stdout
    hub.meddle(fail(503), times=2, where=lambda exchange: exchange.range and exchange.range[0] == MIB // 8)
    assert "could not be compared" in tm("check", SOURCE, code=1).stdout


def stalled(hub):
    return sum(exchange.stalls for exchange in hub.log)


def test_a_stall_ends_in_an_error_and_then_in_ctrl_c(hub):
    two_shards(hub)
    hub.meddle(stall, where=past_the_head)
    hasty = os.environ | {"HF_HUB_DOWNLOAD_TIMEOUT": "1", "TENSORMOUNT_RETRIES": "0"}
    assert "stalled for 1 s" in tm("pack", SOURCE, "-O", "out", code=1, env=hasty).stderr
    hub.log.clear()
    patient = os.environ | {"HF_HUB_DOWNLOAD_TIMEOUT": "1000"}
    pack = subprocess.Popen([BINARY, "pack", SOURCE, "-O", "out"], env=patient)
    wait_until(lambda: stalled(hub))
    pack.send_signal(signal.SIGINT)
    assert pack.wait(30) == -signal.SIGINT and os.listdir() == ["m"]


@pytest.mark.threads
def test_stalled_readers_block_no_other_file_and_can_be_ended(hub):
    tensors = {f"t{n}": f32(MIB // (4 if n % 2 else 32)) for n in range(40)}
    save_sharded("m", [{"_": f32(MIB // 16)} | tensors, {"b": TENSORS["b"]}])
    hub.commit({path.name: path.read_bytes() for path in Path("m").iterdir()})
    mount = Mount(SOURCE, env=os.environ | {"HF_HUB_DOWNLOAD_TIMEOUT": "1000"})
    hub.meddle(stall, where=lambda exchange: exchange.range and "00001-of" in exchange.path)
    readers = [
        subprocess.Popen(["cat", mount / f"{name}.npy"], stdout=subprocess.DEVNULL) for name in tensors
    ]
    wait_until(lambda: stalled(hub) >= len(tensors))
    assert np.array_equal(np.load(mount / "b.npy", mmap_mode="r"), TENSORS["b"])
    assert mount.status()["tensors"] == 42
    for reader in readers:
        reader.terminate()
    assert [reader.wait(30) for reader in readers] == [-signal.SIGTERM] * len(readers)
    mount.unmount(timeout=30)


def test_stalled_looks_into_the_live_model_can_be_ended(hub):
    hub.commit({"model.safetensors": WEIGHTS, "config.json": b"{}", "tokenizer_config.json": b"{}"})
    mount = Mount(SOURCE, env=os.environ | {"HF_HUB_DOWNLOAD_TIMEOUT": "1000"})
    hub.meddle(stall)
    first = subprocess.Popen(["ls", mount / ".model"])
    wait_until(lambda: stalled(hub))
    second = subprocess.Popen(["ls", mount / ".model"])
    time.sleep(0.2)
    for reader in second, first:
        reader.kill()
        assert reader.wait(30) == -signal.SIGKILL
    mount.unmount(timeout=30)


def test_nothing_is_saved_unasked_and_a_stalled_commit_does_not_block_a_discard(hub):
    two_shards(hub)
    mount = Mount(SOURCE, "-O", "out", env=os.environ | {"HF_HUB_DOWNLOAD_TIMEOUT": "1000"})
    local = Mount("m", "-O", "saved", at="other")
    hub.meddle(stall)
    for each in mount, local:
        np.save(each / "c.npy", f32(1))
    wait_until(Path("saved").exists)
    assert not stalled(hub)
    commit = subprocess.Popen([BINARY, "commit", mount.path], stderr=subprocess.DEVNULL)
    wait_until(lambda: stalled(hub))
    assert mount.status()["publishing"]
    mount.unmount("--discard", timeout=30)
    assert commit.wait(30) == 1 and not list(Path().glob("*out*"))


@pytest.mark.parametrize("output", ["out", "out/"])
def test_a_resume_keeps_its_commit_and_waits_for_the_hub(hub, output):
    first = hub.commit({"model.safetensors": WEIGHTS, "config.json": b"{}"})
    mount = Mount(SOURCE, "-O", output)
    np.save(mount / "c.npy", f32(1))
    mount.commit()
    os.rename(mount / "b.npy", mount / "moved.npy")
    mount.kill()
    hub.commit({"model.safetensors": reference({"other": f32(1)}), "config.json": b"[]"})
    hub.meddle(fail(503), where=lambda exchange: True)
    said = tm(SOURCE, "mnt", "-O", output, code=1).stderr
    assert "503" in said and "stay in" in said and "remove" not in said
    hub.troubles.clear()
    assert "the source has changed" in tm(f"{SOURCE}@main", "mnt", "-O", output, code=1).stderr
    for source in SOURCE, f"{SOURCE}@{first}", SOURCE:
        Mount(source, "-O", output).kill()
    Mount(SOURCE, "-O", output).unmount()
    assert load("out") == all_stored({"a": TENSORS["a"], "moved": TENSORS["b"], "z": f32(100), "c": f32(1)})
    assert output == "out" or json.loads(Path("out/config.json").read_text()) == {}
