"""A Hugging Face Hub on loopback, with a second server as its CDN, and ways for both to misbehave."""

import contextlib
import hashlib
import json
import re
import ssl
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

REPO = "ns/name"
SIGNATURE = "s1gned"


@dataclass
class Exchange:
    """A request, and the answer that it is about to get."""

    method: str
    path: str
    query: dict
    asked: dict
    at_cdn: bool
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut: int | None = None  # the connection is dropped after so many bytes of the body
    stalls: bool = False  # and first held, until the hub is released
    sent: int = 0

    @property
    def range(self):
        match = re.fullmatch(r"bytes=(\d+)-(\d*)", self.asked.get("range", ""))
        return match and (int(match[1]), int(match[2] or 1 << 62) + 1)

    def refuse(self, status, code=None, message="refused"):
        self.status, self.body = status, json.dumps({"error": message}).encode()
        self.headers = {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {})

    def give(self, data, span):
        self.status, self.body = 200, data
        self.headers.pop("Content-Range", None)
        if span and span[0] >= len(data):
            self.status, self.body, self.headers["Content-Range"] = 416, b"", f"bytes */{len(data)}"
        elif span:
            self.status, self.body = 206, memoryview(data)[span[0] : span[1]]
            self.headers["Content-Range"] = f"bytes {span[0]}-{span[0] + len(self.body) - 1}/{len(data)}"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        hub, url = self.server.hub, urlsplit(self.path)
        asked = {name.lower(): value for name, value in self.headers.items()}
        exchange = Exchange(self.command, url.path, dict(parse_qsl(url.query)), asked, self.server is hub.cdn)
        hub.log.append(exchange)
        hub.waiting.append(None)
        time.sleep(hub.latency)
        hub.most_at_once = max(hub.most_at_once, len(hub.waiting))
        hub.waiting.pop()
        hub.answer(exchange)
        self.send_response(exchange.status)
        for name, value in ({"Content-Length": len(exchange.body)} | exchange.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        body = memoryview(exchange.body)[: exchange.cut if self.command == "GET" else 0]
        for start in range(0, len(body), 1 << 18):
            exchange.sent += len(piece := body[start : start + (1 << 18)])
            self.wfile.write(piece)
        if exchange.stalls:
            hub.released.wait()
        self.close_connection |= exchange.cut is not None

    do_GET = do_HEAD = serve

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, hub, certificate):
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub, self.url = hub, f"http{'s' * bool(certificate)}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


def listed(path, data):
    """Weights are kept as large files, whatever their size."""
    entry = {"type": "file", "path": path, "size": len(data)}
    if path.endswith((".json", ".txt", ".md", ".py")):
        return entry | {"oid": hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()}
    digest = hashlib.sha256(data).hexdigest()
    return entry | {"oid": digest[:40], "lfs": {"oid": digest, "size": len(data), "pointerSize": 130}}


