"""The arguments of the stock `Trainer`, given to `NerTrainer`."""

import optuna
import pytest
import torch
from datasets import Dataset
from seqeval.metrics import f1_score
from transformers import DataCollatorForTokenClassification, Trainer, TrainingArguments

import hf_ner
from hf_ner import BertCrfForTokenClassification, NerError, NerTrainer, NerTrainingArguments
from hf_ner.models.classes import MODELS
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


def test_a_trial_runs_with_the_recipe_that_it_asks_for(encoder, tmp_path):
    args, ran = arguments(tmp_path, max_steps=-1), []
    run = NerTrainer(model_init=lambda: new_model(encoder), args=args, train_dataset=DATA, eval_dataset=DATA)

    def objective(metrics):
        ran.append((run.state.epoch, run.train_dataset.augment.vary_case, run.train_dataset.augment.replace_mentions))
        return metrics["eval_f1"]

    def space(trial):
        return {"vary_case": (0.4, 0.6)[trial.number], "few_labels": trial.number == 1, "num_train_epochs": 2}

    run.hyperparameter_search(space, objective, n_trials=2, backend="optuna")
    assert ran == [(1, 0.4, 0), (2, 0.4, 0), (1, 0.6, 0.5), (2, 0.6, 0.5)]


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


def stock_metrics(model):
    """As the token-classification recipe of transformers has it."""

    def compute(prediction):
        logits, labels = prediction
        found, gold = (
            [[model.config.id2label[tag] for tag in row[own != -100]] for row, own in zip(side, labels, strict=True)]
            for side in (logits.argmax(-1), labels)
        )
        return {"seqeval": f1_score(gold, found)}

    return compute


def tokenized(model):
    """Tags on each word's first subword, beside columns that the model does not take."""
    rows = []
    for words, tags in [("We met in Zqk", "O O O B-LOC"), ("Ada Lovelace left", "B-PER I-PER O"), ("Nothing", "O")] * 2:
        encoding = model.tokenizer(words.split(), is_split_into_words=True)
        ids, tags = encoding.word_ids(), tags.split()
        labels = [
            -100 if word in (None, last) else model.config.label2id[tags[word]]
            for last, word in zip([None, *ids], ids, strict=False)
        ]
        rows.append({**encoding, "labels": labels, "tokens": words.split()})
    return Dataset.from_list(rows)


def test_tokenized_data_needs_no_labels_to_be_predicted(trained, tmp_path):
    model = hf_ner.load(trained()).model
    data, collator = tokenized(model).remove_columns("labels"), DataCollatorForTokenClassification(model.tokenizer)
    run = NerTrainer(model, arguments(tmp_path))
    found, expected = run.predict(data), Trainer(model, TrainingArguments(tmp_path), collator).predict(data)
    assert found.label_ids is None
    torch.testing.assert_close(found.predictions, expected.predictions, atol=1e-3, rtol=0)
    with pytest.raises(NerError, match="no labels"):
        run.evaluate(data)


def test_tokenized_data_trains_as_under_the_stock_trainer(encoder, tmp_path):
    settings = {"max_steps": 12, "learning_rate": 5e-3, "per_device_train_batch_size": 2, "weight_decay": 0.0}
    settings |= {"gradient_accumulation_steps": 2, "train_sampling_strategy": "sequential", "warmup_steps": 0}
    settings |= {"save_strategy": "no", "eval_strategy": "no", "disable_tqdm": True}
    as_stock = {"head_lr_multiplier": 1, "transition_lr_multiplier": 1, "few_labels": False}
    ours = NerTrainingArguments(tmp_path / "ours", **as_stock, **settings)
    runs = []
    for trainer, args in ((NerTrainer, ours), (Trainer, TrainingArguments(tmp_path / "stock", **settings))):
        model = new_model(encoder)
        data, collator = tokenized(model), DataCollatorForTokenClassification(model.tokenizer)
        runs.append(trainer(model, args, collator, data, data, model.tokenizer, compute_metrics=stock_metrics(model)))
        runs[-1].train()
    (logits, labels, metrics), expected = (run.predict(data) for run in runs)
    torch.testing.assert_close(
        torch.tensor(logits[labels != -100]), torch.tensor(expected.predictions[labels != -100]), atol=1e-3, rtol=0
    )
    assert labels.tolist() == expected.label_ids.tolist()
    assert metrics["test_loss"] == pytest.approx(expected.metrics["test_loss"], abs=1e-3)
    assert metrics["test_f1"] == metrics["test_seqeval"] == expected.metrics["test_seqeval"] > 0
    assert runs[0].scores["validation"]["support"] == 4
    assert hf_ner.load(tmp_path / "ours")("We met in Zqk") == runs[0].model.predict("We met in Zqk")


