"""`hf-ner push`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder")
    parser.add_argument("repo", metavar="REPO", help="such as your-name/your-model")
    parser.add_argument("--public", action="store_true", help="make a new repo public; by default it is private")
    parser.add_argument("--revision", metavar="BRANCH", help="or a pull request, such as refs/pr/1; by default, main")
    parser.add_argument("--overwrite_card", action="store_true", help="replace a card that was edited on the Hub")
    parser.add_argument(
        "--allow_public_words",
        action="store_true",
        help="push a BiLSTM or a classic model to a public repo, though its training words can be guessed",
    )


def run(args: argparse.Namespace) -> None:
    from hf_ner.shipping.hub import advising_retry
    from hf_ner.taggers.loading import load_model

    model = load_model(args.model)
    given = {name: getattr(args, name) for name in ("revision", "overwrite_card", "allow_public_words")}
    options = {"private": not args.public} | {name: value for name, value in given.items() if value}
    with advising_retry(args.model, args.repo, **options):
        print(model.push_to_hub(args.repo, **options))
