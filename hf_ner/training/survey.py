"""One look at the training data, to settle how its text is split into words and windows."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from datasets import Dataset

from hf_ner.data.example import Example
from hf_ner.modeling.encoders import longest_window
from hf_ner.modeling.words import WORD_RULES, split_words

_SAMPLE_SIZE = 5000
# A finer rule must make this share of the entities reachable for each doubling of the number of words.
_COST_OF_DOUBLING = 0.02
# Up to this share of entities may be at odds with the data's own words by mistake.
_STRAY_SHARE = 0.005
# Windows as long as the training texts keep a long input close to what the model knows.
_WINDOW_SIZES = (128, 256)


def examples_of(dataset: Dataset) -> Iterator[Example]:
    for batch in dataset.iter(batch_size=256):
        for values in zip(*batch.values(), strict=True):
            yield Example.from_row(dict(zip(batch, values, strict=True)))


@dataclass(frozen=True)
class Contents:
    """What a split holds. The digest tells whether a run resumes on the same data."""

    examples: int
    label_counts: dict[str, int]
    cuts_given_words: bool
    digest: str

    @classmethod
    def of(cls, dataset: Dataset) -> "Contents":
        digest, counts, inside_words = hashlib.sha256(), Counter[str](), 0
        for example in examples_of(dataset):
            if cuts := {offset for word in example.words for offset in word}:
                inside_words += sum(e.start not in cuts or e.end not in cuts for e in example.entities)
            digest.update(ascii((example.text, [(e.start, e.end, e.label) for e in example.entities])).encode())
            counts.update(entity.label for entity in example.entities)
        return cls(len(dataset), dict(counts), inside_words > _STRAY_SHARE * counts.total(), digest.hexdigest())


def settle_text_options(model: Any, dataset: Dataset) -> None:
    """Chooses `word_rule` and `window_size`, where they are open, from an even sample of `dataset`."""
    config = model.config
    sample = dataset.select(range(0, len(dataset), -(-len(dataset) // _SAMPLE_SIZE)))
    config.word_rule = config.word_rule or _word_rule(sample)
    if config.window_size is None:
        subwords, _ = model.text_encoding()
        texts = (example.text for example in examples_of(sample))
        usual = np.percentile([len(subwords(text, split_words(text, config.word_rule)).pieces) for text in texts], 99)
        size = next((size for size in _WINDOW_SIZES if usual < size), _WINDOW_SIZES[-1])
        config.window_size = min(size, longest_window(model.encoder, model.tokenizer))


def _word_rule(dataset: Dataset) -> str:
    """The coarsest rule that cuts where the entities, and the data's own words, start and end."""
    words, missed_entities, missed_words = Counter[str](), Counter[str](), Counter[str]()
    entities = 0
    for example in examples_of(dataset):
        entities += len(example.entities)
        for rule in WORD_RULES:
            found = split_words(example.text, rule)
            cuts = {offset for word in found for offset in word}
            words[rule] += len(found)
            missed_entities[rule] += sum(e.start not in cuts or e.end not in cuts for e in example.entities)
            missed_words[rule] += sum(start not in cuts and example.text[start].isalnum() for start, _ in example.words)
    # The data cuts most of its runs of letters and digits into characters.
    if 2 * missed_words["words"] > words["characters"] - words["words"] > 0:
        return "characters"
    return min(
        WORD_RULES,
        key=lambda rule: (
            missed_entities[rule] / max(entities, 1) + _COST_OF_DOUBLING * words[rule] / max(words["words"], 1)
        ),
    )
