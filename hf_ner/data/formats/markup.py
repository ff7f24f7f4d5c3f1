"""Entities that are marked in the text itself: BosonNLP, YEDDA, Rasa's YAML, and ENAMEX in XML or SGML."""

import json
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any

import yaml

from hf_ner.modeling.errors import NerError

from ..files import TextFile
from ..options import ReadOptions
from ..yaml_files import TextLoader, yaml_errors
from .fields import Record, expecting
from .spans import RawSpan, type_name

# Each finds the marks that open and close an entity. The type is on one of the two.
BOSON = re.compile(r"(?P<open>\{\{(?P<type>\w[\w.-]{0,60}):)|\}\}")
YEDDA = re.compile(r"(?P<open>\[[@$])|#(?P<type>[^#*\[\]\n]{1,60})\*\]")
ENAMEX = re.compile(r"<(?:ENAMEX|TIMEX|NUMEX)\s", re.IGNORECASE)
_RASA = re.compile(
    r"\[(?P<text>[^\[\]]++)\](?:\((?P<type>[^:()]++)(?::[^()]*+)?\)|(?P<json>\{[^{}]*+\}|\[\s*+\{[^\[\]]*+\]))"
)


class MarkedText:
    """A text that is put together piece by piece, with the entities among its pieces."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.length = 0
        self.spans: list[RawSpan] = []

    def add(self, text: str, *labels: Any) -> None:
        self.pieces.append(text)
        self.length += len(text)
        for label in labels:
            self.mark(self.length - len(text), label)

    def mark(self, start: int, label: Any, short_by: int = 0) -> None:
        """An entity from `start` to the end of the text so far."""
        self.spans.append(RawSpan(((start, self.length - short_by),), type_name(label)))

    def record(self, where: str, **fields: str | None) -> Record:
        given = {key: value for key, value in fields.items() if value is not None}
        return Record(where, "".join(self.pieces), spans=self.spans, offsets="characters", fields=given)


def read_boson(file: TextFile, options: ReadOptions) -> Iterator[Record]:
    """A text a line, with entities as `{{location:北京}}`."""
    return (_unmarked(line, BOSON, f"{file.name}:{number}") for number, line in file.lines() if line.strip())


def read_yedda(file: TextFile, options: ReadOptions) -> Iterator[Record]:
    """A text a line, with entities as `[@Oslo#Location*]`. Like YEDDA's own export, it keeps suggestions (`[$`)."""
    return (_unmarked(line, YEDDA, f"{file.name}:{number}") for number, line in file.lines() if line.strip())


def _unmarked(line: str, marks: re.Pattern[str], where: str) -> Record:
    """Marks may nest. One with no partner is ordinary text, unless it has a type."""
    found = list(marks.finditer(line))
    opened: list[re.Match[str]] = []
    paired: set[re.Match[str]] = set()
    for mark in found:
        if mark["open"]:
            opened.append(mark)
        elif opened:
            paired |= {opened.pop(), mark}
    text, position = MarkedText(), 0
    starts: list[tuple[int, str | None]] = []
    for mark in found:
        if mark not in paired:
            if mark["type"]:
                raise NerError(f"{where}: the mark {mark[0]!r} has no partner on its line. Mend the entity.")
            continue
        text.add(line[position : mark.start()])
        position = mark.end()
        if mark["open"]:
            starts.append((text.length, mark["type"]))
        else:
            start, label = starts.pop()
            with expecting("an entity with a type", where):
                text.mark(start, label or mark["type"])
    text.add(line[position:])
    return text.record(where)


def read_rasa(file: TextFile, options: ReadOptions) -> Iterator[Record]:
    """The examples of each intent, with entities as `[Oslo](city)` or `[Oslo]{"entity": "city"}`."""
    with yaml_errors(file.name):
        root = yaml.compose(file.read(), TextLoader)
    with expecting("Rasa's training data, with a list under `nlu`", file.name):
        sections = [_children(section) for section in _children(root)["nlu"].value or ()]
    for section in sections:
        if "intent" not in section or "examples" not in section:  # Synonyms, patterns and lookup tables.
            continue
        with expecting("an intent's name and examples", f"{file.name}:{section['intent'].start_mark.line + 1}"):
            intent, examples = section["intent"].value.strip(), list(_rasa_examples(section["examples"], file.name))
        for where, example in examples:
            text, position = MarkedText(), 0
            for match in _RASA.finditer(example):
                text.add(example[position : match.start()])
                position = match.end()
                with expecting('an entity like [Oslo]{"entity": "city"}', where):
                    notes = json.loads(match["json"]) if match["json"] else {"entity": match["type"]}
                    text.add(
                        match["text"], *(note["entity"] for note in (notes if isinstance(notes, list) else [notes]))
                    )
            text.add(example[position:])
            yield text.record(where, intent=intent)


def _children(node: yaml.Node | None) -> dict[str, yaml.Node]:
    return {} if node is None else {key.value: value for key, value in node.value}