def test_tokenized_spans_train_a_nested_head(encoder, tmp_path):
    model = hf_ner.BertSpanForNestedNER.from_encoder_pretrained(encoder, labels=["ORG", "LOC"], head_size=32)
    encoding = model.tokenizer(["We", "left", "Lima", "Post"], is_split_into_words=True)
    data = [{**encoding, "word_ids": encoding.word_ids(), "labels": [[2, 4, 0], [2, 3, 1]]}]
    args = arguments(tmp_path, max_steps=50, save_strategy="no", eval_strategy="no")
    run = NerTrainer(model, args, train_dataset=data, eval_dataset=data)
    run.train()
    assert (run.scores["validation"]["f1"], run.scores["validation"]["support"]) == (1, 2)
    assert tiny.triples(hf_ner.load(tmp_path)("We left Lima Post")) == [(8, 17, "ORG"), (8, 12, "LOC")]


def test_a_wrapper_round_our_collator_makes_the_batches(encoder, tmp_path):
    model, seen = new_model(encoder), []
    ours = hf_ner.RowCollator(model)

    def without_labels(rows):
        seen.append(len(rows))
        return (batch := ours(rows)) | {"labels": torch.full_like(batch["labels"], -100)}

    NerTrainer(model, arguments(tmp_path, max_steps=10, save_strategy="no"), without_labels, DATA).train()
    assert (seen, model.predict(list(DATA["text"]))) == ([9] * 10, [[]] * 9)
    with pytest.raises(NerError, match="RowCollator"):
        NerTrainer(model, arguments(tmp_path), DataCollatorForTokenClassification(model.tokenizer), DATA)


@pytest.mark.parametrize("head", tiny.FLAT_HEADS)
def test_the_stock_compute_metrics_scores_labelled_text(head, trained, tmp_path):
    validation = tiny.dataset("We met in [Oslo|PER]", *tiny.sentences("crf"), *tiny.long_texts("crf"))
    model = MODELS[head].from_pretrained(trained(head))
    args = arguments(tmp_path, max_steps=1, learning_rate=0.0, metric_for_best_model="seqeval")
    run = NerTrainer(model, args, train_dataset=DATA, eval_dataset=validation, compute_metrics=stock_metrics(model))
    run.train()
    (logged,) = [entry for entry in run.state.log_history if "eval_f1" in entry]
    assert run.state.best_metric == logged["eval_seqeval"] == pytest.approx(logged["eval_f1"])
    assert 0.9 < logged["eval_f1"] < 1


@pytest.mark.parametrize("head", tiny.HEADS)
def test_the_validation_loss_is_the_training_loss_per_word(head, encoder, tmp_path):
    run = tiny.trainer(head, encoder, tmp_path, per_device_train_batch_size=2)
    expected = run.model.eval()(**run.data_collator(list(run.train_dataset))).loss.item()
    assert run.evaluate(tiny.dataset(*tiny.sentences(head)))["eval_loss"] == pytest.approx(expected, rel=1e-4)
    beyond = tiny.dataset("[[[Oslo|LOC] x|ORG] " + "x " * 40 + "x|PER] [Lima|NEW]", "")
    assert 0 < run.evaluate(beyond)["eval_loss"] < 100
    assert run.evaluate(tiny.dataset(" "))["eval_support"] == 0


def test_the_loss_takes_a_sample_unless_it_chooses_the_model(encoder, tmp_path):
    validation = tiny.dataset(*["in [Oslo|LOC]"] * 100)
    for metric, texts in (("f1", 64), ("loss", 100)):
        run, sizes = tiny.trainer("crf", encoder, tmp_path, metric_for_best_model=metric), []
        run.model.register_forward_pre_hook(
            lambda _, args, batch, sizes=sizes: sizes.append(len(batch["labels"])), with_kwargs=True
        )
        run.evaluate(validation)
        assert sum(sizes) == texts
    run = tiny.trainer("crf", encoder, tmp_path, None, DATA, metric_for_best_model="loss", num_train_epochs=3)
    run.train()
    losses = [entry["eval_loss"] for entry in run.state.log_history if "eval_loss" in entry]
    assert run.state.best_metric == min(losses) < max(losses)
