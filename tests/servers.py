"""Real servers on this machine's loopback address, for the tests of URLs."""

import base64
import json
import os
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

import pytest

HOST = "127.0.0.1"
KEY, SECRET = "dummy", "dummy-secret"
LOGIN = "reader:pa55word"
SIGNATURE = "X-Signature=5ecret"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [it.getsockname()[1] for it in sockets]


@contextmanager
def seaweedfs_server(folder):
    """Start SeaweedFS. Yield a function that waits for it, and returns its S3 endpoint."""
    keys = {"accessKey": KEY, "secretKey": SECRET}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{it}.port{rpc}" for it in ("s3", "master", "volume", "filer") for rpc in ("", ".grpc")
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
    return {name: it for name, it in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))}


def _wait_for(server, port, log):
    deadline = time.monotonic() + 90
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((HOST, port)):
            return f"http://{HOST}:{port}"
        time.sleep(0.05)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")


class _Handler(SimpleHTTPRequestHandler):
    """Wants a password or a signature for names with "private", and can serve ranges."""

    ranges = False

    def send_head(self):
        has_password = base64.b64encode(LOGIN.encode()).decode() in str(self.headers)
        if "private" in self.path and not (has_password or self.path.endswith(SIGNATURE)):
            return self.send_error(403)
        if not (self.ranges and self.headers["Range"]):
            return super().send_head()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        content = Path(self.translate_path(self.path)).read_bytes()[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)
        return None

    def log_message(self, *_):
        pass


@contextmanager
def web_server(folder, *, ranges):
    """Serve a folder, and yield its URL."""
    handler = partial(type("Handler", (_Handler,), {"ranges": ranges}), directory=folder)
    with ThreadingHTTPServer((HOST, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()
