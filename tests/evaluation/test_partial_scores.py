import json
import re
from dataclasses import replace

import pytest

from hf_ner import NerError
from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.html import render_html
from hf_ner.evaluation.report import build_report
from hf_ner.evaluation.scores import tally

TEXT = "Ada left Oslo for Lima"
ADA, LEFT, OSLO, LIMA = (Entity(*span, 0.9) for span in [(0, 3, "PER"), (4, 8, "PER"), (9, 13, "LOC"), (18, 22, "LOC")])
FOUND = [ADA, LEFT, OSLO]


def example(*entities, **marks):
    return Example(TEXT, entities, **marks)


@pytest.mark.parametrize("marks", [{"complete_for": ()}, {"unknown": ((4, 13),)}], ids=["partial", "unknown"])
def test_partial_labels_give_recall_and_nothing_called_f1_or_precision(marks):
    gold = example(ADA, LIMA, **marks)
    report = build_report([(gold, FOUND)] * 2, parents={"LOC": "name", "PER": "name"}, train=[example(ADA)])
    report = report.compared_with(build_report([(gold, [])] * 2))
    figures = report.to_dict()
    assert (figures["recall"], figures["support"], figures["partial"]) == (0.5, 4, {"texts": 2, "unjudged": 4})
    assert (figures["comparison"]["recall"], figures["comparison"]["difference"]) == (0, 0.5)
    assert figures["recall_interval"]["low"] == figures["recall_interval"]["high"] == 0.5
    assert figures["by_seen"] == {"seen": {"recall": 1, "support": 2}, "unseen": {"recall": 0, "support": 2}}
    page = re.sub(r"<style>.*?</style>", "", render_html(report), flags=re.S)
    for shown in (json.dumps(figures), report.to_text(), repr(report), page):
        assert not re.search("f1|precision", shown, re.I)
    assert "labelled recall" in report.to_text() and "labelled recall" in page
    with pytest.raises(NerError, match="all partial"):
        report.at_precision(0.9)


def test_a_type_that_every_text_is_complete_for_has_true_figures():
    full = build_report([(example(ADA, OSLO, LIMA), FOUND)]).to_dict()
    report = build_report([(example(ADA, OSLO, complete_for=("PER",)), FOUND)])
    assert report.figures["per_label"] == {"LOC": {"recall": 1, "support": 1}, "PER": full["per_label"]["PER"]}
    assert "f1" not in report.figures
    assert report.figures["calibration"]["entities"] == 2
    assert report.at_precision(0.6).figures["at_precision"]["best_precision"] == 0.5


def test_merged_corpora_give_figures_on_the_texts_that_are_complete_for_each_type():
    pairs = [(example(ADA, complete_for=("PER",)), FOUND), (example(OSLO, LIMA, complete_for=("LOC",)), FOUND)]
    per_label = build_report(pairs).figures["per_label"]
    assert per_label["PER"]["complete"] == {"precision": 0.5, "recall": 1, "f1": 2 / 3, "support": 1, "texts": 1}
    assert per_label["LOC"]["complete"] == {"precision": 1, "recall": 0.5, "f1": 2 / 3, "support": 2, "texts": 1}
    assert "in the texts complete for it" in build_report(pairs).to_text()
    assert (tally(pairs[:1]) + tally(pairs[1:])).scores() == tally(pairs).scores()


def test_agreement_is_f1_on_complete_labels():
    gold = example(ADA, LIMA)
    assert tally([(gold, FOUND)]).agreement == tally([(gold, FOUND)]).scores()["f1"] == 0.4
    assert tally([(replace(gold, complete_for=()), FOUND)]).agreement == 2 / 3
