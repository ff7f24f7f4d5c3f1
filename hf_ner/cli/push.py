"""`hf-ner push`."""

import argparse

from hf_ner.modeling.errors import NerError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder")
    parser.add_argument("repo", metavar="REPO", help="such as your-name/your-model")
    parser.add_argument("--public", action="store_true", help="make a new repo public; by default it is private")
    parser.add_argument("--revision", metavar="BRANCH", help="by default, main")
    parser.add_argument("--overwrite_card", action="store_true", help="replace a card that was edited on the Hub")


def run(args: argparse.Namespace) -> None:
    from hf_ner.shipping.loading import load

    model = load(args.model, device="cpu").model
    options = {"private": not args.public, "revision": args.revision, "overwrite_card": args.overwrite_card}
    try:
        print(model.push_to_hub(args.repo, **options))
    except NerError as error:
        if error.__cause__ is None:  # A refusal, not a failure of the Hub.
            raise
        raise NerError(f"{error}\nTo try again: hf-ner push {args.model} {args.repo}") from error
