"""Tagging a file, in one process or several."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Literal

from hf_ner.data.converting import ExampleOutput, Format
from hf_ner.data.example import Entity, Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.paths import user_path
from hf_ner.data.splits import Source, Sources, listed
from hf_ner.data.tagging import ColumnText, as_record, read_together, reads_documents, share_of, tagged
from hf_ner.data.texts import read_texts
from hf_ner.data.writing import Record
from hf_ner.inference.masking import MaskOptions
from hf_ner.inference.resuming import Journal
from hf_ner.inference.running import ModelOptions
from hf_ner.labelling import selection
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.errors import NerError

if TYPE_CHECKING:
    from hf_ner.inference.running import Model

Tagged = tuple[Example, list[Record]]
TagChunk = Callable[[list[ColumnText]], list[list[Record]]]

_MAX_NBEST = 1000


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
    word_budget: int | None = None,
    labelled: Sources = (),
    columns: bool = False,
    marginals: Literal["best", "all"] | None = None,
    nbest: int | None = None,
    overwrite: bool = False,
    on_tagged: Callable[[str, list[Record]], None] | None = None,
    **options: Any,
) -> None:
    """Tag a file and write what is found, as a stream. For entities in memory, call the pipeline of `hf_ner.load`.

    If it is stopped, the same call goes on where it was. Under `torchrun`, the processes share the texts and the first
    one writes.

    ```python
    hf_ner.predict("out", "letters.csv", "found.xlsx", text_column="body")
    ```

    Args:
        model: A model's folder or Hub name, `openai:MODEL` or `gliner:NAME`. In Python, also a pipeline or a `Tagger`.
        data: A text per line, JSONL, a table, any labelled data, or `-` for standard input.
        output: Its extension decides the format, and a table has a row per entity. The default is standard output.
        text: One or more texts to tag instead of `data`.
        to: The format, where the extension leaves a choice.
        whole_files: Each file is one text.
        split: Of data that has several. The default is test, or else validation.
        least_confident: Write only this many texts, those that are most worth labelling next.
        word_budget: Write only the texts that are most worth labelling next, up to this many words in all.
        labelled: Data whose texts those two leave out, such as the training set or a Label Studio export.
        columns: Write what `crf_test` would: each word's row with its tag. For a template CRF, an MEMM or an HMM.
        marginals: Add to those rows the probability of the `"best"` tag, or of `"all"`.
        nbest: Write those rows for this many of the most probable taggings.
        overwrite: Replace a file that is not an unedited output of `predict`.
        on_tagged: Called with each text and its entities, as they are written.
        options: The arguments of `ModelOptions`, such as `min_score`, of `MaskOptions`, such as `mask`, of `Rules`
            and of `ReadOptions`.
    """
    running, masking = ModelOptions.take(options), MaskOptions.take(options)
    reading, texts = ReadOptions(**options), [text] if isinstance(text, str) else text
    if bool(texts) == (data is not None):
        raise NerError("Give either a file or --text, not both." if texts else "Give a file to tag, or --text.")
    columns = columns or bool(marginals) or nbest is not None
    budget = None if least_confident is word_budget is None else selection.Budget(least_confident, word_budget)
    if labelled and not budget:
        raise NerError("--labelled is for choosing what to label next. Add --word_budget or --least_confident.")
    inputs = [data, *listed(labelled), *running.files, *(masking.files if masking else ())]
    target = ExampleOutput(output, "predict", inputs, overwrite, to or ("conll" if columns else None))
    reading = target.reading(reading)
    examples = map(Example, texts) if data is None else read_texts(data, reading, whole_files, split)
    journal = Journal(model, running, data, target)
    if masking:
        if columns or budget or _processes() > 1:
            raise NerError("--mask writes every text, in one process, with no --columns and no choice of texts.")
        return masking.write(model, running, examples, target, journal, on_tagged)
    if columns:
        _check_columns(target, nbest, is_filtered=running.min_score is not None or budget is not None)
        has_rows = data is not None and not whole_files and (data == "-" or user_path(data).is_file())
        rows = _columns(
            running.pipeline(model), str(data) if has_rows else examples, reading, journal, marginals, nbest
        )
        with journal, target.text() as file:
            return file.writelines(rows)

    done = list(selection.every_text(labelled, target.reading(ReadOptions())))
    near_misses = selection.NEAR_MISS_FLOOR if budget else None
    tagging = replace(running, min_score=None) if budget else running  # The unsure entities are the ones to choose by.
    results = _tag(model, tagging, examples, journal, target.types, near_misses=near_misses)
    if int(os.environ.get("RANK", 0)):
        list(results)  # Tags this process's shares. Only the first one gets any results.
        return
    with journal:
        chosen = selection.choose(results, budget, done, running.min_score or 0) if budget else results
        target.write_predictions(_records(chosen, on_tagged), keep_empty=budget is not None)


def _tag(
    model: "Model",
    running: ModelOptions,
    examples: Iterator[Example],
    journal: Journal,
    types: set[str],
    **options: Any,
) -> Iterator[Tagged]:
    """Each example with what the pipeline gives for it under `options`. `types` receives those of the model."""
    if _processes() > 1:
        return _tag_across_processes(model, running, examples, journal, types, options)
    examples = chain(list(islice(examples, 1)), examples)  # A mistake in the file shows before the model loads.
    ner = running.pipeline(model, only_tags=True)
    types.update(ner.tagger.schema.labels)
    if journal.path is None:
        return tagged(ner, examples, **options)
    return _tag_in_chunks(ner, partial(ner, **options), examples, journal, options)


def _tag_in_chunks(
    ner: Recognizer, tag: TagChunk, examples: Iterable[Example], journal: Journal, options: dict[str, Any]
) -> Iterator[Tagged]:
    """The journal gets the entities without their words, which masking must leave in no file."""

    def work(chunk: list[Example]) -> list[list[Record]]:
        found = tag(list(map(ColumnText.from_example, chunk)))
        return [[entity | {"word": None} for entity in entities] for entities in found]

    groups = read_together(ner, examples, ColumnText.from_example)
    for example, entities in journal.run(work, groups, lambda example: len(example.text), options, _processes()):
        yield example, [each | {"word": Entity.from_prediction(each).text_in(example.text)} for each in entities]


def _tag_across_processes(
    model: "Model",
    running: ModelOptions,
    examples: Iterator[Example],
    journal: Journal,
    types: set[str],
    options: dict[str, Any],
) -> Iterator[Tagged]:
    """The first process reads a chunk of texts, every process tags a share, and the shares are joined in order."""
    # Imported later, this would keep the process group as a default argument, and its threads can abort the exit.
    import torch.distributed.nn
    from accelerate import PartialState
    from accelerate.utils import broadcast_object_list, gather_object

    state = PartialState(cpu=not torch.accelerator.is_available())
    ner = replace(running, device=running.device or str(state.device)).pipeline(model)
    types.update(ner.tagger.schema.labels)

    def tag(chunk: list[ColumnText]) -> list[list[Record]]:
        (texts,) = broadcast_object_list([chunk])
        ids = [text.document_id for text in texts]
        share = share_of(ids, state.process_index, state.num_processes, reads_documents(ner))
        return gather_object(ner(texts[share.start : share.stop], **options))

    if state.is_main_process:
        yield from _tag_in_chunks(ner, tag, examples, journal, options)
    while tag([]):  # The others help until the first has no chunk left, and sends an empty one.
        pass
    state.destroy_process_group()


def _processes() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def _records(results: Iterable[Tagged], on_tagged: Callable[[str, list[Record]], None] | None) -> Iterator[Tagged]:
    for example, entities in results:
        if on_tagged:
            on_tagged(example.text, entities)
        yield example, list(map(as_record, entities))


def _check_columns(target: ExampleOutput, nbest: int | None, is_filtered: bool) -> None:
    if is_filtered or _processes() > 1:
        raise NerError("--columns tags every word in one process, with no --min_score and no choice of texts.")
    if target.format != "conll":
        raise NerError(f"--columns writes CoNLL, not {target.format}. Leave one of the two out.")
    if nbest is not None and not 1 <= nbest <= _MAX_NBEST:
        raise NerError(f"--nbest must be between 1 and {_MAX_NBEST:,}, not {nbest}.")


def _columns(
    ner: Recognizer,
    data: Source | Iterable[Example],
    reading: ReadOptions,
    journal: Journal,
    marginals: Literal["best", "all"] | None,
    nbest: int | None,
) -> Iterator[str]:
    """What `crf_test` would write, a sentence at a time."""
    from hf_ner.classic.crfpp import crf_test, crf_test_input

    results = journal.run(
        lambda chunk: list(crf_test(ner.tagger, chunk, marginals, nbest)),
        ([rows] for rows in crf_test_input(ner.tagger, data, reading)),
        lambda rows: len(rows.sentence.text),
        (marginals, nbest),
    )
    return (block for _, block in results)
