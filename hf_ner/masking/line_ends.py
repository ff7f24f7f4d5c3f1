"""Names that wrapping has cut in two. Each line of a plain file is read by itself, and half a name may not show."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from hf_ner.data.example import Example
from hf_ner.masking.finding import Finder, Found
from hf_ner.modeling.spans import Document
from hf_ner.modeling.text import join_words

_CONTEXT_CHARACTERS = 100
_SENTENCE_ENDS = tuple(".!?。！？")
_LONGEST_RUN = 5000  # lines; a longer run with no end of a sentence is a list


def keeping_wrapped_lines(groups: Iterable[list[Example]]) -> Iterator[list[Example]]:
    """Joins the groups between which a sentence runs on, so that no chunk ends there."""
    run: list[Example] = []
    for group in groups:
        run += group
        if not _runs_on(run[-1]) or len(run) >= _LONGEST_RUN:
            yield run
            run = []
    if run:
        yield run


def across_line_ends(finder: Finder, examples: Sequence[Example]) -> Iterator[tuple[int, Found]]:
    """Both halves of each entity that lies across the end of a line, with the index of the example that has it."""
    seams, documents = [], []
    for index, (line, below) in enumerate(pairwise(examples)):
        if _runs_on(line) and below.is_line and below.text.strip():
            end, indent = len(line.text.rstrip()), len(below.text) - len(below.text.lstrip())
            before, after = line.text[:end][-_CONTEXT_CHARACTERS:], below.text[indent:][:_CONTEXT_CHARACTERS]
            text, ((_, left), (right, _)) = join_words([before, after])
            seams.append((index, end, indent, left, right))
            documents.append(Document(text))
    for (index, end, indent, left, right), found in zip(seams, finder.find(documents, floor=1), strict=True):
        for parts, label, score, is_guess in found:
            for start, stop in parts:
                if start < left and right < stop:
                    yield index, ([(end - left + start, end)], label, score, is_guess)
                    yield index + 1, ([(indent, indent + stop - right)], label, score, is_guess)


def _runs_on(example: Example) -> bool:
    return example.is_line and bool(text := example.text.rstrip()) and not text.endswith(_SENTENCE_ENDS)
