"""Formats with a token a row that have a specification of their own: CoNLL-U, CoNLL-2012 and WebAnno TSV 3."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice

import conllu
from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELDS

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import split_tag
from hf_ner.modeling.text import join_words

from ..example import locate_words, spell_words
from ..files import TextFile
from ..options import ReadOptions
from ..schemes import is_typed
from .fields import Record, expecting
from .rows import find_column
from .spans import RawSpan

Block = list[tuple[int, str]]

CONLLU_ROW = re.compile(r"\d+(?:-\d+)?(?:\t[^\t]+){5}\t(?:\d+|_)(?:\t[^\t]+){3}\s*")
CONLLU_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.*)")
# Only the id and MISC are taken apart, so a fault in the syntax columns does not stop the reading.
_AS_TEXT = dict.fromkeys(("xpos", "feats", "head", "deps"), lambda cells, index: cells[index])
_TAG_ATTRIBUTES = ("name", "ne", "ner", "namedentity", "entity")

CONLL2012_ROW = re.compile(r"\S+\s+\d+\s+\d+(?:\s+\S+){7}\s+[(*]\S*(?:\s|$)")
_BRACKETS = re.compile(r"((?:\([^()*]++)*+)\*?(\)*+)")

WEBANNO_ROW = re.compile(r" *\d+-\d+(?P<sub>\.\d+)? *\t *(?P<start>\d{1,12})-(?P<end>\d{1,12}) *\t")
_WEBANNO_VALUE = re.compile(r"(?P<type>(?:\\.|[^\\|\[])++)(?:\[(?P<id>\d+)\])?(?:\||$)")
_GRAMMAR_LAYER = re.compile(r"\.api\.(lexmorph|segmentation|syntax|metadata|pdf|transform)\.")
_TYPE_FEATURES = ("value", "label", "entity", "type", "tag", "category")
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "b": "\b"}


def _blocks(file: TextFile) -> Iterator[Block]:
    """The numbered lines between one empty line and the next."""
    return (list(run) for filled, run in groupby(file.lines(), lambda line: bool(line[1].strip())) if filled)


def _ids(**ids: str | None) -> dict[str, str]:
    return {key: value for key, value in ids.items() if value}


def read_conllu(file: TextFile, options: ReadOptions) -> Iterator[Record]:
    """The tags are an attribute in MISC, such as `name=B-PER`, or a column of CoNLL-U Plus."""
    key = _find_tag_key(file, options)
    documents, document_id, name = 0, None, None
    for where, sentence in _conllu_sentences(file):
        if any(comment.startswith("newdoc") for comment in sentence.metadata):
            documents += 1
            name = sentence.metadata.get("newdoc id")
            document_id = name or str(documents)
        if not (rows := _surface_rows(sentence, key)):
            continue
        forms = [row["form"] for row in rows]
        text = sentence.metadata.get("text") or ""
        if (words := locate_words(forms, text)) is None:
            text, words = spell_words(forms, [row.get("SpaceAfter") != "No" for row in rows])
        yield Record(
            where,
            text,
            words,
            tags=None if key is None else [row.get(key, "O") for row in rows],
            features=tuple(tuple(row.get(column, "_") for column in ("lemma", "upos", "xpos")) for row in rows),
            fields=_ids(id=sentence.metadata.get("sent_id"), document_id=document_id),
            names_document=bool(name),
        )


def _conllu_columns(file: TextFile) -> Sequence[str]:
    declared = next(filter(None, map(CONLLU_COLUMNS.match, file.head[:20])), None)
    return declared[1].lower().split() if declared else DEFAULT_FIELDS


def _conllu_sentences(file: TextFile) -> Iterator[tuple[str, conllu.TokenList]]:
    columns = _conllu_columns(file)
    if "form" not in columns:
        raise NerError(f"{file.name}: global.columns lists no FORM, so there are no words to read.")
    for block in _blocks(file):
        for number, line in block:
            if not line.lstrip().startswith("#") and (width := line.strip().count("\t") + 1) != len(columns):
                raise NerError(
                    f"{file.name}:{number}: expected {len(columns)} columns but found {width}. Mend the row."
                )
        where = f"{file.name}:{block[0][0]}"
        try:
            yield where, conllu.parse_token_and_metadata("\n".join(line for _, line in block), columns, _AS_TEXT)
        except (ParseException, ValueError) as error:
            raise NerError(f"{where}: this sentence is not valid CoNLL-U ({error!s:.100}). Mend it.") from None


def _cells(token: conllu.Token) -> dict[str, str]:
    """A token's columns and its attributes in MISC, by name. A bare value in MISC is the column `misc`."""
    cells = {name: value for name, value in token.items() if isinstance(value, str) and value not in ("", "_")}
    for name, value in (token.get("misc") or {}).items():
        cells.setdefault(name if value else "misc", value or name)
    return cells | {"form": token["form"] or "_"}


