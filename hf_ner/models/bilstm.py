"""Building a BiLSTM model, with its vocabulary, from training data."""

import os
from collections import Counter
from typing import Any

import torch
from datasets import Dataset

from hf_ner.data.dataset import as_ner_dataset, entity_labels, examples_of
from hf_ner.data.survey import choose_word_rule
from hf_ner.modeling.bilstm import (
    UNKNOWN_CHARACTER,
    UNKNOWN_HINT,
    BiLstmConfig,
    BiLstmModel,
    bigram_entry,
    entries,
    plain_form,
)
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.text import normalize, split_words
from hf_ner.models.base import PretrainedNerModel, seeded
from hf_ner.models.classes import BertCrfForTokenClassification
from hf_ner.models.starting import check_names
from hf_ner.models.vectors import read_vectors
from hf_ner.models.vocabulary import SPECIAL_TOKENS, hash_vocabulary, sort_vocabulary, word_tokenizer

Path = str | os.PathLike[str]

# The window is in pieces, of which an English word has about six and a Chinese character two.
_DEFAULTS = {"dropout": 0.5, "window_size": 1024, "case_embedding": False, "boundary_embedding": False}
_DEFAULT_EMBEDDING_SIZE = 100
# Hints and characters that are rarer than this are read as unknown, so that training meets unknown ones too.
_MIN_COUNT = 2


def bilstm_model(
    dataset: Dataset,
    model_class: type[PretrainedNerModel] = BertCrfForTokenClassification,
    *,
    vectors: Path | None = None,
    bigram_vectors: Path | None = None,
    max_vectors: int = 100_000,
    embedding_size: int | None = None,
    hidden_size: int = 256,
    num_layers: int = 1,
    seed: int = 42,
    **options: Any,
) -> PretrainedNerModel:
    """A model that is ready to train on `dataset`, and needs no download.

    ```python
    model = bilstm_model(data["train"], vectors="glove.6B.100d.txt")
    ```

    Args:
        model_class: Any head's class.
        vectors: word2vec or GloVe vectors to start from. In Chinese, those of single characters.
        bigram_vectors: The same for pairs of Chinese characters.
        max_vectors: A file's first words join the vocabulary up to this many, beside those in the training data.
        embedding_size: By default that of the vectors, or 100.
        hidden_size: Of both directions together.
        options: The settings of `model_class`.
    """
    dataset = as_ner_dataset(dataset).with_format(None)
    options = _DEFAULTS | {name: value for name, value in options.items() if value is not None}
    check_names(options, model_class.config_class)
    if hidden_size < 2 or hidden_size % 2 or num_layers < 1 or (embedding_size is not None and embedding_size < 1):
        raise NerError("hidden_size must be even and positive, and num_layers and embedding_size at least 1.")
    if not (labels := entity_labels(dataset)):
        raise NerError("The training data has no entities, so there is nothing to learn.")
    options.setdefault("word_rule", choose_word_rule(dataset))
    words, others = _count_entries(dataset, options["word_rule"])
    word_table = {} if vectors is None else read_vectors(vectors, plain_form, words, max_vectors)
    bigram_table = {} if bigram_vectors is None else read_vectors(bigram_vectors, bigram_entry, others, max_vectors)
    pretrained = word_table | bigram_table
    sizes = {len(vector) for vector in pretrained.values()} | ({embedding_size} if embedding_size else set())
    if len(sizes) > 1:
        raise NerError(f"vectors, bigram_vectors and embedding_size must agree in size, but have {sorted(sizes)}.")

    word_names = list(dict.fromkeys([*SPECIAL_TOKENS, *words, *word_table]))
    frequent = (name for name, count in others.items() if count >= _MIN_COUNT)
    names = dict.fromkeys([*word_names, UNKNOWN_HINT, UNKNOWN_CHARACTER, *frequent, *bigram_table])
    vocabulary = {name: index for index, name in enumerate(names)}
    encoder_config = BiLstmConfig(
        vocab_size=len(vocabulary),
        num_words=len(word_names),
        embedding_size=min(sizes, default=_DEFAULT_EMBEDDING_SIZE),
        hidden_size=hidden_size,
        num_hidden_layers=num_layers,
        dropout=options["dropout"],
    )
    with seeded(seed):
        config = model_class.config_class(encoder_config=encoder_config, labels=labels, **options)
        model = model_class(config, BiLstmModel(encoder_config))
    model.encoder.forgetting.copy_(torch.tensor([1 / (1 + max(words[name], 1)) for name in word_names]))
    if pretrained:
        _start_from(model.get_input_embeddings().weight, vocabulary, pretrained)
    model.tokenizer = word_tokenizer(vocabulary)
    hash_vocabulary(model)
    sort_vocabulary(model)
    return model.train()


def _count_entries(dataset: Dataset, word_rule: str) -> tuple[Counter[str], Counter[str]]:
    """How often each word occurs, and each hint and character."""
    keys = Counter[str]()
    for example in examples_of(dataset):
        padded = " " + example.text
        keys.update(padded[start : end + 1] for start, end in split_words(example.text, word_rule, skip_invisible=True))
    words, others = Counter[str](), Counter[str]()
    for key, count in keys.items():
        key = key.encode(errors="replace").decode()
        word, *rest = entries(key[0], normalize(key[1:]))
        words[word] += count
        for name in rest:
            others[name] += count
    return words, others


@torch.no_grad()
def _start_from(table: torch.Tensor, vocabulary: dict[str, int], pretrained: dict[str, Any]) -> None:
    rows = torch.stack([torch.from_numpy(vector) for vector in pretrained.values()])
    # One factor for all keeps their geometry, at the length of the rows that start at random.
    table[[vocabulary[name] for name in pretrained]] = rows / rows.norm(dim=1).mean().clamp(min=1e-12)
