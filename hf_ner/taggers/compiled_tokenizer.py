"""The same subwords from tokenizers 1.0, which a runner may meet although transformers still needs an earlier one.

It no longer shows a normalizer's output or a token's offsets, so those are worked out here.
"""

import re
from typing import Any

import tokenizers

from hf_ner.modeling.subwords import TextEncoder

_CHUNK_END = "\ufdd0"  # Unicode reserves it for a program's own use.
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


class CompiledTextEncoder(TextEncoder):
    """For a `Tokenizer` that must be compiled. A byte-level one takes plain text, so its `space` is a plain space."""

    def _adopt(self, tokenizer: Any) -> tuple[list[int], list[int]]:
        library: Any = tokenizers
        # Its ids are the UTF-8 of the chunks that the real model would be given.
        vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
        speller = library.Tokenizer(
            library.models.BPE(vocabulary, [], byte_fallback=True, end_of_word_suffix=_CHUNK_END)
        )
        for part in ("normalizer", "piece_normalizer", "pre_tokenizer"):
            setattr(speller, part, getattr(tokenizer, part))
        tokenizer.padding = tokenizer.truncation = None
        self._backend, self._speller = tokenizer.compile(), speller.compile()
        self._model = library.Tokenizer(tokenizer.model).compile()
        self._sizes: dict[str, int] = {}
        unknown = self._model.encode("\U0010ffff").ids
        self._padding, self._unknown = 0, unknown[0] if len(unknown) == 1 else None
        self._added = {token.content: index for index, token in self._backend.added_tokens.items()}
        ids, own = self._backend.encode("a").ids, self._as_given("a")
        return ids, [int(token not in own) for token in ids]

    def _as_given(self, word: str) -> list[int]:
        return self._backend.encode(word, add_special_tokens=False, encode_special_tokens=True).ids

    def _pretokenize(self, word: str) -> list[str]:
        return bytes(self._speller.encode(" " + word).ids).decode().split(_CHUNK_END)[:-1]

    def _pieces(self, chunk: str) -> list[int]:
        return [token for token in self._model.encode(chunk).ids if self._spelt(token)]

    def _placed(self, text: str) -> list[tuple[int, int, int]]:
        """Each byte of the chunks, spaces aside, comes from one character of `text` and goes into one token.

        Where that does not add up, nothing is placed, and so each word is tokenized by itself.
        """
        origins = [index for index, character in enumerate(text) for _ in range(self._size(character))]
        chunks, placed, start = self._pretokenize(text[1:]), [], 0
        if len(origins) != len(self._bytes("".join(chunks))):
            return []
        for chunk in chunks:
            tokens, rest = self._pieces(chunk), self._bytes(chunk)
            for token, following in zip(tokens, [*tokens[1:], None], strict=False):
                if following is None:
                    size = len(rest)
                else:
                    size = rest.find(self._spelt(following), 1) if token == self._unknown else len(self._spelt(token))
                if not 0 < size <= len(rest):
                    return []
                placed.append((token, origins[start], origins[start + size - 1] + 1))
                start, rest = start + size, rest[size:]
        return placed

    def _size(self, character: str) -> int:
        if character not in self._sizes:
            self._sizes[character] = len(self._bytes("".join(self._pretokenize(character))))
        return self._sizes[character]

    def _bytes(self, text: str) -> bytes:
        return text.replace(self.space, "").encode()

    def _spelt(self, token: int) -> bytes:
        """As many bytes as `token` stands for, spaces aside."""
        name = self._model.id_to_token(token)
        if self.space == " ":
            return bytes(len(name.replace("Ġ", "")))
        if _BYTE_TOKEN.fullmatch(name):
            return bytes.fromhex(name[3:5])
        return self._bytes(name if self.space else name.removeprefix("##") or name)
