"""Flat entities as a tag for each word, with a CRF over the tags. The other flat heads build on this."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from .chain import CRF, IGNORE, Chain, Constraints
from .decoding import Decoder, FlatDecoder
from .errors import NerError, option
from .lattice import Lattice, joining_tags, read_entities
from .model import Head, NerConfig, NerModel, Targets
from .spans import OUTSIDE, split_tags

IMPOSSIBLE = -30.0  # the lowest logit: a loss on the logits, as with label smoothing, could not take -inf
_ROLES = {"BIO": "BI", "BIOES": "BIES"}
_STAND_INS = {"O": "O", "B": "BSIE", "I": "IEBS", "E": "EISB", "S": "SBEI"}


class TagSet:
    """The tags of some types under a scheme. `O` comes first, then each type's tags, so new types go at the end."""

    def __init__(self, types: Sequence[str], scheme: str = "BIO") -> None:
        roles, self.names = _ROLES[scheme], tag_names(types, scheme)
        self.parts = [(OUTSIDE, ""), *((role, name) for name in types for role in roles)]
        self.roles, self.marks_ends, self.table = len(roles), "E" in roles, tag_table(self.parts, types)
        self._lattices: dict[int, tuple[bytes, Lattice]] = {}  # each CRF's latest, with the weights that it is of

    def constraints(self) -> Constraints:
        """Which tags may come first, follow one another and come last."""
        types, is_open, continues = self.table[:, 0], *self.table[:, 1:].astype(bool).T
        may_close = ~is_open | (not self.marks_ends)
        transitions = np.where(continues, is_open[:, None] & (types[:, None] == types), may_close[:, None])
        return Constraints(start=~continues, transitions=transitions, end=may_close)

    def encode(self, spans: Tensor, mask: Tensor) -> Tensor:
        """Tags (texts, words) for `spans` (count, 4) of text, start, end and type, which must not overlap."""
        texts, starts, ends, types = spans.unbind(1)
        begin = 1 + types * self.roles  # I, E and S follow B
        changes = spans.new_zeros(mask.shape[0], mask.shape[1] + 1).index_put_((texts, starts), begin + 1, True)
        tags = changes.index_put_((texts, ends), -(begin + 1), True).cumsum(1)[:, :-1].index_put((texts, starts), begin)
        if self.marks_ends:
            tags[texts, ends - 1] = begin + torch.where(ends - starts == 1, 3, 2)
        return tags.masked_fill(~mask, IGNORE)

    def loss(self, chain: Chain, emissions: Tensor, mask: Tensor, spans: Tensor, missing: Tensor | None) -> Tensor:
        """The summed negative log-likelihood of `spans`, or with `missing`, of all the paths that agree with them."""
        gold = self.encode(spans, mask)[..., None]  # (texts, words, 1)
        if missing is None:
            return -chain.log_likelihood(emissions, gold[..., 0], mask).sum()
        # An unlabelled entity is paid for once, at its first word, and a labelled one cannot be carried on.
        weights, continues = missing.repeat_interleave(self.roles, dim=2), mask.new_tensor(self.table[1:, 2])
        weights = weights.masked_fill(continues & weights.isfinite(), 0)
        weights = weights.masked_fill(continues & (gold > 0).roll(1, dims=1), -torch.inf)
        only_gold = torch.where(gold == torch.arange(len(self.names), device=mask.device), 0, -torch.inf)
        agreeing = emissions + torch.where(gold > 0, only_gold, pad(weights, (1, 0)))
        return (chain.log_partition(emissions, mask) - chain.log_partition(agreeing, mask)).sum()

    def lattice(self, crf: CRF | None = None) -> Lattice:
        """For decoding: the scores of `crf`, or with none, a chain that only forbids."""
        weights = (crf.start_transitions, crf.transitions, crf.end_transitions) if crf else ()
        scores = [part.float().numpy(force=True) for part in weights]
        now, known = b"".join(part.tobytes() for part in scores), self._lattices.get(id(crf))
        if not known or known[0] != now:
            legal = [np.where(part, 0, -np.inf) for part in self.constraints()]
            start, transitions, end = map(np.add, legal, scores) if scores else legal
            known = self._lattices[id(crf)] = now, Lattice(start, transitions, end, self.table)
        return known[1]


def tag_names(types: Sequence[str], scheme: str) -> list[str]:
    return [OUTSIDE, *(f"{role}-{name}" for name in types for role in _ROLES[scheme])]


def tag_table(parts: Sequence[tuple[str, str]], types: Sequence[str]) -> np.ndarray:
    """(tags, 3): each tag's type or -1, whether its entity can go on after it, and whether it can go on with one."""
    index = {name: place for place, name in enumerate(types)}
    return np.array([(index.get(name, -1), role in "BI", role in "IE") for role, name in parts])


def read_spans(tags: Tensor, table: np.ndarray) -> Tensor:
    """The spans (count, 4) that `tags` (texts, words) spell, by the rules of conlleval."""
    table, (texts, width) = np.vstack([table, (-1, 0, 0)]), tags.shape  # IGNORE reads as one more O
    flat = tags.clamp(min=-1).flatten().numpy(force=True)
    starts, ends, types = read_entities(flat, np.full(texts, width), table[:, 0], joining_tags(table))
    rows = starts // max(width, 1)
    return tags.new_tensor(np.stack([rows, starts - rows * width, ends - rows * width, types], axis=1))


