import json
import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from datasets import ClassLabel, Dataset, Features, List, Value
from transformers import AutoModel, AutoTokenizer, BertTokenizer, TrainingArguments
from transformers.integrations import hub_kernels

import hf_ner
from hf_ner import BertCrfForTokenClassification, NerError, NerTrainer, NerTrainingArguments
from hf_ner.kernels.gpu_encoder import without_cudnn_attention
from hf_ner.models.classes import MODELS
from hf_ner.training.batching import SimilarLengthSampler
from tests import tiny

# Its name depends on the version of transformers.
CHECKPOINTING = (
    "activation_checkpointing" if hasattr(TrainingArguments, "activation_checkpointing") else "gradient_checkpointing"
)


@pytest.fixture(scope="module")
def steady_encoder(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("steady"), hidden_dropout_prob=0, attention_probs_dropout_prob=0)


@pytest.mark.parametrize("head", tiny.HEADS)
def test_accumulation_gives_the_gradient_of_the_whole_batch(head, steady_encoder, tmp_path):
    def gradients(size, steps):
        arguments = {"per_device_train_batch_size": size, "gradient_accumulation_steps": steps, "max_grad_norm": 0}
        run = tiny.trainer(
            head,
            steady_encoder,
            tmp_path / str(size),
            options={"dropout": 0, "word_dropout": 0},
            max_steps=1,
            **arguments,
        )
        run.add_callback(recorder := tiny.Gradients())
        run.train()
        return recorder.values

    torch.testing.assert_close(gradients(4, 1), gradients(2, 2))


def test_learning_rates_and_decay(encoder, tmp_path):
    rates = {"learning_rate": 1e-4, "layerwise_lr_decay": 0.5, "head_lr_multiplier": 10, "transition_lr_multiplier": 50}
    run = tiny.trainer("crf", encoder, tmp_path, weight_decay=0.1, **rates)
    groups = {id(weight): group for group in run.create_optimizer().param_groups for weight in group["params"]}
    found = {name: (groups[id(w)]["lr"], groups[id(w)]["weight_decay"]) for name, w in run.model.named_parameters()}
    expected = {
        "encoder.embeddings.word_embeddings.weight": (2.5e-5, 0.1),
        "encoder.encoder.layer.0.output.dense.weight": (5e-5, 0.1),
        "encoder.encoder.layer.1.output.dense.weight": (1e-4, 0.1),
        "encoder.encoder.layer.1.output.dense.bias": (1e-4, 0),
        "encoder.encoder.layer.1.output.LayerNorm.weight": (1e-4, 0),
        "classifier.output.weight": (1e-3, 0.1),
        "classifier.crf.transitions": (5e-3, 0),
    }
    for name, values in expected.items():
        assert found[name] == pytest.approx(values), name


def shouting(example, random):
    return replace(example, text=example.text.replace("met", "zzz"))


@pytest.mark.parametrize(
    ("case", "token"),
    [("plain", "oslo"), ("masked", "[MASK]"), ("bilstm", "[UNK]"), ("names", "post"), ("case", "OSLO"),
     ("function", "##z"), ("collator", "%")],
)  # fmt: skip
def test_every_embedding_that_a_batch_can_have_is_trained(encoder, tmp_path, case, token):
    """The oracle is an optimizer over the whole table."""
    data = tiny.dataset(*tiny.sentences("crf"))

    def table(whole):
        options = {"word_dropout": 0.3 * (case == "masked"), "labels": hf_ner.entity_labels(data)}
        model = BertCrfForTokenClassification.from_encoder_pretrained(encoder, **options)
        extras = {}
        if case == "bilstm":
            model = hf_ner.bilstm_model(data, embedding_size=8, hidden_size=8)
        elif case == "names":
            extras["augment"] = hf_ner.Augmenter(data, replace_mentions=1, names=[("Post", "LOC")])
        elif case == "case":
            vocabulary = {name.replace("post", "OSLO"): index for name, index in model.tokenizer.get_vocab().items()}
            model.tokenizer = BertTokenizer(vocab=vocabulary, do_lower_case=False)
            extras["augment"] = hf_ner.Augmenter(data, vary_case=1)
        elif case == "function":
            extras["augment"] = shouting
        elif case == "collator":
            ours, mark = hf_ner.RowCollator(model), model.tokenizer.convert_tokens_to_ids(token)
            extras["data_collator"] = lambda rows: (
                (batch := ours(rows)) | {"input_ids": batch["input_ids"].index_fill(1, torch.tensor(0), mark)}
            )
        args = NerTrainingArguments(
            tmp_path / str(whole), max_steps=4, weight_decay=0, save_strategy="no", few_labels=False
        )
        run, before = NerTrainer(model, args, train_dataset=data, **extras), model.get_input_embeddings().weight.clone()
        if whole:
            run.create_optimizer()
        run.train()
        after = hf_ner.load(args.output_dir).model.get_input_embeddings().weight
        assert type(model.get_input_embeddings()) is torch.nn.Embedding
        assert (after - before)[model.tokenizer.get_vocab()[token]].abs().max() > 1e-4
        return after

    torch.testing.assert_close(table(False), table(True), atol=1e-4, rtol=0)


