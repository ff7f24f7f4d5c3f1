import itertools
import json

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM

import hf_ner
from hf_ner import NerError
from hf_ner.classic.hmm import Hmm
from hf_ner.classic.hmm_training import baum_welch
from tests.classic.samples import triples, write, write_columns, write_jsonl

SEQUENCES = [list(text) for text in ("abcabcabd", "aab", "d", "cbcbcbcbaa", "abdd", "bca")]


@pytest.mark.parametrize("prior", [0, 0.5])
def test_baum_welch_matches_hmmlearn(prior):
    start = Hmm.random(SEQUENCES, states=3, seed=1)
    priors = dict.fromkeys(["startprob_prior", "transmat_prior", "emissionprob_prior"], 1 + prior)
    peer = CategoricalHMM(3, n_features=len(start.symbols), n_iter=8, tol=-np.inf, init_params="", **priors)
    peer.startprob_, peer.transmat_, peer.emissionprob_ = map(np.exp, start.tables)
    symbols, lengths = start.symbols.numbers(SEQUENCES)[:, None], [len(sequence) for sequence in SEQUENCES]
    peer.fit(symbols, lengths)

    model, history = baum_welch(start, SEQUENCES, iterations=8, prior=prior, tolerance=0)
    assert len(history) == 8 and history == sorted(history)
    if not prior:
        assert history == pytest.approx(list(peer.monitor_.history))
    for ours, theirs in zip(model.tables, (peer.startprob_, peer.transmat_, peer.emissionprob_), strict=True):
        assert np.exp(ours) == pytest.approx(theirs, abs=1e-9)
    assert sum(model.log_probability(SEQUENCES)) == pytest.approx(peer.score(symbols, lengths))
    rows = hf_ner.NerPipeline(model)(SEQUENCES, is_split_into_words=True, aggregation_strategy="none")
    assert [row["entity"] for row in itertools.chain(*rows)] == [f"state{s}" for s in peer.predict(symbols, lengths)]


def test_counts_and_probabilities(train, tmp_path):
    data = write_columns(tmp_path / "train.conll", "a/B-X b/I-X a/O", "b/O a/B-X")
    model = hf_ner.load(train(data, "--smoothing", 1, model="hmm")).model
    start, transitions, emissions = map(np.exp, model.tables)
    assert start == pytest.approx([1 / 2, 0, 1 / 2])
    assert transitions[2] == pytest.approx([2 / 3, 0, 1 / 3])
    assert emissions[0] == pytest.approx([3 / 5, 1 / 5, 1 / 5])
    assert np.exp(model.log_probability(itertools.product("abz", repeat=3))).sum() == pytest.approx(1)
    assert model.log_probability([[]]) == [0]
    with pytest.raises(NerError, match="list of words"):
        model.log_probability(["a b"])


def test_an_unknown_word_is_judged_by_its_shape(train, tmp_path):
    names, verbs = ["Ada", "Bob", "Cyd", "Dan"], ["run", "sit", "eat", "nap"]
    data = write_jsonl(
        tmp_path / "train.jsonl", [*(f"see [{n}|PER] now" for n in names), *(f"see {v} now" for v in verbs)]
    )
    ner = hf_ner.load(train(data, model="hmm"))
    assert [triples(found) for found in ner(["see Eve now", "see hop now"])] == [[(4, 7, "PER")], []]


def test_files_of_raw_text_add_up(train, data, tmp_path):
    texts = {"a": "We met in Lima\n", "b": "Ada left New York\n", "both": "We met in Lima\nAda left New York\n"}
    a, b, both = (write(tmp_path / f"{name}.txt", text) for name, text in texts.items())
    apart = train(data, "--unlabelled", a, "--unlabelled", b, model="hmm")
    together = train(data, "--unlabelled", both, model="hmm")
    assert (apart / "model.safetensors").read_bytes() == (together / "model.safetensors").read_bytes()


def test_raw_text_after_a_supervised_start(train, data, tmp_path):
    lines = ["We met in Lima", "Ada left New York", "", "Lima is here ."]
    raw = write(tmp_path / "raw.txt", "\n".join(lines))
    before, after = train(data, model="hmm"), train(data, "--unlabelled", raw, model="hmm")
    losses = [entry["loss"] for entry in json.loads((after / "training_history.json").read_text())]
    assert len(losses) > 1 and losses == sorted(losses, reverse=True)
    sequences = [line.split() for line in lines]
    first, second = (sum(hf_ner.load(folder).model.log_probability(sequences)) for folder in (before, after))
    assert second > first
    assert triples(hf_ner.load(after)("We met in Oslo")) == [(10, 14, "LOC")]


def test_one_model_per_class_from_a_random_start(cli, tmp_path):
    models = {}
    for name, text in (("alternating", "a b a b a b\nb a b a\n"), ("runs", "a a a b b b\nb b b a a a a\n")):
        flags = ["--unlabelled", write(tmp_path / f"{name}.txt", text * 3), "--states", 2, "--maxiter", 40]
        assert cli("train", "--model", "hmm", *flags, "--output_dir", tmp_path / name)[0] == 0
        models[name] = hf_ner.load(tmp_path / name).model
    for words, expected in (("ababab?", "alternating"), ("bbbbaaaa", "runs")):
        assert max(models, key=lambda name: models[name].log_probability([list(words)])) == expected
