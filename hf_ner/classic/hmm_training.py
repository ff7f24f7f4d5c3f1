"""Estimating an HMM: by counting in labelled text, and by Baum-Welch in raw text."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import torch

from hf_ner.classic.hmm import Hmm, Symbols, Tables, Words, as_sequences
from hf_ner.classic.lattice import Lattice
from hf_ner.classic.model import ClassicConfig
from hf_ner.modeling.errors import NerError

logger = logging.getLogger(__name__)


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
    batches = [batch[1:] for batch in model.symbols.batches(as_sequences(sequences))]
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


@torch.enable_grad()
def _expected_counts(tables: Tables, batches: Sequence[Sequence[torch.Tensor]]) -> tuple[float, Tables]:
    """The log-likelihood, and its gradient by the log probabilities, which is how often each is expected to be used."""
    start, transitions, emissions = leaves = [torch.tensor(part, requires_grad=True) for part in tables]
    likelihood = 0.0
    for symbols, mask in batches:
        emitted = torch.nn.functional.embedding(symbols, emissions.T)
        total = Lattice(emitted, transitions, mask, start).log_partition().sum()
        if not total.isfinite():
            raise NerError("The model gives one of the sequences no probability. Start from one that is smoothed.")
        total.backward()
        likelihood += total.item()
    return likelihood, Tables(*(np.asarray(leaf.grad) for leaf in leaves))
