"""A small encoder that needs no pretraining: a BiLSTM over words, their spelling and, in Chinese, pairs of them."""

import hashlib
import unicodedata
from typing import Any

import regex
import torch
from torch import Tensor, nn
from transformers import PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from .model import OWN_ENCODERS
from .subwords import TextEncoder
from .text import STANDS_ALONE

PADDING_ID, UNKNOWN_ID = 0, 1
# No word has a space in it, so these entries of the vocabulary cannot be taken for words.
UNKNOWN_HINT, UNKNOWN_CHARACTER = "unknown hint", "unknown character"
_EDGE_CHARACTERS = 10
_DIGIT = regex.compile(r"\d")
_SHAPES = regex.compile(r"(?P<X>\p{Lu})|(?P<x>\p{L}\p{M}*)|(?P<d>\p{N})")
_REPEATS = regex.compile(r"(.)\1{2,}")


def plain_form(word: str) -> str:
    """The vocabulary's spelling of a word. Its case and digits are left to the shape and the characters."""
    return _DIGIT.sub("0", unicodedata.normalize("NFKC", word).lower()).replace(" ", "")


def bigram_entry(pair: str) -> str:
    return f"bigram {plain_form(pair)}"


def entries(before: str, word: str) -> list[str]:
    """The vocabulary's entries for a word that follows the character `before`: itself, a hint, and its characters."""
    if STANDS_ALONE.match(word):
        return [plain_form(word), bigram_entry(before.strip() + word)]
    shape = _REPEATS.sub(r"\1\1", _SHAPES.sub(lambda match: match.lastgroup, word))
    edges = word if len(word) <= 2 * _EDGE_CHARACTERS else word[:_EDGE_CHARACTERS] + word[-_EDGE_CHARACTERS:]
    return [plain_form(word), f"shape {shape}", *(f"character {character}" for character in edges)]


def hash_entry(entry: str, salt: str) -> str:
    """What stands for `entry` in the vocabulary of a model that was pushed to the Hub."""
    return hashlib.sha256(f"{salt} {entry}".encode()).hexdigest()[:20]


class SpellingEncoder(TextEncoder):
    """Reads a word as its own id, then its shape or bigram, then its characters."""

    batch_scale = 16

    def tokenize(self, before: str, word: str) -> list[int]:
        form, hint, *characters = entries(before, word)
        ids = [self._find(form) or UNKNOWN_ID, self._find(hint) or self._find(UNKNOWN_HINT)]
        ids += [self._find(character) or self._find(UNKNOWN_CHARACTER) for character in characters]
        return ids[: self.core]

    def _find(self, entry: str) -> int:
        """The entry's id, or 0 if it has none."""
        salt = self.config.encoder_config.hash_salt
        return self.tokenizer.backend_tokenizer.token_to_id(hash_entry(entry, salt) if salt else entry) or 0


class BiLstmConfig(PretrainedConfig):
    """Ids under `num_words` are words. `hidden_size` is that of both directions together."""

    model_type = "hf-ner-bilstm"

    vocab_size: int = 2
    num_words: int = 2
    embedding_size: int = 100
    spelling_size: int = 64
    hidden_size: int = 256
    num_hidden_layers: int = 1
    dropout: float = 0.5
    hash_salt: str | None = None  # if the vocabulary holds hashes


