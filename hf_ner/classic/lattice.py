"""A model's tags, and a batch of scored sentences on its way through the chain engine.

The engine has one transition matrix for all positions. Where transitions depend on the text, its states are pairs of
neighbouring tags instead, so that each step's own scores become emissions. The engine skips the steps between pairs
that disagree, which leaves K³ of the K⁴.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hf_ner.data.schemes import OUTSIDE, SCHEMES, has_prefixes
from hf_ner.modeling.chain import IGNORE, Chain, Constraints
from hf_ner.modeling.spans import TagOptions, split_tag

# The scheme of tags that are bare types, such as parts of speech.
PLAIN = "plain"


class Tags:
    """The tags of a training file, in whatever scheme it has. With a `scheme`, only its legal sequences are decoded."""

    def __init__(self, names: Sequence[str], scheme: str | None) -> None:
        prefixed = scheme != PLAIN and has_prefixes(Counter(names))
        parts = [OUTSIDE if name == "O" else (prefixed and split_tag(name)) or ("I", name) for name in names]
        self.names = names
        self.labels = sorted({label for _, label in parts if label})
        self.label_ids = np.array([self.labels.index(label) if label else -1 for _, label in parts])  # (K,)
        is_open, goes_on = (np.array([prefix in roles for prefix, _ in parts]) for roles in ("BIM", "IMEL"))
        # (K, K), [from, to]: both tags are in one entity, by the rules of conlleval.
        self.continues = is_open[:, None] & goes_on & (self.label_ids[:, None] == self.label_ids)
        self.constraints = _constraints(parts, scheme)

    def spans(self, tags: NDArray[np.int64]) -> NDArray[np.int64]:
        """(count, 4) of row, start, end and label, for `tags` (B, L) that are negative after each row's end."""
        known = tags.clip(min=0)
        inside = (tags >= 0) & (self.label_ids[known] >= 0)
        joined = self.continues[known[:, :-1], known[:, 1:]] & inside[:, 1:]  # (B, L - 1)
        rows, starts = (inside & ~np.pad(joined, ((0, 0), (1, 0)))).nonzero()
        _, lasts = (inside & ~np.pad(joined, ((0, 0), (0, 1)))).nonzero()
        return np.stack([rows, starts, lasts + 1, self.label_ids[tags[rows, starts]]], axis=1)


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


