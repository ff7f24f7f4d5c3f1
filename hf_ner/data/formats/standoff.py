"""Texts with a list of offsets after them: PubTator, BioC, CHIP's lines, and spaCy's DocBin."""

import json
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

from hf_ner.extras import require
from hf_ner.modeling.errors import NerError

from ..example import ranges_where
from ..files import TextFile
from ..options import ReadOptions
from ..partial import PARTIAL_KEYS, read_partial_fields
from .fields import Record, expecting
from .offsets import OffsetMap
from .spans import RawSpan, type_name

if TYPE_CHECKING:
    from bioc import BioCAnnotation, BioCDocument
    from spacy.tokens import Doc, Span

PUBTATOR_TEXT = re.compile(r"(?P<id>[^|\s]+)\|(?P<section>[a-z])\|(?P<text>.*)", re.DOTALL)
_PUBTATOR_MENTION = re.compile(r"(\d{1,12})\t(\d{1,12})\t([^\t]*)\t([^\t]*\w[^\t]*+)(?:\t.*)?")
CHIP_ENTITY = re.compile(r"\s*(\d{1,12})\s+(\d{1,12})\s+(\S+)\s*")
_XML_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*>")


def read_pubtator(file: TextFile, options: ReadOptions) -> Iterator[Record]:
    """`ID|t|title` and `ID|a|abstract`, then a row for each mention or relation.

    The `bioc` package reads this too, but takes a mention with no concept id for a relation.
    """
    lines = ((f"{file.name}:{number}", line) for number, line in file.lines() if line.strip())
    document: list[tuple[str, str]] = []
    for where, line in lines:
        if document and (match := PUBTATOR_TEXT.fullmatch(line)) and match["section"] == "t":
            yield _pubtator_record(document)
            document = []
        document.append((where, line))
    if document:
        yield _pubtator_record(document)


def _pubtator_record(lines: Sequence[tuple[str, str]]) -> Record:
    name = lines[0][1].partition("|")[0]
    sections, spans, left_out = [], [], Counter[str]()
    for where, line in lines:
        owner, _, rest = line.partition("\t")
        if (match := PUBTATOR_TEXT.fullmatch(line)) and match["id"] == name:
            sections.append(match["text"])
        elif not sections or owner.strip() != name:
            raise NerError(f"{where}: {line[:60]!r} does not belong to the PubTator document above it. Mend the line.")
        elif mention := _PUBTATOR_MENTION.fullmatch(rest):
            spans.append(RawSpan(((int(mention[1]), int(mention[2])),), mention[4].strip(), mention[3]))
        elif rest[:1].isalpha():
            left_out["not_entities"] += 1
        else:
            raise NerError(f"{where}: a mention needs an id, a start, an end, a text and a type, with tabs between.")
    # Some corpora count the spaces at the end of a title, and some do not.
    readings = [OffsetMap(" ".join(filter(None, texts))) for texts in (sections, map(str.rstrip, sections))]
    best = max(readings, key=lambda offsets: sum(offsets.fits(span, "characters") for span in spans))
    return Record(lines[0][0], best.text, spans=spans, fields={"id": name}, left_out=left_out)


def read_chip(file: TextFile, options: ReadOptions) -> Iterator[Record]:
    """`text|||3    9    bod|||`, with inclusive ends, as in the CHIP 2020 task."""
    for number, line in file.lines():
        if not line.strip():
            continue
        where, (text, *cells) = f"{file.name}:{number}", line.split("|||")
        spans = []
        for cell in filter(str.strip, cells):
            if (match := CHIP_ENTITY.fullmatch(cell)) is None:
                raise NerError(f"{where}: {cell[:60]!r} is not a start, an end and a type. Mend the entity.")
            spans.append(RawSpan(((int(match[1]), int(match[2])),), match[3]))
        yield Record(where, text, spans=spans if cells else None, offsets=options.offsets or "characters-inclusive")


def read_bioc(file: TextFile, options: ReadOptions) -> Iterator[Record]:
    import bioc

    # The parser gets the very text that was checked, so that no declared encoding can hide an entity from the check.
    content = _XML_DECLARATION.sub("", file.read()).lstrip()
    if "<!ENTITY" in content:
        raise NerError(f"{file.name} declares XML entities, which are not expanded. Write out their text.")
    try:
        with expecting("BioC XML, with a number in each offset and length and an id on each annotation", file.name):
            collection = bioc.loads(f'<?xml version="1.0" encoding="UTF-8"?>{content}')
    except SyntaxError as error:
        raise NerError(f"{file.name}: not valid XML ({error.msg}). Mend it.") from None
    return (bioc_record(document, file.name, options) for document in collection.documents)


