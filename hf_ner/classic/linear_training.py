"""Fitting a template CRF or an MEMM: its loss as a function of one vector of weights, and L-BFGS-B on that."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain, compress, count, pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import Bounds, OptimizeResult, minimize
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from hf_ner.classic.batch import Batch, previous_tags
from hf_ner.classic.features import Expansion, Extractor, Template, feature_matrix
from hf_ner.classic.linear import Floats, Weights
from hf_ner.classic.options import TemplateOptions
from hf_ner.classic.sentences import Sentence
from hf_ner.classic.vocabulary import Ids, Indices
from hf_ner.modeling.chain import IGNORE
from hf_ner.modeling.windows import batches_by_length

logger = logging.getLogger(__name__)

Doubles = NDArray[np.float64]
# Up to this many, every feature gets a weight for every tag by default.
MAX_WEIGHTS_FOR_ALL_PAIRS = 500_000
# The scores of a batch. They stay in cache, and batches are the same for any number of threads.
_BATCH_SCORES = 250_000
_BATCH_WORDS = 2_000
_MEMORY = 6
# As in CRF++, this many small gains in a row end the search.
_PATIENCE = 3
_SECONDS_BETWEEN_LINES = 2
# A guess at the loss's curvature along a weight, for each time that its feature occurs.
_CURVATURE = 0.0005


def crf_loss(emissions: Tensor, transitions: Tensor, tags: Tensor) -> Tensor:
    """The negative log-likelihood of `tags` (B, L), summed. The scores are as a `Batch` takes them."""
    return -Batch(emissions, transitions, tags != IGNORE).log_likelihood(tags).double().sum()


def memm_loss(emissions: Tensor, transitions: Tensor, tags: Tensor) -> Tensor:
    """As `crf_loss`, with each tag given the true one before it."""
    previous = previous_tags(tags)
    if transitions.dim() == 2:
        after = functional.embedding(previous, transitions)  # (B, L, K)
    else:
        after = transitions.take_along_dim(previous[:, :, None, None], dim=2)[:, :, 0]
    logits = emissions + functional.pad(after[:, 1:], (0, 0, 1, 0))
    return functional.cross_entropy(logits.flatten(0, 1), tags.flatten(), reduction="none").double().sum()


class _BatchFeatures(NamedTuple):
    """What one batch uses of a `_FeatureTable`: its own features, and the places of their weights."""

    matrix: csr_array  # (B * L, own features)
    width: int
    cells: Indices  # in the flattened (own features, width) table
    places: Indices  # in the vector of weights

    def scores(self, weights: Floats) -> Tensor:
        table = np.zeros(self.matrix.shape[1] * self.width, np.float32)
        table[self.cells] = weights[self.places]
        return torch.from_numpy(self.matrix @ table.reshape(-1, self.width)).requires_grad_()

    def gradient(self, of_scores: Tensor) -> Floats:
        return (self.matrix.T @ of_scores.numpy()).ravel()[self.cells]


class _FeatureTable:
    """The features of one kind, each with `width` outcomes: tags, or pairs of tags."""

    def __init__(self, names: Sequence[str], ids: Sequence[Ids], width: int, freq: int) -> None:
        kept = np.bincount(np.concatenate([part[part >= 0] for part in ids]), minlength=len(names)) >= freq
        renumbered = np.append(np.where(kept, kept.cumsum() - 1, -1), -1).astype(np.int32)
        self.names, self.width = list(compress(names, kept)), width
        self._ids = [renumbered[part] for part in ids]

    def choose_weights(self, outcomes: Sequence[Indices], all_pairs: bool) -> Indices:
        """Settles which outcomes of each feature get a weight, and returns how often each of those occurs."""
        pairs = zip(self._ids, outcomes, strict=True)
        seen = np.concatenate([(ids.astype(np.int64) * self.width + gold[:, None])[ids >= 0] for ids, gold in pairs])
        if all_pairs:
            self.cells = np.arange(len(self.names) * self.width)
            return np.bincount(seen, minlength=len(self.cells))
        self.cells, counts = np.unique(seen, return_counts=True)
        return counts

    def for_batch(self, batch: int, mask: NDArray[np.bool_], offset: int) -> _BatchFeatures:
        ids = self._ids[batch]
        own, local = np.unique(ids[ids >= 0], return_inverse=True)
        ids[ids >= 0] = local
        firsts, stops = (self.cells.searchsorted((own.astype(np.int64) + edge) * self.width) for edge in (0, 1))
        sizes = stops - firsts
        places = np.arange(sizes.sum()) + np.repeat(stops - sizes.cumsum(), sizes)
        cells = np.repeat(np.arange(len(own)) * self.width, sizes) + self.cells[places] % self.width
        return _BatchFeatures(feature_matrix(ids, mask, len(own)), self.width, cells, places + offset)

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
        self._tags = [pad_sequence([torch.tensor(tags[i]) for i in batch], True, IGNORE) for batch in batches]
        self._tables = _extract(extractor, [[sentences[index] for index in batch] for batch in batches], size, freq)
        possible = sum(len(table.names) * table.width for table in self._tables)
        self.all_pairs = possible <= MAX_WEIGHTS_FOR_ALL_PAIRS if all_pairs is None else all_pairs

        masks = [(rows != IGNORE).numpy() for rows in self._tags]
        singles = [rows.numpy() for rows in self._tags]
        pairs = [(previous_tags(rows) * size + rows).numpy() for rows in self._tags]
        counts = [
            table.choose_weights([rows[mask] for rows, mask in zip(outcomes, masks, strict=True)], self.all_pairs)
            for table, outcomes in zip(self._tables, (singles, pairs), strict=True)
        ]
        self._bounds = np.cumsum([len(part) for part in counts])
        if extractor.templates.transition:
            steps = np.concatenate([rows[:, 1:][mask[:, 1:]] for rows, mask in zip(pairs, masks, strict=True)])
            counts.append(np.bincount(steps, minlength=size * size))
        self.counts = np.concatenate(counts)
        used = list(zip(self._tables, (0, self._bounds[0]), strict=True))[: 1 + self._paired]
        self._batches = [[table.for_batch(batch, mask, at) for table, at in used] for batch, mask in enumerate(masks)]

    def __call__(self, vector: Doubles, pool: Executor) -> tuple[float, Doubles]:
        weights, total, gradient = vector.astype(np.float32), 0.0, np.zeros(len(vector))
        results = pool.map(lambda batch: self._of_batch(batch, weights), range(len(self._tags)))
        for features, (loss, parts, steps) in zip(self._batches, results, strict=True):
            total += loss
            for own, part in zip(features, parts, strict=True):
                gradient[own.places] += part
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
        tags, features = self._tags[batch], self._batches[batch]
        scores = [own.scores(weights) for own in features]
        transitions = torch.from_numpy(self._transitions(weights)).requires_grad_()
        steps = transitions + scores[1].view(*tags.shape, *transitions.shape) if self._paired else transitions
        loss = self._loss(scores[0].view(*tags.shape, -1), steps, tags)
        *of_scores, of_transitions = torch.autograd.grad(loss, [*scores, transitions])
        parts = [own.gradient(part) for own, part in zip(features, of_scores, strict=True)]
        return loss.item(), parts, of_transitions.numpy().ravel()


def _extract(extractor: Extractor, batches: Sequence[Sequence[Sentence]], size: int, freq: int) -> list[_FeatureTable]:
    """The tables of unigrams and of bigrams. Features are numbered in the order that they occur."""

    def number(known: dict[str, int], expansion: Expansion, templates: Sequence[Template]) -> Ids:
        return np.fromiter(map(known.__getitem__, chain.from_iterable(map(expansion.strings, templates))), np.int32)

    singles, pairs = (defaultdict[str, int](count().__next__) for _ in range(2))
    ids = [extractor.ids(batch, partial(number, singles), partial(number, pairs)) for batch in batches]
    unigrams, bigrams = zip(*ids, strict=True)
    return [_FeatureTable(list(singles), unigrams, size, freq), _FeatureTable(list(pairs), bigrams, size * size, freq)]


def fit(objective: Objective, options: TemplateOptions) -> tuple[Doubles, list[float]]:
    """The weights that minimise loss + |w|² / 2C, or loss + |w|₁ / C, and that sum after each iteration."""
    size, is_l1 = len(objective.counts), options.penalty == "l1"
    # Counts run from 1 to millions. Searching in rescaled weights finds the same minimum in far fewer steps.
    scale = (1 / options.cost + _CURVATURE * objective.counts) ** -0.5
    losses, started = list[float](), time.monotonic()
    shown = started

    def weights_at(point: Doubles) -> Doubles:
        # Under L1 a weight is the difference of two parts that are bounded by 0, which makes the penalty linear.
        return scale * (point[:size] - point[size:] if is_l1 else point)

    def evaluate(point: Doubles, pool: Executor) -> tuple[float, Doubles]:
        weights = weights_at(point)
        loss, gradient = objective(weights, pool)
        if is_l1:
            slopes = np.tile(scale / options.cost, 2)
            return loss + float(slopes @ point), slopes + np.concatenate([scale * gradient, -scale * gradient])
        return loss + float(weights @ weights) / (2 * options.cost), scale * (gradient + weights / options.cost)

    def after_iteration(intermediate_result: OptimizeResult) -> None:
        nonlocal shown
        losses.append(float(intermediate_result.fun))
        gains = [1 - after / before for before, after in pairwise(losses[-_PATIENCE - 1 :])]
        if gains and time.monotonic() >= shown + _SECONDS_BETWEEN_LINES:
            shown = time.monotonic()
            figures = len(losses), losses[-1], gains[-1], shown - started
            logger.info("iteration %d: objective %.2f, gain %.5f, %.0f s", *figures)
        if len(gains) == _PATIENCE and max(gains) < options.eta:
            raise StopIteration

    with _threads(options.threads or torch.get_num_threads()) as pool:
        result = minimize(
            evaluate,
            np.zeros(size * (1 + is_l1)),
            args=(pool,),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(0, np.inf) if is_l1 else None,
            callback=after_iteration,
            options={"maxcor": _MEMORY, "maxiter": options.maxiter, "maxfun": np.inf, "ftol": 0},
        )
    logger.info("Stopped after %d iterations, with the objective at %.2f.", result.nit, result.fun)
    return weights_at(result.x), losses or [float(result.fun)]


@contextmanager
def _threads(count: int) -> Iterator[Executor]:
    """Threads take whole batches. Those of torch and BLAS would fight them, and BLAS's would change the sums."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(count) as pool:
            yield pool
    finally:
        torch.set_num_threads(before)
