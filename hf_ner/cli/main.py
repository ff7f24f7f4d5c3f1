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

# Each is a module of this package with `add_arguments(parser)` and `run(args)`. One that parses its own
# flags sets a default for `words`, and gets them there.
COMMANDS = {
    "train": "fine-tune a model on labelled text",
    "predict": "tag text, writing JSONL or a table",
    "evaluate": "score a model on labelled text",
    "score": "score a file of predictions against gold labels",
    "inspect": "describe labelled text and list its problems",
    "convert": "rewrite labelled text in another format, or with other types",
    "split": "divide labelled text into train, validation and test",
    "export": "write a model as ONNX, for fast prediction on CPUs",
    "push": "upload a model to the Hugging Face Hub",
    "annotate": "label raw text from dictionaries and patterns",
    "distill": "train a model on raw text that another model labels",
    "features": "list the strongest features of a template CRF, an MEMM or an HMM",
    "import-crfpp": "turn a CRF++ text model into a template CRF",
}
USER_ERROR, INTERRUPTED, BROKEN_PIPE = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    use_utf8_stdout()
    parser = _build_parser(chosen=argv[0] if argv else None)
    args, unknown = parser.parse_known_args(argv)
    if "words" in args:
        args.words = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    _log_to_stderr()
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


def _build_parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = Parser(prog="hf-ner", description="Train and ship named-entity recognition.")
    parser.add_argument("--version", action="version", version=f"hf-ner {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            command = import_module(f"hf_ner.cli.{name.replace('-', '_')}")
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    return parser


def _log_to_stderr() -> None:
    logger = logging.getLogger("hf_ner")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