class Hub:
    def __init__(self, certificate=None, cdn_certificate=None):
        self.front, self.cdn = Server(self, certificate), Server(self, cdn_certificate)
        self.url = self.front.url
        self.refs, self.files, self.listings = {}, {}, {}
        self.plain = {}  # what the CDN has for anyone, by its path
        self.log, self.troubles = [], []
        self.waiting, self.most_at_once = [], 0
        self.released = threading.Event()
        self.latency, self.page, self.epoch = 0, 1000, 0
        self.access, self.tokens = "public", {}  # or private or gated; and whether each token is let in

    def close(self):
        self.released.set()
        for server in self.front, self.cdn:
            server.shutdown()
            server.server_close()

    def environment(self, home):
        """What to set, with None for what to unset."""
        unset = (
            "HF_TOKEN HUGGING_FACE_HUB_TOKEN HF_TOKEN_PATH HF_HUB_CACHE HF_HUB_OFFLINE HF_HUB_ETAG_TIMEOUT"
        )
        unset += " HF_HUB_DOWNLOAD_TIMEOUT http_proxy https_proxy all_proxy no_proxy HTTP_PROXY HTTPS_PROXY"
        unset += " ALL_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE"
        return dict.fromkeys(unset.split()) | {"HF_ENDPOINT": self.url, "HF_HOME": str(home)}

    def commit(self, files, revision="main", repo=REPO):
        sha = hashlib.sha1(str(len(self.files)).encode()).hexdigest()
        self.refs[repo, revision] = self.refs[repo, sha] = sha
        self.files[sha], self.listings[sha] = dict(files), {path: listed(path, files[path]) for path in files}
        return sha

    def publish(self, name, data):
        self.plain[f"/{name}"] = data, f'"{hashlib.sha1(data).hexdigest()}"'
        return f"{self.cdn.url}/{quote(name)}"

    def meddle(self, trouble, times=1 << 30, where=lambda exchange: exchange.range):
        """The trouble changes the next few answers."""
        self.troubles.append((trouble, iter(range(times)), where))

    def sent(self, name=""):
        return sum(exchange.sent for exchange in self.log if exchange.path.endswith(name))

    def answer(self, exchange):
        if exchange.path.startswith("/signed/"):
            self.give_signed(exchange)
        elif unquote(exchange.path) in self.plain:
            data, exchange.headers["ETag"] = self.plain[unquote(exchange.path)]
            exchange.give(data, exchange.range)
        elif exchange.at_cdn:
            exchange.refuse(404)
        else:
            self.answer_as_hub(exchange)
        for trouble, turns, where in self.troubles:
            if where(exchange) and next(turns, None) is not None:
                trouble(exchange)

    def admits(self, exchange, is_file):
        token = exchange.asked.get("authorization", "").removeprefix("Bearer ")
        if token and token not in self.tokens:
            exchange.refuse(401, message="Invalid credentials in Authorization header")
        elif self.access == "private" and not self.tokens.get(token):
            exchange.refuse(404 if token else 401, "RepoNotFound")
        elif self.access == "gated" and is_file and not self.tokens.get(token):
            exchange.refuse(403 if token else 401, "GatedRepo")
        return exchange.status == 200

    def answer_as_hub(self, exchange):
        path = re.sub("^/api/(resolve-cache/)?(models/)?", "/", exchange.path)
        if re.fullmatch("/api/models/[^/]+/[^/]+", exchange.path):
            path += "/revision/main"
        match = re.fullmatch(r"/((?:datasets/)?[^/]+/[^/]+)/(revision|tree|resolve)/([^/]+)/?(.*)", path)
        repo, call, revision, name = map(unquote, match.groups()) if match else [None] * 4
        sha = self.refs.get((repo, revision))
        if not self.admits(exchange, call == "resolve"):
            return
        if not any(repo == known for known, _ in self.refs):
            exchange.refuse(401, "RepoNotFound")
        elif not sha:
            exchange.refuse(404, "RevisionNotFound")
        elif call == "revision":
            siblings = [{"rfilename": path} for path in self.files[sha]]
            info = {"id": repo, "sha": sha, "private": self.access == "private", "siblings": siblings}
            exchange.body = json.dumps(info).encode()
        elif call == "tree":
            self.give_page(exchange, sha, name and f"{name}/")
        elif name in self.files[sha]:
            self.resolve(exchange, repo, sha, name)
        else:
            exchange.refuse(404, "EntryNotFound")

    def give_page(self, exchange, sha, folder):
        entries = [entry for path, entry in self.listings[sha].items() if path.startswith(folder)]
        folders = {entry["path"].rpartition("/")[0] for entry in entries} - {"", folder[:-1]}
        entries += [{"type": "directory", "path": path, "size": 0, "oid": "0" * 40} for path in folders]
        start = int(exchange.query.get("cursor", 0))
        exchange.body = json.dumps(entries[start : start + self.page]).encode()
        if not entries:
            exchange.refuse(404, "EntryNotFound")
        elif start + self.page < len(entries):
            query = urlencode(exchange.query | {"cursor": start + self.page})
            exchange.headers["Link"] = f'<{self.url}{exchange.path}?{query}>; rel="next"'

    def resolve(self, exchange, repo, sha, name):
        entry = self.listings[sha][name]
        tag = f'"{entry.get("lfs", entry)["oid"]}"'
        exchange.headers = {"X-Repo-Commit": sha, "X-Linked-ETag": tag, "X-Linked-Size": entry["size"]}
        if "lfs" in entry:
            terms = {"epoch": self.epoch, "only": exchange.asked.get("range", ""), "signature": SIGNATURE}
            exchange.status = 302
            exchange.headers["Location"] = f"{self.cdn.url}/signed/{sha}/{quote(name)}?{urlencode(terms)}"
        elif exchange.path.startswith("/api/"):
            exchange.headers = {"X-Repo-Commit": sha, "ETag": tag}
            exchange.give(self.files[sha][name], exchange.range)
        else:
            exchange.status, exchange.body = 307, b"Temporary Redirect"
            exchange.headers["Location"] = f"/api/resolve-cache/{repo}/resolve/{sha}/{quote(name)}"

    def give_signed(self, exchange):
        sha, name = unquote(exchange.path).split("/", 3)[2:]
        only = exchange.query.get("only")
        if exchange.query["epoch"] != str(self.epoch) or (only and only != exchange.asked.get("range")):
            exchange.refuse(403, message=f"Auth failed for {SIGNATURE}")
        else:
            exchange.headers["ETag"] = '"xet"'
            exchange.give(self.files[sha][name], exchange.range)


def stall(exchange):
    exchange.cut, exchange.stalls = 0, True


def fail(status, **headers):
    def trouble(exchange):
        exchange.refuse(status)
        exchange.headers |= {name.replace("_", "-"): value for name, value in headers.items()}

    return trouble
