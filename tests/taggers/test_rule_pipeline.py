import json
from collections.abc import Iterator

import pytest
from datasets import Dataset

import hf_ner
from hf_ner import Rules
from hf_ner.modeling.spans import Document

TEXT = "Ada Lovelace left Acme for New York."


def tagged(entities):
    assert entities == sorted(entities, key=lambda entity: (entity["start"], -entity["end"]))
    return [f"{entity['word']}/{entity['entity_group']}" for entity in entities]


@pytest.mark.parametrize(
    ("prefer", "expected"),
    [
        ("rules", ["Ada Lovelace/PER", "left Acme/X", "for/X", "York/X"]),
        ("model", ["Ada Lovelace/PER", "Acme/ORG", "for/X", "New York/LOC"]),
        ("longer", ["Ada Lovelace/PER", "left Acme/X", "for/X", "New York/LOC"]),
    ],
)
def test_conflicts_with_a_flat_model(trained, prefer, expected):
    rules = Rules({"Ada Lovelace": "PER", "left Acme": "X", "for": "X", "York": "X"})
    assert tagged(rules.wrap(hf_ner.load(trained()), prefer)(TEXT)) == expected


def test_a_nested_model_keeps_what_nests(trained):
    ner = Rules({"Lovelace": "X", "Acme": "X", "for New": "X"}).wrap(hf_ner.load(trained("span")))
    assert tagged(ner(TEXT)) == ["Ada Lovelace/PER", "Lovelace/X", "Acme/X", "for New/X"]


def test_the_calling_contract_holds(trained):
    plain = hf_ner.load(trained())
    ner = Rules({"met": "X"}).wrap(plain)
    text, words, expected = "We met in Oslo", ["We", "met", "in", "Oslo"], ["met/X", "Oslo/LOC"]
    assert ner.model is plain.model
    assert tagged(ner(text)) == tagged(ner(Document(text, ()))) == expected
    assert list(map(tagged, ner([text, ""]))) == [expected, []]
    assert list(map(tagged, ner(Dataset.from_dict({"text": [text]})["text"], batch_size=1))) == [expected]
    assert ner([]) == []
    stream = ner(text for _ in range(2))
    assert isinstance(stream, Iterator) and list(map(tagged, stream)) == [expected] * 2
    assert [(e["start_word"], e["end_word"]) for e in ner(words, is_split_into_words=True)] == [(1, 2), (3, 4)]
    assert tagged(ner([words], is_split_into_words=True)[0]) == expected
    assert tagged(ner(text, ignore_labels=["X"])) == ["Oslo/LOC"]
    preset = hf_ner.load(trained(), is_split_into_words=True, ignore_labels=["LOC"])
    assert tagged(Rules({"met": "X", "We": "LOC"}).wrap(preset)(words)) == ["met/X"]
    with pytest.raises(hf_ner.NerError, match="whole entities"):
        ner(text, aggregation_strategy="none")
    with pytest.raises(hf_ner.NerError, match="'LOC' and 'loc'"):
        Rules({"Oslo": "loc"}).wrap(plain)


def test_near_misses_stay_last_unless_a_rule_finds_them(trained):
    plain = hf_ner.load(trained("span"))
    *_, kept, found = (entity for entity in plain(TEXT, near_misses=1e-30) if entity["entity_group"] is None)
    result = Rules(patterns={"X": f"(?<=^.{{{found['start']}}}).{{{len(found['word'])}}}"}).wrap(plain)(
        TEXT, near_misses=1e-30
    )
    assert kept in result[-1:] and found not in result


def test_predict_and_evaluate_take_rules(trained, cli, tmp_path):
    (patterns := tmp_path / "patterns.yaml").write_text("VERB: met")
    found = tmp_path / "found.jsonl"
    assert cli("predict", trained(), "--text", "We met in Oslo", "--patterns", patterns, "-o", found)[0] == 0
    assert [entity["label"] for entity in json.loads(found.read_text())["entities"]] == ["VERB", "LOC"]
    assert json.loads(cli("evaluate", trained(), found, "--patterns", patterns, "--json")[1])["f1"] == 1
    status, _, errors = cli("predict", trained(), "--text", "Oslo", "--ignore_case")
    assert status == 2 and "Give --dictionary" in errors


def test_an_entity_that_is_left_out_rules_out_nothing(trained):
    ner = Rules({"York": "X"}).wrap(hf_ner.load(trained()))
    assert tagged(ner(TEXT, ignore_labels=["X"]))[-1] == "New York/LOC"
    ner = Rules({"York": "X"}).wrap(hf_ner.load(trained()), prefer="model")
    assert tagged(ner(TEXT, ignore_labels=["LOC"]))[-1] == tagged(ner(TEXT, min_score=1))[-1] == "York/X"
