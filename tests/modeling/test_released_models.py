import json
from pathlib import Path

import pytest

import hf_ner
from hf_ner.modeling.configuration import FORMAT_VERSION
from tests import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_every_head_has_a_fixture():
    assert {path.name for path in (FIXTURES / f"format-{FORMAT_VERSION}").iterdir()} == set(tiny.HEADS)


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-*/*")), ids=lambda path: "/".join(path.parts[-2:]))
def test_a_released_model_predicts_what_it_did(folder):
    ner = hf_ner.load(folder, device="cpu")
    for line in (folder / "predictions.jsonl").read_text(encoding="utf-8").splitlines():
        then = json.loads(line)
        now = ner(then["text"])
        assert tiny.triples(now) == tiny.triples(then["entities"])
        assert [e["score"] for e in now] == pytest.approx([e["score"] for e in then["entities"]], abs=1e-4)
