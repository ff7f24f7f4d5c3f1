import argparse
import json

import pytest

from hf_ner import inspect, load_ner_dataset
from hf_ner.cli.reading import add_read_arguments, read_options
from hf_ner.data.reading import read_examples
from hf_ner.data.writing import to_record
from hf_ner.data.yaml_files import read_hierarchy
from hf_ner.modeling.errors import NerError


@pytest.mark.parametrize(
    ("text", "annotations"),
    [
        ("a\nb\nNew York", "T1\tLOC 4 12\tNew York\n"),
        ("a\r\nb\r\nNew York", "T1\tLOC 6 14\tNew York\r\n"),
        ("a\r\nb\r\nNew York", "T1\tLOC 4 12\tNew York\r\n"),
        ("\ufeffin New York", "T1\tLOC 3 11\tNew York\n"),
        ("\ufeffin New York", "T1\tLOC 4 12\tNew York\n"),
        ("in New York", "T1\tLOC\t3\t11\tNew York\n"),
        ("😀 New York", "T1\tLOC 3 11\tNew York\n"),
        ("in New York", "T1\tLOC 3 6;7 11\tNew York\n\nR1\tNear Arg1:T1 Arg2:T1\n#1\tAnnotatorNotes T1\tbig\n"),
    ],
)
def test_brat_offsets_land_on_the_entity(text, annotations, write, read):
    write(annotations, "doc.ann")
    path = write(text, "doc.txt")
    assert read(path.parent) == read(path) == [(text.removeprefix("\ufeff"), "New York/LOC")]


@pytest.mark.parametrize("names", [("doc.TXT", "doc.ANN"), ("doc.txt", "doc.ANN"), ("doc.TXT", "doc.ann")])
def test_brat_extensions_may_be_in_capitals(names, write, read):
    text, annotations = write("in Oslo", names[0]), write("T1\tLOC 3 7\tOslo\n", names[1])
    assert read(text.parent) == read(text) == read(annotations) == [("in Oslo", "Oslo/LOC")]


def test_a_space_after_the_text_of_an_entity_does_not_lengthen_it(write):
    write("in Oslo now", "doc.txt")
    (example,) = read_examples(write("T1\tLOC 3 7\tOslo \n", "doc.ann"), verbatim=True)
    assert [(entity.start, entity.end) for entity in example.entities] == [(3, 7)]


def test_discontinuous_entities_are_kept(write, read):
    write("North and South Pole", "doc.txt")
    path = write("T1\tLOC 0 5;16 20\tNorth Pole\nT2\tLOC 10 20\tSouth Pole\n", "doc.ann")
    assert read(path) == [("North and South Pole", "North Pole/LOC", "South Pole/LOC")]
    assert next(read_examples(path)).entities[0].fragments == ((0, 5), (16, 20))


@pytest.mark.parametrize(
    "names",
    [
        ("train.txt", "dev.txt", "test.txt"),
        ("eng.train", "eng.testa", "eng.testb"),
        ("x17train.conll", "x.valid.conll", "x.test.annotated"),
        ("Train/a.txt", "val/a.txt", "test/a.txt"),
        ("data/train-00000.txt", "data/validation-00000.txt", "data/test-00000.txt"),
    ],
)
def test_splits_are_found_by_name(names, write, read, tmp_path):
    for name, word in zip(names, ("one", "two", "three"), strict=True):
        write(f"{word} O\n", name)
    write("About this data", "README.md")
    assert [read(tmp_path, split) for split in ("train", "dev", "test")] == [[("one",)], [("two",)], [("three",)]]
    assert next(read_examples(tmp_path, prefer=("test", "validation"))).text == "three"
    with pytest.raises(NerError, match="--split"):
        read(tmp_path)


def test_files_of_one_split_are_read_in_natural_order(write, tmp_path):
    for number in (10, 2):
        write(f"-DOCSTART- O\nw{number} O\n", f"part{number}.txt")
    first, second = read_examples(tmp_path)
    assert (first.text, second.text) == ("w2", "w10")
    assert first.document_id != second.document_id


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.ann": "T1\tLOC 0 1\ta\n"}, "no text beside it"),
        ({"a.txt": "a", "a.ann": "\nT1\tLOC zero\ta\n"}, "a.ann:2: .* not a brat annotation"),
        ({"a.txt": "a", "a.ann": "T1\tLOC 5 9\tOslo\n"}, "a.ann:1: .* outside its text"),
        ({"all.txt": "a O\n", "test.txt": "a O\n"}, "beside files of no split"),
        ({"en/train.txt": "a O\n", "de/train.txt": "a O\n"}, "train data in both"),
        ({"train.txt": "a O\n", "train.jsonl": "{}"}, "several train files"),
        ({"README.md": ""}, "no data files"),
    ],
)
def test_mistakes_name_their_cause(files, message, write, read, tmp_path):
    for name, content in files.items():
        write(content, name)
    with pytest.raises(NerError, match=message):
        read(tmp_path)