def _surface_rows(sentence: conllu.TokenList, key: str | None) -> list[dict[str, str]]:
    """The words as the text spells them. `do` and `n't` spell `don't`; `de` and `le` have to give way to `du`."""
    rows: list[dict[str, str]] = []
    tokens = iter([token for token in sentence if not (isinstance(token.get("id"), tuple) and token["id"][1] == ".")])
    for token in tokens:
        whole = _cells(token)
        if not isinstance(span := token.get("id"), tuple):
            rows.append(whole)
            continue
        parts = list(map(_cells, islice(tokens, min(span[2] - span[0] + 1, len(sentence)))))
        tags = [part[key] for part in parts if key is not None and part.get(key, "O") != "O"]
        if "".join(part["form"] for part in parts) == whole["form"] and (tags or key not in whole):
            rows += [part | {"SpaceAfter": "No"} for part in parts]
            rows[-1]["SpaceAfter"] = whole.get("SpaceAfter", "Yes")
        else:
            rows.append(whole | {str(key): tags[0]} if tags else whole)
    return rows


def _find_tag_key(file: TextFile, options: ReadOptions) -> str | None:
    """The column or the attribute that has the tags, going by the first sentences that have any."""
    values: dict[str, Counter[str]] = defaultdict(Counter)
    chosen = None if options.tag_column is None else str(options.tag_column)
    if chosen is not None and chosen.lstrip("-").isdecimal():
        columns = _conllu_columns(file)
        chosen = columns[find_column(chosen, (), len(columns), "--tag_column", file.name)]
    keys: list[str] = []
    for number, (_, sentence) in enumerate(_conllu_sentences(file), 1):
        for token in sentence:
            for name, value in _cells(token).items():
                if name not in ("form", "lemma"):
                    values[name][value] += 1
        if number % 200 == 0 and (keys := _tag_keys(values, chosen)):
            break
    keys = keys or _tag_keys(values, chosen)
    if len(keys) > 1:
        raise NerError(f"{file.name} has tags in {' and '.join(keys[:10])}. Choose with --tag_column {keys[0]}.")
    if not keys and chosen is not None:
        usable = "".join(f" It has some in {key}." for key in _tag_keys(values, None)[:10])
        raise NerError(f"{file.name} has no tags in a column or an attribute of MISC called {chosen!r}.{usable}")
    return keys[0] if keys else None


def _tag_keys(values: dict[str, Counter[str]], chosen: str | None) -> list[str]:
    if chosen is not None and chosen.lower() != "misc":
        return [name for name in values if name.lower() == chosen.lower()]
    named: list[str] = []
    others: list[str] = []
    for name, counts in values.items():
        are_tags = 10 * sum(count for tag, count in counts.items() if split_tag(tag)) >= 9 * counts.total()
        if name.lower() in _TAG_ATTRIBUTES and "O" in counts:
            named.append(name)
        elif are_tags and ("O" in counts or any(map(is_typed, counts))):
            (named if name.lower() in _TAG_ATTRIBUTES else others).append(name)
    return named or others


