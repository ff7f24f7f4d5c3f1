import json
import random

import pytest
from datasets import Dataset

from hf_ner import NerError, load_ner_dataset
from hf_ner.data.dataset import as_ner_dataset
from hf_ner.data.example import Entity, Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.reading import read_examples
from hf_ner.data.texts import read_texts
from hf_ner.data.writing import to_record

PLAIN = {"text": "Ada left Oslo", "entities": [{"start": 9, "end": 13, "label": "LOC"}]}
UNKNOWN = [{"start": 0, "end": 3}]
RECORDS = [PLAIN | marks for marks in ({}, {"partial": True}, {"complete_for": ["LOC"]}, {"unknown": UNKNOWN})]
MARKS = [(None, ()), ((), ()), (("LOC",), ()), (None, ((0, 3),))]


@pytest.fixture
def jsonl(write):
    return lambda records, name="data.jsonl": write("".join(json.dumps(record) + "\n" for record in records), name)


def marks(examples):
    return [(example.complete_for, example.unknown) for example in examples]


def test_marks_survive_jsonl_datasets_and_parquet(jsonl, cli, tmp_path):
    path = jsonl(RECORDS)
    assert [json.loads(line) for line in cli("convert", path)[1].splitlines()] == RECORDS
    ours = load_ner_dataset(path, validation_share=0)["train"]
    assert marks(map(Example.from_row, ours)) == MARKS
    ours.to_parquet(tmp_path / "data.parquet")
    assert marks(read_examples(tmp_path / "data.parquet")) == MARKS
    theirs = Dataset.from_list([dict.fromkeys(["partial", "complete_for", "unknown"]) | row for row in RECORDS])
    assert marks(map(Example.from_row, as_ner_dataset(theirs))) == MARKS
    assert as_ner_dataset(ours.add_column("partial", [True] * 4))[0]["complete_for"] == []


def test_marks_in_a_table_and_beside_tokens(write, jsonl):
    cells = [",,", "TRUE,,", ",LOC,", 'FALSE,,"[[0, 3]]"']
    table = "text,entities,partial,complete_for,unknown\n"
    table += "".join(f"Ada left Oslo,\"[[9, 13, 'LOC']]\",{row}\n" for row in cells)
    assert marks(read_examples(write(table, "data.csv"))) == MARKS
    tokens = {"tokens": ["Ada", "left", "Oslo"], "ner_tags": ["O", "O", "B-LOC"], "unknown": [[0, 1]]}
    assert marks(read_examples(jsonl([tokens]))) == MARKS[3:]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"partial": "maybe"}, '"partial" must be true or false'),
        ({"complete_for": [1]}, '"complete_for" must list types'),
        ({"complete_for": True}, '"complete_for" must list types'),
        ({"complete_for": ["loc"]}, "\"complete_for\" names 'loc', but the data spells that type 'LOC'"),
        ({"unknown": [3, 9]}, '"unknown" must list ranges'),
        ({"unknown": [{"start": 3}]}, '"unknown" must list ranges'),
        ({"unknown": [{"start": 3, "end": 99}]}, 'the "unknown" range 3 to 99 is empty or outside'),
    ],
)
def test_malformed_marks_name_their_line(jsonl, fields, message):
    with pytest.raises(NerError, match=f"data.jsonl:2: {message}"):
        list(read_examples(jsonl([PLAIN, PLAIN | fields])))


def test_texts_to_tag_lose_their_marks(jsonl):
    written = [to_record(example) for example in read_texts(jsonl([*RECORDS, PLAIN | {"unknown": "who"}]))]
    bare = PLAIN | {"entities": []}
    assert written == [*[bare] * 4, bare | {"input_unknown": "who"}]


def test_options_mark_a_whole_file(jsonl, caplog):
    path = jsonl([PLAIN, RECORDS[3]])
    assert marks(read_examples(path, ReadOptions(partial=True))) == [((), ()), ((), ((0, 3),))]
    assert marks(read_examples(path, ReadOptions(complete_for="LOC, ORG")))[0] == (("LOC", "ORG"), ())
    assert "have no entity (ORG)" in caplog.text
    with pytest.raises(NerError, match="--complete_for names 'Loc'"):
        list(read_examples(path, ReadOptions(complete_for="Loc")))


def test_options_mark_the_training_data_only(jsonl):
    path = jsonl([PLAIN])
    data = load_ner_dataset(train=path, validation=path, test=path, complete_for=["LOC"])
    assert [rows[0]["complete_for"] for rows in data.values()] == [["LOC"], None, None]


@pytest.mark.parametrize("target", ["conll", "brat"])
def test_formats_without_marks_need_lossy(jsonl, cli, tmp_path, target):
    command = ("convert", jsonl(RECORDS), "--to", target, "-o", tmp_path / "out")
    status, _, errors = cli(*command)
    assert status == 2 and "would become outside: 3" in errors and not (tmp_path / "out").exists()
    status, _, errors = cli(*command, "--lossy")
    assert status == 0 and "would become outside: 3" in errors


def test_inspect_counts_partial_examples_and_lets_them_differ(jsonl, cli):
    path = jsonl([*RECORDS, PLAIN | {"entities": [], "partial": True}])
    summary = json.loads(cli("inspect", path, "--json")[1])
    assert (summary["partial_examples"], summary["problems"]) == (4, [])
    assert "4 with partial labels" in cli("inspect", path)[1]


def test_slice():
    entities = (Entity(0, 8, "X"), Entity(4, 13, "Y", fragments=((4, 8), (9, 13))), Entity(9, 17, "Z"))
    words, features = ((0, 3), (4, 8), (9, 13), (14, 17)), (("a",), ("b",), ("c",), ("d",))
    whole = Example("Ada left Oslo now", entities, words, features=features, unknown=((0, 2), (1, 6), (14, 17)))
    assert whole.slice(0, 99) == whole
    assert whole.slice(2, 15) == Example(
        "a left Oslo n",
        (Entity(2, 11, "Y", fragments=((2, 6), (7, 11))),),
        ((2, 6), (7, 11)),
        features=(("b",), ("c",)),
        unknown=((0, 4), (12, 13)),
    )
    assert whole.slice(5, 7).words == ()


def test_judged_agrees_with_its_definition():
    rng = random.Random(0)
    everything = [Entity(start, end, label) for end in range(9) for start in range(end) for label in "AB"]

    def contradicts(found, gold):
        ours, theirs = set(range(found.start, found.end)), set(range(gold.start, gold.end))
        return ours & theirs and not ours < theirs and not theirs < ours

    for _ in range(60):
        gold = tuple(rng.sample(everything, 3))
        complete_for, unknown = rng.choice([None, (), ("A",)]), rng.choice([(), ((2, 6),)])
        example = Example("x" * 8, gold, complete_for=complete_for, unknown=unknown)
        expected = [e for e in everything if not example.may_lack(e) or any(contradicts(e, g) for g in gold)]
        assert example.judged(everything) == expected


def test_score_leaves_out_what_partial_gold_cannot_judge(jsonl, cli):
    found = [{"start": 0, "end": 3, "label": "PER"}, {"start": 4, "end": 8, "label": "LOC"}, *PLAIN["entities"]]
    files = jsonl([PLAIN]), jsonl([PLAIN | {"entities": found}], "found.jsonl")
    figures = json.loads(cli("score", *files, "--complete_for", "LOC", "--json")[1])
    assert (figures["per_label"]["LOC"]["precision"], figures["partial"]) == (0.5, {"texts": 1, "unjudged": 1})
    assert "labelled recall" in cli("score", *files, "--partial")[1]
    assert "partial" not in cli("score", *files)[1]
