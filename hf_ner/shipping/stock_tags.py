"""Reading someone else's tags, in any order and scheme, as a chain whose paths are well-formed entities."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hf_ner.modeling.chain import Chain, Constraints
from hf_ner.modeling.head_crf import TagSet, split_as_bioes, split_tag
from hf_ner.modeling.spans import OUTSIDE

# Where each prefix and type is among a checkpoint's outputs.
Columns = Mapping[tuple[str, str], int]

# The tags that stand in for those of BIOES in the schemes that lack some, such as BIOS and IOE.
_STAND_INS = {"B": "BI", "I": "I", "E": "EI", "S": "SBE"}
# Training scripts give these to padding, special tokens and a word's later subwords.
_PLACEHOLDER = re.compile(r"X|PAD|\[\w+\]|<\w+>")
_SUFFIXED = re.compile(r"(.+)[-_]([BIES])")


def tag_columns(tags: Sequence[str]) -> Columns:
    """The entity tags among `tags`, with the prefixes of BIOES."""
    named = {tag: column for column, tag in enumerate(tags) if tag != OUTSIDE and not _PLACEHOLDER.fullmatch(tag)}
    if all(map(_SUFFIXED.fullmatch, named)):
        named = {_SUFFIXED.sub(r"\2-\1", tag): column for tag, column in named.items()}
    return {split_as_bioes(tag): column for tag, column in named.items()}


class State(NamedTuple):
    tag: int  # what it means, in our tag set
    column: int  # the output that scores it
    after_own_type: bool | None = None  # whether the word before must be of its type, or must not


class Reading:
    """One convention for what a checkpoint's tags mean. An output may serve two states, as I does under IOB1."""

    def __init__(self, tag_set: TagSet, states: Sequence[State]) -> None:
        self.tag_set = tag_set
        self.tags = np.array([state.tag for state in states])
        self.columns = [state.column for state in states]
        start, transitions, end = tag_set.constraints()
        types = (self.tags - 1) // tag_set.roles
        must, must_not = (np.array([state.after_own_type is value for state in states]) for value in (True, False))
        barred = np.where(types[:, None] == types, must_not, must)  # (states, states), [from, to]
        allowed = transitions[np.ix_(self.tags, self.tags)] & ~barred
        self.constraints = Constraints(start[self.tags] & ~must, allowed, end[self.tags])
        # For each type, the state that would make an entity longer. Where a tag marks the end, none can.
        inside = {} if tag_set.marks_ends else {tag: state for state, tag in enumerate(self.tags.tolist())}
        self.carries_on = [inside.get(tag, -1) for tag in range(2, len(tag_set), tag_set.roles)]

    def fit(self, logits: Tensor, mask: Tensor) -> Tensor:
        """(batch,): the log of the total score of the paths that this convention allows."""
        return self._chain(logits).log_partition(logits[..., self.columns], mask)

    def best_spans(self, logits: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """As `TagSet.best_spans`."""
        chain, emissions = self._chain(logits), logits[..., self.columns]
        states = chain.viterbi(emissions, mask)
        spans = self.tag_set.decode(self._tags_of(states))
        carries_on = spans.new_tensor(self.carries_on)[spans[:, 3]]
        return spans, chain.run_probabilities(emissions, states, spans[:, :3], carries_on, mask)

    def tag_words(self, logits: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """As `Head.tag_words`."""
        chain, emissions = self._chain(logits), logits[..., self.columns]
        states = chain.viterbi(emissions, mask).clamp(min=0)
        return self._tags_of(states), chain.marginals(emissions, mask).gather(2, states[..., None])[..., 0]

    def _chain(self, logits: Tensor) -> Chain:
        return Chain.from_constraints(self.constraints, logits.device)

    def _tags_of(self, states: Tensor) -> Tensor:
        return torch.from_numpy(self.tags).to(states.device)[states.clamp(min=0)]


def readings(tags: Sequence[str], tag_set: TagSet) -> list[Reading]:
    """The conventions that `tags` may follow. IOB2 and IOB1 have the same tags, so those give two."""
    columns, outside = tag_columns(tags), State(0, tags.index(OUTSIDE))
    if tag_set.marks_ends:
        options = [_bioes_states(columns, tag_set)]
    else:
        options = list(dict.fromkeys(_bio_states(columns, tag_set, iob1) for iob1 in (False, True)))
    return [Reading(tag_set, [outside, *states]) for states in options]


def _bioes_states(columns: Columns, tag_set: TagSet) -> tuple[State, ...]:
    states = []
    for tag, (prefix, name) in enumerate(map(split_tag, tag_set.names[1:]), start=1):
        states += [State(tag, columns[other, name]) for other in _STAND_INS[prefix] if (other, name) in columns][:1]
    return tuple(states)


def _bio_states(columns: Columns, tag_set: TagSet, iob1: bool) -> tuple[State, ...]:
    """Under IOB1, I opens an entity and B only parts it from one of the same type. IO is IOB1 with no B."""
    states = []
    for tag in range(1, len(tag_set), 2):
        _, name = split_tag(tag_set.names[tag])
        begin, inside = columns.get(("B", name)), columns.get(("I", name))
        if begin is not None:
            states.append(State(tag, begin, after_own_type=True if iob1 and inside is not None else None))
        if inside is not None:
            states.append(State(tag + 1, inside))
            if iob1 or begin is None:
                states.append(State(tag, inside, after_own_type=False))
    return tuple(states)
