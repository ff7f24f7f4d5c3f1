"""What a run with no flags does, and the preset."""

import pytest
import torch
from safetensors.torch import load_file

import hf_ner
from hf_ner import BertCrfForTokenClassification, NerError, NerTrainer, NerTrainingArguments
from hf_ner.training.adversarial import adversarial_step
from tests import tiny
from tests.training.test_resuming import At, Killed, throw

FEW = tiny.sentences("crf")


def trainer(encoder, folder, texts=FEW, augment=None, **arguments):
    data = tiny.dataset(*texts)
    model = BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=hf_ner.entity_labels(data))
    args = NerTrainingArguments(str(folder), disable_tqdm=True, **arguments)
    return NerTrainer(model, args, train_dataset=data, eval_dataset=tiny.dataset(*FEW), augment=augment)


@pytest.mark.parametrize(
    ("count", "few", "epochs", "replaced"), [(96, True, 50, 0.5), (480, True, 20, 0.5), (640, False, 20, 0)]
)
def test_the_recipe_fits_the_size_of_the_data(encoder, tmp_path, count, few, epochs, replaced):
    args = trainer(encoder, tmp_path, FEW[:1] * count).args
    assert (args.few_labels, args.num_train_epochs, args.replace_mentions) == (few, epochs, replaced)


def test_few_labels_are_scored_only_in_the_second_half(encoder, tmp_path):
    (run := trainer(encoder, tmp_path, early_stopping_patience=0)).train()
    assert [entry["epoch"] for entry in run.state.log_history if "eval_f1" in entry] == [25, 30, 35, 40, 45, 50]
    assert "vary_case" in (tmp_path / "README.md").read_text(encoding="utf-8")


def test_few_labels_are_scored_after_each_epoch_if_that_is_asked_for(encoder, tmp_path):
    (run := trainer(encoder, tmp_path, eval_strategy="epoch")).add_callback(At(2, throw(Killed)))
    with pytest.raises(Killed):
        run.train()
    assert [entry["epoch"] for entry in run.state.log_history if "eval_f1" in entry] == [1, 2]


def test_by_default_the_model_sees_other_case_and_signs(encoder, tmp_path):
    rows = trainer(encoder, tmp_path, FEW[:1] * 200).train_dataset
    sign = rows.builder.encoder.tokenizer.convert_tokens_to_ids("@")
    subwords = [row.windows[0].text.subwords for row in rows.__getitems__(list(range(200)))]
    assert len({tuple(each[:, 1]) for each in subwords if len(each) == 4}) == 4
    assert 0 < sum(sign in each[:, 0] for each in subwords) < 40


@pytest.mark.parametrize("setting", [{"vary_case": 0.5}, {"mention_dictionary": ["names.tsv"]}])
def test_a_setting_beside_an_augmenter_is_refused(encoder, tmp_path, setting):
    with pytest.raises(NerError, match="not beside `augment`"):
        trainer(encoder, tmp_path, augment=lambda example, random: example, **setting)


@pytest.mark.parametrize("few", [True, False])
def test_with_few_labels_the_tags_of_a_type_learn_together(encoder, tmp_path, few):
    run = trainer(encoder, tmp_path, FEW[:3], few_labels=few, max_steps=3, warmup_steps=0, weight_decay=0)
    weights = []
    run.add_callback(At(1, lambda model: weights.append(model.classifier.output.weight.detach().clone())))
    run.add_callback(At(2, lambda model: weights.append(model.classifier.output.weight.detach().clone())))
    run.train()
    begins, insides = (weights[1] - weights[0])[1:].unflatten(0, (-1, 2)).unbind(1)
    # What a type's tags have in common, the roles apart, is then most of a step.
    together = torch.cosine_similarity(*((step - step.mean(0)).flatten() for step in (begins, insides)), dim=0)
    assert (together > 0.8) == few


def test_a_bilstm_takes_few_labels_too(tmp_path):
    data, args = tiny.dataset(*FEW), NerTrainingArguments(str(tmp_path), few_labels=True, max_steps=2)
    assert NerTrainer(hf_ner.bilstm_model(data), args, train_dataset=data).train().global_step == 2


# The first step has a rate of 0, so its checkpoint looks like a new model.
@pytest.mark.parametrize(("preset", "step"), [(None, 1), (None, 3), ("accurate", 3)])
def test_a_run_on_few_labels_resumes_exactly(encoder, tmp_path, preset, step):
    settings = {"num_train_epochs": 4, "preset": preset, "load_best_model_at_end": False}
    trainer(encoder, tmp_path / "whole", **settings).train()
    (killed := trainer(encoder, tmp_path / "parts", **settings)).add_callback(At(step, throw(Killed())))
    with pytest.raises(Killed):
        killed.train()
    trainer(encoder, tmp_path / "parts", **settings).train()
    whole, parts = (load_file(tmp_path / name / "model.safetensors") for name in ("whole", "parts"))
    torch.testing.assert_close(whole, parts, atol=0, rtol=0)


@pytest.mark.parametrize("head", ["crf", "span", "bilstm", "frozen"])
def test_the_adversarial_pass_has_the_higher_loss(encoder, tmp_path, head):
    run = tiny.trainer("span" if head == "span" else "crf", encoder, tmp_path)
    if head == "bilstm":
        data = tiny.dataset(*FEW)
        run = NerTrainer(hf_ner.bilstm_model(data), NerTrainingArguments(str(tmp_path)), train_dataset=data)
    model, batch, losses = run.model.eval(), run.data_collator(list(run.train_dataset)), []
    model.get_input_embeddings().requires_grad_(head != "frozen")

    def step():
        losses.append(model(**batch).loss)
        losses[-1].backward()
        return losses[-1]

    assert adversarial_step(step, model.get_input_embeddings()) < losses[1]
    assert step() == losses[0]


def test_a_deep_encoder_is_read_widely_unless_it_already_tags(tmp_path):
    deep = tiny.save_encoder(tmp_path / "deep", num_hidden_layers=6)
    new = BertCrfForTokenClassification.from_encoder_pretrained(deep, labels=["LOC"])
    assert (new.config.pooling, new.config.mixed_layers) == ("mean", 3)
    BertCrfForTokenClassification.from_encoder_pretrained(deep, labels=["LOC"], mixed_layers=1).save_pretrained(
        tmp_path / "m"
    )
    assert (
        BertCrfForTokenClassification.from_encoder_pretrained(tmp_path / "m", labels=["PER"]).config.mixed_layers == 1
    )


def test_at_most_a_thousand_examples_are_held_out(tmp_path):
    (tmp_path / "data.conll").write_text("".join(f"w{index} B-LOC\n\n" for index in range(11_000)))
    assert len(hf_ner.load_ner_dataset(tmp_path / "data.conll")["validation"]) == 1000
