import numpy as np
import pytest
import torch

from hf_ner import BertCrfForTokenClassification
from hf_ner.modeling.spans import Document
from hf_ner.modeling.subwords import EncodedText, TextEncoder
from hf_ner.training.batching import RowCollator


@pytest.fixture(scope="module")
def model(encoder):
    return BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=["LOC"]).eval()


def numbered(starts, ends):
    """A text whose subwords have their own index as their id."""
    return EncodedText(np.arange(ends[-1])[:, None] * [1, 0, 0], starts, ends)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("seed", range(30))
def test_every_word_is_read_once_and_whole(model, seed, shared):
    random = np.random.default_rng(seed)
    encoder = TextEncoder(model.config, model.tokenizer, int(random.integers(8, 60)))
    sizes = random.integers(1, random.choice([2, 4, encoder.core + 1]), random.integers(1, 200))
    # A word may begin in the last subword of the one before.
    ends = (sizes - shared * np.r_[0, random.integers(0, 2, len(sizes) - 1)]).cumsum()
    starts = ends - sizes
    windows = encoder.cut(numbered(starts, ends))
    assert (len(windows) == 1) == (ends[-1] <= encoder.capacity)
    for window in windows:
        assert encoder.length(window) <= encoder.window_size
        assert (window.text.subwords[0, 0] in starts, window.text.subwords[-1, 0] + 1 in ends) == (True, True)
    for batch in (encoder.stack(windows), RowCollator(model)._stack(windows)):
        read = [batch["input_ids"][row, start:end].tolist() for row, start, end in batch["word_positions"]]
        assert read == [list(range(start, end)) for start, end in zip(starts, ends, strict=True)]


def test_words_have_context_on_both_sides(model):
    windows = TextEncoder(model.config, model.tokenizer, 62).cut(numbered(np.arange(500), np.arange(500) + 1))
    assert all(window.start >= 10 for window in windows[1:])
    assert all(len(window.text.starts) - window.end >= 10 for window in windows[:-1])


def test_words_that_share_a_subword_share_its_vector_and_have_tags_of_their_own(model):
    encoder = model.text_encoder()
    text = encoder.encode(Document("in oslo"), [(0, 2), (3, 7)])._replace(starts=np.r_[0, 1, 1], ends=np.r_[1, 2, 2])
    inputs = {name: torch.from_numpy(array) for name, array in encoder.stack(encoder.cut(text)).items()}
    features, _ = model.encode(**inputs)
    assert torch.equal(features[1], features[2])
    inputs["word_positions"] = inputs["word_positions"][None]
    loss = model(**inputs, labels=torch.tensor([[[2, 3, 0]]]), num_items_in_batch=1).loss
    torch.testing.assert_close(loss, -model.classifier.crf(features[None], torch.tensor([[0, 0, 1]])))
