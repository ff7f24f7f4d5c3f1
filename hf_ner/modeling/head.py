"""What a head is: the part of a model that turns word vectors into a loss or into scored spans."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from .errors import NerError
from .spans import Span

# The tags, and the learned score of going from one to the next: None where that is forbidden.
TransitionTable = tuple[list[str], list[list[float | None]]]


class Targets(NamedTuple):
    """A batch's gold entities, and how far training has come, from 0 to 1.

    Where labels are partial, `missing` has the log-probability that an entity of a type over a word would have been
    left unlabelled: -inf where labels are complete, and 0 where nothing is known. The loss is then the likelihood
    of the labels as they are, so a head pays for each entity that it believes in beyond them.
    """

    spans: Tensor  # (count, 4) of row, start, end and label; by row, then outer first
    progress: float = 1.0
    missing: Tensor | None = None  # (batch, words, labels)


class Head(nn.Module):
    """A head works in two steps, so that a text can be longer than a window.

    `forward` maps each word's vector to features, without looking at any other word. The features of a text's
    windows are then joined, and `loss` and `decode` see the whole text, as `features` (batch, words, size) with a
    `mask` (batch, words) that is true up to each text's length.

    Every weight that depends on the labels must grow at its end when labels are added.
    """

    # If not, a text of tens of thousands of words reaches `decode` in overlapping stretches, which bounds memory.
    reads_whole_text = False

    def __init__(self, config: Any, hidden_size: int) -> None:
        super().__init__()
        self.config = config

    def forward(self, words: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, features: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        """The loss summed over the batch. It must involve every weight, also in a batch with no entity."""
        raise NotImplementedError

    def decode(self, features: Tensor, mask: Tensor, min_score: float | None = None) -> list[list[Span]]:
        """Each text's spans, in any order. The caller drops those that score under `min_score`."""
        raise NotImplementedError

    def near_misses(self, features: Tensor, mask: Tensor, probability: float) -> list[list[Span]]:
        """Where in each text an entity is at least so likely. Their labels mean nothing."""
        return self.decode(features, mask, probability)

    def rescored(self, span: Span, rescore: Callable[[float], float]) -> Span:
        return span._replace(score=rescore(span.score))

    def tag_words(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Each word's index into `id2label` and its probability, both (batch, words)."""
        raise NerError('This model has no single tag per word, so it cannot serve aggregation_strategy="none".')

    def init_weights(self) -> None:
        """Sets the weights that the usual initialisation does not suit."""

    def transition_table(self) -> TransitionTable | None:
        return None
