"""A BiLSTM's vocabulary: as a tokenizer, and with hashes in place of its words."""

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
    """Pushed alone, a BiLSTM's tokenizer would publish the training words, and not fit the hashed model's ids."""
    tokenizer.push_to_hub = _refuse_push  # A subclass would put its name in the saved files.
    return tokenizer


def _refuse_push(*args: object, **kwargs: object) -> NoReturn:
    raise NerError("A BiLSTM's tokenizer holds its training words. model.push_to_hub uploads it too, with hashes.")


@torch.no_grad()
def hash_vocabulary(model: NerModel) -> None:
    """Replaces each entry of a BiLSTM's vocabulary with its hash, in place. The model tags as before."""
    encoder, config = model.encoder, model.config.encoder_config
    entries = model.tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    # A salt of the model's own defeats tables of hashes made in advance, and this one is the same at every push.
    config.hash_salt = hashlib.sha256(json.dumps(entries).encode()).hexdigest()[:32]
    first = len(SPECIAL_TOKENS)
    entries[first:] = [hash_entry(entry, config.hash_salt) for entry in entries[first:]]
    # The ids followed the training text, so guessing a few words would have given away those around them.
    order = [*range(first), *sorted(range(first, len(entries)), key=lambda i: (i >= config.num_words, entries[i]))]
    encoder.embeddings.weight.copy_(encoder.embeddings.weight[order])
    encoder.forgetting.copy_(encoder.forgetting[order[: config.num_words]])
    model.tokenizer = word_tokenizer(entries[index] for index in order)
