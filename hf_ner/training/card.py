"""The model card of a neural model's training run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_ner.modeling.configuration import MODEL_TYPE_PREFIX
from hf_ner.shipping.cards import render_card

TEMPLATE = Path(__file__).with_name("card.md.jinja")


def write_card(model: Any, args: Any, contents: Mapping[str, Any], scores: Mapping[str, Mapping[str, Any]]) -> str:
    """`contents` and `scores` are by split."""
    config = model.config
    settings = {name: getattr(config, name) for name in config.options() if name != "hierarchy"}
    return render_card(
        TEMPLATE,
        name=args.hub_model_id or Path(args.output_dir).absolute().name,
        kind=config.model_type.removeprefix(MODEL_TYPE_PREFIX),
        library="transformers",
        config=config,
        contents=contents,
        scores=scores,
        settings=settings | {name: getattr(args, name) for name in args.HYPERPARAMETERS},
        packages=("transformers", "torch"),
        base_model=config.base_model,
        language=args.language,
        license=args.license,
        dataset_name=args.dataset_name,
    )