def test_an_entity_of_invisible_characters_is_counted_and_left_out(encoder, tmp_path, caplog):
    run = tiny.trainer("crf", encoder, tmp_path, tiny.dataset("in [\u200b|PER] [Oslo|LOC]"))
    assert run.model.config.label_counts == {"LOC": 1}
    assert "invisible" in caplog.text


def test_the_same_seed_gives_the_same_model(encoder, tmp_path):
    def weights(name, seed):
        torch.manual_seed(len(name))
        tiny.trainer("layered", encoder, tmp_path / name, max_steps=3, per_device_train_batch_size=4, seed=seed).train()
        return (tmp_path / name / "model.safetensors").read_bytes()

    assert weights("a", 1) == weights("bb", 1) != weights("c", 2)


def test_batches_are_shuffled_and_of_similar_length():
    lengths = np.random.default_rng(0).integers(1, 100, 1003)
    sampler = SimilarLengthSampler(lengths, step_size=10, seed=1)
    first = list(sampler)
    sampler.epoch = 1
    assert sorted(first) == sorted(sampler) == list(range(1003))
    assert (
        len({frozenset(step) for order in (first, list(sampler)) for step in np.reshape(order[:1000], (100, 10))}) > 190
    )
    steps = lengths[first[:1000]].reshape(100, 10)
    assert steps.max(1).sum() * 10 < 1.05 * steps.sum()
    assert abs(np.corrcoef(steps.mean(1), np.arange(100))[0, 1]) < 0.3


def test_stopping_early_keeps_the_best_model(encoder, tmp_path):
    data = tiny.dataset(*tiny.sentences("crf"))
    run = tiny.trainer("crf", encoder, tmp_path, data, data, num_train_epochs=10, early_stopping_patience=2)
    scripted, seen = iter([0, 0, 0, 0.5, 0.4, 0.3, 0.5]), []

    def metrics(prediction):
        seen.append(run.model.classifier.output.weight.clone())
        return {"f1": next(scripted)}

    run.compute_metrics = metrics
    assert run.train().global_step == 6
    assert torch.equal(hf_ner.load(tmp_path).model.classifier.output.weight, seen[3])
    assert not torch.equal(seen[3], seen[5])


def test_entities_past_the_window_are_trained_on_and_counted(encoder, tmp_path):
    data = tiny.dataset("x " * 100 + "[Oslo|LOC] x [New York|LOC]" + " x" * 50)
    run = tiny.trainer("crf", encoder, tmp_path, data, data, max_steps=60, eval_strategy="no", save_strategy="no")
    run.train()
    assert run.model.config.observed.words == 154
    assert (run.scores["validation"]["support"], run.scores["validation"]["f1"]) == (2, 1)
    output = run.predict(data)
    assert output.predictions == output.label_ids


@pytest.mark.parametrize(
    ("marked", "rule"),
    [
        (["from [1990|DATE]-[1995|DATE]"], "words"),
        (["[iPhone|BRAND][15Pro|MODEL] [256G|SIZE]多少钱"], "shapes"),
        (["[acme|ORG]corp"], "characters"),
        (["we met in [Oslo|LOC]"] * 99 + ["[acme|ORG]corp"], "words"),
    ],
)
def test_the_word_rule_follows_the_gold_boundaries(encoder, tmp_path, caplog, marked, rule):
    config = tiny.trainer("crf", encoder, tmp_path, tiny.dataset(*marked)).model.config
    assert config.word_rule == rule
    assert sum(config.label_counts.values()) == "".join(marked).count("|")
    assert ("1 training entities start or end inside a word" in caplog.text) == (len(marked) == 100)


