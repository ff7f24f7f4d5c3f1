"""What a found entity is in Arrow, and so in `datasets`, Ray and Spark."""

from collections.abc import Iterable

import pyarrow as pa

from .tagging import as_record
from .writing import Record

# One type for all heads, so that it is known before a model is loaded, and two models' columns can be joined.
ENTITY = pa.struct(
    {
        "start": pa.int64(),
        "end": pa.int64(),
        "label": pa.string(),
        "score": pa.float64(),
        "word": pa.string(),
        "fragments": pa.list_(pa.list_(pa.int64())),  # only of a discontinuous entity
        "path": pa.list_(pa.struct({"label": pa.string(), "score": pa.float64()})),  # only from a hierarchical model
    }
)
ENTITIES = pa.list_(ENTITY)
_NAMES = ENTITY.names


def entity_cell(entities: Iterable[Record]) -> list[Record]:
    """What the pipeline gives for one text, as a value of `ENTITIES`."""
    return [{name: record.get(name) for name in _NAMES} for record in map(as_record, entities)]
