"""The contract that every head keeps, seen through a saved and reloaded pipeline."""

import json

import pytest
import torch
from transformers import AutoModelForTokenClassification, pipeline

import hf_ner
from hf_ner.models.classes import MODELS
from tests import tiny
from tests.tiny import example, triples


@pytest.fixture(scope="module", params=tiny.HEADS)
def head(request):
    return request.param


@pytest.fixture(scope="module")
def ner(head, trained):
    return pipeline("ner", model=trained(head))


def test_learns_its_training_data(head, ner):
    for marked in tiny.sentences(head):
        gold = example(marked)
        assert triples(ner(gold["text"])) == triples(gold["entities"]), marked


def test_entities_are_plain_slices_of_the_text(ner):
    text = "  Oslo   and Lima"
    found = ner(text)
    assert triples(found) == [(2, 6, "LOC"), (13, 17, "LOC")]
    assert json.loads(json.dumps(found)) == found
    assert all(
        entity["word"] == text[entity["start"] : entity["end"]] and 0.5 < entity["score"] <= 1 for entity in found
    )


def test_empty_texts(ner):
    assert [len(found) for found in ner(["Oslo and Lima", "", " ", "Nothing here."])] == [2, 0, 0, 0]
    assert ner("") == ner([]) == []


def test_batching_changes_nothing(head, ner):
    texts = [example(marked)["text"] for marked in tiny.sentences(head) + tiny.long_texts(head)[:2]]
    for text, batched in zip(texts, ner(texts), strict=True):
        alone = ner(text)
        assert triples(batched) == triples(alone)
        assert [e["score"] for e in batched] == pytest.approx([e["score"] for e in alone], abs=1e-4)


def test_long_text(ner):
    assert triples(ner("x " * 600 + "Oslo")) == [(1200, 1204, "LOC")]


def test_entities_on_every_window_edge_come_once(head, ner):
    mark = "[[北京|LOC]大学|ORG]" if head in tiny.NESTED_HEADS else "[北京市|LOC]"
    gold = [example("x " * place + mark + " x" * 40) for place in range(15, 50)]
    assert [triples(found) for found in ner([g["text"] for g in gold])] == [triples(g["entities"]) for g in gold]


def test_saving_again_keeps_the_model(head, ner, tmp_path):
    ner.save_pretrained(tmp_path)
    model = AutoModelForTokenClassification.from_pretrained(tmp_path)
    assert type(model) is MODELS[head]
    text = example(tiny.long_texts(head)[0])["text"]
    assert model.predict(text) == hf_ner.load(tmp_path)(text) == ner(text)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision(head, trained, dtype):
    ner = pipeline("ner", model=trained(head), dtype=dtype)
    assert ner.model.encoder.dtype == dtype
    assert {weight.dtype for weight in ner.model.classifier.parameters()} == {torch.float32}
    assert triples(ner("We met in Oslo")) == [(10, 14, "LOC")]


def test_a_batch_with_no_entity_trains_every_weight(head, encoder, tmp_path):
    run = tiny.trainer(head, encoder, tmp_path)
    rows = [row for row in run.train_dataset if not any(row.spans)]
    loss = run.model(**run.data_collator(rows)).loss
    loss.backward()
    assert loss.isfinite()
    assert [name for name, weight in run.model.named_parameters() if weight.grad is None] == []


def test_the_loss_of_a_batch_is_that_of_its_texts(head, trained, tmp_path):
    run = tiny.trainer(head, trained(head), tmp_path, tiny.dataset(*tiny.sentences(head), tiny.long_texts(head)[7]))
    torch.manual_seed(0)
    for weight in run.model.classifier.parameters():
        weight.data += 0.05 * torch.randn_like(weight)

    def loss(rows):
        return run.model.eval()(**run.data_collator(rows), num_items_in_batch=1).loss.item()

    rows = list(run.train_dataset)
    assert "position_ids" in run.data_collator(rows)
    assert loss(rows) == pytest.approx(sum(loss([row]) for row in rows), rel=1e-4)


def test_new_types_leave_the_known_ones_alone(head, ner, trained):
    model = MODELS[head].from_encoder_pretrained(trained(head), labels=["AGE", "LOC"])
    assert model.config.labels == [*ner.model.config.labels, "AGE"]
    grown = model.state_dict()
    for name, weight in ner.model.state_dict().items():
        assert torch.equal(grown[name][tuple(map(slice, weight.shape))], weight), name
    assert triples(model.predict("We met in Oslo")) == [(10, 14, "LOC")]


def test_an_untrained_model_gives_well_formed_entities(head, encoder):
    model = MODELS[head].from_encoder_pretrained(encoder, labels=["A", "B"])
    model.config.training_data = {"overlap": "crossing", "shared_spans": True, "longest_entity": 3}
    torch.manual_seed(1)
    for weight in (weight for layer in model.classifier.children() for weight in layer.parameters()):
        weight.data = torch.randn_like(weight)
    text = "We met in Oslo and Lima. " * 8
    found = triples(model.predict(text))
    assert found
    assert len(found) == len(set(found))
    assert found == sorted(found, key=lambda entity: (entity[0], -entity[1], entity[2]))
    assert all(0 <= start < end <= len(text) for start, end, *_ in found)