def read_conll2012(file: TextFile, options: ReadOptions) -> Iterator[Record]:
    """OntoNotes: the word is in column 4, and column 11 has entities in brackets, like `(PERSON*` and `*)`."""
    for block in _blocks(file):
        lines = [(f"{file.name}:{number}", line.split()) for number, line in block if not line.lstrip().startswith("#")]
        if not lines:
            continue
        spans: list[RawSpan] = []
        opened: list[tuple[int, str]] = []
        for index, (where, row) in enumerate(lines):
            if len(row) < 11 or not (match := _BRACKETS.fullmatch("*" if row[10] in ("-", "_") else row[10])):
                raise NerError(f"{where}: CoNLL-2012 has `*`, `(PERSON*`, `*)` or `(GPE)` in column 11. Mend the row.")
            if row[3] == "[WORD]":
                raise NerError(f"{where}: this is a skeleton with no words. Fill them in from OntoNotes first.")
            opened += [(index, label) for label in match[1].split("(")[1:]]
            if len(match[2]) > len(opened):
                raise NerError(f"{where}: the bracket in column 11 closes no entity. Mend the row.")
            for _ in match[2]:
                start, label = opened.pop()
                spans.append(RawSpan(((start, index + 1),), label))
        if opened:
            raise NerError(f"{lines[opened[0][0]][0]}: the entity is not closed within its sentence. Mend column 11.")
        rows = [row for _, row in lines]
        yield Record(
            lines[0][0],
            *join_words([row[3] for row in rows]),
            has_tokens=True,
            spans=None if all(row[10] in ("-", "_") for row in rows) else spans,
            offsets="tokens",
            features=tuple((row[4],) for row in rows),
            fields={"document_id": rows[0][0]},
        )


@dataclass
class _Sentence:
    """Of WebAnno. A mark is an annotation's id, its type, its token, and the characters of the token that it covers."""

    where: str
    text: str
    tokens: list[str] = field(default_factory=list)
    extents: list[tuple[int, int]] = field(default_factory=list)
    marks: list[tuple[str, str, int, int, int]] = field(default_factory=list)


def read_webanno(file: TextFile, options: ReadOptions) -> Iterator[Record]:
    """A sentence is an example. Sentences that an entity runs across are one."""
    column = _find_type_column(file, options)
    group: list[_Sentence] = []
    for block in _blocks(file):
        if not (sentence := _webanno_sentence(block, column, file.name)).tokens:
            continue
        if group and {mark[0] for mark in group[-1].marks}.isdisjoint(mark[0] for mark in sentence.marks):
            yield _webanno_record(group, column is not None)
            group = []
        group.append(sentence)
    if group:
        yield _webanno_record(group, column is not None)


def _find_type_column(file: TextFile, options: ReadOptions) -> int | None:
    """The feature of a span layer that has the types: of the named-entity layer, or of the only one that is used."""
    layers = [line[6:].strip().split("|") for line in file.head if line.startswith("#T_SP=")]
    # A layer with no features has one column all the same.
    features = [(layer, name) for layer, *names in layers for name in list(filter(None, names)) or [""]]
    if not any(line.startswith("#FORMAT=") for line in file.head[:20]):
        first = next((line for line in file.head if WEBANNO_ROW.match(line)), "")
        features = features or [("", "")] * (len(first.rstrip().split("\t")) - 3)
    if options.tag_column is not None:
        header = ["", "", "", *(name for _, name in features)]
        column = find_column(options.tag_column, header, len(header), "--tag_column", file.name)
        if column < 3:
            raise NerError(f"{file.name}: the annotations begin in column 4. Leave out --tag_column.")
        return column
    spans = {index: pair for index, pair in enumerate(features, 3) if not _GRAMMAR_LAYER.search(pair[0])}
    if len(spans) > 1:
        rows = (line.split("\t") for _, line in file.lines() if WEBANNO_ROW.match(line))
        used = {index for row in rows for index, cell in enumerate(row) if cell[:1] not in ("", "_", "*")}
        spans = {index: pair for index, pair in spans.items() if index in used} or dict([next(iter(spans.items()))])
    standard = [index for index, (layer, name) in spans.items() if layer.endswith(".NamedEntity") and name == "value"]
    likely = [index for index, (_, name) in spans.items() if name.lower() in _TYPE_FEATURES]
    choices = standard or (likely if len({layer for layer, _ in spans.values()}) == 1 else []) or list(spans)
    if len(choices) > 1:
        listed = ", ".join(f"{index + 1} ({spans[index][1] or 'unnamed'})" for index in choices[:20])
        raise NerError(f"{file.name} has annotations in columns {listed}. Name the entity types' with --tag_column.")
    return choices[0] if choices else None


