"""Tokens, secrets, proxies and certificates."""

import os
import stat
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from harness import Mount, read_folder, run, sh, tm
from hubs import REPO, SIGNATURE, Hub, fail
from judges import all_stored, f32, load, reference

SOURCE = f"hf://{REPO}"
TENSORS = {"a": f32(200_000), "b": f32(3)}
FILES = {"model.safetensors": reference(TENSORS), "config.json": b"{}"}
TOKENS = {"hf_g00d": True, "hf_wa1ting": False}


def having(**variables):
    return {"env": os.environ | variables}


@pytest.mark.parametrize(
    ("access", "token", "words"),
    [
        ("private", "", "or it is private; check the name, and log in with 'hf auth login'"),
        ("private", "hf_wa1ting", "that the token may read it"),
        ("gated", "", "gated; accept its terms on its page, and log in"),
        ("gated", "hf_wa1ting", "wait until your account is let in"),
        ("public", "hf_wr0ng", "the Hub rejects the token"),
    ],
)
def test_a_refusal_says_what_to_do(hub, access, token, words):
    hub.commit(FILES)
    hub.access, hub.tokens = access, TOKENS
    for option in "--json", "--salvage":
        said = tm("ls", option, SOURCE, code=1, **having(HF_TOKEN=token)).stderr
        assert words in said and "hf_" not in said and said.count("\n") == 1
    assert len(hub.log) <= 6


def test_a_token_is_found_as_huggingface_hub_finds_it_and_goes_only_to_the_hub(hub):
    hub.commit(FILES)
    hub.access, hub.tokens = "private", TOKENS
    Path("elsewhere").write_text("hf_g00d\r\n")
    tm("pack", SOURCE, "-O", "out/", **having(HUGGING_FACE_HUB_TOKEN=" hf_g00d\n"))
    assert load("out") == all_stored(TENSORS)
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("out").iterdir()} == {0o600}
    tm("ls", SOURCE, **having(HF_TOKEN_PATH="$HERE/elsewhere", HERE=os.getcwd()))
    stored = Path(os.environ["HF_HOME"], "token")
    stored.parent.mkdir()
    stored.write_text("hf_g00d")
    tm("ls", SOURCE)
    tm("ls", SOURCE, code=1, **having(HF_HUB_DISABLE_IMPLICIT_TOKEN="1"))
    tm("ls", SOURCE, code=1, **having(HF_TOKEN="hf_wa1ting"))
    tm("ls", hub.publish("m", FILES["model.safetensors"]))

    # A login renews the file under a mount.
    mount = Mount(SOURCE)
    hub.tokens, hub.epoch = {"hf_n3w": True}, 1
    stored.write_text("hf_n3w")
    assert np.array_equal(np.load(mount / "a.npy"), TENSORS["a"])
    assert not any("authorization" in exchange.asked for exchange in hub.log if exchange.at_cdn)


def test_a_listing_cannot_lead_the_token_elsewhere(hub):
    hub.commit(FILES)
    hub.tokens = TOKENS
    listing = {"where": lambda exchange: "/tree/" in exchange.path, "times": 1}
    hub.meddle(lambda exchange: exchange.headers.update(Link=f'<{hub.cdn.url}/x>; rel="next"'), **listing)
    assert "another host" in tm("ls", SOURCE, code=1, **having(HF_TOKEN="hf_g00d")).stderr
    hub.meddle(fail(302, Location=f"{hub.cdn.url}/x"), **listing)
    tm("ls", SOURCE, code=1, **having(HF_TOKEN="hf_g00d"))
    assert [exchange.asked.get("authorization") for exchange in hub.log if exchange.at_cdn] == [None]


