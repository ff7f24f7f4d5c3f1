"""The figure that papers quote: flat entities written as IOB2 tags and read back by seqeval.

This uses `seqeval.scheme`, the chunker behind seqeval's strict mode. `seqeval.metrics` would add two seconds of
importing scikit-learn, only to divide the counts.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from seqeval.scheme import IOB2, Tokens

from hf_ner.data.example import Entity
from hf_ner.evaluation.outcomes import JudgedText
from hf_ner.evaluation.scores import match_scores

# The chunker takes quadratic time, so a long text is handed over in parts.
_ENTITIES_AT_ONCE = 32


def seqeval_scores(texts: Sequence[JudgedText]) -> dict[str, float] | None:
    """Micro precision, recall and F1, or None where entities overlap, which tags cannot express."""
    if not all(_is_flat(text.gold) and _is_flat(text.predicted) for text in texts):
        return None
    correct = gold = predicted = 0
    # Types go by number, as seqeval misreads some names.
    numbers: dict[str, int] = {}
    for text in texts:
        # A token is a stretch between two entity boundaries: no finer one could change the result.
        cuts = sorted({cut for entity in (*text.gold, *text.predicted) for cut in (entity.start, entity.end)})
        tokens = {cut: token for token, cut in enumerate(cuts)}
        wanted, found = set(_chunks(text.gold, tokens, numbers)), set(_chunks(text.predicted, tokens, numbers))
        correct, gold, predicted = correct + len(wanted & found), gold + len(wanted), predicted + len(found)
    return match_scores(correct, gold, predicted)


def _is_flat(entities: Sequence[Entity]) -> bool:
    return all(entity.start < entity.end for entity in entities) and all(
        left.end <= right.start for left, right in pairwise(entities)
    )


def _chunks(entities: Sequence[Entity], tokens: dict[int, int], numbers: dict[str, int]) -> Iterator[tuple]:
    for first in range(0, len(entities), _ENTITIES_AT_ONCE):
        offset = tokens[entities[first].start]
        tags: list[str] = []
        for entity in entities[first : first + _ENTITIES_AT_ONCE]:
            start, end = tokens[entity.start] - offset, tokens[entity.end] - offset
            number = numbers.setdefault(entity.label, len(numbers))
            tags += ["O"] * (start - len(tags)) + [f"B-{number}"] + [f"I-{number}"] * (end - start - 1)
        yield from ((start + offset, end + offset, number) for start, end, number in _read(tuple(tags)))


@lru_cache(maxsize=4096)
def _read(tags: tuple[str, ...]) -> list[tuple[int, int, str]]:
    return [(chunk.start, chunk.end, chunk.tag) for chunk in Tokens(list(tags), IOB2).entities]
