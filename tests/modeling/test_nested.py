import itertools
import random

import pytest
import torch

import hf_ner
from hf_ner import BertPointerForNestedNER, BertSpanForNestedNER
from hf_ner.modeling import head_span, pointer_decoding, span_decoding, windows
from hf_ner.modeling.heads import ahead
from hf_ner.modeling.nesting import depths, overlap_of
from hf_ner.models.classes import MODELS
from tests import tiny
from tests.tiny import triples


def spans(text, *entities):
    return {"text": text, "entities": [{"start": s, "end": e, "label": label} for s, e, label in entities]}


@pytest.mark.parametrize("head", tiny.NESTED_HEADS)
def test_an_inner_entity_comes_after_its_outer_one(trained, head):
    found = hf_ner.load(trained(head))("南京大学")
    assert [(entity["word"], entity["entity_group"]) for entity in found] == [("南京大学", "ORG"), ("南京", "LOC")]


@pytest.mark.parametrize("head", tiny.NESTED_HEADS)
def test_crossing_entities_and_two_types_on_a_span(encoder, tmp_path, head):
    rows = [
        spans("new york rained here", (0, 8, "LOC"), (4, 15, "EVENT")),
        spans("we left lima", (8, 12, "LOC"), (8, 12, "ORG")),
        spans("it ada lovelace acme", (3, 20, "ORG"), (3, 15, "PER"), (3, 6, "PER")),
    ]
    data = tiny.Dataset.from_list(rows)
    run = tiny.trainer(head, encoder, tmp_path, data, max_steps=120, learning_rate=4e-3, save_strategy="no")
    run.train()
    assert run.evaluate(data)["eval_f1"] == 1
    observed = hf_ner.load(tmp_path).model.config.observed
    assert (observed.overlap, observed.shared_spans, observed.depth) == ("crossing", True, 3)


def scrambled(model_class, encoder, **options):
    model = model_class.from_encoder_pretrained(encoder, labels=["A", "B"], head_size=16, **options)
    torch.manual_seed(0)
    for weight in model.classifier.parameters():
        weight.data = 0.5 * torch.randn_like(weight)
    return model


@pytest.mark.parametrize("overlap", ["flat", "nested", "crossing"])
def test_overlap_can_be_set(encoder, overlap):
    found = scrambled(BertSpanForNestedNER, encoder, overlap=overlap).predict("we met in oslo and left for lima " * 3)
    assert overlap_of([entity[:2] for entity in triples(found)]) == overlap


def test_decoding_a_long_text_in_stretches_changes_nothing(encoder, monkeypatch):
    model, text = scrambled(BertSpanForNestedNER, encoder, overlap="crossing"), "we met in oslo and lima " * 12
    whole = triples(model.predict(text))
    monkeypatch.setattr(span_decoding, "_CPU_WORDS", 1)
    assert triples(model.predict(text)) == whole != []


@torch.no_grad()
def test_the_compiled_table_of_spans_is_the_one_that_trains(encoder):
    head = BertSpanForNestedNER.from_encoder_pretrained(encoder, labels=["A", "B", "C"], head_size=128).classifier
    torch.manual_seed(0)
    head.spans.widths.weight.normal_()
    features, mask = 2 * torch.randn(90, 5 * 128), torch.arange(70) < torch.tensor([[70], [1], [9]])
    words = (torch.tensor([[20], [0], [3]]) + torch.arange(70)) * mask
    actual, expected, inside = (
        head.logits_at(features, words, mask),
        head.logits(features[words], mask),
        ahead(mask, range(32)),
    )
    torch.testing.assert_close(actual[inside], expected[inside])
    assert not actual[~inside].any()  # as only the kernel leaves them


@pytest.mark.parametrize("head", ["span", "layered", "hierarchical", "generative"])
def test_entities_on_the_seams_of_a_very_long_text_come_once(trained, monkeypatch, head):
    ner, text = hf_ner.load(trained(head)), tiny.example(" ".join(tiny.long_texts(head)))["text"]
    whole = triples(ner(text))
    monkeypatch.setattr(windows, "BUFFER_WORDS", 1)
    monkeypatch.setattr(ner.tagger, "piece_words", 1)
    monkeypatch.setattr(span_decoding, "_MARGIN_WORDS", 8)
    assert triples(ner(text)) == whole
    assert len(whole) > 40


def test_the_width_limit_reaches_the_longest_training_entity(encoder, tmp_path):
    data = tiny.dataset("we [" + "x " * 44 + "acme|ORG] left", "[Oslo|LOC]")
    run = tiny.trainer("span", encoder, tmp_path, data)
    assert run.model.config.widest_entity() == 45
    assert run.model.config.label_counts == {"LOC": 1, "ORG": 1}
    assert run.model(**run.data_collator(list(run.train_dataset))).loss.isfinite()


def test_entities_past_a_set_limit_are_counted_and_missed(encoder, tmp_path, caplog):
    data = tiny.dataset("[Ada Lovelace|PER] in [Oslo|LOC]")
    run = tiny.trainer("span", encoder, tmp_path, data, options={"max_span_width": 1}, max_steps=60, save_strategy="no")
    run.train()
    assert "1 training entities are wider" in caplog.text
    scores = run.evaluate(data)
    assert (scores["eval_support"], scores["eval_recall"]) == (2, 0.5)


