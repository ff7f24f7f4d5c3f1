"""What works on a stock token classifier works on ours."""

import copy
import itertools
import json
import shutil

import pytest
import torch
import torchcrf
from datasets import Dataset
from seqeval.metrics import f1_score
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForTokenClassification,
    AutoTokenizer,
    BertForTokenClassification,
    DataCollatorForTokenClassification,
    Trainer,
    TrainingArguments,
    pipeline,
)

import hf_ner
from hf_ner import BertCrfForTokenClassification, DataCollatorForNer, NerError, letter_case
from hf_ner.data.schemes import SCHEMES
from hf_ner.modeling import head_crf
from hf_ner.models.classes import MODELS
from tests import tiny

TEXT = "We met in Zqk and left."
SENTENCES = [
    (["Ada", "Lovelace", "left", "Zqk", "for", "New", "York"], [(0, 2, "PER"), (3, 4, "LOC"), (5, 7, "LOC")]),
    (["We", "met", "in", "Oslo"], [(3, 4, "LOC")]),
    (["Nothing", "here", "."], []),
]
TAGS = ["B-LOC", "I-PER", "O", "I-LOC", "B-PER"]


def tagged(tokenizer, words, tags, label2id):
    inputs = tokenizer(words, is_split_into_words=True)
    pairs = itertools.pairwise([None, *inputs.word_ids()])
    return {**inputs, "labels": [-100 if word in (None, before) else label2id[tags[word]] for before, word in pairs]}


