"""Masking as a whole run: `mask`, and the part of `predict` that `--mask` turns on."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Self

from hf_ner.data.converting import ExampleOutput
from hf_ner.data.example import Example
from hf_ner.data.splits import Source, Sources, listed
from hf_ner.data.writing import Record, to_record
from hf_ner.inference.resuming import Journal
from hf_ner.inference.running import ModelOptions
from hf_ner.masking.masker import DEFAULT_THRESHOLD, Masker
from hf_ner.masking.placeholders import Style
from hf_ner.masking.quoting import without_quotations
from hf_ner.masking.recall import check_recall
from hf_ner.modeling.errors import NerError
from hf_ner.options import take_arguments
from hf_ner.taggers.zero_shot import is_llm

if TYPE_CHECKING:
    from hf_ner.inference.running import Model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MaskOptions:
    """What to mask, and how.

    Args:
        mask: Replace the entities of these types, or of `all`, in the text and in every other field.
        placeholder: By `[PER]`, by `[PER_1]` throughout a document, or by a keyed hash.
        key_file: Holds the key of the hash. By default the key is in `HF_NER_MASK_KEY`.
        recall: Choose each type's threshold so that `validation` shows this recall, such as 0.95.
        validation: Labelled text that the model was not trained on.
    """

    mask: str | Sequence[str] = ()
    placeholder: Style = "type"
    key_file: Source | None = None
    recall: float | None = None
    validation: Sources = ()

    @classmethod
    def take(cls, keywords: dict[str, Any]) -> Self | None:
        """Removes its own from `keywords`. With none of them, there is no masking."""
        given = take_arguments(keywords, cls)
        return cls(**given) if given else None

    def __post_init__(self) -> None:
        if not self.mask:
            raise NerError("Name the types to mask with --mask, such as PER,LOC or all.")
        if (self.recall is None) == bool(self.validation):
            raise NerError("--recall is measured on the labelled text of --validation. Give both or neither.")
        if self.recall is not None:
            check_recall(self.recall)

    @property
    def files(self) -> list[Source | None]:
        return [self.key_file, *listed(self.validation)]

    def masker(self, model: "Model", running: ModelOptions) -> Masker:
        if self.recall is not None and running.min_score is not None:
            raise NerError("--recall chooses the thresholds, and --min_score sets them. Give only one of the two.")
        if is_llm(model) and not running.zero_shot.reply_cache:  # The cache's digests give short texts away.
            running = replace(running, zero_shot=replace(running.zero_shot, reply_cache="none"))
        masker = Masker(
            running.pipeline(model, only_tags=True),
            self.mask,
            placeholder=self.placeholder,
            key_file=self.key_file,
            threshold=DEFAULT_THRESHOLD if running.min_score is None else running.min_score,
        )
        if self.recall is not None:
            logger.info("On the validation data:\n%s", masker.tune(self.validation, self.recall))
        return masker

    def write(
        self,
        model: "Model",
        running: ModelOptions,
        examples: Iterable[Example],
        target: ExampleOutput,
        journal: Journal,
        on_tagged: Callable[[str, list[Record]], None] | None,
    ) -> None:
        def shown(example: Example) -> Example:
            if on_tagged:
                on_tagged(example.text, to_record(example)["entities"])
            return example

        with without_quotations():
            examples = chain(list(islice(examples, 1)), examples)
        masker = self.masker(model, running)
        run = partial(journal.run, options=("mask", masker.thresholds))
        with journal, without_quotations():
            target.write_texts(map(shown, masker.mask_examples(examples, run)))


def mask(
    model: "Model",
    texts: str | Iterable[str],
    types: str | Sequence[str] = "all",
    *,
    document_ids: Iterable[object] | None = None,
    **options: Any,
) -> str | list[str]:
    """Replace the entities in some texts by placeholders. For a file, give `mask` to `hf_ner.predict`.

    Each call opens the model, so to mask text after text, keep a `Masker`.

    ```python
    hf_ner.mask("out", "Ada Lovelace left Oslo. LOVELACE wrote.", "PER")
    # '[PER] left Oslo. [PER] wrote.'
    ```

    Args:
        model: A model's folder, or its name on the Hub. Also a pipeline or any `Tagger`.
        texts: A string, which gives a string, or several, which give a list.
        types: The types to mask, or `"all"`.
        document_ids: One for each text. The texts of a document share their names and numbers.
        options: The arguments of `MaskOptions`, such as `placeholder` and `recall`, of `ModelOptions` and of `Rules`.
    """
    running = ModelOptions.take(options)
    return MaskOptions(types, **options).masker(model, running)(texts, document_ids)
