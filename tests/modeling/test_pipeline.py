import itertools
import json
import re

import numpy as np
import pytest
import torch
from datasets import Dataset
from transformers import BertForTokenClassification, TokenClassificationPipeline, pipeline
from transformers.pipelines.pt_utils import KeyDataset

import hf_ner
from hf_ner import BertCrfForTokenClassification, NerError, NerPipeline, Schema, Span, Tagger
from hf_ner.models.classes import MODELS
from tests import tiny
from tests.tiny import triples

TEXTS = ["We met in Oslo", "Nothing here.", "我住在北京市。"]
FOUND = [[(10, 14, "LOC")], [], [(3, 6, "LOC")]]


@pytest.fixture(scope="module")
def ner(trained):
    return hf_ner.load(trained())


def test_an_entity(ner):
    score = pytest.approx(1, abs=0.1)
    assert ner("我住在北京市。") == [{"entity_group": "LOC", "score": score, "word": "北京市", "start": 3, "end": 6}]


@pytest.mark.parametrize(
    "inputs",
    [
        TEXTS,
        tuple(TEXTS),
        Dataset.from_dict({"text": TEXTS})["text"],
        KeyDataset(Dataset.from_dict({"text": TEXTS}), "text"),
    ],
    ids=["list", "tuple", "column", "KeyDataset"],
)
def test_collections(ner, inputs):
    assert [triples(found) for found in ner(inputs)] == FOUND


def test_an_endless_generator_streams(ner):
    assert [triples(found) for found in itertools.islice(ner(itertools.cycle(TEXTS)), 6)] == FOUND * 2


@pytest.mark.parametrize("strategy", ["simple", "first", "average", "max"])
def test_stock_strategies_give_whole_entities(trained, ner, strategy):
    assert pipeline("ner", model=trained(), aggregation_strategy=strategy)(TEXTS) == ner(TEXTS)


def test_rows_per_word(ner):
    rows = ner("Ada Lovelace left Acme for New York.", aggregation_strategy="none")
    assert [(row["entity"], row["index"], row["word"]) for row in rows] == [
        ("B-PER", 0, "Ada"),
        ("I-PER", 1, "Lovelace"),
        ("B-ORG", 3, "Acme"),
        ("B-LOC", 5, "New"),
        ("I-LOC", 6, "York"),
    ]
    rows = ner("We met in Oslo", aggregation_strategy="none", ignore_labels=[])
    assert [row["entity"] for row in rows] == ["O", "O", "O", "B-LOC"]


def test_nested_models_have_no_rows_per_word(trained):
    with pytest.raises(NerError, match="no single tag per word"):
        hf_ner.load(trained("span"))("Oslo", aggregation_strategy="none")


def test_given_words(ner):
    words = ["in", "\u200b", "Oslo"]
    (entity,) = ner(words, is_split_into_words=True)
    assert (entity["word"], entity["start_word"], entity["end_word"]) == ("Oslo", 2, 3)
    assert ner([words, []], is_split_into_words=True) == [[entity], []]
    rows = ner(words, is_split_into_words=True, aggregation_strategy="none", ignore_labels=[])
    assert [row["entity"] for row in rows] == ["O", "O", "B-LOC"]


def test_entities_take_in_the_whole_of_a_given_word(trained):
    ner, words = hf_ner.load(trained()), ["It", "rained", "from", "1990-1995", "."]
    (entity,) = ner(words, is_split_into_words=True)
    assert (entity["word"], entity["start_word"], entity["end_word"]) == ("1990-1995", 3, 4)
    ner.model.config.training_data["cuts_given_words"] = True
    assert [entity["word"] for entity in ner.model.predict(words, is_split_into_words=True)] == ["1990", "1995"]


def test_segmented_chinese_words(ner):
    words = ["我", "住在", "北京市", "。"]
    (entity,) = ner(words, is_split_into_words=True)
    assert (entity["word"], entity["start"], entity["start_word"], entity["end_word"]) == ("北京市", 3, 2, 3)
    (row,) = ner(words, is_split_into_words=True, aggregation_strategy="none")
    assert (row["entity"], row["index"], row["word"]) == ("B-LOC", 2, "北京市")


def test_filters(ner):
    text = "Ada Lovelace left Acme for New York."
    assert [entity["word"] for entity in ner(text, ignore_labels=["PER", "LOC"])] == ["Acme"]
    scores = sorted(entity["score"] for entity in ner(text))
    assert len(ner(text, min_score=scores[1])) == 2


