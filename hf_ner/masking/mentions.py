"""The other mentions of the names that were found in a document.

Names and texts are compared by their letters and digits alone, so that case, accents, spacing and punctuation do not
count. One pass of an automaton finds them all, and `_is_mention` then tells a name from the words that look like it.
"""

import html
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import unquote

import ahocorasick
import regex

from hf_ner.masking.ordinary_words import CHINESE_TITLES, COMMON_WORDS, FUNCTION_WORDS, TITLES
from hf_ner.modeling.spans import Range
from hf_ner.modeling.text import overlapping, split_words

# From so many letters or digits on, a match is no accident: inside an address or a handle, and anywhere.
_TELLING, _UNMISTAKABLE = 5, 7
_LONGEST_NAME = 6  # words; the parts of a longer entity do not stand for it
_NOT_SPELLING = regex.compile(r"[^\p{L}\p{N}\p{M}]|[\u0300-\u036f\p{Default_Ignorable_Code_Point}]")
_NUMBER_SEPARATOR = regex.compile(r"(?<=\d)[./:](?=\d)")
_LETTERS = regex.compile(r"\p{L}[\p{L}\p{M}\p{Cf}]*")
_UNSPACED_NAME = regex.compile(r"[\p{Han}\p{Hangul}]{2,4}")
_CLAUSE_END = regex.compile("[，。、；：！？]")
_AROUND_A_SURNAME = ("老{}", "小{}", "{}某", "{}总", "{}氏", "{}さん", *("{}" + title for title in CHINESE_TITLES))
_IDENTIFIER = regex.compile(r"(?<!\S)(?=\S*?(?:[@_\\]|://|www\.|#\w))\S+")
_ESCAPE = regex.compile(r"%[0-7][\dA-F]|%[C-F][\dA-F](?:%[89AB][\dA-F])+|\\u[\dA-F]{4}|\\[nrt]|&#?\w{2,8};", regex.I)


class Mention(NamedTuple):
    """A place to mask. `name` is what all the mentions of one thing share, and a `guess` is a near miss."""

    start: int
    end: int
    label: str
    score: float
    name: str
    guess: bool = False


class _Spelling(NamedTuple):
    """A way to mention `found`: in full, or by a part."""

    found: Mention
    text: str
    words: int
    needs_capital: bool = False


def fold(text: str) -> str:
    """The letters and digits of `text`, in lower case and without accents."""
    return text.lower() if text.isascii() and text.isalnum() else _fold(text)


@lru_cache(maxsize=65_536)
def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", _NOT_SPELLING.sub("", unicodedata.normalize("NFKD", text).casefold()))


