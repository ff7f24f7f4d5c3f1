"""The entry point. It imports only the subcommand that runs, so that light commands start fast."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from hf_ner.cli.flags import Parser
from hf_ner.data.atomic import use_utf8_stdout
from hf_ner.modeling.errors import NerError
from hf_ner.version import __version__

# Each has `add_arguments(parser)` and `run(args)`, in `FUNCTION_COMMANDS` or as a module of this package. One that
# parses its own flags sets a default for `words`, and gets them there.
COMMANDS = {
    "train": "fine-tune a model on labelled text",
    "predict": "tag text, writing JSONL or a table",
    "evaluate": "score a model on labelled text",
    "score": "score a file of predictions against gold labels",
    "inspect": "describe labelled text and list its problems",
    "audit": "list the labels that are likeliest to be wrong",
    "convert": "rewrite labelled text in another format, or with other types",
    "split": "divide labelled text into train, validation and test",
    "sample": "write a small labelled sample to try things on",
    "export": "write a model as ONNX, for fast prediction on CPUs, or as a plain transformers model",
    "compress": "write the fastest version of a model that keeps its F1",
    "serve": "answer requests for entities over HTTP",
    "push": "upload a model to the Hugging Face Hub",
    "annotate": "label raw text from dictionaries and patterns",
    "distill": "train a model on raw text that other models or rules label",
    "features": "list the strongest features of a template CRF, an MEMM or an HMM",
    "import-crfpp": "turn a CRF++ text model into a template CRF",
}
USER_ERROR, INTERRUPTED, BROKEN_PIPE = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    use_utf8_stdout()
    args = _parse(list(sys.argv[1:] if argv is None else argv))
    logger = logging.getLogger("hf_ner")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    try:
        args.run(args)
    except BrokenPipeError:
        # Python flushes stdout once more on its way out, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (NerError, OSError) as error:
        print(f"hf-ner: error: {error}", file=sys.stderr)
        return USER_ERROR
    except KeyboardInterrupt as interrupt:
        print(f"\nhf-ner: interrupted. {interrupt}".rstrip(), file=sys.stderr)
        return INTERRUPTED
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser(prog="hf-ner", description="Train and ship named-entity recognition.")
    parser.add_argument("--version", action="version", version=f"hf-ner {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            from hf_ner.cli.commands import FUNCTION_COMMANDS

            command = FUNCTION_COMMANDS.get(name) or import_module(f"hf_ner.cli.{name.replace('-', '_')}")
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    args, unknown = parser.parse_known_args(argv)
    if "run" not in args:
        parser.error("the command goes before its flags")
    if "words" in args:
        args.words = unknown
    elif unknown:  # A mistake, or a file that follows a flag, which only this way of parsing finds.
        args = subparsers.choices[argv[0]].parse_intermixed_args(argv[1:])
    return args