class Lattice:
    """`emissions` are (B, L, K). `transitions` are (K, K), or (B, L, K, K) into each position; both [from, to]."""

    def __init__(
        self,
        emissions: Tensor,
        transitions: Tensor,
        mask: Tensor,
        start: Tensor | None = None,
        legal: Constraints | None = None,
    ) -> None:
        self.mask, self.size, self.paired = mask, emissions.shape[2], transitions.dim() == 4
        end = emissions.new_zeros(self.size)
        start = end if start is None else start
        if legal is not None:
            only = Chain.from_constraints(legal, "cpu")
            start, transitions, end = start + only.start, transitions + only.transitions, only.end
        if self.paired:
            # The pair (previous, tag) is the state previous * K + tag. The first word's previous tag is 0.
            transitions = torch.cat([torch.zeros_like(transitions[:, :1]), transitions[:, 1:]], dim=1)
            emissions = (transitions + emissions[:, :, None]).flatten(2)
            start = torch.cat([start, start.new_full((self.size**2 - self.size,), -torch.inf)])
            transitions, end = _transitions_between_pairs(self.size), end.repeat(self.size)
        self.chain, self.emissions = Chain(start, transitions, end), emissions

    def log_likelihood(self, tags: Tensor) -> Tensor:
        """(B,), differentiable."""
        return self.chain.log_likelihood(self.emissions, self._states(tags), self.mask)

    def log_partition(self) -> Tensor:
        """(B,), differentiable."""
        return self.chain.log_partition(self.emissions, self.mask)

    def viterbi(self) -> Tensor:
        """(B, L), IGNORE after each row's end."""
        return self._tags(self.chain.viterbi(self.emissions, self.mask))

    def nbest(self, n: int) -> tuple[Tensor, Tensor]:
        """As `Chain.nbest`."""
        states, log_probabilities = self.chain.nbest(self.emissions, n, self.mask)
        return self._tags(states), log_probabilities

    def marginals(self) -> Tensor:
        """(B, L, K)."""
        marginals = self.chain.marginals(self.emissions, self.mask)
        return marginals.unflatten(2, (self.size, self.size)).sum(2) if self.paired else marginals

    def decode(self, tag_set: Tags, options: TagOptions) -> Iterator[tuple[int, int, int, str | None, float]]:
        """The row, first word, end, label and score of each span that `options` ask for."""
        tags = self.viterbi()
        if not options.per_word:
            spans, scores = self._best_spans(tags, tag_set)
            for (row, start, end, label), score in zip(spans.tolist(), scores.tolist(), strict=True):
                yield row, start, end, tag_set.labels[label], score
        if options.per_word or options.near_misses:
            best = tags[self.mask]
            scores = self.marginals()[self.mask].gather(1, best[:, None])[:, 0].clamp(max=1)
            words = zip(self.mask.nonzero().tolist(), best.tolist(), scores.tolist(), strict=True)
            for (row, word), tag, score in words:
                if options.per_word:
                    yield row, word, word + 1, tag_set.names[tag], score
                elif tag_set.label_ids[tag] < 0 and 1 - score >= (options.near_misses or 1):
                    yield row, word, word + 1, None, 1 - score

    def _best_spans(self, tags: Tensor, tag_set: Tags) -> tuple[Tensor, Tensor]:
        """The spans (count, 4) on the best path, and the marginal probability (count,) of each."""
        spans = torch.from_numpy(tag_set.spans(tags.numpy()))
        rows, starts, ends, _ = spans.T
        continues = torch.from_numpy(tag_set.continues)
        # An entity that opens with I, as in IO and IOB1, opens there only because of the tag before it.
        starts = (starts - continues.any(0)[tags[rows, starts]].long()).clamp(min=0)
        lasts = tags[rows, ends - 1]
        barred = continues[lasts].long().argmax(1) + (lasts * self.size if self.paired else 0)
        barred = torch.where(continues[lasts].any(1), barred, -1)
        states, runs = self._states(tags), torch.stack([rows, starts, ends], dim=1)
        scores = self.chain.run_probabilities(self.emissions, states, runs, barred, self.mask)
        if self.paired:  # A run's first state also fixes the tag before it, which is summed out again.
            pairs = self.chain.marginals(self.emissions, self.mask)[rows, starts]  # (count, K * K)
            whole = pairs.unflatten(1, (self.size, self.size)).sum(1).gather(1, tags[rows, starts, None])
            scores = scores * (whole / pairs.gather(1, states[rows, starts, None]))[:, 0]
        return spans, scores.clamp(max=1)

    def _states(self, tags: Tensor) -> Tensor:
        return torch.where(self.mask, previous_tags(tags) * self.size + tags, IGNORE) if self.paired else tags

    def _tags(self, states: Tensor) -> Tensor:
        return torch.where(states < 0, states, states % self.size) if self.paired else states


def previous_tags(tags: Tensor) -> Tensor:
    """(B, L), with 0 where there is none."""
    return torch.nn.functional.pad(tags[:, :-1].clamp(min=0), (1, 0))


@lru_cache(maxsize=1)
def _transitions_between_pairs(size: int) -> Tensor:
    states = torch.arange(size * size)
    return torch.where(states[:, None] % size == states // size, 0, -torch.inf)


def mask_of(lengths: Sequence[int]) -> NDArray[np.bool_]:
    return np.arange(max(lengths)) < np.array(lengths)[:, None]
