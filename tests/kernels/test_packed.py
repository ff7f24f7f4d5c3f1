"""Tagging on a CPU, against the encoder's own forward pass."""

import gc
import json
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoConfig, AutoModel, AutoModelForTokenClassification, AutoTokenizer, pipeline

import hf_ner
from hf_ner import BertCrfForTokenClassification, NerPipeline
from hf_ner.kernels.cpu_layers import has_native_bf16
from hf_ner.kernels.encoders import fast_forward
from hf_ner.kernels.gpu_encoder import HalfEncoder
from hf_ner.kernels.packed import FAMILIES
from hf_ner.kernels.packed_kernels import Attention
from hf_ner.kernels.snapshot import Snapshot
from tests import tiny

pytestmark = pytest.mark.skipif(torch.backends.cpu.get_cpu_capability()[:3] != "AVX", reason="needs an x86 processor")

HAS_BF16 = has_native_bf16(torch.device("cpu"))
FAMILY = ["bert", "roberta", "xlm-roberta", "camembert", "electra", "distilbert"]
TEXTS = ["Ada", "Ada Lovelace left Acme for Zqk.", "我住在北京市。", "", "We met in OSLO and xyzzy left. " * 12]


@pytest.fixture(scope="module")
def save(encoder, tmp_path_factory):
    """Saves a random network that is wide enough for the fast path."""

    def folder(model_type="bert", auto_class=AutoModel, **settings):
        path, tokenizer = tmp_path_factory.mktemp(model_type), AutoTokenizer.from_pretrained(encoder)
        sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 48}
        sizes |= {"hidden_dim" if model_type == "distilbert" else "intermediate_size": 192}
        sizes |= {"embedding_size": 64} if model_type == "electra" else {}
        tags = {"id2label": dict(enumerate(["O", "B-PER", "I-PER"]))}
        config = AutoConfig.for_model(model_type, vocab_size=len(tokenizer), pad_token_id=0, **sizes | tags | settings)
        torch.manual_seed(0)
        scramble(auto_class.from_config(config)).save_pretrained(path)
        tokenizer.save_pretrained(path)
        return path

    return folder


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@torch.no_grad()
def scramble(module):
    """New biases are 0 and new attention is even, which would hide mistakes."""
    for weight in module.parameters():
        weight += torch.randn_like(weight) * 0.1
    return module


def build(folder, **options):
    model = BertCrfForTokenClassification.from_encoder_pretrained(folder, labels=["PER"], **options)
    scramble(model.classifier)
    return model.eval()


def scores(ner, **options):
    tagged = ner(TEXTS, aggregation_strategy="none", ignore_labels=[], **options)
    return np.array([word["score"] for words in tagged for word in words])


def plain_scores(ner):
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        return scores(ner)


def error(ner, **options):
    return np.abs(scores(ner, **options) - plain_scores(ner)).mean()


def operations(ner):
    with torch.profiler.profile() as profile:
        scores(ner)
    return {event.name for event in profile.events()}


def is_packed(ner):
    names = operations(ner)
    return "mkldnn::_linear_pointwise" in names and not any("attention" in name for name in names)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("head_size", [16, 48, 64])
def test_attention_keeps_to_each_window(two_threads, dtype, head_size):
    torch.manual_seed(0)
    lengths = [1, 5, 16, 17, 33, 2, 400]
    qkv = torch.randn(sum(lengths), 9 * head_size).to(dtype)
    windows = (window.float().view(-1, 3, 3, head_size).permute(1, 2, 0, 3) for window in qkv.split(lengths))
    expected = torch.cat([scaled_dot_product_attention(*parts).transpose(0, 1).flatten(1) for parts in windows])
    queries = np.setdiff1d(np.arange(len(qkv)), [1, 2, 3, 4, 5, 30, 100])  # none in the second window
    like = qkv[: len(queries) + 2, : 3 * head_size]
    found = Attention(np.cumsum([0, *lengths]), queries, like, heads=3)(qkv).float()
    torch.testing.assert_close(found[:-2], expected[queries], rtol=0, atol=1e-5 if dtype == torch.float32 else 0.02)
    assert not found[-2:].any()


