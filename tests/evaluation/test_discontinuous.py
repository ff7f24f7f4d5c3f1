"""Scoring and showing discontinuous entities."""

import json
from dataclasses import replace

import pytest

import hf_ner
from hf_ner.data.example import Entity, Example
from hf_ner.data.reading import read_examples
from hf_ner.evaluation.html import render_html
from hf_ner.evaluation.metric import SpanMetric
from hf_ner.evaluation.report import build_report
from hf_ner.modeling.spans import Schema, Span

TEXT = "pain in my legs and arms"
LEGS, WHOLE = Entity(0, 15, "ADR"), Entity(0, 24, "ADR")
ARMS, FEWER_WORDS = WHOLE.over([(0, 10), (20, 24)]), WHOLE.over([(0, 7), (20, 24)])
GOLD = Example(TEXT, (ARMS, LEGS))


@pytest.mark.parametrize("wrong", [WHOLE, FEWER_WORDS])
def test_every_fragment_must_match(wrong):
    figures = build_report([(GOLD, [LEGS, wrong])]).to_dict()
    assert (figures["f1"], figures["discontinuous"]["f1"], figures["errors"]["wrong_boundary"]) == (0.5, 0, 1)
    assert "seqeval" not in figures


def test_they_are_also_scored_alone():
    found = [LEGS, ARMS, FEWER_WORDS]
    report = build_report([(GOLD, found)])
    alone = {"precision": 0.5, "recall": 1, "f1": 2 / 3, "support": 1}
    assert (report.figures["f1"], report.figures["discontinuous"]) == (0.8, alone)
    assert "discontinuous 50.00 100.00 66.67 1" in " ".join(report.to_text().split())
    assert "ADR: pain in arms" in render_html(report)
    rows = [entity.to_row() for entity in found]
    assert SpanMetric().compute(predictions=[rows], references=[GOLD.entities])["discontinuous"] == alone
    assert "discontinuous" not in build_report([(Example(TEXT, (LEGS,)), [LEGS])]).figures


def test_partial_labels_do_not_rule_out_an_entity_that_shares_words():
    example = replace(GOLD, entities=(LEGS,), complete_for=())
    assert example.judged([LEGS, WHOLE.over([(5, 10), (20, 24)]), Entity(5, 24, "ADR")]) == [LEGS, Entity(5, 24, "ADR")]


def test_fragments_move_with_the_spacing(tmp_path):
    spaced = {"text": TEXT.replace(" ", "  "), "entities": [WHOLE.over([(0, 12), (25, 29)]).to_row()]}
    (tmp_path / "gold.jsonl").write_text(json.dumps({"text": TEXT, "entities": [ARMS.to_row()]}))
    (tmp_path / "found.jsonl").write_text(json.dumps(spaced))
    assert hf_ner.score(tmp_path / "gold.jsonl", tmp_path / "found.jsonl").figures["discontinuous"]["f1"] == 1


def test_highlight_numbers_the_fragments():
    shown = hf_ner.highlight(TEXT, [LEGS.to_row(), ARMS.to_row()])
    assert str(shown) == "[[pain in my ADR #1] legs ADR] and [arms ADR #1]"


class Fixed:
    schema = Schema(["ADR"])

    def tag(self, documents, options):
        for _ in documents:
            yield [Span(0, 24, "ADR", 0.9, {"fragments": [(0, 4), (5, 11), (21, 24)]}), Span(0, 15, "ADR", 0.8)]


def test_the_pipeline_tidies_each_fragment():
    arms, legs = hf_ner.NerPipeline(Fixed())(TEXT.split(), is_split_into_words=True)
    assert (arms["word"], arms["fragments"], arms["end"]) == ("pain in my arms", [[0, 10], [20, 24]], 24)
    assert "fragments" not in legs


def test_a_rule_that_matches_in_a_gap_leaves_the_entity():
    ner = hf_ner.Rules(patterns={"WORD": "and"}).wrap(hf_ner.NerPipeline(Fixed()))
    assert [entity["word"] for entity in ner(TEXT)] == ["pain in my rms", "pain in my legs", "and"]


@pytest.mark.parametrize("name", ["found.jsonl", "found.csv", "found.parquet", "brat"])
def test_predictions_are_written_whole(name, tmp_path):
    hf_ner.predict(Fixed(), text=TEXT, output=tmp_path / name, to="brat" if name == "brat" else None)
    (example,) = read_examples(tmp_path / name)
    assert example.entities == (WHOLE.over([(0, 10), (21, 24)]), LEGS)