def bioc_record(document: "BioCDocument", name: str, options: ReadOptions) -> Record:
    """The passages of a document as one text. An annotation's type is its infon `type`, or else --tag_column's."""
    where, key = f"{name}, document {document.id}", str(options.tag_column or "type")
    left_out: Counter[str] = Counter()
    pieces: list[tuple[int, int, OffsetMap]] = []  # The offset in the file, the offset in our text, and the text.
    spans: list[RawSpan] = []

    def visit(holder: Any) -> None:
        first = len(pieces)
        if holder is not document and holder.text:
            start = pieces[-1][1] + len(pieces[-1][2].text) + 1 if pieces else 0
            pieces.append((int(holder.offset), start, OffsetMap(holder.text)))
        else:
            for inner in document.passages if holder is document else getattr(holder, "sentences", ()):
                visit(inner)
        own = pieces[first:]
        left_out["not_entities"] += len(holder.relations)
        for annotation in holder.annotations:
            if not any(location.length for location in annotation.locations):  # Such as the terms of an index.
                left_out["not_entities"] += 1
            elif not annotation.infons.get(key):
                left_out["unlabelled_regions"] += 1
            else:
                spans.append(_bioc_span(annotation, type_name(annotation.infons[key]), own))

    with expecting("BioC passages with a text, an offset, and annotations inside them", where):
        visit(document)
        text = " ".join(offsets.text for _, _, offsets in pieces)
    labels = spans if spans or not left_out["unlabelled_regions"] else None
    fields = {"id": str(document.id)} if document.id else {}
    return Record(where, text, spans=labels, offsets="characters", fields=fields, left_out=left_out)


def _bioc_span(annotation: "BioCAnnotation", label: str, pieces: Sequence[tuple[int, int, OffsetMap]]) -> RawSpan:
    """BioC says that offsets count bytes, and many files count characters. The annotation's text tells which."""
    places = sorted((int(place.offset), int(place.offset) + int(place.length)) for place in annotation.locations)
    offset, start, offsets = pieces[max(0, bisect_right(pieces, places[0][0], key=lambda piece: piece[0]) - 1)]
    surface = str(annotation.text) if annotation.text else None
    # Where a passage's offset counts `&apos;` as six characters, its annotations still count in the joined text.
    spans = [
        RawSpan(tuple((left - at, right - at) for left, right in places), label, surface) for at in (offset, start)
    ]
    readings = product(spans, ("characters", "bytes", "utf16"))
    span, unit = next((reading for reading in readings if offsets.fits(*reading)), (spans[0], "characters"))
    parts = offsets.place(span, unit) or span.parts
    return replace(span, parts=tuple((left + start, right + start) for left, right in parts))


def read_docbin(file: TextFile, options: ReadOptions) -> Iterator[Record]:
    require("spacy.tokens", "spacy")
    from spacy.tokens import DocBin
    from spacy.vocab import Vocab

    with file.open_bytes() as stream:
        content = stream.read()
    try:
        docs = list(DocBin().from_bytes(content).get_docs(Vocab()))
    except Exception as error:  # zlib, msgpack, NumPy and spaCy each have errors of their own.
        raise NerError(f"{file.name} is not a readable DocBin ({error!s:.100}). Fetch or write it again.") from None
    group = _span_group(docs, options, file.name)
    labelled = group is not None or any(doc.has_annotation("ENT_IOB") for doc in docs if len(doc))
    for number, doc in enumerate(docs, 1):
        record = _doc_record(doc, group, f"{file.name}, document {number}")
        yield record if labelled else replace(record, spans=None, unknown=())


def _span_group(docs: Sequence["Doc"], options: ReadOptions, name: str) -> str | None:
    """The span group to read in place of `doc.ents`. That is the one which holds them all, and perhaps nested ones."""

    def places(spans: Iterable["Span"]) -> set[tuple[int, int, str]]:
        return {(span.start, span.end, span.label_) for span in spans}

    groups = list(dict.fromkeys(key for doc in docs for key, group in doc.spans.items() if group))
    if options.tag_column is None:
        choices = [key for key in groups if all(places(doc.ents) <= places(doc.spans.get(key, ())) for doc in docs)]
        if len(choices) < 2 or "sc" in choices:
            return "sc" if "sc" in choices else next(iter(choices), None)
    elif (chosen := str(options.tag_column)) in (*groups, "ents"):
        return chosen if chosen in groups else None
    raise NerError(f"{name}: choose the entities with --tag_column, from {', '.join(['ents', *groups])}.")


def _doc_record(doc: "Doc", group: str | None, where: str) -> Record:
    found = doc.ents if group is None else doc.spans.get(group, ())
    spans = [RawSpan(((span.start_char, span.end_char),), span.label_) for span in found if span.label_.strip()]
    tokens = [token for token in doc if token.text.strip()]
    words = [(token.idx, token.idx + len(token)) for token in tokens]
    left_out = Counter(unlabelled_regions=len(found) - len(spans))
    record = Record(where, doc.text, words, spans=spans, offsets="characters", left_out=left_out)
    with expecting("user data that JSON can hold", where):  # spaCy's own extensions have tuples as their keys.
        fields = json.loads(
            json.dumps({key: item for key, item in doc.user_data.items() if isinstance(key, str)}, default=str)
        )
    record.complete_for, unknown = read_partial_fields(fields, where)
    record.fields = {key: item for key, item in fields.items() if key not in PARTIAL_KEYS}
    # spaCy tells a token outside any entity from one that nobody has looked at.
    record.unknown = unknown or ranges_where([group is None and token.ent_iob == 0 for token in tokens], words)
    return record
