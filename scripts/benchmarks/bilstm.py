"""A BiLSTM-CRF beside bert-base and spaCy on conll2003's test set: python scripts/benchmarks/bilstm.py MODEL [PYTHON]

MODEL comes from configs/conll2003-bilstm.yaml. PYTHON has spaCy, whose default CPU pipeline is trained on the same
files, into --spacy_model, unless it is there already. All three get the same words, and one thread.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

import torch
from common import conll, print_table, seconds, sentences, tokens_and_tags

import hf_ner
from hf_ner.data.reading import read_examples
from hf_ner.data.tagging import predictions
from hf_ner.evaluation.scores import tally

BERT = "dslim/bert-base-NER"
FILES = {"train": "eng.train.gz", "dev": "eng.testa", "test": "eng.testb"}


def words_per_second(model: str, examples: Any) -> float:
    """The best of three runs, each with a new pipeline, which remembers no word."""
    words = [tokens_and_tags(example)[0] for example in examples]
    pipelines = [hf_ner.load(model, device="cpu", is_split_into_words=True) for _ in range(3)]
    return sum(map(len, words)) / min(seconds(lambda ner=ner: ner(words)) for ner in pipelines)


def spacy_row(python: str, folder: str) -> list[str]:
    data = {split: list(map(tokens_and_tags, read_examples(conll(name)))) for split, name in FILES.items()}
    command = [python, Path(__file__).with_name("spacy_peer.py"), folder]
    output = subprocess.run(command, input=json.dumps(data), text=True, stdout=subprocess.PIPE, check=True).stdout
    peer = json.loads(output.splitlines()[-1])
    return [f"spaCy {peer['version']}", f"{100 * peer['f1']:.2f}", f"{peer['words_per_second']:,.0f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("python", nargs="?")
    parser.add_argument("--spacy_model", default="outputs/conll2003-spacy")
    args = parser.parse_args()
    torch.set_num_threads(1)
    test = list(read_examples(conll(FILES["test"])))
    f1 = tally(predictions(hf_ner.load(args.model), test)).scores()["f1"]
    rows = [
        ["BiLSTM-CRF", f"{100 * f1:.2f}", f"{words_per_second(args.model, test):,.0f}"],
        ["bert-base", "", f"{words_per_second(BERT, sentences(FILES['test'], 200)):,.0f}"],
    ]
    if args.python:
        rows.append(spacy_row(args.python, args.spacy_model))
    print_table(["model", "test F1", "words/s"], rows)
