import numpy as np
import pytest

from hf_ner.modeling.text import EncodedText, Windowing


@pytest.mark.parametrize("seed", range(40))
def test_every_word_is_read_once_and_whole(seed):
    random = np.random.default_rng(seed)
    windowing = Windowing(int(random.integers(8, 60)), prefix=(-1,), suffix=(-2,), padding=-3)
    sizes = random.integers(1, random.choice([2, 4, windowing.core + 1]), random.integers(1, 200))
    bounds = np.r_[0, sizes.cumsum()]
    windows = windowing.cut(EncodedText(np.arange(bounds[-1]), bounds))
    assert (len(windows) == 1) == (bounds[-1] <= windowing.capacity)
    for window in windows:
        assert windowing.length(window) <= windowing.size
        assert {window.text.pieces[0], window.text.pieces[-1] + 1} <= set(bounds)
    for pack in (False, True):
        batch = windowing.stack(windows, pack=pack)
        firsts, lasts = batch["input_ids"].flatten()[batch["word_pieces"]].T.tolist()
        assert (firsts, lasts) == (bounds[:-1].tolist(), (bounds[1:] - 1).tolist())


def test_words_have_context_on_both_sides():
    windowing = Windowing(62, prefix=(0,), suffix=(0,), padding=0)
    windows = windowing.cut(EncodedText(np.arange(500), np.arange(501)))
    assert all(window.start >= 10 for window in windows[1:])
    assert all(window.text.num_words - window.end >= 10 for window in windows[:-1])
