import json
import threading

import pytest
from huggingface_hub import constants

from tests import tiny
from tests.shipping.hub_server import TOKEN, Hub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A logged-in client, in this process and its children, that talks to a stand-in for the Hub."""
    server = Hub()
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    home = tmp_path / "hf-home"
    settings = {"HF_ENDPOINT": server.url, "HF_TOKEN": TOKEN, "HF_HOME": home}
    monkeypatch.delenv("HF_HUB_DISABLE_XET", raising=False)
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_DISABLE_XET": False,
        "HF_HUB_OFFLINE": False,
    }.items():
        monkeypatch.setattr(constants, name, value)
    # transformers keeps one client, with the endpoint that was set when it was first used.
    monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def texts(tmp_path_factory):
    """For a head, a file of unlabelled text, and one of labelled text that is nearly the same."""

    def files(head):
        folder, examples = tmp_path_factory.mktemp("texts"), [tiny.example(marked) for marked in tiny.sentences(head)]
        lines = [example["text"] + ending for example in examples for ending in (" x", ".", " and", " here")]
        (folder / "unlabelled.txt").write_text("\n".join(lines), encoding="utf-8")
        (folder / "validation.jsonl").write_text("\n".join(map(json.dumps, examples)), encoding="utf-8")
        return folder / "unlabelled.txt", folder / "validation.jsonl"

    return files
