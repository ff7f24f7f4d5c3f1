import datetime
import json

from datasets import Dataset, concatenate_datasets

from hf_ner import load_ner_dataset
from hf_ner.data.dataset import FEATURES
from tests import tiny

LABELLED = tiny.example("We met in [Oslo|LOC]")


def jsonl(*fields):
    return "".join(json.dumps(LABELLED | own) + "\n" for own in fields)


def own(row):
    return {name: value for name, value in row.items() if name not in FEATURES}


def test_fields_keep_their_values_and_types_and_stay_with_their_rows(write):
    fields = [{"id": n, "source": f"s{n}", "meta": {"tags": ["a"] * (n % 2), "stars": n}} for n in range(20)]
    path = write(jsonl(*fields), "data.jsonl")
    for _ in ("read", "cached"):
        data = load_ner_dataset(path)
        rows = sorted(concatenate_datasets([data["train"], data["validation"]]), key=lambda row: int(row["id"]))
        assert [{"id": int(row["id"])} | own(row) for row in rows] == fields
    assert load_ner_dataset(path, own_columns=False)["train"].features == FEATURES


def test_columns_of_parquet_and_of_column_files(write, tmp_path):
    cells = {"day": datetime.date(2020, 1, 2), "scan": b"\xff"}
    Dataset.from_list([LABELLED | cells]).to_parquet(tmp_path / "data.parquet")
    assert own(load_ner_dataset(tmp_path / "data.parquet")["train"][0]) == cells
    columns = load_ner_dataset(write("in IN O\nOslo NNP B-LOC\n"))["train"]
    assert own(columns[0]) == {"word_features": [["IN"], ["NNP"]]}


def test_all_splits_get_the_same_features(write):
    data = load_ner_dataset(
        train=write(jsonl({"stars": 1, "code": 7}, {"late": True, "code": "x"}), "a.jsonl"),
        validation=write(jsonl({"stars": 0.5, "code": [1]}), "b.jsonl"),
        test=write(jsonl({}), "c.jsonl"),
    )
    assert [own(row) for row in concatenate_datasets(list(data.values()))] == [
        {"stars": 1, "code": "7", "late": None},
        {"stars": None, "code": "x", "late": True},
        {"stars": 0.5, "code": "[1]", "late": None},
        {"stars": None, "code": None, "late": None},
    ]
    assert data["train"].features == data["validation"].features == data["test"].features


def test_training_reads_none_of_them(write, encoder, tmp_path):
    path = write(jsonl(*[{"input_ids": [1], "labels": "news", "label": 1, "length": "long"}] * 4), "data.jsonl")
    other = load_ner_dataset(write(jsonl({"label": ["a", "b"]}), "other.jsonl"))["train"]
    assert list(own(load_ner_dataset(path)["train"][0])) == ["input_input_ids", "labels", "label", "length"]
    losses = []
    for own_columns in (True, False):
        data = load_ner_dataset(path, own_columns=own_columns)["train"]
        run = tiny.trainer("crf", encoder, tmp_path / f"{own_columns}", data, {"a": data, "b": other}, max_steps=2)
        losses.append(run.train().training_loss)
    assert losses[0] == losses[1]
