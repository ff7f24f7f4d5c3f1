import itertools
import logging
import math

import pytest
import torch
from datasets import Dataset
from huggingface_hub import ModelCard

import hf_ner
from hf_ner import NerError
from hf_ner.modeling.model import Targets
from hf_ner.models.classes import MODELS
from tests import tiny
from tests.tiny import example, triples

WORDS = 4


def random_head(head, encoder, **options):
    model = MODELS[head].from_encoder_pretrained(encoder, labels=["A", "B"], **options)
    torch.manual_seed(0)
    for weight in model.classifier.parameters():
        weight.data = 0.3 * torch.randn_like(weight)
    return model.classifier, model.classifier(torch.randn(1, WORDS, 32))


def loss(head, features, spans, missing=None):
    spans = torch.tensor([(0, *span) for span in sorted(spans, key=lambda s: (s[0], -s[1], s[2]))], dtype=torch.long)
    return head.loss(features, torch.ones(1, WORDS, dtype=torch.bool), Targets(spans.view(-1, 4), 1.0, missing))


def flat_labellings(start=0):
    if start == WORDS:
        yield []
        return
    yield from flat_labellings(start + 1)
    for end, label in itertools.product(range(start + 1, WORDS + 1), range(2)):
        yield from ([(start, end, label), *rest] for rest in flat_labellings(end))


def chances():
    """Of a label being missing: nothing is known of the last two words, and elsewhere only A can be missing."""
    return torch.tensor([[[0.4, 0.0], [0.4, 0.0], [1.0, 1.0], [1.0, 1.0]]])


@pytest.mark.parametrize("gold", [[], [(0, 1, 0)], [(1, 3, 1)]])
@pytest.mark.parametrize(
    ("head", "options"),
    [("crf", {}), ("crf", {"tag_scheme": "BIOES"}), ("layered", {}), ("hierarchical", {"class_weights": "none"})],
)
def test_a_chain_sums_over_every_labelling_that_agrees(head, options, gold, encoder):
    head, features = random_head(head, encoder, **options)
    typing = 0
    if hasattr(head, "nodes"):  # Its typer's loss is no part of the chain's. With even odds, that is log 2 an entity.
        head.nodes.weight.data.zero_()
        head.nodes.bias.data.zero_()
        typing = math.log(2)

    def likelihood(spans, missing=None):
        return math.exp(typing * len(spans) - loss(head, features, spans, missing).item())

    expected = sum(
        likelihood(spans)
        * math.prod(float(chances()[0, start:end, label].min()) for start, end, label in set(spans) - set(gold))
        for spans in flat_labellings()
        if set(gold) <= set(spans)
    )
    assert likelihood(gold, chances().log()) == pytest.approx(expected, rel=1e-4)


def test_the_span_head_sums_over_each_unlabelled_span(encoder):
    head, features = random_head("span", encoder)
    gold = [(0, 2, 1)]
    complete = loss(head, features, gold).item()
    expected = complete
    for (start, end), label in itertools.product(itertools.combinations(range(WORDS + 1), 2), range(2)):
        if (start, end, label) not in gold:
            odds = math.exp(complete - loss(head, features, [*gold, (start, end, label)]).item())
            expected -= math.log1p(odds * float(chances()[0, start:end, label].min()))
    assert loss(head, features, gold, chances().log()).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("head", tiny.HEADS)
def test_complete_labels_cost_the_same_either_way_and_unknown_ones_nothing(head, encoder):
    head, features = random_head(head, encoder)
    nothing_missing = torch.full((1, WORDS, 2), -torch.inf)
    complete = loss(head, features, [(1, 3, 1)], nothing_missing)
    assert complete.item() == pytest.approx(loss(head, features, [(1, 3, 1)]).item(), rel=1e-4)
    complete.backward()
    assert all(weight.grad.isfinite().all() for weight in head.parameters() if weight.grad is not None)
    assert loss(head, features, [], torch.zeros(1, WORDS, 2)).item() == pytest.approx(0, abs=1e-4)


def marked(sentences, **marks):
    return [example(sentence) | marks for sentence in sentences]


@pytest.mark.parametrize("head", ["crf", "span"])
def test_an_entity_that_is_mostly_left_unlabelled_is_still_learned(head, encoder, tmp_path):
    sentences = ["We met in [Oslo|LOC]", *["We met in Oslo"] * 2, "Nothing here."]
    found = {}
    for partial in (False, True):
        data = Dataset.from_list(marked(sentences, partial=partial))
        run = tiny.trainer(head, encoder, tmp_path / str(partial), data, max_steps=70, save_strategy="no")
        run.train()
        found[partial] = [triples(entities) for entities in run.model.predict(["We met in Oslo", "Nothing here."])]
    assert found == {False: [[], []], True: [[(10, 14, "LOC")], []]}


