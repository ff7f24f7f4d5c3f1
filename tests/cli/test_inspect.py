import json
import subprocess
import sys

import pytest

from hf_ner.cli.main import main


@pytest.fixture
def inspect(tmp_path, capsys):
    def inspect(files, *flags):
        for name, content in files.items():
            (tmp_path / name).write_text(content, encoding="utf-8")
        assert main(["inspect", str(tmp_path), *flags]) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in flags else out

    return inspect


def test_counts(inspect):
    files = {"train.txt": "in O\nOslo B-LOC\n\nAcme B-ORG\n\nnothing O\n", "dev.txt": "Lima B-LOC\n"}
    summary = inspect(files, "--json")
    assert (summary["examples"], summary["entities"], summary["labels"]) == (4, 3, {"LOC": 2, "ORG": 1})
    assert summary["splits"]["validation"] == {"examples": 1, "entities": 1, "labels": {"LOC": 1}}
    assert summary["lengths"]["text_words"] == {"min": 1, "median": 1, "p95": 2, "max": 2}
    assert (summary["problems"], summary["model"]) == ([], "crf")
    assert inspect(files, "--json", "--split", "dev")["examples"] == 1
    assert "4 examples, 3 entities, 2 types" in inspect(files)


@pytest.mark.parametrize(
    ("files", "kind", "count"),
    [
        ({"a": "Acme B-ORG\nin O\nOslo I-LOC\n"}, "repaired_tags", 1),
        ({"a": "Oslo B-LOC\n\nOslo B-LOC\n\nOslo B-ORG\n"}, "conflicting_labels", 1),
        ({"a": "a B-PER\nb B-per\nc B-Person\nd B-LOC\n"}, "similar_types", 3),
        ({"a": "a B-PRODUCT\nb B-PRODCUT\nc B-LEVEL1\nd B-LEVEL2\n"}, "similar_types", 2),
        ({"train": "Oslo B-LOC\n", "test": "Oslo B-LOC\n\nLima B-LOC\n"}, "leakage:train:test", 1),
        ({"train": "Oslo B-LOC\n", "test": "Acme B-ORG\n"}, "unseen_types", 1),
        ({"train": "Oslo B-LOC\n", "test": "Acme\n"}, "unlabelled_split", 1),
        ({"a": "Oslo B-LOC\n" * 100 + "Acme B-ORG\n"}, "rare_types", 1),
        ({"a": '{"text": "in Oslo", "label": [[2, 7, "LOC"]]}'}, "padded_entities", 1),
    ],
)
def test_problems(files, kind, count, inspect):
    (problem,) = inspect(files, "--json")["problems"]
    assert (problem["kind"], problem["count"]) == (kind, count)
    assert problem["description"] in inspect(files)


def test_nesting_calls_for_the_span_model(inspect):
    record = {"text": "a b c d", "label": [[0, 5, "A"], [0, 5, "B"], [2, 3, "C"], [4, 7, "D"]]}
    summary = inspect({"a": json.dumps(record)}, "--json")
    assert summary["nesting"] == {"nested": 1, "crossing": 1, "same_span": 1, "discontinuous": 0, "depth": 3}
    assert summary["model"] == "span"


def test_many_types_call_for_the_hierarchical_model(inspect):
    assert "--model hierarchical" in inspect({"a": "".join(f"w B-T{i}\n" for i in range(30))})


def test_data_with_no_entities(inspect):
    assert "1 examples, 0 entities" in inspect({"a": "nothing O\n"})


def test_nothing_heavy_is_imported():
    script = (
        "import sys; from hf_ner.cli.main import main; assert main(['inspect', '-']) == 0; "
        "assert not {'torch', 'transformers', 'datasets', 'pandas', 'numpy', 'openpyxl'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], input=b"Oslo B-LOC\n", check=True, capture_output=True)


@pytest.mark.parametrize("name", ["doc{}".format, str, int], ids=["names", "digits", "numbers"])
def test_documents_that_splits_share_are_reported_and_counted_once(name, inspect):
    def split(title, documents):
        records = ({"document_id": name(n), "text": f"{title} {n}", "entities": []} for n in documents)
        return "".join(json.dumps(record) + "\n" for record in records)

    summary = inspect({"train": split("a", range(1, 141)), "test": split("b", range(22, 141))}, "--json")
    (problem,) = summary["problems"]
    assert (summary["documents"], problem["kind"], problem["count"]) == (140, "shared_documents:train:test", 119)


def test_the_numbers_of_docstart_documents_are_each_files_own(inspect):
    files = {name: f"-DOCSTART- O\n\n{name} B-X\n\n-DOCSTART- O\n\n{name}s O\n" for name in ("train", "test")}
    summary = inspect(files, "--json")
    assert (summary["documents"], summary["problems"]) == (4, [])


def test_types_are_shown_as_they_are_and_line_up(inspect):
    lines = inspect({"a": json.dumps({"text": "a b", "label": [[0, 1, "[b]007"], [2, 3, "地名"]]})}).splitlines()
    assert [line[:18] for line in lines if line.startswith("[b]")] == ["[b]007           1"]
    assert [line[:16] for line in lines if line.startswith("地名")] == ["地名             1"]