class BiLstmModel(PreTrainedModel):
    """Reads what `SpellingEncoder` makes. Each position of the output holds the vector of its word."""

    config_class, text_encoder_class = BiLstmConfig, SpellingEncoder
    _supports_sdpa = True  # It has no attention, so any that the model around it asks for will do.

    def __init__(self, config: BiLstmConfig) -> None:
        super().__init__(config)
        self.embeddings = nn.Embedding(config.vocab_size, config.embedding_size)
        self.spelling = nn.Linear(3 * config.embedding_size, config.spelling_size)
        sizes = [2 * config.embedding_size + config.spelling_size, *[config.hidden_size] * config.num_hidden_layers]
        self.layers = nn.ModuleList(BothWays(size, config.hidden_size // 2) for size in sizes[:-1])
        self.dropout = nn.Dropout(config.dropout)
        # How often training reads each word as unknown: rare words often, which teaches what to do with new ones.
        self.forgetting: Tensor
        self.register_buffer("forgetting", torch.zeros(config.num_words))
        self.post_init()

    def forward(self, input_ids: Tensor, attention_mask: Tensor, **unused: Any) -> BaseModelOutput:
        is_real = attention_mask.bool()
        is_word = is_real & (input_ids < self.config.num_words)  # (rows, length)
        lengths = is_word.sum(1)
        mask = torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]  # (rows, words)
        vectors = self._word_vectors(input_ids[is_real], is_word[is_real])
        states = [vectors.new_zeros(*mask.shape, vectors.shape[1]).index_put((mask,), self.dropout(vectors))]
        for depth, layer in enumerate(self.layers):
            states.append(layer(self.dropout(states[-1]) if depth else states[-1], lengths))
        owners = is_word.cumsum(1) - 1 + mask.shape[1] * torch.arange(len(mask), device=mask.device)[:, None]
        spread = tuple(nn.functional.embedding(owners, state.flatten(0, 1)) for state in states[1:])
        return BaseModelOutput(last_hidden_state=spread[-1], hidden_states=spread)

    def get_input_embeddings(self) -> nn.Module:
        return self.embeddings

    def set_input_embeddings(self, embeddings: Any) -> None:
        self.embeddings = embeddings

    def _word_vectors(self, ids: Tensor, is_word: Tensor) -> Tensor:
        """(words, size), from the ids (pieces,) of all rows end to end."""
        is_hint = is_word.roll(1)
        words = ids[is_word]
        if self.training:
            words = words.masked_fill(torch.rand(len(words), device=ids.device) < self.forgetting[words], UNKNOWN_ID)
        is_character = ~(is_word | is_hint)
        # Beyond a word's first and last character stands the padding, so the convolution sees where it is cut.
        line = nn.functional.pad(ids.masked_fill(~is_character, PADDING_ID), (1, 1), value=PADDING_ID)
        trigrams = line.unfold(0, 3, 1)[is_character]  # (characters, 3)
        looked_up = self.embeddings(torch.cat([words, ids[is_hint], trigrams.flatten()]))
        own, hints, characters = looked_up.split([len(words), len(words), trigrams.numel()])
        found = self.spelling(characters.view(len(trigrams), self.spelling.in_features)).to(own.dtype)
        owners = (is_word.cumsum(0) - 1)[is_character, None].expand_as(found)
        spelling = found.new_zeros(len(words), found.shape[1]).scatter_reduce(0, owners, found, "amax")
        return torch.cat([own, hints, spelling], dim=1)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=self.config.embedding_size**-0.5)
        elif isinstance(module, nn.Linear | nn.LSTM):
            for weight in module.parameters():
                (nn.init.xavier_uniform_ if weight.ndim > 1 else nn.init.zeros_)(weight)


class BothWays(nn.Module):
    """Each row is reversed within its own length, so padding is read last. Packed sequences are far slower on CPUs."""

    def __init__(self, input_size: int, size: int) -> None:
        super().__init__()
        self.rightward = nn.LSTM(input_size, size, batch_first=True)
        self.leftward = nn.LSTM(input_size, size, batch_first=True)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        rows, width = words.shape[:2]
        places = torch.arange(rows * width, device=words.device).view(rows, width)
        mirrored = places[:, :1] + (lengths[:, None] - 1 - places[:1]) % width
        leftward = self.leftward(nn.functional.embedding(mirrored, words.flatten(0, 1)))[0]
        return torch.cat([self.rightward(words)[0], nn.functional.embedding(mirrored, leftward.flatten(0, 1))], dim=-1)


OWN_ENCODERS[BiLstmConfig.model_type] = BiLstmModel