def _rasa_examples(node: yaml.Node, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, yaml.SequenceNode):  # Examples with metadata.
        for item in node.value:
            text = item if isinstance(item, yaml.ScalarNode) else _children(item)["text"]
            yield f"{name}:{text.start_mark.line + 1}", text.value.strip()
        return
    for number, line in enumerate(map(str.strip, node.value.split("\n")), node.start_mark.line + 2):
        if line.startswith("-"):
            yield f"{name}:{number}", line[1:].strip()
        elif line and not line.startswith("#"):
            raise NerError(f"{name}:{number}: an example must begin with `- `. Mend the line.")


def read_enamex(file: TextFile, options: ReadOptions) -> Iterator[Record]:
    """Entities as `<ENAMEX TYPE="LOC">`, `<TIMEX>` or `<NUMEX>`, as in MUC, OntoNotes and GROBID."""
    content = file.read().replace("\r\n", "\n").replace("\r", "\n")
    parser = _EnamexParser(file.name, by_line=not re.search(r"<(s|sentence|p)[\s>]", content, re.IGNORECASE))
    if "<!ENTITY" in content:
        raise NerError(f"{file.name} declares XML entities, which are not expanded. Write out their text.")
    try:
        parser.feed(content + "\n")
    except NerError:
        raise
    except (AssertionError, ValueError):  # The parser's way to refuse `<![` and overlong character numbers.
        raise NerError(f"{parser.where()}: the markup here is broken. Mend it.") from None
    if parser.rawdata:
        raise NerError(f"{parser.where()}: a tag or comment is not closed. Is the file cut short?")
    parser.end_example()
    return iter(parser.records)


class _EnamexParser(HTMLParser):
    """Much of this data is SGML, which an XML parser refuses. This one also fetches and expands nothing.

    An example is a sentence or paragraph element, or a line in a file that has none.
    """

    ENTITIES = ("enamex", "timex", "numex")
    UNITS = ("s", "sentence", "p")
    DOCUMENTS = ("doc", "document")
    SECTIONS = ("text", "txt", "body", "headline", "hl")
    METADATA = ("docno", "docid", "doctype", "storyid")

    def __init__(self, name: str, by_line: bool) -> None:
        super().__init__()
        self.name, self.by_line = name, by_line
        self.records: list[Record] = []
        self.text, self.start = MarkedText(), name
        self.opened: list[tuple[int, dict[str, str | None], str]] = []
        self.in_unit = self.in_metadata = False
        self.documents = 0
        self.document_id: str | None = None

    def set_cdata_mode(self, *args: Any, **kwargs: Any) -> None:
        """Unlike in HTML, `<style>` and `<title>` may hold entities."""

    def where(self, lines_on: int = 0) -> str:
        return f"{self.name}:{self.getpos()[0] + lines_on}"

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag in self.ENTITIES:
            self.opened.append((self.text.length, attributes, self.where()))
        elif tag in (*self.UNITS, *self.DOCUMENTS, *self.SECTIONS, *self.METADATA):
            self.end_example()
            self.in_unit, self.in_metadata = tag in self.UNITS, tag in self.METADATA
        if tag in self.DOCUMENTS:
            self.documents += 1
            self.document_id = attributes.get("name") or attributes.get("docno") or str(self.documents)

    def handle_endtag(self, tag: str) -> None:
        if tag in self.ENTITIES:
            if not self.opened:
                raise NerError(f"{self.where()}: </{tag.upper()}> closes no entity. Mend the markup.")
            start, attributes, where = self.opened.pop()
            with expecting(f'an entity like <{tag.upper()} TYPE="LOC">', where):
                # OntoNotes says how much of the first and the last token is outside the entity.
                before, after = (int(attributes.get(key) or 0) for key in ("s_off", "e_off"))
                self.text.mark(start + before, attributes["type"], after)
        elif tag in (*self.UNITS, *self.DOCUMENTS, *self.SECTIONS, *self.METADATA):
            self.end_example()
            self.in_unit = self.in_metadata = False

    def handle_data(self, data: str) -> None:
        lines = [data] if self.in_unit or self.opened else data.split("\n")
        for index, line in enumerate(lines):
            if index:
                self.end_example()
            if not self.text.length:
                self.start, line = self.where(index), line.lstrip()
            self.text.add(line)

    def unknown_decl(self, data: str) -> None:
        if data.startswith("CDATA["):
            self.handle_data(data.removeprefix("CDATA["))

    def end_example(self) -> None:
        if self.opened:
            raise NerError(f"{self.opened[-1][2]}: the entity is not closed within its sentence. Mend the markup.")
        record = self.text.record(self.start, document_id=self.document_id)
        last = max((span.parts[0][1] for span in self.text.spans), default=0)
        record.text = record.text[: max(last, len(record.text.rstrip()))]
        if record.spans or (record.text and (self.in_unit or (self.by_line and not self.in_metadata))):
            self.records.append(record)
        self.text = MarkedText()