@pytest.mark.parametrize("text", ["[SEP] Oslo [CLS]", "\ud83d Oslo", "a" * 5000, "e" + "\u0301" * 500, "\x00\ufeff"])
def test_odd_text_is_tagged(ner, text):
    rows = ner(text, aggregation_strategy="none", ignore_labels=[])
    assert "".join(row["word"] for row in rows) == text.replace(" ", "").strip("\x00\ufeff")


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([["We", "met"]], {}, "is_split_into_words=True"),
        (7, {}, "tags strings, not int"),
        ({"title": "Oslo", "body": "Lima"}, {}, "holds the texts"),
        ("We met", {"is_split_into_words": True}, "list of strings"),
        ("Oslo", {"aggregation_strategy": "best"}, "must be one of"),
        ("Oslo", {"min_score": 50}, "between 0 and 1"),
        ("Oslo", {"batch_size": -1}, "batch_size"),
        pytest.param("x" * 10_000_001, {}, "over the limit", id="too long"),
    ],
)
def test_mistakes(ner, inputs, options, message):
    with pytest.raises(NerError, match=message):
        ner(inputs, **options)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")], ids=["cuda", "mps"]
)
def test_running_out_of_memory_halves_the_batch(trained, monkeypatch, error):
    ner = hf_ner.load(trained())
    encode = ner.model.encode

    def with_little_memory(input_ids, **inputs):
        if input_ids.numel() > 100:
            raise error
        return encode(input_ids, **inputs)

    monkeypatch.setattr(ner.model, "encode", with_little_memory)
    assert [triples(found) for found in ner(TEXTS * 30)] == FOUND * 30


@pytest.mark.parametrize("overflows", [False, True])
def test_half_precision_gives_way_when_it_overflows(trained, overflows):
    ner = hf_ner.load(trained(), half_precision=True)
    attention = ner.model.encoder.encoder.layer[0].attention
    if overflows:
        # The same function in fp32, by way of values that fp16 cannot hold.
        for weight in attention.self.value.parameters():
            weight.data *= 1e7
        attention.output.dense.weight.data /= 1e7
    assert [triples(found) for found in ner(TEXTS)] == FOUND
    assert ner.tagger.half_precision != overflows


def forced(model, emissions, folder):
    """The reloaded pipeline of `model`, with its emissions replaced."""
    model.save_pretrained(folder)
    ner = pipeline("ner", model=str(folder))
    ner.model.classifier.output.register_forward_hook(lambda *_: torch.as_tensor(emissions))
    return ner


@pytest.mark.parametrize("head", ["crf", "softmax"])
def test_decoding_is_viterbi_not_argmax(head, encoder, tmp_path):
    model = MODELS[head].from_encoder_pretrained(encoder, labels=["O", "B-LOC", "I-LOC"])
    ner = forced(model, [[5.0, 0, 0], [0, 4, 5]], tmp_path)
    assert [row["entity"] for row in ner("in Oslo", aggregation_strategy="none", ignore_labels=[])] == ["O", "B-LOC"]


