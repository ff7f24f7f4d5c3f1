"""The `dictionary` column: where each word stands in a listed name, and that name's types."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Self

import ahocorasick

from hf_ner.data.schemes import SCHEMES


class Dictionary:
    """`types` gives each name's types. White space is ignored, so that any way of splitting a text finds a name."""

    def __init__(self, types: Mapping[str, str]) -> None:
        self.types = dict(types)
        self._names = ahocorasick.Automaton()
        for name, label in self.types.items():
            self._names.add_word(name, (len(name), label))
        self._names.make_automaton()

    @classmethod
    def from_entries(cls, entries: Iterable[tuple[str, str]]) -> Self:
        """From names and their types. A name may be listed under several."""
        labels: dict[str, set[str]] = {}
        for name, label in entries:
            labels.setdefault(_squeezed(name), set()).add(label)
        return cls({name: "|".join(sorted(found)) for name, found in labels.items() if name})

    def tags(self, tokens: Sequence[str]) -> list[str]:
        """BIOES tags for the names that cover whole words. Of two that overlap, the earlier wins, then the longer."""
        tokens = list(map(_squeezed, tokens))
        edges = list(accumulate(map(len, tokens), initial=0))
        firsts = {edges[index]: index for index, token in enumerate(tokens) if token}
        stops = {edges[index + 1]: index + 1 for index, token in enumerate(tokens) if token}
        matches = [
            (firsts[last + 1 - length], stops[last + 1], label)
            for last, (length, label) in self._names.iter("".join(tokens))
            if last + 1 in stops and last + 1 - length in firsts
        ]
        kept: list[tuple[int, int, str]] = []
        for match in sorted(matches, key=lambda match: (match[0], -match[1])):
            if not kept or kept[-1][1] <= match[0]:
                kept.append(match)
        return SCHEMES["bioes"].encode(kept, len(tokens))


def _squeezed(text: str) -> str:
    return "".join(text.split())
