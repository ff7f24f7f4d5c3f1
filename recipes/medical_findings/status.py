"""Whether a text says that the patient has a finding: cue words and their scope, in the manner of NegEx and ConText.

The cues of both languages apply to every text, since notes mix them. Where it is open whether a cue reaches a finding,
the finding is `unclear`, and never `present`.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import regex

from hf_ner.data.yaml_files import read_yaml_mapping
from hf_ner.modeling.spans import Range, keep_compatible
from hf_ner.modeling.text import normalize

# Of several cues that reach a finding, the first of these decides: "no family history of cancer" is absent.
STATUSES = ("absent", "family", "hypothetical", "suspected", "unclear", "present")

_CHINESE, _ENGLISH = (read_yaml_mapping(Path(__file__).with_name(f"cues.{code}.yaml")) for code in ("zh", "en"))


def _pattern(chinese: Sequence[str], english: Sequence[str]) -> regex.Pattern[str]:
    """English matches whole words, with any white space between them."""
    words = [r"(?<![a-z](?=[a-z]))(?:" + each.replace(" ", r"(?:\s+)") + r")(?!(?<=[a-z])[a-z])" for each in english]
    expression = "|".join([*chinese, *words]).replace("$", r"(?=[^\S\n]*(?:[,.。;)\n]|\Z))")
    return regex.compile(expression, regex.IGNORECASE | regex.POSIX)


_CUES = {
    (place, status): _pattern(_CHINESE[place][status], _ENGLISH.get(place, {}).get(status, ()))
    for place in ("before", "after", "prefix", "inside")
    for status in _CHINESE[place]
}
_FALSE_CUE, _STOP, _AFFIRMATION, _QUALIFIER, _PATIENT, _CONJUNCTION, _CLOSING, _FILLER = (
    _pattern(_CHINESE[name], _ENGLISH[name])
    for name in ("false_cues", "stops", "affirmations", "qualifiers", "patient", "conjunctions", "closings", "fillers")
)
_NEGATION = _pattern(_CHINESE["negations"], _ENGLISH["negations"])
_SIMPLIFIED = str.maketrans(
    "無沒認並見發現聞觸捫訴覺併顯檢測證實達會產聽經慮懷擬傾許難應須為議進於鑑別萬預謹篩擔誘導親屬雙媽爺兒陰確診癒緩風險遺傳與對稱規則穩隨協調勻異從據觀報記錄斷時後",
    "无没认并见发现闻触扪诉觉并显检测证实达会产听经虑怀拟倾许难应须为议进于鉴别万预谨筛担诱导亲属双妈爷儿阴确诊愈缓风险遗传与对称规则稳随协调匀异从据观报记录断时后",
)
_SECTION_END = regex.compile(r"\n\s*\n|\n[^\n:,.。]{1,30}:")
_SENTENCE_END = regex.compile(r"[。!?]|(?<!\b([a-z]|vs|dr|mrs?|st|hx|approx|etc))\.(?=\s|\p{Han})", regex.IGNORECASE)
# The stops of "Denies: 1. gout 2. asthma" end no sentence.
_NUMBERED_LIST, _ITEM_NUMBER = regex.compile(r"[:\s]*1\."), regex.compile(r"\d\.")
# Like `;`, these part either clauses or the items of a list. An English comma is none, and nor is a wrapped line's end.
_PAUSE = regex.compile(
    r"(?<=\p{Han}\W{0,4}),|,(?=\s*\p{Han})|(?<=\p{Han}) (?= *\p{Han})"
    r"|(?<!(\b(of|for|or|and|any|with|to)|[,、或及和]) {0,4})\n(?! *[a-z])"
)
_ITEM_END = regex.compile(rf"[,;.。]|{_CONJUNCTION.pattern}", _CONJUNCTION.flags)
_CLAUSE_END = regex.compile(r"[,;.。!?\n]")
# In "Fever: no", the cue is an answer, and says nothing of what follows.
_ANSWER = regex.compile(r"(?<=:\s*\w+)(\s*\n|(?<=\p{Han})\s)|\s*[,;]")
# A finding that the model missed, or a few words about one, is no longer than this: in words or Chinese characters.
_SHORT = 4
_WORD = regex.compile(r"\p{Han}|[^\W\p{Han}]+|\(\+")
# Only so many cues of each kind count on either side of a finding, within so many characters.
_NEAREST, _REACH = 3, 2000
# Stand for each character of a finding and of a body part, so that no word inside a name ends a scope.
_FINDING, _BODY = "\x01", "\x02"


class Cue(NamedTuple):
    start: int
    end: int
    place: str
    status: str


class Note:
    """A text with its findings and body parts, which tells the status of each finding."""

    def __init__(self, text: str, findings: Iterable[Range], body_parts: Iterable[Range] = ()) -> None:
        self.text = text
        self._plain = "".join(map(_plain, text))
        self._without_bodies = _blanked(_PAUSE.sub(";", self._plain), body_parts, _BODY)
        findings = list(findings)
        self._outline = _blanked(self._without_bodies, findings, _FINDING)
        self._starts = {start for start, _ in findings}
        false_cues = _find_false_cues(self._plain, self._starts)
        self._without_false_cues = _blanked(self._outline, false_cues, " ")
        cues = _find_cues(self._plain, false_cues)
        self._cues = [[cue for cue in cues if (cue.place, cue.status) == kind] for kind in _CUES]

    def status(self, start: int, end: int) -> tuple[str, str | None]:
        """One of `STATUSES` for the finding at these offsets, and the cue that decided it."""
        verdicts = [(verdict, cue) for cue in self._near(start, end) if (verdict := self._verdict(cue, start, end))]
        if not verdicts:
            negation = self._negation_after(end)
            return ("unclear", self.text[slice(*negation)]) if negation else ("present", None)
        status, cue = min(verdicts, key=lambda pair: (STATUSES.index(pair[0]), abs(pair[1].start - start)))
        return status, self.text[cue.start : cue.end]

    def _negation_after(self, end: int) -> Range | None:
        """No list has every way to deny a finding, so a few negative words right after one are never passed over."""
        clause = _CLAUSE_END.split(self._without_false_cues[end : end + _REACH], maxsplit=1)[0]
        if not (negation := _NEGATION.search(clause)):
            return None
        gap, rest = clause[: negation.start()], clause[negation.end() :]
        if _FINDING in rest or _QUALIFIER.search(gap) or max(_length(gap), _length(rest)) > _SHORT:
            return None
        return end + negation.start(), end + negation.end()

    def _near(self, start: int, end: int) -> Iterator[Cue]:
        for cues in self._cues:
            first, last = bisect_left(cues, (start,)), bisect_left(cues, (end,))
            nearest = cues[max(first - _NEAREST, 0) : last + _NEAREST]
            yield from (cue for cue in nearest if start - _REACH <= cue.start <= end + _REACH)

    def _verdict(self, cue: Cue, start: int, end: int) -> str | None:
        """What the cue makes of the finding, or None if it does not reach it."""
        if cue.place == "prefix" and cue.start <= start <= cue.end:
            return cue.status
        if cue.start < end and start < cue.end:
            return self._inside(cue, start)
        if cue.end <= start and cue.place == "before":
            return self._forward(cue, start, end)
        if cue.end <= start and cue.place == "prefix":  # 不咳嗽、咳痰 may deny both.
            touches = cue.start in self._starts or cue.end in self._starts
            return "unclear" if touches and self._forward(cue, start, end) else None
        if cue.start >= end and cue.place == "after":
            verdict = self._backward(cue, end)
            if verdict and self._outline[cue.start] == _FINDING:  # The cue is a part of another finding.
                return None if ";" in self._outline[end : cue.start] else "unclear"
            return verdict
        return None

    def _inside(self, cue: Cue, start: int) -> str | None:
        """腹部无压痛 denies the whole finding, 咳嗽无痰 only a part of it, and 皮疹不褪色 perhaps nothing."""
        if cue.place == "prefix":
            return "unclear"
        return "unclear" if cue.place == "before" and _length(self._without_bodies[start : cue.start]) else cue.status

    def _forward(self, cue: Cue, start: int, end: int) -> str | None:
        gap = self._outline[cue.end : start].lstrip("; \t\n")
        between = self._plain[cue.end : start + 1]
        if _NUMBERED_LIST.match(between):
            between = _ITEM_NUMBER.sub(" ", between)
        is_heading, ends_sentence = gap.startswith(":"), _SENTENCE_END.search(between)
        if ends_sentence and not (is_heading and cue.status == "family"):
            return None
        if _SECTION_END.search(self._plain, cue.end, end + 1):
            return None
        if cue.status == "family":
            return None if _PATIENT.search(gap) else "unclear" if ends_sentence else cue.status
        if _STOP.search(gap) or _ANSWER.match(self._plain, cue.end):
            return None
        # In 否认有发热 and "does not have fever", the verb belongs to the cue.
        first_item = _ITEM_END.split(gap)[0].partition(_FINDING)[0]
        if _AFFIRMATION.search(gap, len(first_item)):
            return None
        if ";" in gap and not is_heading:
            subject = self._without_bodies[max(cue.start - _SHORT, 0) : cue.start].rpartition(";")[2]
            if _BODY in subject and self._without_bodies[start] == _BODY:  # 皮肤无黄染，咽部充血
                return None
            may_be_wrapped = gap.count(";") == 1 and "\n" in self._plain[cue.end : start]
            return self._in_list(cue, gap.partition(";")[2], end) or ("unclear" if may_be_wrapped else None)
        # After a long phrase, the cue is more likely about that than about the finding.
        is_near = max(map(_length, _ITEM_END.split(gap))) <= _SHORT + 1
        return cue.status if is_near and not _QUALIFIER.search(gap, len(first_item)) else "unclear"

    def _in_list(self, cue: Cue, gap: str, end: int) -> str | None:
        """Past a pause, a cue reaches only a bare list: 无发热，咳嗽 is open, and 无发热，咳嗽三天 reports a cough."""
        *earlier, lead = _ITEM_END.split(gap)
        rest = self._outline[end : end + _REACH]
        tail = _ITEM_END.split(rest, maxsplit=1)[0]
        if any(_length(item) > _SHORT for item in earlier) or _length(lead) > _SHORT // 2:
            return None
        if closing := _CLOSING.search(tail):
            return cue.status if _length(tail[: closing.start()]) <= _SHORT // 2 else None
        return None if _length(tail) else "unclear"

    def _backward(self, cue: Cue, end: int) -> str | None:
        gap, plain_gap = self._outline[end : cue.start], self._plain[end : cue.start]
        if _SENTENCE_END.search(plain_gap.lstrip("? ")) or _SECTION_END.search(plain_gap):
            return None
        if _FINDING not in gap and not _length(_CLOSING.sub("", gap)):  # "Pneumonia, now resolved"
            return cue.status
        if "?" in gap or ":" in gap.rstrip(": ") or _STOP.search(gap) or _AFFIRMATION.search(_FILLER.sub(" ", gap)):
            return None
        items = _ITEM_END.split(_CLOSING.sub("", gap))
        if ";" in gap or ("," in gap and not _CONJUNCTION.search(gap)):
            # A clause that is only a denial, as in 胸痛较前缓解，现已无, is about the last finding.
            is_bare = "\n" not in plain_gap and not any(map(_length, items if _FINDING in gap else items[-1:]))
            is_closed_list = _CLOSING.search(gap) and not _length(items[0])
            return "unclear" if cue.status == "absent" and (is_bare or is_closed_list) else None
        is_list = (len(items) == 1 or not _length(items[0])) and not _QUALIFIER.search(gap)
        return cue.status if is_list and max(map(_length, items)) <= _SHORT else "unclear"


def _plain(character: str) -> str:
    """One character for one, so that offsets hold."""
    plain = normalize(character).translate(_SIMPLIFIED).replace("\r", " ")
    return plain if len(plain) == 1 else character


def _find_false_cues(text: str, starts: set[int]) -> set[Range]:
    """Where a finding starts inside a false cue, as 力竭 might in 无力竭, the cue is true after all."""
    return {hit.span() for hit in _FALSE_CUE.finditer(text) if starts.isdisjoint(range(hit.start() + 1, hit.end()))}


def _find_cues(text: str, false: set[Range]) -> list[Cue]:
    """In order. One that looks back never hides one that looks ahead, as in "has not reported seizures"."""
    cues = [Cue(*match.span(), *kind) for kind, pattern in _CUES.items() for match in pattern.finditer(text)]

    def longest(rivals: list[Cue]) -> list[Cue]:
        spans = sorted({cue[:2] for cue in rivals} | false, key=lambda span: (span[0] - span[1], span[0]))
        kept = {spans[index] for index in keep_compatible(spans, "flat")} - false
        return [cue for cue in rivals if cue[:2] in kept]

    return sorted({*longest(cues), *longest([cue for cue in cues if cue.place != "after"])})


def _blanked(text: str, spans: Iterable[Range], mark: str) -> str:
    characters = list(text)
    for start, end in spans:
        characters[start:end] = mark * (end - start)
    return "".join(characters)


def _length(text: str) -> int:
    """The words that are no finding, body part or filler."""
    return len(_WORD.findall(_FILLER.sub(" ", text)))
