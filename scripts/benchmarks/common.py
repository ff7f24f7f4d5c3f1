"""What the benchmarks share: the corpus, the clock, the machine's peak and the table."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer, BertConfig, BertModel, PreTrainedModel

from hf_ner.data.example import Example
from hf_ner.data.reading import read_examples
from hf_ner.kernels.cpu_layers import fast_cpu_layers

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# Run as `python -c`, so that the figure is not raised by the size of the process that forked it.
_WITH_PEAK = """
import re, sys
from hf_ner.cli.main import main
assert main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
"""


def corpus(folder: str, name: str = "") -> Path:
    if "HF_NER_CORPORA" not in os.environ:
        sys.exit(f"Set HF_NER_CORPORA to the folder that holds {folder}/.")
    return Path(os.environ["HF_NER_CORPORA"], folder, name).absolute()


def conll(name: str) -> Path:
    return corpus("conll2003", name)


def sentences(name: str, count: int) -> list[Example]:
    return random.Random(0).sample(list(read_examples(conll(name))), count)


def tokens_and_tags(example: Example) -> tuple[list[str], list[str]]:
    tags = [
        next(
            (f"{'B' if e.start == start else 'I'}-{e.label}" for e in example.entities if e.start <= start < e.end), "O"
        )
        for start, _ in example.words
    ]
    return [example.text[start:end] for start, end in example.words], tags


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def processor() -> str:
    return f"{torch.cpu.get_capabilities()['cpu_name']}, {torch.get_num_threads()} threads"


@torch.no_grad()
def matmul_peak(dtype: torch.dtype = torch.float32, size: int = 2048) -> float:
    """The best operations per second of a large product, by either of torch's two CPU libraries."""
    layer, inputs, times = torch.nn.Linear(size, size, dtype=dtype), torch.randn(size, size, dtype=dtype), []
    for library in (nullcontext, fast_cpu_layers) * 10:
        with library():
            times.append(seconds(lambda: layer(inputs)))
    return 2 * size**3 / min(times)


def encoder_operations(model: torch.nn.Module, tokenizer: Any, examples: Iterable[Example]) -> int:
    """The operations that one forward pass over the unpadded subwords needs in the encoder's linear layers."""
    weights = sum(weight.numel() for name, weight in model.named_parameters() if ".layer." in name and weight.ndim == 2)
    return 2 * weights * sum(map(len, tokenizer([example.text for example in examples])["input_ids"]))


def stock_network(model: Any) -> PreTrainedModel:
    """The checkpoint itself, or a stock class that holds our model's encoder and output layer."""
    if hasattr(model, "network"):
        return deepcopy(model.network)
    config = deepcopy(model.config.encoder_config)
    config.id2label = dict(enumerate(model.classifier.tags.names))
    network = AutoModelForTokenClassification.from_config(config)
    network.base_model.load_state_dict(model.encoder.state_dict())
    network.classifier.load_state_dict(model.classifier.output.state_dict())
    return network.eval()


def save_small_encoder(folder: Path) -> str:
    """A real vocabulary on two narrow random layers. Beside it, whatever else grows with the input stands out."""
    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 1, "intermediate_size": 64}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def peak_megabytes(*words: Any) -> float:
    """The peak resident memory of an `hf-ner` command. Linux only."""
    command = [sys.executable, "-c", _WITH_PEAK, *map(str, words)]
    result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    return int(result.stderr.split()[-1]) / 1024


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(row)} |")
