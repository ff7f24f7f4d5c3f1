import re
import threading

import pytest

from hf_ner import NerError, Schema, Span
from tests.serving.servers import PATIENCE

ERRORS = {"refuse": NerError, "crash": RuntimeError, "panic": BaseException}


class Names:
    """Finds words with a capital, and notes its batches. A text with `wait` waits for `gate`, and `ERRORS` fail."""

    schema = Schema(["NAME"])

    def __init__(self):
        self.batches, self.gate, self.waiting = [], threading.Event(), threading.Semaphore(0)

    def tag(self, documents, options):
        self.batches.append(batch := [])
        for document in documents:
            batch.append(text := document.text)
            if "wait" in text:
                self.waiting.release()
                assert self.gate.wait(PATIENCE)
            if error := ERRORS.get(text.partition(" ")[0]):
                raise error(f"Cannot read {text}")
            yield [Span(*match.span(), "NAME", 0.5) for match in re.finditer(r"[A-Z]\w+", text)]


@pytest.fixture
def names():
    yield (tagger := Names())
    tagger.gate.set()


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("HF_NER_TOKEN", raising=False)
