"""What a file's offsets count. The entity's own text settles it, and failing that, where words begin and end."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import regex

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.text import STANDS_ALONE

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
    "utf16+lf": "UTF-16 offsets that count CRLF as one",
    "bom": "character offsets that count the byte order mark",
    "bytes": "UTF-8 byte offsets",
}
# These differ from character offsets only after an emoji or a line end.
_SHIFTED = ("utf16", "lf", "crlf", "utf16+lf")
_SCALED = (*_SHIFTED, "bytes")
_ASTRAL = regex.compile(r"[\U00010000-\U0010ffff]")
# An end is clear before a space or punctuation, and where a Japanese name meets its particle.
_CLEAR_END = regex.compile(r"[^\p{L}\p{N}\p{M}]|$|(?<=[\p{sc=Han}\p{sc=Katakana}ー])\p{sc=Hiragana}")
# A Korean name is often followed by a particle of one syllable, and only then by a space.
_HANGUL = regex.compile(r"\p{sc=Hangul}")
_CLOSING = regex.compile(r"[\p{Pe}\p{Pf}]")
_OPENING = regex.compile(r"[\p{Ps}\p{Pi}]")
_FEW = 5
_HIDDEN_ENDS = "entities with no text of their own, and nothing to show that their ends are not inclusive"


@dataclass
class OffsetMap:
    """Turns a file's offsets into character offsets of one text, under any of the conventions."""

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

    def fits(self, span: RawSpan, convention: str, padded: bool = False) -> bool:
        """With `padded`, the offsets may take in white space that the entity's own text leaves out."""
        parts = self.place(span, convention)
        if parts is None:
            return False
        found = [self.text[start:end] for start, end in parts]
        if span.surface is not None:
            # Line ends inside an entity, and the spaces between tokens, are written in many ways.
            if "".join("".join(found).split()) != "".join(span.surface.split()):
                return False
            starts_alike = found[0][0].isspace() == span.surface[:1].isspace()
            if padded:
                return starts_alike or convention == "characters"
            return starts_alike and (span.surface[-1:].isspace() or not found[-1][-1].isspace())
        if convention.startswith("tokens"):
            return True
        if self.only_tokens or not all(map(self._is_boundary, sum(parts, ()))):
            return False
        # A space that was selected along with a name is no evidence against character offsets.
        return all(piece.strip() if convention == "characters" else piece == piece.strip() for piece in found)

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
        if unit == "utf16+lf":
            units, kept = self._widths("utf16"), self._widths("lf")
            return (
                [width * counts for width, counts in zip(units, kept, strict=True)] if units and kept else units or kept
            )
        if unit == "utf16" and not text.isascii() and _ASTRAL.search(text):
            return [1 + (character > "\uffff") for character in text]
        if unit == "bytes" and not text.isascii():
            return [1 if c < "\x80" else 2 if c < "\u0800" else 3 if c <= "\uffff" else 4 for c in text]
        if unit == "lf" and "\r\n" in text:
            return [int(not text.startswith("\r\n", index)) for index in range(len(text))]
        if unit == "crlf" and "\n" in text and "\r" not in text:
            return [1 + (character == "\n") for character in text]
        return None


