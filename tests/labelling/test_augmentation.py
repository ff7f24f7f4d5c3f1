from collections import Counter

import numpy as np
import pytest
from datasets import Dataset

from hf_ner import Augmenter, NerError, NerTrainer, NerTrainingArguments
from hf_ner.data.dataset import as_ner_dataset, examples_of
from hf_ner.models.classes import MODELS
from tests import tiny
from tests.training.test_resuming import At, Killed, throw


def examples(dataset):
    return list(examples_of(as_ner_dataset(dataset)))


def variants(dataset, example, count=200, **options):
    augment, random = Augmenter(dataset, **options), np.random.default_rng(0)
    return {augment(example, random) for _ in range(count)}


def test_nested_mentions_are_replaced_with_their_offsets_right():
    data = tiny.dataset("在[[北京|LOC]大学|ORG]和[Oslo|LOC]", "[Acme|ORG]")
    places, organisations = ["[北京|LOC]", "[Oslo|LOC]"], ["[Acme|ORG]", "[[北京|LOC]大学|ORG]", "[[Oslo|LOC]大学|ORG]"]
    expected = tiny.dataset(*(f"在{organisation}和{place}" for organisation in organisations for place in places))
    found = variants(data, examples(data)[0], replace_mentions=0.5)
    assert {(e.text, e.entities) for e in found} == {(e.text, e.entities) for e in examples(expected)}


def test_given_words_and_unknown_ranges_move_along():
    rows = [
        {"tokens": ["U.S.", "met", "Ada"], "ner_tags": ["B-LOC", "O", "O"]},
        {"tokens": ["New", "York"], "ner_tags": ["B-LOC", "I-LOC"]},
    ]
    data = Dataset.from_list(rows)
    first = examples(data)[0]
    first = type(first)(first.text, first.entities, first.words, unknown=((9, 12),))
    found = variants(data, first, replace_mentions=1, names=[("San Juan", "LOC"), ("Nobody", "PER")])
    assert {tuple(e.text[start:end] for start, end in e.words) for e in found} == {
        (*name, "met", "Ada") for name in (["U.S."], ["New", "York"], ["San", "Juan"])
    }
    assert {e.text[slice(*e.unknown[0])] for e in found} == {"Ada"}


def test_entities_that_cross_or_share_a_span_stay():
    entities = [{"start": 0, "end": 3, "label": "A"}, {"start": 2, "end": 5, "label": "A"}]
    shared = [{"start": 6, "end": 7, "label": label} for label in "AB"]
    data = Dataset.from_list([{"text": "a b c d", "entities": entities + shared}, tiny.example("[x|A]")])
    assert variants(data, examples(data)[0], replace_mentions=1) == {examples(data)[0]}


def test_case_varies_without_moving_offsets():
    data = tiny.dataset("we met in [Oslo|LOC]", "Straße [Oslo|LOC]")
    plain, sharp = (variants(data, example, vary_case=1) for example in examples(data))
    assert {example.text for example in plain} == {"we met in oslo", "WE MET IN OSLO", "We Met In Oslo"}
    assert {example.text[7:11].lower() for example in sharp} == {"oslo"}


def augmented_run(encoder, folder, head="crf", **options):
    data = tiny.dataset(*tiny.sentences(head), tiny.long_texts(head)[7])
    model = MODELS[head].from_encoder_pretrained(encoder, labels=["LOC", "PER", "ORG", "DATE"])
    args = NerTrainingArguments(str(folder), num_train_epochs=3, per_device_train_batch_size=6, disable_tqdm=True)
    augment = Augmenter(data, **{"replace_mentions": 0.7, "vary_case": 0.3} | options)
    return NerTrainer(model, args, train_dataset=data, eval_dataset=data, augment=augment)


def test_each_epoch_is_fresh_and_resuming_is_exact(encoder, tmp_path):
    whole, seen = augmented_run(encoder, tmp_path / "whole"), {}

    def note(model, args, inputs):
        seen.setdefault(int(whole.state.epoch), Counter()).update(inputs["input_ids"][inputs["input_ids"] > 0].tolist())

    whole.model.register_forward_pre_hook(note, with_kwargs=True)
    whole.train()
    assert seen[0] != seen[1] != seen[2]
    assert whole.scores["validation"]["support"] == sum(whole.data.stats["train"].label_counts.values())

    killed = augmented_run(encoder, tmp_path / "cut")
    killed.add_callback(At(4, throw(Killed)))
    with pytest.raises(Killed):
        killed.train()
    with pytest.raises(NerError, match="augmentation"):
        augmented_run(encoder, tmp_path / "cut", vary_case=0).train()
    augmented_run(encoder, tmp_path / "cut").train()
    assert (tmp_path / "cut/model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()


@pytest.mark.parametrize("as_words", [False, True])
def test_signs_go_before_mentions_and_other_words_and_change_no_label(as_words):
    words = {"tokens": ["met", "Ada", "Lovelace", "here"], "ner_tags": ["O", "B-PER", "I-PER", "O"]}
    data = Dataset.from_list([words]) if as_words else tiny.dataset("met [Ada Lovelace|PER] here")
    found = variants(data, examples(data)[0], add_signs=1)
    assert {"met @Ada Lovelace here", "# met # Ada Lovelace here", "met Ada Lovelace @here"} <= {e.text for e in found}
    for example in found:
        assert [entity.text_in(example.text) for entity in example.entities] == ["Ada Lovelace"]
        assert [example.text[start:end] for start, end in example.words] == example.text.split() * as_words


def test_a_sign_that_the_data_uses_is_left_to_the_data():
    data = tiny.dataset("@kim met [Ada|PER]")
    texts = {example.text for example in variants(data, examples(data)[0], add_signs=1)}
    assert "@kim met @ Ada" in texts
    assert not any("@Ada" in text for text in texts)


@pytest.mark.parametrize("head", tiny.NESTED_HEADS)
def test_a_mention_that_the_head_cannot_hold_is_not_used(head, encoder, tmp_path):
    run = augmented_run(encoder, tmp_path, head, names=[("x " * 20 + "x", "LOC")])
    batch = run.data_collator(list(run.train_dataset))
    assert run.model(**batch).loss.isfinite()
    assert len(batch["word_positions"]) >= len(run.train_dataset)


def test_the_command_takes_a_dictionary(cli, encoder, tmp_path):
    tiny.dataset(*tiny.sentences("crf")).to_json(tmp_path / "data.jsonl")
    (tmp_path / "names.txt").write_text("Bergen\n")
    flags = ["--encoder", encoder, "--train", tmp_path / "data.jsonl", "--output_dir", tmp_path / "out"]
    flags += ["--max_steps", 2, "--mention_dictionary"]
    assert "replace_mentions" in cli("train", *flags, f"LOC={tmp_path}/names.txt", "--replace_mentions", 0)[2]
    assert "none of the" in cli("train", *flags, f"CITY={tmp_path}/names.txt", "--replace_mentions", 0.5)[2]
    assert cli("train", *flags, f"LOC={tmp_path}/names.txt")[0] == 0
