"""`hf-ner predict`."""

import argparse
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain, islice, tee
from typing import Any

from hf_ner.classic.sentences import ColumnText
from hf_ner.cli.model_options import add_model_arguments, load_model
from hf_ner.cli.reading import add_read_arguments, read_options
from hf_ner.data.atomic import atomic_write
from hf_ner.data.example import Example
from hf_ner.data.texts import read_texts
from hf_ner.data.writing import to_record
from hf_ner.evaluation.highlight import highlight
from hf_ner.modeling.errors import NerError

Tagged = tuple[Example, list[dict[str, Any]]]

_TEXTS_PER_PROCESS = 500
_MAX_NBEST = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="a text per line, JSONL, CSV or any labelled data; by default stdin"
    )
    parser.add_argument("--text", action="append", help="tag this text instead of a file; may be repeated")
    parser.add_argument("--whole_files", action="store_true", help="each file is one text")
    parser.add_argument("--split", help="of data that has several; by default the test split")
    parser.add_argument("-o", "--output", metavar="FILE", help="write here instead of to stdout")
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
    if args.columns or args.marginals or args.nbest is not None:
        return _write_columns(args)
    tagged = _tag_across_processes(args) if int(os.environ.get("WORLD_SIZE", 1)) > 1 else _tag(args)
    if int(os.environ.get("RANK", 0)):
        for _ in tagged:
            pass
        return
    with atomic_write(args.output) if args.output else nullcontext(sys.stdout) as output:
        for example, entities in tagged:
            if args.text and sys.stderr.isatty() and "NO_COLOR" not in os.environ:
                print(highlight(example.text, entities).ansi(), file=sys.stderr)
            record = to_record(example) | {"entities": [_as_record(entity) for entity in entities]}
            output.write(json.dumps(record, ensure_ascii=False) + "\n")


def _write_columns(args: argparse.Namespace) -> None:
    if args.nbest is not None and not 1 <= args.nbest <= _MAX_NBEST:
        raise NerError(f"--nbest must be between 1 and {_MAX_NBEST:,}, not {args.nbest}.")
    if args.min_score is not None or int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise NerError("--columns tags every word, in one process. Leave out --min_score and any launcher.")
    from hf_ner.cli.predict_columns import blocks

    with atomic_write(args.output) if args.output else nullcontext(sys.stdout) as output:
        output.writelines(blocks(load_model(args), args))


def _examples(args: argparse.Namespace) -> Iterator[Example]:
    if args.text:
        return map(Example, args.text)
    return read_texts(args.file or "-", read_options(args), args.whole_files, args.split)


def _tag(args: argparse.Namespace) -> Iterable[Tagged]:
    examples = _examples(args)
    # A mistake in the file shows before the model takes its time to load.
    examples, inputs = tee(chain(list(islice(examples, 1)), examples))
    return zip(examples, load_model(args)(map(ColumnText.from_example, inputs)), strict=True)


def _tag_across_processes(args: argparse.Namespace) -> Iterator[Tagged]:
    """The first process reads a round of texts, every process tags a share, and the shares are joined in order."""
    import torch
    from accelerate import PartialState
    from accelerate.utils import broadcast_object_list, gather_object

    state = PartialState(cpu=not torch.accelerator.is_available())
    ner = load_model(args, state.device)
    examples = _examples(args) if state.is_main_process else iter(())
    while True:
        batch = list(islice(examples, _TEXTS_PER_PROCESS * state.num_processes))
        (texts,) = broadcast_object_list([[ColumnText.from_example(example) for example in batch]])
        if not texts:
            break
        first, last = (len(texts) * (state.process_index + edge) // state.num_processes for edge in (0, 1))
        yield from zip(batch, gather_object(ner(texts[first:last])), strict=state.is_main_process)
    state.destroy_process_group()


def _as_record(entity: dict[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in entity.items() if key not in ("entity_group", "start_word", "end_word")}
    return {"start": entity["start"], "end": entity["end"], "label": entity["entity_group"]} | rest
