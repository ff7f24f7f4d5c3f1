"""Entities as callers hold them, turned into `Entity` objects."""

from collections.abc import Mapping
from operator import index
from typing import Any

from hf_ner.data.example import Entity
from hf_ner.modeling.errors import NerError

EntityLike = Entity | Mapping[str, Any]


def as_entity(entity: EntityLike) -> Entity:
    """From an `Entity`, a dict of our JSONL (`label`), or a dict that a pipeline returned (`entity_group`)."""
    if isinstance(entity, Entity):
        return entity
    try:
        label = entity["label"] if "label" in entity else entity["entity_group"]
        score = entity.get("score")
        return Entity(index(entity["start"]), index(entity["end"]), str(label), None if score is None else float(score))
    except (KeyError, TypeError, ValueError):
        raise NerError(
            f"{entity!r} is not an entity. Give a dict with whole numbers for `start` and `end`, "
            "and a `label` or an `entity_group`."
        ) from None
