"""`hf-ner predict`."""

import argparse
import json
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hf_ner.cli.model_options import add_model_arguments, load_model
from hf_ner.cli.reading import add_read_arguments, read_options
from hf_ner.data.example import Example
from hf_ner.data.output import Output
from hf_ner.data.tagging import ColumnText, share_of, tagged
from hf_ner.data.texts import read_texts
from hf_ner.data.writing import to_record
from hf_ner.evaluation.highlight import highlight
from hf_ner.labelling.selection import least_confident
from hf_ner.modeling.errors import NerError

Tagged = tuple[Example, list[dict[str, Any]]]

_TEXTS_PER_PROCESS = 500
_MAX_NBEST = 1000
# A place that is less likely than this to be an entity gives no reason to label its text.
_FAINTEST_DOUBT = 0.02


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="a text per line, JSONL, CSV or any labelled data; by default stdin"
    )
    parser.add_argument("--text", action="append", help="tag this text instead of a file; may be repeated")
    parser.add_argument("--whole_files", action="store_true", help="each file is one text")
    parser.add_argument("--split", help="of data that has several; by default the test split")
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help="write here instead of to stdout")
    parser.add_argument("--overwrite", action="store_true", help="replace a file that is not this command's own output")
    parser.add_argument("--least_confident", type=int, metavar="N", help="write only the N texts to label next")
    group = parser.add_argument_group("columns", "The output of crf_test, for a template CRF, an MEMM or an HMM.")
    group.add_argument("--columns", action="store_true", help="write each word's row with its tag added, not JSONL")
    group.add_argument("--marginals", choices=("best", "all"), help="add the probability of that tag, or of all tags")
    group.add_argument("--nbest", type=int, metavar="N", help="write the N most probable taggings")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.text and args.file:
        raise NerError("Give either a file or --text, not both.")
    if not args.text and not args.file and sys.stdin.isatty():
        raise NerError("Give a file to tag, or --text, or pipe text in.")
    if args.file and " " in args.file and not Path(args.file).expanduser().exists():
        raise NerError(f"There is no file {args.file!r:.80}. To tag that text itself, put --text before it.")
    inputs = [None if args.text else args.file or "-", *args.dictionary, *args.patterns]
    target = Output(args.output, "predict", inputs, args.overwrite)
    if args.columns or args.marginals or args.nbest is not None:
        return _write_columns(args, target)
    options = {} if args.least_confident is None else {"near_misses": _FAINTEST_DOUBT}
    results = (_tag_across_processes if int(os.environ.get("WORLD_SIZE", 1)) > 1 else _tag)(args, **options)
    if int(os.environ.get("RANK", 0)):
        for _ in results:
            pass
        return
    if args.least_confident is not None:
        results = (
            (replace(example, fields=example.fields | {"confidence": confidence}), entities)
            for example, entities, confidence in least_confident(results, args.least_confident)
        )
    with target.text() as output:
        for example, entities in results:
            if args.text and sys.stderr.isatty() and "NO_COLOR" not in os.environ:
                print(highlight(example.text, entities).ansi(), file=sys.stderr)
            record = to_record(example) | {"entities": [_as_record(entity) for entity in entities]}
            output.write(json.dumps(record, ensure_ascii=False) + "\n")


def _write_columns(args: argparse.Namespace, target: Output) -> None:
    if args.nbest is not None and not 1 <= args.nbest <= _MAX_NBEST:
        raise NerError(f"--nbest must be between 1 and {_MAX_NBEST:,}, not {args.nbest}.")
    if args.min_score is not None or args.least_confident is not None or int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise NerError("--columns tags every word in one process, with no --min_score or --least_confident.")
    from hf_ner.cli.predict_columns import blocks

    with target.text() as output:
        output.writelines(blocks(load_model(args), args))


def _examples(args: argparse.Namespace) -> Iterator[Example]:
    if args.text:
        return map(Example, args.text)
    return read_texts(args.file or "-", read_options(args), args.whole_files, args.split)


def _tag(args: argparse.Namespace, **options: Any) -> Iterable[Tagged]:
    examples = _examples(args)
    # A mistake in the file shows before the model takes its time to load.
    first = list(islice(examples, 1))
    return tagged(load_model(args), chain(first, examples), **options)


def _tag_across_processes(args: argparse.Namespace, **options: Any) -> Iterator[Tagged]:
    """The first process reads a round of texts, every process tags a share, and the shares are joined in order."""
    import torch
    from accelerate import PartialState
    from accelerate.utils import broadcast_object_list, gather_object

    from hf_ner.modeling.batching import buffers, passages

    state = PartialState(cpu=not torch.accelerator.is_available())
    ner = load_model(args, state.device)
    examples = _examples(args) if state.is_main_process else iter(())
    together = passages(examples, lambda example: example.document_id, lambda example: len(example.text.split()))
    rounds = buffers(together, len, _TEXTS_PER_PROCESS * state.num_processes)
    while True:
        batch = list(chain.from_iterable(next(rounds, [])))
        (texts,) = broadcast_object_list([[ColumnText.from_example(example) for example in batch]])
        if not texts:
            break
        process = state.process_index, state.num_processes
        share = share_of([text.document_id for text in texts], *process, bool(ner.model.config.document_context))
        found = gather_object(ner(texts[share.start : share.stop], **options))
        yield from zip(batch, found, strict=state.is_main_process)
    state.destroy_process_group()


def _as_record(entity: dict[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in entity.items() if key not in ("entity_group", "start_word", "end_word")}
    return {"start": entity["start"], "end": entity["end"], "label": entity["entity_group"]} | rest