def test_the_labelled_share_comes_from_the_rate_in_complete_text(encoder, tmp_path, caplog):
    data = Dataset.from_list(marked(["We met in [Oslo|LOC]", *["We met in Oslo"] * 3], partial=True))
    with caplog.at_level(logging.INFO, "hf_ner"):
        tiny.trainer("crf", encoder, tmp_path, data, tiny.dataset(*["We met in [Lima|LOC]"] * 10))
        tiny.trainer("crf", encoder, tmp_path, data)
        tiny.trainer("crf", encoder, tmp_path, data, labelled_share=0.1)
    assert [message.split(": ")[1] for message in caplog.messages if "shares" in message] == [
        "LOC 25%.",
        "LOC 50%.",
        "LOC 10%.",
    ]
    with pytest.raises(NerError, match="labelled_share"):
        tiny.trainer("crf", encoder, tmp_path, data, labelled_share=1)


@pytest.mark.parametrize("head", tiny.HEADS)
def test_corpora_with_different_types_merge(head, encoder, tmp_path):
    rows = marked(["[Ada|PER] left x x in Oslo", "Nothing here"], complete_for=["PER"])
    rows += marked(["Ada left x x in [Oslo|LOC]", "Nothing here"], complete_for=["LOC"])
    options = {"hierarchy": {"name": ["PER", "LOC"]}} if head == "hierarchical" else None
    run = tiny.trainer(
        head, encoder, tmp_path, Dataset.from_list(rows), None, options, max_steps=80, save_strategy="no"
    )
    run.train()
    assert triples(run.model.predict("Ada left x x in Oslo")) == [(0, 3, "PER"), (16, 20, "LOC")]
    assert run.model.predict("Nothing here") == []
    assert run.evaluate(Dataset.from_list(rows))["eval_agreement"] == 1


@pytest.mark.parametrize("head", ["crf", "span"])
def test_a_new_type_does_not_cost_the_old_ones(head, trained, tmp_path):
    data = Dataset.from_list(marked(["We [met|ACT] in Oslo", "Oslo and Lima"], complete_for=["ACT"]))
    tiny.trainer(head, trained(head), tmp_path, data, max_steps=80, save_strategy="no").train()
    assert triples(hf_ner.load(tmp_path)("We met in Oslo")) == [(3, 6, "ACT"), (10, 14, "LOC")]


@pytest.mark.parametrize("head", ["crf", "span"], ids=["same head", "new head"])
def test_by_default_a_model_keeps_the_types_that_the_data_never_labels(head, cli, trained, tmp_path):
    tiny.dataset(*["We [met|ACT] in Oslo", "Ada Lovelace left Acme for New York."] * 2).to_json(tmp_path / "new.jsonl")
    flags = ["--encoder", trained(), "--model", head, "--train", tmp_path / "new.jsonl", "-o", tmp_path / "out"]
    flags += ["--validation", tmp_path / "new.jsonl", "--max_steps", 60, "--eval_steps", 60, "--save_steps", 60]
    status, output, errors = cli("train", *flags)
    assert status == 0, errors
    ner = hf_ner.load(tmp_path / "out")
    assert triples(ner("We met in Oslo")) == [(3, 6, "ACT"), (10, 14, "LOC")]
    assert [label for *_, label in triples(ner("Ada Lovelace left Acme for New York."))] == ["PER", "ORG", "LOC"]
    scored = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line[:3] in ("ACT", "LOC", "PER")}
    assert (scored, "micro" in output, "F1" in errors) == ({"ACT": ["100.00"] * 3 + ["2"]}, False, False)
    card = ModelCard.load(tmp_path / "out/README.md")
    assert (card.data.eval_results, "no label for DATE, LOC, ORG, PER" in card.text) == (None, True)


@pytest.mark.parametrize("head", ["crf", "softmax", "layered", "hierarchical"])
def test_a_new_type_starts_as_a_less_likely_outside(head, encoder, tmp_path):
    tiny.trainer(head, encoder, tmp_path, tiny.dataset("in [Oslo|LOC]"), max_steps=1).train()
    run = tiny.trainer(head, tmp_path, tmp_path / "more", tiny.dataset("We [met|ACT] in Oslo"))
    old, new = hf_ner.load(tmp_path).model.classifier, run.model.classifier
    name = {"layered": "layers.0.output", "hierarchical": "emissions"}.get(head, "output")
    words = torch.randn(5, old.get_submodule(name).in_features)
    before, after = (each.get_submodule(name)(words) for each in (old, new))
    assert new.tags.names == ["O", "B-LOC", "I-LOC", "B-ACT", "I-ACT"]
    torch.testing.assert_close(after, torch.cat([before, before[:, :1] - 1, before[:, :1] - 1], dim=1))


