"""Tagging a file, in one process or several."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Literal

from hf_ner.data.converting import ExampleOutput, Format
from hf_ner.data.example import Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.paths import user_path
from hf_ner.data.splits import Source
from hf_ner.data.tagging import ColumnText, share_of, tagged
from hf_ner.data.texts import read_texts
from hf_ner.data.writing import Record
from hf_ner.inference.running import ModelOptions, from_config
from hf_ner.labelling import selection
from hf_ner.modeling.errors import NerError
from hf_ner.taggers.rules import rule_files

if TYPE_CHECKING:
    from hf_ner.inference.running import Model

Tagged = tuple[Example, list[Record]]

_TEXTS_PER_PROCESS = 500
_MAX_NBEST = 1000
# A span that is less likely than this to be an entity gives no reason to label its text.
_NEAR_MISS_FLOOR = 0.02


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


def _tag_across_processes(
    model: "Model", running: ModelOptions, examples: Iterator[Example], near_misses: float | None
) -> Iterator[Tagged]:
    """The first process reads a round of texts, every process tags a share, and the shares are joined in order."""
    # Imported later, this would keep the process group as a default argument, and its threads can abort the exit.
    import torch.distributed.nn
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
        share = share_of([text.document_id for text in texts], *process, from_config(ner, "document_context", False))
        found = gather_object(ner(texts[share.start : share.stop], near_misses=near_misses))
        yield from zip(batch, found, strict=state.is_main_process)
    state.destroy_process_group()


def _as_record(entity: Record) -> Record:
    rest = {key: value for key, value in entity.items() if key not in ("entity_group", "start_word", "end_word")}
    return {"start": entity["start"], "end": entity["end"], "label": entity["entity_group"]} | rest
