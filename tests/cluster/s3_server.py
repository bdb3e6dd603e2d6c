"""A SeaweedFS server with one bucket, behind a proxy that counts requests and injects faults."""

import http.client
import json
import os
import socket
import subprocess
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest

# SeaweedFS's parts meet at sockets in /tmp that are named by port, so two servers would mix even across namespaces.
PORT = 11000 + os.getpid() % 2000 * 4
PORTS = {"s3": PORT, "master": PORT + 1, "volume": PORT + 2, "filer": PORT + 3}  # gRPC's are 10,000 higher
BUCKET = "corpora"
KEY, SECRET = "reader-key-id", "very-private-secret"


class Request(NamedTuple):
    kind: str  # LIST, HEAD or GET
    path: str
    pinned: bool
    size: int


class Relay(BaseHTTPRequestHandler):
    """The server's `interfere(kind, path)` may give a status or a body to answer with, "drop" or "cut"."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        kind = "LIST" if "list-type=" in self.path else self.command
        fault = self.server.interfere(kind, self.path)
        if isinstance(fault, int | bytes):
            status, body = (200, fault) if isinstance(fault, bytes) else (fault, b"")
            headers = [("Content-Length", str(len(body)))]
        else:
            status, headers, body = self.forward()
        self.server.requests.append(Request(kind, self.path, "If-Match" in self.headers, len(body)))
        self.close_connection = fault in ("drop", "cut")
        if fault != "drop":
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_HEAD = do_GET

    def forward(self):
        with closing(http.client.HTTPConnection("127.0.0.1", PORT, timeout=60)) as upstream:
            upstream.request(self.command, self.path, headers=dict(self.headers))
            answer = upstream.getresponse()
            body = answer.read()
        headers = [pair for pair in answer.getheaders() if pair[0].lower() != "transfer-encoding"]
        length = [] if answer.getheader("Content-Length") else [("Content-Length", str(len(body)))]
        return answer.status, headers + length, body


class Bucket(ThreadingHTTPServer):
    """One test's folder in the bucket. The test's own writes go around the proxy."""

    def __init__(self, client, folder):
        super().__init__(("127.0.0.1", 0), Relay)
        self.client, self.folder, self.url = client, folder, f"s3://{BUCKET}/{folder}"
        self.requests, self.interfere = [], lambda kind, path: None

    def put(self, files):
        for name, data in files.items():
            self.client.put_object(Bucket=BUCKET, Key=f"{self.folder}/{name}", Body=data)

    def taken(self, kind=None):
        """The requests since the last call."""
        requests, self.requests = self.requests, []
        return [request for request in requests if kind in (None, request.kind)]


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    import botocore.session

    folder = tmp_path_factory.mktemp("seaweed")
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-volume.max=100", "-s3", "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json"]
    command += [f"-{part}.port={port}" for part, port in PORTS.items()]
    with (folder / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + 120
            while True:
                with suppress(OSError), socket.create_connection(("127.0.0.1", PORT)):
                    break
                assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.1)
            client = botocore.session.Session().create_client(
                "s3", endpoint_url=f"http://127.0.0.1:{PORT}", aws_access_key_id=KEY, aws_secret_access_key=SECRET
            )
            client.create_bucket(Bucket=BUCKET)
            yield client
        finally:
            server.kill()  # a polite stop takes half a minute
            for part, port in PORTS.items():
                for name in f"{part}-{port}", f"{part}-grpc-{port + 10_000}":
                    Path(f"/tmp/seaweedfs-{name}.sock").unlink(missing_ok=True)


@pytest.fixture
def bucket(seaweed, tmp_path, monkeypatch):
    with Bucket(seaweed, tmp_path.name) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()