def nearest_tags(wanted: Sequence[tuple[str, str]], present: Sequence[tuple[str, str]]) -> list[int]:
    """For each wanted role and type, the index of the nearest present one: itself, another of its type, or else O."""
    index = {part: place for place, part in enumerate(present)}
    choices = ([(other, name) for other in _STAND_INS[role]] + [(OUTSIDE, "")] for role, name in wanted)
    return [next(index[part] for part in parts if part in index) for parts in choices]


@lru_cache(maxsize=64)
def _types_in(tags: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for _, name in split_tags(tags) if name))


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class ChainOptions:
    tag_scheme: Literal["BIO", "BIOES"] = option("BIO", "The tags that the model uses inside, whatever the data's.")
    crf_backend: Literal["auto", "torch", "numba", "triton", "pytorch-crf"] = option("auto", "What runs the chain.")


class FlatConfig(ChainOptions, NerConfig):
    """`id2label` may list its tags in any order and scheme."""

    def output_names(self, labels: list[str]) -> list[str]:
        return tag_names(labels, self.tag_scheme)

    def check_tags(self) -> None:
        if OUTSIDE not in self.id2label.values():
            raise NerError(f"id2label must list tags such as O, B-PER and I-PER, but it has no {OUTSIDE}.")
        self.tag_scheme = "BIOES" if any(role in "ES" for role, _ in self.tags) else self.tag_scheme

    @property
    def tags(self) -> list[tuple[str, str]]:
        return split_tags([name for _, name in sorted(self.id2label.items())])

    @property
    def labels(self) -> list[str]:
        return list(_types_in(tuple(name for _, name in sorted(self.id2label.items()))))


class FlatHead(Head):
    """Scores each word's tags, and decodes along a `chain` that allows only legal sequences of them."""

    crf: CRF

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        config.check_tags()
        self.tags = TagSet(config.labels, config.tag_scheme)

    @property
    def columns(self) -> list[list[int]]:
        """The index in `id2label` of each of our tags, on a word's first subword and on its later ones."""
        first = TagSet(self.config.labels, self.config.tag_scheme).parts
        later = [(role.replace("B", "I"), name) for role, name in first]
        return [nearest_tags(parts, self.config.tags) for parts in (first, later)]

    def chain(self) -> Chain:
        return self.crf.chain()

    def tag_scores(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.chain().max_marginals(features, mask)

    def read_labels(self, labels: Tensor, word_positions: Tensor) -> Tensor:
        if labels.ndim == 3:
            return super().read_labels(labels, word_positions)
        (rows, starts, _), table = word_positions.unbind(2), tag_table(self.config.tags, self.config.labels)
        if ((labels != IGNORE) & ((labels < 0) | (labels >= len(table)))).any():
            raise NerError(f"labels must be {IGNORE}, or one of the {len(table)} ids in id2label.")
        return read_spans(labels[rows, starts].masked_fill(rows < 0, IGNORE), table)

    @torch.compiler.disable
    def outputs(self, features: Tensor, mask: Tensor, word_positions: Tensor, shape: torch.Size) -> dict[str, Tensor]:
        """Logits (rows, length, tags). A word's later subwords carry its entity on, and other tokens are outside."""
        scores = self.tag_scores(features, mask)[mask].clamp(min=IMPOSSIBLE)  # (words, our tags)
        blank = scores.new_full((len(scores), self.config.num_labels), IMPOSSIBLE)  # (words, tags)
        columns = word_positions.new_tensor(self.columns)[:, None].expand(-1, *scores.shape)
        first, later = (blank.scatter_reduce(1, index, scores, "amax") for index in columns)
        logits = scores.new_full((*shape, blank.shape[1]), IMPOSSIBLE)
        logits[..., self.config.tags.index((OUTSIDE, ""))] = 0
        rows, starts, ends = word_positions[mask].unbind(1)
        words, steps = (torch.arange(shape[1], device=mask.device) < (ends - starts)[:, None]).nonzero(as_tuple=True)
        logits[rows[words], starts[words] + steps] = torch.where(steps[:, None] > 0, later[words], first[words])
        return {"logits": logits}

    def decoder(self) -> Decoder:
        labels, crf = self.config.labels, getattr(self, "crf", None)
        return FlatDecoder(labels, tag_names(labels, self.config.tag_scheme), self.tags.lattice(crf))


class BertCrfConfig(FlatConfig):
    model_type = "hf-ner-crf"


class CrfHead(FlatHead):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.output = nn.Linear(self.hidden_size, len(self.tags.names))
        self.crf = CRF(len(self.tags.names), self.tags.constraints(), config.crf_backend)

    def forward(self, words: Tensor) -> Tensor:
        return self.output(words)

    def loss(self, features: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        return self.tags.loss(self.chain(), features, mask, targets.spans, targets.missing)


class BertCrfForTokenClassification(NerModel):
    config_class, head_class = BertCrfConfig, CrfHead
