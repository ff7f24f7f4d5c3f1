"""The masker: a pipeline, the types to mask and the kind of placeholder."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from hf_ner.data.example import Example
from hf_ner.data.reading import read_examples
from hf_ner.data.splits import Source, Sources
from hf_ner.masking.documents import Run, at_thresholds, in_chunks, tag, with_names
from hf_ner.masking.finding import ALL, Finder
from hf_ner.masking.placeholders import Placeholders, Style, read_key
from hf_ner.masking.quoting import without_quotations
from hf_ner.masking.recall import RecallReport, check_recall, choose_thresholds
from hf_ner.masking.records import RecordMasker, plain_keys
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.errors import NerError

DEFAULT_THRESHOLD = 0.02
_RECORDS_FOR_COLUMNS = 20


class Masker:
    """Replaces entities in texts, and every other mention of them. Keep one to mask text after text.

    ```python
    masker = Masker(hf_ner.load("out"), ["PER", "LOC"], placeholder="number")
    masker("Ada Lovelace left Oslo. LOVELACE wrote.")  # "[PER_1] left [LOC_1]. [PER_1] wrote."
    ```

    Args:
        ner: A pipeline from `hf_ner.load` or `Rules.wrap`, or any `Tagger`.
        types: The types to mask, or `"all"`. A type stands for all those under it.
        placeholder: `"type"` gives `[PER]`, `"number"` gives `[PER_1]` throughout a document, and `"hash"` gives
            `[PER_3fa9c2d17b0e4a55]` wherever the key is the same.
        key_file: Holds the key of the hash. By default the key is in `HF_NER_MASK_KEY`.
        threshold: Beside the model's entities, mask what has at least this probability. One for all types, or a mapping
            such as the `thresholds` that `tune` reports.
    """

    def __init__(
        self,
        ner: Any,
        types: str | Sequence[str] = ALL,
        *,
        placeholder: Style = "type",
        key_file: Source | None = None,
        threshold: float | Mapping[str, float] = DEFAULT_THRESHOLD,
    ) -> None:
        if not (isinstance(ner, Recognizer) or hasattr(ner, "tag")):
            raise NerError(f"Masker takes a pipeline or a Tagger, not {type(ner).__name__}. Give hf_ner.load(MODEL).")
        self._style, self._key = placeholder, read_key(placeholder, key_file)
        names = [name.strip() for each in ([types] if isinstance(types, str) else types) for name in each.split(",")]
        self._finder = Finder(ner if isinstance(ner, Recognizer) else Recognizer(ner), names)
        given = threshold if isinstance(threshold, Mapping) else dict.fromkeys(self._finder.types, threshold)
        for label, value in given.items():
            if label not in self._finder.types:
                raise NerError(f"{label} has a threshold, but the masked types are {', '.join(self._finder.types)}.")
            if not 0 < value <= 1:
                raise NerError(f"A threshold for masking is a probability above 0, not {value}.")
        self.thresholds = dict.fromkeys(self._finder.types, DEFAULT_THRESHOLD) | dict(given)

    def __call__(self, texts: str | Iterable[str], document_ids: Iterable[object] | None = None) -> str | list[str]:
        """A string gives a string, and several give a list. Each is a document, unless they share a `document_ids`."""
        if isinstance(texts, str):
            return self([texts])[0]
        if isinstance(texts, Mapping) or hasattr(texts, "columns"):
            raise NerError("Masker takes strings. Give one column, or mask whole records with hf_ner.predict.")
        texts = list(texts)
        if wrong := [index for index, text in enumerate(texts) if not isinstance(text, str)]:
            raise NerError(f"Masker takes strings, but text {wrong[0]} is a {type(texts[wrong[0]]).__name__}.")
        ids = [None] * len(texts) if document_ids is None else list(document_ids)
        if len(ids) != len(texts):
            raise NerError("document_ids must hold exactly one id for each text.")
        # The ids are not returned, so numbers spare the model from reading them.
        numbers = {key: str(number) for number, key in enumerate(ids) if key is not None}
        examples = (Example(text, document_id=numbers.get(key)) for text, key in zip(texts, ids, strict=True))
        with without_quotations():
            return [example.text for example in self.mask_examples(examples)]

    def tune(self, validation: Sources, recall: float = 0.95) -> RecallReport:
        """Takes for each type the highest threshold at which labelled data shows `recall`, and reports what it costs.

        Args:
            validation: Labelled text that the model was not trained on, and that is like the text to mask.
            recall: The share of entities to mask whole. The low end of its 95% interval must reach this.

        Raises:
            NerError: If the data has too few entities, or the model misses too many.
        """
        check_recall(recall)
        with without_quotations():
            examples = list(read_examples(validation, prefer=("validation", "test")))
            report = choose_thresholds(self._finder, examples, recall)
        self.thresholds = dict(report.thresholds)
        return report

    def mask_examples(self, examples: Iterable[Example], run: Run = in_chunks) -> Iterator[Example]:
        """Each with its text, ids and fields masked, and with its placeholders as its entities."""
        results = tag(self._finder, examples, min(self.thresholds.values()), run)
        records = with_names(at_thresholds(results, self.thresholds), self._finder.people)
        first = list(islice(records, _RECORDS_FOR_COLUMNS))
        columns = {key for tagged, _, names in first for key in plain_keys(tagged, names)}
        for number, (tagged, findings, names) in enumerate(chain(first, records), 1):
            findings.placeholders = findings.placeholders or Placeholders(self._style, self._key, findings.taken)
            yield RecordMasker(tagged, names, findings.placeholders, columns).masked(number, findings.number)
