"""Importing the text model that `crf_learn -t` writes."""

import math
import os
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import numpy as np

from hf_ner.classic.configuration import ClassicConfig
from hf_ner.classic.dictionary import Dictionary
from hf_ner.classic.features import Extractor
from hf_ner.classic.linear import Floats, TemplateCrf, Weights
from hf_ner.classic.options import parse_column_names
from hf_ner.classic.sentences import rule_for_words
from hf_ner.classic.templates import Templates
from hf_ner.classic.training import check_columns
from hf_ner.data.files import TextFile
from hf_ner.modeling.errors import NerError

Lines = list[tuple[int, str]]
_CURE = "Give the .txt file that `crf_learn -t` writes beside the binary model."


def import_crfpp(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    word_rule: str | None = None,
    column_names: str | None = None,
    names: Iterable[tuple[str, str]] = (),
) -> TemplateCrf:
    """The model as a template CRF that tags as `crf_test` does. The keywords say how to read raw text for it."""
    file = TextFile(Path(path), encoding)
    with file.open_bytes() as stream:
        # In UTF-16, the letters have zeros between them.
        if b"version:" not in stream.read(64).replace(b"\0", b""):
            raise NerError(f"{path} is not a CRF++ text model. {_CURE}")
    runs = groupby(file.lines(), key=lambda line: bool(line[1].strip(" \t")))
    sections = [list(lines) for filled, lines in runs if filled]
    if len(sections) != 5:
        raise NerError(f"{path} has {len(sections)} parts between empty lines, where a CRF++ model has 5. {_CURE}")
    header, tag_lines, template_lines, feature_lines, weight_lines = sections
    tags, templates = [line.strip(" \t") for _, line in tag_lines], Templates(template_lines, file.name)
    stated = {line.partition(":")[0]: _number(line.partition(":")[2], file, number) for number, line in header}
    weights = np.array([_number(line, file, number) for number, line in weight_lines], np.float32)
    if len(weights) != stated.get("maxid"):
        raise NerError(
            f"{path} has {len(weights):,} weights, which is not its maxid. It may be cut short: copy it again."
        )
    weights *= stated.get("cost-factor", 1)

    size = len(tags)
    unigrams = _weights(feature_lines, "U", size, weights, file)
    bigrams = _weights(feature_lines, "B", size * size, weights, file)
    transitions = np.zeros(size * size, np.float32)
    if templates.transition and templates.transition.line in bigrams.features:
        transitions = bigrams.values[bigrams.features.index(templates.transition.line)]
    rule = word_rule or rule_for_words(_known_words(templates, unigrams) or ["word"])
    config = ClassicConfig(
        tags,
        word_rule=rule,
        keeps_words=rule != "characters",
        column_names=parse_column_names(column_names),
        training={"imported_from": "CRF++", "features": len(weights)},
    )
    extractor = Extractor(templates, config.column_names, Dictionary.from_entries(names))
    check_columns(extractor)
    if not templates.bigrams:  # Its only row is the bare B's.
        bigrams = Weights([], bigrams.values[:0])
    return TemplateCrf(config, extractor, unigrams, bigrams, transitions.reshape(size, size))


def _number(text: str, file: TextFile, line: int) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise NerError(f"{file.name}:{line}: {text[:40]!r} is not a number. The model is damaged: copy it again.")
    return value


def _weights(lines: Lines, kind: str, width: int, weights: Floats, file: TextFile) -> Weights:
    """A feature's line gives the place of its first weight. A bigram's go by previous tag, then by tag."""
    features, places = [], []
    for number, line in lines:
        place, _, feature = line.partition(" ")
        is_ours = feature.startswith(kind)
        if not place.isdecimal() or feature[:1] not in ("U", "B") or (is_ours and int(place) + width > len(weights)):
            raise NerError(
                f"{file.name}:{number}: {line[:40]!r} is not a feature. The model is damaged: copy it again."
            )
        if is_ours:
            features.append(feature)
            places.append(int(place))
    return Weights.of(features, weights[np.array(places, np.int64)[:, None] + np.arange(width)])


def _known_words(templates: Templates, unigrams: Weights) -> list[str]:
    """The values of a template that reads nothing but the word."""
    for template in templates.unigrams:
        if template.cells == ((0, 0),):
            before, after = template.literals
            words = (name[len(before) :].removesuffix(after) for name in unigrams.features if name.startswith(before))
            return [word for word in words if not word.startswith(("_B-", "_B+"))]
    return []
