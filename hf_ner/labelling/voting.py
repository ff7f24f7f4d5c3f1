"""One set of labels from several teachers': where they agree is a label, and where they differ is unknown."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from hf_ner.data.example import Entity, Example, in_order
from hf_ner.modeling.spans import Overlap, join_fragments, keep_compatible
from hf_ner.modeling.text import overlapping


class Vote:
    """What a teacher that knows `types` made of a text."""

    def __init__(self, types: Collection[str], example: Example) -> None:
        self.types, self.example, self.entities = types, example, set(example.entities)
        self._doubts = join_fragments(example.text, example.unknown)

    def rejects(self, entity: Entity, rivals: Iterable[Entity]) -> bool:
        """Whether it knows the type, and has one of `rivals` there or is sure of there being no such entity."""
        if entity.label not in self.types or entity in self.entities:
            return False
        if not self.entities.isdisjoint(rivals):
            return True
        near = self._doubts[slice(*overlapping(self._doubts, entity.start, entity.end))]
        return not replace(self.example, unknown=tuple(near)).may_lack(entity)


def combine(votes: Sequence[Vote], overlap: Overlap = "flat") -> Example:
    """The entities that no teacher rejects. The others' places are unknown, and so is whatever any teacher doubts.

    Rules are complete for no type, so their silence rejects nothing. `overlap` says which entities can stand together.
    """

    def rivals(entity: Entity, others: Iterable[Entity]) -> list[Entity]:
        return [
            other
            for other in others
            if not any({entity, other} <= vote.entities for vote in votes)
            and len(keep_compatible([(entity.start, entity.end), (other.start, other.end)], overlap)) == 1
        ]

    proposed = {entity for vote in votes for entity in vote.entities}
    agreed: list[Entity] = []
    for group in _overlapping_groups(proposed):
        standing = [entity for entity in group if not any(v.rejects(entity, rivals(entity, group)) for v in votes)]
        agreed += [entity for entity in standing if not rivals(entity, standing)]
    unknown = {(entity.start, entity.end) for entity in proposed.difference(agreed)}
    return replace(
        votes[0].example,
        entities=tuple(agreed),
        complete_for=tuple(sorted({name for vote in votes for name in vote.example.complete_for or ()})),
        unknown=tuple(sorted(unknown.union(*(vote.example.unknown for vote in votes)))),
    )


def _overlapping_groups(entities: Iterable[Entity]) -> Iterator[list[Entity]]:
    group: list[Entity] = []
    end = 0
    for entity in in_order(entities):
        if group and entity.start >= end:
            yield group
            group = []
        group.append(entity)
        end = max(end, entity.end)
    yield group
