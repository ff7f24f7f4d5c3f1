"""The tags of a classic model, which are those of its training file in whatever scheme that has."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from hf_ner.data.schemes import OUTSIDE, SCHEMES, UNTYPED, WordSpan, has_prefixes, split_tag
from hf_ner.modeling.chain import Constraints

# The scheme of tags that are bare types, such as parts of speech.
PLAIN = "plain"


def encode(spans: Collection[WordSpan], length: int, scheme: str) -> list[str]:
    """The tags of `length` words, spelled as files spell them: `B` where there are no types."""
    if scheme == PLAIN:
        return [tag.removeprefix("I-") for tag in SCHEMES["io"].encode(spans, length)]
    return [tag[0] if tag[2:] == UNTYPED else tag for tag in SCHEMES[scheme].encode(spans, length)]


class Tags:
    """What `names` mean. With a `scheme`, only its legal sequences are decoded."""

    def __init__(self, names: Sequence[str], scheme: str | None) -> None:
        prefixed = scheme != PLAIN and has_prefixes(Counter(names))
        parts = [OUTSIDE if name == "O" else (prefixed and split_tag(name)) or ("I", name) for name in names]
        self.names = list(names)
        self.labels = sorted({label for _, label in parts if label})
        self.label_ids = np.array([self.labels.index(label) if label else -1 for _, label in parts])  # (K,)
        is_open, goes_on = (np.array([prefix in roles for prefix, _ in parts]) for roles in ("BIM", "IMEL"))
        # (K, K), [from, to]: both tags are in one entity, by the rules of conlleval.
        self.continues = is_open[:, None] & goes_on & (self.label_ids[:, None] == self.label_ids)
        self.constraints = _constraints(parts, scheme)

    def __len__(self) -> int:
        return len(self.names)

    def spans(self, tags: NDArray[np.int64]) -> NDArray[np.int64]:
        """(count, 4) of row, start, end and label, for `tags` (B, L) that are negative after each row's end."""
        known = tags.clip(min=0)
        inside = (tags >= 0) & (self.label_ids[known] >= 0)
        joined = self.continues[known[:, :-1], known[:, 1:]] & inside[:, 1:]  # (B, L - 1)
        rows, starts = (inside & ~np.pad(joined, ((0, 0), (1, 0)))).nonzero()
        _, lasts = (inside & ~np.pad(joined, ((0, 0), (0, 1)))).nonzero()
        return np.stack([rows, starts, lasts + 1, self.label_ids[tags[rows, starts]]], axis=1)


def _constraints(parts: Sequence[tuple[str, str]], scheme: str | None) -> Constraints:
    if scheme in SCHEMES:
        allows = SCHEMES[scheme].allows
        legal = Constraints(
            start=np.array([allows(OUTSIDE, part) for part in parts]),
            transitions=np.array([[allows(left, right) for right in parts] for left in parts]),
            end=np.array([allows(part, OUTSIDE) for part in parts]),
        )
        # Data that has only B and E, say, would leave a text of three words with no legal tags.
        if (legal.start & legal.transitions.diagonal() & legal.end).any():
            return legal
    return Constraints(np.ones(len(parts), bool), np.ones((len(parts), len(parts)), bool), np.ones(len(parts), bool))
