"""Entities shown in their text, in a notebook, a web page or a terminal."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from itertools import count, pairwise
from typing import NamedTuple
from zlib import crc32

from hf_ner.data.example import Entity, in_order
from hf_ner.evaluation.scores import EntityLike, as_entity
from hf_ner.evaluation.tables import printable
from hf_ner.modeling.errors import NerError

# The first eight are far apart, and are all that a single text uses.
HUES = (212, 140, 32, 275, 345, 178, 55, 310, 95, 8, 240, 195)
ANSI_COLOURS = (34, 32, 33, 35, 31, 36)
_RESET = "\x1b[0m"


class _Mark(NamedTuple):
    """An entity, or one fragment of it. The `caption` is its type, and a number that ties its fragments together."""

    start: int
    end: int
    caption: str
    entity: Entity


@dataclass(frozen=True, repr=False)
class Highlighted:
    """A text with its entities marked. A notebook shows it in colour, and `print` with brackets."""

    text: str
    entities: tuple[Entity, ...]

    def html(self) -> str:
        """A fragment that brings its own style."""
        hues = assign_colours((entity.label for entity in self.entities), HUES[:8])
        marked = mark_up(self.text, self.entities, hues)
        style = (files(__package__) / "templates" / "highlight.css").read_text(encoding="utf-8")
        return f'<style>{style}</style><div class="ner-text" dir="auto">{marked}</div>'

    def ansi(self) -> str:
        """The bracketed text, in colour for a terminal."""
        colours = assign_colours((entity.label for entity in self.entities), ANSI_COLOURS)
        return "".join(
            f"\x1b[{style};{colours[mark.entity.label]}m{piece}{_RESET}" if mark else piece
            for piece, mark, style in self._bracketed()
        )

    def __repr__(self) -> str:
        return "".join(piece for piece, _, _ in self._bracketed())

    _repr_html_ = html

    def _bracketed(self) -> Iterator[tuple[str, _Mark | None, int]]:
        """The pieces of `[[北京 LOC]大学 ORG]`, each with the mark that colours it and 1 for bold or 0."""
        active: dict[_Mark, None] = {}
        for opening, segment, closing in _segments(self.text, self.entities):
            active.update(dict.fromkeys(opening))
            yield from (("[", mark, 0) for mark in opening)
            yield segment, next(reversed(active), None), 1
            for mark in closing:
                del active[mark]
                yield f" {printable(mark.caption)}]", mark, 0


def highlight(text: str, entities: Iterable[EntityLike]) -> Highlighted:
    """Mark `entities` in `text`. They may nest, cross and have gaps, and be `Entity` objects or a pipeline's dicts.

    ```python
    highlight("We met in Oslo", ner("We met in Oslo"))
    # We met in [Oslo LOC]
    ```
    """
    unique = tuple(dict.fromkeys(map(as_entity, entities)))
    for entity in unique:
        if not 0 <= entity.start < entity.end <= len(text):
            raise NerError(
                f"The entity {entity.label!r} at {entity.start}-{entity.end} is no span of this text of "
                f"{len(text):,} characters. Pass the text that the entities were found in."
            )
    return Highlighted(text, unique)


def assign_colours(labels: Iterable[str], palette: Sequence[int]) -> dict[str, int]:
    """A colour for each label: the same from one text to the next, unless that would make two labels look alike."""
    colours = {}
    free: set[int] = set()
    for label in sorted(set(labels)):
        free = free or set(range(len(palette)))
        favourite = crc32(label.encode(errors="replace")) % len(palette)
        slot = min((slot for slot in free if slot >= favourite), default=min(free))
        free.remove(slot)
        colours[label] = palette[slot]
    return colours


def mark_up(text: str, entities: Iterable[Entity], hues: Mapping[str, int], focus: Collection[Entity] = ()) -> str:
    """`text` as escaped HTML with a `<mark>` for each entity. One that crosses another is drawn in pieces."""

    def open_tag(mark: _Mark) -> str:
        entity = mark.entity
        title = entity.label if entity.score is None else f"{entity.label} {entity.score:.3f}"
        title += f": {entity.text_in(text)}" if entity.fragments else ""
        emphasis = ' class="focus"' if entity in focus else ""
        return f'<mark{emphasis} style="--hue:{hues[entity.label]}" title="{escape(printable(title))}">'

    parts: list[str] = []
    stack: list[_Mark] = []
    for opening, segment, closing in _segments(text, entities):
        stack += opening
        parts += [*map(open_tag, opening), escape(segment)]
        ending, interrupted = set(closing), []
        while ending:
            mark = stack.pop()
            if mark in ending:
                ending.remove(mark)
                parts.append(f"<small>{escape(printable(mark.caption))}</small>")
            else:
                interrupted.append(mark)
            parts.append("</mark>")
        stack += reversed(interrupted)
        parts += map(open_tag, reversed(interrupted))
    return "".join(parts)


def _segments(text: str, entities: Iterable[Entity]) -> Iterator[tuple[list[_Mark], str, list[_Mark]]]:
    """The text cut at every boundary: what opens (outer first), the printable segment, what closes (inner first)."""
    opening, closing = defaultdict(list), defaultdict(list)
    marks, numbers = [], count(1)
    for entity in in_order(entities):
        caption = f"{entity.label} #{next(numbers)}" if entity.fragments else entity.label
        marks += [_Mark(start, end, caption, entity) for start, end in entity.parts]
    for mark in sorted(marks, key=lambda mark: (mark.start, -mark.end)):
        opening[mark.start].append(mark)
        closing[mark.end].append(mark)
    for start, end in pairwise(sorted({0, len(text), *opening, *closing})):
        yield opening[start], printable(text[start:end].replace("\r\n", "\n"), keep="\n\t"), closing[end][::-1]
