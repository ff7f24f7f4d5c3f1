"""The commands that are one public function: its arguments are their flags, and they print what it returns."""

import json
import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

import hf_ner
from hf_ner.cli.flags import add_flags, keywords
from hf_ner.cli.reading import add_read_arguments
from hf_ner.data.report import Problem
from hf_ner.evaluation.tables import Table, format_table, printable
from hf_ner.modeling.errors import NerError

_BAR_LENGTH = 24
_LENGTH_NAMES = {
    "text_words": "text, in words",
    "text_characters": "text, in characters",
    "entity_characters": "entity, in characters",
}


@dataclass
class Command:
    """`function` is its name in `hf_ner`, and `add_options` adds the flags that go into its `**options`."""

    function: str
    add_options: Callable[[ArgumentParser], None] | None = add_read_arguments
    as_text: Callable[[Any], str] | None = None
    as_json: Callable[[Any], object] | None = None

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_flags(parser, getattr(hf_ner, self.function))
        if self.as_json:
            parser.add_argument("--json", action="store_true", help="Print one JSON object.")
        if self.add_options:
            self.add_options(parser)

    def run(self, args: Namespace) -> None:
        result = getattr(hf_ner, self.function)(**keywords(args, "json"))
        if self.as_json and args.json:
            print(json.dumps(self.as_json(result), ensure_ascii=False), flush=True)
        elif self.as_text:
            print(self.as_text(result), flush=True)


class Predict(Command):
    """Reads standard input by default, and shows a `--text` in colour on a terminal."""

    def run(self, args: Namespace) -> None:
        if not args.text and not args.data:
            if sys.stdin.isatty():
                raise NerError("Give a file to tag, or --text, or pipe text in.")
            args.data = "-"
        if args.data and " " in args.data and not os.path.exists(os.path.expanduser(args.data)):  # noqa: PTH110
            raise NerError(f"There is no file {args.data!r:.80}. To tag that text itself, put --text before it.")
        if args.text and sys.stderr.isatty() and "NO_COLOR" not in os.environ:
            args.on_tagged = lambda text, entities: print(hf_ner.highlight(text, entities).ansi(), file=sys.stderr)
        super().run(args)


class Serve(Command):
    """Ends with status 0 on SIGTERM, which uvicorn passes on once it has answered what it had accepted."""

    def run(self, args: Namespace) -> None:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        super().run(args)


def _add_rule_options(parser: ArgumentParser) -> None:
    add_flags(parser.add_argument_group("dictionaries and patterns"), hf_ner.Rules)


def _add_annotate_options(parser: ArgumentParser) -> None:
    _add_rule_options(parser)
    add_read_arguments(parser, without=("partial", "complete_for"))


def _add_running_options(parser: ArgumentParser) -> None:
    from hf_ner.inference.running import ModelOptions
    from hf_ner.taggers.zero_shot import ZeroShotOptions

    add_flags(parser.add_argument_group("running the model"), ModelOptions)
    add_flags(parser.add_argument_group("for openai:MODEL and gliner:NAME"), ZeroShotOptions)
    _add_rule_options(parser)


def _add_model_options(parser: ArgumentParser) -> None:
    _add_running_options(parser)
    add_read_arguments(parser)


def _add_predict_options(parser: ArgumentParser) -> None:
    from hf_ner.inference.masking import MaskOptions

    add_flags(parser.add_argument_group("masking"), MaskOptions)
    _add_model_options(parser)


def _features(strongest: Mapping[str, Mapping[str, float]]) -> str:
    lines = []
    for tag, features in strongest.items():
        lines += [tag, *(f"{weight:9.4f}  {feature}" for feature, weight in features.items()), ""]
    return "\n".join(map(printable, lines))


def _sizes(sizes: Mapping[str, int]) -> str:
    rows = [[name, size, f"{size / sum(sizes.values()):.1%}"] for name, size in sizes.items()]
    return format_table(Table(["split", "examples", "share"], rows))


def _summary(summary: Mapping[str, Any]) -> str:
    documents = f" in {summary['documents']:,} documents" if summary["documents"] else ""
    counts = [
        f"{summary['examples']:,} examples{documents}, {summary['entities']:,} entities, "
        f"{len(summary['labels']):,} types",
        f"{summary['examples_without_entities']:,} without entities, {summary['repeated_texts']:,} repeated texts",
    ]
    if summary["partial_examples"]:
        counts.append(f"{summary['partial_examples']:,} with partial labels")
    findings = [
        "Nesting: {nested:,} inside another, {crossing:,} crossing, {same_span:,} on the same span as another, "
        "{discontinuous:,} discontinuous; depth {depth}".format(**summary["nesting"]),
        "Problems:" if summary["problems"] else "Problems: none",
        *(printable(f"  - {Problem(**problem)}") for problem in summary["problems"]),
        f"Use --model {summary['model']}: {summary['model_reason']}.",
    ]
    tables = [format_table(table) for table in _summary_tables(summary) if table.rows]
    return "\n\n".join(["\n".join(counts), *tables, "\n".join(findings)])


def _summary_tables(summary: Mapping[str, Any]) -> Iterator[Table]:
    rows = [[name, split["examples"], split["entities"]] for name, split in summary["splits"].items()]
    yield Table(["split", "examples", "entities"], rows)
    most = max(summary["labels"].values(), default=1)
    rows = [
        [name, count, f"{count / summary['entities']:.1%}", "#" * round(_BAR_LENGTH * count / most)]
        for name, count in summary["labels"].items()
    ]
    yield Table(["type", "entities", "share", ""], rows)
    lengths = summary["lengths"]
    rows = [[title, *lengths[name].values()] for name, title in _LENGTH_NAMES.items() if name in lengths]
    yield Table(["length", "min", "median", "95%", "max"], rows)


FUNCTION_COMMANDS = {
    "annotate": Command("annotate", _add_annotate_options),
    "convert": Command("convert"),
    "evaluate": Command("evaluate", _add_model_options, methodcaller("to_text"), methodcaller("to_dict")),
    "features": Command("strongest_features", add_options=None, as_text=_features, as_json=dict),
    "inspect": Command("inspect", as_text=_summary, as_json=dict),
    "predict": Predict("predict", _add_predict_options),
    "sample": Command("write_sample", add_options=None),
    "score": Command("score", as_text=methodcaller("to_text"), as_json=methodcaller("to_dict")),
    "serve": Serve("serve", _add_running_options),
    "split": Command("split", as_text=_sizes),
}
