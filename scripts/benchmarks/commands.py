"""How long each command takes from start to exit, on a small input and on a large one.

    python scripts/benchmarks/commands.py [MODEL ...]      # folders of neural models or exports, to time `predict` with

Seconds are processor time, on one thread.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MISTAKES = ["train --lerning_rate 1", "distill teacher --confidense 1"]
# `{small}` is the bundled sample's test file, and `{corpora}` the folder of corpora. A line may read an earlier output.
ONCE = [
    "--help",
    "train --help",
    *MISTAKES,
    "train --model template-crf --train {small} -o crf",
    "features crf",
    "import-crfpp {corpora}/crfpp/seg/model.txt --output_dir imported",
]
ON_DATA = [
    "inspect {data}",
    "convert {data} -o {size}.jsonl",
    "convert {size}.jsonl -o {size}.conll",
    "convert {size}.jsonl -o {size}.csv",
    "convert {size}.jsonl -o {size}.parquet",
    "convert {size}.jsonl -o {size}.xlsx",
    "inspect {size}.jsonl",
    "inspect {size}.csv",
    "inspect {size}.parquet",
    "inspect {size}.xlsx",
    "split {data} {size}-splits",
    "annotate {data} --dictionary LOC=places.txt -o {size}-annotated.jsonl",
    "predict crf {data} -o {size}-found.jsonl",
    "score {data} {size}-found.jsonl",
    "evaluate crf {data} --html {size}.html",
]
LARGE = "fewnerd/inter/dev.txt.gz"


def seconds(command: str, folder: str, **paths: object) -> str:
    words = [word.format(**paths) for word in command.split()]
    before, env = os.times(), os.environ | {"OMP_NUM_THREADS": "1"}
    run = subprocess.run([sys.executable, "-m", "hf_ner", *words], cwd=folder, env=env, capture_output=True, text=True)
    if run.returncode != (2 if command in MISTAKES else 0):
        sys.exit(run.stderr)
    after = os.times()
    return f"{after.children_user + after.children_system - before.children_user - before.children_system:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--large", type=Path, help=f"labelled data; by default $HF_NER_CORPORA/{LARGE}")
    args, corpora = parser.parse_args(), Path(os.environ["HF_NER_CORPORA"]).absolute()
    small = Path(__file__).absolute().parents[2] / "hf_ner/data/sample/test.jsonl"
    inputs = {"small": small, "large": (args.large or corpora / LARGE).absolute()}

    def show(command: str, *figures: str) -> None:
        name = command.format(small="DATA", data="DATA", size="DATA", corpora="CORPORA")
        print(f"| `{name}` | {' | '.join([*figures, ''][:2])} |", flush=True)

    print("| command | small, s | large, s |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "places.txt").write_text("Oslo\nNew York\nUnited States\n")
        for command in ONCE:
            show(command, seconds(command, folder, small=small, corpora=corpora))
        for command in ON_DATA:
            show(command, *(seconds(command, folder, data=data, size=size) for size, data in inputs.items()))
        for model in args.models:
            show(f"predict {model.name} --text Oslo", seconds("predict {at} --text Oslo", folder, at=model.absolute()))


if __name__ == "__main__":
    main()