def test_a_missing_file_is_not_looked_for_on_the_hub(read):
    with pytest.raises(NerError, match=r"trian\.conll does not exist"):
        read("trian.conll")


def test_a_file_of_two_splits_joins_neither(write, read, tmp_path, caplog):
    for name in ("train", "devel", "train_dev"):
        write(f"{name} O\n", f"{name}.tsv")
    assert read(tmp_path, "validation") == [("devel",)]
    assert "train_dev.tsv" in caplog.text


def test_several_sources_add_up_and_keep_their_ids_apart(write):
    record = '{"id": 1, "document_id": "d", "text": "%s", "entities": []}\n'
    paths = [write(record % "one" + record % "two", "a/data.jsonl"), write(record % "three", "b/data.jsonl")]
    one, two, three = read_examples(paths)
    assert (one.text, two.text, three.text) == ("one", "two", "three")
    assert one.document_id == two.document_id != three.document_id
    assert to_record(one)["id"] == 1 != to_record(three)["id"]


def test_each_split_takes_several_sources(write, tmp_path):
    for name in ("corpus/train", "corpus/test", "more", "dev1", "dev2"):
        write(f"{name} B-X\n", f"{name}.conll")
    validation = [tmp_path / "dev1.conll", tmp_path / "dev2.conll"]
    data = load_ner_dataset(train=[tmp_path / "corpus", tmp_path / "more.conll"], validation=validation)
    assert {name: list(rows["text"]) for name, rows in data.items()} == {
        "train": ["corpus/train", "more"],
        "validation": ["dev1", "dev2"],
        "test": ["corpus/test"],
    }


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "person: []\n"])
def test_a_hierarchy_with_no_children_is_refused(content, write):
    with pytest.raises(NerError, match=r"types\.yaml"):
        read_hierarchy(write(content, "types.yaml"))


def test_flags_that_name_types_add_up():
    parser = argparse.ArgumentParser()
    add_read_arguments(parser)
    args = parser.parse_args(["--complete_for", "PER,LOC", "--complete_for", "ORG"])
    assert read_options(args).complete_types == ("PER", "LOC", "ORG")


def test_label_studio_storage_gives_one_example_a_task(write, read, tmp_path):
    for number, (task, label, day) in enumerate([(1, "LOC", 2), (1, "ORG", 1), (2, "PER", 1)]):
        result = [{"value": {"start": 0, "end": 4, "labels": [label]}}]
        annotation = {"id": number, "result": result, "updated_at": f"2024-01-0{day}"}
        write(json.dumps(annotation | {"task": {"id": task, "data": {"note": "Oslo"}}}), str(number))
    assert read(tmp_path) == [("Oslo", "Oslo/LOC"), ("Oslo", "Oslo/PER")]


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("a.csv", "{0},{0},{1},B-LOC\n"),
        ("a.conll", "# newdoc id = {0}\n{1} B-LOC\n\n"),
        ("a.conllu", "# newdoc id = {0}\n1\t{1}" + "\t_" * 7 + "\tname=B-LOC\n\n"),
        ("a.jsonl", '{{"DOC_ID": "{0}", "text": "{1}", "entities": []}}\n'),
    ],
    ids=["csv", "conll", "conllu", "jsonl"],
)
def test_documents_that_files_number_themselves_can_be_shared(name, row, write, tmp_path):
    header = "document_id,sentence_id,word,tag\n" * name.endswith("csv")
    for split in ("train", "test"):
        write(header + "".join(row.format(n, f"{split}{n}") for n in (1, 2, 3)), f"{split}/{name}")
    found = inspect(tmp_path)
    assert found["documents"] == 3
    assert any(problem["kind"].startswith("shared_documents") for problem in found["problems"])


def test_a_record_a_file_is_judged_with_the_others(write, read, tmp_path):
    def record(text, end):
        return json.dumps({"text": text, "entities": [{"start": 3, "end": end, "label": "LOC"}]})

    for number, text in enumerate(["他去了上海工作了", "我住在北京。"]):
        write(record(text, 4), f"inclusive/{number}.json")
        write(record(text, 5), f"exclusive/{number}.json")
    with pytest.raises(NerError, match="--offsets characters-inclusive"):
        read(tmp_path / "inclusive")
    assert [example[1] for example in read(tmp_path / "exclusive")] == ["上海/LOC", "北京/LOC"]
