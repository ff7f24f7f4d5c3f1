import json
import random

import numpy as np
import pytest

from hf_ner import NerError
from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.html import render_html
from hf_ner.evaluation.report import build_report


def report_of(scored):
    """Each text has one gold entity, and one prediction with the given score, which is right or wrong."""
    gold = Example("Oslo", (Entity(0, 4, "LOC"),))
    return build_report((gold, [Entity(0, 4, "LOC" if right else "PER", score)]) for score, right in scored)


def drawn(count):
    rng = random.Random(0)
    scores = [rng.randrange(65) / 64 for _ in range(count)]
    return [(score, rng.random() < score**2) for score in scores]


def test_the_error_agrees_with_numpy_histograms():
    scores, right = np.array(scored := drawn(300)).T
    gaps, _ = np.histogram(scores, bins=10, range=(0, 1), weights=scores - right)
    section = report_of(scored).to_dict()["calibration"]
    assert section["ece"] == pytest.approx(np.abs(gaps).sum() / 300)
    assert [row["count"] for row in section["bins"]] == np.histogram(scores, bins=10, range=(0, 1))[0].tolist()


@pytest.mark.parametrize("wanted", [0.1, 0.5, 0.75, 0.9, 1])
def test_the_threshold_is_the_lowest_that_works(wanted):
    scores, right = np.array(scored := drawn(100)).T
    lowest = min(score for score in scores if right[scores >= score].mean() >= wanted)
    section = report_of(scored).at_precision(wanted).to_dict()["at_precision"]
    assert (section["threshold"], section["recall"]) == (lowest, right[scores >= lowest].sum() / 100)


def test_a_precision_out_of_reach():
    report = report_of([(0.9, True), (0.9, False), (0.2, False)]).at_precision(0.95)
    assert report.to_dict()["at_precision"] == {"wanted": 0.95, "threshold": None, "best_precision": 0.5}
    assert "No score threshold reaches precision 95.00; the best is 50.00." in report.to_text()
    assert render_html(report).count("<rect") == 2


@pytest.mark.parametrize("score", [None, 87.0, float("nan")])
def test_only_probabilities_are_checked(score):
    report = report_of([(score, True)])
    assert "calibration" not in report.to_dict() and "Reliability" not in render_html(report)


def test_a_threshold_needs_every_score():
    with pytest.raises(NerError, match="1 have none"):
        report_of([(0.5, True), (None, True)]).at_precision(0.9)


def test_from_the_command_line(cli, tmp_path):
    entities = [{"start": 0, "end": 1, "label": "A", "score": 0.75}, {"start": 2, "end": 3, "label": "A", "score": 0.5}]
    files = tmp_path / "gold.jsonl", tmp_path / "found.jsonl"
    for count, path in enumerate(files, 1):
        path.write_text(json.dumps({"text": "a b", "entities": entities[:count]}))
    output = cli("score", *files, "--precision", 0.95)[1]
    assert "calibration error 37.50" in output and "use --min_score 0.75: precision 100.00 and recall 100.00" in output
    status, _, errors = cli("score", *files, "--precision", 95)
    assert status == 2 and "such as 0.95" in errors
