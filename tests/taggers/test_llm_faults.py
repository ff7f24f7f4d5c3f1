"""`openai:MODEL` when things go wrong: bad replies, errors, a kill, and a server that gives the key away."""

import json
import logging
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from hf_ner import NerError
from hf_ner.data.example import Example
from hf_ner.labelling.pseudo_labels import pseudo_label
from tests import tiny
from tests.llm_server import LlmServer, Response, completion, failure, mentions

KEY = "sk-test-4f9a1c77e2b04d68"
OSLO = [(0, 4, "LOC")]
NOTHING = '{"entities": []}'
BAD_REPLIES = {
    "refusal": completion(None, refusal="I cannot help with that."),
    "filtered": completion(NOTHING, "content_filter"),
    "cut off": completion(NOTHING, "length"),
    "aborted": completion(NOTHING, "abort"),
    "prose": completion("There are no entities."),
    "apology": completion(f"I cannot help with that.\n{NOTHING}"),
    "echo": completion(f"If there are none, answer {NOTHING}"),
    "draft": completion('<think>So far:\n{"entities": [{"text": "Lima", "type": "LOC"}]}'),
    "two answers": completion(f'{NOTHING}\nOr rather:\n{{"entities": [{{"text": "Oslo", "type": "LOC"}}]}}'),
    "only reasoning": completion(None, reasoning=f"{NOTHING}\nBut is Oslo a place?"),
    "empty": completion(""),
    "no list": completion("{}"),
    "null": completion('{"entities": null}'),
    "strings": completion('{"entities": ["Oslo"]}'),
    "no type": completion('{"entities": [{"text": "Oslo"}]}'),
    "other types": mentions(("Oslo", "LOCATION")),
    "broken": completion('{"entities": [{"text": "Oslo", "type": "LOC"}'),
    "no choice": Response(200, {"choices": []}),
    "a page": Response(200, "<html>Sign in</html>", {"Content-Type": "text/html"}),
    "crash": failure(500),
}