@pytest.mark.parametrize("backend", ["torch", "numba", "pytorch-crf"])
@pytest.mark.parametrize("scheme", ["BIO", "BIOES"])
def test_a_score_is_the_probability_of_exactly_that_entity(encoder, tmp_path, scheme, backend):
    from seqeval.metrics.sequence_labeling import get_entities

    options = {"labels": ["A", "B"], "tag_scheme": scheme, "crf_backend": backend}
    model = BertCrfForTokenClassification.from_encoder_pretrained(encoder, **options)
    torch.manual_seed(3)
    names = list(model.config.id2label.values())
    emissions = 2 * torch.randn(4, len(names))
    torch.nn.init.normal_(model.classifier.crf.transitions)
    chain = model.classifier.crf.chain()
    paths = torch.tensor(list(itertools.product(range(len(names)), repeat=4)))
    totals = emissions.gather(1, paths.T).sum(0) + chain.transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    probabilities = (totals + chain.start[paths[:, 0]] + chain.end[paths[:, -1]]).softmax(0).tolist()
    legal = [(get_entities([names[tag] for tag in path]), p) for path, p in zip(paths, probabilities, strict=True) if p]

    model.classifier.output.register_forward_hook(lambda *_: emissions)
    found = {(e["entity_group"], e["start"] // 2, e["end"] // 2): e["score"] for e in model.predict("a b c d")}
    assert found
    assert list(found) == max(legal, key=lambda path: path[1])[0]
    for entity, score in found.items():
        assert score == pytest.approx(sum(p for entities, p in legal if entity in entities), abs=1e-4)


def test_other_models_keep_the_stock_pipeline(encoder):
    model = BertForTokenClassification.from_pretrained(encoder)
    assert type(pipeline("ner", model=model, tokenizer=encoder)) is TokenClassificationPipeline


@pytest.mark.parametrize("task", ["ner", "token-classification"])
def test_a_model_object_gets_our_pipeline(ner, task):
    assert pipeline(task, model=ner.model, tokenizer=ner.tokenizer)(TEXTS) == ner(TEXTS)


def test_the_stock_pipeline_reads_the_logits(ner):
    stock = TokenClassificationPipeline(model=ner.model, tokenizer=ner.tokenizer, aggregation_strategy="simple")
    assert triples(stock("we met in zqk and left.")) == triples(ner("we met in zqk and left.")) != []


class Matches:
    """A tagger of the user's own."""

    def __init__(self, pattern, **schema):
        self.pattern, self.schema = pattern, Schema(["PER"], **schema)

    def tag(self, documents, options):
        for document in documents:
            yield [Span(*match.span(), "PER", 0.5) for match in re.finditer(self.pattern, document.text)][::-1]


def test_any_tagger_stands_behind_the_pipeline():
    tagger = Matches("Ada|Kim")
    assert isinstance(tagger, Tagger)
    ner = NerPipeline(tagger)
    assert [triples(found) for found in ner(["Ada and Kim", ""])] == [[(0, 3, "PER"), (8, 11, "PER")], []]
    assert ner("Ada", min_score=0.6) == ner("Ada", ignore_labels=["PER"]) == []
    (entity,) = ner(["to", "Ada-Kim"], is_split_into_words=True)
    assert (entity["word"], entity["start_word"], entity["end_word"]) == ("Ada-Kim", 1, 2)


def test_a_tagger_may_be_a_module_and_give_numpy_numbers_but_no_span_past_the_text():
    class Module(torch.nn.Module):
        schema = Schema(["PER"])

        def tag(self, documents, options):
            return ([Span(np.int64(0), np.int64(3), "PER", np.float32(0.5))] for _ in documents)

    assert json.loads(json.dumps(NerPipeline(Module())("Ada")))[0]["end"] == 3
    with pytest.raises(NerError, match="0 to 3 for a text of 2"):
        NerPipeline(Module())("Al")


@pytest.mark.parametrize("mark", "\u200b\u200c\u200e\ufeff\u00ad")
def test_invisible_characters_are_no_part_of_an_entity(ner, mark):
    (clean,) = ner("We met in Oslo.")
    assert triples(ner(f"We met in Os{mark}lo.")) == [(10, 15, "LOC")]
    for text, start in {f"We met in {mark} Oslo.": 12, f"We met in {mark}Oslo{mark}.": 11}.items():
        assert ner(text) == [clean | {"start": start, "end": start + 4}]
        assert triples(NerPipeline(Matches(f"[{mark} ]+Oslo{mark}?|^"))(text)) == [(start, start + 4, "PER")]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Attendees:\nAda Berg\nKim Holm\n", ["Ada Berg", "Kim Holm"]),
        ("Attendees:\r\n\r\nAda Berg\r\n\r\nKim Holm", ["Ada Berg", "Kim Holm"]),
        ("Attendees: Ada Berg\nKim Holm", ["Ada Berg", "Kim Holm"]),
        ("Best regards,\n  Ada Berg  \n  Kim Holm", ["Ada Berg", "Kim Holm"]),
        ("The meeting was opened, as it is every year, by Ada Berg\n\nKim Holm spoke.", ["Ada Berg", "Kim Holm"]),
        ("参会人员：\n张三\n李四", ["张三", "李四"]),
        ("The meeting was opened, as it is every year, by Ada\nBerg, who thanked the hosts.", ["Ada\nBerg"]),
        ("We met Ada\r\nBerg in town.", ["Ada\r\nBerg"]),
        ("  It was opened by Ada\n  Berg.", ["Ada\n  Berg"]),
        ("昨天下午在总部举行的年度会议由董事长张\n三主持。", ["张\n三"]),
    ],
)
def test_an_entity_runs_across_wrapped_prose_but_not_a_list(text, names):
    assert [e["word"] for e in NerPipeline(Matches(r"((Ada|Berg|Kim|Holm|[张三李四])\s*)+"))(text)] == names


@pytest.mark.parametrize("learned", [False, True])
def test_a_type_keeps_its_lines_together_if_the_training_data_does(encoder, tmp_path, learned):
    data = tiny.dataset("to [Acme\nOslo|ORG] and" if learned else "to [Acme Oslo|ORG] and")
    tiny.trainer("crf", encoder, tmp_path, data, max_steps=40, save_strategy="no").train()
    found = hf_ner.load(tmp_path)("to Acme\nOslo and")
    assert [entity["word"] for entity in found] == (["Acme\nOslo"] if learned else ["Acme", "Oslo"])