def _webanno_sentence(block: Block, column: int | None, name: str) -> _Sentence:
    text = "\n".join(_unescape(line[6:]) for _, line in block if line.startswith("#Text="))
    sentence = _Sentence(f"{name}:{block[0][0]}", text)
    for number, line in block:
        if line.startswith("#"):
            continue
        with expecting("a WebAnno row like `1-1<TAB>0-4<TAB>Oslo<TAB>LOC`", f"{name}:{number}"):
            if (row := WEBANNO_ROW.match(line)) is None:
                raise ValueError("no token number and offsets")
            cells, start, end = [cell.strip(" ") for cell in line.split("\t")], int(row["start"]), int(row["end"])
            if not cells[2] and start < end:
                raise ValueError("no token")
            if not row["sub"]:
                sentence.tokens.append(cells[2] if len(_utf16(cells[2])) == 2 * (end - start) else _unescape(cells[2]))
                sentence.extents.append((start, end))
            token, first = sentence.tokens[-1], sentence.extents[-1][0]
            left, right = 0, len(token)
            if row["sub"]:  # A part of the token above, with offsets that count UTF-16 units.
                left, right = (len(_utf16(token)[: 2 * max(0, at - first)].decode("utf-16-le")) for at in (start, end))
            cell, position = "_" if column is None else cells[column], 0
            while cell != "_" and position < len(cell):
                if (value := _WEBANNO_VALUE.match(cell, position)) is None:
                    raise ValueError("not a list of values")
                label = "" if value["type"] == "*" else _unescape(value["type"]).strip()
                position = value.end()
                sentence.marks.append(
                    (value["id"] or f"{number}:{position}", label, len(sentence.tokens) - 1, left, right)
                )
    return sentence


def _webanno_record(sentences: Sequence[_Sentence], labelled: bool) -> Record:
    texts: list[str] = []
    words: list[tuple[int, int]] = []
    found: dict[str, RawSpan] = {}
    shift = 0
    for sentence in sentences:
        text, extents = sentence.text, sentence.extents
        if (offsets := locate_words(sentence.tokens, text)) is None:
            spaces = [left[1] < right[0] for left, right in zip(extents, [*extents[1:], (0, 0)], strict=True)]
            text, offsets = spell_words(sentence.tokens, spaces)
        for key, label, token, left, right in sentence.marks:
            start, end = (shift + offsets[token][0] + edge for edge in (left, right))
            known = found.setdefault(key, RawSpan(((start, end),), label))
            found[key] = replace(known, parts=((min(start, known.parts[0][0]), max(end, known.parts[0][1])),))
        words += [(shift + start, shift + end) for start, end in offsets if start < end]
        texts.append(text)
        shift += len(text) + 1
    spans = [span for span in found.values() if span.label and span.parts[0][0] < span.parts[0][1]]
    left_out = Counter(unlabelled_regions=len(found) - len(spans))
    where, text = sentences[0].where, " ".join(texts)
    return Record(where, text, words, spans=spans if labelled else None, offsets="characters", left_out=left_out)


def _utf16(text: str) -> bytes:
    return text.encode("utf-16-le")


def _unescape(text: str) -> str:
    return re.sub(r"\\([\\\[\]|_;*tnrfb]|->)", lambda match: _ESCAPES.get(match[1], match[1]), text)
