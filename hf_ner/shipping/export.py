"""Exporting a model to ONNX, and refusing an export that is worse than its original."""

import json
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from hf_ner.classic import is_classic
from hf_ner.data.example import Entity, Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.reading import DEFAULTS, read_examples
from hf_ner.data.splits import Sources
from hf_ner.data.tagging import predictions
from hf_ner.evaluation.scores import Counts, tally
from hf_ner.extras import check_installed
from hf_ner.modeling.decoder_files import decoder_to_json
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.models.configuration import CheckedConfig
from hf_ner.models.loading import read_config
from hf_ner.shipping.bundling import bundle
from hf_ner.shipping.cards import CARD_NAME, as_text, seal
from hf_ner.shipping.saving import CONFIG_NAME, EXPORT_TYPE, check_output_folder, model_folder, writing_model
from hf_ner.taggers.loading import load, load_model
from hf_ner.taggers.onnx import Exportable, save_beside_graph
from hf_ner.taggers.runner import SETTINGS_NAME, Runner

if TYPE_CHECKING:
    from datasets import Dataset

logger = logging.getLogger(__name__)

RUNNER_NAME = "runner.py"
_RUNNER_USE = (
    "It runs by itself, with only onnxruntime, tokenizers and NumPy:\n\n"
    f'```bash\npip install numpy onnxruntime tokenizers\npython {RUNNER_NAME} "Some text."\n```\n\n'
)

Tagged = list[tuple[Example, list[Entity]]]


class Comparison(NamedTuple):
    """F1 on the validation data, and the export's F1 with the original's entities as gold. All are from 0 to 1.

    On `partial` labels, the first two count only what those can judge: they compare the models, but are not their F1.
    """

    original_f1: float
    exported_f1: float
    agreement: float
    partial: bool = False
    strategy: str | None = None  # the `aggregation_strategy`, where the stock pipeline ran the export

    def __str__(self) -> str:
        how = f' under the stock pipeline with aggregation_strategy="{self.strategy}"' if self.strategy else ""
        return (
            f"{'Agreement with the partial labels' if self.partial else 'F1'} is {100 * self.original_f1:.2f} for the "
            f"original and {100 * self.exported_f1:.2f} for the export{how}, and their entities agree at "
            f"{100 * self.agreement:.2f}"
        )


def export_onnx(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    int8: bool = False,
    validation: "Sources | Dataset | list[Example] | None" = None,
    max_f1_loss: float = 0.5,
    overwrite: bool = False,
) -> Comparison | None:
    """Exports a model for fast prediction on CPUs. `hf_ner.load` runs the export, which appears whole or not at all.

    ```python
    comparison = hf_ner.export_onnx("out", "out-int8", int8=True, validation="dev.conll")
    ```

    Args:
        model: The folder or Hub name of one of our neural models, or of a stock token classifier.
        out: The folder to write.
        int8: Multiply in 8-bit integers. This needs `validation`.
        validation: Labelled text to compare the export with the original on: paths, a Hub name or a `Dataset`.
        max_f1_loss: The most F1, in points out of 100, that the export may lose on `validation`.
        overwrite: Replace an earlier export at `out`.
    """
    check_installed("onnx", "onnx_ir", "onnxruntime", "onnxscript", extra="onnx")
    if int8 and validation is None:
        raise NerError("int8 can ruin a model without a sign, so it needs labelled text to check: add --validation.")
    check_original(model, max_f1_loss)
    _check_folder(model_folder(out), overwrite)
    examples = None if validation is None else read_validation(validation)

    original = cast(Exportable, load_model(model, dtype="float32"))
    before = None if examples is None else _baseline(original, examples, max_f1_loss)
    with writing_model(out) as folder:
        write_export(original, folder, int8, [example.text for example in examples or ()])
        comparison = None if before is None else _compare(before, load(folder), max_f1_loss)
        card = export_card(original.config, "int8" if int8 else "fp32", comparison, original.tokenizer.is_fast)
        (folder / CARD_NAME).write_text(card, encoding="utf-8", newline="\n")
    return comparison


def write_export(model: Exportable, folder: Path, int8: bool = False, texts: Sequence[str] = ()) -> None:
    """Writes an fp32 `model` into the empty `folder` as an export, with no card and no check of its F1.

    int8 is a little more exact with `texts`, a sample of what the model will read.
    """
    from hf_ner.shipping import onnx_graph

    logger.info("Tracing the model, and checking the graph against it.")
    traced = onnx_graph.trace(model)
    onnx_graph.save_graph(onnx_graph.complete(traced, model), folder)
    onnx_graph.save_steps(model, folder)
    onnx_graph.check_graphs(model, folder)
    if int8:
        onnx_graph.save_graph(onnx_graph.complete(traced, model, int8, texts), folder)
    if model.tokenizer.is_fast:
        _save_runner(model, folder)
    else:
        logger.warning("The tokenizers library cannot run this model's tokenizer, so the export needs hf_ner.load.")
    save_beside_graph(model, folder, "int8" if int8 else "fp32")