@pytest.mark.parametrize(
    ("tokens", "tags", "rule"),
    [
        (["我", "住在", "北京市", "1995", "年"], [0, 0, 1, 0, 0], "words"),
        ([*"京1995年"], [1, 0, 0, 0, 0, 0], "characters"),
    ],
)
def test_tokens_and_tags_train_a_model_for_raw_text(encoder, tmp_path, tokens, tags, rule):
    features = Features(tokens=List(Value("string")), ner_tags=List(ClassLabel(names=["O", "B-LOC", "I-LOC"])))
    data = Dataset.from_dict({"tokens": [tokens], "ner_tags": [tags]}, features)
    tiny.trainer("crf", encoder, tmp_path, data, max_steps=30, save_strategy="no").train()
    ner = hf_ner.load(tmp_path)
    assert ner.model.config.word_rule == rule
    assert [entity["word"] for entity in ner("".join(tokens))] == [tokens[tags.index(1)]]


@pytest.mark.parametrize("head", tiny.FLAT_HEADS)
def test_a_flat_model_refuses_overlapping_entities(encoder, tmp_path, head):
    with pytest.raises(NerError, match=r"3 training entities overlap.*--model span.*--flatten outer"):
        tiny.trainer(head, encoder, tmp_path, tiny.dataset(*tiny.sentences("span")))


@pytest.mark.parametrize(("flatten", "kept"), [("outer", "ORG"), ("inner", "LOC")])
def test_flattening(encoder, tmp_path, caplog, flatten, kept):
    run = tiny.trainer("crf", encoder, tmp_path, tiny.dataset("[[南京|LOC]大学|ORG]"), flatten=flatten)
    assert run.model.config.label_counts == {kept: 1}
    assert "leaves 1 entities out" in caplog.text


def test_a_gold_boundary_inside_a_files_own_word_is_learned(encoder, tmp_path):
    row = tiny.example("from [1990|DATE]-[1995|DATE]") | {"word_offsets": [[0, 4], [5, 14]]}
    (tmp_path / "data.jsonl").write_text(json.dumps(row))
    data = hf_ner.load_ner_dataset(train=tmp_path / "data.jsonl")["train"]
    run = tiny.trainer("crf", encoder, tmp_path / "out", data, max_steps=30, save_strategy="no")
    run.train()
    assert run.evaluate(data)["eval_f1"] == 1


def test_prepared_rows_are_cached_until_the_data_or_tokenizer_changes(encoder, tmp_path):
    def cache_file(encoder, text):
        (tmp_path / "train.jsonl").write_text(json.dumps(tiny.example(text)))
        data = hf_ner.load_ner_dataset(train=tmp_path / "train.jsonl")["train"]
        (file,) = tiny.trainer("crf", encoder, tmp_path / "out", data).train_dataset.stored.cache_files
        return file["filename"]

    cased = shutil.copytree(encoder, tmp_path / "cased")
    AutoTokenizer.from_pretrained(encoder, do_lower_case=False).save_pretrained(cased)
    first = cache_file(encoder, "in [Oslo|LOC]")
    assert cache_file(encoder, "in [Oslo|LOC]") == first
    assert len({first, cache_file(encoder, "in [Lima|LOC]"), cache_file(cased, "in [Oslo|LOC]")}) == 3


def test_an_earlier_model_is_not_overwritten_unasked(encoder, tmp_path):
    tiny.trainer("crf", encoder, tmp_path, max_steps=1).train()
    with pytest.raises(NerError, match="already holds a model"):
        tiny.trainer("span", encoder, tmp_path, max_steps=1).train()
    tiny.trainer("span", encoder, tmp_path, max_steps=1, overwrite_output_dir=True).train()
    assert hf_ner.load(tmp_path).model.config.model_type == "hf-ner-span"
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".md", ".py", ".safetensors"}


