from hf_ner.auditing.findings import Finding
from hf_ner.auditing.ranking import rank
from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.analysis import Outcome


def scores(*places):
    """Each place is a name, its label, the model's type, and the log-odds. Returns the score of each suspect's name."""
    findings, examples = [], []
    for number, (name, label, found, log_odds) in enumerate(places):
        given, suggested = label and Entity(0, len(name), label), found and Entity(0, len(name), found, 0.9)
        examples.append(Example(f"{name} .", (given,) if given else ()))
        findings += [Finding(number, Outcome(given, suggested), log_odds)] if given or suggested else []
    return {places[suspect.number][0]: suspect.score for suspect in rank(findings, examples)}


USUAL = [("Lima", "LOC", "LOC", 0), ("Ada", "PER", "PER", 0)] * 200


def test_longer_odds_come_first():
    assert list(scores(*USUAL, ("a", "PER", "LOC", 3), ("b", "PER", "LOC", 6), ("c", "PER", "LOC", -1))) == ["b", "a"]


def test_the_same_name_elsewhere_speaks_for_or_against_a_label():
    found = scores(*USUAL, ("Oslo", "PER", "LOC", 4), ("Lima", "PER", "LOC", 4), ("Ada", "PER", "LOC", 4))
    assert list(found) == ["Lima", "Oslo"]


def test_a_name_that_mostly_has_no_label_is_hardly_missed_and_likely_spurious():
    plain = [("May", None, None, 0), ("Will", None, None, 0)] * 5
    missed = [(name, None, "PER", 9) for name in ("May", "Eve", "Ada")]
    found = scores(*USUAL, *plain, *missed, ("Will", "PER", None, 4), ("Bob", "PER", None, 4))
    assert found["Ada"] > found["Eve"] > found.get("May", 0) and found["Will"] > found["Bob"]


def test_a_type_that_the_models_never_find_is_not_suspected_for_that():
    assert scores(*USUAL, *((name, "RARE", "PER", 9) for name in "abc"), ("d", "LOC", "PER", 4)).keys() == {"d"}


def test_a_kind_of_mistake_that_is_common_in_the_data_rises():
    one = ("Oslo", "PER", "LOC", 3)
    others = [(f"name{number}", "PER", "LOC", 9) for number in range(20)]
    assert scores(*USUAL, one, *others)["Oslo"] > 1.4 * scores(*USUAL, one)["Oslo"]
