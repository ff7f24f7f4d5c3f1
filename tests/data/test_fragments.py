"""Discontinuous entities, from files to datasets and back."""

import json

import pytest

import hf_ner
from hf_ner.data.dataset import examples_of, join_datasets
from hf_ner.data.example import Entity
from hf_ner.data.reading import read_examples

TEXT = "pain in my legs and arms"
LEGS = {"start": 0, "end": 15, "label": "ADR"}
ARMS = {"start": 0, "end": 24, "label": "ADR", "fragments": [[0, 10], [20, 24]]}
ENTITIES = (Entity(0, 24, "ADR", fragments=((0, 10), (20, 24))), Entity(0, 15, "ADR"))
PLAIN = json.dumps({"text": TEXT, "entities": [LEGS]}) + "\n"
GAPPED = json.dumps({"text": TEXT, "entities": [ARMS, LEGS]}) + "\n"


def test_several_offsets_with_their_texts(write):
    entity = {"type": "ADR", "text": ["pain in my", "arms"], "offsets": [[0, 10], [20, 24]]}
    (example,) = read_examples(write(json.dumps({"text": TEXT, "entities": [entity]}), "a.jsonl"))
    assert example.entities == ENTITIES[:1]


def test_word_indices_with_gaps(write):
    entities = [{"index": [0, 1, 2, 3], "type": "ADR"}, {"index": [0, 1, 2, 5], "type": "ADR"}]
    (example,) = read_examples(write(json.dumps([{"sentence": TEXT.split(), "ner": entities}]), "a.json"))
    assert example.entities == ENTITIES


@pytest.mark.parametrize(
    ("fragments", "parts"),
    [
        ([[20, 24], [0, 4]], ((0, 4), (20, 24))),
        ([[0, 4], [5, 7], [20, 24]], ((0, 7), (20, 24))),
        ([[0, 7], [5, 10], [19, 24]], ((0, 10), (20, 24))),
        ([[0, 4], [10, 11], [20, 24]], ((0, 4), (20, 24))),
        ([[0, 4], [5, 7]], ((0, 7),)),
    ],
)
def test_fragments_have_one_spelling(fragments, parts, write):
    record = {"text": TEXT, "entities": [{"fragments": fragments, "label": "ADR"}], "offsets": "characters"}
    ((entity,),) = (example.entities for example in read_examples(write(json.dumps(record), "a.jsonl")))
    assert (entity.start, entity.end, entity.parts) == (parts[0][0], parts[-1][1], parts)


@pytest.mark.parametrize("name", ["b.jsonl", "b.json", "b.parquet", "b.csv", "b.tsv", "b.xlsx", "brat"])
def test_round_trip(name, write, tmp_path):
    hf_ner.convert(write(PLAIN + GAPPED, "a.jsonl"), tmp_path / name, to="brat" if name == "brat" else None)
    assert [example.entities for example in read_examples(tmp_path / name)] == [ENTITIES[1:], ENTITIES]


@pytest.mark.parametrize("to", ["conll", "label-studio", "doccano"])
def test_formats_of_single_spans_refuse(to, write, tmp_path):
    with pytest.raises(hf_ner.NerError, match="cannot hold discontinuous entities: 1"):
        hf_ner.convert(write(GAPPED, "a.jsonl"), tmp_path / "b", to=to)


def test_a_dataset_has_the_field_only_where_it_needs_it(write):
    plain, gapped = (
        hf_ner.load_ner_dataset(write(content, name), validation_share=0)["train"]
        for name, content in {"a.jsonl": PLAIN, "b.jsonl": PLAIN * 300 + GAPPED + PLAIN}.items()
    )
    assert plain[0]["entities"] == [LEGS]
    assert gapped[300]["entities"] == [ARMS, LEGS | {"fragments": None}]
    joined = [example.entities for example in examples_of(join_datasets([plain, gapped]))]
    assert joined == [ENTITIES[1:]] * 301 + [ENTITIES, ENTITIES[1:]]
