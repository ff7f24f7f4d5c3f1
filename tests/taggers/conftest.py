import pytest

import hf_ner
from tests.llm_server import LlmServer


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr("hf_ner.taggers.chat.FIRST_BACKOFF", 0.001)
    with LlmServer({"Oslo": "LOC", "Lima": "LOC", "Ada Lovelace": "PER"}) as server:
        yield server


@pytest.fixture
def llm(server, tmp_path):
    """Opens the stand-in as `openai:m`, with a cache that is this test's own."""
    defaults = {"types": "PER,ORG,LOC", "base_url": server.url, "reply_cache": str(tmp_path / "cache")}
    return lambda name="openai:m", **options: hf_ner.load(name, **defaults | options)
