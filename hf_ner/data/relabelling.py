"""Renaming and dropping entity types."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from hf_ner.modeling.errors import NerError

from .example import Entity, Example, in_order

logger = logging.getLogger(__name__)


class Relabelling:
    """What `--rename` and `--drop` ask for. All names are changed at once, so two types can be swapped."""

    def __init__(self, rename: Mapping[str, str] | None = None, drop: str | Iterable[str] = ()) -> None:
        self.rename = dict(rename or {})
        self.drop = {drop} if isinstance(drop, str) else set(drop)
        if not all(name.strip() for name in (*self.rename, *self.rename.values(), *self.drop)):
            raise NerError("--rename and --drop need the names of types, as in --rename PERSON=PER --drop MISC.")
        if both := self.drop & {*self.rename, *self.rename.values()}:
            raise NerError(f"The type {min(both)!r} is in both --rename and --drop. Name it in only one of them.")

    def __bool__(self) -> bool:
        return bool(self.rename or self.drop)

    def entities(self, entities: Iterable[Entity]) -> tuple[Entity, ...]:
        """Of two entities that become one, the one with the higher score stays."""
        if not self:
            return tuple(entities)
        kept = sorted((e for e in entities if e.label not in self.drop), key=lambda entity: -(entity.score or 0))
        return tuple(in_order(dict.fromkeys(replace(e, label=self._name(e.label)) for e in kept)))

    def examples(self, examples: Iterable[Example], types: Collection[str]) -> Iterator[Example]:
        """`types` is `types_in(examples)`. A text is complete for a merged type only if it was for each part."""
        parts = Counter(self._name(name) for name in types)
        for example in examples:
            complete_for = example.complete_for
            if complete_for is not None:
                complete = Counter(self._name(name) for name in complete_for if name not in self.drop)
                complete_for = tuple(name for name, count in complete.items() if count == parts[name])
            yield replace(example, entities=self.entities(example.entities), complete_for=complete_for)

    def names(self, labels: Iterable[str]) -> set[str]:
        return {self._name(label) for label in labels if label not in self.drop}

    def counts(self, label_counts: Mapping[str, int]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for label, count in label_counts.items():
            counts[self._name(label)] += count
        return counts

    def tree(self, parents: Mapping[str, str]) -> dict[str, str]:
        """A renamed type keeps its place, unless it is merged with another."""
        uses = Counter(map(self._name, {*parents, *parents.values()}))
        names = {old: new for old, new in self.rename.items() if uses[new] == 1}
        return {names.get(child, child): names.get(parent, parent) for child, parent in parents.items()}

    def check(self, types: Collection[str]) -> None:
        """One split may lack a type that the others have, so only a name in the wrong letter case is an error."""
        spellings = {name.casefold(): name for name in types}
        for flag, names in (("--rename", self.rename), ("--drop", self.drop)):
            for name in sorted(set(names).difference(types)):
                spelled = spellings.get(name.casefold())
                if spelled and spelled not in {*self.rename, *self.rename.values(), *self.drop}:
                    raise NerError(f"{flag} names {name!r}, but the data spells that type {spelled!r}.")
                logger.warning("%s names %r, which is not among the types %s.", flag, name, sorted(types)[:20])

    def _name(self, label: str) -> str:
        return self.rename.get(label, label)


def types_in(examples: Iterable[Example]) -> set[str]:
    """The types that have an entity, or that some text is said to be complete for."""
    return {name for each in examples for name in (*(e.label for e in each.entities), *(each.complete_for or ()))}