class Names:
    """The names of one document.

    Args:
        found: The entities of all its texts, each with its own text as its `name`.
        people: The types whose names are those of people.
    """

    def __init__(self, found: Iterable[Mention], people: Collection[str]) -> None:
        self._people = people
        ranked = sorted(found, key=lambda mention: (mention.guess, -mention.score))
        self._names: dict[str, Mention] = {}
        for mention in ranked:
            self._names.setdefault(identity := self._identity(mention), mention._replace(name=identity))
        telling = [mention for mention in ranked if not (mention.guess and is_ordinary(mention.name))]
        parts = self._parts(telling)
        self._automaton = ahocorasick.Automaton()
        whole = (_spelling(self.resolve(mention), mention.name) for mention in telling)
        for spelling in (*whole, *parts):
            if (key := fold(spelling.text)) and key not in self._automaton:
                self._automaton.add_word(key, (key, spelling))
        self._automaton.make_automaton()

    def resolve(self, mention: Mention) -> Mention:
        """One of `found`, with the type and the `name` that it has throughout the document."""
        known = self._names[self._identity(mention)]
        return mention._replace(label=known.label, name=known.name)

    def find(self, text: str) -> Iterator[Mention]:
        """Every mention in `text`, overlapping ones included."""
        if not self._automaton:
            return
        yield from self._find(text)
        if _ESCAPE.search(text):
            plain, offsets = _unescaped(text)
            yield from (each._replace(start=offsets[each.start], end=offsets[each.end]) for each in self._find(plain))

    def _find(self, text: str) -> Iterator[Mention]:
        words, folded = _words(text)
        edges = [0, *accumulate(map(len, folded))]
        identifiers = [match.span() for match in _IDENTIFIER.finditer(text)] if " " in text else [(0, len(text))]
        for last, (key, spelling) in self._automaton.iter("".join(folded)):
            first, stop = bisect_right(edges, last + 1 - len(key)) - 1, bisect_right(edges, last)
            start, end = words[first][0], words[stop - 1][1]
            in_identifier = text[start].isascii() and bool(range(*overlapping(identifiers, start, end)))
            if edges[stop] - edges[first] > len(key):  # It starts or ends inside a word.
                is_glued = in_identifier and stop - first == 1 and len(key) >= _TELLING and key not in COMMON_WORDS
                is_mention = (len(key) >= _UNMISTAKABLE and key.isdecimal()) or (is_glued and key.isalpha())
            else:
                is_all = stop - first == len(words)
                is_mention = is_all or _is_mention(spelling, text[start:end], folded[first:stop], in_identifier)
            if is_mention:
                yield spelling.found._replace(start=start, end=end, guess=False)

    def _identity(self, mention: Mention) -> str:
        """`Mr Li` is `LI`, and `555 0100` is `555-0100`, but `1/11/2020` is not `11/1/2020`."""
        words = mention.name.split()
        while mention.label in self._people and len(words) > 1 and fold(words[0]) in TITLES:
            del words[0]
        return ".".join(map(fold, _NUMBER_SEPARATOR.split(" ".join(words))))

    def _parts(self, found: Sequence[Mention]) -> list[_Spelling]:
        """The shorter ways to mention `found`. A surname that only one person has becomes that person's name."""
        owners: dict[str, dict[str, _Spelling]] = defaultdict(dict)
        for mention in found:
            known, is_person = self.resolve(mention), mention.label in self._people
            for form in _short_forms(mention.name, is_person):
                if (key := fold(form)) != known.name:
                    owners[key].setdefault(known.name, _spelling(known, form, needs_capital=not is_person))
            if is_person and not mention.guess and (login := _login(mention.name)):
                owners[fold(login)].setdefault(known.name, _spelling(known, login, needs_capital=True))
        parts = []
        for key, spellings in owners.items():
            part = min(spellings.values(), key=lambda spelling: spelling.needs_capital)
            if len(spellings) > 1:
                part = part._replace(found=part.found._replace(name=key))
            elif key in self._names and self._names[key].label == part.found.label in self._people:
                self._names[key] = part.found
            parts.append(part)
        return parts


def _is_mention(spelling: _Spelling, text: str, words: Sequence[str], in_identifier: bool) -> bool:
    """Whether `text`, which is whole `words` that have the letters of a name, stands for it."""
    key, is_lower = "".join(words), text.islower() and not in_identifier
    if len(key) == 1 or (len(key) < _TELLING and _CLAUSE_END.search(text)):  # 小明 is not in 很小，明天
        return False
    if key in FUNCTION_WORDS:  # US, but not us or Us
        return not text.islower() and (text == spelling.text or text.isupper())
    if len(words) > spelling.words:  # A D A and Love lace, but not "an a", "good man" or 7.9
        if len(key) < _UNMISTAKABLE:
            return len(words) == len(key) and key.isalpha()
        return not (text.endswith(("'s", "’s")) or (is_lower and any(map(is_ordinary, words))))
    if text == spelling.text:
        return True
    is_run_together = len(words) < spelling.words and len(key) <= _TELLING  # A. Long and along
    is_doubtful = key in COMMON_WORDS or spelling.needs_capital or is_run_together
    return not (is_lower and is_doubtful and key.isalpha())


def is_ordinary(word: str) -> bool:
    return (key := fold(word)) in FUNCTION_WORDS or (key in COMMON_WORDS and word.islower())