def arguments(folder):
    settings = {"max_steps": 80, "learning_rate": 5e-3, "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    return TrainingArguments(folder, **settings)


def scrambled(head, encoder, tags=TAGS, **options):
    model = MODELS[head].from_pretrained(encoder, id2label=dict(enumerate(tags)), **options)
    torch.manual_seed(0)
    for name, weight in model.classifier.named_parameters():
        weight.data = torch.randn_like(weight) * (name != "case_vectors")
    return model


@pytest.mark.parametrize(
    ("head", "scheme"), [*((head, "iob2") for head in tiny.FLAT_HEADS), ("crf", "bilou"), ("crf", "io")]
)
def test_the_stock_recipe(head, scheme, encoder, tmp_path):
    rows = [(words, SCHEMES[scheme].encode(spans, len(words))) for words, spans in SENTENCES]
    tags = sorted({tag for _, row in rows for tag in row})
    label2id = {tag: index for index, tag in enumerate(tags)}
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    data = Dataset.from_list([tagged(tokenizer, *row, label2id) for row in rows])

    def compute_metrics(output):
        scored = output.label_ids != -100
        assert output.predictions.shape[2] == len(tags)
        return {"accuracy": (output.predictions.argmax(-1) == output.label_ids)[scored].mean()}

    model = MODELS[head].from_pretrained(
        encoder, num_labels=len(tags), id2label=dict(enumerate(tags)), label2id=label2id
    )
    collator = DataCollatorForTokenClassification(tokenizer)
    trainer = Trainer(model, arguments(tmp_path), collator, data, data, tokenizer, compute_metrics=compute_metrics)
    trainer.train()
    metrics = trainer.evaluate()
    assert (metrics["eval_accuracy"], metrics["eval_loss"] < 0.3) == (1, True)
    trainer.save_model()
    ner = pipeline("ner", model=str(tmp_path))
    assert ner.model.config.label2id == label2id
    found = ner("Ada Lovelace left Zqk for New York")
    assert [(e["word"], e["entity_group"]) for e in found] == [
        ("Ada Lovelace", "PER"),
        ("Zqk", "LOC"),
        ("New York", "LOC"),
    ]


@pytest.mark.parametrize("head", tiny.NESTED_HEADS)
def test_nested_heads_train_under_the_stock_trainer(head, encoder, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    texts = {"We left Zqk Post": [[2, 3, 0], [2, 4, 1]], "in Oslo": [[1, 2, 0]], "Nothing here": []}
    encodings = [tokenizer(text.split(), is_split_into_words=True) for text in texts]
    data = Dataset.from_list(
        [
            {**each, "word_ids": each.word_ids(), "labels": spans}
            for each, spans in zip(encodings, texts.values(), strict=True)
        ]
    )

    def compute_metrics(output):
        found, gold = ([sorted(spans[spans[:, 0] >= 0].tolist()) for spans in side] for side in output)
        return {"exact": float(found == gold)}

    model = MODELS[head].from_pretrained(encoder, id2label={0: "LOC", 1: "ORG"}, head_size=32)
    trainer = Trainer(
        model, arguments(tmp_path), DataCollatorForNer(tokenizer), data, data, compute_metrics=compute_metrics
    )
    trainer.train()
    assert trainer.evaluate()["eval_exact"] == 1
    trainer.save_model()
    assert [e["word"] for e in pipeline("ner", model=str(tmp_path))("We left Zqk Post")] == ["Zqk Post", "Zqk"]


@pytest.mark.parametrize(
    ("head", "options", "labels", "message"),
    [
        ("span", {}, [0, 1, 0, 0, 0], "DataCollatorForNer"),
        ("span", {"max_span_width": 2}, [[0, 3, 0]], "max_span_width=3"),
        ("layered", {"max_depth": 1}, [[0, 3, 0], [0, 1, 0]], "max_depth=2"),
        ("span", {}, [[2, 4, 0]], "not within its text's 3 words"),
    ],
)
def test_span_labels_that_cannot_be_learned_are_refused(encoder, head, options, labels, message):
    model = MODELS[head].from_encoder_pretrained(encoder, labels=["A", "B"], **options)
    inputs = model.tokenizer("we met ada")
    with pytest.raises(NerError, match=message):
        model(**DataCollatorForNer(model.tokenizer)([{**inputs, "word_ids": inputs.word_ids(), "labels": labels}]))


def test_the_crfs_loss_and_path_are_those_of_pytorch_crf(encoder):
    model = scrambled("crf", encoder, ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"])
    words, spans = SENTENCES[0]
    example = tagged(model.tokenizer, words, SCHEMES["iob2"].encode(spans, len(words)), model.config.label2id)
    inputs = {name: torch.tensor([values]) for name, values in example.items()}
    labels = inputs.pop("labels")
    oracle, chain = torchcrf.CRF(5, batch_first=True), model.classifier.chain()
    scores = {"start_transitions": chain.start, "transitions": chain.transitions, "end_transitions": chain.end}
    oracle.load_state_dict({name: values.clamp(min=-1e4) for name, values in scores.items()})
    emissions = model.classifier(model.encoder(**inputs).last_hidden_state)[labels != -100][None]

    output = model(**inputs, labels=labels)
    torch.testing.assert_close(output.loss, -oracle(emissions, labels[labels != -100][None], reduction="token_mean"))
    (path,) = oracle.decode(emissions)
    assert path != emissions[0].argmax(1).tolist()
    assert output.logits.argmax(-1)[labels != -100].tolist() == path
    # With no labels to show where the words start, the tokens do.
    torch.testing.assert_close(model(**inputs).logits, output.logits)


def test_the_softmax_head_is_the_stock_classifier(encoder, tmp_path):
    stock = BertForTokenClassification.from_pretrained(encoder, id2label=dict(enumerate(TAGS)))
    stock.save_pretrained(shutil.copytree(encoder, tmp_path / "stock"))
    model = MODELS["softmax"].from_pretrained(tmp_path / "stock", id2label=dict(enumerate(TAGS)))
    rows = [(words, SCHEMES["iob2"].encode(spans, len(words))) for words, spans in SENTENCES]
    examples = [tagged(model.tokenizer, *row, model.config.label2id) for row in rows]
    batch = DataCollatorForTokenClassification(model.tokenizer)(examples)
    ours, theirs, scored = model(**batch), stock(**batch), batch["labels"] != -100
    torch.testing.assert_close((ours.loss, ours.logits[scored]), (theirs.loss, theirs.logits[scored]))


@pytest.mark.parametrize("head", ["crf", "hierarchical"])
@pytest.mark.parametrize("side", ["right", "left"])
def test_the_argmax_spells_what_the_pipeline_finds(head, side, encoder):
    tags = ["O", *(f"{role}-{name}" for name in ("a/x", "a/y", "b/z") for role in "IB")]
    model, texts = scrambled(head, encoder, tags), ["we met in zqk and left lima for qq, it rained", "oslo zz"]
    for text in texts:
        inputs = model.tokenizer([text, ""], padding=True, padding_side=side, return_tensors="pt")
        path = [tags[tag] for tag in model(**inputs).logits[0].argmax(-1)]
        expected = ["O"] * len(path)
        for entity in (found := model.predict(text)):
            first, last = inputs.char_to_token(entity["start"]), inputs.char_to_token(entity["end"] - 1)
            expected[first : last + 1] = [f"{role}-{entity['entity_group']}" for role in "B" + "I" * (last - first)]
        assert (path, bool(found)) == (expected, True)
        assert f1_score([expected], [path]) == 1


def test_case_and_words_are_arguments_of_their_own(trained):
    model = BertCrfForTokenClassification.from_pretrained(trained())
    words = ["We", "met", "in", "Zqk"]
    inputs = model.tokenizer(words, is_split_into_words=True)
    cases = [0 if word is None else letter_case(words[word]) for word in inputs.word_ids()]
    boundaries = [0 if word is None else 1 for word in inputs.word_ids()]
    hints = {"word_ids": inputs.word_ids(), "case_ids": cases, "boundary_ids": boundaries}
    batch = DataCollatorForNer(model.tokenizer)([{**inputs, **hints}])
    encoder = model.text_encoder()
    own = tiny.inputs(encoder, "We met in Zqk")
    assert torch.equal(own["input_ids"], batch["input_ids"])
    logits = model(**batch).logits
    torch.testing.assert_close(model(**own | {"word_positions": own["word_positions"][None]}).logits, logits)
    assert not torch.allclose(model(batch["input_ids"]).logits, logits)


def test_training_without_case_leaves_the_case_vectors_alike(encoder):
    model = BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=["LOC"])
    model(**model.tokenizer("in oslo", return_tensors="pt"), labels=torch.tensor([[-100, 0, 1, -100]])).loss.backward()
    assert not model.classifier.case_vectors.grad.any()


@pytest.mark.parametrize("head", tiny.HEADS)
def test_a_batch_with_no_labelled_word_has_a_loss_of_0(head, encoder):
    model = MODELS[head].from_encoder_pretrained(encoder, labels=["LOC"])
    inputs = model.tokenizer(["", ""], return_tensors="pt")
    labels = torch.full((2, 1, 3) if head in tiny.NESTED_HEADS else (2, 2), -100)
    assert model(**inputs, labels=labels).loss == 0


@pytest.mark.parametrize("head", tiny.HEADS)
def test_hidden_states_attentions_and_tuples(head, encoder):
    model = (
        MODELS[head]
        .from_encoder_pretrained(encoder, labels=["LOC"], attn_implementation="eager", mixed_layers=2)
        .eval()
    )
    inputs, asked = (
        model.tokenizer(TEXT, return_tensors="pt"),
        {"output_hidden_states": True, "output_attentions": True},
    )
    ours, theirs = model(**inputs, **asked), model.encoder(**inputs, **asked)
    torch.testing.assert_close((ours.hidden_states, ours.attentions), (theirs.hidden_states, theirs.attentions))
    assert (len(ours.hidden_states), len(ours.attentions)) == (3, 2)
    assert not {"hidden_states", "attentions"} & model(**inputs).keys()
    torch.testing.assert_close(model(**inputs, return_dict=False)[0], ours.logits)


def test_inputs_embeds(encoder):
    model = scrambled("crf", encoder)
    input_ids = model.tokenizer("we met in oslo", add_special_tokens=False, return_tensors="pt").input_ids
    torch.testing.assert_close(
        model(inputs_embeds=model.get_input_embeddings()(input_ids)).logits, model(input_ids).logits
    )


@pytest.mark.parametrize(
    "cast",
    [
        lambda model: model.bfloat16(),
        lambda model: model.half(),
        lambda model: model.double(),
        lambda model: torch.nn.Sequential(model).bfloat16()[0],
        lambda model: model.to(torch.bfloat16),
    ],
)
def test_casting_keeps_every_digit_of_the_head(trained, cast):
    model = BertCrfForTokenClassification.from_pretrained(trained())
    before = copy.deepcopy(model.classifier.state_dict())
    assert cast(model).dtype != torch.float32
    torch.testing.assert_close(model.classifier.state_dict(), before, rtol=0, atol=0)
    assert model(**model.tokenizer(TEXT, return_tensors="pt")).logits.dtype == torch.float32
    assert tiny.triples(model.predict("We met in Oslo")) == [(10, 14, "LOC")]


@pytest.mark.parametrize("head", ["crf", "span"])
def test_a_device_map_that_offloads_the_head(trained, tmp_path, head):
    placing = {"device_map": {"encoder": "cpu", "classifier": "disk"}, "offload_folder": tmp_path}
    model, expected = (
        MODELS[head].from_pretrained(trained(head), **placing),
        hf_ner.load(trained(head))("We met in Lima"),
    )
    assert expected and model.predict("We met in Lima") == expected


@pytest.mark.parametrize("device_map", ["cpu", "auto"])
def test_dtype_and_device_map(trained, encoder, device_map):
    options = {"dtype": torch.bfloat16, "device_map": device_map}
    new = BertCrfForTokenClassification.from_pretrained(encoder, id2label=dict(enumerate(TAGS)), **options)
    for model in (new, AutoModelForTokenClassification.from_pretrained(trained(), **options)):
        assert (model.dtype, model.classifier.crf.transitions.dtype) == (torch.bfloat16, torch.float32)
        assert model(**model.tokenizer(TEXT, return_tensors="pt")).logits.isfinite().all()
    assert tiny.triples(pipeline("ner", model=trained(), **options)("We met in Oslo")) == [(10, 14, "LOC")]


def test_the_stock_keywords(trained, tmp_path):
    model = BertCrfForTokenClassification.from_pretrained(pretrained_model_name_or_path=trained())
    model.save_pretrained(save_directory=tmp_path)
    assert hf_ner.load(tmp_path)(TEXT) == model.predict(TEXT) != []


@pytest.mark.parametrize("head", ["crf", "hierarchical", "span"])
def test_torch_compile(trained, head):
    model, graphs = AutoModelForTokenClassification.from_pretrained(trained(head)), []

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    inputs = model.tokenizer([TEXT, "Oslo"], padding=True, return_tensors="pt")
    torch.testing.assert_close(torch.compile(model, backend=backend)(**inputs).logits, model(**inputs).logits)
    # Both of the encoder's layers are in one graph.
    assert max(graph.code.count("scaled_dot_product_attention(") for graph in graphs) == 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize("head", tiny.HEADS)
def test_quantize_dynamic(trained, head):
    model = AutoModelForTokenClassification.from_pretrained(trained(head))
    quantized = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
    linear, left = (
        [layer for layer in each.modules() if isinstance(layer, torch.nn.Linear)] for each in (model, quantized)
    )
    assert (len(linear) > 12, left) == (True, [])
    assert tiny.triples(quantized.predict("We met in Oslo")) == [(10, 14, "LOC")]
    assert quantized(**model.tokenizer(TEXT, return_tensors="pt")).logits.isfinite().all()


@pytest.mark.parametrize("head", ["crf", "hierarchical", "span"])
def test_editing_id2label_renames_a_type(trained, head, tmp_path):
    path = shutil.copytree(trained(head), tmp_path / "model") / "config.json"
    config = json.loads(path.read_text())
    config["id2label"] = {index: name.replace("LOC", "place") for index, name in config["id2label"].items()}
    path.write_text(json.dumps(config))
    ner = hf_ner.load(path.parent)
    assert tiny.triples(ner("We met in Oslo")) == [(10, 14, "place")]
    assert ner.model.config.label_counts["place"] == hf_ner.load(trained(head)).model.config.label_counts["LOC"]
    renamed = AutoModelForTokenClassification.from_pretrained(trained(head), id2label=config["id2label"])
    assert renamed.predict("We met in Oslo") == ner("We met in Oslo")


def test_renaming_half_of_a_types_tags_is_refused(trained, tmp_path):
    path = shutil.copytree(trained(), tmp_path / "model") / "config.json"
    path.write_text(path.read_text().replace('"B-LOC"', '"B-place"'))
    with pytest.raises(NerError, match="rename all the tags of a type alike"):
        hf_ner.load(path.parent)


def test_a_trained_model_takes_a_head_for_other_tags(trained):
    options = {"id2label": {0: "O", 1: "B-DRUG", 2: "I-DRUG"}, "ignore_mismatched_sizes": True}
    old, new = (AutoModelForTokenClassification.from_pretrained(trained(), **each) for each in ({}, options))
    same = AutoModelForTokenClassification.from_pretrained(trained(), ignore_mismatched_sizes=True)
    torch.testing.assert_close(same.state_dict(), old.state_dict(), rtol=0, atol=0)
    assert (new.config.labels, new.config.label_counts, new.learned_labels) == (["DRUG"], {}, [])
    torch.testing.assert_close(new.encoder.state_dict(), old.encoder.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("model_type", ["deberta-v2", "distilbert", "electra", "mpnet"])
def test_other_encoders(encoder, model_type, tmp_path):
    folder = shutil.copytree(encoder, tmp_path / "encoder")
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 200}
    AutoModel.from_config(AutoConfig.for_model(model_type, **sizes)).save_pretrained(folder)
    model = scrambled("crf", folder)
    model.save_pretrained(tmp_path / "saved")
    input_ids = model.tokenizer(TEXT, return_tensors="pt").input_ids
    loaded = AutoModelForTokenClassification.from_pretrained(tmp_path / "saved")
    torch.testing.assert_close(loaded(input_ids).logits, model(input_ids).logits)
    assert loaded.predict(TEXT) == model.predict(TEXT) != []


def test_tags_can_be_named_after_loading_as_in_the_stock_script(encoder):
    config = AutoConfig.from_pretrained(encoder, num_labels=5, finetuning_task="ner", hidden_dropout_prob=0.3)
    options = {"from_tf": False, "cache_dir": None, "revision": "main", "ignore_mismatched_sizes": False}
    torch.manual_seed(0)
    late = BertCrfForTokenClassification.from_pretrained(encoder, config=config, torch_dtype="auto", **options)
    inputs = late.tokenizer("in oslo", return_tensors="pt") | {"labels": torch.tensor([[-100, 2, 0, -100]])}
    with pytest.raises(NerError, match="Pass id2label"):
        late(**inputs)
    late.config.id2label, late.config.label2id = dict(enumerate(TAGS)), {tag: TAGS.index(tag) for tag in TAGS}
    torch.manual_seed(0)
    early = BertCrfForTokenClassification.from_pretrained(encoder, id2label=dict(enumerate(TAGS)))
    torch.testing.assert_close(late(**inputs).to_tuple(), early(**inputs).to_tuple())
    assert (late.num_labels, late.encoder.config.hidden_dropout_prob) == (5, 0.3)


def test_tokens_can_be_added_to_a_tokenizer_of_ones_own(encoder):
    model, tokenizer = scrambled("crf", encoder), AutoTokenizer.from_pretrained(encoder)
    tokenizer.add_tokens(["tromsø"])
    model.resize_token_embeddings(len(tokenizer))
    assert model(**tokenizer("in tromsø", return_tensors="pt")).logits.shape == (1, 4, 5)


@pytest.mark.parametrize("head", tiny.FLAT_HEADS)
def test_label_smoothing_gives_a_loss_of_the_usual_size(head, encoder):
    model = MODELS[head].from_pretrained(encoder, id2label=dict(enumerate(TAGS)))
    logits = model(**model.tokenizer("in oslo", return_tensors="pt")).logits[0]
    assert torch.nn.functional.cross_entropy(logits, torch.tensor([-100, 2, 0, -100]), label_smoothing=0.1) < 4


@pytest.mark.parametrize("label", [-1, 5])
def test_a_label_that_is_no_tag_is_refused(encoder, label):
    model = scrambled("crf", encoder)
    with pytest.raises(NerError, match="one of the 5 ids"):
        model(**model.tokenizer("oslo", return_tensors="pt"), labels=torch.tensor([[-100, label, -100]]))


def test_predicting_in_the_middle_of_training_leaves_dropout_on(encoder):
    model = scrambled("crf", encoder)
    assert model.predict(TEXT) == model.train().predict(TEXT) != []
    assert model.encoder.training


def test_tags_with_no_o_are_refused(encoder):
    with pytest.raises(NerError, match="Name the tag for no entity O"):
        BertCrfForTokenClassification.from_pretrained(encoder, id2label={0: "Outside", 1: "B-PER", 2: "I-PER"})


def test_a_saved_models_own_code_fills_a_head_for_other_tags(trained):
    plain = head_crf.BertCrfForTokenClassification
    config = plain.config_class.from_pretrained(trained(), id2label=dict(enumerate(["O", "S-X", "B-X", "E-X"])))
    model = plain.from_pretrained(trained(), config=config, ignore_mismatched_sizes=True)
    assert [weight.abs().max() for weight in model.classifier.crf.parameters()] == [0, 0, 0]
    assert (model.config.tag_scheme, model.classifier.case_vectors.any()) == ("BIOES", True)
