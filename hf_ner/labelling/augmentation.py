"""More examples from few: other mentions of the same type, and text as people type it."""

import hashlib
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise, starmap

import numpy as np
from datasets import Dataset

from hf_ner.data.dataset import as_ner_dataset, examples_of
from hf_ner.data.example import Entity, Example, in_order
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import Range
from hf_ner.modeling.text import split_words

_CASES: tuple[Callable[[str], str], ...] = (str.lower, str.upper, str.title)
_SIGNS = ("@", "#", "@ ", "# ")
# A sign that starts a word in this share of the texts has a meaning there, which the labels already teach.
_COMMON_SIGN = 0.01


class Augmenter:
    """Changes a training example at random. `NerTrainer` has one by default, and calls it anew in each epoch.

    ```python
    Augmenter(data["train"], replace_mentions=0.5)(example, np.random.default_rng(0))
    ```

    Args:
        dataset: The training data, whose mentions stand in for one another.
        replace_mentions: The chance that a mention gives way to another of its type.
        vary_case: The chance that a whole text is put in lower, upper or title case.
        names: Further mentions, as pairs of name and type.
        add_signs: The chance that a text gets `@` or `#` before some of its mentions and other words.
    """

    def __init__(
        self,
        dataset: Dataset,
        replace_mentions: float = 0.0,
        vary_case: float = 0.0,
        names: Iterable[tuple[str, str]] = (),
        add_signs: float = 0.0,
    ) -> None:
        check_chances(replace_mentions=replace_mentions, vary_case=vary_case, add_signs=add_signs)
        self.replace_mentions, self.vary_case, self.add_signs = replace_mentions, vary_case, add_signs
        dataset = as_ner_dataset(dataset).with_format(None)
        self.signs = _unused_signs(dataset["text"]) if add_signs else []
        mentions: dict[str, dict[str, Example]] = defaultdict(dict)
        for example in examples_of(dataset) if replace_mentions else ():
            for entity in _replaceable(example):
                mention = example.slice(entity.start, entity.end)
                mentions[entity.label].setdefault(mention.text, mention)
        self.mentions = {label: list(found.values()) for label, found in mentions.items()}
        self.names: dict[str, list[str]] = defaultdict(list)
        for name, label in names:
            self.names[label].append(name)
        if self.names and not replace_mentions:
            raise NerError("A dictionary of mentions is used only with replace_mentions above 0, such as 0.5.")
        if self.names and self.names.keys().isdisjoint(self.mentions):
            raise NerError(f"The dictionary has none of the training data's types: {', '.join(sorted(self.mentions))}.")

    def __repr__(self) -> str:
        digest = hashlib.sha256(ascii(sorted(self.names.items())).encode()).hexdigest()
        signs = f", signs {self.add_signs}" if self.add_signs else ""
        return f"Augmenter({self.replace_mentions}, {self.vary_case}, names {digest}{signs})"

    def __call__(self, example: Example, random: np.random.Generator) -> Example:
        # From the right, so that the offsets of those still to come stay true. A new mention is not changed again.
        untouched = len(example.text)
        for entity in sorted(_replaceable(example), key=lambda entity: (-entity.end, entity.start)):
            if entity.end <= untouched and entity.label in self.mentions and random.random() < self.replace_mentions:
                example, untouched = _replaced(example, entity, self._draw(entity.label, random)), entity.start
        if random.random() < self.vary_case:
            changed = _CASES[random.integers(len(_CASES))](example.text)
            # A letter such as ß becomes two, which would move every offset.
            example = replace(example, text=changed) if len(changed) == len(example.text) else example
        if self.add_signs and random.random() < self.add_signs:
            example = _with_signs(example, self.signs[random.integers(len(self.signs))], random)
        return example

    def variants(self, dataset: Dataset) -> Iterator[Example]:
        """Examples that between them have every word that changing `dataset` can bring in."""
        names = (Example(name) for names in self.names.values() for name in names)
        mentions = (mention for mentions in self.mentions.values() for mention in mentions)
        signs = (Example(f"{sign}a") for sign in self.signs)
        for example in chain(names, signs, mentions, examples_of(dataset) if self.vary_case else ()):
            texts = {example.text, *(change(example.text) for change in _CASES if self.vary_case)}
            # A letter such as ß becomes two, and the entities' offsets then no longer hold.
            yield from (
                replace(example, text=text) if len(text) == len(example.text) else Example(text) for text in texts
            )

    def _draw(self, label: str, random: np.random.Generator) -> Example:
        """A dictionary gives half of the mentions of its types, however long it is."""
        if (names := self.names.get(label)) and random.random() < 0.5:
            name = names[random.integers(len(names))]
            return Example(name, (Entity(0, len(name), label),))
        return self.mentions[label][random.integers(len(self.mentions[label]))]


