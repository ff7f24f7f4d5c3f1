"""From sentences to sparse matrices of the features that fire at each word."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from hf_ner.classic.columns import Columns, has_column
from hf_ner.classic.dictionary import Dictionary
from hf_ner.classic.expansion import Expander
from hf_ner.classic.sentences import Sentence
from hf_ner.classic.templates import Template, Templates
from hf_ner.modeling.errors import NerError

Ids = NDArray[np.int32]
# Gives the number of what a template expands to at each word, or -1.
Numbering = Callable[[Expander, Template], Ids]


@dataclass
class Extractor:
    templates: Templates
    column_names: Sequence[str]
    dictionary: Dictionary

    def __post_init__(self) -> None:
        self.unbuildable = {
            column: template
            for column, template in self.templates.columns().items()
            if isinstance(column, int) and column > len(self.column_names)
        }

    def check(self, sentence: Sentence) -> None:
        """Stops if a template reads a column that the sentence lacks and that cannot be built."""
        if not self.unbuildable or not sentence.words or has_column(sentence, last := max(self.unbuildable)):
            return
        template = self.unbuildable[last]
        width = min(map(len, sentence.features), default=0)
        has = f"only columns 0 to {width}" if width else "only words"
        raise NerError(
            f"{template.where}: {template.line} reads column {last}, but {sentence.origin or 'the text'} has {has}, "
            "and that column cannot be rebuilt from raw text. Give data that has it (columns count from 0, and leave "
            "out the tags), or train with built-in columns such as %x[0,shape], or name it in --column_names."
        )

    def ids(self, sentences: Sequence[Sentence], unigrams: Numbering, bigrams: Numbering) -> tuple[Ids, Ids]:
        """The numbers (words, templates) of the unigram features, and of the bigram features."""
        lengths = [len(sentence.words) for sentence in sentences]
        expander = Expander(lengths, Columns(sentences, self.column_names, self.dictionary), self.templates.reach)

        def numbered(templates: Sequence[Template], number: Numbering) -> Ids:
            ids = np.empty((len(templates), sum(lengths)), np.int32)
            for row, template in zip(ids, templates, strict=True):
                row[:] = number(expander, template)
            return ids.T

        pairs = numbered(self.templates.bigrams, bigrams)
        pairs[expander.positions == 0] = -1  # No step leads into a sentence's first word.
        return numbered(self.templates.unigrams, unigrams), pairs


def feature_matrix(ids: Ids, mask: NDArray[np.bool_], features: int) -> csr_array:
    """(B * L, features), with empty rows for the padding of `mask` (B, L)."""
    known = ids >= 0
    bounds = np.zeros(mask.size + 1, np.int32)
    bounds[1:][mask.ravel()] = known.sum(1)
    found = ids[known]
    return csr_array((np.ones(len(found), np.float32), found, bounds.cumsum(dtype=np.int32)), (mask.size, features))
