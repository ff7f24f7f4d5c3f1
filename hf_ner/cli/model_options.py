"""The flags of the commands that run a saved model, rules, or both."""

import argparse
from typing import Any

from hf_ner.modeling.errors import NerError
from hf_ner.taggers.rules import AMBIGUOUS, PREFERENCES, RulePipeline, Rules


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder, or its name on the Hub")
    parser.add_argument("--device", help="such as cpu or cuda:1; by default a GPU if there is one")
    parser.add_argument("--batch_size", type=int, metavar="N", help="at most this many windows per encoder pass")
    parser.add_argument(
        "--min_score", type=float, metavar="P", help="leave out entities that score less, or back off to a coarser type"
    )
    add_rule_arguments(parser).add_argument(
        "--prefer", choices=PREFERENCES, help="whose entity stays where the rules and the model conflict (rules)"
    )


def add_rule_arguments(parser: argparse.ArgumentParser) -> Any:
    """Returns the group of these flags."""
    group = parser.add_argument_group("dictionaries and patterns")
    group.add_argument(
        "--dictionary",
        action="append",
        default=[],
        metavar="[TYPE=]FILE",
        help="names and their types (text, CSV or xlsx), or a list of names of one TYPE; may be repeated",
    )
    group.add_argument(
        "--patterns", action="append", default=[], metavar="FILE", help="YAML of TYPE: regular expression, or a list"
    )
    group.add_argument("--ignore_case", action="store_true", help="match names in any letter case")
    group.add_argument("--keep_nested", action="store_true", help="also keep the matches inside a longer one")
    group.add_argument("--ambiguous", choices=AMBIGUOUS, help="which types a name with several gets (skip: none)")
    return group


def load_rules(args: argparse.Namespace) -> Rules:
    return Rules(
        args.dictionary,
        args.patterns,
        ignore_case=args.ignore_case,
        keep_nested=args.keep_nested,
        ambiguous=args.ambiguous or "skip",
    )


def load_model(args: argparse.Namespace, device: Any = None) -> Any:
    """The pipeline of MODEL, with the rules beside it if there are any. A mistake in those shows first."""
    if not any((args.dictionary, args.patterns, args.ignore_case, args.keep_nested, args.ambiguous, args.prefer)):
        return _load_pipeline(args, device)
    return load_rules(args).wrap(_load_pipeline(args, device), args.prefer or "rules")


def known_labels(ner: Any) -> list[str]:
    """The types that a pipeline from `load_model` can find."""
    return ner.labels if isinstance(ner, RulePipeline) else ner.model.config.labels


def _load_pipeline(args: argparse.Namespace, device: Any) -> Any:
    import torch

    from hf_ner.shipping.loading import load

    if args.device:
        try:
            torch.empty(0, device=args.device)
        except (RuntimeError, AssertionError) as error:
            raise NerError(f"--device {args.device} is not available: {error}") from error
    return load(args.model, device=args.device or device, batch_size=args.batch_size, min_score=args.min_score)