def _save_runner(model: Exportable, folder: Path) -> None:
    """Its code, with only the decoder that this head has, and as plain data all that it would ask of the model."""
    head, schema = model.classifier, model.config.schema
    config = {key: value for key, value in model.config.to_dict().items() if not isinstance(value, dict)}
    config["window_size"] = model.text_encoder().window_size
    config.pop("_name_or_path", None)
    decoder = decoder_to_json(head.decoder())
    settings = {"config": config, "hidden_size": head.hidden_size, "schema": schema._asdict()}
    settings |= {"steps": list(head.steps()), "decoder": decoder}
    (folder / SETTINGS_NAME).write_text(json.dumps(settings) + "\n", encoding="utf-8")
    classes = sorted(set(re.findall(r'"class": "(\w+)"', json.dumps(decoder))))
    source = bundle(Runner.__module__, {"_SAVED_CLASSES": f"[{', '.join(classes)}]"})
    (folder / RUNNER_NAME).write_text(source, encoding="utf-8", newline="\n")


def check_original(model: str | os.PathLike[str], max_f1_loss: float) -> None:
    if not max_f1_loss >= 0:
        raise NerError(f"max_f1_loss is in F1 points, and must be 0 or more, not {max_f1_loss}.")
    if is_classic(saved := read_config(os.path.expanduser(model))):
        raise NerError(f"{model} has no neural network to work on, and is fast on a CPU already. Use it as it is.")
    if saved["model_type"] == EXPORT_TYPE:
        raise NerError(f"{model} is already an ONNX export. Start from the original model.")


def _check_folder(out: Path, overwrite: bool) -> None:
    if (out / CONFIG_NAME).exists():
        if read_config(out)["model_type"] != EXPORT_TYPE:
            raise NerError(f"{out} holds a model that is not an ONNX export. Give a new folder.")
        if not overwrite:
            raise NerError(f"{out} already holds an export. Give a new folder, or replace it with --overwrite.")
    check_output_folder(out, EXPORT_TYPE, overwrite=overwrite)


def read_validation(validation: "Sources | Dataset | list[Example]", options: ReadOptions = DEFAULTS) -> list[Example]:
    items = [validation] if isinstance(validation, str | os.PathLike) else validation
    if isinstance(items, list | tuple):
        if examples := [item for item in items if isinstance(item, Example)]:
            return examples
        if paths := [item for item in items if isinstance(item, str | os.PathLike)]:
            return list(read_examples(paths, options, prefer=("validation", "test")))
    from hf_ner.data.dataset import as_ner_dataset, examples_of

    return list(examples_of(as_ner_dataset(items))) if items else []


def _baseline(original: Exportable, examples: Sequence[Example], max_f1_loss: float) -> Tagged:
    logger.info("Tagging %s validation texts with the original.", f"{len(examples):,}")
    tagged = list(predictions(NerPipeline(original, device="cpu", half_precision=False), examples))
    check_baseline(tagged, original.config, max_f1_loss)
    return tagged


def check_baseline(tagged: Tagged, config: CheckedConfig, max_f1_loss: float) -> None:
    """Refuses validation data on which any export would pass, even one that finds nothing."""
    if (points := 100 * tally(tagged).agreement) <= max_f1_loss:
        raise NerError(
            f"The original scores {points:.2f} on the validation data and may lose {max_f1_loss:g}, so comparing "
            f"would prove nothing. Give text with entities that it finds, of the types {_types(config)}."
        )


def compare(before: Tagged, after: Sequence[list[Entity]]) -> Comparison:
    original, between = tally(before), Counts()
    for (_, expected), found in zip(before, after, strict=True):
        between.add(expected, found)
    exported = tally(zip((example for example, _ in before), after, strict=True))
    return Comparison(original.agreement, exported.agreement, between.scores()["f1"], original.is_partial)


def _compare(before: Tagged, exported: NerPipeline, max_f1_loss: float) -> Comparison:
    logger.info("Tagging them with the export.")
    comparison = compare(before, [found for _, found in predictions(exported, (example for example, _ in before))])
    if (loss := 100 * (comparison.original_f1 - comparison.exported_f1)) > max_f1_loss:
        raise NerError(
            f"{comparison}. That loses {loss:.2f} points where {max_f1_loss:g} are allowed, so nothing was written. "
            "Export without --int8, or raise --max_f1_loss."
        )
    return comparison


def _types(config: CheckedConfig) -> str:
    return ", ".join(config.labels[:20]) + (f" and {len(config.labels) - 20} more" if len(config.labels) > 20 else "")


def describe(config: CheckedConfig, form: str) -> str:
    """The first sentences of a card."""
    origin = f" It derives from {as_text(config.base_model)}, whose licence applies." if config.base_model else ""
    return f"A named-entity model for {as_text(_types(config))}, {form}.{origin}"


def export_card(config: CheckedConfig, precision: str, comparison: Comparison | str | None, has_runner: bool) -> str:
    checked = f" {comparison}, on the validation data." if comparison else ""
    return seal(
        "---\npipeline_tag: token-classification\ntags:\n- hf-ner\n- onnx\n---\n\n"
        f"{describe(config, f'exported to ONNX in {precision}')}{checked}\n\n"
        f"{_RUNNER_USE * has_runner}hf-ner opens it, with its `onnx` extra. transformers' `pipeline` cannot.\n\n"
        '```python\nimport hf_ner\n\nner = hf_ner.load(FOLDER_OR_REPO)\nner("Some text.")\n```\n'
    )
