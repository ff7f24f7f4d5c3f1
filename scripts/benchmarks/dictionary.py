"""CPU time and peak memory of loading a dictionary of made-up names, and the speed of labelling text with it.

python scripts/benchmarks/dictionary.py [--names 1000000]
"""

import argparse
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

from hf_ner import Rules
from hf_ner.data.example import Example
from hf_ner.data.reading import read_examples
from hf_ner.data.sample import sample_path

SYLLABLES = [consonant + vowel for consonant in "bcdfghklmnprstvz" for vowel in "aeiou"]


def made_up_name(rng: random.Random) -> str:
    return " ".join("".join(rng.choices(SYLLABLES, k=rng.randint(3, 4))).title() for _ in range(2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", type=int, default=1_000_000)
    count, rng = parser.parse_args().names, random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "names.tsv")
        with path.open("w") as file:
            file.writelines(f"{made_up_name(rng)}\tPER\n" for _ in range(count))
        start = time.process_time()
        rules = Rules(path)
        seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{count:,} names: {seconds:.1f} s, {peak:.0f} MB at the peak")

    rng.seed(0)  # Each text gets a name from the dictionary.
    sentences = [example.text for example in read_examples(sample_path(), split="train")] * 20
    examples = [Example(f"{sentence} {made_up_name(rng)}") for sentence in sentences]
    start = time.process_time()
    found = sum(len(rules.annotate(example).entities) for example in examples)
    speed = sum(len(example.text) for example in examples) / (time.process_time() - start)
    print(f"{len(examples):,} texts, {found:,} entities: {speed / 1e6:.1f} million characters a second")


if __name__ == "__main__":
    main()
