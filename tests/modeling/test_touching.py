"""Words that touch: those that share a subword, and what the encoder is told of spaces."""

import pytest
import torch
from datasets import Dataset

from hf_ner import Augmenter, BertCrfForTokenClassification, Document, load
from hf_ner.modeling.text import join_words
from tests import tiny

# The tiny vocabulary has `oslo`, `lima` and `acme` whole, so these entities start and end inside a subword.
INSIDE = ["we met in [osl|LOC]o", "l[ima|LOC] and [ac|ORG][me|PER]", "[york|LOC] it rained"]


@pytest.mark.parametrize("head", ["crf", "span"])
def test_an_entity_can_start_and_end_inside_a_subword(encoder, tmp_path, head):
    # Each is cut into rows, and into windows. The shifts teach every place in a window.
    data = tiny.dataset(*("x " * shift + " x ".join(INSIDE * 3) for shift in range(6)))
    run = tiny.trainer(head, encoder, tmp_path, data, max_steps=80, save_strategy="no")
    run.train()
    assert run.model.config.character_embedding
    assert len(tiny.encoded(run.model.text_encoder(), "lima and acme").subwords) == 3
    found = load(tmp_path)(list(data["text"]))
    assert list(map(tiny.triples, found)) == list(map(tiny.triples, data["entities"]))


def test_an_augmented_row_is_read_as_its_text_is(encoder, tmp_path):
    data = tiny.dataset(*INSIDE)
    run = tiny.trainer("crf", encoder, tmp_path, data)
    rows, reader = run.train_dataset, run.model.text_encoder()
    rows.augment = Augmenter(data, vary_case=1.0)
    batch = run.data_collator([rows[1]])
    cases = [tiny.inputs(reader, change(data["text"][1])) for change in (str.lower, str.upper, str.title)]
    assert any(torch.equal(batch["word_positions"][0], inputs["word_positions"]) for inputs in cases)
    assert batch["word_positions"][0, :, 3].all()


def given(*sentences):
    """`sentences` as a column file has them. The word `ADA` is an entity."""
    rows = []
    for sentence in sentences:
        text, words = join_words(sentence.split())
        names = [{"start": start, "end": end, "label": "PER"} for start, end in words if text[start:end] == "ADA"]
        starts, ends = zip(*words, strict=True)
        rows.append({"text": text, "entities": names, "word_starts": starts, "word_ends": ends})
    return Dataset.from_list(rows)


@pytest.mark.parametrize(
    "data",
    [tiny.dataset("we met @ADA here", "we met @ [ADA|PER] here"), given("we met @ADA here", "we met @ ADA here")],
    ids=["raw", "given words"],
)
def test_a_name_that_touches_its_mark_is_told_from_one_that_does_not(encoder, tmp_path, data):
    tiny.trainer("crf", encoder, tmp_path, data, max_steps=60, save_strategy="no").train()
    assert [len(found) for found in load(tmp_path)(["we met @ADA here", "we met @ ADA here"])] == [0, 1]


@pytest.mark.parametrize(
    ("data", "raw", "joined"),
    [
        (tiny.dataset("we met [Ada|PER], in Oslo."), [1, 2, 2, 2, 3, 3], [0, 0, 0, 0, 3, 3]),
        (given("we met ADA , in U.S. ."), [0, 0, 0, 0, 3, 3], [1, 2, 2, 1, 3, 3]),
        (tiny.dataset("we met [Ada|PER] , @x in the U.S. ."), [0, 0, 0, 0, 3, 3], [1, 2, 2, 1, 3, 3]),
    ],
    ids=["raw", "given words", "words joined by spaces"],
)
def test_spaces_count_only_where_training_and_the_text_both_have_real_ones(encoder, tmp_path, data, raw, joined):
    reader = tiny.trainer("crf", encoder, tmp_path, data).model.text_encoder()
    for document, expected in (Document("x-x. #x"), raw), (Document(*join_words(["x-x", ".", "#x"])), joined):
        assert reader.encode(document, reader.split(document)).subwords[:, 2].tolist() == expected


def test_a_tokenizers_own_output_runs_through_a_model_of_characters(encoder):
    model = BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=["LOC"], character_embedding=True)
    inputs = model.tokenizer("we met in oslo", return_tensors="pt")
    output = model(**inputs, labels=torch.tensor([[-100, 0, 0, 0, 1, -100]]))
    output.loss.backward()
    assert output.logits.shape == (1, 6, 3)
    assert all(weight.grad is not None for weight in model.parameters())  # as DDP demands
