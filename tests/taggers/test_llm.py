"""`openai:MODEL` against a stand-in: what is sent, and where the answer's mentions are placed."""

import json
import random
import re
from itertools import count, islice

import jsonschema
import pytest

import hf_ner
from hf_ner import NerError
from tests import tiny
from tests.llm_server import Response, completion, failure, mentions

LONG_NAME = "Bank of the Republic of New York and Oslo"


def marked(text, entities):
    """`[Oslo|LOC]`, with `?` after a type that is a guess."""
    marks = [(entity["start"], 1, -entity["end"], "[") for entity in entities]
    marks += [(e["end"], 0, -e["start"], f"|{e['entity_group']}{'?' * (e['score'] < 1)}]") for e in entities]
    for place, *_, mark in sorted(marks, reverse=True):
        text = text[:place] + mark + text[place:]
    return text


@pytest.mark.parametrize(
    ("expected", "listed", "dropped"),
    [
        ("[Oslo|LOC] and [Oslo|LOC]", "Oslo=LOC;Oslo=LOC", 0),
        ("[Oslo|LOC] and [Oslo|LOC?]", "Oslo=LOC", 0),
        ("[Oslo|LOC]", "Oslo=LOC;Oslo=LOC", 0),
        ("[Lima|LOC], [Oslo|LOC]", "Oslo=LOC;Lima=loc", 0),
        ("[Paris|PER] flew to [Paris|LOC].", "Paris=PER;Paris=LOC", 0),
        ("[Paris|PER?] is here.", "Paris=PER;Paris=LOC", 0),
        ("In [May|PER?], [Ada|PER] met [May|PER].", "Ada=PER;May=PER", 0),
        ("Annual Joanna [Ann|PER]'s", "Ann=PER", 0),
        ("Annual report", "Ann=PER", 1),
        ("McDonald and [Donald|PER]", "Donald=PER", 0),
        ("[Boeing|ORG]747", "Boeing=ORG", 0),
        ("[Apple|ORG] sells no apple", "Apple=ORG", 0),
        ("[OSLO|LOC] or [Oslo|LOC]", "Oslo=LOC;Oslo=LOC", 0),
        ("[APPLE|ORG] and [Apple|PER]", "APPLE=ORG;Apple=PER;Apple=PER", 0),
        ("[New York|LOC] and [York|LOC]", "York=LOC;new york=LOC", 0),
        ("[New York|LOC]", "New York=LOC;York=LOC", 1),
        ("to [New \u00a0 York|LOC] , [U . S .|LOC]", "New York=LOC;U.S.=LOC", 0),
        ("[Stra\u00dfe|LOC] [İzmir|LOC] [Zu\u0308rich|LOC] [Lima|LOC]", "STRASSE=LOC;Izmir=LOC;Zürich=LOC;Lima=LOC", 0),
        ("😀 [O’Neil|PER], [Os\u00adlo|LOC] [Rolls–Royce|ORG]", "O'Neil=PER;Oslo=LOC;Rolls-Royce=ORG", 0),
        ("我在[北京|LOC]的[ＩＢＭ|ORG]见了[张 三|PER]和[张三丰|PER]", "北 京=LOC;IBM=ORG;张三=PER;张三丰=PER", 0),
        ("[서울|LOC]에서 [กรุงเทพ|LOC]มหานคร", "서울=LOC;กรุงเทพ=LOC", 0),
        ("[C++ (Ltd.)|ORG] *", "C++ (Ltd.)=ORG;.*=ORG", 1),
        ("[Oslo|LOC] in 1990", "Oslo=LOC;Bergen=LOC;=LOC;1990=DATE", 3),
        ("\ud83d [Oslo|LOC]", "Oslo=LOC", 0),
    ],
    ids=ascii,
)
def test_mentions_are_grounded(llm, server, expected, listed, dropped):
    text, ner = tiny.example(expected)["text"], llm()
    server.script.append(mentions(*(pair.split("=") for pair in listed.split(";"))))
    assert marked(text, ner(text)) == expected
    assert ner.tagger.usage["dropped"] == dropped