def _short_forms(name: str, is_person: bool) -> Iterator[str]:
    if (key := fold(name)).isdecimal() and len(key) > _UNMISTAKABLE:
        yield key[-_UNMISTAKABLE:]  # A number loses its prefix, or in a spreadsheet its zeros.
    if len(words := name.split()) > _LONGEST_NAME:
        return
    if is_person and len(words) > 1 and words[-1].istitle():
        yield words[-1]  # Das and He are surnames as well as function words.
    for part in dict.fromkeys([*filter(_LETTERS.match, words), *_LETTERS.findall(name)]):
        if len(key := fold(part)) < 2 or key in FUNCTION_WORDS or (part.islower() and not name.islower()):
            continue
        is_distinctive = len(key) > 3 and part[0].isupper() and key not in COMMON_WORDS
        if is_person or is_distinctive:
            yield part
        if is_person and is_distinctive:
            yield f"{part}s"
    if is_person and _UNSPACED_NAME.fullmatch(key := fold(name)):
        surname, given = key[: len(key) // 2], key[len(key) // 2 :]
        yield from (part for part in (surname, given) if part not in FUNCTION_WORDS)
        yield from (form.format(surname) for form in _AROUND_A_SURNAME)


def _login(name: str) -> str | None:
    """`Myoung` for `Mark Young`. Such a surname is too short or too common to look for inside other words."""
    words = [word for word in map(fold, name.split()) if word and word not in TITLES]
    login = words[0][0] + words[-1] if len(words) > 1 else ""
    return login.capitalize() if len(login) > 2 and login.isascii() and not is_ordinary(login) else None


def _spelling(found: Mention, text: str, needs_capital: bool = False) -> _Spelling:
    return _Spelling(found, text, len(_words(text)[0]), needs_capital)


def _words(text: str) -> tuple[list[Range], list[str]]:
    """The words that have letters or digits, and those folded. `AdaLovelace1815` is three."""
    words = split_words(text, "shapes", skip_invisible=True)
    folded = [fold(text[start:end]) for start, end in words]
    return [word for word, letters in zip(words, folded, strict=True) if letters], list(filter(None, folded))


def _unescaped(text: str) -> tuple[str, list[int]]:
    """`text` with the escapes of addresses, JSON and HTML read, and each new offset's place in `text`."""
    pieces, offsets, end = list[str](), list[int](), 0
    for match in _ESCAPE.finditer(text):
        if (escape := match[0])[0] == "\\":
            plain = chr(int(escape[2:], 16)) if len(escape) > 2 else " "
        else:
            plain = unquote(escape) if escape[0] == "%" else html.unescape(escape)
        pieces += text[end : match.start()], plain
        offsets += [*range(end, match.start()), *[match.start()] * len(plain)]
        end = match.end()
    return "".join([*pieces, text[end:]]), [*offsets, *range(end, len(text) + 1)]


def merge(text: str, mentions: Iterable[Mention]) -> list[Mention]:
    """In order, with those that overlap made one, and the neighbours that continue each other too.

    What is merged goes by the longest of its mentions that is no guess.
    """
    runs: list[tuple[int, int, Mention]] = []
    for mention in sorted(mentions, key=lambda mention: mention.start):
        if runs and _belongs_to(*runs[-1][1:], mention, text):
            start, end, leader = runs[-1]
            leader = max(leader, mention, key=lambda each: (not each.guess, each.end - each.start))
            runs[-1] = start, max(end, mention.end), leader
        else:
            runs.append((mention.start, mention.end, mention))
    return [leader._replace(start=start, end=end) for start, end, leader in runs]


def _belongs_to(end: int, leader: Mention, mention: Mention, text: str) -> bool:
    """Whether `mention` overlaps the run that goes up to `end`, or goes on with it."""
    is_akin = leader.label == mention.label and (leader.guess or mention.guess or leader.name == mention.name)
    return mention.start < end or (is_akin and text[end : mention.start] in ("", " ", "-", ".", "'", "’"))
