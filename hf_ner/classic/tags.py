"""A model's tags, and reading entities off their scores."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_ner.data.schemes import OUTSIDE, SCHEMES, has_prefixes
from hf_ner.modeling.decoding import FlatDecoder
from hf_ner.modeling.lattice import Lattice, joining_tags
from hf_ner.modeling.spans import Span, TagOptions, split_tag

# The scheme of tags that are bare types, such as parts of speech.
PLAIN = "plain"


class Constraints(NamedTuple):
    start: NDArray[np.bool_]  # (K,)
    transitions: NDArray[np.bool_]  # (K, K), [from, to]
    end: NDArray[np.bool_]  # (K,)


class Scores(NamedTuple):
    """Of the words of some sentences, end to end. -inf forbids."""

    emissions: NDArray[np.floating]  # (words, K)
    lengths: NDArray[np.int64]
    start: NDArray[np.floating]  # (K,)
    transitions: NDArray[np.floating]  # (K, K), or (words, K, K) into each word; both [from, to]
    end: NDArray[np.floating]  # (K,)


class Tags:
    """The tags of a training file, in whatever scheme it has. With a `scheme`, only its legal sequences are decoded."""

    def __init__(self, names: Sequence[str], scheme: str | None) -> None:
        prefixed = scheme != PLAIN and has_prefixes(Counter(names))
        parts = [OUTSIDE if name == "O" else (prefixed and split_tag(name)) or ("I", name) for name in names]
        self.names = names
        self.labels = sorted({label for _, label in parts if label})
        rows = [(self.labels.index(label) if label else -1, role in "BIM", role in "IMEL") for role, label in parts]
        self.table = np.array(rows)  # as a `Lattice` has it
        self.joins = joining_tags(self.table)
        self.constraints = _constraints(parts, scheme)
        self._penalties = [np.where(legal, 0, -np.inf).astype(np.float32) for legal in self.constraints]

    def constrained(
        self, emissions: np.ndarray, lengths: np.ndarray, transitions: np.ndarray, start: np.ndarray | float = 0.0
    ) -> Scores:
        opening, steps, closing = self._penalties
        return Scores(emissions, lengths, start + opening, transitions + steps, closing)

    def decode(self, scores: Scores, options: TagOptions) -> list[list[Span]]:
        """Each sentence's spans that `options` ask for, in words."""
        lattice, lengths = Lattice(*scores[2:], self.table), scores.lengths
        if scores.transitions.ndim == 2:
            path = lattice.search(scores.emissions, lengths)
        else:
            from hf_ner.classic.batch import Batch  # Tagging needs torch for nothing else.

            path = Batch.of(scores).path(self.joins)
        if not options.per_word:
            # An entity that opens with I, as in IO and IOB1, opens there only because of the tag before it.
            needs_previous = np.asarray(self.joins.any(0))[path.tags]
            needs_previous[lengths.cumsum() - lengths] = False
            openings = np.where(needs_previous, np.roll(path.marginals, 1) * path.arrivals, path.marginals)
            path = path._replace(marginals=openings)
        return FlatDecoder(self.labels, list(self.names), lattice).read(path, lengths, options)


def _constraints(parts: Sequence[tuple[str, str]], scheme: str | None) -> Constraints:
    if scheme in SCHEMES:
        allows = SCHEMES[scheme].allows
        legal = Constraints(
            start=np.array([allows(OUTSIDE, part) for part in parts]),
            transitions=np.array([[allows(left, right) for right in parts] for left in parts]),
            end=np.array([allows(part, OUTSIDE) for part in parts]),
        )
        # Data that has only B and E, say, would leave a text of three words with no legal tags.
        if (legal.start & legal.transitions.diagonal() & legal.end).any():
            return legal
    return Constraints(np.ones(len(parts), bool), np.ones((len(parts), len(parts)), bool), np.ones(len(parts), bool))