@pytest.mark.parametrize(
    ("expected", "listed"),
    [
        ("他在[[北京|LOC]大学|ORG]，不在[北京|LOC]", "北京大学=ORG;北京=LOC;北京=LOC"),
        ("[New York|LOC] and [York|LOC]", "New York=LOC;York=LOC"),
        ("[[[Oslo|LOC] Post|ORG] Club|ORG]", "Oslo Post Club=ORG;Oslo Post=ORG;Oslo=LOC"),
    ],
)
def test_nested_mentions(llm, server, expected, listed):
    text = tiny.example(expected)["text"]
    server.script.append(mentions(*(pair.split("=") for pair in listed.split(";"))))
    assert marked(text, llm(nested=True)(text)) == expected


def long_example(names, filler, space):
    rng = random.Random(0)
    words = (f"[{name}|{names[name]}]" if (name := rng.choice([*names, *[None] * 5])) else None for _ in range(1500))
    return tiny.example(space.join(word or f"{filler}{rng.randrange(99)}" for word in words))


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("names", "filler", "space"),
    [
        ({LONG_NAME: "ORG", "New York": "LOC", "Oslo": "LOC", "Bank": "ORG"}, "x", " "),
        ({"北京大学第一医院": "ORG", "北京": "LOC", "医院": "ORG"}, "在", "，"),
    ],
)
def test_no_entity_is_lost_or_doubled_at_a_seam(llm, server, names, filler, space, nested):
    """Where a piece ends inside a long name, the stand-in finds the shorter names in it."""
    server.names, row = names, long_example(names, filler, space)
    found = llm(nested=nested)(row["text"])
    assert len(server.requests) > 5
    assert tiny.triples(found) == tiny.triples(row["entities"])


@pytest.mark.parametrize(
    "response",
    [
        completion('{"entities": [{"text": "Os', "length"),
        failure(400, "The request exceeds the available context size"),
    ],
)
def test_a_piece_that_is_too_long_is_halved(llm, server, response):
    server.hook = lambda request: response if len(request.text) > 500 else None
    row = tiny.example(" ".join(f"x{number} [Oslo|LOC] y" for number in range(120)))
    assert tiny.triples(llm()(row["text"])) == tiny.triples(row["entities"])
    asked = len(server.requests)
    assert tiny.triples(llm()(row["text"])) == tiny.triples(row["entities"])
    assert len(server.requests) == asked


def test_the_request_has_the_types_and_a_strict_schema(llm, server):
    types = {"LOC": {"description": "a place", "examples": ["北京"]}, "PER": None}
    assert llm(types=types, extra_body='{"seed": 1, "temperature": null}')(["Oslo", " ", ""])[1:] == [[], []]
    (request,) = server.requests
    assert request.text == "Oslo"
    assert '- LOC: a place (examples: ["北京"])\n- PER\n' in request.body["messages"][0]["content"]
    assert request.body["seed"] == 1
    assert "temperature" not in request.body
    schema = jsonschema.Draft202012Validator(request.body["response_format"]["json_schema"]["schema"])
    assert schema.is_valid({"entities": [{"text": "Oslo", "type": "LOC"}]})
    for wrong in ({"text": "Oslo", "type": "ORG"}, {"text": "Oslo"}, {"text": "Oslo", "type": "LOC", "start": 0}):
        assert not schema.is_valid({"entities": [wrong]})


@pytest.mark.parametrize(
    "form",
    [
        "```json\nANSWER\n```",
        "```JSON ANSWER```",
        "```\r\nANSWER\r\n```\r\n",
        '<think>Is it\n{"entities": []}\n?</think>ANSWER',
        "[THINK]A city.[/THINK]ANSWER",
        "Here they are:\n\n```json\nANSWER\n```\n\nOslo is a city [1].",
        "ANSWER\nI hope this helps!",
        '[\n  {"text": "Oslo", "type": "LOC"}\n]',
        '{"entities": [{"entity": "Oslo", "label": "LOC", "start": 0}]}',
    ],
)
def test_a_server_that_ignores_the_schema_may_dress_the_answer_up(llm, server, form):
    server.script.append(completion(form.replace("ANSWER", '{"entities": [{"text": "Oslo", "type": "LOC"}]}')))
    assert tiny.triples(llm()("To Oslo")) == [(3, 7, "LOC")]
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('```json\n{"entities": []}\n```\nThe text names nobody.', []),
        ('{"entities": [{"text": 10001, "type": "LOC"}]}', [(9, 14, "LOC")]),
        ('{"entities": [{"text": "New\nYork", "type": "LOC"}]}', [(0, 3, "LOC"), (4, 8, "LOC")]),
    ],
)
def test_loose_json_is_read(llm, server, content, expected):
    server.script.append(completion(content))
    assert tiny.triples(llm()("New\nYork 10001")) == expected
    assert len(server.requests) == 1


