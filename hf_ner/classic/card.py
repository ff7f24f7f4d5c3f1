"""The model card of a classic model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_ner.shipping.cards import render_card

TEMPLATE = Path(__file__).with_name("card.md.jinja")


def write_card(
    model: Any,
    name: str,
    contents: Mapping[str, Any] | None = None,
    scores: Mapping[str, Mapping[str, Any]] | None = None,
    **described: str | None,
) -> str:
    """`contents` and `scores` are by split. `described` may give the language, license and dataset_name."""
    return render_card(
        TEMPLATE,
        name=name,
        kind=model.kind,
        library="hf-ner",
        config=model.config,
        contents=contents or {},
        scores=scores or {},
        settings=model.config.training,
        packages=("scipy", "torch"),
        details={"columns": model.unbuildable_columns()},
        **described,
    )
