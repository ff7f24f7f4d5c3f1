"""Whole runs of a model over data: `predict` and `evaluate`."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from hf_ner.classic import is_classic, load_classic
from hf_ner.data.converting import ExampleOutput, Format
from hf_ner.data.example import Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.paths import user_path
from hf_ner.data.reading import read_examples
from hf_ner.data.relabelling import Relabelling, types_in
from hf_ner.data.splits import Source, Sources, listed
from hf_ner.data.tagging import ColumnText, predictions, share_of, tagged
from hf_ner.data.texts import read_texts
from hf_ner.data.writing import Record
from hf_ner.evaluation import scoring
from hf_ner.evaluation.report import Report, build_report
from hf_ner.evaluation.scores import HISTORY_NAME
from hf_ner.labelling import selection
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.errors import NerError
from hf_ner.options import take_arguments
from hf_ner.taggers.protocol import Tagger
from hf_ner.taggers.rules import Preference, Rules, rule_files

if TYPE_CHECKING:
    from hf_ner.modeling.pipeline import NerPipeline

    Model = Source | NerPipeline | Tagger

logger = logging.getLogger(__name__)

T = TypeVar("T")
Tagged = tuple[Example, list[Record]]

_TEXTS_PER_PROCESS = 500
_MAX_NBEST = 1000
# A span that is less likely than this to be an entity gives no reason to label its text.
_NEAR_MISS_FLOOR = 0.02


@dataclass(frozen=True)
class ModelOptions:
    """How to run a model, and the rules beside it.

    Args:
        device: Such as `cpu` or `cuda:1`. The default is a GPU if there is one. A pipeline stays where it is.
        dtype: What a saved model's encoder runs in. The default is the fastest that the device has.
        batch_size: At most this many windows per encoder pass.
        min_score: Leave out entities that score less, or back off to a coarser type.
        prefer: Whose entity stays where the rules and the model conflict. By default, that of the rules.
        rules: The arguments of `Rules`.
    """

    device: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    batch_size: int | None = None
    min_score: float | None = None
    prefer: Preference | None = None
    rules: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def take(cls, keywords: dict[str, Any]) -> Self:
        """Removes its own from `keywords`, and those of `Rules`."""
        return cls(**take_arguments(keywords, cls), rules=take_arguments(keywords, Rules))

    def pipeline(self, model: "Model", only_tags: bool = False) -> Recognizer:
        """With `only_tags`, the caller will not ask for the model's config, which lets an export open without torch."""
        if not (self.prefer or any(self.rules.values())):
            return self._load(model, only_tags)
        rules = Rules(**self.rules)  # A mistake in them shows before the model takes its time to load.
        return rules.wrap(self._load(model, only_tags), self.prefer or "rules")

    def _load(self, model: "Model", only_tags: bool) -> Recognizer:
        given = {"batch_size": self.batch_size, "min_score": self.min_score}
        options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        if self.device in (None, "cpu") and not self.dtype and (tagger := _without_torch(model, only_tags)):
            return Recognizer(tagger, **options)
        import torch

        from hf_ner.modeling.pipeline import NerPipeline
        from hf_ner.taggers.loading import load

        if self.device:
            try:
                torch.empty(0, device=self.device)
            except (RuntimeError, AssertionError) as error:
                raise NerError(f"--device {self.device} is not available: {error}") from error
        if isinstance(model, str | os.PathLike):
            return load(model, device=self.device, dtype=self.dtype, **options)
        if isinstance(model, NerPipeline):
            own = {name: value for name, value in model.options.items() if name in (*given, "ignore_labels")}
            return NerPipeline(model.tagger, **own | options)
        return NerPipeline(model, device=self.device, dtype=self.dtype, **options)