@pytest.mark.parametrize(("content", "field"), [(None, "reasoning"), ("", "reasoning_content")])
def test_the_answer_may_come_as_the_reasoning(llm, server, content, field):
    server.script.append(completion(content, **{field: '{"entities": [{"text": "Oslo", "type": "ORG"}]}'}))
    assert tiny.triples(llm()("To Oslo")) == [(3, 7, "ORG")]


def test_no_tokens_are_reported_if_the_server_counts_none(llm, server, caplog):
    caplog.set_level("INFO", "hf_ner")
    server.script.append(Response(200, {"choices": mentions(("Oslo", "LOC")).body["choices"]}))
    assert llm()(["Oslo"])[0]
    assert "requests answered: 1" in caplog.text
    assert " tokens" not in caplog.text


def test_an_endless_stream_is_read_only_a_little_ahead(llm, server):
    numbers = count()
    found = llm(concurrency=2)(f"{'x' * number} Oslo" for number in numbers)
    assert [entities[0]["start"] for entities in islice(found, 30)] == list(range(1, 31))
    assert next(numbers) <= 30 + 16


def test_commands_take_it_as_a_model(cli, server, tmp_path):
    (tmp_path / "types.yaml").write_text("LOC: a place\n")
    (tmp_path / "names.txt").write_text("Acme\n")
    gold = tmp_path / "gold.jsonl"
    gold.write_text(json.dumps(tiny.example("[Ada Lovelace|PER] left [Acme|ORG] for [Oslo|LOC].")))
    flags = ["--types", tmp_path / "types.yaml", "--types", "PER", "--base_url", server.url]
    flags += ["--reply_cache", tmp_path / "cache"]
    status, output, errors = cli("predict", "openai:m", gold, *flags)
    assert (status, tiny.triples(json.loads(output)["entities"])) == (0, [(0, 12, "PER"), (27, 31, "LOC")])
    assert "100 prompt tokens and 10 completion tokens" in errors
    status, output, _ = cli("evaluate", "openai:m", gold, *flags, "--dictionary", f"ORG={tmp_path}/names.txt", "--json")
    assert (status, json.loads(output)["f1"], len(server.requests)) == (0, 1, 1)
    status, _, errors = cli("predict", "openai:m", gold, *flags, "-o", tmp_path / "types.yaml", "--overwrite")
    assert (status, (tmp_path / "types.yaml").read_text()) == (2, "LOC: a place\n")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("openai:", {}, "model's name"),
        ("openai:m", {"types": None}, "--types"),
        ("openai:m", {"base_url": "127.0.0.1:8080"}, "whole address"),
        ("openai:m", {"base_url": "http://127.0.0.1:port/v1"}, "whole address"),
        ("openai:m", {"concurrency": 0}, "concurrency must be"),
        ("openai:m", {"extra_body": "[1]"}, "JSON object"),
        ("openai:m", {"extra_body": {"stream": True}}, "cannot set stream"),
        ("openai:m", {"revision": "v2"}, "takes no revision"),
        ("openai:m", {"reply_cache": __file__}, "no folder to write in"),
        ("gliner:m", {}, "--base_url applies only"),
        ("out", {}, "--types applies only"),
    ],
)
def test_a_mistake_shows_before_any_request(server, name, options, message):
    with pytest.raises(NerError, match=re.escape(message)):
        hf_ner.load(name, **{"types": "LOC", "base_url": server.url} | options)