@pytest.mark.parametrize("plain", [False, True])
def test_no_secret_is_shown_or_stored(hub, plain, monkeypatch):
    hub.commit(FILES)
    hub.tokens = TOKENS
    monkeypatch.setenv("HF_TOKEN", "hf_g00d")
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "0")
    url = hub.publish("m", FILES["model.safetensors"]).replace("//", "//us3r:passw0rd@") + "?key=s3cret"
    source = url if plain else SOURCE
    mount = Mount(source, "-O", "out/")
    np.save(mount / "c.npy", f32(2))
    said = [mount.stderr, tm("check", source).stdout, tm("cat", source, "x", code=1).stderr]
    hub.meddle(lambda exchange: exchange.refuse(403, message=f"{exchange.query} hf_g00d"))
    with pytest.raises(OSError, match="Input/output"):
        (mount / "a.npy").read_bytes()
    failed = [mount.commit(code=1).stderr, str(mount.status()), tm("ls", source, code=1).stderr]
    assert all("403" in text for text in failed)
    hub.troubles.clear()
    said += [mount.commit("--json").stdout, sh("getfattr -dm- mnt mnt/*; cat /proc/mounts").stdout]
    said += [str(read_folder(".out.tensormount")), str(read_folder("out"))]
    for secret in "hf_g00d", SIGNATURE, "us3r", "passw0rd", "s3cret":
        assert secret not in "".join(said + failed)
    assert load("out") == all_stored(TENSORS | {"c": f32(2)})


def test_a_url_in_the_wrong_place_or_with_a_raw_password_is_not_shown(hub):
    url = hub.publish("m", FILES["model.safetensors"])
    for command in ["status"], ["unmount"], ["commit"], [url], ["extract", url]:
        said = tm(*command, f"{url}?s3cret", code=2).stderr
        assert "only a source can be a URL" in said and "s3cret" not in said
    said = tm("ls", url.replace("//", "//user:s3cret/x@"), code=1).stderr
    assert "no valid URL" in said and "s3cret" not in said and not os.listdir()


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_a_proxy_is_used_unless_the_host_is_exempt(hub, variable):
    hub.commit(FILES)
    with closing(Hub()) as proxy:
        proxy.refs, proxy.files, proxy.listings = hub.refs, hub.files, hub.listings
        tm("check", SOURCE, **having(**{variable: proxy.url}))
        assert proxy.sent() > len(FILES["model.safetensors"]) and not hub.log
        proxy.log.clear()
        tm("check", SOURCE, **having(**{variable: proxy.url}, NO_PROXY="127.0.0.1"))
        assert not proxy.log


@pytest.mark.usefixtures("hub")
def test_certificates_are_checked_and_https_never_falls_to_http(monkeypatch):
    words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out ca"
    run("openssl", *words.split(), "-addext", "subjectAltName=IP:127.0.0.1")
    sh("cat key ca > both")
    with closing(Hub("both", "both")) as secure, closing(Hub("both")) as lax:
        secure.commit(FILES)
        monkeypatch.setenv("HF_ENDPOINT", secure.url + "/")
        assert "SSL_CERT_FILE names" in tm("ls", SOURCE, code=1).stderr and not secure.log
        for variable in "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE":
            tm("ls", SOURCE, **having(**{variable: "ca"}))
        monkeypatch.setenv("SSL_CERT_FILE", "ca")
        assert np.array_equal(np.load(Mount(SOURCE) / "a.npy"), TENSORS["a"])
        lax.commit(FILES)
        assert "from HTTPS to plain HTTP" in tm("ls", SOURCE, code=1, **having(HF_ENDPOINT=lax.url)).stderr
        assert not any(exchange.at_cdn for exchange in lax.log)


def test_a_local_source_makes_no_request_and_loads_no_libcurl(hub):
    hub.commit(FILES)
    Path(REPO).mkdir(parents=True)
    Path(REPO, "model.safetensors").write_bytes(FILES["model.safetensors"])
    mount = Mount(REPO)
    tm("ls", "ns/other", code=1)
    assert "libcurl" not in Path(f"/proc/{mount.pid}/maps").read_text() and not hub.log


@pytest.mark.parametrize(("name", "value"), [("HF_ENDPOINT", "ftp://x"), ("HF_HUB_ETAG_TIMEOUT", "soon")])
def test_a_wrong_setting_is_named(hub, name, value):
    assert name in tm("ls", SOURCE, code=1, **having(**{name: value})).stderr and not hub.log
