"""The flags of the commands that run a saved model, rules, or both."""

import argparse

from hf_ner.taggers.rules import AMBIGUOUS, PREFERENCES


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


def add_rule_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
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