@pytest.mark.parametrize(
    ("texts", "shares"),
    [
        (["We [met|ACT]"] * 40, (0.05, 1)),
        (["[Oslo|LOC]"] * 40, (0.05, 1)),
        (["We [met|ACT]"] * 500, (0.25, 1)),
        (["We [met|ACT]"] * 1000, (1, 1)),
        (["[Ada|PER] [Acme|ORG] [Oslo|LOC]"] * 40, (1, 1)),
    ],
    ids=["new type", "one old type", "more texts", "enough texts", "most old types"],
)
def test_few_texts_about_other_types_slow_the_encoder(texts, shares, trained, tmp_path):
    def rates(*texts, **settings):
        data = tiny.dataset(*texts)
        model = MODELS["crf"].from_encoder_pretrained(trained(), labels=hf_ner.entity_labels(data))
        args = hf_ner.NerTrainer(model, hf_ner.NerTrainingArguments(tmp_path, **settings), train_dataset=data).args
        return torch.tensor([args.learning_rate, args.learning_rate * args.head_lr_multiplier])

    assert (rates(*texts) / rates(*tiny.sentences("crf"))).tolist() == pytest.approx(shares)
    assert rates(texts[0], learning_rate=0.5).tolist() == [0.5, 5]


@pytest.mark.parametrize("use_peft", [False, True], ids=["whole", "adapter"])
def test_a_few_texts_leave_the_kept_types_weights_as_they_were(use_peft, trained, tmp_path):
    tiny.dataset("We [met|ACT] in Oslo", "Oslo and Lima").to_json(tmp_path / "new.jsonl")
    settings = {"train": tmp_path / "new.jsonl", "max_steps": 3, "weight_decay": 0, "use_peft": use_peft}
    hf_ner.train(encoder=trained(), output_dir=tmp_path / "out", **settings)
    old, new = (hf_ner.load(folder).model.classifier for folder in (trained(), tmp_path / "out"))
    size = len(old.tags.names)
    assert torch.equal(new.output.weight[1:size], old.output.weight[1:])
    assert torch.equal(new.crf.transitions[:size, :size], old.crf.transitions)
    assert torch.equal(new.case_vectors, old.case_vectors)
    assert not any(torch.equal(new.output.weight[row], old.output.weight[0]) for row in (0, size))


def test_data_that_labels_the_old_types_scores_them(trained, tmp_path):
    new = tiny.dataset("We [met|ACT] in Oslo")
    run = tiny.trainer("crf", trained(), tmp_path, new, tiny.dataset(*tiny.sentences("crf")), max_steps=1)
    assert run.evaluate()["eval_f1"] == 1


def test_a_type_is_unlearned_if_the_data_is_said_to_be_complete_for_it(trained, tmp_path):
    data = Dataset.from_list(marked(["We [met|ACT] in Oslo"], complete_for=["ACT", "LOC"]))
    assert [span[:2] for span in tiny.trainer("crf", trained(), tmp_path, data).train_dataset[0].spans[0]] == [(1, 2)]


def test_a_stray_label_of_an_old_type_does_not_erase_it(trained, tmp_path):
    data = Dataset.from_list(marked(["We [met|ACT] in Oslo", "in [Lima|LOC]"], complete_for=["ACT"]))
    run = tiny.trainer("crf", trained(), tmp_path, data)
    assert run.train_dataset[0].spans[0][1][:2] == (3, 4)


def test_partial_labels_stay_partial_under_a_trained_tree(encoder, tmp_path):
    options = {"hierarchy": {"name": ["PER", "LOC"]}}
    tiny.trainer(
        "hierarchical", encoder, tmp_path / "a", tiny.dataset("[Oslo|LOC]"), None, options, max_steps=1
    ).train()
    data = Dataset.from_list(marked(["[Lima|LOC] and Oslo"], partial=True))
    run = tiny.trainer("hierarchical", tmp_path / "a", tmp_path / "b", data)
    missing = run.data_collator(list(run.train_dataset))["missing"]
    assert missing[0, 2, run.model.config.labels.index("LOC")].exp() == pytest.approx(0.5)


def test_a_score_on_partial_labels_is_never_called_f1(cli, trained, tmp_path):
    tiny.dataset(*["[Oslo|LOC] and Lima"] * 20).to_json(tmp_path / "data.jsonl")
    flags = ["--encoder", trained(), "--train", tmp_path / "data.jsonl", "--partial", "--boundary_embedding"]
    status, output, errors = cli("train", *flags, "--max_steps", 2, "-o", tmp_path / "out")
    assert (status, "validation recall 100.00, agreement 100.00" in errors) == (0, True), errors
    assert "F1" not in errors + output
    assert [line.split()[1:] for line in output.splitlines() if line.startswith("LOC")] == [["100.00", "2"]]
    assert "f1" not in (tmp_path / "out/training_history.json").read_text()
    card = ModelCard.load(tmp_path / "out/README.md")
    assert (card.data.eval_results, "| `metric_for_best_model` | agreement |" in card.text) == (None, True)