@pytest.mark.parametrize("model_type", FAMILY)
def test_the_bert_family_is_packed(save, model_type):
    ours, stock = build(save(model_type), case_embedding=True), save(model_type, AutoModelForTokenClassification)
    for ner in NerPipeline(ours, half_precision=False), hf_ner.load(stock, dtype="float32"):
        assert is_packed(ner)
        assert error(ner) < 1e-5 and error(ner, batch_size=1) < 1e-5


@pytest.mark.parametrize(
    "options",
    [
        {"pooling": "first", "mixed_layers": 1},
        {"pooling": "last", "mixed_layers": 4},
        {"pooling": "mean", "mixed_layers": 3},
        {"pooling": "mean", "word_rule": "characters", "character_embedding": True},  # words share subwords
    ],
)
def test_every_subword_that_a_head_reads_is_computed(save, options):
    ner = NerPipeline(build(save(num_hidden_layers=4), **options), half_precision=False)
    assert error(ner) < 1e-5 and error(ner, batch_size=1) < 1e-5 and is_packed(ner)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [("bert", {}), ("bert", {"hidden_act": "relu"}), ("bert", {"is_decoder": True}), ("mpnet", {})],
)
def test_bf16_is_the_default_where_the_processor_has_it(save, tmp_path, model_type, settings):
    build(save(model_type, **settings)).save_pretrained(tmp_path)
    for ner in hf_ner.load(tmp_path), pipeline("ner", model=str(tmp_path)):
        assert 1e-5 < error(ner) < 0.01 if HAS_BF16 else error(ner) < 1e-5
    for ner in hf_ner.load(tmp_path, dtype="float32"), pipeline("ner", model=str(tmp_path), dtype=torch.float32):
        assert error(ner) < 1e-5


@pytest.mark.parametrize("batch_size", [1, 2, None])
def test_threads_take_whole_batches_or_share_one(save, two_threads, batch_size):
    ner = NerPipeline(build(save(), case_embedding=True), half_precision=False)
    assert error(ner, batch_size=batch_size) < 1e-5
    assert torch.get_num_threads() == 2


def test_one_pipeline_serves_several_threads(save, two_threads):
    ner = NerPipeline(build(save()))
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: scores(ner, batch_size=2), range(6)))
    assert all(np.array_equal(each, scores(ner, batch_size=2)) for each in found)


def test_threads_that_meet_make_no_more_copies(save, monkeypatch):
    network, meeting, is_current = build(save()).encoder, threading.Barrier(2, timeout=5), Snapshot.is_current
    first = fast_forward(network, allows_bf16=True)
    monkeypatch.setattr(Snapshot, "is_current", lambda snapshot: meeting.wait() >= 0 and is_current(snapshot))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(fast_forward, [network] * 2, [True] * 2)) == [first] * 2


def test_tagging_calls_a_subclass_s_encode(save):
    class Sharper(BertCrfForTokenClassification):
        def encode(self, *args, **kwargs):
            features, output = super().encode(*args, **kwargs)
            return 3 * features, output

    model = build(save())
    model.__class__ = Sharper
    assert error(NerPipeline(model, half_precision=False)) < 1e-5


def test_validation_scores_what_users_get(save, tmp_path):
    data = tiny.dataset(*tiny.sentences("crf"))
    run = tiny.trainer(
        "crf", save(), out := tmp_path / "out", data, data, max_steps=20, eval_strategy="steps", eval_steps=5
    )
    run.train()
    data.to_json(file := tmp_path / "data.jsonl")
    assert 0 < run.evaluate()["eval_f1"] == pytest.approx(hf_ner.evaluate(out, file).to_dict()["f1"])
    assert np.array_equal(scores(run.model.predict), scores(hf_ner.load(out)))


def test_weights_in_bf16(save):
    stock = save("bert", AutoModelForTokenClassification)
    assert np.abs(scores(hf_ner.load(stock, dtype="bfloat16")) - plain_scores(hf_ner.load(stock))).mean() < 0.02


