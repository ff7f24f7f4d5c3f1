"""A real server on a free port, in this process or in one of its own, and a client that can stop half-way."""

import json
import re
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage

import hf_ner

PATIENCE = 60  # seconds, after which a test fails rather than hangs
JSON = {"Content-Type": "application/json"}


@dataclass
class Reply:
    status: int
    headers: HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def reply(connection):
    with closing(connection):
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read().decode())


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@dataclass
class Server:
    port: int
    process: subprocess.Popen | None = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def send(self, method, path, body=None, headers=None):
        """The connection, whose `reply` can be read later. A body that is not bytes is sent as JSON."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        body = body if isinstance(body, bytes | None) else json.dumps(body)
        connection.request(method, path, body, (JSON if method == "POST" else {}) | (headers or {}))
        return connection

    def get(self, path, headers=None):
        return reply(self.send("GET", path, None, headers))

    def post(self, path, body, headers=None):
        return reply(self.send("POST", path, body, headers))

    def metric(self, name):
        found = re.search(rf"^{re.escape(name)} (.*)", self.get("/metrics").text, re.MULTILINE)
        return float(found[1]) if found else 0

    def enqueue(self, body):
        """Sends a request, and waits until the server has taken it in."""
        before = self.metric("hf_ner_queue_bytes")
        connection = self.send("POST", "/", body)
        until(lambda: self.metric("hf_ner_queue_bytes") > before)
        return connection


@contextmanager
def hosting(app):
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield Server(port)
        finally:
            server.should_exit = True
            thread.join(PATIENCE)


def serving(model, **options):
    return hosting(hf_ner.create_app(model, **options))


@contextmanager
def started(*command, **options):
    """`command` is that of `hf-ner serve`, and `options` are those of `Popen`."""
    with subprocess.Popen([*map(str, command), "--port", "0"], stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            log = ""
            while not (address := re.search(r"Serving at http://.*:(\d+)", log)):
                log += (line := process.stderr.readline())
                assert line, log
            yield Server(int(address[1]), process)
        finally:
            process.kill()
