import random
import weakref

import pytest

from hf_ner import NerError
from hf_ner.data.example import Entity, Example
from hf_ner.labelling.selection import least_confident


def tagged(text, *scores):
    return Example(text), [{"score": score} for score in scores]


def picked(stream, n):
    return [(pick.example.text, pick.confidence) for pick in least_confident(stream, n)]


@pytest.mark.parametrize("n", [1, 7, 500])
def test_agrees_with_sorting_the_distinct_texts(n):
    rng = random.Random(0)
    scores = {f"text {index}": [rng.random() for _ in range(rng.randint(1, 4))] for index in range(60)}
    texts = rng.choices(list(scores), k=300)
    expected = sorted({(text, min(scores[text])) for text in texts}, key=lambda pair: pair[1])[:n]
    assert picked((tagged(text, *scores[text]) for text in texts), n) == expected


def test_texts_without_entities_come_last_the_longest_first_and_blank_ones_never():
    stream = [tagged("Hi"), tagged(" "), tagged("No name here"), tagged("in  Oslo", 0.9), tagged("in Oslo ", 0.9)]
    stream.append((Example("Ada"), [Entity(0, 3, "PER", 0.4)]))
    assert picked(stream, 9) == [("Ada", 0.4), ("in  Oslo", 0.9), ("No name here", 1), ("Hi", 1)]


def test_a_near_miss_is_a_doubt_and_no_entity():
    stream = [(Example(str(score)), [{"entity_group": None, "score": score}]) for score in (0.125, 0.375)]
    picks = least_confident([*stream, tagged("Oslo", 0.75)], 3)
    assert [(pick.confidence, len(pick.entities)) for pick in picks] == [(0.625, 0), (0.75, 1), (0.875, 0)]


def test_only_n_texts_are_held():
    class Found(dict):
        pass

    alive = weakref.WeakValueDictionary()

    def stream():
        for index in range(100):
            assert len(alive) <= 5
            alive[index] = entity = Found(score=1 / (index + 1))
            yield Example(str(index)), [entity]

    assert [text for text, _ in picked(stream(), 3)] == ["99", "98", "97"]
    with pytest.raises(NerError, match="at least 1"):
        least_confident([], 0)
