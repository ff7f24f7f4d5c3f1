"""A BiLSTM's vocabulary: a tokenizer that holds hashes in place of its words."""

import hashlib
import json
from collections.abc import Iterable
from typing import NoReturn

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from hf_ner.modeling.bilstm import hash_entry
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.model import NerModel

SPECIAL_TOKENS = ["[PAD]", "[UNK]"]


def word_tokenizer(entries: Iterable[str]) -> PreTrainedTokenizerFast:
    """`entries` are in the order of their ids, and begin with `SPECIAL_TOKENS`."""
    backend = Tokenizer(models.WordLevel({entry: index for index, entry in enumerate(entries)}, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return keep_local(PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="[UNK]", pad_token="[PAD]"))


def keep_local(tokenizer: PreTrainedTokenizerFast) -> PreTrainedTokenizerFast:
    """Pushed alone, a BiLSTM's tokenizer would go to a public repo, where its words can be guessed."""
    tokenizer.push_to_hub = _refuse_push  # A subclass would put its name in the saved files.
    return tokenizer


def _refuse_push(*args: object, **kwargs: object) -> NoReturn:
    raise NerError("A BiLSTM's tokenizer holds hashes of its training words. Upload it with model.push_to_hub.")


def hash_vocabulary(model: NerModel) -> None:
    """Replaces each entry of a BiLSTM's vocabulary with its hash, unless that is done. The ids stay.

    Every BiLSTM goes through this when it is built or loaded, so no way of saving or uploading can write its words.
    """
    config, first = model.config.encoder_config, len(SPECIAL_TOKENS)
    if not config.hash_salt:
        entries = _entries(model)
        # A salt of the model's own defeats tables of hashes made in advance, and this one is the same in every run.
        config.hash_salt = hashlib.sha256(json.dumps(entries).encode()).hexdigest()[:32]
        entries[first:] = [hash_entry(entry, config.hash_salt) for entry in entries[first:]]
        model.tokenizer = word_tokenizer(entries)
    keep_local(model.tokenizer)


@torch.no_grad()
def sort_vocabulary(model: NerModel) -> None:
    """Renumbers a BiLSTM's hashes, in place. In the order of the training text, guessed words would form sentences."""
    encoder, config, entries = model.encoder, model.config.encoder_config, _entries(model)
    first = len(SPECIAL_TOKENS)
    order = [*range(first), *sorted(range(first, len(entries)), key=lambda i: (i >= config.num_words, entries[i]))]
    encoder.embeddings.weight.copy_(encoder.embeddings.weight[order])
    encoder.forgetting.copy_(encoder.forgetting[order[: config.num_words]])
    model.tokenizer = word_tokenizer(entries[index] for index in order)


def _entries(model: NerModel) -> list[str]:
    return model.tokenizer.convert_ids_to_tokens(range(model.config.encoder_config.vocab_size))
