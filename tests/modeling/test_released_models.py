import json
from pathlib import Path

import pytest

import hf_ner
from hf_ner.modeling.model import FORMAT_VERSION
from tests import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_every_head_has_a_fixture():
    assert {path.name for path in (FIXTURES / f"format-{FORMAT_VERSION}").iterdir()} == {
        *tiny.HEADS,
        "bilstm",
        "settings",
    }


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-*/*")), ids=lambda path: "/".join(path.parts[-2:]))
def test_a_released_model_predicts_what_it_did(folder):
    ner = hf_ner.load(folder, device="cpu")
    rows = [json.loads(line) for line in (folder / "predictions.jsonl").read_text(encoding="utf-8").splitlines()]
    pairs = [(ner(row["text"]), row["entities"]) for row in rows]
    if folder.parent.name != "format-1":
        found = ner([row["text"].split() for row in rows], is_split_into_words=True, document_ids=[0] * len(rows))
        pairs += zip(found, (row["as_words_of_one_document"] for row in rows), strict=True)
    for now, then in pairs:
        assert tiny.triples(now) == tiny.triples(then)
        assert [e["score"] for e in now] == pytest.approx([e["score"] for e in then], abs=1e-4)
