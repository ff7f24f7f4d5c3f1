import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import hf_ner
from hf_ner.modeling.windows import calibrate
from hf_ner.training.validation import fit_calibration
from tests import tiny
from tests.tiny import example, triples


def test_the_fit_is_a_logistic_regression():
    random = np.random.default_rng(0)
    odds = random.normal(3, 3, 5000)
    is_right = random.random(len(odds)) < 1 / (1 + np.exp(1 - odds / 2))
    scores = 1 / (1 + np.exp(-odds))
    oracle = LogisticRegression(C=1e6).fit(odds[:, None], is_right)
    fitted = fit_calibration(list(zip(scores, is_right, strict=True)))
    assert fitted == pytest.approx((oracle.coef_[0, 0], oracle.intercept_[0]), abs=0.01)


@pytest.mark.parametrize("results", [[(1.0, True)] * 5, [(0.99, False), (0.51, True)] * 50, [(0.0, False)]])
def test_order_is_kept_whatever_the_results(results):
    calibration = partial(calibrate, *fit_calibration(results))
    assert 0 <= calibration(0.2) < calibration(0.6) < calibration(0.9) <= 1


@pytest.mark.parametrize("head", tiny.HEADS)
def test_training_saves_scores_that_hold_and_changes_no_entity(head, trained, tmp_path):
    validation = tiny.dataset(*["We met in [Oslo|LOC]", "We met in Oslo"] * 40)
    options = {"threshold": 0.5} if head in ("span", "hierarchical") else None
    run = tiny.trainer(head, trained(head), tmp_path, None, validation, options, max_steps=1, learning_rate=0.0)
    run.train()
    before, after = hf_ner.load(trained(head)), hf_ner.load(tmp_path)
    assert before("We met in Oslo")[0]["score"] > 0.8
    assert after("We met in Oslo")[0]["score"] == pytest.approx(0.5, abs=0.03)
    texts = [example(sentence)["text"] for sentence in tiny.sentences(head)]
    assert list(map(triples, after(texts))) == list(map(triples, before(texts)))
    assert [len(after("We met in Oslo", min_score=least)) for least in (0.4, 0.6)] == [1, 0]


def test_a_path_backs_off_by_its_calibrated_scores(encoder):
    model = hf_ner.BertHierarchicalForFineGrainedNER.from_encoder_pretrained(encoder, labels=["a/x", "a/y"])
    model.classifier.emissions.bias.data = torch.tensor([0.0, 9.0, 0.0])
    model.config.calibration = [1.0, 2.0]
    (entity,) = model.predict("Oslo", min_score=0.8)
    assert [step["score"] for step in entity["path"]] == pytest.approx([1, 0.88], abs=0.02)
    assert entity["score"] == entity["path"][-1]["score"]
    assert model.predict("Oslo", min_score=0.95)[0]["entity_group"] == "a"


def test_it_can_be_turned_off(trained, tmp_path):
    validation = tiny.dataset("We met in [Oslo|LOC]")
    tiny.trainer("crf", trained(), tmp_path, None, validation, max_steps=1, calibrate=False).train()
    assert json.loads(Path(tmp_path, "config.json").read_text())["calibration"] is None
