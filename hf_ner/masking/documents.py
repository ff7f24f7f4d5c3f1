"""Gathering what is found in the records of a document, before any of them is masked."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, count, groupby

from hf_ner.data.example import Example
from hf_ner.data.files import Spool
from hf_ner.data.tagging import ColumnText, read_together
from hf_ner.masking.finding import Finder, Found, as_mentions
from hf_ner.masking.line_ends import across_line_ends, keeping_wrapped_lines
from hf_ner.masking.mentions import Mention, Names, merge
from hf_ner.masking.placeholders import Placeholders, lookalikes
from hf_ner.masking.records import Tagged, is_code, personal_names, strings_of, with_plain_fields
from hf_ner.modeling.spans import Document
from hf_ner.modeling.windows import buffers

# What is found in a record's text, and then in each of its other strings.
Result = list[list[Found]]
Work = Callable[[list[Example]], list[Result]]
# Gives each example of some groups with its result, as `Journal.run` does. The last is the length of an example.
Run = Callable[[Work, Iterable[list[Example]], Callable[[Example], int]], Iterator[tuple[Example, Result]]]

_CHUNK_CHARACTERS = 200_000
# A longer plain file counts as several documents. In one of any length, every word would be a near miss somewhere.
_PLAIN_CHARACTERS = 20_000


def in_chunks(
    work: Work, groups: Iterable[list[Example]], length: Callable[[Example], int]
) -> Iterator[tuple[Example, Result]]:
    for buffer in buffers(groups, lambda group: sum(map(length, group)), _CHUNK_CHARACTERS):
        yield from zip(chunk := list(chain(*buffer)), work(chunk), strict=True)


def tag(
    finder: Finder, examples: Iterable[Example], floor: float, run: Run = in_chunks
) -> Iterator[tuple[Example, Result]]:
    """Each example, its fields made plain, with the entities and the near misses that reach `floor`."""

    def work(chunk: list[Example]) -> list[Result]:
        strings = list(map(strings_of, chunk))
        prose = list(dict.fromkeys(text for own in strings for text, is_prose in own.items() if is_prose))
        in_prose = dict(zip(prose, finder.find(list(map(Document, prose)), floor), strict=True))
        in_texts = finder.find(list(map(ColumnText.from_example, chunk)), floor)
        for index, half in across_line_ends(finder, chunk):
            in_texts[index].append(half)
        results = []
        for example, found, own in zip(chunk, in_texts, strings, strict=True):
            in_fields = {text: in_prose[text] if own[text] else finder.matches(Document(text)) for text in own}
            for name in personal_names(example) & own.keys():
                in_fields[name] = [*finder.as_person(name), *in_fields[name]]
            results.append([found, *in_fields.values()])
        return results

    groups = read_together(finder.ner, map(with_plain_fields, examples), ColumnText.from_example)
    return run(work, keeping_wrapped_lines(groups), lambda example: len(example.text) + len(str(example.fields)))


def at_thresholds(results: Iterable[tuple[Example, Result]], thresholds: Mapping[str, float]) -> Iterator[Tagged]:
    certain = dict.fromkeys(thresholds, 1.0)  # A model has doubts about any code.
    for example, (in_text, *in_strings) in results:
        pairs = zip(strings_of(example), in_strings, strict=True)
        in_fields = {text: as_mentions(text, own, certain if is_code(text) else thresholds) for text, own in pairs}
        yield Tagged(example, as_mentions(example.text, in_text, thresholds), in_fields)


@dataclass
class Findings:
    """What the records of one document hold. It is complete once they have all been added."""

    number: int
    found: dict[tuple[str, str, bool], Mention] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    placeholders: Placeholders | None = None

    def add(self, tagged: Tagged) -> None:
        text = tagged.example.text
        # Near misses come a word at a time, and are a name only together.
        joined = merge(text, tagged.found) if any(mention.guess for mention in tagged.found) else []
        joined = [mention._replace(name=text[mention.start : mention.end], guess=True) for mention in joined]
        for mention in chain(tagged.found, joined, *tagged.in_fields.values()):
            self.found.setdefault((mention.name, mention.label, mention.guess), mention)
        self.taken |= lookalikes([text, *tagged.in_fields])


def with_names(tagged: Iterable[Tagged], people: Collection[str]) -> Iterator[tuple[Tagged, Findings, Names]]:
    """Each record in order, with the names of its whole document.

    The records that share a `document_id` need not be neighbours, so from the first that has one on, all wait for the
    end of the input, in a temporary file that has no name.
    """
    numbers, runs = count(1), _runs(tagged)

    def whole(run: list[Tagged]) -> Iterator[tuple[Tagged, Findings, Names]]:
        findings = Findings(next(numbers))
        for record in run:
            findings.add(record)
        names = Names(findings.found.values(), people)
        return ((record, findings, names) for record in run)

    for first in runs:
        if first[0].example.document_id is not None:
            break
        yield from whole(first)
    else:
        return
    documents: dict[str, Findings] = defaultdict(lambda: Findings(next(numbers)))
    waiting, names = Counter[str](), dict[str, Names]()

    def noted(run: list[Tagged]) -> list[Tagged]:
        if (key := run[0].example.document_id) is not None:
            documents[key].add(run[0])
            waiting[key] += 1
        return run

    for run in Spool(map(noted, chain([first], runs))):
        if (key := run[0].example.document_id) is None:
            yield from whole(run)
            continue
        if key not in names:
            names[key] = Names(documents[key].found.values(), people)
        yield run[0], documents[key], names[key]
        waiting[key] -= 1
        if not waiting[key]:
            del documents[key], names[key]


def _runs(tagged: Iterable[Tagged]) -> Iterator[list[Tagged]]:
    """The lines of a plain file together, and any other record alone."""
    for file, run in groupby(tagged, lambda record: record.example.is_line and record.example.location()["file"]):
        yield from buffers(run, lambda record: len(record.example.text) + 1, _PLAIN_CHARACTERS if file else 0)
