"""What a finished run shows to others: its card, and its upload to the Hub."""

from collections.abc import Mapping
from pathlib import Path

from hf_ner.evaluation.scores import Figures
from hf_ner.models.base import PretrainedNerModel
from hf_ner.models.loading import MODEL_TYPE_PREFIX
from hf_ner.shipping.cards import CARD_NAME, is_edited, render_card
from hf_ner.shipping.hub import advising_retry
from hf_ner.training.adapters import AnyModel, has_adapter, merged
from hf_ner.training.arguments import NerTrainingArguments
from hf_ner.training.preparation import PreparedData

_CARD_TEMPLATE = Path(__file__).with_name("card.md.jinja")


def run_card(
    model: PretrainedNerModel,
    args: NerTrainingArguments,
    data: PreparedData,
    scores: Mapping[str, Figures],
    hyperparameters: Mapping[str, object],
) -> str:
    config = model.config
    settings = {name: getattr(config, name) for name in config.options() if name != "hierarchy"}
    return render_card(
        _CARD_TEMPLATE,
        name=args.model_name,
        kind=config.model_type.removeprefix(MODEL_TYPE_PREFIX),
        library="transformers",
        config=config,
        contents=data.stats,
        scores=scores,
        settings={**settings, **hyperparameters},
        packages=("transformers", "torch"),
        details={"kept_types": data.kept_types},
        base_model=config.base_model,
        language=args.language,
        license=args.license,
        dataset_name=args.dataset_name,
    )


def push_run(
    model: AnyModel, args: NerTrainingArguments, repo_id: str, message: str, token: str | None, revision: str | None
) -> str:
    """Uploads the model, with any adapter merged into it, and with the card in `output_dir` if that was edited."""
    model = merged(model) if has_adapter(model) else model
    card = Path(args.output_dir, CARD_NAME)
    if card.exists() and is_edited(text := card.read_text(encoding="utf-8")):
        model.card = text
    options = args.push_options | {"token": token or args.hub_token, "revision": revision or args.hub_revision}
    with advising_retry(args.output_dir, repo_id, **options):
        return model.push_to_hub(repo_id, commit_message=message, **options)
