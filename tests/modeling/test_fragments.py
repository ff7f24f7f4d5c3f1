"""What the head for discontinuous entities does beyond the contract of every head."""

import itertools
import json
import math
from collections import Counter

import numpy as np
import pytest
import torch
from torch.nn.functional import logsigmoid

import hf_ner
from hf_ner import BertFragmentsForDiscontinuousNER, DataCollatorForNer
from hf_ner.data.example import Example
from hf_ner.labelling.augmentation import Augmenter
from hf_ner.modeling import span_decoding
from hf_ner.modeling.model import Targets
from tests import tiny

FRAGMENT, GAP, WHOLE, EXTENT = range(4)


@pytest.fixture
def model(encoder):
    model = BertFragmentsForDiscontinuousNER.from_encoder_pretrained(encoder, labels=["A"], head_size=16)
    model.config.inner_threshold_share = 1
    return model.eval()


def force(model, monkeypatch, words, cells):
    """Gives each `(start, end, channel)` its probability, and every other cell next to none."""
    scores = torch.full((1, words, words, 4), 1e-6)
    for (start, end, channel), probability in cells.items():
        scores[0, start, end - start - 1, channel] = probability
    monkeypatch.setattr(model.classifier, "logits", lambda *_: scores.logit())


def test_an_entity_has_its_fragments_and_their_text(trained):
    gapped, whole = hf_ner.load(trained("fragments"))("New York and Lima rained")
    assert (gapped["word"], gapped["start"], gapped["end"]) == ("New Lima", 0, 17)
    assert (gapped["fragments"], whole["word"], "fragments" in whole) == ([[0, 3], [13, 17]], "New York", False)


@pytest.mark.parametrize("seed", range(3))
def test_decoding_equals_enumeration(model, monkeypatch, seed):
    words, least = 6, 0.07
    torch.manual_seed(seed)
    ranges = itertools.combinations(range(words + 1), 2)
    cells = {(*place, channel): float(torch.rand(())) for place in ranges for channel in range(4)}
    force(model, monkeypatch, words, cells)
    monkeypatch.setattr(span_decoding, "_PATHS_PER_WORD", 100)
    model.config.overlap = "crossing"
    expected = {}
    for edges in (edges for count in (2, 4, 6) for edges in itertools.combinations(range(words + 1), count)):
        parts = [cells[*place, turn % 2] for turn, place in enumerate(itertools.pairwise(edges))]
        score = cells[*edges, WHOLE] if len(edges) == 2 else cells[edges[0], edges[-1], EXTENT] * math.prod(parts)
        if score >= least:
            expected[" ".join(" ".join("abcdef"[a:b]) for a, b in zip(edges[::2], edges[1::2], strict=True))] = score
    found = model.predict("a b c d e f", min_score=least)
    assert {entity["word"]: entity["score"] for entity in found} == pytest.approx(expected, abs=1e-5)
    assert sum("fragments" in entity for entity in found) > 3


@pytest.mark.parametrize(("overlap", "expected"), [("flat", ["a c", "a b"]), ("nested", ["a b c", "a c", "a b", "c"])])
def test_flat_entities_share_words_but_do_not_hold_each_other(model, monkeypatch, overlap, expected):
    parts = {(0, 1, FRAGMENT): 0.99, (1, 2, GAP): 0.99, (2, 3, FRAGMENT): 0.99, (0, 3, EXTENT): 0.9}
    force(model, monkeypatch, 3, parts | {(0, 2, WHOLE): 0.95, (2, 3, WHOLE): 0.7, (0, 3, WHOLE): 0.6})
    model.config.overlap = overlap
    assert sorted(entity["word"] for entity in model.predict("a b c")) == sorted(expected)


def test_a_dense_table_spells_a_bounded_number(model):
    model.config.max_span_width, model.config.overlap = 24, "crossing"
    model.classifier.types.bias.data.fill_(20)
    starts = Counter(entity["start"] for entity in model.predict("x " * 60) if "fragments" in entity)
    assert max(starts.values()) == 32


