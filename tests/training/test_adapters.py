import json
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel, DataCollatorForTokenClassification, Trainer, TrainingArguments, pipeline

import hf_ner
from hf_ner import NerError, NerTrainer
from hf_ner.models.classes import MODELS
from tests import tiny
from tests.training.test_resuming import At, Killed, throw
from tests.training.test_stock_arguments import DATA, arguments, new_model, tokenized

TEXTS = list(DATA["text"])


def found(ner):
    return [
        [(*tiny.triples([entity])[0], pytest.approx(entity["score"], abs=1e-3)) for entity in own] for own in ner(TEXTS)
    ]


@pytest.mark.parametrize("head", tiny.HEADS)
def test_the_default_targets_are_those_of_a_stock_bert(head, encoder):
    adapted = [
        get_peft_model(model, LoraConfig(task_type=task))
        for model, task in (
            (MODELS[head].from_encoder_pretrained(encoder, labels=["A"]), "TOKEN_CLS"),
            (AutoModel.from_pretrained(encoder), None),
        )
    ]
    ours, stock = (
        [name.split("layer.")[-1] for name, _ in model.named_parameters() if "lora_" in name] for model in adapted
    )
    assert ours == stock != []


def test_the_command_leaves_a_merged_model_and_its_adapter(cli, encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_json("data.jsonl")
    flags = ["--encoder", encoder, "--train", "data.jsonl", "--validation", "data.jsonl", "-o", "out"]
    lora = [
        "--use_peft",
        "--lora_r",
        4,
        "--lora_alpha",
        8,
        "--lora_target_modules",
        "query",
        "--lora_target_modules",
        "dense",
    ]
    status, _, errors = cli(
        "train", *flags, *lora, "--max_steps", 30, "--eval_steps", 15, "--save_steps", 15, "--learning_rate", 0.02
    )
    assert status == 0, errors
    saved = json.loads(Path("out/adapter/adapter_config.json").read_text())
    assert (saved["r"], saved["lora_alpha"], sorted(saved["target_modules"])) == (4, 8, ["dense", "query"])
    assert str(encoder) not in "".join(path.read_text() for path in Path("out/adapter").glob("*.[jm][sd]*"))
    ner, start = pipeline("ner", model="out"), new_model(encoder).state_dict()
    start["classifier.boundary_vectors"] = torch.zeros_like(ner.model.classifier.boundary_vectors)  # The data adds it.
    moved = {name for name, weight in ner.model.state_dict().items() if not torch.equal(weight, start[name])}
    assert {"classifier.crf.transitions", "classifier.output.weight", "classifier.case_vectors"} < moved
    assert {name.split(".")[-2] for name in moved if name.startswith("encoder")} == {"query", "dense"}
    assert tiny.triples(ner("We met in Oslo")) == [(10, 14, "LOC")]

    base = hf_ner.BertCrfForTokenClassification.from_pretrained(encoder, config=AutoConfig.from_pretrained("out"))
    adapted = PeftModel.from_pretrained(base, "out/adapter")
    assert found(adapted.predict) == found(ner)
    assert found(adapted.merge_and_unload().predict) == found(ner)
    assert cli("train", *flags, "--max_steps", 1, "--overwrite_output_dir")[0] == 0
    assert not Path("out/adapter").exists()


@pytest.mark.parametrize(("head", "targets"), [("layered", "all-linear"), ("crf", r".*(query|classifier\.output)")])
def test_targets_that_match_the_head_too_leave_it_alone(head, targets, encoder, tmp_path):
    def model():
        return MODELS[head].from_encoder_pretrained(encoder, labels=hf_ner.entity_labels(DATA))

    config = {"task_type": "TOKEN_CLS", "target_modules": targets}
    args = arguments(tmp_path)
    NerTrainer(model(), args, train_dataset=DATA, eval_dataset=DATA, peft_config=LoraConfig(**config)).train()
    base = MODELS[head].from_pretrained(encoder, config=AutoConfig.from_pretrained(tmp_path))
    assert found(PeftModel.from_pretrained(base, tmp_path / "adapter").predict) == found(hf_ner.load(tmp_path))
    with pytest.raises(NerError, match="modules_to_save"):
        NerTrainer(get_peft_model(model(), LoraConfig(**config)), args, train_dataset=DATA)
    NerTrainer(get_peft_model(model(), LoraConfig(**config, modules_to_save=["classifier"])), args, train_dataset=DATA)


def test_a_lora_run_resumes_exactly(encoder, tmp_path):
    def run(folder, r=2):
        args = arguments(folder, max_steps=7, per_device_train_batch_size=3, bf16=True)
        config = LoraConfig(r=r, lora_dropout=0.1) if r else None
        return NerTrainer(new_model(encoder), args, train_dataset=DATA, eval_dataset=DATA, peft_config=config)

    run(tmp_path / "whole").train()
    killed = run(tmp_path / "cut")
    killed.add_callback(At(4, throw(Killed)))
    with pytest.raises(Killed):
        killed.train()
    for other in (3, None):
        with pytest.raises(NerError, match="adapter"):
            run(tmp_path / "cut", other).train()
    resumed = run(tmp_path / "cut")
    resumed.add_callback(At(2, throw(Killed)))
    resumed.train()
    for name in ("model.safetensors", "adapter/adapter_model.safetensors"):
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


@pytest.mark.parametrize("head", ["span", "layered"])
def test_a_model_that_the_user_wrapped_fits_the_data_and_its_threshold(head, encoder, tmp_path):
    data = tiny.dataset(*tiny.sentences(head))
    model = MODELS[head].from_encoder_pretrained(encoder, labels=hf_ner.entity_labels(data), head_size=16)
    model = get_peft_model(model, LoraConfig(task_type="TOKEN_CLS"))
    args = arguments(tmp_path, max_steps=30, learning_rate=1e-2, eval_strategy="no", save_strategy="no")
    run = NerTrainer(model, args, train_dataset=data, eval_dataset=data)
    run.train()
    ner = hf_ner.load(tmp_path)
    assert found(model.predict) == found(ner) != [[]] * len(TEXTS)
    if head == "span":
        model.config.tuned_threshold = 1.0
        assert model.predict(TEXTS) == [[]] * len(TEXTS)
    else:
        assert len(ner.model.classifier.layers) == 2


def test_the_stock_trainer_trains_the_adapter_and_the_head(encoder, tmp_path):
    model = get_peft_model(new_model(encoder), LoraConfig(task_type="TOKEN_CLS"))
    args = TrainingArguments(tmp_path, max_steps=25, learning_rate=2e-2, save_strategy="no", disable_tqdm=True)
    run = Trainer(model, args, DataCollatorForTokenClassification(model.tokenizer), tokenized(model))
    run.train()
    run.save_model()
    assert any(name.endswith("crf.transitions") for name in load_file(tmp_path / "adapter_model.safetensors"))
    loaded = PeftModel.from_pretrained(new_model(encoder), tmp_path)
    assert found(loaded.predict) == found(model.predict)
    assert tiny.triples(loaded.merge_and_unload().predict("ada lovelace left")) == [(0, 12, "PER")]


def test_mistakes(cli, encoder, tmp_path):
    with pytest.raises(NerError, match="frozen the new head"):
        NerTrainer(get_peft_model(new_model(encoder), LoraConfig()), arguments(tmp_path), train_dataset=DATA)
    with pytest.raises(NerError, match="cannot adapt"):
        NerTrainer(hf_ner.bilstm_model(DATA), arguments(tmp_path), train_dataset=DATA, peft_config=LoraConfig())
    optimizers = torch.optim.SGD((model := new_model(encoder)).parameters()), None
    with pytest.raises(NerError, match="your optimizer lacks it"):
        NerTrainer(model, arguments(tmp_path), train_dataset=DATA, peft_config=LoraConfig(), optimizers=optimizers)
    assert "lora_r applies only with --use_peft" in cli("train", "--lora_r", 4, "-o", tmp_path)[2]
    (tmp_path / "adapter").mkdir()
    with pytest.raises(NerError, match="adapter, which hf-ner did not write"):
        NerTrainer(new_model(encoder), arguments(tmp_path), train_dataset=DATA, peft_config=LoraConfig()).train()
