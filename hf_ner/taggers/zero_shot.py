"""Models that are told which types to find, `openai:MODEL` and `gliner:NAME`: their options, and opening them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from hf_ner.data.splits import Source
from hf_ner.modeling.errors import NerError
from hf_ner.options import check_options, option, take_arguments
from hf_ner.taggers.entity_types import read_types, type_files
from hf_ner.taggers.protocol import Tagger

_OPENAI, _GLINER = "openai:", "gliner:"
_FOR_BOTH = ("types", "nested")


def is_zero_shot(model: object) -> bool:
    """Whether `model` is a name such as `openai:MODEL` or `gliner:NAME`."""
    return isinstance(model, str) and model.startswith((_OPENAI, _GLINER))


def is_llm(model: object) -> bool:
    """Whether `model` is a name such as `openai:MODEL`."""
    return isinstance(model, str) and model.startswith(_OPENAI)


@dataclass(frozen=True)
class ZeroShotOptions:
    """What `hf_ner.load` and every command take for such a model. The key is not among them, so they can be saved."""

    types: Sequence[str] | dict[str, Any] | None = option(
        None, "What to find: a YAML file of names, descriptions and examples, or names joined by commas."
    )
    nested: bool = option(False, "Also find the entities that lie inside longer ones.")
    base_url: str | None = option(None, "The server that gets the text, such as http://127.0.0.1:8080/v1.")
    concurrency: int | None = option(None, "How many requests run at once. The default is 8.", within=(1, 1000))
    extra_body: str | dict[str, Any] | None = option(
        None, 'JSON to add to each request, such as {"reasoning_effort": "low"}.'
    )
    reply_cache: str | None = option(None, "The folder that keeps the server's answers, or `none`.")

    def __post_init__(self) -> None:
        check_options(self)

    @classmethod
    def take(cls, keywords: dict[str, Any]) -> Self:
        """Removes its own from `keywords`."""
        return cls(**take_arguments(keywords, cls))

    @property
    def files(self) -> list[Source]:
        """What it reads, and what no output may replace."""
        return type_files(self.types or ())

    def fingerprint(self) -> str:
        """Changes with whatever here changes the entities that are found."""
        return repr((read_types(self.types or ()), self.nested, self.base_url, self.extra_body))

    def check(self, models: Iterable[object]) -> None:
        """Refuses an option that none of `models` would use."""
        names = [str(model) for model in models if is_zero_shot(model)]
        for setting in fields(self):
            kinds = (_OPENAI, _GLINER) if setting.name in _FOR_BOTH else (_OPENAI,)
            if getattr(self, setting.name) and not any(name.startswith(kinds) for name in names):
                raise NerError(f"--{setting.name} applies only to a model whose name begins with {' or '.join(kinds)}")

    def open(self, name: str, api_key: str | None = None, **loading: Any) -> Tagger:
        """`loading` is for GLiNER: its `device` and `dtype`, and the options of the download."""
        kind, _, model = name.partition(":")
        loading = {key: value for key, value in loading.items() if value is not None}
        if not model.strip():
            raise NerError(f"Give the model's name after {kind}:, with no space between.")
        if not self.types:
            raise NerError(f"{name} must be told what to find. Give --types types.yaml, or --types person,place.")
        types = read_types(self.types)
        if name.startswith(_GLINER):
            from hf_ner.taggers.gliner import GlinerTagger, load_gliner

            return GlinerTagger(load_gliner(model, **loading), types, self.nested)
        from hf_ner.taggers.chat import ChatServer
        from hf_ner.taggers.llm import LlmTagger

        if unused := loading.keys() - {"device", "dtype"}:  # Those two may be meant for a model beside it.
            raise NerError(f"{name} runs on a server, so it takes no {min(unused)}.")
        if not self.base_url:
            raise NerError(
                f"{name} needs --base_url, the server that is to get your text: https://api.openai.com/v1, say, or "
                "http://127.0.0.1:8080/v1. There is no default, and OPENAI_BASE_URL is not read."
            )
        server = ChatServer(self.base_url, model, _json_object(self.extra_body or {}), api_key)
        return LlmTagger(server, types, self.nested, self.concurrency or 8, self.reply_cache)


def _json_object(given: str | Mapping[str, Any]) -> dict[str, Any]:
    try:
        return {**json.loads(given if isinstance(given, str) else json.dumps(given))}
    except (TypeError, ValueError):
        raise NerError("""--extra_body must be a JSON object, such as '{"reasoning_effort": "low"}'.""") from None
