import json
import random

import pytest

from hf_ner.cli.main import main
from hf_ner.data.schemes import SCHEMES

PIECES = [
    "Oslo",
    "a",
    "O",
    "B-X",
    "1",
    "2",
    "#",
    "#tag",
    '"',
    ",",
    "/",
    "{",
    "-DOCSTART-",
    "北京",
    "é",
    "😀",
    "\u200b",
    "\ufeff",
]
GAPS = [" ", " ", " ", "", "", "   ", "\t", "\n", "\r\n", "\u3000", "\u2028"]
NESTED = {
    "text": "Bank of Peru",
    "entities": [{"start": 0, "end": 12, "label": "ORG"}, {"start": 8, "end": 12, "label": "LOC"}],
}


@pytest.fixture
def convert(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder. A list stands for a JSONL file with those records."""
    monkeypatch.chdir(tmp_path)

    def convert(source, *flags, status=0):
        if isinstance(source, list):
            (tmp_path / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in source))
            source = "in.jsonl"
        actual = main(["convert", source, *flags])
        out, err = capsys.readouterr()
        assert actual == status, err
        return err if status else out

    return convert


def records(jsonl):
    return [json.loads(line) for line in jsonl.split("\n")[:-1]]


def random_records(seed, nested, fragments=False):
    generator = random.Random(seed)
    made = []
    for number in range(generator.randint(1, 6)):
        text, pieces = generator.choice(["", "", " "]), []
        for piece in generator.choices(PIECES, k=generator.randint(0, 8)):
            pieces.append((len(text), len(text) + len(piece)))
            text += piece + generator.choice(GAPS)
        spans, free = {}, 0
        for first, (start, _) in enumerate(pieces):
            if generator.random() < 0.4 and (nested or start >= free):
                last = generator.choice(pieces[first : first + 3])
                free = last[1]
                span = spans[start, -free] = {
                    "start": start,
                    "end": free,
                    "label": generator.choice(["X", "a-b", "地点"]),
                }
                if fragments and last[0] > pieces[first][1]:
                    span["fragments"] = [list(pieces[first]), list(last)]
                elif seed % 4 == 0:
                    span |= {"score": 0.25, "word": text[start:free]}
        extras = generator.choice([{}, {"id": number}, {"id": f"s{number}", "note": ["a  b"]}, {"document_id": "d"}])
        made.append({**extras, "text": text, "entities": [spans[key] for key in sorted(spans)]})
    return made


@pytest.mark.parametrize("seed", range(21))
@pytest.mark.parametrize("target", ["conll", "layers", "brat", "jsonl"])
def test_round_trips_lose_nothing(target, seed, convert):
    scheme = [name for name in SCHEMES if name != "io"][seed % (len(SCHEMES) - 1)]
    flags = {"conll": ["--to_scheme", scheme], "layers": ["--layers"]}.get(target, [])
    original = random_records(seed, nested=target != "conll", fragments=target in ("brat", "jsonl"))
    convert(original, "--to", "conll" if flags else target, *flags, "-o", "out")
    returned = records(convert("out"))
    for record in returned:
        record.pop("word_offsets", None)
        assert record.pop("offsets", "characters") == "characters"
    assert returned == original


def test_a_column_file_comes_back_as_it_was(convert, tmp_path):
    content = (
        "-DOCSTART-\t-X-\tO\n\nin\tIN\tO\nU.S.\tNNP\tB-LOC\n\n-DOCSTART-\t-X-\tO\n\n北\tNR\tB-LOC\n京\tNR\tI-LOC\n\n"
    )
    (tmp_path / "a.conll").write_text(content, encoding="utf-8")
    convert("a.conll", "-o", "a.jsonl")
    convert("a.jsonl", "--to", "brat", "-o", "brat")
    assert convert("brat", "--to", "conll") == content


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--lossy"], "Bank\tB-ORG\nof\tI-ORG\nPeru\tI-ORG\n\n"),
        (["--layers", "--scheme", "bilou"], "Bank\tB-ORG\tO\nof\tI-ORG\tO\nPeru\tL-ORG\tU-LOC\n\n"),
    ],
)
def test_nested_entities_as_columns(flags, expected, convert):
    assert convert([NESTED], "--to", "conll", *flags) == expected


def test_no_notes_gives_bare_rows(convert):
    record = {"id": 1, "text": "Oslo!", "entities": [{"start": 0, "end": 4, "label": "LOC"}]}
    assert convert([record], "--to", "conll", "--no_notes") == "Oslo\tB-LOC\n!\tO\n\n"


@pytest.mark.parametrize(
    ("entities", "flags", "message"),
    [
        (NESTED["entities"], ["--to", "conll"], "nested or overlapping entities (--layers keeps them): 2"),
        ([{"fragments": [[0, 4], [8, 12]], "label": "X"}], ["--to", "conll"], "discontinuous entities: 2"),
        ([[0, 5, "X"]], ["--to", "conll"], "white space at an edge: 2"),
        ([[0, 4, "X"], [5, 7, "X"]], ["--to", "conll", "--to_scheme", "io"], "keeps them): 2"),
        ([[0, 4, "Big Bank"]], ["--to", "brat"], "name of their type: 2"),
    ],
)
def test_what_does_not_fit_is_refused_with_a_count(entities, flags, message, convert, tmp_path):
    data = [NESTED | {"entities": entities}] * 2
    assert message in convert(data, *flags, "-o", "out", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]
    convert(data, *flags, "-o", "out", "--lossy")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--to", "brat"], "-o"),
        (["--to", "brat", "-o", "."], "already there"),
        (["-o", "in.jsonl"], "the input itself"),
        (["-o", "."], "is a folder"),
        (["-o", "out.xls"], "does not write .xls"),
        (["--layers"], "for --to conll"),
    ],
)
def test_mistaken_flags(flags, message, convert):
    assert message in convert([NESTED], *flags, status=2)
