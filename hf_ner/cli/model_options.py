"""The flags of the commands that run a saved model."""

import argparse
from typing import Any

from hf_ner.modeling.errors import NerError


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder, or its name on the Hub")
    parser.add_argument("--device", help="such as cpu or cuda:1; by default a GPU if there is one")
    parser.add_argument("--batch_size", type=int, metavar="N", help="at most this many windows per encoder pass")
    parser.add_argument(
        "--min_score", type=float, metavar="P", help="leave out entities that score less, or back off to a coarser type"
    )


def load_model(args: argparse.Namespace, device: Any = None) -> Any:
    import torch

    from hf_ner.shipping.loading import load

    if args.device:
        try:
            torch.empty(0, device=args.device)
        except (RuntimeError, AssertionError) as error:
            raise NerError(f"--device {args.device} is not available: {error}") from error
    return load(args.model, device=args.device or device, batch_size=args.batch_size, min_score=args.min_score)