def test_the_command_takes_a_dtype(save, cli):
    stock = save("bert", AutoModelForTokenClassification)
    status, output, _ = cli("predict", stock, "--text", TEXTS[-1], "--dtype", "float32")
    expected = [entity["score"] for entity in hf_ner.load(stock, dtype="float32")(TEXTS[-1])]
    assert status == 0 and expected
    assert [entity["score"] for entity in json.loads(output)["entities"]] == pytest.approx(expected, abs=1e-6)


def test_a_model_that_mixes_layers_pickles_after_it_has_run(save):
    model = build(save(), mixed_layers=2)
    expected = plain_scores(NerPipeline(model))
    for ner in pickle.loads(pickle.dumps(NerPipeline(model))), NerPipeline(model):
        assert np.array_equal(plain_scores(ner), expected)


def step(model):
    optimizer = torch.optim.AdamW(model.encoder.parameters(), lr=0.02, fused=True)
    model(torch.tensor([[2, 8, 9, 3]]), labels=torch.tensor([[-100, 1, 0, -100]])).loss.backward()
    optimizer.step()


def last_layer(model):
    return model.encoder.encoder.layer[-1]


CHANGES = {
    "optimizer": step,
    "in place": lambda model: last_layer(model).output.dense.weight.detach()[64:].zero_(),
    "through data": lambda model: last_layer(model).output.dense.weight.data.mul_(-1),
    "new data": lambda model: setattr(last_layer(model).output.dense.weight, "data", torch.zeros(128, 192)),
    "new weight": lambda model: setattr(last_layer(model).output.dense, "bias", torch.nn.Parameter(torch.randn(128))),
    "new module": lambda model: setattr(last_layer(model).output, "dense", torch.nn.Linear(192, 128).eval()),
    "other module": lambda model: setattr(last_layer(model).output, "LayerNorm", torch.nn.Identity().eval()),
    "fewer layers": lambda model: model.encoder.encoder.layer.pop(0),
    "hook": lambda model: last_layer(model).intermediate.register_forward_hook(lambda *call: -call[-1]),
    "forward": lambda model: setattr(last_layer(model).output, "forward", lambda change, states: states),
    "adapter": lambda model: get_peft_model(
        model, LoraConfig(target_modules=["value"], lora_alpha=32, init_lora_weights=False)
    ).eval(),
    "quantizer": lambda model: torch.ao.quantization.quantize_dynamic(scramble(model.encoder), inplace=True),
    "to": lambda model: scramble(model.to(torch.float64)),
}


@pytest.mark.filterwarnings("ignore:.*quantiz.*")
@pytest.mark.parametrize("change", CHANGES)
def test_a_pipeline_follows_changes_to_its_model(save, change):
    ner = NerPipeline(model := build(save()))
    before = scores(ner)
    CHANGES[change](model)
    assert error(ner) < 0.1 * np.abs(plain_scores(ner) - before).mean()


def test_copies_are_made_once_and_end_with_the_model(save):
    with torch.inference_mode():
        model = build(save())
    model.predict("Ada")
    assert "mkldnn::_reorder_linear_weight" not in operations(model.predict)
    layer = weakref.ref(last_layer(model))
    del model
    gc.collect()
    gc.collect()
    assert layer() is None


@pytest.mark.parametrize("model_type", FAMILY)
@torch.no_grad()
def test_the_pass_for_a_gpu_follows_the_weights(save, model_type):
    network = AutoModelForTokenClassification.from_pretrained(save(model_type, AutoModelForTokenClassification))
    with torch.inference_mode():
        half = HalfEncoder(network.base_model, FAMILIES[model_type])
    for weight in network.parameters():
        weight.data *= 0.5
    mask = torch.arange(7) < torch.tensor([[7], [3]])
    inputs = {"input_ids": torch.randint(5, 20, mask.shape) * mask, "attention_mask": mask.long()}
    for module, field in (network, "logits"), (network.base_model, "hidden_states"):
        actual, expected = (run(**inputs, output_hidden_states=True) for run in (partial(half, module, None), module))
        torch.testing.assert_close(actual[field], expected[field], atol=5e-3, rtol=0)
