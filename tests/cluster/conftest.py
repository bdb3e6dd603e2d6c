"""Each server's fixture is in a file of its own, and the tests that need it import it."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

from tests.cluster.namespace import require_isolation


@pytest.fixture(scope="session", autouse=True)
def isolation():
    require_isolation()


@pytest.fixture(scope="session", autouse=True)
def usage_reports(isolation):
    """The bodies of what Ray posts as usage statistics, which come here."""
    reports = []

    class Listener(BaseHTTPRequestHandler):
        def do_POST(self):
            reports.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(200)
            self.end_headers()

    url = urlsplit(os.environ["RAY_USAGE_STATS_REPORT_URL"])
    with HTTPServer((url.hostname, url.port), Listener) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield reports
        server.shutdown()
