"""The pipeline and `add_entities` on data frames, datasets and arrays."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from datasets import Dataset, DatasetDict, Features, IterableDataset, Value

import hf_ner
from hf_ner import NerError, Rules, add_entities
from hf_ner.data.dataset import as_ner_dataset
from hf_ner.inference import columns
from tests import tiny

MODELS = Path(__file__).parent / "fixtures/format-3"
RULES = Rules({"LOC": ["Oslo", "Lima"]})
TEXTS, WORDS = ["in Oslo", None, "Lima"], [["Oslo"], [], ["Lima"]]
SENTENCES = [tiny.example(marked)["text"] for marked in tiny.sentences("fragments")]
TABLE = {"id": [1, 2, 3], "text": TEXTS}


def words(results):
    return [[entity["word"] for entity in entities] for entities in results]


@pytest.mark.parametrize(
    "make",
    [
        lambda: pd.DataFrame(TABLE, index=[7, 7, 0]),
        lambda: pd.DataFrame({"review": TEXTS}),
        lambda: pd.DataFrame({"ID": [1, 2, 3], "Text": TEXTS}),
        lambda: pd.Series(TEXTS, index=["c", "b", "a"]),
        lambda: pd.Series(TEXTS, dtype="string"),
        lambda: pd.Series(TEXTS, dtype="category"),
        lambda: TABLE,
        lambda: [{"id": 1, "text": text} for text in TEXTS],
        lambda: Dataset.from_dict(TABLE),
        lambda: Dataset.from_dict(TABLE)["text"],
        lambda: Dataset.from_dict(TABLE).to_iterable_dataset(),
        lambda: np.array(["in Oslo", np.float32("nan"), "Lima"], dtype=object),
        lambda: np.array(["in Oslo", "", "Lima"]),
        lambda: pa.array(TEXTS),
        lambda: pa.chunked_array([TEXTS[:1], TEXTS[1:]]),
        lambda: pa.table(TABLE),
    ],
)
def test_the_pipeline_tags_the_texts_of_any_container(make):
    assert words(RULES(make())) == WORDS


def test_cells_and_rows_one_at_a_time():
    assert words(pd.Series(TEXTS).apply(RULES)) == words(map(RULES, Dataset.from_dict(TABLE))) == WORDS
    assert [RULES(blank) for blank in (None, float("nan"), pd.NA, pd.NaT)] == [[]] * 4


def test_columns_of_words():
    tokens = [["in", "Oslo"], None, ["Lima"]]
    for data in (pa.array(tokens), pa.array(tokens).to_pandas(), {"id": [1, 2, 3], "tokens": tokens}):
        assert words(RULES(data, is_split_into_words=True)) == WORDS
    with pytest.raises(NerError, match=r"Row 1 .* list of strings"):
        RULES([["in"], 5], is_split_into_words=True)


@pytest.mark.parametrize("cell", [5, 0.5, False, b"Oslo", ["Oslo"], np.array(["a", "b"]), pd.Timestamp(0)], ids=repr)
def test_anything_else_is_refused_with_its_row_before_any_is_tagged(cell, monkeypatch):
    monkeypatch.delattr(Rules, "tag")
    with pytest.raises(NerError, match=rf"Row 2 .* not {type(cell).__name__}"):
        RULES(["Oslo", None, cell])


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("head", ["crf", "fragments", "hierarchical"])
def test_map_whose_first_batches_have_no_entity(head, batched):
    ner, texts = hf_ner.load(MODELS / head), ["Nothing here.", None, "", "", *SENTENCES]
    dataset = Dataset.from_dict({"text": texts})
    small = {"batched": batched, "batch_size": 2, "writer_batch_size": 2, "new_fingerprint": "tagged"}
    mapped, expected = dataset.map(lambda rows: {"entities": ner(rows["text"])}, **small), ner(texts)
    assert list(map(tiny.triples, mapped["entities"])) == list(map(tiny.triples, expected))
    assert set(mapped.features["entities"].feature) == {key for found in expected for each in found for key in each}
    assert {type(found) for found in expected} == {list}


def test_map_in_its_other_forms():
    dataset = Dataset.from_dict({"text": ["", "", *TEXTS], "entities": [[{"gold": 1}]] * 5})

    def tag(batch):
        found = [RULES(text) if text else [] for text in batch["text"]]
        assert type(pickle.loads(pickle.dumps(found[0]))) is list
        return {"entities": RULES(batch["text"]), "by_row": found[:-1] + RULES(batch["text"][-1:])}

    mapped = dataset.map(tag, batched=True, batch_size=2)
    assert words(mapped["entities"]) == words(mapped["by_row"]) == [[], [], *WORDS]


@pytest.mark.parametrize(
    "edit",
    [
        lambda entity: entity.update(sure=True),
        lambda entity: entity.update(entity_group=3),
        lambda entity: entity.update(score=100),
        lambda entity: entity.update(score="1.00"),
        lambda entity: entity.update(start=0.5),
        lambda entity: entity.pop("score"),
    ],
)
def test_map_stores_edited_entities_as_they_are(edit):
    def tag(row):
        edit((found := RULES(row["text"]))[0])
        return {"found": found}

    assert repr(Dataset.from_list([{"text": "Oslo"}]).map(tag)[0]["found"]) == repr(tag({"text": "Oslo"})["found"])


def test_datasets_is_left_alone_until_map_tags_and_where_its_inside_has_changed():
    program = """
import hf_ner
from datasets import Dataset, arrow_writer

