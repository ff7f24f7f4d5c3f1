"""The made-up files in `samples`, which also seed scripts/fuzz.py, and the inputs on which it found faults."""

import io
import zipfile
from pathlib import Path

import pytest

from hf_ner import convert
from hf_ner.data.reading import read_examples
from hf_ner.modeling.errors import NerError

SAMPLES = sorted(Path(__file__).with_name("samples").iterdir())


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_every_sample_holds_the_same_examples(path, read):
    assert read(path) == [
        ("Today Ada Berg lives in New York", "Ada Berg/PER", "New York/LOC"),
        ("Then Acme hired her in Tromsø", "Acme/ORG", "Tromsø/LOC"),
        ("Nobody else came",),
    ]


def test_half_a_surrogate_pair_is_replaced_in_any_field(write):
    path = write(r'{"id": "\ud83d", "text": "a", "entities": [[0, 1, "\ud83d"]], "more": {"\ud83d": ["\ud83d"]}}')
    (example,) = read_examples(path)
    assert (example.id, example.entities[0].label) == ("\ufffd", "\ufffd")
    assert example.fields == {"more": {"\ufffd": ["\ufffd"]}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tO\nb\t\x1f\nc\tLOC\n", "the tag is missing"),
        ('# hf-ner = {"words": [[0, 9]]}\na O\n', "no longer fits the note"),
        ('# hf-ner = {"features": [[], []]}\na O\n', "no longer fits the note"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_what_once_gave_a_traceback_gives_a_message(content, message, write, read):
    with pytest.raises(NerError, match=message):
        read(write(content))


def broken_sheet(content):
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(output, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"</row>", b"</bow>"))
    return output.getvalue()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("a.jsonl.bz2", lambda content: content[:20] + bytes(20) + content[40:]),
        ("a.parquet", lambda content: content[:4] + bytes(40) + content[44:]),
        ("a.xlsx", broken_sheet),
    ],
    ids=["bzip2", "parquet", "xlsx"],
)
def test_a_damaged_container_gives_a_message(name, damage, write, read, tmp_path):
    convert(SAMPLES[0], tmp_path / name)
    with pytest.raises(NerError, match=r"Fetch or|save it as xlsx"):
        read(write(damage((tmp_path / name).read_bytes())))
