"""Fuzzes one of the parsers: any input must give sound examples or one NerError, never a traceback or a hang.

    pip install atheris
    python scripts/fuzz.py conllu findings --seconds 600

The seeds are the files in tests/data/samples. The run goes on after a fault, and keeps the first input for each in
the folder, beside the corpus. Exit status 1 says that there were faults.
"""

import argparse
import json
import logging
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

import atheris

with atheris.instrument_imports(include=["hf_ner"]):
    from hf_ner.data.example import Example
    from hf_ner.data.options import ReadOptions
    from hf_ner.data.reading import read_examples
    from hf_ner.data.texts import read_texts
    from hf_ner.modeling.errors import NerError

SAMPLES = Path(__file__).parents[1] / "tests/data/samples"
# `marks` is the one parser of BosonNLP and YEDDA. `detect` finds the encoding and the format by itself.
PARSERS = (
    *("conll", "csv", "inline", "json", "brat", "conllu", "conll2012", "webanno", "pubtator", "bioc", "chip"),
    *("rasa", "enamex", "marks", "detect"),
)
BRAT_TEXT = "Today Ada Berg\r\nlives in Tromsø 🙂 and 北京"
BRAT_SEED = "T1\tPER 6 14\tAda Berg\nT2\tLOC 0 5;25 31\tToday Tromsø\nR1\tNear Arg1:T1 Arg2:T2\n"
# What mutation would take long to come upon.
PIECES = [
    *(
        "\t",
        "\n",
        "\n\n",
        "\r",
        " ",
        "\u3000",
        "\u2028",
        "\ufeff",
        "😀",
        "北京",
        "서울",
        "²",
        "_",
        "*",
        '"',
        "\\",
        "|",
        "-1",
    ),
    *("9" * 20, "9" * 5000, "B-", "S-X", "-DOCSTART-", "# newdoc", "# text = ", "1-2\t", "1.1\t", "1-1.1\t", "[1]"),
    *(
        '# hf-ner = {"words": [[0, 1]], "text": "a", "scores": [1]}\n',
        "# global.columns = ID FORM NE\n",
        "SpaceAfter=No",
    ),
    *(
        "<!--",
        "<![CDATA[",
        "]]>",
        "&#0;",
        "<p>",
        ' S_OFF="1"',
        '{"entity": "a"}',
        "- text: ",
        "!!set ",
        "&a ",
        "\\ud83d",
    ),
]
KEYS = [
    *("text", "tokens", "entities", "spans", "label", "ner", "ner_tags", "id", "document_id", "start", "end", "score"),
    *("fragments", "index", "points", "unknown", "partial", "complete_for", "word_offsets", "word_starts", "word_ends"),
    *("word_features", "answer", "data", "task", "result", "sentences", "raw", "space", "relations", "intents"),
]
VALUES = [
    None,
    True,
    0,
    1,
    -1,
    2.5,
    10**400,
    float("inf"),
    "",
    " ",
    "O",
    "\ud83d",
    "北京",
    [],
    {},
    [[]],
    [{}],
    [0, 1],
    [[0, 1]],
]
CPU_SECONDS_AN_INPUT = 5


class HangError(BaseException):
    """Not an `Exception`, so that no reader can take it for a fault of the input."""


def hang(*_: Any) -> None:
    raise HangError


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Random bytes seldom leave JSON valid, so some mutations change a value, and some put in a piece of syntax."""
    generator = random.Random(seed)
    if (choice := generator.random()) < 0.5 and data[:1] in (b"{", b"["):
        try:
            values = [json.loads(line) for line in (data.splitlines() if b"}\n{" in data else [data])]
        except (ValueError, RecursionError):
            return atheris.Mutate(data, max_size)
        node = values
        while generator.random() < 0.8:
            items = node.values() if isinstance(node, dict) else node
            node = generator.choice([item for item in items if isinstance(item, dict | list)] or [node])
        keys = [*node, generator.choice(KEYS)] if isinstance(node, dict) else range(len(node))
        if keys:
            node[generator.choice(keys)] = generator.choice(VALUES)
        return "\n".join(map(json.dumps, values)).encode()[:max_size]
    if choice > 0.75:
        at = generator.randint(0, len(data))
        return (data[:at] + generator.choice(PIECES).encode() + data[at + generator.randrange(3) :])[:max_size]
    return atheris.Mutate(data, max_size)


def check(example: Example) -> None:
    """What the rest of hf-ner takes for granted."""
    edges = [0, *(edge for word in example.words for edge in word), len(example.text)]
    assert edges == sorted(edges), "words out of order"
    assert len(example.features) in (0, len(example.words)), "features do not match the words"
    for entity in example.entities:
        assert 0 <= entity.start < entity.end <= len(example.text), "an entity outside its text"
        assert entity.label.strip(), "an entity with no type"
    labels = [entity.label for entity in example.entities]
    "".join([example.text, example.id or "", example.document_id or "", *labels]).encode()


def read(parser: str, data: bytes, folder: Path) -> None:
    path = folder / ("input.ann" if parser == "brat" else "input")
    path.write_bytes(data)
    name = {"marks": "boson" if b"{{" in data else "yedda", "detect": None}.get(parser, parser)
    options = ReadOptions(format=name, encoding=name and "utf-8")
    for reader in (read_examples, read_texts):
        try:
            for example in reader(path, options):
                check(example)
        except NerError:
            continue


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("parser", choices=PARSERS)
    flags.add_argument("folder", type=Path, help="for the corpus and the faults; a later run goes on from it")
    flags.add_argument("--seconds", type=int, default=600)
    args = flags.parse_args()
    corpus = args.folder / args.parser
    corpus.mkdir(parents=True, exist_ok=True)
    names = {"marks": ("boson", "yedda")}.get(args.parser, (args.parser,))
    for sample in SAMPLES.iterdir():
        if args.parser == "detect" or sample.stem.partition("-")[0] in names:
            shutil.copy(sample, corpus)
    scratch = Path(tempfile.mkdtemp())
    if args.parser == "brat":
        (corpus / "seed").write_text(BRAT_SEED, encoding="utf-8")
        (scratch / "input.txt").write_bytes(BRAT_TEXT.encode())
    faults: set[str] = set()
    executions, deadline = 0, time.monotonic() + args.seconds

    def run(data: bytes) -> None:
        nonlocal executions
        executions += 1
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS_AN_INPUT)
        try:
            read(args.parser, data, scratch)
        except (Exception, HangError) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            fault = f"{args.parser}-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if fault not in faults:
                faults.add(fault)
                (args.folder / fault).write_bytes(data)
                traceback.print_exc()
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if time.monotonic() > deadline:  # libFuzzer's own exit would skip this summary.
            took = f"{args.seconds} s, {time.process_time():.0f} s of CPU"
            print(f"{args.parser}: {took}, {executions:,} executions, {len(faults)} faults", flush=True)
            shutil.rmtree(scratch)
            os._exit(bool(faults))

    logging.disable()
    signal.signal(signal.SIGVTALRM, hang)
    atheris.Setup([sys.argv[0], str(corpus), "-max_len=8192", "-verbosity=0"], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
