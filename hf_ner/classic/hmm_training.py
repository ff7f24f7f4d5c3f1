"""Estimating an HMM: by counting in labelled text, and by Baum-Welch in raw text."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import torch

from hf_ner.classic.batch import Batch, mask_of, padded
from hf_ner.classic.hmm import Hmm, Symbols, Tables, Words, as_sequences
from hf_ner.classic.model import ClassicConfig
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.windows import batches_by_length

logger = logging.getLogger(__name__)

BATCH_WORDS = 20_000


def smoothing_counts(config: ClassicConfig, symbols: Symbols, smoothing: float) -> Tables:
    """`smoothing` for everything that the tag scheme allows."""
    legal = config.tag_set.constraints
    emissions = np.full((len(config.tags), len(symbols)), smoothing, np.float64)
    return Tables(np.where(legal.start, smoothing, 0.0), np.where(legal.transitions, smoothing, 0.0), emissions)


def labelled_counts(
    config: ClassicConfig, symbols: Symbols, smoothing: float, sequences: Sequence[Words], tags: Sequence[Sequence[int]]
) -> Tables:
    """A word that occurs once also counts for its class: such words are the best guide to unknown ones."""
    counts, words = smoothing_counts(config, symbols, smoothing), symbols.numbers(sequences)
    states = np.fromiter(chain.from_iterable(tags), np.int64)
    opens = np.concatenate([np.arange(len(row)) == 0 for row in tags])
    np.add.at(counts.start, states[opens], 1)
    np.add.at(counts.transitions, (states[:-1], states[1:]), ~opens[1:])
    np.add.at(counts.emissions, (states, words), 1)
    rare = np.bincount(words)[words] == 1
    classes = symbols.class_numbers([symbols.words.strings[word] for word in words[rare]])
    np.add.at(counts.emissions, (states[rare], classes), 1)
    return counts


def baum_welch(
    model: Hmm, sequences: Iterable[Words], iterations: int = 10, prior: float | Tables = 0.0, tolerance: float = 1e-6
) -> tuple[Hmm, list[float]]:
    """A model that fits `sequences` better, and the objective before each iteration, which never falls.

    Args:
        prior: Counts that are added to the expected ones, or a number that is added to each. With 0 the objective is
            the log-likelihood, and a word that `sequences` lack becomes impossible. Otherwise it also has the log
            probability of those counts.
        tolerance: Stop when an iteration gains less than this share.
    """
    batches = [batch[1:] for batch in _batches(model.symbols, as_sequences(sequences))]
    if not batches:
        raise NerError("The unlabelled text has no words to learn from.")
    added = prior if isinstance(prior, Tables) else smoothing_counts(model.config, model.symbols, prior)
    tables, history = model.tables, list[float]()
    for iteration in range(1, iterations + 1):
        likelihood, expected = _expected_counts(tables, batches)
        of_prior = sum(counts[counts > 0] @ logs[counts > 0] for counts, logs in zip(added, tables, strict=True))
        history.append(likelihood + float(of_prior))
        logger.info("iteration %d: log-likelihood %.2f, objective %.2f", iteration, likelihood, history[-1])
        tables = Tables(*map(np.add, expected, added)).logarithms()
        if iteration > 1 and history[-1] - history[-2] < tolerance * abs(history[-1]):
            break
    return Hmm(replace(model.config), model.symbols, tables), history


def log_probabilities(model: Hmm, sequences: Sequence[Words]) -> list[float]:
    start, transitions, emissions = map(torch.from_numpy, model.tables)
    result = torch.zeros(len(sequences), dtype=torch.float64)
    for batch, symbols, mask in _batches(model.symbols, sequences):
        result[batch] = Batch(emissions.T[symbols], transitions, mask, start).log_partition()
    return result.tolist()


def _batches(symbols: Symbols, sequences: Sequence[Words]) -> Iterator[tuple[list[int], torch.Tensor, torch.Tensor]]:
    """The indices of each batch's sequences, and their symbols and mask, both (B, L)."""
    for batch in batches_by_length([len(words) for words in sequences], BATCH_WORDS):
        mask = mask_of([len(sequences[index]) for index in batch])
        numbers = symbols.numbers(sequences[index] for index in batch)
        yield batch, torch.from_numpy(padded(numbers, mask)), torch.from_numpy(mask)


@torch.enable_grad()
def _expected_counts(tables: Tables, batches: Sequence[Sequence[torch.Tensor]]) -> tuple[float, Tables]:
    """The log-likelihood, and its gradient by the log probabilities, which is how often each is expected to be used."""
    start, transitions, emissions = leaves = [torch.tensor(part, requires_grad=True) for part in tables]
    likelihood = 0.0
    for symbols, mask in batches:
        emitted = torch.nn.functional.embedding(symbols, emissions.T)
        total = Batch(emitted, transitions, mask, start).log_partition().sum()
        if not total.isfinite():
            raise NerError("The model gives one of the sequences no probability. Start from one that is smoothed.")
        total.backward()
        likelihood += total.item()
    return likelihood, Tables(*(np.asarray(leaf.grad) for leaf in leaves))
