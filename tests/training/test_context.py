"""What a model reads besides a text's own words: its neighbours, and the boundaries that its file gives."""

import pytest
import torch
from datasets import Dataset

import hf_ner
from hf_ner import NerError
from hf_ner.data.tagging import share_of
from tests import tiny
from tests.tiny import example, triples

# Only the sentence before tells what Acme is.
DOCUMENTS = {"a": ["We met in", "[Acme|PER] left"], "b": ["It rained", "[Acme|ORG] left"]}
TEXTS = [example(sentence)["text"] for sentences in DOCUMENTS.values() for sentence in sentences]
IDS = ["a", "a", "b", "b"]
EXPECTED = [[], [(0, 4, "PER")], [], [(0, 4, "ORG")]]


@pytest.fixture(scope="module")
def data():
    rows = [example(text) | {"document_id": name} for name, texts in DOCUMENTS.items() for text in texts]
    return Dataset.from_list(rows)


@pytest.fixture(scope="module", params=["crf", "span"])
def run(request, data, encoder, tmp_path_factory):
    settings = {"max_steps": 150, "save_strategy": "no", "eval_strategy": "no", "learning_rate": 4e-3}
    folder = tmp_path_factory.mktemp("context")
    run = tiny.trainer(request.param, encoder, folder, data, data, {"document_context": True}, **settings)
    run.train()
    return run


def test_neighbours_decide_in_training_validation_and_prediction(run):
    ner = hf_ner.load(run.args.output_dir)
    assert run.scores["validation"]["f1"] == 1
    assert list(map(triples, ner(TEXTS, document_ids=IDS))) == EXPECTED
    assert list(map(triples, ner(iter(["", *TEXTS]), document_ids=iter(["a", *IDS])))) == [[], *EXPECTED]


def test_texts_of_other_documents_are_not_read(run):
    ner = hf_ner.load(run.args.output_dir)
    for ids in (None, range(4), [None] * 4):
        _, first, _, second = ner(TEXTS, document_ids=ids)
        assert triples(first) == triples(second) == triples(ner("Acme left"))
    with pytest.raises(NerError, match="one id for each"):
        ner(TEXTS, document_ids=IDS[:3])


def test_the_commands_pass_documents_on(run, data, cli, tmp_path):
    data.to_json(tmp_path / "data.jsonl")
    assert cli("predict", run.args.output_dir, tmp_path / "data.jsonl", "-o", tmp_path / "found.jsonl")[0] == 0
    assert '"f1": 1.0' in cli("score", tmp_path / "data.jsonl", tmp_path / "found.jsonl", "--json")[1]
    assert '"f1": 1.0' in cli("evaluate", run.args.output_dir, tmp_path / "data.jsonl", "--json")[1]


def test_every_word_and_entity_of_a_long_document_is_trained_on_once(encoder, tmp_path):
    sentences = [*tiny.sentences("crf"), "", *tiny.long_texts("crf")[:3], *tiny.sentences("crf")]
    data = Dataset.from_list([example(sentence) | {"document_id": "a"} for sentence in sentences])
    alone, together = (
        tiny.trainer("crf", encoder, tmp_path, data, options={"document_context": context}) for context in (False, True)
    )
    assert together.model.config.observed == alone.model.config.observed
    assert len(together.train_dataset) < len(alone.train_dataset)
    batches = [run.data_collator(list(run.train_dataset)) for run in (alone, together)]
    assert batches[0]["labels"].tolist() == batches[1]["labels"].tolist()
    assert torch.equal(*(batch["word_positions"] >= 0 for batch in batches))


def test_context_needs_documents(encoder, tmp_path):
    with pytest.raises(NerError, match="document_id"):
        tiny.trainer("crf", encoder, tmp_path, options={"document_context": True})


def test_processes_share_out_whole_documents():
    ids = ["a", "a", "a", "a", None, None, "b", "b"]
    assert [share_of(ids, index, 3, True) for index in range(3)] == [range(4), range(4, 5), range(5, 8)]


def test_given_word_boundaries_tell_apart_what_the_subwords_do_not(encoder, tmp_path):
    rows = [
        {"tokens": ["Oslo", "-left"], "ner_tags": ["B-LOC", "O"]},
        {"tokens": ["Oslo-left"], "ner_tags": ["O"]},
        {"tokens": ["in", "Lima"], "ner_tags": ["O", "B-LOC"]},
    ]
    tiny.trainer("crf", encoder, tmp_path, Dataset.from_list(rows * 2), max_steps=120, save_strategy="no").train()
    ner = hf_ner.load(tmp_path)
    assert [len(found) for found in ner([row["tokens"] for row in rows], is_split_into_words=True)] == [1, 0, 1]
    assert triples(ner("in Lima")) == [(3, 7, "LOC")]


def test_segmented_chinese_does_not_give_its_words_away(encoder, tmp_path):
    data = Dataset.from_list([{"tokens": ["我住在", "北京市"], "ner_tags": ["O", "B-LOC"]}])
    assert tiny.trainer("crf", encoder, tmp_path, data).model.config.boundary_embedding is False


def test_subwords_are_masked_only_in_training(encoder, tmp_path):
    run = tiny.trainer("span", encoder, tmp_path, options={"word_dropout": 0.5})
    batch, seen = run.data_collator(list(run.train_dataset)), []
    run.model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    for training in (True, False):
        run.model.train(training)(**batch)
    shares = [(ids == run.model.tokenizer.mask_token_id).float().mean().item() for ids in seen]
    assert shares == [pytest.approx(0.5, abs=0.25), 0]
