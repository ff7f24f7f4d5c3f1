"""Near misses with their types, and the thresholds that reach a recall."""

import json
import logging

import pytest
from scipy.stats import binomtest

import hf_ner
from hf_ner import Masker, NerError, Schema, Span
from hf_ner.data.example import Entity, Example
from hf_ner.masking.recall import Leaks, count_leaks


class Stating:
    """Each text is a name, its type and how likely the model finds that."""

    schema = Schema(["LOC", "PER"])

    def tag(self, documents, options):
        for document in documents:
            name, label, score = document.text.split()
            found = Span(0, len(name), label, float(score))
            missed = found._replace(label=None, details={"types": {label: found.score}})
            yield [found] if found.score > 0.5 else [missed] if found.score >= options.near_misses else []


def validation(path, *groups):
    """Each group has so many texts of one type and score, which are labelled or not."""
    kinds = [group[1:] for group in groups for _ in range(group[0])]
    rows = (
        {"text": f"x{number:03} {label} {score}", "entities": [{"start": 0, "end": 4, "label": label}] * is_labelled}
        for number, (label, score, is_labelled) in enumerate(kinds)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_each_type_gets_the_highest_threshold_that_shows_the_recall(tmp_path, caplog, capsys):
    people = (80, "PER", 0.9, True), (18, "PER", 0.012, True), (2, "PER", 0.003, True), (42, "PER", 0.012, False)
    data = validation(tmp_path / "dev.jsonl", *people, (50, "LOC", 0.9, True), (5, "LOC", 0.2, False))
    masker = Masker(Stating())
    report = masker.tune(data, recall=0.9)
    assert report.thresholds == {"LOC": 1, "PER": 0.01}
    now, before = report.reached["PER"], report.before["PER"]
    assert (now.recall, now.precision, before.recall, before.precision) == pytest.approx((0.98, 0.7, 0.8, 1))
    assert now.interval == pytest.approx(tuple(binomtest(98, 100).proportion_ci()))
    assert masker(["Ada PER 0.012", "Bob PER 0.003", "Oslo LOC 0.2"]) == [
        "[PER] PER 0.012",
        "Bob PER 0.003",
        "Oslo LOC 0.2",
    ]
    with caplog.at_level(logging.INFO, "hf_ner"):
        hf_ner.predict(Stating(), text="Ada PER 0.012", mask="PER", recall=0.9, validation=data)
    assert json.loads(capsys.readouterr().out)["text"] == "[PER] PER 0.012"
    assert "92.96 to 99.76" in caplog.text


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([(71, "PER", 0.9, True)], "at least 72 entities.* 71 PER"),
        ([(100, "LOC", 0.9, True)], "0 PER; its types are LOC"),
        ([(96, "PER", 0.9, True), (4, "PER", 0, True)], "(?s)does not show a recall of 0.95 for PER.*Ask for 0.9 or"),
    ],
)
def test_a_recall_that_the_data_cannot_show_is_refused(tmp_path, groups, message):
    data = validation(tmp_path / "dev.jsonl", *groups)
    with pytest.raises(NerError, match=message):
        hf_ner.predict(Stating(), output=tmp_path / "out.jsonl", text="x", mask="PER", recall=0.95, validation=data)
    assert not (tmp_path / "out.jsonl").exists()


def test_one_letter_left_is_a_leak_and_repeats_count_once():
    example = Example("Ada Byron, Bob met", (Entity(0, 10, "PER"), Entity(11, 14, "PER")))
    places = [(0, 3, "PER"), (4, 9, "PER"), (12, 18, "PER")]
    assert count_leaks([(example, places)] * 2, {"PER": "PER"}) == {"PER": Leaks(4, 2, 2, masked=26, needed=20)}


@pytest.mark.parametrize("head", ["crf", "span", "layered", "hierarchical"])
def test_a_name_that_the_model_takes_for_another_type_is_a_near_miss(trained, head):
    ner, text = hf_ner.load(trained(head)), "We met in Oslo"
    misses = [entity for entity in ner(text, near_misses=1e-12) if entity["entity_group"] is None]
    assert misses and all(0 < max(miss["types"].values()) <= miss["score"] + 1e-6 for miss in misses)
    assert Masker(ner, "PER")(text) == text
    assert Masker(ner, "PER", threshold=1e-12)(text).endswith("[PER]")
    assert Masker(ner, "LOC")(text) == "We met in [LOC]"
