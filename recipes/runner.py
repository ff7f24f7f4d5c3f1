"""What the recipes share: the command line, a model for each language, and a line of JSON for each text."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import hf_ner
from hf_ner.cli.main import USER_ERROR
from hf_ner.cli.reading import add_read_arguments, read_options
from hf_ner.data.atomic import use_utf8_stdout
from hf_ner.data.example import Example
from hf_ner.data.texts import read_texts
from hf_ner.data.writing import to_record
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.windows import buffers
from recipes import models
from recipes.languages import language_of

Entity = dict[str, Any]
Record = dict[str, Any]

_LANGUAGES = {"zh": "Chinese", "en": "English"}
_CHARACTERS_AT_ONCE = 200_000


@dataclass(frozen=True)
class Recipe:
    """From texts to the records of one field.

    Args:
        sample: The config in `configs/recipes` that trains on the bundled sample.
        corpora: For each language, the config that trains on a public corpus. Once trained, its model is preferred.
        labels: The types that `make_record` reads. A model must have some of them.
        examples: The texts to use where the user gives none.
        make_record: From a text and its entities to what the user is after.
        load: From a model's folder and the language to a pipeline.
        bare_names: The language of a text in Latin letters that shows none.
    """

    sample: str
    corpora: Mapping[str, str]
    labels: Collection[str]
    examples: Sequence[str]
    make_record: Callable[[str, list[Entity]], Record]
    load: Callable[[Path, str], Recognizer] = lambda folder, _: hf_ner.load(folder)
    bare_names: str = "en"

    def run(self, args: argparse.Namespace, other_flags: list[str]) -> int:
        """Prints the record of each text, and returns the exit status. Takes what `parse_known_args` gives."""
        use_utf8_stdout()
        skipped, count = Counter[str](), 0
        try:
            texts, training_flags = _texts(args, other_flags)
            folders = self._folders(args.output_dir, training_flags)
            if texts is None:
                texts = (Example(text) for text in self.examples if self._language(text, folders) in folders)
            fields = {*self.make_record("", []), "skipped"}
            for example, record in self._records(texts, folders):
                print(json.dumps(_columns(example, fields) | record, ensure_ascii=False, default=str))
                skipped.update([record["skipped"]] if "skipped" in record else [])
                count += 1
        except (hf_ner.NerError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            return USER_ERROR
        for reason, number in skipped.items():
            print(f"Skipped {number:,} of {count:,} texts. {reason}", file=sys.stderr)
        return USER_ERROR if skipped and skipped.total() == count else 0

    def _language(self, text: str, known: Collection[str]) -> str | None:
        """None for a blank text. Any model may read one that has no words, such as `€45`."""
        if language := language_of(text, self.bare_names):
            return language
        return next((code for code in known if code in _LANGUAGES), "other") if text.strip() else None

    @property
    def _sample_language(self) -> str:
        return models.settings_of(self.sample)["language"]

    def _folders(self, given: list[Path], training_flags: list[str]) -> dict[str, Path]:
        """The model's folder for each language. Of two, the first one wins."""
        own, *others = given or [models.folder_of(self.sample)]
        if missing := [folder for folder in others if not models.is_trained(folder)]:
            raise hf_ner.NerError(f"{missing[0]} holds no model. Only the first --output_dir is ever trained.")
        # With flags, `train` runs even if there is a model, so that it refuses them rather than leave them unused.
        if training_flags:
            models.train(self.sample, own, training_flags)
        real = [] if given or training_flags else map(models.folder_of, self.corpora.values())
        folders: dict[str, Path] = {}
        for folder in (*filter(models.is_trained, real), own, *others):
            for language in models.languages_of(folder) or [self._sample_language]:
                folders.setdefault(language, folder)
        return folders

    def _records(self, texts: Iterable[Example], folders: Mapping[str, Path]) -> Iterator[tuple[Example, Record]]:
        pipeline = cache(lambda language: self._open(folders[language], language))
        for batch in buffers(texts, lambda example: len(example.text) + 1, _CHARACTERS_AT_ONCE):
            in_order = [(example, self._language(example.text, folders)) for example in batch]
            found = {
                language: iter(pipeline(language)([example.text for example, own in in_order if own == language]))
                for language in dict.fromkeys(own for _, own in in_order if own in folders)
            }
            for example, language in in_order:
                if language is None or language in found:
                    yield example, self.make_record(example.text, next(found[language]) if language else [])
                else:
                    yield example, {"skipped": self._why_skipped(language)}

    def _open(self, folder: Path, language: str) -> Recognizer:
        if not models.is_trained(folder):
            models.train(self.sample, folder)
        print(f"{_LANGUAGES[language]} is read by {folder}. {models.describe(folder)}", file=sys.stderr)
        ner = self.load(folder, language)
        if set(self.labels).isdisjoint(ner.tagger.schema.labels):
            raise hf_ner.NerError(f"{folder} finds none of this recipe's types: {', '.join(self.labels)}.")
        return ner

    def _why_skipped(self, language: str) -> str:
        if language not in self.corpora and language != self._sample_language:
            read = sorted(_LANGUAGES[code] for code in {*self.corpora, self._sample_language})
            return f"This recipe reads only {' and '.join(read)}."
        config = self.corpora.get(language, self.sample)
        return f"No model in use was trained on {_LANGUAGES[language]}. configs/recipes/{config}.yaml trains one."


def recipe_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Prints a line of JSON for each text. With no model yet, first trains one on the bundled sample.",
        epilog="Without --train, --text_column, --encoding and --format describe --file. Any other flag goes to "
        "`hf-ner train`. Add --overwrite_output_dir to train again.",
        allow_abbrev=False,
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--text", action="append", help="a text to use instead of the examples; may be repeated")
    source.add_argument("--file", help="a text per line, or anything else that `hf-ner predict` reads; - is stdin")
    parser.add_argument(
        "-o",
        "--output_dir",
        type=lambda name: Path(name).expanduser(),
        action="append",
        default=[],
        help="the model's folder, if not in the clone's outputs/; repeat it for a model in each language",
    )
    return parser


def _texts(args: argparse.Namespace, flags: list[str]) -> tuple[Iterable[Example] | None, list[str]]:
    """The user's texts if there are any, and the flags that are left for training."""
    if args.file is None:
        return args.text and map(Example, args.text), flags
    parser = argparse.ArgumentParser(allow_abbrev=False)
    if not any(flag.partition("=")[0] == "--train" for flag in flags):
        add_read_arguments(parser)
    reading, flags = parser.parse_known_args(flags)
    texts = read_texts(args.file, read_options(reading))
    first = list(islice(texts, 1))  # A mistake in the file shows before a model takes its time to train.
    return chain(first, texts), flags


def _columns(example: Example, fields: set[str]) -> Record:
    """The text and the user's other columns. One that has the name of a record's field gets `input_` before it."""
    row, columns = to_record(example), {}
    for name, value in row.items():
        if name not in ("entities", "word_offsets", "word_features"):
            while name in fields or name in columns:
                name = f"input_{name}"
            columns[name] = value
    return columns
