"""Batching and limits. A tagger that waits for the test puts the requests in a known order."""

import json
import logging
from pathlib import Path

import pytest

import hf_ner
from hf_ner.serving.http import guard
from tests.serving.servers import PATIENCE, reply, serving, until

DOCUMENT = "Oslo " * 8_000


def occupy(server, names, inputs="wait"):
    connection = server.enqueue({"inputs": inputs})
    assert names.waiting.acquire(timeout=PATIENCE)
    return connection


def words(answer):
    return [entity["word"] for entity in answer.json]


def scores(found):
    return [entity["score"] for entities in found for entity in entities]


def test_waiting_requests_share_a_batch_if_their_options_are_the_same(names):
    with serving(names) as server:
        first = [occupy(server, names) for _ in range(2)]
        strict = {"inputs": "Lima", "parameters": {"min_score": 0.9}}
        others = [server.enqueue(body) for body in ({"inputs": "Oslo"}, strict, {"inputs": "Ada"})]
        names.gate.set()
        assert [words(reply(each)) for each in first + others] == [[], [], ["Oslo"], [], ["Ada"]]
    assert sorted(names.batches[3:]) == [["Lima"], ["Oslo", "Ada"]]


def test_requests_in_one_batch_are_not_each_others_context(names):
    ner = hf_ner.load(Path(__file__).parents[1] / "fixtures/format-3/settings")
    texts = ["We met in Oslo", "Ada Lovelace left Acme for New York.", "Oslo and Lima", "Lima"]
    alone, together = ner(texts), ner(texts, document_ids=[0] * 4)
    tag, sizes = ner.tagger.tag, []

    def tag_after_gate(documents, options):
        sizes.append(len(documents := list(documents)))
        list(names.tag(documents, options))
        return tag(documents, options)

    ner.tagger.tag = tag_after_gate
    with serving(ner) as server:
        connections = [occupy(server, names) for _ in range(2)] + [server.enqueue({"inputs": text}) for text in texts]
        names.gate.set()
        found = [reply(each).json for each in connections][2:]
    assert max(sizes) > 1
    assert scores(found) == pytest.approx(scores(alone), abs=1e-5) != scores(together)


@pytest.mark.parametrize("large", ["wait " + DOCUMENT, ["wait", *["Oslo"] * 5_000]], ids=["document", "list"])
def test_a_large_request_does_not_hold_up_smaller_ones(names, large):
    with serving(names) as server:
        first = occupy(server, names, large)
        assert words(server.post("/", {"inputs": "Lima"})) == ["Lima"]
        assert words(server.post("/", {"inputs": "Lima " * 1_000})) == ["Lima"] * 1_000
        names.gate.set()
        assert len(reply(first).json) > 5_000


@pytest.mark.parametrize("bad", ["crash Secret", "panic Secret"])
def test_a_bad_request_fails_alone_and_its_text_is_not_logged(names, caplog, bad):
    caplog.set_level(logging.DEBUG)
    with serving(names) as server:
        first = [occupy(server, names) for _ in range(2)]
        others = [server.enqueue({"inputs": text}) for text in ("Oslo", bad, "refuse Secret", "Lima")]
        names.gate.set()
        answers = [reply(each) for each in first + others][1:]
        server.get("/Secret?inputs=Secret"), server.post("/", {"inputs": {"Secret": 1}}), server.post("/", b"Secret")
        metrics = server.get("/metrics").text
    assert [each.status for each in answers] == [200, 200, 500, 422, 200]
    assert (words(answers[1]), words(answers[4])) == (["Oslo"], ["Lima"])
    assert ["Oslo", bad] in names.batches
    assert "RuntimeError" in caplog.text
    assert "Secret" not in caplog.text + metrics + answers[2].text


def test_the_work_of_a_client_that_hangs_up_is_dropped(names, caplog):
    with serving(names) as server:
        running = [occupy(server, names, ["wait", "Acme"]) for _ in range(2)]
        waiting = server.enqueue({"inputs": "Oslo"})
        uploading = server.send("POST", "/", b'{"inputs', {"Content-Length": "99"})
        for connection in (*running, waiting, uploading):
            connection.close()
        until(lambda: server.metric('hf_ner_requests_total{route="/",status="499"}') == 4)
        assert server.metric("hf_ner_queue_bytes") == 0
        names.gate.set()
        assert words(server.post("/", {"inputs": "Lima"})) == ["Lima"]
    assert names.batches[1:] == [["wait"], ["wait"], ["Lima"]]
    assert not caplog.records


def test_a_body_past_the_limit_is_refused_before_it_has_all_been_sent(names):
    with serving(names, max_body_bytes=100) as server:
        assert server.post("/", json.dumps({"inputs": "Oslo"}).encode().ljust(100)).status == 200
        declared = server.post("/", b"", {"Content-Length": "101"})
        chunked = server.post("/", b"40\r\n%64s\r\n" % b"" * 2, {"Transfer-Encoding": "chunked"})
        assert server.metric("hf_ner_queue_bytes") == 0
    assert (declared.status, chunked.status) == (413, 413)
    assert "--max_body_bytes" in chunked.json["error"]


def test_a_client_that_sends_it_all_first_still_gets_the_refusal(names):
    with serving(names) as server:
        assert server.post("/", {"inputs": DOCUMENT * 500}).status == 413


def test_a_full_queue_refuses_documents_first_and_then_recovers(names):
    with serving(names, max_queue_bytes=60_000) as server:
        accepted = [occupy(server, names, "wait " + DOCUMENT)]
        refused = server.post("/", b"", {"Content-Length": "3000"})
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        accepted += [server.enqueue({"inputs": "wait"}) for _ in range(3)]
        assert (server.post("/", {"inputs": "Oslo"}).status, server.get("/health").status) == (503, 200)
        names.gate.set()
        assert {reply(each).status for each in accepted} == {200}
        assert server.post("/", {"inputs": DOCUMENT * 2}).status == 200  # An empty queue takes any body.


def test_an_upload_that_stalls_loses_its_place(names, monkeypatch):
    monkeypatch.setattr(guard, "BODY_SECONDS", 0.05)
    with serving(names) as server:
        assert server.post("/", b'{"inputs', {"Content-Length": "99"}).status == 408
        assert server.metric("hf_ner_queue_bytes") == 0
