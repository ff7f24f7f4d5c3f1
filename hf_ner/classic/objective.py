"""The training loss of a template model and its gradient, as a function of one flat vector of weights."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from itertools import compress, count
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from hf_ner.classic.expansion import Expander
from hf_ner.classic.features import Extractor, Ids, feature_matrix
from hf_ner.classic.lattice import padded, previous_tags
from hf_ner.classic.linear import Floats, Weights
from hf_ner.classic.sentences import Sentence
from hf_ner.classic.templates import Template
from hf_ner.modeling.batching import batches_by_length
from hf_ner.modeling.chain import IGNORE

Doubles = NDArray[np.float64]
# Up to this many, every feature gets a weight for every tag by default.
MAX_WEIGHTS_FOR_ALL_PAIRS = 500_000
# The scores of a batch. They stay in cache, and batches are the same for any number of threads.
_BATCH_SCORES = 250_000
_BATCH_WORDS = 2_000


class _Share(NamedTuple):
    """What one batch uses of a `_Table`: its own features, and the places of their weights."""

    matrix: csr_array  # (B * L, own features)
    width: int
    cells: NDArray[Any]  # in the flattened (own features, width) table
    places: NDArray[Any]  # in the vector of weights

    def scores(self, weights: Floats) -> Tensor:
        table = np.zeros(self.matrix.shape[1] * self.width, np.float32)
        table[self.cells] = weights[self.places]
        return torch.from_numpy(self.matrix @ table.reshape(-1, self.width)).requires_grad_()

    def gradient(self, scores: Any) -> Floats:
        return (self.matrix.T @ scores.grad.numpy()).ravel()[self.cells]


class _Table:
    """The features of one kind, each with `width` outcomes: tags, or pairs of tags."""

    def __init__(self, names: Sequence[str], ids: Sequence[Ids], width: int, freq: int) -> None:
        kept = np.bincount(np.concatenate([part[part >= 0] for part in ids]), minlength=len(names)) >= freq
        renumbered = np.append(np.where(kept, kept.cumsum() - 1, -1), -1).astype(np.int32)
        self.names, self.width = list(compress(names, kept)), width
        self._ids = [renumbered[part] for part in ids]

    def choose(self, outcomes: Sequence[NDArray[np.int64]], all_pairs: bool) -> NDArray[np.int64]:
        """Settles which outcomes of each feature get a weight, and returns how often each of those occurs."""
        pairs = zip(self._ids, outcomes, strict=True)
        seen = np.concatenate([(ids.astype(np.int64) * self.width + gold[:, None])[ids >= 0] for ids, gold in pairs])
        if all_pairs:
            self.cells = np.arange(len(self.names) * self.width)
            return np.bincount(seen, minlength=len(self.cells))
        self.cells, counts = np.unique(seen, return_counts=True)
        return counts

    def share(self, batch: int, mask: NDArray[np.bool_], offset: int) -> _Share:
        ids = self._ids[batch]
        own, local = np.unique(ids[ids >= 0], return_inverse=True)
        ids[ids >= 0] = local
        firsts, stops = (self.cells.searchsorted((own.astype(np.int64) + edge) * self.width) for edge in (0, 1))
        sizes = stops - firsts
        places = np.arange(sizes.sum()) + np.repeat(stops - sizes.cumsum(), sizes)
        cells = np.repeat(np.arange(len(own)) * self.width, sizes) + self.cells[places] % self.width
        return _Share(feature_matrix(ids, mask, len(own)), self.width, cells, places + offset)

    def weights(self, values: Floats) -> Weights:
        table = np.zeros(len(self.names) * self.width, np.float32)
        table[self.cells] = values
        return Weights.of(self.names, table.reshape(-1, self.width))


class Objective:
    """The vector holds the weights of the unigrams, of the bigrams, and of the bare `B` if there is one.

    `all_pairs` gives a feature a weight for every tag, as CRF++ does, and not only for those that it occurs with.
    `counts` tells how often each weight's feature and tags occur together.
    """

    def __init__(
        self,
        loss: Callable[[Tensor, Tensor, Tensor], Tensor],
        extractor: Extractor,
        sentences: Sequence[Sentence],
        tags: Sequence[Sequence[int]],
        size: int,
        freq: int,
        all_pairs: bool | None,
    ) -> None:
        self._loss, self._size, self._paired = loss, size, bool(extractor.templates.bigrams)
        words = max(_BATCH_WORDS, _BATCH_SCORES // size ** (1 + self._paired))
        batches = list(batches_by_length([len(row) for row in tags], words))
        self._tags = [padded([tags[index] for index in batch], IGNORE) for batch in batches]
        self._tables = _extract(extractor, [[sentences[index] for index in batch] for batch in batches], size, freq)
        possible = sum(len(table.names) * table.width for table in self._tables)
        self.all_pairs = possible <= MAX_WEIGHTS_FOR_ALL_PAIRS if all_pairs is None else all_pairs

        masks = [(rows != IGNORE).numpy() for rows in self._tags]
        singles = [rows.numpy() for rows in self._tags]
        pairs = [(previous_tags(rows) * size + rows).numpy() for rows in self._tags]
        counts = [
            table.choose([rows[mask] for rows, mask in zip(outcomes, masks, strict=True)], self.all_pairs)
            for table, outcomes in zip(self._tables, (singles, pairs), strict=True)
        ]
        self._bounds = np.cumsum([len(part) for part in counts])
        if extractor.templates.transition:
            steps = np.concatenate([rows[:, 1:][mask[:, 1:]] for rows, mask in zip(pairs, masks, strict=True)])
            counts.append(np.bincount(steps, minlength=size * size))
        self.counts = np.concatenate(counts)
        used = list(zip(self._tables, (0, self._bounds[0]), strict=True))[: 1 + self._paired]
        self._shares = [[table.share(batch, mask, at) for table, at in used] for batch, mask in enumerate(masks)]

    def __call__(self, vector: Doubles, pool: Executor) -> tuple[float, Doubles]:
        weights, total, gradient = vector.astype(np.float32), 0.0, np.zeros(len(vector))
        results = pool.map(lambda batch: self._of_batch(batch, weights), range(len(self._tags)))
        for shares, (loss, parts, steps) in zip(self._shares, results, strict=True):
            total += loss
            for share, part in zip(shares, parts, strict=True):
                gradient[share.places] += part
            gradient[self._bounds[1] :] += steps[: len(gradient) - self._bounds[1]]
        return total, gradient

    def weights(self, vector: Doubles) -> tuple[Weights, Weights, Floats]:
        unigrams, bigrams, _ = np.split(weights := vector.astype(np.float32), self._bounds)
        return self._tables[0].weights(unigrams), self._tables[1].weights(bigrams), self._transitions(weights)

    def _transitions(self, weights: Floats) -> Floats:
        own = weights[self._bounds[1] :]
        return np.pad(own, (0, self._size**2 - len(own))).reshape(self._size, self._size)

    @torch.enable_grad()
    def _of_batch(self, batch: int, weights: Floats) -> tuple[float, list[Floats], Floats]:
        tags, shares = self._tags[batch], self._shares[batch]
        scores = [share.scores(weights) for share in shares]
        transitions: Any = torch.from_numpy(self._transitions(weights)).requires_grad_()
        steps = transitions + scores[1].view(*tags.shape, *transitions.shape) if self._paired else transitions
        loss = self._loss(scores[0].view(*tags.shape, -1), steps, tags)
        loss.backward()
        parts = [share.gradient(own) for share, own in zip(shares, scores, strict=True)]
        return loss.item(), parts, transitions.grad.numpy().ravel()


class _Vocabulary:
    """Numbers features in the order that they occur."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = defaultdict(count().__next__)

    def number(self, expander: Expander, template: Template) -> Ids:
        return np.fromiter(map(self.numbers.__getitem__, expander.strings(template)), np.int32)


def _extract(extractor: Extractor, batches: Sequence[Sequence[Sentence]], size: int, freq: int) -> list[_Table]:
    unigrams, bigrams = _Vocabulary(), _Vocabulary()
    ids = [extractor.ids(batch, unigrams.number, bigrams.number) for batch in batches]
    return [
        _Table(list(unigrams.numbers), [part for part, _ in ids], size, freq),
        _Table(list(bigrams.numbers), [part for _, part in ids], size * size, freq),
    ]