def test_the_loss_counts_fragments_and_gaps_only_within_extents(model):
    head, words = model.classifier, 8
    torch.manual_seed(0)
    for weight in head.parameters():
        weight.data = 0.3 * torch.randn_like(weight)
    features, mask = head(torch.randn(1, words, 32)), torch.ones(1, words, dtype=torch.bool)
    spans = torch.tensor([[0, 1, 7, 0], [0, 2, 3, -1], [0, 5, 6, -1], [0, 1, 3, 0]])
    gold = {
        (1, 7, EXTENT),
        (1, 3, WHOLE),
        (2, 3, GAP),
        (5, 6, GAP),
        *((*r, FRAGMENT) for r in [(1, 2), (3, 5), (6, 7)]),
    }
    logits = head.logits(features, mask)[0].detach()
    expected = -sum(
        logsigmoid(logits[start, end - start - 1, channel] * (1 if (start, end, channel) in gold else -1))
        for (start, end), channel in itertools.product(itertools.combinations(range(words + 1), 2), range(4))
        if channel >= WHOLE or (start >= 1 and end <= 7)
    )
    assert head.loss(features, mask, Targets(spans)).item() == pytest.approx(expected.item(), rel=1e-4)


def test_span_labels_hold_gaps_both_ways(trained):
    model = BertFragmentsForDiscontinuousNER.from_pretrained(trained("fragments"))
    encoding = model.tokenizer("New York and Lima rained")
    place = model.config.label2id["LOC"]
    labels = [[0, 4, place], [1, 3, -1], [0, 2, place]]
    collator, example = DataCollatorForNer(model.tokenizer), {**encoding, "word_ids": encoding.word_ids()}
    assert model(**collator([example | {"labels": labels}])).spans.tolist() == [labels]
    with pytest.raises(hf_ner.NerError, match="must follow its entity"):
        model(**collator([example | {"labels": labels[::-1]}]))


def test_a_long_text_is_never_cut_through_a_gap(encoder, tmp_path):
    data = tiny.dataset(" ".join(f"x [Ada|PER{number}] x x x x x [Lovelace|PER{number}]" for number in range(9)))
    run = tiny.trainer("fragments", encoder, tmp_path, data)
    texts = [spans for row in run.train_dataset for spans in row.spans]
    assert len(texts) > 1
    assert [end - start for spans in texts for start, end, _ in spans] == [7, 5] * 9


def test_an_entity_within_a_discontinuous_one_is_nested(encoder, tmp_path):
    sharing, holding = tiny.DISCONTINUOUS[1], "[[New|LOC]|ORG1] x [Post|ORG1]"
    models = (tiny.trainer("fragments", encoder, tmp_path, tiny.dataset(each)).model for each in (sharing, holding))
    assert [model.config.observed.overlap for model in models] == ["flat", "nested"]


@pytest.fixture
def data(tmp_path):
    path = tmp_path / "data.jsonl"
    path.write_text("\n".join(json.dumps(tiny.example(each)) for each in ["in [Oslo|LOC]", *tiny.DISCONTINUOUS]))
    return path


@pytest.mark.parametrize(
    ("settings", "model"),
    [({}, "fragments"), ({"model": "crf"}, "crf"), ({"tag_scheme": "BIOES"}, "crf"), ({"model": "hmm"}, "hmm")],
)
def test_the_data_chooses_the_head_and_any_other_is_scored_on_them(settings, model, data, encoder, tmp_path, caplog):
    neural = {} if model == "hmm" else {"encoder": encoder, "max_steps": 1}
    result = hf_ner.train(train=data, test=data, output_dir=tmp_path / "out", **settings, **neural)
    assert json.loads((result.output_dir / "config.json").read_text())["model_type"] == f"hf-ner-{model}"
    assert (result.scores["test"]["support"], result.scores["test"]["discontinuous"]["support"]) == (5, 3)
    assert ("3 training entities are discontinuous" in caplog.text) == (model != "fragments")
    assert "*discontinuous alone*" in (result.output_dir / "README.md").read_text()
    assert hf_ner.inspect(data)["model"] == "fragments"


def test_augmentation_moves_fragments():
    example = Example.from_row(tiny.example("[Oslo|LOC] : " + tiny.DISCONTINUOUS[1]))
    changed = Augmenter(tiny.dataset("[Upper Lima|LOC]"), replace_mentions=1)(example, np.random.default_rng(0))
    assert [entity.text_in(changed.text) for entity in changed.entities] == ["Upper Lima", "New Lima", "New York"]


def test_going_on_with_a_new_type_keeps_the_discontinuous_entities(trained, tmp_path):
    data = tiny.dataset("New York and Lima [rained|ACT]")
    run = tiny.trainer("fragments", trained("fragments"), tmp_path, data)
    place = run.model.config.label2id["LOC"]
    assert run.train_dataset[0].spans[0][:2] == [(0, 4, place), (1, 3, -1)]
