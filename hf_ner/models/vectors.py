"""Pretrained word vectors."""

import logging
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np

from hf_ner.extras import require
from hf_ner.modeling.errors import NerError

logger = logging.getLogger(__name__)

_HEADER = re.compile(rb"\d+\s+\d+\s*")


def read_vectors(
    source: str | os.PathLike[str], entry: Callable[[str], str], wanted: Collection[str], limit: int
) -> dict[str, np.ndarray]:
    """By `entry(word)`, the file's first `limit` vectors and all that are `wanted`. Of two alike, the first counts."""
    require("gensim.models", "vectors")
    from gensim.models import KeyedVectors
    from gensim.utils import open as open_file

    path = Path(source).expanduser().resolve(strict=True)
    try:
        with open_file(str(path), "rb") as file:
            has_header = bool(_HEADER.fullmatch(file.readline()))
        loaded = KeyedVectors.load_word2vec_format(
            str(path), binary=".bin" in map(str.lower, path.suffixes), no_header=not has_header
        )
    except (ValueError, EOFError, TypeError) as error:
        raise NerError(
            f"{source} cannot be read as word2vec or GloVe vectors ({error}). A text file must be in UTF-8, and the "
            "name of a binary one must end in .bin."
        ) from error
    table: dict[str, np.ndarray] = {}
    for rank, word in enumerate(loaded.index_to_key):
        if word and ((name := entry(word)) in wanted or rank < limit):
            table.setdefault(name, loaded.vectors[rank])
    if not (shared := sum(name in wanted for name in table)):
        raise NerError(f"{source} has no vector for anything in the training data. Is it for another language?")
    logger.info("%s: %d vectors, %d of them for the training data.", source, len(table), shared)
    return table
