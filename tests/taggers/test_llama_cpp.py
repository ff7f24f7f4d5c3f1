"""The protocol against a real server: llama.cpp's, with a model that is far too small to label well.

It needs `llama-server` on the path, and the `gguf` package.
"""

import json
import socket
import subprocess
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

import hf_ner
from hf_ner import NerError

pytestmark = pytest.mark.heavy

KEY = "local-3b1f0c9d7e"
CONTEXT = 512
TYPES = {"person": "the name of a person", "place": {"description": "a city or a country", "examples": ["北京"]}}
TEXTS = ["Ada Lovelace left Oslo.", "Alan Turing was born in London.", "我住在北京。"]
_LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def write_gguf(folder, path):
    """SmolLM2 in llama.cpp's format, in 8 bits."""
    import gguf

    config = json.loads((folder / "config.json").read_text())
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    for name, tensor in load_file(folder / "model.safetensors").items():
        name, weight = name.removeprefix("model.").removesuffix(".weight"), tensor.float().numpy()
        if name.startswith("layers."):
            _, layer, part = name.split(".", 2)
            name = f"blk.{layer}.{_LAYER_NAMES[part]}"
            if count := heads.get(_LAYER_NAMES[part]):  # llama.cpp rotates neighbours, and transformers halves.
                weight = weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        name = {"embed_tokens": "token_embd", "norm": "output_norm"}.get(name, name)
        kind = gguf.GGMLQuantizationType.Q8_0 if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(f"{name}.weight", gguf.quantize(weight, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    work = tmp_path_factory.mktemp("llama")
    write_gguf(Path(folder), work / "smol.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --api-key {KEY} --ctx-size {2 * CONTEXT} --parallel 2 --threads 1"
    command = ["llama-server", "--model", work / "smol.gguf", "--log-file", work / "server.log", *flags.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not is_ready(port):
                assert process.poll() is None, (work / "server.log").read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def is_ready(port):
    try:
        build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/health").close()
    except OSError:
        return False
    return True


@pytest.fixture
def smol(url, tmp_path):
    defaults = {"types": TYPES, "base_url": url, "api_key": KEY, "reply_cache": str(tmp_path)}
    return lambda **options: hf_ner.load("openai:smol", **defaults | options)


def test_answers_follow_the_schema_and_are_cached(smol):
    """The answers are mostly wrong, and some never end, so only their form is checked."""
    ner, again = (smol(extra_body={"max_completion_tokens": 80}) for _ in range(2))
    found = ner(TEXTS, near_misses=0.2)
    entities = [entity for entities in found for entity in entities if entity["entity_group"]]
    assert entities or ner.tagger.usage["dropped"]
    assert {entity["entity_group"] for entity in entities} <= TYPES.keys()
    assert ner.tagger.usage["prompt_tokens"] > 100 * len(TEXTS)
    assert ner.tagger.usage["completion_tokens"] > 0
    answered = [index for index, entities in enumerate(found) if not any("unanswered" in row for row in entities)]
    assert again([TEXTS[index] for index in answered]) == [found[index] for index in answered]
    assert again.tagger.usage["requests"] == 0


def test_a_reply_that_is_cut_off_is_an_error(smol):
    with pytest.raises(NerError, match="cut off"):
        smol(extra_body={"max_completion_tokens": 3})(TEXTS[0])


def test_a_text_beyond_the_context_is_halved(smol):
    """Only a piece that fits gets a reply, which here is cut off at once."""
    ner = smol(extra_body={"max_completion_tokens": 1})
    with pytest.raises(NerError, match="cut off"):
        ner("1234 " * 100)
    assert 0 < ner.tagger.usage["prompt_tokens"] / ner.tagger.usage["requests"] < CONTEXT


def test_the_server_tells_its_model_and_refuses_a_wrong_key(smol):
    assert "smol.gguf" in smol().tagger.server.served_model()[0][0]
    with pytest.raises(NerError, match="refused the key"):
        smol(api_key="wrong")(TEXTS[0])
