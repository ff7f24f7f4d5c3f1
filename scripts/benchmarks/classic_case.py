"""The template CRF and the MEMM on conll2003's validation file in other letter cases, with `--caseless` and without.

    python scripts/benchmarks/classic_case.py [template-crf] [memm]

Times are processor time on one thread.
"""

import sys
import time
from dataclasses import replace

from common import conll, print_table

from hf_ner.classic.options import TemplateOptions
from hf_ner.classic.training import fit_classic
from hf_ner.data.example import Example
from hf_ner.data.reading import read_examples
from hf_ner.data.tagging import predictions
from hf_ner.evaluation.scores import tally
from hf_ner.modeling.entities import Recognizer

STYLES = {"as written": str, "lower": str.lower, "upper": str.upper, "title": str.title, "sentence": str.capitalize}


def row(kind: str, caseless: bool, train: list[Example], validation: list[Example]) -> list[str]:
    start = time.process_time()
    ner = Recognizer(fit_classic(kind, train, TemplateOptions(caseless=caseless, threads=1))[0])
    training = time.process_time() - start
    styled = ([replace(example, text=style(example.text)) for example in validation] for style in STYLES.values())
    scores = [f"{100 * tally(predictions(ner, examples)).scores()['f1']:.1f}" for examples in styled]
    start = time.process_time()
    ner([example.text for example in validation])
    speed = sum(len(example.words) for example in validation) / (time.process_time() - start)
    return [f"`{kind}{'' if caseless else ' --caseless false'}`", *scores, f"{training:.0f}", f"{speed:,.0f}"]


def main() -> None:
    data = [list(read_examples(conll(name))) for name in ("eng.train.gz", "eng.testa")]
    kinds = sys.argv[1:] or ["template-crf", "memm"]
    rows = (row(kind, caseless, *data) for kind in kinds for caseless in (True, False))
    print_table(["model", *STYLES, "training, s", "words/s"], rows)


if __name__ == "__main__":
    main()