@pytest.mark.parametrize("arguments", [{"bf16": True}, {CHECKPOINTING: True}, {"dataloader_num_workers": 1}], ids=str)
@pytest.mark.parametrize("head", ["crf", "span"])
def test_stock_options_work(encoder, tmp_path, head, arguments):
    run = tiny.trainer(head, encoder, tmp_path, max_steps=6, logging_steps=1, save_strategy="no", **arguments)
    run.train()
    losses = [entry["loss"] for entry in run.state.log_history if "loss" in entry]
    assert losses[-1] < losses[0]
    assert getattr(run.model.encoder, f"is_{CHECKPOINTING}") == (CHECKPOINTING in arguments)


@pytest.mark.parametrize("head", ["crf", "layered"])
def test_a_head_that_grows_keeps_what_was_frozen_and_joins_the_users_optimizer(encoder, tmp_path, head):
    data = tiny.dataset(*tiny.sentences(head)).with_format("torch")
    model = MODELS[head].from_encoder_pretrained(encoder, labels=hf_ner.entity_labels(data))
    model.classifier.case_vectors.requires_grad_(False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    optimizers = optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1)
    run = NerTrainer(model, NerTrainingArguments(tmp_path, max_steps=2), train_dataset=data, optimizers=optimizers)
    start = {name: weight.clone() for name, weight in model.classifier.named_parameters()}
    run.train()
    still = [name for name, weight in model.classifier.named_parameters() if torch.equal(weight, start[name])]
    assert ("boundary_vectors" in start, still) == (True, ["case_vectors"])


def test_open_settings_are_filled_in_on_a_copy(encoder, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    model = BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=["LOC"])
    args = NerTrainingArguments(tmp_path)
    run = NerTrainer(model, args, train_dataset=tiny.dataset("in [Oslo|LOC]"))
    assert (run.args.learning_rate, run.args.num_train_epochs) == (1e-3, 50)
    assert (args.learning_rate, args.num_train_epochs) == (None, None)


@pytest.mark.parametrize(
    ("marked", "make_args", "message"),
    [
        ("[Ada|PER]", NerTrainingArguments, "types that the model lacks: PER"),
        ("Nothing", NerTrainingArguments, "no entities"),
        ("[Oslo|LOC]", TrainingArguments, "takes NerTrainingArguments"),
    ],
)
def test_mistakes(encoder, tmp_path, marked, make_args, message):
    model = BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=["LOC"])
    with pytest.raises(NerError, match=message):
        NerTrainer(model, make_args(str(tmp_path)), train_dataset=tiny.dataset(marked))


def test_no_kernels_are_fetched_on_a_gpu(encoder, trained, tmp_path, monkeypatch):
    """transformers picks kernels for the device at each `train()` and `eval()`, and downloads those for CUDA."""
    if not hasattr(hub_kernels, "get_device_type"):
        pytest.skip("This transformers fetches kernels only when asked.")
    devices = []
    monkeypatch.setattr(hub_kernels, "get_device_type", lambda device: "cuda")
    monkeypatch.setattr(hub_kernels, "_kernels_kernelize", lambda model, device, **options: devices.append(device))
    tiny.dataset("We [met|ACT] in Oslo").to_json(data := tmp_path / "data.jsonl")
    (raw := tmp_path / "raw.txt").write_text("Oslo and Lima")
    settings = {"train": data, "validation": data, "max_steps": 2}
    hf_ner.train(encoder=encoder, use_peft=True, output_dir=tmp_path / "a", **settings)
    hf_ner.distill(trained(), unlabelled=raw, encoder=trained(), model="span", output_dir=tmp_path / "b", **settings)
    assert devices == []
    AutoModel.from_pretrained(encoder).train()
    assert set(devices) == {"cuda"}


def test_training_and_tagging_go_without_cudnn_attention_and_then_allow_it_again(encoder, tmp_path):
    run, seen = tiny.trainer("crf", encoder, tmp_path, max_steps=1), set()
    run.model.encoder.register_forward_pre_hook(lambda *_: seen.add(torch.backends.cuda.cudnn_sdp_enabled()))
    run.train()
    run.model.predict("We met in Oslo")
    assert seen == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_calls_that_overlap_leave_cudnn_attention_as_they_found_it():
    first, second = without_cudnn_attention(), without_cudnn_attention()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert not torch.backends.cuda.cudnn_sdp_enabled()
    second.__exit__(None, None, None)
    assert torch.backends.cuda.cudnn_sdp_enabled()