def cached(tmp_path):
    return [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", BAD_REPLIES)
def test_a_bad_reply_is_never_no_entities_and_is_asked_for_again(llm, server, name):
    ner = llm()
    server.hook = lambda request: BAD_REPLIES[name]
    with pytest.raises(NerError, match="m gave no answer for text 2"):
        ner(["", "Oslo"])
    server.hook, server.script = lambda request: None, [BAD_REPLIES[name]]
    assert tiny.triples(ner("Oslo")) == OSLO


def test_predict_names_the_line_and_keeps_what_was_paid_for(cli, server, tmp_path):
    """The texts after the bad one are still under way when it fails."""
    (tmp_path / "raw.txt").write_text("Oslo is here.\nA stubborn text.\nLima is there.\n")
    last_asked = threading.Event()

    def hook(request):
        if "Lima" in request.text:
            last_asked.set()
            time.sleep(0.2)
        return last_asked.wait(10) and BAD_REPLIES["refusal"] if "stubborn" in request.text else None

    server.hook = hook
    command = ["predict", "openai:m", tmp_path / "raw.txt", "-o", tmp_path / "found.jsonl", "--types", "LOC"]
    command += ["--base_url", server.url, "--reply_cache", tmp_path / "cache"]
    status, _, errors = cli(*command)
    assert (status, (tmp_path / "found.jsonl").exists()) == (2, False)
    assert "raw.txt:2: the model refused" in errors
    assert "500 prompt tokens" in errors
    server.hook, server.requests = lambda request: None, []
    assert cli(*command)[0] == 0
    assert [request.text for request in server.requests] == ["A stubborn text."]


@pytest.mark.parametrize("response", [BAD_REPLIES["refusal"], failure(400, "Blocked.", "content_filter")])
def test_stubborn_texts_are_unknown_to_a_student(llm, server, response):
    server.hook = lambda request: response if "stubborn" in request.text else None
    texts = ["Oslo", *(f"stubborn {number}" for number in range(10, 32)), "Lima"]
    first, *stubborn, last = pseudo_label(llm(), map(Example, texts))
    assert [(len(example.entities), example.unknown) for example in (first, last)] == [(1, ()), (1, ())]
    assert {(example.entities, example.unknown) for example in stubborn} == {((), ((0, 11),))}


def test_a_mention_that_is_dropped_but_in_the_text_is_unknown_to_a_student(llm, server):
    """One has a type of the model's own, and one is a word with an Arabic preposition joined to it."""
    listed = [("Ada", "PERSON"), ("New York", "LOC"), ("York", "LOC"), ("القاهرة", "LOC"), ("Lima", "LOC")]
    server.script.append(mentions(*listed))
    ner, text = llm(), "Ada, New York, بالقاهرة"
    assert tiny.triples(ner(text)) == [(5, 13, "LOC")]
    (example,) = pseudo_label(ner, [Example(text)])
    assert (len(example.entities), example.unknown) == (1, ((0, 3), (16, 23)))


@pytest.mark.parametrize(("script", "response"), [([], completion("Hi!")), ([mentions()], failure(400, "No credit."))])
def test_a_server_that_fails_on_every_text_stops_a_student_too(llm, server, script, response):
    server.script, server.hook = list(script), lambda request: response
    with pytest.raises(NerError, match="20 in a row"):
        list(pseudo_label(llm(concurrency=1), (Example(f"Text {number}") for number in range(1000))))
    assert len(server.requests) < 100


def test_passing_errors_are_retried(llm, server):
    server.script += [Response(None), failure(429), failure(503), failure(502)]
    assert tiny.triples(llm()("Oslo")) == OSLO


def test_an_error_with_status_200_is_an_error(llm, server):
    server.script += [failure(200, "Rate limit.", 429)] * 5
    assert tiny.triples(llm()("Oslo")) == OSLO
    server.hook = lambda request: Response(200, {"error": "Unexpected endpoint or method."})
    with pytest.raises(NerError, match="Unexpected endpoint"):
        llm()("Lima")


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (failure(401), "needs a key"),
        (failure(404, "No such model."), "No such model'. Check the name 'm'"),
        (failure(429, "You have no credit.", "insufficient_quota"), "no credit"),
        (failure(429, headers={"Retry-After": "86400"}), "a pause of 86,400 seconds"),
        (failure(503, headers={"Retry-After": formatdate(time.time() + 1e6, usegmt=True)}), "a pause of 9"),
    ],
)
def test_lasting_errors_are_not(llm, server, response, message):
    server.hook = lambda request: response
    with pytest.raises(NerError, match=message):
        llm()("Oslo", near_misses=0.2)
    assert len(server.requests) == 1


@pytest.mark.parametrize("headers", [{"Retry-After": "0.4"}, {"Retry-After-Ms": "400"}])
def test_no_request_goes_out_during_a_retry_after(llm, server, headers):
    """The second text is answered as soon as the pause is known, which frees a thread for the third."""
    ner, times, both_asked = llm(concurrency=2), [], threading.Barrier(2)

    def hook(request):
        times.append(time.monotonic())
        if len(times) <= 2:
            both_asked.wait(10)
            if request.text == "Oslo 1":
                return failure(429, headers=headers)
            while not ner.tagger.server._resume_at and len(times) <= 2:
                time.sleep(0.005)
        return None

    server.hook = hook
    assert all(ner(["Oslo 1", "Oslo 2", "Oslo 3"]))
    assert min(times[2:]) >= times[1] + 0.4


