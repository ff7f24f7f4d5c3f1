"""What the cards of all trained models share. A card holds no training text and no local path."""

import json
import re
from collections.abc import Mapping, Sequence
from enum import Enum
from importlib.metadata import version
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData
from jinja2 import Template

from hf_ner.modeling.cards import seal
from hf_ner.modeling.tree import path_to
from hf_ner.version import __version__

_BASE = Path(__file__).with_name("templates") / "card.md.jinja"
# What Markdown, HTML or a table could take for markup. An underscore inside a word is safe.
_MARKUP = re.compile(r"[\x00-\x1f!\"#$&'*<>@\[\\\]`{|}~:]|(?<![^\W_])_|_(?![^\W_])|^[-+]|(?<=\d)[.)](?= |$)")


def render_card(
    template: Path,
    *,
    name: str,
    kind: str,
    library: str,
    config: Any,
    contents: Mapping[str, Any],
    scores: Mapping[str, Mapping[str, Any]],
    settings: Mapping[str, Any],
    packages: Sequence[str],
    details: Mapping[str, Any] | None = None,
    base_model: str | None = None,
    language: str | None = None,
    license: str | None = None,
    dataset_name: str | None = None,
) -> str:
    """`template` extends `base`, and also sees `details`. `contents` and `scores` are by split."""
    metadata = ModelCardData(
        model_name=name,
        library_name=library,
        pipeline_tag="token-classification",
        tags=["hf-ner", "named-entity-recognition", kind],
        base_model=base_model,
        language=[code.strip() for code in language.split(",")] if language else None,
        license=license,
        eval_results=_results(scores, dataset_name or "unnamed") or None,
    )
    parents = config.parents()
    card = ModelCard.from_template(
        metadata,
        template_str=template.read_text(encoding="utf-8"),
        base=Template(_BASE.read_text(encoding="utf-8")),
        text=as_text,
        name=name,
        quoted_name=json.dumps(name, ensure_ascii=False),
        kind=kind,
        config=config,
        paths=sorted(path_to(label, parents) for label in config.labels),
        contents=contents,
        scores=scores,
        settings={name: value for name, value in settings.items() if value not in (None, -1, {})},
        versions={"hf-ner": __version__} | {package: version(package) for package in packages},
        **details or {},
    )
    return seal(str(card))


def as_text(value: Any) -> str:
    """`value` as Markdown that shows it literally, also in a table's cell."""
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", str(value.value if isinstance(value, Enum) else value))


def _results(scores: Mapping[str, Mapping[str, Any]], dataset_name: str) -> list[EvalResult]:
    return [
        EvalResult(
            task_type="token-classification",
            task_name="Named Entity Recognition",
            dataset_type=dataset_name,
            dataset_name=dataset_name,
            dataset_split=split,
            metric_type=metric,
            metric_value=round(figures[metric], 4),
        )
        for split, figures in scores.items()
        for metric in ("f1", "precision", "recall")
    ]