class OffsetSurvey:
    """Gathers the evidence of a file's records on what its offsets count."""

    def __init__(self, conventions: Sequence[str]) -> None:
        self.conventions = conventions
        self.default = "characters"
        self.records = self.without_spans = self.spans = self.with_surface = 0
        # Records with a span that starts where it ends, as the shortest do if ends are inclusive.
        self.with_empty_span = 0
        # By convention: the spans that fit it, the records that fit it better than the default, and the spans lost.
        self.fitting: Counter[str] = Counter()
        self.supporting: Counter[str] = Counter()
        self.spoiled: Counter[str] = Counter()
        self.ends: Counter[str] = Counter()

    def add(self, offsets: OffsetMap, spans: Sequence[RawSpan], inclusive: bool | None = None) -> None:
        """`inclusive` is given where the tool that wrote the record is known to have such ends, or not to."""
        if offsets.only_tokens:
            self.default = "tokens-inclusive" if inclusive else "tokens"
        self.without_spans += not spans
        if not spans or not self.conventions:
            return
        self.records += 1
        self.spans += len(spans)
        self.with_surface += sum(span.surface is not None for span in spans)
        self.with_empty_span += any(span.parts[0][0] == span.parts[0][1] for span in spans)
        counts = {self.default: sum(offsets.fits(span, self.default) for span in spans)}
        for convention in self.conventions:
            # In most texts, most conventions are plain character offsets under another name.
            plain = "characters" if offsets.counts_characters(convention) else convention
            if plain not in counts and plain.startswith("tokens") and not offsets.words:
                counts[plain] = 0
            elif plain not in counts:
                counts[plain] = sum(offsets.fits(span, plain) for span in spans)
            self.fitting[convention] += counts[plain]
            if gain := counts[plain] - counts[self.default]:
                self.supporting[convention] += gain > 0
                self.spoiled[convention] += max(0, -gain)
        if inclusive is None and not (self.with_surface or self.ends["last"] or offsets.text.isascii()):
            self.ends.update(self._end_of(span, offsets) for span in spans)

    def winner(self, name: str, report: Report) -> str:
        """The convention that the evidence shows. Where it shows too little, the user is asked."""
        default = self.default
        best = max([default, *self.conventions], key=self.fitting.__getitem__)
        if self.with_surface:
            return best
        if best in _SHIFTED or self.fitting[best] < 0.9 * self.spans or (best == "bytes" and self.spans < 10):
            # Only the texts with an emoji or a line end have a say, however sloppy the entities of the others.
            best = max([default, *_SHIFTED], key=self.fitting.__getitem__)
            best = best if self.fitting[best] - self.fitting[default] >= 5 * self.spoiled[best] else default
        gain = self.fitting[best] - self.fitting[default]
        if best.endswith("inclusive") and not self.with_empty_span:
            if 2 * self.fitting[default] < self.spans:
                doubt = "entities that stop one character before the end of a word, as if their ends were inclusive"
                self._doubt_ends(name, doubt, report)
            best = default
        if best == default:
            report.ends = dict(self.ends + Counter(report.ends))
            if _are_hidden(self.ends, self.spans):
                self._doubt_ends(name, _HIDDEN_ENDS, report)
        elif (self.with_empty_span if best.endswith("inclusive") else self.supporting[best]) < 2:
            raise _question(
                name, f"one record fits {CONVENTIONS[best]} better, which is too little to go by", best, default
            )
        else:
            description = f"entities that fit only as {CONVENTIONS[best]}, so all are read that way (see --offsets)"
            report.count("guessed_offsets", description, name, gain)
        return best

    def _end_of(self, span: RawSpan, offsets: OffsetMap) -> str:
        """What the end of a span says, in a script that shows only some of its word boundaries."""
        if (parts := offsets.place(span, self.default)) is None:
            return "empty"
        if (longer := offsets.place(span, f"{self.default}-inclusive")) is None:
            return "last"
        text, start, end = offsets.text, parts[0][0], parts[-1][1]
        if _CLOSING.match(text, end) and _OPENING.search(text, start, end) and not _CLOSING.search(text, start, end):
            return "short"
        if _CLEAR_END.match(text, end):
            return "clear"
        if not STANDS_ALONE.search(text, end - 1, end + 1):
            return "mid-word"
        return "short" if _CLEAR_END.match(text, longer[-1][1]) and not _HANGUL.match(text, end) else "hidden"

    def _doubt_ends(self, name: str, doubt: str, report: Report) -> None:
        """One short record is most likely an example that was typed by hand, in the form that we document."""
        other = f"{self.default}-inclusive"
        if self.records > 1 or self.spans + self.without_spans >= _FEW:
            raise _question(name, doubt, other, self.default)
        report.count("short_entities", f"{doubt} (--offsets {other} reads them so)", name, self.spans)


def check_pooled_ends(name: str, report: Report) -> None:
    """For several files, each of which was too small to be asked about."""
    ends = Counter(report.ends)
    if "short_entities" in report.problems and ends.total() > 1 and _are_hidden(ends, ends.total()):
        raise _question(name, _HIDDEN_ENDS, "characters-inclusive", "characters")


def _are_hidden(ends: Counter[str], spans: int) -> bool:
    """Exclusive ends show themselves at punctuation, at a space or at the end of a text."""
    if ends["last"] or 3 * (ends["hidden"] + ends["short"]) <= spans:
        return False
    return ends["clear"] <= max(ends["short"] + ends["mid-word"], spans / 10)


def _question(name: str, doubt: str, one: str, other: str) -> NerError:
    return NerError(f"{name}: {doubt}. Say which is meant with --offsets {one} or --offsets {other}.")


def place_entity(
    span: RawSpan, offsets: OffsetMap, convention: str, where: str, report: Report, fixed: bool = False
) -> Entity:
    """`fixed` says that the format itself defines `convention`, so that --offsets is no cure."""
    if span.surface is not None and not offsets.fits(span, convention, padded=True):
        others = [other for other in CONVENTIONS if other != "bom"]
        rescue = next(
            (other for padded in (False, True) for other in others if offsets.fits(span, other, padded)), None
        )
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
        cure = "Mend it." if fixed else "Mend it, or say what is counted with --offsets."
        raise NerError(
            f"{where}: the {span.label} entity at {span.parts[0][0]} to {span.parts[-1][1]} is empty or outside its "
            f"text of {size}, read as {CONVENTIONS[convention]}. {cure}"
        )
    end = max(end for _, end in parts)
    return Entity(parts[0][0], end, span.label, span.score, fragments=parts if len(parts) > 1 else ())
