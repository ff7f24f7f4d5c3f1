import json
import pickle

import pytest

from hf_ner.data.example import Entity
from hf_ner.evaluation.scores import Tally


def tally_of(*texts):
    tally = Tally()
    for gold, predicted in texts:
        tally.add(gold, predicted)
    return tally


def test_micro_macro_and_per_label_scores():
    gold = [Entity(0, 2, "LOC"), Entity(0, 4, "ORG"), Entity(5, 7, "LOC"), Entity(8, 9, "LOC")]
    predicted = [Entity(0, 2, "LOC", 0.9), Entity(0, 4, "ORG", 0.8), Entity(5, 7, "PER", 0.7)]
    scores = tally_of((gold, predicted)).scores()
    assert json.loads(json.dumps(scores)) == scores
    assert scores.pop("per_label") == {
        "LOC": {"precision": 1.0, "recall": 1 / 3, "f1": 0.5, "support": 3},
        "ORG": {"precision": 1.0, "recall": 1.0, "f1": 1.0, "support": 1},
        "PER": {"precision": 0.0, "recall": 0.0, "f1": 0.0, "support": 0},
    }
    assert scores == pytest.approx({"precision": 2 / 3, "recall": 0.5, "f1": 4 / 7, "macro_f1": 0.5, "support": 4})


def test_a_span_only_matches_in_its_own_text():
    assert tally_of(([Entity(0, 1, "A")], []), ([], [Entity(0, 1, "A")])).scores()["f1"] == 0


def test_a_repeated_entity_counts_once():
    scores = tally_of(([Entity(0, 1, "A")] * 2, [Entity(0, 1, "A", 0.5), Entity(0, 1, "A", 0.6)])).scores()
    assert (scores["support"], scores["precision"]) == (1, 1)


def test_no_entities_score_zero():
    assert Tally().scores() == {"precision": 0, "recall": 0, "f1": 0, "macro_f1": 0, "support": 0, "per_label": {}}


def test_tallies_of_two_processes_add_up():
    first = [Entity(0, 1, "A")], [Entity(0, 1, "A"), Entity(2, 3, "B")]
    second = [Entity(0, 1, "A"), Entity(4, 5, "C")], []
    assert tally_of(first) + pickle.loads(pickle.dumps(tally_of(second))) == tally_of(first, second)