def test_the_threshold_is_tuned_and_saved(trained, tmp_path):
    data = tiny.dataset(*tiny.sentences("span"))
    run = tiny.trainer("span", trained("span"), tmp_path, data, data, max_steps=1, learning_rate=0)
    # Lowered until the right spans score under one half.
    scores = [entity["score"] for found in run.model.predict(data["text"]) for entity in found]
    run.model.classifier.types.bias.data -= torch.tensor(scores).logit().median()
    at_one_half = run.evaluate()["eval_f1"]
    run.train()
    assert hf_ner.load(tmp_path).model.config.tuned_threshold < 0.5
    assert run.scores["validation"]["f1"] > at_one_half


@pytest.mark.parametrize(("share", "expected"), [(0.6, [(0, 3, "A"), (2, 3, "B")]), (1, [(0, 3, "A")])])
def test_an_inner_span_needs_less_of_a_score(encoder, monkeypatch, share, expected):
    model = scrambled(BertSpanForNestedNER, encoder, overlap="crossing", inner_threshold_share=share)
    scores = torch.full((1, 3, 3, 2), 0.01)  # start, width - 1, type
    scores[0, 0, 1, 0] = 0.9
    # Inside the sure span, on the very same words, across its end, and beside it.
    scores[0, 1, 0, 1] = scores[0, 0, 1, 1] = scores[0, 1, 1, 1] = scores[0, 2, 0, 1] = 0.4
    monkeypatch.setattr(model.classifier, "logits", lambda *_: scores.logit())
    assert triples(model.predict("a b c")) == expected


def test_a_pointer_that_never_wants_to_stop_still_ends(encoder):
    model = scrambled(BertPointerForNestedNER, encoder, overlap="crossing", max_span_width=2)
    model.config.training_data = {"shared_spans": True}
    model.classifier.stop.bias.data.fill_(1e3)
    found = triples(model.predict("a b c"))
    assert len(found) == len(set(found)) >= 3


def test_the_pointer_does_not_carry_an_entity_far(trained):
    model = BertPointerForNestedNER.from_pretrained(trained("generative"))
    # As if it had learned that nothing ever follows an entity.
    model.classifier.start_places.weight.data[1:] = -1e3 * model.classifier.stop.weight.data.sign()
    assert [entity["word"] for entity in model.predict(" ".join(["x x x x Oslo"] * 9))] == ["Oslo"] * 9


def test_speculation_finds_what_a_plain_walk_does(encoder, monkeypatch):
    model = scrambled(BertPointerForNestedNER, encoder, overlap="crossing", max_span_width=3)
    text = " ".join(random.Random(0).choices(["we", "met", "in", "oslo", "and", "lima"], k=300))
    free = model.eval()(**model.tokenizer(text[:60], return_tensors="pt")).logits  # a third of the words start one
    model.classifier.stop.bias.data -= free.quantile(2 / 3).item()
    monkeypatch.setattr(pointer_decoding, "_DRAFT_WORDS", 10)
    many = model.predict(text)
    monkeypatch.setattr(pointer_decoding, "_FEW_WALKS", 0)
    one = model.predict(text)
    assert triples(many) == triples(one)
    assert [entity["score"] for entity in many] == pytest.approx([entity["score"] for entity in one], abs=1e-3)
    assert len(one) > 50


def test_the_pointer_is_a_distribution_over_sets_of_entities(encoder):
    model = scrambled(BertPointerForNestedNER, encoder).eval()
    for weight in model.classifier.parameters():
        weight.data /= 4
    features, mask = torch.randn(1, 2, 64), torch.ones(1, 2, dtype=torch.bool)
    candidates = [(0, start, end, label) for start, end in ((0, 2), (0, 1), (1, 2)) for label in (0, 1)]
    subsets = [chosen for size in range(7) for chosen in itertools.combinations(candidates, size)]
    targets = (head_span.Targets(torch.tensor(chosen, dtype=torch.long).view(-1, 4)) for chosen in subsets)
    assert sum((-model.classifier.loss(features, mask, target)).exp().item() for target in targets) == pytest.approx(
        1, 1e-4
    )


def test_inner_layers_inform_outer_ones(trained):
    model = MODELS["layered"].from_pretrained(trained("layered"))
    assert len(model.classifier.layers) == 2
    before = model.predict("南京大学")[0]
    model.classifier.layers[1].output.bias.data[0] += 100
    (after,) = model.predict("南京大学")
    assert after["word"] == before["word"]
    assert after["score"] != before["score"]


@pytest.mark.parametrize("seed", range(30))
def test_overlap_and_depth_match_their_definitions(seed):
    chance = random.Random(seed)
    ranges = sorted(
        (sorted(chance.sample(range(12), 2)) for _ in range(chance.randint(1, 4))), key=lambda r: (r[0], -r[1])
    )
    pairs = [(a, b) for a, b in itertools.combinations(ranges, 2) if b[0] < a[1]]
    assert overlap_of(ranges) == ("crossing" if any(b[1] > a[1] for a, b in pairs) else "nested" if pairs else "flat")
    assert max(depths(ranges)) + 1 == max(sum(start <= word < end for start, end in ranges) for word in range(12))
