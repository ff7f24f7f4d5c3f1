"""Tagged sentences in the layout of `crf_test`, with its -v1, -v2 and -n."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch

from hf_ner.classic.model import ClassicModel
from hf_ner.classic.pipeline import BATCH_WORDS
from hf_ner.classic.sentences import Sentence
from hf_ner.modeling.batching import batches_by_length, buffers


class Rows(NamedTuple):
    """A sentence, and the cells to write before each word's tag."""

    sentence: Sentence
    cells: Sequence[Sequence[str]]


def tagged_blocks(
    model: ClassicModel, sentences: Iterable[Rows], marginals: str | None = None, nbest: int | None = None
) -> Iterator[str]:
    """For each sentence, its rows with a tag added, and an empty line.

    `marginals` is "best" for the probability of each tag that is chosen, or "all" for that of every tag too.
    """
    for buffer in buffers(sentences, lambda rows: len(rows.cells) + 1, 3 * BATCH_WORDS):
        blocks = ["\n"] * len(buffer)
        for batch in batches_by_length([len(rows.cells) for rows in buffer], BATCH_WORDS // (nbest or 1)):
            for index, block in zip(batch, _blocks(model, [buffer[i] for i in batch], marginals, nbest), strict=True):
                blocks[index] = block
        yield from blocks


def _blocks(model: ClassicModel, batch: Sequence[Rows], marginals: str | None, nbest: int | None) -> Iterator[str]:
    lattice, names = model.lattice([rows.sentence for rows in batch]), model.config.tags
    if nbest:
        paths, log_probabilities = lattice.nbest(nbest)
    else:
        best = lattice.viterbi()
        paths, log_probabilities = best[:, None], lattice.log_likelihood(best)[:, None]
    shares = lattice.marginals() if marginals else None
    for row, (_, cells) in enumerate(batch):
        own = [] if shares is None else shares[row].tolist()
        lines = []
        for rank, (path, log_probability) in enumerate(zip(paths[row].tolist(), log_probabilities[row], strict=True)):
            if log_probability == -torch.inf:  # The sentence has fewer paths.
                break
            if nbest or marginals:
                lines.append(f"# {f'{rank} ' if nbest else ''}{log_probability.exp():.6f}")
            for place, (given, tag) in enumerate(zip(cells, path, strict=False)):
                shown = [tag, *range(len(names))] if marginals == "all" else [tag]
                added = (f"{names[each]}/{own[place][each]:.6f}" if own else names[each] for each in shown)
                lines.append("\t".join([*given, *added]))
            lines.append("")
        yield "".join(f"{line}\n" for line in lines)
