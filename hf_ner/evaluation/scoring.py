"""Matching a file of predictions to a file of gold labels, text by text."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace

from wcwidth import wcswidth

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.tables import printable
from hf_ner.modeling.errors import NerError

_CURE = "Both files must hold the same texts in the same order; only the spaces in a text may differ."
_SHOWN_AROUND = 30

Pair = tuple[Example, Sequence[Entity]]
Numbered = tuple[int, Example]


def line_up(
    gold: Iterable[Example], predicted: Iterable[Example], gold_name: str = "gold", predicted_name: str = "predicted"
) -> list[Pair]:
    """Each gold example with the predictions for it, their offsets moved onto the gold text.

    Spacing is ignored, so tokenised text lines up with raw text, and so are blank texts. Texts are paired by id where
    both sides have the same ids, and otherwise by position.
    """
    wanted, found = _numbered(gold), _numbered(predicted)
    found = _in_order_of_ids(wanted, found)
    names = gold_name, predicted_name
    pairs: list[Pair] = []
    for ours, theirs in zip(wanted, found, strict=False):
        example, prediction = ours[1], theirs[1]
        if example.text == prediction.text:
            pairs.append((example, prediction.entities))
        elif _unspaced(example.text) == _unspaced(prediction.text):
            pairs.append((example, _moved(prediction, example.text)))
        else:
            raise NerError(_difference(ours, theirs, names))
    for name, numbered in zip(names, (wanted, found), strict=True):
        if len(numbered) > len(pairs):
            number, example = numbered[len(pairs)]
            raise NerError(
                f"{gold_name} has {len(wanted):,} texts and {predicted_name} has {len(found):,}. The first without "
                f"a partner is\n  {_place(name, number, example)} {_around(example.text, 0)[0]}\n{_CURE}"
            )
    return pairs


def _numbered(examples: Iterable[Example]) -> list[Numbered]:
    return [(number, example) for number, example in enumerate(examples, 1) if example.text.strip()]


def _in_order_of_ids(wanted: list[Numbered], found: list[Numbered]) -> list[Numbered]:
    by_id = {example.id: (number, example) for number, example in found}
    ids = [example.id for _, example in wanted]
    if None in by_id or not len(ids) == len(by_id) == len(found) or by_id.keys() != set(ids):
        return found
    return [by_id[id_] for id_ in ids]


def _unspaced(text: str) -> str:
    return "".join(text.split())


def _non_space_offsets(text: str) -> list[int]:
    """The offsets of the characters that are not spaces."""
    return [offset for offset, character in enumerate(text) if not character.isspace()]


def _moved(prediction: Example, text: str) -> tuple[Entity, ...]:
    source, target = _non_space_offsets(prediction.text), _non_space_offsets(text)

    def move(entity: Entity) -> Entity:
        first, stop = bisect_left(source, entity.start), bisect_left(source, entity.end)
        end = target[stop - 1] + 1 if stop else 0
        return replace(entity, start=target[first] if first < stop else end, end=end)

    return tuple(map(move, prediction.entities))


def _difference(ours: Numbered, theirs: Numbered, names: tuple[str, str]) -> str:
    left, right = _unspaced(ours[1].text), _unspaced(theirs[1].text)
    shorter = min(len(left), len(right))
    shared = next((index for index in range(shorter) if left[index] != right[index]), shorter)
    lines = [f"{names[0]} and {names[1]} do not line up. The first difference is"]
    for name, (number, example) in zip(names, (ours, theirs), strict=True):
        excerpt, column = _around(example.text, [*_non_space_offsets(example.text), len(example.text)][shared])
        lines += [f"  {_place(name, number, example)}", f"    {excerpt}", f"    {' ' * column}^"]
    if shared == shorter:
        lines.append("One text ends where the other goes on, so the files may break sentences in different places.")
    return "\n".join([*lines, _CURE])


def _place(name: str, number: int, example: Example) -> str:
    return printable(f"{example.origin or name}, text {number:,}:")


def _around(text: str, offset: int) -> tuple[str, int]:
    """A line's worth of `text`, and the column at which `offset` is in it."""
    start, end = max(0, offset - _SHOWN_AROUND), offset + _SHOWN_AROUND
    before = "..." * (start > 0) + printable(text[start:offset])
    return before + printable(text[offset:end]) + "..." * (end < len(text)), wcswidth(before)
