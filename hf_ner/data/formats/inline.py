"""A sentence a line, with a tag after each word or chunk: `山西/B 相立/M 有限公司/E 生产/O`, `中共中央/nt 致/o`.

WikiNER writes `Oslo|NNP|I-LOC`, and the People's Daily corpus has its names among its parts of speech.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import split_tag
from hf_ner.modeling.text import STANDS_ALONE

from ..cleaning import check_text_length
from ..example import Example, example_from_words
from ..files import TextFile
from ..options import ReadOptions
from ..report import Report
from ..schemes import TagDecoder, WordSpan

_TOKEN = re.compile(r"[^ \t]+")
_TAG = re.compile(r"[A-Za-z][\w.-]{0,50}")
_PREFIX = re.compile(r"[/|][BIMELSUW][-_]")
_PART_OF_SPEECH = re.compile(r"(.+)[/|](?:[A-Z][A-Za-z$:]{0,9}|[^\w/|]{1,2})")
# `[中央/n` opens a compound and `电台/n]nt` closes it. A reading may follow a word in braces.
_DAILY_TOKEN = re.compile(r"(?P<open>\[)?(?P<word>.+?)(?:\{\w+\})?/(?P<tag>[A-Za-z]\w*)(?:\]/?(?P<compound>\w+))?")
_DAILY_ID = re.compile(r"\d{8}(-\d+){3}")
_DAILY_NAMES = ("nr", "ns", "nt", "nz")


def is_inline(lines: Sequence[str], least: int = 2) -> bool:
    """`least` is the number of tags that it takes to be sure, unless one has a prefix and a type."""
    tokens = _first_tokens(lines)
    mark = _mark(lines)
    tags = [pair[1] for token in tokens if (pair := _split(token, mark))]
    # Paths, URLs and `and/or` have slashes too, but no O and no prefixes.
    marked = [tag for tag in tags if split_tag(tag)]
    enough = len(tags) >= least or any(len(tag) > 2 for tag in marked)
    return (enough and len(tags) >= 0.8 * len(tokens) and len(marked) >= 0.2 * len(tags)) or _is_daily(tokens)


def read(file: TextFile, options: ReadOptions, report: Report) -> Iterator[Example]:
    if options.scheme is None and _is_daily(_first_tokens(file.head)):
        report.recognise(file.name, f"inline parts of speech, {file.encoding}; {', '.join(_DAILY_NAMES)} as entities")
        yield from (_daily_example(line, f"{file.name}:{number}") for number, line in file.lines() if line.strip())
        return
    decoder = TagDecoder.survey((tags for _, _, tags in _sentences(file)), file.name, options.scheme, options.strict)
    chunked = not decoder.prefixed and options.scheme is None and _has_chunks(file)
    report.recognise(file.name, f"inline word/tag, {file.encoding}; {'an entity a chunk' if chunked else decoder}")
    for where, words, tags in _sentences(file):
        if chunked:
            spans = [(index, index + 1, tag) for index, tag in enumerate(tags) if tag not in ("O", "o")]
        else:
            spans = decoder.decode(tags, lambda index, where=where: f"{where}, word {index + 1}", report)  # type: ignore[misc]
        yield replace(example_from_words(words, spans), origin=where)


def _first_tokens(lines: Sequence[str]) -> list[str]:
    return list(islice((token for line in lines for token in _TOKEN.findall(line)), 2000))


def _mark(lines: Sequence[str]) -> str:
    """With one word a line, bars separate columns."""
    tokens = _first_tokens(lines[:100])
    return "|" if sum("|" in token for token in tokens) > max(len(tokens) / 2, sum(map(bool, lines[:100]))) else "/"


def _is_daily(tokens: Sequence[str]) -> bool:
    matches = [match for token in tokens if (match := _DAILY_TOKEN.fullmatch(token[:100]))]
    common = sum(match["tag"] in ("n", "v", "w", "p", "u") and not match["word"].isascii() for match in matches)
    return len(matches) >= 0.9 * len(tokens) and common > max(1, 0.2 * len(tokens))


def _daily_example(line: str, where: str) -> Example:
    check_text_length(len(line), where)
    words: list[str] = []
    spans: list[WordSpan] = []
    opened = id_ = None
    for token in _TOKEN.findall(line):
        if len(token) > 1000 or (match := _DAILY_TOKEN.fullmatch(token)) is None:
            raise NerError(f"{where}: {token[:50]!r} has no tag. Write each word as word/tag, like 北京/ns.")
        if not words and _DAILY_ID.fullmatch(match["word"]):
            id_ = match["word"]
            continue
        start = len(words)
        words.append(match["word"])
        opened = start if match["open"] else opened
        label = match["tag"][:2]
        if opened is not None and match["compound"] and match["compound"][:2] in _DAILY_NAMES:
            start, label = opened, match["compound"][:2]
            while spans and spans[-1][0] >= start:
                spans.pop()
        elif label == "nr" and spans and spans[-1] == (start - 1, start, "nr") and len(words[start - 1]) <= 2:
            start = spans.pop()[0]  # A family name and a given name are two words.
        if label in _DAILY_NAMES:
            spans.append((start, len(words), label))
    return replace(example_from_words(words, spans), id=id_, origin=where)


def _has_chunks(file: TextFile) -> bool:
    """In `北京/ns 上海/ns` each chunk is an entity. In `New/LOC York/LOC` and `北/LOC 京/LOC` a run of them is."""
    words = [word for _, words, _ in islice(_sentences(file), 200) for word in words]
    unspaced = Counter(bool(STANDS_ALONE.search(word)) for word in words)
    return unspaced[True] > unspaced[False] and any(len(word) > 1 and STANDS_ALONE.search(word) for word in words)


def _sentences(file: TextFile) -> Iterator[tuple[str, list[str], list[str]]]:
    mark = _mark(file.head)
    first = [pair[0] for token in _first_tokens(file.head) if (pair := _split(token, mark))]
    has_parts_of_speech = len(first) > 1 and sum(bool(_PART_OF_SPEECH.fullmatch(word)) for word in first) > 0.9 * len(
        first
    )
    for number, line in file.lines():
        if not line.strip():
            continue
        where = f"{file.name}:{number}"
        words, tags, length = [], [], 0
        for token in _TOKEN.finditer(line):
            if (pair := _split(token[0], mark)) is None:
                raise NerError(f"{where}: {token[0][:50]!r} has no tag. Write each word as word/tag, like Oslo/B-LOC.")
            words.append(pair[0].rpartition(mark)[0] or pair[0] if has_parts_of_speech else pair[0])
            tags.append(pair[1])
            length += len(pair[0])
            check_text_length(length, where)
        yield where, words, tags


def _split(token: str, mark: str) -> tuple[str, str] | None:
    """Words can hold slashes (`1/2/O`), and so can types (`B-Medication/Vaccine`)."""
    word, slash, tag = token.rpartition(mark)
    if not split_tag(tag) and (prefix := _PREFIX.search(token, 1)) and prefix[0][0] == mark:
        return token[: prefix.start()], token[prefix.start() + 1 :]
    return (word or " ", tag) if slash and _TAG.fullmatch(tag) else None
