import io
import json
import os
import sys

import pytest

from hf_ner.data.options import ReadOptions
from hf_ner.data.texts import read_texts
from hf_ner.data.writing import to_record
from hf_ner.modeling.errors import NerError


@pytest.fixture(params=["file", "stdin"])
def source(request, write, monkeypatch):
    def source(content):
        if request.param == "file":
            return write(content)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(write(content).read_bytes())))
        return "-"

    return source


@pytest.mark.parametrize(
    "lines",
    [
        ["Oslo is cold.", "", "  ", "Lima, Peru is not."],
        ["Take the U-Bahn"],
        ["Vitamin B", "Plan B", "Type O"],
        ["I like B-movies", "Send an e-mail"],
        ["Oslo", "Lima"],
        ["and/or I/O"],
        ["Plan B-52", "Type O"],
        ["and/or", "https://example.com/a", "src/main"],
        ['["Sic"] he wrote', "[1] A note"],
        ["{name} lives in {city}"],
        ["# A heading", "Some text, with a comma"],
        ["text", "more text"],
        ["我住在北京市。", "line\u2028separator"],
        [],
    ],
)
def test_prose_is_read_line_by_line(lines, source):
    assert [example.text for example in read_texts(source("".join(f"{line}\r\n" for line in lines)))] == lines


@pytest.mark.parametrize(
    "content",
    [
        "in O\nOslo B-LOC\n",
        "in O O\nOslo B-LOC B-LOC\n",
        "Word,Tag\nin,O\nOslo,LOC\n",
        "in/O Oslo/B-LOC\n",
        '{"text": "in Oslo", "label": [[3, 70, "LOC"]]}\n',
        '[\n{"tokens": ["in", "Oslo"], "ner_tags": [0, 1]}\n]',
        '[{"data": {"text": "in Oslo"}}]',
        "in Oslo".encode("utf-16"),
    ],
)
def test_labelled_files_give_their_texts(content, source):
    assert [to_record(example) | {"word_offsets": None} for example in read_texts(source(content))] == [
        {"text": "in Oslo", "entities": [], "word_offsets": None}
    ]


def test_records_keep_their_fields(source):
    records = [{"id": 7, "body": "Oslo", "mentions": [{"user": "x"}]}, {"id": "a", "body": "", "text": "other"}]
    examples = read_texts(source("\n".join(map(json.dumps, records))), ReadOptions(text_column="body"))
    assert list(map(to_record, examples)) == [
        {"id": 7, "text": "Oslo", "entities": [], "mentions": [{"user": "x"}]},
        {"id": "a", "text": "", "entities": [], "input_text": "other"},
    ]


@pytest.mark.parametrize(
    ("content", "column"),
    [
        ('id,text\n1,"Oslo, ""Norway"""\n', None),
        ('Our export\n\nid;Text\n1;"Oslo, ""Norway"""\n;\n', None),
        ('id\treview\n1\tOslo, "Norway"\n', "Review"),
        ('id,review\n1,"Oslo, ""Norway"""\n', "2"),
    ],
)
def test_tables_keep_their_fields(content, column, write):
    (example,) = read_texts(write(content, "data.csv"), ReadOptions(text_column=column))
    assert (example.text, example.fields) == ('Oslo, "Norway"', {"id": "1"})


def test_commas_under_a_header_of_one_name_are_text(write):
    assert [example.text for example in read_texts(write("text\nOslo, Norway\n", "data.csv"))] == ["Oslo, Norway"]


def test_a_table_with_no_text_column_names_the_flag(write):
    with pytest.raises(NerError, match=r"'review'.* --text_column"):
        list(read_texts(write("id,review\n1,Oslo\n", "data.csv")))


def test_folders(write, tmp_path):
    write("one\r\ntwo", "a.txt")
    write("three", "train_strike.txt")
    whole = [(example.id, example.text) for example in read_texts(tmp_path, whole_files=True)]
    assert whole == [("a.txt", "one\r\ntwo"), ("train_strike.txt", "three")]
    assert [example.text for example in read_texts(tmp_path)] == ["one", "two", "three"]


@pytest.mark.parametrize("line", [b"Oslo\n", b'{"text": "Oslo"}\n'])
def test_stdin_is_passed_on_before_it_ends(line, monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "wb", buffering=0) as producer:
        monkeypatch.setattr(sys, "stdin", stdin)
        texts = read_texts("-")
        for _ in range(2):
            producer.write(line)
            assert next(texts).text == "Oslo"


@pytest.mark.parametrize("header", ["ID,TEXT", " Id , Text"])
def test_the_id_is_found_in_any_letter_case(header, write):
    (example,) = read_texts(write(f"{header}\n7,Oslo\n", "data.csv"))
    assert to_record(example) == {"id": "7", "text": "Oslo", "entities": []}


def test_columns_of_one_name_are_all_kept(write):
    (example,) = read_texts(write("note,note,note_2,text\na,b,c,Oslo\n", "data.csv"))
    assert example.fields == {"note": "a", "note_3": "b", "note_2": "c"}
