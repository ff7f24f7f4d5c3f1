"""The arguments of the stock `Trainer`, given to `NerTrainer`."""

import optuna
import pytest

import hf_ner
from hf_ner import BertCrfForTokenClassification, NerError, NerTrainer, NerTrainingArguments
from tests import tiny

DATA = tiny.dataset(*tiny.sentences("crf"))


def arguments(folder, **settings):
    return NerTrainingArguments(str(folder), **{"disable_tqdm": True, "max_steps": 2} | settings)


def new_model(encoder):
    return BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=hf_ner.entity_labels(DATA))


def test_model_init_trains_the_same_model_each_time(encoder, tmp_path):
    NerTrainer(new_model(encoder), arguments(tmp_path / "plain"), train_dataset=DATA).train()
    args = arguments(tmp_path / "built", overwrite_output_dir=True)
    run = NerTrainer(model_init=lambda: new_model(encoder), args=args, train_dataset=DATA)
    for _ in range(2):
        run.train()
        assert (tmp_path / "built/model.safetensors").read_bytes() == (
            tmp_path / "plain/model.safetensors"
        ).read_bytes()


def test_a_search_finds_the_rate_that_learns(encoder, tmp_path):
    args = arguments(tmp_path, max_steps=20, eval_steps=20)
    run = NerTrainer(model_init=lambda: new_model(encoder), args=args, train_dataset=DATA, eval_dataset=DATA)
    rates = [1e-9, 3e-3, 1e-8]
    best = run.hyperparameter_search(
        lambda trial: {"learning_rate": trial.suggest_categorical("learning_rate", rates)},
        n_trials=3,
        backend="optuna",
        sampler=optuna.samplers.GridSampler({"learning_rate": rates}, seed=0),
    )
    assert best.hyperparameters == {"learning_rate": 3e-3}
    assert list(tmp_path.iterdir()) == []
    run.args.learning_rate = 3e-3
    run.train()
    assert run.scores["validation"]["f1"] == best.objective > 0.5


def test_each_of_several_validation_sets_is_scored_and_can_choose_the_model(trained, tmp_path):
    sets = {"right": tiny.dataset("We met in [Oslo|LOC]"), "wrong": tiny.dataset(*["We met in [Oslo|PER]"] * 3)}
    run = tiny.trainer("crf", trained(), tmp_path / "a", None, sets, max_steps=1, learning_rate=0.0)
    run.train()
    metrics = run.evaluate()
    assert [metrics[f"eval_{name}f1"] for name in ("right_", "wrong_", "")] == [1, 0, 0.25]
    assert run.state.best_metric == run.scores["validation"]["f1"] == 0.25
    run = tiny.trainer("crf", trained(), tmp_path / "b", None, sets, max_steps=1, metric_for_best_model="right_f1")
    run.train()
    assert run.state.best_metric == 1
    with pytest.raises(NerError, match=r"'f2', but validation gives .*right_f1"):
        tiny.trainer("crf", trained(), tmp_path / "c", None, sets, max_steps=1, metric_for_best_model="f2").train()