@pytest.mark.parametrize(
    ("parameter", "response"),
    [
        ("temperature", failure(400, "Unsupported value: 'temperature' does not support 0 with this model.")),
        ("max_completion_tokens", failure(400, "'max_tokens' or 'max_completion_tokens' is too large: 4096.")),
        ("max_completion_tokens", failure(400, "Over the context length: 4096 tokens for the completion.")),
        ("max_completion_tokens", failure(400, "The context length is 4096, but you requested 4096 output tokens.")),
        ("max_completion_tokens", failure(422, "`inputs` tokens + `max_new_tokens` must be <= 4096.")),
        ("response_format", failure(400, "This response_format type is unavailable now")),
        ("response_format", failure(500, 'response_format type must be one of "text" or "json_object"')),
        ("response_format", Response(400, {"error": {"message": "Failed", "metadata": {"raw": "No JSON schema."}}})),
    ],
)
def test_a_parameter_that_the_model_refuses_is_left_out(llm, server, parameter, response):
    server.hook = lambda request: response if parameter in request.body else None
    assert all(llm(concurrency=1)(["Oslo", "Lima"]))
    assert len(server.requests) == 3


def test_concurrency_is_reached_and_bounded_across_threads(llm, server):
    running, counts, together = [], [], threading.Barrier(3)

    def hook(request):
        running.append(request)
        counts.append(len(running))
        together.wait(10)
        time.sleep(0.01 * (len(request.text) % 3))
        running.pop()

    server.hook, ner = hook, llm(concurrency=3)
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda letter: ner([f"{letter * n} Oslo" for n in range(1, 7)]), "xy"))
    assert [[entities[0]["start"] for entities in each] for each in found] == [[2, 3, 4, 5, 6, 7]] * 2
    assert max(counts) == 3


def test_the_cache_is_keyed_by_all_that_changes_an_answer(llm, server):
    llm()(["Oslo"] * 20)
    llm(concurrency=1, api_key=KEY, base_url=f"{server.url}/")("Oslo")
    assert len(server.requests) == 1
    changes = [{"name": "openai:n"}, {"types": "LOC"}, {"types": {"LOC": "a place"}}, {"types": {"LOC": ["Lima"]}}]
    changes += [{"nested": True}, {"extra_body": {"seed": 1}}, {"reply_cache": "none"}, {"reply_cache": "none"}]
    for number, change in enumerate(changes, 2):
        llm(**change)("Oslo")
        assert len(server.requests) == number, change
    server.models, server.names = ["another.gguf"], {}
    assert llm()("Oslo") == []
    with LlmServer({"Oslo": "ORG"}) as other:
        llm(base_url=other.url)("Oslo")
    assert tiny.triples(llm(base_url=other.url)("Oslo")) == [(0, 4, "ORG")]
    with pytest.raises(NerError, match="cannot be reached"):
        llm(base_url=other.url)("Lima")


def test_a_server_that_is_loading_a_model_is_not_taken_to_have_its_last(llm, server):
    llm()("Oslo")
    server.models, server.names, server.listings = ["another.gguf"], {}, [failure(503, "Loading model")] * 2
    assert llm()("Oslo") == []


@pytest.mark.parametrize("listing", [failure(404), Response(200, "<html>"), Response(200, [{"id": "m"}])])
def test_a_server_need_not_list_its_models(llm, server, listing):
    server.listings = [listing] * 2
    assert [tiny.triples(llm()("Oslo")) for _ in range(2)] == [OSLO] * 2
    assert len(server.requests) == 1


def test_the_cache_is_private_holds_no_text_and_survives_damage(llm, server, tmp_path):
    llm()("Oslo")
    assert not any(path.stat().st_mode & 0o077 for path in [tmp_path / "cache", *(tmp_path / "cache").rglob("*")])
    assert not any("Oslo" in path.read_text() for path in cached(tmp_path))
    for path in cached(tmp_path):
        path.write_text(path.read_text()[:9])
    assert tiny.triples(llm()("Oslo")) == OSLO


