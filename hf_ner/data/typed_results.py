"""Lets `Dataset.map` store what the pipeline returns. This is the one place that touches the inside of `datasets`.

`map` takes a column's type from the first rows that it writes, and fails at the first entity if those rows had none.
So within `map`, and nowhere else, a text's entities come in a list that knows its type, and the writer asks it.
"""

import json
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from wrapt import register_post_import_hook, wrap_function_wrapper


class TypedEntities(list[Any]):
    """`keys` are all that its entities may have. It is pickled and copied as a plain list."""

    def __init__(self, entities: Iterable[Any] = (), keys: Iterable[str] = ()) -> None:
        super().__init__(entities)
        self.entity_keys = tuple(keys)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def register() -> None:
    register_post_import_hook(
        lambda module: setattr(module.Recognizer, "_result_type", _result_type), "hf_ner.modeling.entities"
    )


def _result_type(ner: Any, options: Mapping[str, Any]) -> Callable[[list[Any]], list[Any]]:
    if not any(frame.f_code.co_qualname == "Dataset._map_single" for frame, _ in traceback.walk_stack(None)):
        return list
    from .tagging import model_tagger

    _wrap_writer()
    if options.get("per_word"):
        return partial(TypedEntities, keys=["entity", "index", "score", "word", "start", "end"])
    keys = ["entity_group", "score", "word", "start", "end"]
    if options.get("is_split_into_words"):
        keys += ["start_word", "end_word"]
    if hasattr(tagger := model_tagger(ner), "decoding") and (detail := tagger.decoding()[0].detail):
        keys.append(detail)
    return partial(TypedEntities, keys=keys)


@cache
def _wrap_writer() -> None:
    """Only a process that tags within `map` gets this."""
    with suppress(AttributeError, ImportError):
        wrap_function_wrapper("datasets.arrow_writer", "TypedSequence.__init__", _with_entity_type)


def _with_entity_type(init: Callable[..., None], column: Any, args: Any, kwargs: Any) -> None:
    """Leaves alone a column that has a type already, and all columns where `datasets` has changed its inside."""
    init(*args, **kwargs)
    is_known = all(hasattr(column, name) for name in ("data", "type", "try_type", "trying_type"))
    if not is_known or column.type is not None or not isinstance(column.data, list):
        return
    keys = next((cell.entity_keys for cell in column.data if isinstance(cell, TypedEntities)), None)
    if keys and (feature := _feature(column.data, keys)):
        column.type, column.try_type, column.trying_type = feature, None, False


def _feature(cells: list[Any], keys: Sequence[str]) -> Any:
    """The type of entities with those keys, or None if the caller has edited them so that it would change them."""
    import pyarrow as pa
    from datasets import Features

    from .entity_type import ENTITY

    like = {"entity_group": "label", "entity": "label", "index": "start", "start_word": "start", "end_word": "end"}
    kind = pa.list_(pa.struct({key: ENTITY.field(like.get(key, key)).type for key in keys}))
    optional = {key: None for key in keys if pa.types.is_list(kind.value_type.field(key).type)}
    with suppress(TypeError, ValueError, OverflowError, pa.ArrowException):
        given = [cell and [optional | entity for entity in cell] for cell in cells]
        # In JSON, 1 is not 1.0.
        if json.dumps(pa.array(cells, kind).to_pylist(), sort_keys=True) == json.dumps(given, sort_keys=True):
            return Features.from_arrow_schema(pa.schema({"entities": kind}))["entities"]
    return None
