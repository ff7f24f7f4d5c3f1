"""Writes the training data of configs/recipes/cmeee.yaml or ncbi-disease.yaml into the clone's outputs/corpora."""

import argparse
import sys
from pathlib import Path

import hf_ner
from hf_ner.cli.main import USER_ERROR
from hf_ner.data.converting import ExampleOutput
from hf_ner.data.reading import read_examples

PREPARED = Path(__file__).resolve().parents[2] / "outputs" / "corpora"
CMEEE_TEST_TEXTS = 1000
NCBI_TYPES = ("SpecificDisease", "DiseaseClass", "Modifier", "CompositeMention")


def prepare_cmeee(file: Path, folder: Path) -> None:
    """The last 1,000 texts are the test set."""
    examples = list(read_examples(file))
    for split, part in (("train", examples[:-CMEEE_TEST_TEXTS]), ("test", examples[-CMEEE_TEST_TEXTS:])):
        ExampleOutput(folder / f"{split}.jsonl", "convert", [file]).write(part)


def prepare_ncbi(files: list[Path], folder: Path) -> None:
    """The four kinds of mention become one type, as in published scores."""
    for split, file in zip(("train", "validation", "test"), files, strict=True):
        hf_ner.convert(file, folder / f"{split}.jsonl", rename=dict.fromkeys(NCBI_TYPES, "Disease"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    corpus = parser.add_mutually_exclusive_group(required=True)
    corpus.add_argument("--cmeee", type=Path, metavar="FILE", help="CMeEE-V2_dev.json")
    corpus.add_argument("--ncbi", type=Path, nargs=3, metavar=("TRAIN", "DEV", "TEST"), help="in PubTator's format")
    args = parser.parse_args()
    try:
        if args.cmeee:
            prepare_cmeee(args.cmeee, PREPARED / "cmeee")
        else:
            prepare_ncbi(args.ncbi, PREPARED / "ncbi-disease")
    except (hf_ner.NerError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return USER_ERROR
    return 0


if __name__ == "__main__":
    sys.exit(main())
