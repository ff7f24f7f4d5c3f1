"""Scoring a model on labelled text."""

import json
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_ner.classic import is_classic
from hf_ner.data.options import ReadOptions
from hf_ner.data.paths import user_path
from hf_ner.data.relabelling import Relabelling, types_in
from hf_ner.data.splits import Source, Sources, listed
from hf_ner.data.tagging import predictions
from hf_ner.evaluation import scoring
from hf_ner.evaluation.report import Report, build_report
from hf_ner.evaluation.scores import HISTORY_NAME
from hf_ner.inference.running import ModelOptions, from_config, model_of
from hf_ner.modeling.entities import Recognizer
from hf_ner.taggers.zero_shot import is_zero_shot

if TYPE_CHECKING:
    from hf_ner.inference.running import Model

logger = logging.getLogger(__name__)


def evaluate(
    model: "Model",
    data: Sources,
    *,
    split: str | None = None,
    against: "Model | Sequence[Model]" = (),
    train: Sources = (),
    precision: float | None = None,
    rename: Mapping[str, str] | None = None,
    drop: Iterable[str] = (),
    html: Source | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Report:
    """Score a model on labelled text. To score a file of predictions, use `hf_ner.score`.

    ```python
    print(hf_ner.evaluate("out", "test.conll", drop=["MISC"]).to_text())
    hf_ner.evaluate("new", "test.conll", against="old").to_dict()["comparison"]["broken"]
    # 12
    ```

    Args:
        model: A model's folder or Hub name, `openai:MODEL` or `gliner:NAME`. In Python, also a pipeline or a `Tagger`.
        data: A file, a folder or a Hub dataset. Several are read as one.
        split: Of data that has several. The default is test, or else validation.
        against: One or more older models, each for a paired test and a list of what was mended and what broke. Every
            other argument applies to them as it does to `model`.
        train: The training data, to score seen and unseen names and rare types apart.
        precision: Find the lowest score threshold that reaches this precision, such as 0.95.
        rename: The new name of each type that gets one, in the data and in the model's entities.
        drop: The types to leave out, of both.
        html: Where to write a page that shows each error in its text.
        overwrite: Replace a file at `html` that is not an earlier report.
        options: The arguments of `ModelOptions`, such as `min_score`, of `Rules` and of `ReadOptions`.
    """
    running = ModelOptions.take(options)
    reading, relabelling = ReadOptions(**options), Relabelling(rename, drop)
    scoring.check_precision(precision)
    page = scoring.page_output(html, [*listed(data), *listed(train), *running.files], overwrite)
    examples = scoring.gold_examples(data, reading, split)
    training = scoring.training_examples(train, reading, relabelling)
    rivals = list(against) if isinstance(against, Sequence) and not isinstance(against, str) else [against]
    # All are opened first, so that a mistake in the last one's name costs no tagging.
    ner, *others = pipelines = _open(running, [model, *rivals])
    relabelling.check(types_in(examples).union(*(each.tagger.schema.labels for each in pipelines)))
    labelled = relabelling.names(entity.label for example in examples for entity in example.entities)

    def judged(pipeline: Recognizer, name: str) -> Sequence[scoring.Pair]:
        if unknown := sorted(labelled - relabelling.names(pipeline.tagger.schema.labels)):
            logger.warning("%s does not know these types, so they all count as missed: %s.", name, ", ".join(unknown))
        return scoring.relabelled(list(predictions(pipeline, examples)), relabelling)

    report = build_report(
        judged(ner, "The model"),
        parents=relabelling.tree(ner.tagger.schema.parents),
        label_counts=relabelling.counts(from_config(ner, "label_counts", {})),
        train=training,
    )
    for number, (rival, pipeline) in enumerate(zip(rivals, others, strict=True), 1):
        name = os.fspath(rival) if isinstance(rival, str | os.PathLike) else f"other model {number}"
        report = report.compared_with(build_report(judged(pipeline, name)), name)
    if precision is not None:
        report = report.at_precision(precision)
    if page:
        name = Path(model).name if isinstance(model, str | os.PathLike) else "A model"
        title = f"{name} on {', '.join(Path(source).name for source in listed(data))}"
        transitions = getattr(model_of(ner), "transition_table", lambda: None)()
        scoring.write_page(report, page, title=title, history=_history(model), transitions=transitions)
    return report


def _open(running: ModelOptions, models: Sequence["Model"]) -> list[Recognizer]:
    """`device` and `dtype` are for those that have the choice, so that a model can be compared with its export."""
    options = [running] * len(models)
    if (running.device or running.dtype) and not all(are_fixed := list(map(_is_classic_or_export, models))):
        options = [replace(running, device=None, dtype=None) if is_fixed else running for is_fixed in are_fixed]
    return [own.pipeline(model, beside=models) for own, model in zip(options, models, strict=True)]


def _is_classic_or_export(model: "Model") -> bool:
    from hf_ner.models.loading import read_config
    from hf_ner.shipping.saving import EXPORT_TYPE

    if not isinstance(model, str | os.PathLike) or is_zero_shot(model):
        return False
    saved = read_config(os.path.expanduser(model))
    return is_classic(saved) or saved["model_type"] == EXPORT_TYPE


def _history(model: "Model") -> list[dict[str, float]] | None:
    if isinstance(model, str | os.PathLike) and (path := user_path(model) / HISTORY_NAME).is_file():
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            logger.warning("%s is damaged (%s), so the page has no training curves.", path, error)
    return None
