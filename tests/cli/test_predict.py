import io
import json
import re
import sys

import pytest

import hf_ner
from hf_ner import NerPipeline
from hf_ner.cli.main import main
from hf_ner.modeling.spans import Schema, Span
from tests.tiny import triples


def records(output):
    return [json.loads(line) for line in output.splitlines()]


def test_text(cli, trained):
    status, output, errors = cli("predict", trained(), "--text", "我住在北京市。")
    entity = {"start": 3, "end": 6, "label": "LOC", "score": pytest.approx(1, abs=0.1), "word": "北京市"}
    assert (status, records(output), errors) == (0, [{"text": "我住在北京市。", "entities": [entity]}], "")
    assert "北京市" in output


def test_a_line_out_for_each_line_in(cli, trained, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"We met in Oslo\r\n\r\nNothing here.\r\n")))
    found = records(cli("predict", trained(), "-")[1])
    assert [triples(record["entities"]) for record in found] == [[(10, 14, "LOC")], [], []]


def test_ids_and_other_fields_are_kept(cli, trained, tmp_path):
    (tmp_path / "in.csv").write_text('id,note,source\n007,"We met in Oslo",diary\n')
    assert (
        cli("predict", trained(), tmp_path / "in.csv", "--text_column", "note", "-o", tmp_path / "out.jsonl")[1] == ""
    )
    (record,) = records((tmp_path / "out.jsonl").read_text())
    assert (record["id"], record["source"], triples(record["entities"])) == ("007", "diary", [(10, 14, "LOC")])


def test_labelled_data_is_never_replaced_by_its_predictions(cli, trained, tmp_path):
    (gold := tmp_path / "gold.conll").write_text("in O\nOslo B-LOC\n")
    status, _, errors = cli("predict", trained(), gold, "-o", gold)
    assert (status, gold.read_text()) == (2, "in O\nOslo B-LOC\n")
    assert "is the input itself" in errors


def test_the_output_is_utf_8_in_any_locale(trained, monkeypatch):
    model, output = trained(), io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output, encoding="cp1252"))
    assert main(["predict", str(model), "--text", "我住在北京市。"]) == 0
    assert records(output.getvalue().decode())[0]["text"] == "我住在北京市。"


def test_paths_reach_the_output(cli, trained):
    (record,) = records(cli("predict", trained("hierarchical"), "--text", "We met in Oslo")[1])
    assert [step["label"] for step in record["entities"][0]["path"]] == ["LOC"]


def test_a_terminal_also_gets_colour(cli, trained, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, output, errors = cli("predict", trained(), "--text", "We met in Oslo")
    assert "\x1b[" in errors
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["MODEL", "We met in Oslo"], "put --text before it"),
        (["./no/such/model", "--text", "x"], "not a model's folder"),
        (["MODEL", "missing.txt"], "missing.txt"),
        (["MODEL", "file.txt", "--text", "x"], "not both"),
        (["MODEL", "--text", "x", "--device", "abacus"], "abacus"),
    ],
)
def test_mistakes(cli, trained, words, message):
    status, output, errors = cli("predict", *(trained() if word == "MODEL" else word for word in words))
    assert (status, output) == (2, "")
    assert message in errors


def test_the_texts_most_worth_labelling_come_first(cli, trained):
    texts = ["We met in Oslo", "Nothing here.", "Lovelace in york Qq", "left Ada new", "Lovelace in york Qq"]
    flags = [word for text in texts for word in ("--text", text)]
    everything = [
        json.loads(line) for line in cli("predict", trained(), *flags, "--least_confident", 9)[1].splitlines()
    ]
    assert sorted(record["text"] for record in everything) == sorted(set(texts))
    for record in everything:
        assert 0 <= record["confidence"] <= min((entity["score"] + 1e-4 for entity in record["entities"]), default=1)
    assert everything[0]["confidence"] < everything[-1]["confidence"]
    assert all(entity["label"] for record in everything for entity in record["entities"])
    assert json.loads(cli("predict", trained(), *flags, "--least_confident", 1)[1]) == everything[0]
    assert json.loads(cli("predict", trained(), *flags, "--word_budget", 3)[1])["text"] in texts[1::2]


class Years:
    schema = Schema(["YEAR"])

    def tag(self, documents, options):
        for document in documents:
            found = re.finditer(r"\d{4}", document.text)
            yield [Span(*match.span(), "YEAR", 0.9 if match[0] < "3" else 0.2) for match in found]


@pytest.mark.parametrize("wrapped", [False, True], ids=["tagger", "pipeline"])
def test_any_tagger_can_be_run_and_scored(wrapped, tmp_path):
    (gold := tmp_path / "gold.conll").write_text("1867 B-YEAR\nto O\n9999 O\n")
    model, options = (NerPipeline(Years(), min_score=0.5), {}) if wrapped else (Years(), {"min_score": 0.5})
    hf_ner.predict(model, gold, tmp_path / "found.jsonl", **options)
    (record,) = records((tmp_path / "found.jsonl").read_text())
    assert triples(record["entities"]) == [(0, 4, "YEAR")]
    assert hf_ner.evaluate(model, gold, html=tmp_path / "page.html", **options).to_dict()["f1"] == 1
    assert "YEAR" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert hf_ner.evaluate(model, gold, min_score=0.1).to_dict()["precision"] == 0.5
