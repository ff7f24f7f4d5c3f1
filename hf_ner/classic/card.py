"""The model card of a classic model."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_ner.evaluation.card import render_card
from hf_ner.modeling.cards import is_edited, seal

TEMPLATE = Path(__file__).with_name("card.md.jinja")
_MODEL_IN_SNIPPET = re.compile(r'(?<=^ner = hf_ner\.load\()".*"(?=\)$)', re.MULTILINE)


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


def renamed(card: str, name: str) -> str:
    """A generated card whose usage snippet loads `name`. An edited card stays as it is."""
    if is_edited(card):
        return card
    body = card[: card.rindex("\n<!--")]
    return seal(_MODEL_IN_SNIPPET.sub(lambda _: json.dumps(name, ensure_ascii=False), body))
