"""spaCy's side of bilstm.py. It runs in spaCy's own environment: words and tags on stdin, figures on stdout."""

import json
import sys
import time
from pathlib import Path

import spacy
from spacy.cli.init_config import init_config
from spacy.cli.train import train
from spacy.tokens import Doc, DocBin
from spacy.training import Example

# About 24 epochs of conll2003, where the BiLSTM takes 19.
MAX_STEPS = 6400

folder, data = Path(sys.argv[1]), json.load(sys.stdin)
if not (folder / "model-best").exists():
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary, paths = spacy.blank("en").vocab, {}
    for split in ("train", "dev"):
        paths[f"paths.{split}"] = path = str(folder / f"{split}.spacy")
        DocBin(docs=(Doc(vocabulary, words, ents=tags) for words, tags in data[split])).to_disk(path)
    init_config(lang="en", pipeline=["ner"], optimize="efficiency").to_disk(folder / "config.cfg")
    train(folder / "config.cfg", folder, overrides=paths | {"training.max_steps": MAX_STEPS})

nlp, times = spacy.load(folder / "model-best"), []
for _ in range(3):
    start = time.perf_counter()
    found = list(nlp.pipe(Doc(nlp.vocab, words) for words, _ in data["test"]))
    times.append(time.perf_counter() - start)
pairs = [Example(doc, Doc(nlp.vocab, words, ents=tags)) for doc, (words, tags) in zip(found, data["test"], strict=True)]
f1 = nlp.get_pipe("ner").score(pairs)["ents_f"]
print(json.dumps({"version": spacy.__version__, "f1": f1, "words_per_second": sum(map(len, found)) / min(times)}))
