"""Finding any number of names in a text in one pass."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import ahocorasick

from hf_ner.modeling.spans import Range

# Where a rule matched, and each type that it gives.
Match = tuple[int, int, tuple[str, ...]]


class Dictionary:
    """Matches whole words. Kinds of white space, of apostrophe and of Unicode normal form make no difference."""

    def __init__(self, entries: Iterable[tuple[str, str]], ignore_case: bool = False) -> None:
        self.labels: set[str] = set()
        # The names that have several types.
        self.ambiguous: list[str] = []
        self._ignore_case = ignore_case
        self._automaton = ahocorasick.Automaton()
        # A million names have only a few hundred lengths and types between them.
        shared: dict[tuple[int, tuple[str, ...]], tuple[int, tuple[str, ...]]] = {}
        for name, label in entries:
            key = self._fold(" ".join(name.split()))
            _, labels = self._automaton.get(key, (0, ()))
            if label not in labels:
                value = len(key), (*labels, label)
                self._automaton.add_word(key, shared.setdefault(value, value))
                self.labels.add(label)
                if len(labels) == 1:
                    self.ambiguous.append(name)
        self._automaton.make_automaton()

    def __len__(self) -> int:
        return len(self._automaton)

    def find(self, text: str, words: Sequence[Range]) -> Iterator[Match]:
        """Every name that starts and ends where one of `words` does, overlapping ones included."""
        # Folding changes lengths, so these lead from the folded text back to `text`.
        starts, ends = {}, {}
        pieces: list[str] = []
        length = previous_end = 0
        for start, end in words:
            gap, word = " " * (start > previous_end), self._fold(text[start:end])
            starts[length + len(gap)] = start
            length += len(gap) + len(word)
            ends[length] = previous_end = end
            pieces += gap, word
        for last, (size, labels) in self._automaton.iter("".join(pieces)):
            if last + 1 in ends and last + 1 - size in starts:
                yield starts[last + 1 - size], ends[last + 1], labels

    def _fold(self, text: str) -> str:
        # Decomposing gives the same for a name as for its words one by one, which composing would not.
        if not text.isascii():
            text = unicodedata.normalize("NFKD", text).replace("’", "'")
        return text.casefold() if self._ignore_case else text