def check_chances(**chances: float) -> None:
    for name, chance in chances.items():
        if not 0 <= chance <= 1:
            raise NerError(f"{name} is a probability, so it must be between 0 and 1, not {chance}.")


def _unused_signs(texts: Iterable[str]) -> list[str]:
    texts = list(islice(texts, 10_000))
    patterns = {sign: re.compile(rf"(?<!\w){sign}\w") for sign in _SIGNS}
    counts = {sign: sum(bool(pattern.search(text)) for text in texts) for sign, pattern in patterns.items()}
    return [sign for sign in _SIGNS if counts[sign] <= _COMMON_SIGN * len(texts)] or [""]


def _with_signs(example: Example, sign: str, random: np.random.Generator) -> Example:
    """`sign` before most mentions, and before as many words outside them, so that it says nothing of a label."""
    words = example.words or split_words(example.text)
    starts = [start for start, _ in words if not example.text[max(start - 1, 0) : start].strip()]  # after a space
    inside = {place for entity in example.entities for place in range(entity.start + 1, entity.end)}
    mentions = {entity.start for entity in example.entities}.intersection(starts) - inside
    others = sorted({start for start in starts if example.text[start : start + 1].isalpha()} - inside - mentions)
    chosen = [*sorted(mentions), *random.permutation(others)[: max(len(mentions), 1)].tolist()]
    places = sorted(place for place in chosen if random.random() < 0.7)

    def moved(start: int, end: int) -> Range:
        return start + len(sign) * bisect_right(places, start), end + len(sign) * bisect_left(places, end)

    given = []
    for start, end in example.words:
        first, last = moved(start, end)
        own = first - len(sign) * (start in places)
        given += [(own, own + 1), (first, last)] if own < first - 1 else [(own, last)]
    return replace(
        example,
        text=sign.join(example.text[start:end] for start, end in pairwise([0, *places, len(example.text)])),
        entities=tuple(entity.over(list(starmap(moved, entity.parts))) for entity in example.entities),
        words=tuple(given),
        unknown=tuple(starmap(moved, example.unknown)),
    )


def _replaceable(example: Example) -> list[Entity]:
    """The entities that cross no other and share their span with none, and overlap no discontinuous one."""
    ordered = in_order(example.entities)
    unfit = {entity for entity in ordered if entity.fragments}
    around: list[Entity] = []
    for entity in ordered:
        around = [other for other in around if other.end > entity.start]
        for other in around:
            is_same_span = (other.start, other.end) == (entity.start, entity.end)
            if other.end < entity.end or is_same_span or other.fragments or entity.fragments:
                unfit |= {entity, other}
        around.append(entity)
    return [entity for entity in ordered if entity not in unfit]


def _replaced(example: Example, old: Entity, new: Example) -> Example:
    """`example` with `new` in the place of `old`. Entities inside `old` go with it, and those round it stretch."""
    growth = len(new.text) - (old.end - old.start)

    def is_inside(start: int, end: int) -> bool:
        return old.start <= start and end <= old.end

    def moved(start: int, end: int) -> tuple[int, int]:
        return (
            min(start, old.start) if start < old.end else start + growth,
            max(end, old.end) + growth if end > old.start else end,
        )

    def spliced(ranges: Iterable[tuple[int, int]], added: Iterable[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
        kept = [moved(start, end) for start, end in ranges if not is_inside(start, end)]
        return tuple(sorted([*kept, *((old.start + start, old.start + end) for start, end in added)]))

    entities = [e.over([moved(*part) for part in e.parts]) for e in example.entities if not is_inside(e.start, e.end)]
    entities += [Entity(old.start + e.start, old.start + e.end, e.label) for e in new.entities]
    words_around = [
        part
        for start, end in example.words
        for part in ((start, min(end, old.start)), (max(start, old.end), end))
        if part[0] < part[1]
    ]
    return replace(
        example,
        text=example.text[: old.start] + new.text + example.text[old.end :],
        entities=tuple(in_order(entities)),
        words=spliced(words_around, new.words or split_words(new.text)) if example.words else (),
        unknown=spliced(example.unknown, new.unknown),
    )
