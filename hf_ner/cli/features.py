"""`hf-ner features`."""

import argparse
import json

from hf_ner.classic import strongest_features


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the folder or Hub name of a template CRF, an MEMM or an HMM")
    parser.add_argument("--top", type=int, default=10, metavar="N", help="how many for each tag (10)")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of a list")


def run(args: argparse.Namespace) -> None:
    strongest = strongest_features(args.model, args.top)
    if args.json:
        print(json.dumps(strongest, ensure_ascii=False))
        return
    for tag, features in strongest.items():
        print(tag, *(f"{weight:9.4f}  {feature}" for feature, weight in features.items()), "", sep="\n")
