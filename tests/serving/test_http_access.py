"""Who gets an answer, and how the command starts and stops."""

import shutil
import signal
import socket
import sys
from base64 import b64encode
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

import hf_ner
from hf_ner.data.exporting import label_studio_config
from tests.serving.servers import PATIENCE, reply, serving, started, until

MODEL = Path(__file__).parents[1] / "fixtures/classic-2/template-crf"
OSLO = {"inputs": "Oslo"}


def basic(credentials):
    return "Basic " + b64encode(credentials).decode()


def test_the_token_guards_all_but_the_pages_and_health(names, monkeypatch):
    monkeypatch.setenv("HF_NER_TOKEN", "s3:cret\n")
    with serving(names, allow_unauthenticated=True) as server:
        assert {server.post(path, OSLO).status for path in ("/", "/highlight", "/setup", "/predict")} == {401}
        assert server.get("/metrics").status == 401
        assert {server.get(path).status for path in ("/", "/health", "/docs", "/openapi.json")} == {200}
        for right in ("Bearer s3:cret", "bearer  s3:cret", basic(b"label-studio:s3:cret")):
            headers = {"Authorization": right, "Host": "ner.example"}
            assert (server.post("/", OSLO, headers).status, server.get("/metrics", headers).status) == (200, 200)
        for wrong in ("Bearer", "Bearer s3:cre", "s3:cret", "Bearer é", "Basic é", "Basic a", basic(b"s3:cret")):
            assert server.post("/", OSLO, {"Authorization": wrong}).status == 401


def test_without_a_token_a_page_from_elsewhere_gets_nothing(names):
    with serving(names) as server:
        for host in ("localhost:8000", "127.0.0.1", "[::1]:8000", "host.docker.internal:8000"):
            assert server.post("/", OSLO, {"Host": host, "Origin": f"http://{host}"}).status == 200
        for host in ("rebound.example:8000", "localhost.example", "127.0.0.1.example", "[", "é"):
            assert server.post("/", OSLO, {"Host": host, "Origin": f"http://{host}"}).status == 403
            assert server.get("/metrics", {"Host": host}).status == 403
        for origin in ("https://other.example", "http://127.0.0.1:1", "null"):
            assert server.post("/", OSLO, {"Origin": origin}).status == 403
        assert server.post("/", OSLO, {"Content-Type": "text/plain"}).status == 415  # what a form can send


@pytest.mark.parametrize(("allowed", "status"), [(False, 403), (True, 200)])
def test_the_app_refuses_a_public_address_under_any_server(names, allowed, status):
    client = TestClient(hf_ner.create_app(names, allow_unauthenticated=allowed), "http://192.0.2.1")  # opens no socket
    assert client.post("/", json=OSLO, headers={"Host": "localhost"}).status_code == status


@pytest.mark.parametrize("token", [None, "", " "])
def test_a_public_address_needs_a_token(monkeypatch, token):
    if token is not None:
        monkeypatch.setenv("HF_NER_TOKEN", token)
    with pytest.raises(hf_ner.NerError, match=r"HF_NER_TOKEN.*--allow_unauthenticated"):
        hf_ner.serve("no-such-model", host="0.0.0.0")


def test_a_port_in_use_shows_before_the_model_is_loaded():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(hf_ner.NerError, match=r"in use.*--port"):
        hf_ner.serve("no-such-model", port=taken.getsockname()[1])


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(hf_ner.NerError, match=r"hf-ner\[serve\]"):
        hf_ner.serve(MODEL)


def test_the_model_version_changes_only_with_the_model(tmp_path):
    def version():
        client = TestClient(hf_ner.create_app(folder), "http://localhost")
        return client.post("/setup", json={"schema": label_studio_config(["LOC"])}).json()["model_version"]

    folder = shutil.copytree(MODEL, tmp_path / "out")
    before = version()
    (folder / "found.jsonl").touch()
    assert version() == before
    shutil.copytree(MODEL.with_name("memm"), folder, dirs_exist_ok=True)
    assert version() != before


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_sigterm_finishes_what_was_accepted_and_the_log_has_no_text():
    with started(sys.executable, "-m", "hf_ner", "serve", MODEL, "--min_score", "0.1") as server:
        server.get("/health?inputs=Secret")
        body = b'{"inputs": "We met in Oslo. Secret"}'
        accepted = server.send("POST", "/", body[:9], {"Content-Length": str(len(body))})
        until(lambda: server.metric("hf_ner_queue_bytes"))
        idle = server.send("GET", "/health")
        idle.getresponse().read()
        server.process.send_signal(signal.SIGTERM)
        assert idle.sock.recv(1) == b""  # It is shutting down.
        accepted.send(body[9:])
        assert reply(accepted).json[0]["word"] == "Oslo"
        assert server.process.wait(PATIENCE) == 0
        assert server.process.stderr.read() == ""