def predict(
    model: "Model",
    data: Source | None = None,
    output: Source | None = None,
    *,
    text: str | Sequence[str] = (),
    to: Format | None = None,
    whole_files: bool = False,
    split: str | None = None,
    least_confident: int | None = None,
    columns: bool = False,
    marginals: Literal["best", "all"] | None = None,
    nbest: int | None = None,
    overwrite: bool = False,
    on_tagged: Callable[[str, list[Record]], None] | None = None,
    **options: Any,
) -> None:
    """Tag a file and write what is found, as a stream. For entities in memory, call the pipeline of `hf_ner.load`.

    Under `torchrun`, the processes share the texts and the first one writes.

    Args:
        model: A model's folder, or its name on the Hub. In Python, also a pipeline or any `Tagger`.
        data: A text per line, JSONL, a table, any labelled data, or `-` for standard input.
        output: Its extension decides the format, and a table has a row per entity. The default is standard output.
        text: One or more texts to tag instead of `data`.
        to: The format, where the extension leaves a choice.
        whole_files: Each file is one text.
        split: Of data that has several. The default is test, or else validation.
        least_confident: Write only this many texts, those that are most worth labelling next.
        columns: Write what `crf_test` would: each word's row with its tag. For a template CRF, an MEMM or an HMM.
        marginals: Add to those rows the probability of the `"best"` tag, or of `"all"`.
        nbest: Write those rows for this many of the most probable taggings.
        overwrite: Replace a file that is not an unedited output of `predict`.
        on_tagged: Called with each text and its entities, as they are written.
        options: The arguments of `ModelOptions`, such as `min_score`, of `Rules` and of `ReadOptions`.

    Example:
        >>> hf_ner.predict("out", "letters.csv", "found.xlsx", text_column="body")
    """
    running = ModelOptions.take(options)
    reading, texts = ReadOptions(**options), [text] if isinstance(text, str) else text
    if bool(texts) == (data is not None):
        raise NerError("Give either a file or --text, not both." if texts else "Give a file to tag, or --text.")
    columns = columns or bool(marginals) or nbest is not None
    target = ExampleOutput(
        output, "predict", [data, *rule_files(running.rules)], overwrite, to or ("conll" if columns else None)
    )
    examples = map(Example, texts) if data is None else read_texts(data, target.reading(reading), whole_files, split)
    is_distributed = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if columns:
        if running.min_score is not None or least_confident is not None or is_distributed:
            raise NerError("--columns tags every word in one process, with no --min_score or --least_confident.")
        if target.format != "conll":
            raise NerError(f"--columns writes CoNLL, not {target.format}. Leave one of the two out.")
        if nbest is not None and not 1 <= nbest <= _MAX_NBEST:
            raise NerError(f"--nbest must be between 1 and {_MAX_NBEST:,}, not {nbest}.")
        from hf_ner.classic.crfpp import crf_test

        has_rows = data is not None and not whole_files and (data == "-" or user_path(data).is_file())
        rows = crf_test(running.pipeline(model).tagger, str(data) if has_rows else examples, reading, marginals, nbest)
        with target.text() as file:
            return file.writelines(rows)
    near_misses = None if least_confident is None else _NEAR_MISS_FLOOR
    if is_distributed:
        results = _tag_across_processes(model, running, examples, near_misses)
    else:
        first = list(islice(examples, 1))  # A mistake in the file shows before the model takes its time to load.
        results = tagged(running.pipeline(model, only_tags=True), chain(first, examples), near_misses=near_misses)
    if int(os.environ.get("RANK", 0)):
        list(results)  # Tags this process's shares. Only the first one gets any results.
        return
    if least_confident is not None:
        results = (
            (replace(example, fields=example.fields | {"confidence": confidence}), entities)
            for example, entities, confidence in selection.least_confident(results, least_confident)
        )

    def records() -> Iterator[Tagged]:
        for example, entities in results:
            if on_tagged:
                on_tagged(example.text, entities)
            yield example, [_as_record(entity) for entity in entities]

    target.write_predictions(records(), keep_empty=least_confident is not None)


