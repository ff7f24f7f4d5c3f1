"""What a file's offsets count. The entity's own text settles it, and failing that, where words begin and end."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import regex

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.words import STANDS_ALONE

from ..example import Entity, Offsets
from ..report import Report
from .spans import RawSpan

Parts = tuple[tuple[int, int], ...]
# The earlier one wins a tie.
CONVENTIONS = {
    "characters": "character offsets",
    "tokens": "token offsets",
    "characters-inclusive": "character offsets with inclusive ends",
    "tokens-inclusive": "token offsets with inclusive ends",
    "utf16": "UTF-16 offsets",
    "lf": "character offsets that count CRLF as one",
    "crlf": "character offsets that count a line end as two",
    "bom": "character offsets that count the byte order mark",
    "bytes": "UTF-8 byte offsets",
}
_SHIFTED = ("utf16", "lf", "crlf")
_SCALED = (*_SHIFTED, "bytes")
_ASTRAL = regex.compile(r"[\U00010000-\U0010ffff]")
_ENOUGH_TO_DOUBT = 10


@dataclass
class OffsetMap:
    """Measures spans against one text, under any of the conventions."""

    text: str
    words: Offsets = ()
    only_tokens: bool = False
    _scales: dict[str, list[int] | None] = field(default_factory=dict)

    def place(self, span: RawSpan, convention: str) -> Parts | None:
        """The character offsets of the parts of `span`, or None if they are empty or outside the text."""
        unit, _, inclusive = convention.partition("-")
        parts = []
        for start, end in span.parts:
            end += bool(inclusive)
            if unit == "tokens":
                if not 0 <= start < end <= len(self.words):
                    return None
                start, end = self.words[start][0], self.words[end - 1][1]
            elif unit == "bom":
                start, end = start - 1, end - 1
            elif unit in _SCALED and (scale := self._scale(unit)):
                start, end = bisect_left(scale, start) if start >= 0 else -1, bisect_left(scale, end)
            if not 0 <= start < end <= len(self.text):
                return None
            parts.append((start, end))
        return tuple(parts)

    def fits(self, span: RawSpan, convention: str) -> bool:
        parts = self.place(span, convention)
        if parts is None:
            return False
        found = [self.text[start:end] for start, end in parts]
        if span.surface is not None:
            # Line ends inside an entity, and the spaces between tokens, are written in many ways.
            if "".join("".join(found).split()) != "".join(span.surface.split()):
                return False
            return found[0][0].isspace() == span.surface[:1].isspace() or convention == "characters"
        if convention.startswith("tokens"):
            return True
        if self.only_tokens:
            return False
        return all(piece == piece.strip() for piece in found) and all(map(self._is_boundary, sum(parts, ())))

    def counts_characters(self, convention: str) -> bool:
        return convention in _SCALED and self._scale(convention) is None

    def _is_boundary(self, offset: int) -> bool:
        pair = self.text[offset - 1 : offset + 1] if offset else ""
        return len(pair) < 2 or not pair.isalnum() or bool(STANDS_ALONE.search(pair))

    def _scale(self, unit: str) -> list[int] | None:
        """The offset in `unit` of each character, or None where that is its ordinary offset."""
        if unit not in self._scales:
            widths = self._widths(unit)
            self._scales[unit] = None if widths is None else list(accumulate(widths, initial=0))
        return self._scales[unit]

    def _widths(self, unit: str) -> Sequence[int] | None:
        text = self.text
        if unit == "utf16" and _ASTRAL.search(text):
            return [1 + (character > "\uffff") for character in text]
        if unit == "bytes" and not text.isascii():
            return [len(character.encode(errors="surrogatepass")) for character in text]
        if unit == "lf" and "\r\n" in text:
            return [int(not text.startswith("\r\n", index)) for index in range(len(text))]
        if unit == "crlf" and "\n" in text and "\r" not in text:
            return [1 + (character == "\n") for character in text]
        return None


class OffsetSurvey:
    """Counts how many spans of a file fit each convention."""

    def __init__(self, conventions: Sequence[str]) -> None:
        self.conventions = conventions
        self.fitting: Counter[str] = Counter()
        # Spans that fit as characters, and not under the convention.
        self.spoiled: Counter[str] = Counter()
        self.spans = self.with_surface = self.empty = 0
        self.usual = "characters"

    def add(self, offsets: OffsetMap, spans: Sequence[RawSpan], inclusive: bool = False) -> None:
        """`inclusive` is for a format whose token offsets are known to be."""
        if offsets.only_tokens:
            self.usual = "tokens-inclusive" if inclusive else "tokens"
        if not spans:
            return
        self.spans += len(spans)
        self.with_surface += sum(span.surface is not None for span in spans)
        self.empty += sum(span.parts[0][0] == span.parts[0][1] for span in spans)
        counts: dict[str, int] = {}
        for convention in self.conventions:
            # In most texts, most conventions are plain character offsets under another name.
            plain = "characters" if offsets.counts_characters(convention) else convention
            if plain not in counts:
                counts[plain] = sum(offsets.fits(span, plain) for span in spans)
            self.fitting[convention] += counts[plain]
            self.spoiled[convention] += max(0, counts.get("characters", 0) - counts[plain])

    def winner(self, name: str, report: Report) -> str:
        usual = self.usual
        best = max([usual, *self.conventions], key=self.fitting.__getitem__)
        if best == usual or self.with_surface:
            return best
        unsure = self.fitting[best] < 0.9 * self.spans or (best == "bytes" and self.spans < _ENOUGH_TO_DOUBT)
        if unsure or best in _SHIFTED:
            # Only the texts with an emoji or a line end have a say, however sloppy the entities of the others.
            best = max([usual, *_SHIFTED], key=self.fitting.__getitem__)
            return best if self.fitting[best] - self.fitting[usual] >= 5 * self.spoiled[best] else usual
        # An entity of one character or token starts where it ends only if ends are inclusive.
        if not best.endswith("inclusive") or self.empty > 1:
            return best
        if 2 * self.fitting[usual] < self.spans:
            doubt = "stop one character before the end of a word, as if their ends were inclusive"
            cure = f"--offsets {best} or --offsets {usual}"
            if self.spans >= _ENOUGH_TO_DOUBT:
                raise NerError(f"{name}: most entities {doubt}. Say which is meant with {cure}.")
            report.count("short_entities", f"entities that {doubt} ({cure})", name, self.spans - self.fitting[usual])
        return usual


def place_entity(span: RawSpan, offsets: OffsetMap, convention: str, where: str, report: Report) -> Entity:
    if span.surface is not None and not offsets.fits(span, convention):
        rescue = next((other for other in CONVENTIONS if other != "bom" and offsets.fits(span, other)), None)
        if rescue is not None:
            report.count("mixed_offsets", "entities that count offsets another way, placed by their text", where)
            convention = rescue
        elif parts := offsets.place(span, convention):
            found = " ".join(offsets.text[start:end] for start, end in parts)
            detail = f"{where}, {span.surface!r:.60} against {found!r:.60}"
            report.count("text_mismatch", "entities whose text does not match their offsets, which are kept", detail)
    parts = offsets.place(span, convention)
    if parts is None:
        size = f"{len(offsets.words)} tokens" if convention.startswith("tokens") else f"{len(offsets.text)} characters"
        raise NerError(
            f"{where}: the {span.label} entity at {span.parts[0][0]} to {span.parts[-1][1]} is empty or outside its "
            f"text of {size}, read as {CONVENTIONS[convention]}. Mend it, or say what is counted with --offsets."
        )
    end = max(end for _, end in parts)
    return Entity(parts[0][0], end, span.label, span.score, fragments=parts if len(parts) > 1 else ())
