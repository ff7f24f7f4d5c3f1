"""A sentence a line, with a tag after each word or chunk: `山西/B 相立/M 有限公司/E 生产/O`, `中共中央/nt 致/o`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.words import STANDS_ALONE

from ..example import Example
from ..files import TextFile
from ..limits import check_text_length
from ..options import ReadOptions
from ..report import Report
from ..schemes import Tagging, split_tag
from .tokens import example_from_words

_TOKEN = re.compile(r"[^ \t]+")
_TAG = re.compile(r"[A-Za-z][\w.-]{0,50}")
_PREFIX = re.compile(r"/[BIMELSUW][-_]")


def is_inline(lines: Sequence[str]) -> bool:
    tokens = list(islice((token for line in lines for token in _TOKEN.findall(line)), 2000))
    tags = [pair[1] for token in tokens if (pair := _split(token))]
    # Paths, URLs and `and/or` have slashes too, but no O and no prefixes.
    marked = sum(split_tag(tag) is not None for tag in tags)
    return len(tags) > 1 and len(tags) >= 0.8 * len(tokens) and marked >= 0.2 * len(tags)


def read(file: TextFile, options: ReadOptions, report: Report) -> Iterator[Example]:
    tagging = Tagging.survey((tags for _, _, tags in _sentences(file)), file.name, options.scheme, options.strict)
    chunked = not tagging.prefixed and options.scheme is None and _has_chunks(file)
    report.recognise(file.name, f"inline word/tag, {file.encoding}; {'an entity a chunk' if chunked else tagging}")
    for where, words, tags in _sentences(file):
        if chunked:
            spans = [(index, index + 1, tag) for index, tag in enumerate(tags) if tag not in ("O", "o")]
        else:
            spans = tagging.decode(tags, lambda index, where=where: f"{where}, word {index + 1}", report)  # type: ignore[misc]
        yield replace(example_from_words(words, spans), origin=where)


def _has_chunks(file: TextFile) -> bool:
    """In `北京/ns 上海/ns` each chunk is an entity. In `New/LOC York/LOC` and `北/LOC 京/LOC` a run of them is."""
    words = [word for _, words, _ in islice(_sentences(file), 200) for word in words]
    unspaced = Counter(bool(STANDS_ALONE.search(word)) for word in words)
    return unspaced[True] > unspaced[False] and any(len(word) > 1 and STANDS_ALONE.search(word) for word in words)


def _sentences(file: TextFile) -> Iterator[tuple[str, list[str], list[str]]]:
    for number, line in file.lines():
        if not line.strip():
            continue
        where = f"{file.name}:{number}"
        words, tags, length = [], [], 0
        for token in _TOKEN.finditer(line):
            if (pair := _split(token[0])) is None:
                raise NerError(f"{where}: {token[0][:50]!r} has no tag. Write each word as word/tag, like Oslo/B-LOC.")
            words.append(pair[0])
            tags.append(pair[1])
            length += len(pair[0])
            check_text_length(length, where)
        yield where, words, tags


def _split(token: str) -> tuple[str, str] | None:
    """Words can hold slashes (`1/2/O`), and so can types (`B-Medication/Vaccine`)."""
    word, slash, tag = token.rpartition("/")
    if not split_tag(tag) and (prefix := _PREFIX.search(token, 1)):
        return token[: prefix.start()], token[prefix.start() + 1 :]
    return (word or " ", tag) if slash and _TAG.fullmatch(tag) else None
