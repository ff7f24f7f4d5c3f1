"""What the recipes share: the command line, training on first use, and a line of JSON for each text."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import hf_ner
from hf_ner.cli.main import USER_ERROR
from hf_ner.cli.main import main as hf_ner_command
from hf_ner.data.texts import read_texts
from hf_ner.data.yaml_files import read_yaml_mapping

ROOT = Path(__file__).resolve().parents[1]

Entity = dict[str, Any]
Record = dict[str, Any]


def run_recipe(
    name: str,
    examples: Sequence[str],
    make_record: Callable[[str, list[Entity]], Record],
    load: Callable[[Path], Any] | None = None,
) -> int:
    """Prints the record of each text, and returns the exit status.

    Args:
        name: Of the config in `configs/recipes`.
        examples: The texts to use where the user gives none.
        make_record: From a text and its entities to what the user is after.
        load: From the model's folder to a pipeline, where `hf_ner.load` is not enough.
    """
    config = ROOT / "configs" / "recipes" / f"{name}.yaml"
    # A config's paths start at the repository, and the user's start at the working directory.
    settings = read_yaml_mapping(config)
    paths = {key: ROOT / settings[key] for key in ("train", "hierarchy", "output_dir") if key in settings}
    args, training_flags = _parser(paths.pop("output_dir")).parse_known_args()
    try:
        texts = [example.text for example in read_texts(args.file)] if args.file else args.text or list(examples)
        # With flags, `train` runs even if there is a model, so that it refuses them rather than leave them unused.
        if training_flags or not (args.output_dir / "config.json").exists():
            # The user's files take the place of the recipe's, where a repeated flag would add to them.
            given = {flag.partition("=")[0] for flag in training_flags}
            own_flags = [f"--{key}={path}" for key, path in paths.items() if f"--{key}" not in given]
            own_flags.append(f"--output_dir={args.output_dir}")
            with redirect_stdout(sys.stderr):
                if status := hf_ner_command(["train", str(config), *own_flags, *training_flags]):
                    return status
        ner = (load or hf_ner.load)(args.output_dir)
        for text, entities in zip(texts, ner(texts), strict=True):
            print(json.dumps({"text": text} | make_record(text, entities), ensure_ascii=False))
    except (hf_ner.NerError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return USER_ERROR
    return 0


def _parser(output_dir: Path) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Trains the recipe's model if it is not there yet, and prints a line of JSON for each text.",
        epilog="Any other flag goes to `hf-ner train`. Add --overwrite_output_dir to train again.",
        allow_abbrev=False,
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--text", action="append", help="a text to use instead of the examples; may be repeated")
    source.add_argument("--file", help="a text per line, or anything else that `hf-ner predict` reads; - is stdin")
    parser.add_argument("-o", "--output_dir", type=Path, default=output_dir, help="the model's folder (%(default)s)")
    return parser
