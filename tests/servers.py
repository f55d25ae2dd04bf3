"""Real servers on this machine's loopback address, for the tests of URLs."""

import base64
import gzip
import hashlib
import json
import os
import socket
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

HOST = "127.0.0.1"
KEY, SECRET = "dummy", "dummy-secret"
LOGIN = "reader:pa55word"
SIGNATURE = "X-Signature=5ecret"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [bound.getsockname()[1] for bound in sockets]


@contextmanager
def seaweedfs_server(folder):
    """Start SeaweedFS. Yield a function that waits for it, and returns its S3 endpoint."""
    keys = {"accessKey": KEY, "secretKey": SECRET}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{rpc}" for part in ("s3", "master", "volume", "filer") for rpc in ("", ".grpc")
    ]
    ports = free_ports(len(names))
    command = [
        *("weed", "server", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"),
        *("-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=20"),
        *("-volume.minFreeSpace=0", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    # Making one volume is quicker than making the usual seven.
    settings = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1", "AWS_EC2_METADATA_DISABLED": "true"}
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(
            command, cwd=folder, env=_without_accounts() | settings, stdout=log, stderr=log
        ) as server,
    ):
        try:
            yield partial(_wait_for, server, ports[0], folder / "log")
        finally:
            server.kill()
            # It leaves a socket for each of its services.
            for port in ports:
                for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    left.unlink()


@contextmanager
def s3_client(endpoint):
    """Point this process and its children at a server, and make the bucket "bucket" there."""
    import s3fs

    settings = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with patch.dict(os.environ, _without_accounts() | settings, clear=True):
        s3fs.S3FileSystem.clear_instance_cache()
        store = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        store.mkdir("bucket")
        yield store


def _without_accounts():
    return {
        name: os.environ[name] for name in os.environ if not name.startswith(("AWS_", "FSSPEC_"))
    }


def _wait_for(server, port, log):
    deadline = time.monotonic() + 90
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((HOST, port)):
            return f"http://{HOST}:{port}"
        time.sleep(0.05)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")


class _Handler(SimpleHTTPRequestHandler):
    """Serves files, as a proxy too. Names with "private" need a password or a signature.

    It compresses "never", "if asked" or "always". Each range request takes one item of `faults`:
    a status, "cut" for half an answer, or None. Requests are appended to `log`.
    """

    def __init__(self, *args, folder, ranges=True, compress="never", faults=(), log=None):
        self.ranges, self.compress, self.faults = ranges, compress, faults
        self.log = [] if log is None else log
        super().__init__(*args, directory=folder)

    def send_head(self):
        self.log.append(self.path)
        has_password = base64.b64encode(LOGIN.encode()).decode() in str(self.headers)
        if "private" in self.path and not (has_password or self.path.endswith(SIGNATURE)):
            return self.send_error(403)
        if self.path.startswith("/moved/"):
            return _answer(self, b"", 302, Location=self.path.removeprefix("/moved"))
        file = Path(self.translate_path(urlsplit(self.path).path))
        if not file.is_file():
            return self.send_error(404)
        body, status, fault = file.read_bytes(), 200, None
        headers = {"Last-Modified": self.date_time_string(file.stat().st_mtime)}
        is_asked = "gzip" in self.headers.get("Accept-Encoding", "")
        if self.compress == "always" or (self.compress == "if asked" and is_asked):
            body, headers["Content-Encoding"] = gzip.compress(body, mtime=0), "gzip"
        if self.ranges and self.headers["Range"]:
            body, status = _range_of(self, body), 206
            fault = self.faults.pop(0) if self.faults else None
        if isinstance(fault, int):
            return _answer(self, b"", fault, **{"Retry-After": "0"})
        return _answer(self, body, status, len(body) // 2 if fault == "cut" else None, **headers)

    def log_message(self, *_):
        pass


def _range_of(handler, body):
    first, last = map(int, handler.headers["Range"].removeprefix("bytes=").split("-"))
    return body[first : last + 1]


def _answer(handler, body, status=200, sent=None, **headers):
    handler.send_response(status)
    for header in {"Content-Length": len(body), **headers}.items():
        handler.send_header(*header)
    handler.end_headers()
    handler.wfile.write(b"" if handler.command == "HEAD" else body[:sent])


@contextmanager
def _serving(handler, certificate=None):
    with ThreadingHTTPServer((HOST, 0), handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http{'s' if certificate else ''}://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def web_server(folder, certificate=None, **behaviour):
    """Serve a folder, and yield its URL. With a certificate and its key in one file, use TLS."""
    return _serving(partial(_Handler, folder=folder, **behaviour), certificate)


class _Hub(BaseHTTPRequestHandler):
    """Imitates the Hugging Face Hub's API for one repository, whose content is `files`."""

    def __init__(self, *args, files, log):
        self.files, self.log = files, log
        super().__init__(*args)

    def do_GET(self):
        url = urlsplit(self.path)
        self.log.append(path := unquote(url.path))
        if path.startswith("/datasets/lab/set/resolve/main/"):
            content = self.files[path.partition("/main/")[2]]
            return _answer(self, _range_of(self, content) if self.headers["Range"] else content)
        if path == "/api/datasets/lab/set":
            return self._json({"id": "lab/set"})
        if path.startswith("/api/datasets/lab/set/tree/main"):
            is_deep = parse_qs(url.query).get("recursive", [""])[0].lower() == "true"
            if entries := self._tree(path.partition("/main")[2].strip("/"), is_deep):
                return self._json(entries)
            return _answer(self, b"", 404, **{"X-Error-Code": "EntryNotFound"})
        return _answer(self, b"", 404, **{"X-Error-Code": "RepoNotFound"})

    def do_POST(self):
        self.log.append(self.path)
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "/preupload/" in self.path:
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return self._json({"files": [file | mode for file in json.loads(body)["files"]]})
        for step in map(json.loads, body.splitlines()):
            if step["key"] == "file":
                self.files[step["value"]["path"]] = base64.b64decode(step["value"]["content"])
        commit = f"http://{self.headers['Host']}/datasets/lab/set/commit/1"
        return self._json({"commitUrl": commit, "commitOid": "1"})

    def _tree(self, folder, is_deep):
        entries = {}
        for name, content in self.files.items():
            oid = hashlib.sha256(content).hexdigest()
            entries[name] = {"type": "file", "path": name, "size": len(content), "oid": oid}
            while name := name.rpartition("/")[0]:
                entries[name] = {"type": "directory", "path": name, "oid": "0"}
        return [
            entry
            for name, entry in entries.items()
            if name.rpartition("/")[0] == folder or (is_deep and name.startswith(f"{folder}/"))
        ]

    def _json(self, value):
        _answer(self, json.dumps(value).encode())

    def log_message(self, *_):
        pass


@contextmanager
def hub_server(files, log):
    """Serve hf://datasets/lab/set to the real client, which is kept from any other host."""
    from huggingface_hub import HfFileSystem, constants

    with (
        _serving(partial(_Hub, files=files, log=log)) as url,
        patch.dict(os.environ, HF_TOKEN="dummy", https_proxy=url, no_proxy=HOST),
        patch.multiple(
            constants,
            ENDPOINT=url,
            HUGGINGFACE_CO_URL_TEMPLATE=url + "/{repo_id}/resolve/{revision}/{filename}",
            HF_HUB_DISABLE_TELEMETRY=True,
            HF_HUB_DISABLE_XET=True,
            HF_HUB_OFFLINE=False,
        ),
    ):
        HfFileSystem.clear_instance_cache()
        yield
