"""`hf-ner features`."""

import argparse
import json

from hf_ner.modeling.errors import NerError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the folder or Hub name of a template CRF, an MEMM or an HMM")
    parser.add_argument("--top", type=int, default=10, metavar="N", help="how many for each tag (10)")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of a list")


def run(args: argparse.Namespace) -> None:
    if args.top < 1:
        raise NerError(f"--top must be at least 1, not {args.top}.")
    from hf_ner.classic.kinds import is_classic
    from hf_ner.modeling.loading import read_config
    from hf_ner.shipping.loading import load

    if not is_classic(read_config(args.model)):
        raise NerError(f"{args.model} is a neural model. Only a template CRF, an MEMM or an HMM has features to list.")
    strongest = load(args.model).model.strongest_features(args.top)
    if args.json:
        print(json.dumps({tag: dict(features) for tag, features in strongest.items()}, ensure_ascii=False))
        return
    for tag, features in strongest.items():
        print(tag, *(f"{weight:9.4f}  {feature}" for feature, weight in features), "", sep="\n")
