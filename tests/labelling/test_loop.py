"""The round trip through Label Studio. The exports have the shapes that scripts/check_label_studio.py gets from it."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

import hf_ner
from hf_ner.data.example import Entity
from hf_ner.data.exporting import label_studio_prediction
from hf_ner.data.reading import read_examples

TEXTS = ["🙂 Hi\r\nfrom Oslo", "Oslo, unseen", "Oslo, copied", "Oslo, copied and then checked"]


@pytest.fixture
def tasks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rules = hf_ner.Rules({"Oslo": "LOC", "Ada": "PER"})
    hf_ner.predict(rules, text=TEXTS, output="batch.json", to="label-studio", word_budget=99)
    return sorted(json.loads(Path("batch.json").read_bytes()), key=lambda task: TEXTS.index(task["data"]["text"]))


def test_the_config_offers_a_type_that_no_suggestion_has(tasks):
    assert [label.get("value") for label in ElementTree.parse("batch.label_config.xml").iter("Label")] == ["LOC", "PER"]


def test_a_prediction_scores_as_its_least_sure_entity_and_shows_each_fragment():
    entities = [Entity(0, 4, "LOC", 0.9), Entity(5, 17, "PER", 0.6, ((5, 8), (13, 17)))]
    prediction = label_studio_prediction("Oslo Ada the Lady", entities)
    assert prediction["score"] == 0.6
    assert [region["value"]["text"] for region in prediction["result"]] == ["Oslo", "Ada", "Lady"]
    assert len({region["id"] for region in prediction["result"]}) == 3


@pytest.mark.parametrize("name", ["full.json", "short.json", "short.csv"])
def test_only_what_a_person_has_submitted_comes_back(name, tasks, caplog):
    full, short = [], []
    for number, (task, seconds) in enumerate(zip(tasks, [2.5, None, None, 0.0], strict=True), 1):
        result, is_annotated = task["predictions"][0]["result"], "unseen" not in task["data"]["text"]
        annotation = {"id": number, "result": result, "parent_prediction": number, "lead_time": seconds}
        full.append({"id": number, "data": task["data"], "annotations": [annotation] * is_annotated})
        about = {"annotator": 1, "annotation_id": number, "label": [region["value"] for region in result]}
        about = about if is_annotated else {"annotator": None, "annotation_id": None}
        short.append(task["data"] | {"id": number, "lead_time": seconds} | about)
    Path("full.json").write_text(json.dumps(full))
    Path("short.json").write_text(json.dumps(short))
    with Path("short.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(short[0]))
        writer.writeheader()
        writer.writerows(row | {"label": json.dumps(row["label"])} if "label" in row else row for row in short)

    examples = list(read_examples(name))
    assert [example.text for example in examples] == [TEXTS[0], TEXTS[3]]
    assert [entity.text_in(example.text) for example in examples for entity in example.entities] == ["Oslo", "Oslo"]
    assert "copied from predictions, left out until someone submits them: 1" in caplog.text
    assert all(entity.score is None for example in examples for entity in example.entities)
    assert all("suggested_by" not in example.fields for example in examples)


def test_suggestions_that_are_converted_stay_suggestions(tasks):
    hf_ner.convert("batch.json", "renamed.json", to="label-studio", tag_column="predictions", rename={"LOC": "CITY"})
    renamed = json.loads(Path("renamed.json").read_bytes())
    assert [task.keys() for task in renamed] == [{"data", "predictions"}] * len(tasks)