def test_text_goes_only_where_it_is_sent(llm, server, monkeypatch):
    with LlmServer() as other:
        for variable in ("OPENAI_BASE_URL", "HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(variable, other.url)
        for variable in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(variable, raising=False)
        with pytest.raises(NerError, match="needs --base_url"):
            llm(base_url=None)
        assert tiny.triples(llm()("Oslo")) == OSLO
        server.script.append(Response(307, "", {"Location": f"{other.url}/chat/completions"}))
        with pytest.raises(NerError, match="redirects"):
            llm()("Lima")
    assert not other.requests
    assert "authorization" not in server.requests[0].headers


@pytest.mark.parametrize(
    "echo",
    [
        failure(401, f"Wrong key: {KEY}"),
        failure(400, f"Bad request from Bearer {KEY}."),
        failure(404, f"No model for {KEY[:14]}..."),
        Response(502, f"<pre>{'x' * 280} authorization={KEY}</pre>"),
        completion(None, refusal=KEY),
        mentions((KEY, "LOC"), ("Oslo", KEY)),
    ],
)
def test_the_key_goes_to_the_server_and_nowhere_else(llm, server, echo, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
    caplog.set_level(logging.DEBUG)
    server.hook, ner = lambda request: echo, llm()
    seen = [repr(ner), repr(vars(ner.tagger)), str(pickle.dumps(ner))]
    for options in ({}, {"near_misses": 0.2}):
        try:
            seen.append(json.dumps(ner("Oslo", **options)))
        except NerError as error:
            seen += traceback.format_exception(error)
    seen += [caplog.text, *(path.read_text() for path in cached(tmp_path))]
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert KEY[3:13] not in "".join(seen)


def test_a_secret_in_the_address_is_refused_unseen(llm, server):
    for url in (server.url.replace("//", f"//me:{KEY}@"), f"{server.url}?key={KEY}"):
        with pytest.raises(NerError, match="cannot hold a password") as error:
            llm(base_url=url)
        assert KEY not in str(error.value)


@pytest.mark.parametrize(("api_key", "sent"), [(None, f"Bearer {KEY}"), ("", None), ("for-this-server", None)])
def test_a_pickled_pipeline_sends_no_key_that_was_meant_for_another_server(llm, server, monkeypatch, api_key, sent):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert tiny.triples(pickle.loads(pickle.dumps(llm(api_key=api_key)))("Oslo")) == OSLO
    assert server.requests[0].headers.get("authorization") == sent


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_does_not_share_its_parents_connection(llm, server, monkeypatch):
    monkeypatch.setattr(server.RequestHandlerClass, "protocol_version", "HTTP/1.1")  # which keeps connections open
    ner = llm()
    ner("Oslo")
    child = multiprocessing.get_context("fork").Process(target=ner, args=("Lima",), daemon=True)
    child.start()
    child.join(60)
    parents, childs = server.requests
    assert (child.exitcode, childs.port == parents.port) == (0, False)


@pytest.mark.parametrize(("sign", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
def test_a_stopped_run_pays_nothing_twice_and_needs_no_torch(server, tmp_path, llm, sign, status):
    texts = [f"Oslo is number {number}." for number in range(10)]
    (tmp_path / "raw.txt").write_text("\n".join(texts))
    hangs, released = threading.Event(), threading.Event()
    server.hook = lambda request: (hangs.set(), released.wait(120), None)[2] if request.text == texts[6] else None
    program = "import sys; sys.modules['torch'] = None; from hf_ner.cli.main import main; sys.exit(main())"
    flags = ["--types", "PER,ORG,LOC", "--base_url", server.url, "--concurrency", "1", "--reply_cache", "cache"]
    process = subprocess.Popen(
        [sys.executable, "-c", program, "predict", "openai:m", "raw.txt", *flags],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        assert hangs.wait(60)
        process.send_signal(sign)
        assert process.wait(60) == status
    finally:
        process.kill()
        released.set()
    server.requests.clear()
    assert all(llm()(texts))
    assert sorted(request.text for request in server.requests) == texts[6:]
