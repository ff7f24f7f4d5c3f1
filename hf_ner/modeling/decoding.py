"""From a head's features to spans, in NumPy: what every decoder is, and those that read a tag for each word.

A model and its export run the very same decoder. On a GPU, only scores cross to it, so no operation there is repeated
for each word.
"""

import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .lattice import Lattice, Path
from .spans import Span, TagOptions

Features = Any  # (words, size), of all texts end to end: a NumPy array, or a tensor on any device
Network = Callable[..., Sequence[np.ndarray]]  # runs the head's method of that name, one of its `steps`, on some arrays

_JOINERS = ".-'’"


@dataclass(eq=False)
class Decoder:
    """Plain data, so that an export can carry it. A subclass can `find` spans."""

    labels: list[str]
    detail = ""  # what else its entities may have

    @property
    def margin(self) -> int | None:
        """If features are large, a very long text is decoded in pieces, with so many words beside each."""
        return None

    def decode(self, network: Network, features: Features, lengths: list[int], options: TagOptions) -> list[list[Span]]:
        """The spans, in words, of texts of so many words."""
        sizes = np.array([length for length in lengths if length])
        found = iter(self.find(network, features, sizes, options) if len(sizes) else ())
        return [next(found) if length else [] for length in lengths]

    def find(self, network: Network, features: Features, lengths: np.ndarray, options: TagOptions) -> list[list[Span]]:
        """As `decode`, for texts that are not empty. The caller drops the spans that score under `min_score`."""
        raise NotImplementedError

    def rescore(self, span: Span, change: Callable[[float], float]) -> Span:
        return Span(span.start, span.end, span.label, change(span.score), span.details)

    def mend(self, text: str, spans: list[Span]) -> list[Span]:
        """A last look at a text's entities, once they count characters."""
        return spans


@dataclass(eq=False)
class FlatDecoder(Decoder):
    """Its features are a score for each tag."""

    tag_names: list[str]
    lattice: Lattice

    def find(self, network: Network, features: Features, lengths: np.ndarray, options: TagOptions) -> list[list[Span]]:
        return self.read(self.lattice.search(on_host(features), lengths), lengths, options)

    def read(self, path: Path, lengths: np.ndarray, options: TagOptions) -> list[list[Span]]:
        if options.per_word:
            words = np.arange(len(path.tags))
            return spans_by_text((words, words + 1, path.tags, path.marginals), self.tag_names, lengths)
        found = spans_by_text(self.lattice.entities(path, lengths), self.labels, lengths)
        if options.near_misses:
            doubted = doubted_words(self.lattice, path, lengths, self.labels, options)
            for spans, more in zip(found, doubted, strict=True):
                spans += more
        return found


@dataclass(eq=False)
class StockDecoder(Decoder):
    """For a stock checkpoint's logits. Nothing in one tells IOB1 from IOB2, so each text gets the likelier scheme."""

    schemes: list[FlatDecoder]
    columns: list[list[int]]  # for each scheme, the logit that scores each of its tags

    def find(self, network: Network, features: Features, lengths: np.ndarray, options: TagOptions) -> list[list[Span]]:
        logits, schemes = on_host(features), self.schemes
        paths = [each.lattice.search(logits[:, own], lengths) for each, own in zip(schemes, self.columns, strict=True)]
        best = np.argmax([path.log_partitions for path in paths], axis=0).tolist()  # (texts,)
        found = {index: schemes[index].read(paths[index], lengths, options) for index in set(best)}
        return [found[index][text] for text, index in enumerate(best)]

    def mend(self, text: str, spans: list[Span]) -> list[Span]:
        """Joins `J` and `. Smith` into one entity, with the lower score, and drops entities that are only punctuation.

        A checkpoint's training data had `J.` and `1.` as single words, with a tag on the first subword only. Raw text
        does not say which full stops are of that kind, and on those the checkpoint's output is arbitrary.
        """
        entities: list[Span] = []
        for span in (span for span in spans if span.label is not None):
            word = text[span.start : span.end]
            touches = entities and (entities[-1].end, entities[-1].label) == (span.start, span.label)
            if touches and word[0] in _JOINERS and len(word) > 1:
                entities[-1] = entities[-1]._replace(end=span.end, score=min(entities[-1].score, span.score))
            elif not all(character.isspace() or unicodedata.category(character)[0] == "P" for character in word):
                entities.append(span)
        return entities + [span for span in spans if span.label is None]


def on_host(features: Features) -> np.ndarray:
    return features if isinstance(features, np.ndarray) else features.numpy(force=True)


def doubted_words(
    lattice: Lattice, path: Path, lengths: np.ndarray, labels: Sequence[str], options: TagOptions
) -> list[list[Span]]:
    """The near misses among the words that `path` puts in no entity, or in one of an ignored type.

    `labels` are the lattice's types. One that has none only tells entities from the rest.
    """
    types, least = lattice.table[:, 0], options.near_misses or 1
    is_ignored = [label in options.ignore_labels for label in labels]
    is_wanted = (types >= 0) & ~np.isin(types, np.flatnonzero(is_ignored))  # (K,)
    scores = path.beliefs.dot(is_wanted).clip(max=1)
    (words,) = (~is_wanted[path.tags] & (scores >= least)).nonzero()
    shares = (path.beliefs[words] * is_wanted).dot(types[:, None] == np.arange(len(labels)))  # (count, labels)
    typed = (
        {label: share for label, share in zip(labels, row, strict=True) if share >= least} for row in shares.tolist()
    )
    found = spans_by_text((words, words + 1, np.zeros_like(words), scores[words]), [None], lengths)
    return [[span._replace(details={"types": next(typed)}) if labels else span for span in spans] for spans in found]


def spans_by_text(spans: Iterable[np.ndarray], labels: Sequence[Any], lengths: np.ndarray) -> list[list[Span]]:
    """A list for each text. `spans` are starts, ends, types and scores (count,), and count words through all texts."""
    starts, ends, types, scores = spans
    bounds = [0, *lengths.cumsum().tolist()]
    found: list[list[Span]] = [[] for _ in bounds[1:]]
    columns = starts.tolist(), ends.tolist(), types.tolist(), scores.astype(np.float32).tolist()
    for start, end, label, score in zip(*columns, strict=True):
        text = bisect_right(bounds, start) - 1
        found[text].append(Span(start - bounds[text], end - bounds[text], labels[label], score))
    return found
