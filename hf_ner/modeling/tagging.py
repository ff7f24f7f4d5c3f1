"""What the flat heads share: a score per word and tag, decoded along a chain that allows only legal tags."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .chain import Chain
from .configuration import NerConfig
from .head import Head, TransitionTable
from .options import option
from .spans import Span
from .tags import TagSet, spans_by_row


@dataclass(kw_only=True, repr=False, eq=False)
class ChainOptions:
    """The options of every head that has a chain of tags in it."""

    tag_scheme: Literal["BIO", "BIOES"] = option("BIO", "The tags that the model uses inside, whatever the data's.")
    crf_backend: Literal["auto", "torch", "numba", "triton", "pytorch-crf"] = option(
        "auto", "What runs the chain. Not saved."
    )


class TaggingConfig(ChainOptions, NerConfig):
    def output_names(self) -> list[str]:
        return TagSet(self.labels, self.tag_scheme).names


class TaggingHead(Head):
    reads_whole_text = True

    def __init__(self, config: Any, hidden_size: int) -> None:
        super().__init__(config, hidden_size)
        self.tags = TagSet(config.labels, config.tag_scheme)
        self.classifier = nn.Linear(hidden_size, len(self.tags))

    def chain(self) -> Chain:
        raise NotImplementedError

    def forward(self, words: Tensor) -> Tensor:
        return self.classifier(words)

    def decode(self, features: Tensor, mask: Tensor, min_score: float | None = None) -> list[list[Span]]:
        return spans_by_row(*self.tags.best_spans(self.chain(), features, mask), len(features))

    def near_misses(self, features: Tensor, mask: Tensor, probability: float) -> list[list[Span]]:
        return doubted_words(*self.tag_words(features, mask), mask, probability)

    def tag_words(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return best_tags(self.chain(), features, mask)


def best_tags(chain: Chain, emissions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The best path, and the marginal probability of each of its tags, both (batch, words)."""
    tags = chain.viterbi(emissions, mask).clamp(min=0)
    return tags, chain.marginals(emissions, mask).gather(2, tags[..., None])[..., 0]


def doubted_words(tags: Tensor, scores: Tensor, mask: Tensor, probability: float) -> list[list[Span]]:
    """The words that are tagged as outside, although they are in an entity with at least `probability`."""
    rows, words = places = (mask & (tags == 0) & (1 - scores >= probability)).nonzero(as_tuple=True)
    return spans_by_row(torch.stack([rows, words, words + 1, tags[places]], dim=1), 1 - scores[places], len(mask))


def transition_table(tags: TagSet, chain: Chain) -> TransitionTable:
    return tags.names, [[None if score == -torch.inf else score for score in row] for row in chain.transitions.tolist()]
