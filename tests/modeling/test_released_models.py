import json
import shutil
from pathlib import Path

import pytest

import hf_ner
from hf_ner.modeling.model import FORMAT_VERSION
from tests import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"


def assert_same(now, then):
    assert tiny.triples(now) == tiny.triples(then)
    assert [e["score"] for e in now] == pytest.approx([e["score"] for e in then], abs=1e-4)


def test_every_head_has_a_fixture():
    assert {path.name for path in (FIXTURES / f"format-{FORMAT_VERSION}").iterdir()} == {
        *tiny.HEADS,
        "bilstm",
        "reading",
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
        assert_same(now, then)


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-[12]/*")), ids=lambda path: "/".join(path.parts[-2:]))
def test_a_migrated_model_is_saved_whole_in_the_present_format(folder, tmp_path):
    old, text = hf_ner.load(folder), "Ada Lovelace left Acme\nfor New \u200b York, 他在北京大学读书。"
    old.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == FORMAT_VERSION
    assert_same(hf_ner.load(tmp_path)(text), old(text))
    assert old(text)


@pytest.mark.parametrize("head", ["crf", "hierarchical", "span"])
@pytest.mark.parametrize("edited", ["id2label", "labels"])
def test_a_type_that_was_renamed_in_an_old_config_keeps_its_new_name(head, edited, tmp_path):
    path = shutil.copytree(FIXTURES / "format-2" / head, tmp_path / "model") / "config.json"
    config = json.loads(path.read_text())
    path.write_text(json.dumps(config | {edited: json.loads(json.dumps(config[edited]).replace("LOC", "place"))}))
    ner = hf_ner.load(path.parent)
    assert tiny.triples(ner("We met in Oslo")) == [(10, 14, "place")]
    assert ner.model.config.label_counts["place"] == config["training_data"]["label_counts"]["LOC"]
