"""Exporting a model to ONNX, and refusing an export that is worse than its original."""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hf_ner.classic import is_classic
from hf_ner.data.atomic import atomic_path
from hf_ner.data.example import Entity, Example
from hf_ner.data.reading import read_examples
from hf_ner.data.tagging import predictions
from hf_ner.evaluation.scores import Tally, tally
from hf_ner.modeling.errors import NerError
from hf_ner.models.loading import read_config
from hf_ner.shipping.cards import CARD_NAME, seal
from hf_ner.shipping.loading import load
from hf_ner.shipping.onnx_model import is_export, save_around_graph
from hf_ner.shipping.onnx_session import require

logger = logging.getLogger(__name__)

Tagged = list[tuple[Example, list[Entity]]]


class Comparison(NamedTuple):
    """F1 on the validation data, and the export's F1 with the original's entities as gold. All are from 0 to 1."""

    original_f1: float
    exported_f1: float
    agreement: float

    def __str__(self) -> str:
        return (
            f"F1 is {100 * self.original_f1:.2f} for the original and {100 * self.exported_f1:.2f} for the export, "
            f"and their entities agree at {100 * self.agreement:.2f}"
        )


def export_onnx(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    int8: bool = False,
    validation: Any = None,
    max_f1_loss: float = 0.5,
    overwrite: bool = False,
) -> Comparison | None:
    """Writes the folder `out`, which `hf_ner.load` runs with ONNX Runtime. It appears whole or not at all.

    Args:
        model: The folder or Hub name of one of our neural models, or of a stock token classifier.
        int8: Multiply in 8-bit integers. This needs `validation`.
        validation: Labelled text to compare the export with the original on: a path, a Hub name or a `Dataset`.
        max_f1_loss: The most F1, in points out of 100, that the export may lose on `validation`.
        overwrite: Replace an earlier export at `out`.
    """
    require("onnx", "onnx_ir", "onnxruntime", "onnxscript")
    from hf_ner.shipping.onnx_graph import check_graph, save_graph, trace
    from hf_ner.shipping.onnx_int8 import quantize

    if int8 and validation is None:
        raise NerError("int8 can ruin a model without a sign, so it needs labelled text to check: add --validation.")
    if not max_f1_loss >= 0:
        raise NerError(f"max_f1_loss is in F1 points, and must be 0 or more, not {max_f1_loss}.")
    if is_classic(saved := read_config(model)):
        raise NerError(f"{model} has no neural network to export, and is fast on a CPU already. Use it as it is.")
    if is_export(saved):
        raise NerError(f"{model} is already an ONNX export. Export from the original model.")
    examples = None if validation is None else _examples(validation)

    with _new_folder(Path(out), overwrite) as folder:
        ner = load(model, device="cpu")
        original = ner.model.float().eval()
        before = None if examples is None else _baseline(ner, examples, max_f1_loss)
        logger.info("Tracing the model, and checking the graph against it.")
        graph = trace(original)
        save_graph(graph, folder)
        check_graph(original, folder)
        if int8:
            quantize(graph)
            save_graph(graph, folder)
        precision = "int8" if int8 else "fp32"
        save_around_graph(original, folder, precision)
        exported = load(folder)
        comparison = None if before is None else _compare(before, exported, max_f1_loss)
        (folder / CARD_NAME).write_text(_card(original.config, precision, comparison), encoding="utf-8", newline="\n")
    return comparison


def _examples(validation: Any) -> list[Example]:
    if isinstance(validation, str | os.PathLike):
        return list(read_examples(validation, prefer=("validation", "test")))
    if isinstance(validation, list) and all(isinstance(example, Example) for example in validation):
        return validation
    from hf_ner.data.dataset import as_ner_dataset, examples_of

    return list(examples_of(as_ner_dataset(validation)))


def _baseline(ner: Any, examples: Sequence[Example], max_f1_loss: float) -> Tagged:
    logger.info("Tagging %s validation texts with the original.", f"{len(examples):,}")
    tagged = list(predictions(ner, examples))
    # Any export would pass, even one that finds nothing.
    if (points := 100 * _f1(tally(tagged))) <= max_f1_loss:
        raise NerError(
            f"The original scores F1 {points:.2f} on the validation data and may lose {max_f1_loss:g}, so comparing "
            f"would prove nothing. Give text with entities that it finds, of the types {_types(ner.model.config)}."
        )
    return tagged


def _compare(before: Tagged, exported: Any, max_f1_loss: float) -> Comparison:
    logger.info("Tagging them with the export.")
    after = list(predictions(exported, (example for example, _ in before)))
    agreement = Tally()
    for (_, original), (_, found) in zip(before, after, strict=True):
        agreement.add(original, found)
    comparison = Comparison(_f1(tally(before)), _f1(tally(after)), _f1(agreement))
    if (loss := 100 * (comparison.original_f1 - comparison.exported_f1)) > max_f1_loss:
        raise NerError(
            f"{comparison}. That loses {loss:.2f} points where {max_f1_loss:g} are allowed, so nothing was written. "
            "Export without --int8, or raise --max_f1_loss."
        )
    return comparison


def _f1(counts: Tally) -> float:
    return counts.agreement


def _types(config: Any) -> str:
    return ", ".join(config.labels[:20]) + (f" and {len(config.labels) - 20} more" if len(config.labels) > 20 else "")


@contextmanager
def _new_folder(out: Path, overwrite: bool) -> Iterator[Path]:
    """A draft of `out`. An earlier export stays in place until the new one is complete."""
    _check_free(out, overwrite)
    with ExitStack() as cleanup, atomic_path(out) as draft:
        draft.mkdir()
        yield draft
        _check_free(out, overwrite)
        if out.exists():
            aside = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".replaced-", dir=draft.parent))
            out.resolve().replace(Path(aside, "old"))


def _check_free(out: Path, overwrite: bool) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    try:
        saved = read_config(out)
    except NerError:
        saved = {}
    if not is_export(saved):
        raise NerError(f"{out} already exists and is not an ONNX export. Give a new folder.")
    if not overwrite:
        raise NerError(f"{out} already holds an export. Give a new folder, or replace it with --overwrite.")
    if others := sorted({file.name for file in out.iterdir()} - set(saved["files"])):
        raise NerError(f"Replacing {out} would delete {others[0]}, which is not part of the export. Move it first.")


def _card(config: Any, precision: str, comparison: Comparison | None) -> str:
    origin = f" It derives from `{config.base_model}`, whose licence applies." if config.base_model else ""
    checked = f" On the validation data, {comparison}." if comparison else ""
    return seal(
        "---\npipeline_tag: token-classification\ntags:\n- hf-ner\n- onnx\n---\n\n"
        f"A named-entity model for {_types(config)}, exported to ONNX in {precision}.{origin}{checked}\n\n"
        "It needs hf-ner with its `onnx` extra: transformers' `pipeline` cannot open it.\n\n"
        '```python\nimport hf_ner\n\nner = hf_ner.load(FOLDER_OR_REPO)\nner("Some text.")\n```\n'
    )
