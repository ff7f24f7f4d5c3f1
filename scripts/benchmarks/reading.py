"""Time and peak memory of reading a file once and ten times over. Time should grow tenfold, and memory hardly at all.

python scripts/benchmarks/reading.py [COLUMN_FILE]      # default: $HF_NER_CORPORA/conll2003/eng.train.gz
"""

import argparse
import logging
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from hf_ner.data.files import TextFile
from hf_ner.data.reading import read_examples
from hf_ner.data.writing import write_jsonl

SCALE = 10


def measure(reader: str, path: Path) -> tuple[int, float, float]:
    """Examples, seconds and peak megabytes. The imports count towards memory, and not towards time."""
    logging.disable(logging.WARNING)
    if reader == "load_ner_dataset":
        from hf_ner.data.dataset import load_ner_dataset

        start = time.perf_counter()
        examples = sum(map(len, load_ner_dataset(path).values()))
    else:
        start = time.perf_counter()
        examples = sum(1 for _ in read_examples(path))
    seconds = time.perf_counter() - start
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return examples, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


def write_copies(source: Path, folder: Path, times: int) -> dict[str, Path]:
    logging.disable(logging.WARNING)
    paths = {"columns": folder / f"{times}.conll", "JSONL": folder / f"{times}.jsonl"}
    with paths["columns"].open("w", encoding="utf-8") as columns, paths["JSONL"].open("w", encoding="utf-8") as jsonl:
        for _ in range(times):
            columns.writelines(line + "\n" for _, line in TextFile(source).lines())
            columns.write("\n")
            write_jsonl(read_examples(source), jsonl)
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    default = Path(os.environ.get("HF_NER_CORPORA", "."), "conll2003", "eng.train.gz")
    parser.add_argument("file", nargs="?", type=Path, default=default)
    source = parser.parse_args().file
    if not source.is_file():
        parser.error(f"{source} does not exist. Name a column file, or set HF_NER_CORPORA.")

    # A fresh process for each figure, since the peak of a process never comes down.
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        os.environ["HF_DATASETS_CACHE"] = str(Path(folder, "cache"))
        small, large = (pool.submit(write_copies, source, Path(folder), times).result() for times in (1, SCALE))
        print(f"| reader | format | examples | seconds, 1× | {SCALE}× | ratio | peak MB, 1× | {SCALE}× | growth |")
        print("|---|---|---|---|---|---|---|---|---|")
        for reader in ("read_examples", "load_ner_dataset"):
            for name in small:
                examples, seconds, memory = pool.submit(measure, reader, small[name]).result()
                _, more_seconds, more_memory = pool.submit(measure, reader, large[name]).result()
                print(
                    f"| `{reader}` | {name} | {examples:,} | {seconds:.2f} | {more_seconds:.2f} "
                    f"| {more_seconds / seconds:.1f} | {memory:.0f} | {more_memory:.0f} "
                    f"| {more_memory / memory - 1:+.0%} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