def evaluate(
    model: "Model",
    data: Sources,
    *,
    split: str | None = None,
    train: Sources = (),
    precision: float | None = None,
    rename: Mapping[str, str] | None = None,
    drop: Iterable[str] = (),
    html: Source | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Report:
    """Score a model on labelled text. To score a file of predictions, use `hf_ner.score`.

    Args:
        model: A model's folder, or its name on the Hub. In Python, also a pipeline or any `Tagger`.
        data: A file, a folder or a Hub dataset. Several are read as one.
        split: Of data that has several. The default is test, or else validation.
        train: The training data, to score seen and unseen names and rare types apart.
        precision: Find the lowest score threshold that reaches this precision, such as 0.95.
        rename: The new name of each type that gets one, in the data and in the model's entities.
        drop: The types to leave out, of both.
        html: Where to write a page that shows each error in its text.
        overwrite: Replace a file at `html` that is not an earlier report.
        options: The arguments of `ModelOptions`, such as `min_score`, of `Rules` and of `ReadOptions`.

    Example:
        >>> print(hf_ner.evaluate("out", "test.conll", drop=["MISC"]).to_text())
    """
    running = ModelOptions.take(options)
    reading, relabelling = ReadOptions(**options), Relabelling(rename, drop)
    scoring.check_precision(precision)
    page = scoring.page_output(html, [*listed(data), *listed(train), *rule_files(running.rules)], overwrite)
    examples = list(read_examples(data, reading, split, prefer=scoring.SCORED_SPLITS))
    training = scoring.training_examples(train, reading, relabelling)
    ner = running.pipeline(model)
    schema = ner.tagger.schema
    relabelling.check(types_in(examples) | set(schema.labels))
    labelled = {entity.label for example in examples for entity in example.entities}
    if unknown := sorted(relabelling.names(labelled) - relabelling.names(schema.labels)):
        logger.warning("The model does not know these types, so they all count as missed: %s.", ", ".join(unknown))
    report = build_report(
        scoring.relabelled(list(predictions(ner, examples)), relabelling),
        parents=relabelling.tree(schema.parents),
        label_counts=relabelling.counts(_from_config(ner, "label_counts", {})),
        train=training,
    )
    if precision is not None:
        report = report.at_precision(precision)
    if page:
        name = Path(model).name if isinstance(model, str | os.PathLike) else "A model"
        title = f"{name} on {', '.join(Path(source).name for source in listed(data))}"
        transitions = getattr(_model_of(ner), "transition_table", lambda: None)()
        scoring.write_page(report, page, title=title, history=_history(model), transitions=transitions)
    return report


def _without_torch(model: "Model", only_tags: bool) -> Tagger | None:
    """The tagger of a local model that needs neither torch nor transformers, which take seconds to import."""
    from hf_ner.shipping.saving import EXPORT_TYPE, EXPORT_VERSION, local_config

    if not isinstance(model, str | os.PathLike):
        return None
    if is_classic(config := local_config(model)):
        return load_classic(model)
    if only_tags and (config.get("model_type"), config.get("format_version")) == (EXPORT_TYPE, EXPORT_VERSION):
        from hf_ner.taggers.runner import SETTINGS_NAME, Runner

        if (user_path(model) / SETTINGS_NAME).is_file() and find_spec("onnxruntime"):
            return Runner(user_path(model)).tagger
    return None


def _model_of(ner: Recognizer) -> object:
    return getattr(ner, "model", None) or getattr(ner.tagger, "model", None)


def _from_config(ner: Recognizer, name: str, default: T) -> T:
    """What a trained model's config says beyond its schema. Other taggers need have neither."""
    return getattr(getattr(_model_of(ner), "config", None), name, None) or default


def _history(model: "Model") -> list[dict[str, float]] | None:
    if isinstance(model, str | os.PathLike) and (path := user_path(model) / HISTORY_NAME).is_file():
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            logger.warning("%s is damaged (%s), so the page has no training curves.", path, error)
    return None


def _tag_across_processes(
    model: "Model", running: ModelOptions, examples: Iterator[Example], near_misses: float | None
) -> Iterator[Tagged]:
    """The first process reads a round of texts, every process tags a share, and the shares are joined in order."""
    import torch
    from accelerate import PartialState
    from accelerate.utils import broadcast_object_list, gather_object

    from hf_ner.modeling.windows import buffers, passages

    state = PartialState(cpu=not torch.accelerator.is_available())
    ner = replace(running, device=running.device or str(state.device)).pipeline(model)
    examples = examples if state.is_main_process else iter(())
    together = passages(examples, lambda example: example.document_id, lambda example: len(example.text.split()))
    rounds = buffers(together, len, _TEXTS_PER_PROCESS * state.num_processes)
    while True:
        batch = list(chain.from_iterable(next(rounds, [])))
        (texts,) = broadcast_object_list([[ColumnText.from_example(example) for example in batch]])
        if not texts:
            break
        process = state.process_index, state.num_processes
        share = share_of([text.document_id for text in texts], *process, _from_config(ner, "document_context", False))
        found = gather_object(ner(texts[share.start : share.stop], near_misses=near_misses))
        yield from zip(batch, found, strict=state.is_main_process)
    state.destroy_process_group()


def _as_record(entity: Record) -> Record:
    rest = {key: value for key, value in entity.items() if key not in ("entity_group", "start_word", "end_word")}
    return {"start": entity["start"], "end": entity["end"], "label": entity["entity_group"]} | rest
