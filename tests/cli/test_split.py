import json
import random
from itertools import combinations
from pathlib import Path

import pytest

import hf_ner


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def jsonl(records):
    Path("all.jsonl").write_text("".join(json.dumps({"entities": []} | record) + "\n" for record in records))
    return "all.jsonl"


def written(folder="out"):
    return {path.stem: list(map(json.loads, path.read_text().splitlines())) for path in Path(folder).iterdir()}


@pytest.mark.parametrize("seed", range(5))
def test_documents_groups_and_copies_never_straddle_splits(seed, cli):
    generator = random.Random(seed)
    records = [{"id": f"s{n}", "text": f"text {n}", "document_id": f"d{n // 3}", "patient": n // 2} for n in range(600)]
    for record in generator.sample(records, 20):
        record["text"] = generator.choice(records)["text"].upper().replace(" ", "  ")
    generator.shuffle(records)
    assert cli("split", jsonl(records), "out", "--by", "patient", "--seed", seed)[0] == 0
    splits = written()
    assert sorted(record["id"] for split in splits.values() for record in split) == sorted(r["id"] for r in records)
    assert [len(splits[name]) for name in ("validation", "test")] == pytest.approx([60, 60], abs=3)
    for key in (lambda r: r["document_id"], lambda r: r["patient"], lambda r: tuple(r["text"].lower().split())):
        for first, second in combinations(splits.values(), 2):
            assert set(map(key, first)).isdisjoint(map(key, second))
    assert hf_ner.inspect("out")["problems"] == []


def test_the_seed_decides_and_a_rerun_leaves_no_stale_split():
    data = jsonl({"text": f"text {n}"} for n in range(50))
    assert hf_ner.split(data, "out") == hf_ner.split(data, "same") == {"train": 40, "validation": 5, "test": 5}
    assert written() == written("same")
    hf_ner.split(data, "out", seed=1)
    assert written() != written("same")
    assert hf_ner.split(data, "out", validation_share=0.2, test_share=0) == {"train": 40, "validation": 10}
    assert written().keys() == {"train", "validation"}


def test_few_large_groups_still_fill_every_split(cli):
    status, _, errors = cli("split", jsonl({"text": str(n), "by": n % 3} for n in range(30)), "out", "--by", "by")
    assert (status, [len(split) for split in written().values()]) == (0, [10, 10, 10])
    assert "test has 10 examples for the 3 asked" in errors


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--by Ward", "Their fields: ward"), ("--by ward", "only 2 groups"), ("--test_share 0.9", "below 1")],
)
def test_mistakes(flags, message, cli):
    status, _, errors = cli("split", jsonl({"text": str(n), "ward": n % 2} for n in range(9)), "out", *flags.split())
    assert (status, message in errors, Path("out").exists()) == (2, True, False)


def test_other_splits_in_the_folder_are_not_replaced(cli):
    Path("test.jsonl").write_text("mine")
    assert cli("split", jsonl({"text": str(n)} for n in range(9)), ".", "--test_share", 0)[0] == 2
    assert Path("test.jsonl").read_text() == "mine" and not Path("train.jsonl").exists()


def test_by_file_keeps_each_file_of_a_folder_whole():
    Path("notes").mkdir()
    for note in range(10):
        Path(f"notes/{note}.conll").write_text("".join(f"n{note} O\ns{n} B-X\n\n" for n in range(4)))
    hf_ner.split("notes", "out", by="file")
    notes = {name: {record["text"].split()[0] for record in split} for name, split in written().items()}
    assert {name: len(found) for name, found in notes.items()} == {"train": 8, "validation": 1, "test": 1}
