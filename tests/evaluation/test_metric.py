import random
import socket

import numpy as np
import pytest
from seqeval.metrics import classification_report
from seqeval.metrics.sequence_labeling import get_entities

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.metric import SpanMetric
from hf_ner.evaluation.report import build_report
from hf_ner.modeling.errors import NerError

OSLO = {"start": 10, "end": 14, "label": "LOC"}


@pytest.fixture
def metric(tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail("The metric must not use the network.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    return SpanMetric(cache_dir=str(tmp_path))


def seqeval_report(gold, predicted):
    report = classification_report(gold, predicted, output_dict=True, zero_division=0)
    return {name: {"f1": scores.pop("f1-score"), **scores} for name, scores in report.items() if name != "weighted avg"}


@pytest.mark.parametrize("prefixes", ["BI", "I", "BIES"])
@pytest.mark.parametrize("seed", range(5))
def test_equals_seqeval_on_any_tags_even_ill_formed_ones(metric, prefixes, seed):
    rng = random.Random(seed)
    tags = ["O", "O", *(f"{prefix}-{label}" for prefix in prefixes for label in ["PER", "LOC", "art-film"])]
    gold = [rng.choices(tags, k=rng.randrange(12)) for _ in range(30)]
    predicted = [[tag if rng.random() < 0.8 else rng.choice([*tags, "I-NEW"]) for tag in row] for row in gold]
    ours, theirs = metric.compute(predictions=predicted, references=gold), seqeval_report(gold, predicted)
    assert ours.pop("macro_f1") == pytest.approx(theirs.pop("macro avg")["f1"])
    micro = theirs.pop("micro avg")
    assert ours.pop("per_label") == {label: pytest.approx(scores) for label, scores in theirs.items()}
    assert ours == pytest.approx(micro)


def test_the_reports_seqeval_figure_is_that_of_seqevals_default_mode():
    def entities(tags):
        return tuple(Entity(first, last + 1, label) for label, first, last in get_entities(tags))

    rng = random.Random(0)
    tags = ["O", "B-A", "I-A", "B-B", "I-B"]
    gold = [rng.choices(tags, k=length) for length in (0, 5, 20, 300)]
    predicted = [[tag if rng.random() < 0.8 else rng.choice(tags) for tag in row] for row in gold]
    report = build_report(
        (Example("字" * len(g), entities(g)), entities(p)) for g, p in zip(gold, predicted, strict=True)
    )
    assert report.to_dict()["seqeval"] == pytest.approx(seqeval_report(gold, predicted)["micro avg"])


def test_tags_that_seqeval_misreads(metric):
    gold = [["U-LOC", "U-LOC", "B_PER", "M_PER", "E_PER", "B-art-film", "B-event-film"]]
    scores = metric.compute(predictions=gold, references=gold)["per_label"]
    assert {label: scores[label]["support"] for label in scores} == {"LOC": 2, "PER": 1, "art-film": 1, "event-film": 1}


def test_pipeline_output_and_nested_entities_over_several_batches(metric):
    found = {"entity_group": "LOC", "score": np.float32(0.9), "word": "Oslo", "start": 10, "end": np.int64(14)}
    metric.add(prediction=[], reference=[])
    metric.add_batch(predictions=[[found], []], references=[[OSLO, Entity(0, 14, "ORG")], [OSLO]])
    scores = metric.compute()
    assert (scores["precision"], scores["recall"], scores["support"]) == (1, 1 / 3, 3)
    assert metric.compute(predictions=[[OSLO]], references=[[OSLO]])["support"] == 1


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        ([[OSLO]], [[OSLO], []], "predictions for 1 texts and references for 2"),
        ([OSLO], [OSLO], "where a list should be"),
        (["B-LOC"], ["B-LOC"], "where a list should be"),
        ([[{"start": 0, "label": "LOC"}]], [[OSLO]], "is not an entity"),
        ([[1, 2]], [[1, 2]], "is not an entity"),
        ([["O"]], [["O", "O"]], r"predictions\[0\] has 1 tags and references\[0\] has 2"),
        ([["B-LOC"]], [[OSLO]], "entities on both sides"),
        ([["LOC"]], [["O"]], "'LOC' is not a tag"),
    ],
)
def test_mistakes_are_named(metric, predictions, references, message):
    with pytest.raises(NerError, match=message):
        metric.compute(predictions=predictions, references=references)
