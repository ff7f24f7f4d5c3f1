import math
from dataclasses import replace

import pytest

from hf_ner.auditing.findings import examine
from hf_ner.auditing.judges import Choice, ClassicJudge, NeuralJudge
from hf_ner.classic.options import OPTIONS
from hf_ner.classic.training import fit_classic
from hf_ner.data.example import Entity, Example
from hf_ner.models.classes import MODELS
from tests import tiny


def example(marked):
    return Example.from_row(tiny.example(marked))


@pytest.fixture
def judge(trained, tmp_path):
    def of(kind, flatten=None):
        if kind in MODELS:
            return NeuralJudge(MODELS[kind].from_pretrained(trained(kind)), flatten)
        (template := tmp_path / "template").write_text("U0:%x[0,0]\nU1:%x[-1,0]\nB0:%x[0,0]\nB\n")
        kind, options = ("template-crf", {"template": str(template)}) if kind == "paired" else (kind, {})
        examples = list(map(example, tiny.sentences("crf")[:6] * 3))
        return ClassicJudge(fit_classic(kind, examples, OPTIONS[kind](**options))[0], flatten)

    return of


def disputed(judge, *examples):
    """The label and the suggestion, each as its words and its type, wherever the model prefers its own."""
    return [
        tuple(side and f"{side.text_in(examples[number].text)} {side.label}" for side in (each.gold, each.predicted))
        for number, each, log_odds in examine(judge, dict(enumerate(examples)))
        if log_odds > 0
    ]


@pytest.mark.parametrize("kind", [*MODELS, *OPTIONS, "paired"])
def test_every_model_finds_each_kind_of_mistake(judge, kind):
    marked = [
        "[Oslo|LOC] and [Lima|LOC]",
        "We met in [Oslo|ORG]",
        "[Ada Lovelace|PER] left Acme for [New York|LOC].",
        "[Ada Lovelace|PER] left [Acme|ORG] [for New York|LOC].",
        "[Nothing|ORG] here.",
        "We met in [Osl|LOC]o",
    ]
    assert disputed(judge(kind), *map(example, marked)) == [
        ("Oslo ORG", "Oslo LOC"),
        (None, "Acme ORG"),
        ("for New York LOC", "New York LOC"),
        ("Nothing ORG", None),
        ("Osl LOC", "Oslo LOC"),
    ]


@pytest.mark.parametrize("kind", ["crf", "softmax", *OPTIONS, "paired"])
def test_odds_agree_with_the_score_of_an_entity_by_enumeration(judge, kind):
    model, text = judge(kind), "New York"
    found = Entity.from_prediction(model.ner(text)[0])
    types = sorted(model.types)
    firsts, seconds = ([(), *((Entity(*word, label),) for label in types)] for word in [(0, 3), (4, 8)])
    labellings = [first + second for first in firsts for second in seconds] + [(Entity(0, 8, each),) for each in types]
    log_odds = model.log_odds(Choice(Example(text), Example(text, labels)) for labels in labellings)
    weights = {
        labels: math.exp(odds) for labels, odds in zip(labellings, log_odds, strict=True) if not math.isnan(odds)
    }
    share = sum(weight for labels, weight in weights.items() if found in labels) / sum(weights.values())
    assert 1 - share == pytest.approx(1 - found.score, rel=0.02, abs=1e-6)


@pytest.mark.parametrize("head", ["span", "layered", "generative", "fragments"])
def test_each_layer_of_nested_labels_is_checked(judge, head):
    marked = "他在[北京大学|ORG]读书。", "We left [[Lima|LOC] Post|PER] for [Ada|PER]."
    assert disputed(judge(head), *map(example, marked)) == [(None, "北京 LOC"), ("Lima Post PER", "Lima Post ORG")]


def test_discontinuous_labels_are_checked_by_the_head_that_learns_them(judge):
    wrong = example("We met in [Ada|LOC1] x and [Lovelace|LOC1]")
    assert disputed(judge("fragments"), wrong) == [("Ada Lovelace LOC", "Ada Lovelace PER")]
    assert not [pair for pair in disputed(judge("crf"), wrong) if pair[0]]


@pytest.mark.parametrize("kind", ["crf", "template-crf"])
def test_what_a_model_was_not_trained_for_is_no_mistake(judge, kind):
    assert (
        disputed(judge(kind, "outer"), example("[[Ada|ORG] Lovelace|PER] left [Acme|FIRM] for [New York|LOC].")) == []
    )


def test_partial_labels_can_be_wrong_but_not_missing(judge):
    given = example("Ada Lovelace left Acme for [New York|ORG].")
    marks = [{"complete_for": ()}, {"complete_for": ("PER",)}, {"unknown": ((0, 12),)}]
    missed = [[], [(None, "Ada Lovelace PER")], [(None, "Acme ORG")]]
    for mark, expected in zip(marks, missed, strict=True):
        assert disputed(judge("crf"), replace(given, **mark)) == [*expected, ("New York ORG", "New York LOC")]


def test_labels_that_would_become_one_are_judged_together(judge):
    split = example("[Ada|PER] [Lovelace|PER] left [Acme|ORG] for [New York|LOC].")
    first, second = (finding for finding in examine(judge("crf"), {0: split}) if finding.log_odds)
    assert first.log_odds == second.log_odds > 0


@pytest.mark.parametrize("kind", ["crf", "template-crf"])
def test_a_mistake_far_into_a_long_text_is_found_where_it_is(judge, kind):
    right = "We met in [Oslo|LOC] and left. " * 60
    findings = examine(judge(kind), {0: (long := example(right + "We met in [Oslo|ORG] and left. " + right))})
    assert max(findings, key=lambda finding: finding.log_odds).outcome.gold == long.entities[60]