rules = hf_ner.Rules({"LOC": ["Oslo"]})
data = Dataset.from_dict({"text": ["Oslo"]}).map(lambda row: {"size": 4})
assert rules(data) and not hasattr(arrow_writer.TypedSequence.__init__, "__wrapped__")

source = open(arrow_writer.__file__, encoding="utf-8").read()
exec(source.replace("self.data", "self.values"), vars(arrow_writer))
assert data.map(lambda row: {"found": rules(row["text"])})[0]["found"] == rules("Oslo")
assert hasattr(arrow_writer.TypedSequence.__init__, "__wrapped__")
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_frame_keeps_its_index_and_columns(capsys):
    frame = pd.DataFrame({"review": TEXTS, "day": pd.date_range("2020", periods=3)}, index=[7, 7, 0])
    tagged = add_entities(RULES, frame, "review")
    pd.testing.assert_frame_equal(tagged.drop(columns="entities"), frame)
    assert words(tagged["entities"]) == WORDS
    assert "3/3" in capsys.readouterr().err
    assert list(add_entities(RULES, frame[:0], "review", progress=False)) == ["review", "day", "entities"]
    assert words(add_entities(RULES, frame[::2], "review", progress=False)["entities"]) == WORDS[::2]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("head", tiny.HEADS)
def test_every_head_gives_the_same_features_and_what_predict_writes(head, tmp_path):
    hf_ner.predict(ner := hf_ner.load(MODELS / head), text=SENTENCES, output=tmp_path / "found.jsonl")
    expected = [json.loads(line)["entities"] for line in (tmp_path / "found.jsonl").read_text().splitlines()]
    expected = [[{"fragments": None, "path": None} | entity for entity in found] for found in expected]
    dataset = Dataset.from_dict({"text": SENTENCES})
    tagged = add_entities(ner, dataset)
    assert list(tagged["entities"]) == list(add_entities(ner, dataset.to_pandas())["entities"]) == expected
    assert tagged.features == add_entities(RULES, Dataset.from_dict({"text": [""]})).features
    assert list(map(tiny.triples, as_ner_dataset(tagged)["entities"])) == list(map(tiny.triples, expected))


def test_splits_selections_and_streams(monkeypatch):
    monkeypatch.setattr(columns, "BATCH_ROWS", 2)
    dataset = Dataset.from_dict(TABLE)
    splits = DatasetDict(train=dataset.with_format("numpy"), test=dataset.select([2, 1, 0]), none=dataset.select([]))
    tagged = add_entities(RULES, splits)
    assert isinstance(tagged, DatasetDict)
    assert [words(split["entities"]) for split in tagged.values()] == [WORDS, WORDS[::-1], []]
    assert (list(tagged["test"]["id"]), tagged["train"].format["type"]) == ([3, 2, 1], "numpy")
    assert dataset.column_names == ["id", "text"]

    stream = add_entities(RULES, dataset.to_iterable_dataset(num_shards=3))
    assert (list(stream), stream.features, stream.num_shards) == (
        list(tagged["test"])[::-1],
        tagged["test"].features,
        3,
    )
    untyped = add_entities(RULES, IterableDataset.from_generator(lambda: ({"text": text} for text in [*TEXTS, 5])))
    with pytest.raises(NerError, match="Row 3 "):
        list(untyped)


@pytest.mark.parametrize(
    "make", [pd.DataFrame, Dataset.from_dict, lambda t: Dataset.from_dict(t).to_iterable_dataset()]
)
def test_a_column_is_replaced_only_when_asked(make):
    data = make(TABLE | {"entities": [1, 2, 3]})
    with pytest.raises(NerError, match="already has a column 'entities'"):
        add_entities("never loaded", data)
    assert words(add_entities(RULES, data, overwrite=True)["entities"]) == WORDS
    assert list(add_entities(RULES, data, output_column="found")["entities"]) == list(data["entities"]) == [1, 2, 3]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.DataFrame({"title": TEXTS, "body": TEXTS}), {}, r"\['title', 'body'\] holds the texts"),
        (pd.DataFrame(TABLE), {"text_column": "body"}, "exactly one column 'body'"),
        (pd.DataFrame({"text": ["Oslo", 5]}), {}, "Row 1 "),
        (pd.DataFrame(TABLE), {"least_score": 0.5}, "no option least_score"),
        (pd.DataFrame(TABLE), {"dictionary": pd.Series(["Oslo", "Lima"])}, "not from this Series"),
        (TEXTS, {}, "not a list"),
        (TABLE, {}, "not a list"),
    ],
)
def test_mistakes(data, options, message):
    with pytest.raises(NerError, match=message):
        add_entities(RULES, data, **options)


def test_batches_cut_no_document(tmp_path, monkeypatch):
    shutil.copytree(MODELS / "crf", tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"document_context": True}))
    monkeypatch.setattr(columns, "BATCH_ROWS", 2)
    ner, texts, ids = hf_ner.load(tmp_path), SENTENCES[:7], [1, 1, 1, None, None, 2, 2]

    def scores(results):
        return [entity["score"] for entities in results for entity in entities]

    expected = pytest.approx(scores(ner(texts, document_ids=ids)), abs=1e-6)
    assert scores(ner(texts)) != expected
    features = Features(text=Value("string"), document_id=Value("int64"))
    dataset = Dataset.from_dict({"text": texts, "document_id": ids}, features)
    for data in (dataset, dataset.to_iterable_dataset(), dataset.to_pandas(), dataset.to_pandas().convert_dtypes()):
        assert scores(ner(data)) == expected
        assert scores(add_entities(ner, data)["entities"]) == expected
