"""A decoder as JSON, for an export to carry."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from .decoding import FlatDecoder, StockDecoder
from .lattice import Lattice
from .pointer_decoding import PointerDecoder
from .span_decoding import FragmentDecoder, HierarchicalDecoder, LayeredDecoder, SpanDecoder

_SAVED_CLASSES = (
    Lattice,
    FlatDecoder,
    StockDecoder,
    SpanDecoder,
    FragmentDecoder,
    LayeredDecoder,
    HierarchicalDecoder,
    PointerDecoder,
)


def decoder_to_json(value: Any) -> Any:
    if is_dataclass(value):
        own = {field.name: decoder_to_json(getattr(value, field.name)) for field in fields(value)}
        return {"class": type(value).__name__, "fields": own}
    if isinstance(value, np.ndarray):  # JSON has no number for -inf.
        return {"array": np.where(np.isneginf(value), "-inf", value.astype(object)).tolist(), "type": value.dtype.name}
    return list(map(decoder_to_json, value)) if isinstance(value, list) else value


def decoder_from_json(saved: Any) -> Any:
    if not isinstance(saved, dict):
        return list(map(decoder_from_json, saved)) if isinstance(saved, list) else saved
    if "array" in saved:
        return np.array(saved["array"], object).astype(saved["type"])
    named = {each.__name__: each for each in _SAVED_CLASSES}[saved["class"]]
    return named(**{name: decoder_from_json(value) for name, value in saved["fields"].items()})
