"""Writing examples in the format that a file's name asks for, and `convert`."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal

from hf_ner.extras import require
from hf_ner.modeling.errors import NerError

from . import exporting, spreadsheets
from .example import Entity, Example
from .files import COMPRESSION_SUFFIXES, Spool, data_suffix
from .options import ReadOptions
from .output import Output
from .reading import Rereadable
from .relabelling import Relabelling, types_in
from .report import Report
from .schemes import scheme_named
from .splits import Source, Sources, listed
from .writing import Record, to_record, write_json

logger = logging.getLogger(__name__)

_SCHEME_OF_SUFFIX = dict.fromkeys((".conll", ".bio", ".iob", ".iob2"), "iob2") | {".bmes": "bmes", ".bioes": "bioes"}
Format = Literal["jsonl", "json", "csv", "tsv", "xlsx", "parquet", "conll", "brat", "label-studio", "doccano", "spacy"]
# The extensions that suit each format. Of several formats with one extension, the first is what it means by itself.
SUFFIXES: dict[Format, tuple[str, ...]] = {
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "csv": (".csv",),
    "tsv": (".tsv",),
    "xlsx": (".xlsx",),
    "parquet": (".parquet",),
    "conll": (*_SCHEME_OF_SUFFIX, ".tsv"),
    "brat": (),
    "label-studio": (".json",),
    "doccano": (".jsonl",),
    "spacy": (".spacy",),
}
_NOT_WRITTEN = (
    *(".xls", ".xlsm", ".ods", ".doc", ".docx", ".pdf", ".html", ".htm", ".xml", ".yaml", ".yml", ".ann", ".conllu"),
    *(".arrow", ".feather", ".pkl", ".pickle", ".db", ".sqlite", ".zip", ".tar", ".zst", ".7z"),
)
_JSON, _TABLES = ("jsonl", "json"), ("csv", "tsv", "xlsx", "parquet")
_TITLES = {"conll": "CoNLL", "label-studio": "Label Studio", "spacy": "spaCy"}
_ENTITY = {"start": 0, "end": 0, "label": ""}


class ExampleOutput(Output):
    """An `Output` for labelled or tagged texts, whose extension decides the format. With none it is JSONL.

    ```python
    ExampleOutput("labels.xlsx", "annotate", inputs=["raw.txt"]).write(examples)
    ```

    Args:
        to: The format, one of `SUFFIXES`, where the extension leaves a choice. One that contradicts it is refused.
    """

    def __init__(
        self,
        path: Source | None,
        command: str,
        inputs: Iterable[Source | None] = (),
        overwrite: bool = False,
        to: Format | None = None,
    ) -> None:
        inputs = list(inputs)
        super().__init__(path, command, inputs, overwrite, folder=to == "brat")
        self._suffix = data_suffix(self.path) if self.path else ""
        self.format = self._choose_format(to)
        # Label Studio's config offers these too, so that a person can mark a type that no suggestion has.
        self.types: set[str] = set()
        if self.format == "spacy":
            require("spacy", "spacy")
        if self.format == "label-studio" and self.path:
            name = self.path.name.partition(self._suffix)[0] if self._suffix else self.path.name
            self._config = Output(self.path.with_name(f"{name}.label_config.xml"), command, inputs, overwrite)
            self._earlier += self._config._earlier

    def write(
        self,
        examples: Iterable[Example],
        scheme: str | None = None,
        layers: bool = False,
        lossy: bool = False,
        notes: bool = True,
    ) -> None:
        """The options are those of `convert`. What the format cannot hold is refused before anything is written."""
        if self.format in _JSON + _TABLES:
            return self._write_records(map(to_record, examples), per_entity=self.format != "parquet", keep_empty=True)
        examples = Spool(examples) if isinstance(examples, Iterator) else examples
        if self.format == "conll":
            self._write_conll(examples, scheme or _SCHEME_OF_SUFFIX.get(self._suffix, "iob2"), layers, lossy, notes)
        else:
            self._write_for_tool(examples, lossy, notes)

    def write_predictions(self, tagged: Iterable[tuple[Example, list[Record]]], keep_empty: bool = False) -> None:
        """As `write`, for texts with the records of their entities. Parquet too has a row per entity."""
        if self.format in _JSON + _TABLES:
            records = (to_record(example) | {"entities": entities} for example, entities in tagged)
            self._write_records(records, per_entity=True, keep_empty=keep_empty)
        else:
            self.write(replace(example, entities=tuple(map(Entity.from_row, found))) for example, found in tagged)

    def write_texts(self, examples: Iterable[Example]) -> None:
        """As `write`, where the texts are the result: a table has a row for each, and no entities."""
        if self.format not in _TABLES:
            return self.write(examples)
        records = map(to_record, (replace(example, entities=(), words=()) for example in examples))
        rows = Spool({key: value for key, value in record.items() if key != "entities"} for record in records)
        self.write_rows(lambda: rows, {key: None for row in rows for key in row} | {"text": ""})

    def write_rows(self, rows: Callable[[], Iterable[Record]], known: Record) -> None:
        """A table. `known` has its columns, with a value of the right type for each that no row may fill."""
        if self.format == "parquet":
            with self.binary() as binary:
                spreadsheets.write_parquet(rows, known, binary)
        elif self.format == "xlsx":
            with self.binary() as binary:
                spreadsheets.write_xlsx(rows(), list(known), binary)
        else:
            with self.text() as file:
                spreadsheets.write_csv(rows(), list(known), file, "," if self.format == "csv" else "\t")

    def write_tasks(self, tasks: Iterable[Record], types: Iterable[str]) -> None:
        """Label Studio's tasks, and beside them a labelling config that offers `types`."""
        with self.text() as file:
            write_json(tasks, file, lines=False)
        config = exporting.label_studio_config(types)
        if self.path is None or not self.path.is_file():
            return logger.info("The project's labelling config:\n%s", config)
        with self._config.text() as file:
            file.write(config + "\n")
        logger.info("Wrote the project's labelling config, %s", self._config.path)

    def _choose_format(self, to: Format | None) -> Format:
        if to is not None and to not in SUFFIXES:
            raise NerError(f"--to {to} is unknown. Choose from {', '.join(SUFFIXES)}.")
        if self.path is None:
            if to in ("xlsx", "parquet", "spacy", "brat"):
                raise NerError(f"{to} cannot go to standard output. Say where to write it with -o.")
            return to or "jsonl"
        if self._suffix in _NOT_WRITTEN:
            usual = ", ".join(dict.fromkeys(suffixes[0] for suffixes in SUFFIXES.values() if suffixes))
            raise NerError(f"{self.path}: hf-ner does not write {self._suffix} files. End the name in one of {usual}.")
        fitting = [name for name, suffixes in SUFFIXES.items() if self._suffix in suffixes]
        if to == "brat" and (fitting or self.path.suffix.lower() in COMPRESSION_SUFFIXES):
            raise NerError(f"brat data is a folder, and {self.path} is the name of a file. Leave the extension out.")
        if to and fitting and to not in fitting:
            raise NerError(f"{self.path} is not a name for {to}. End it in {SUFFIXES[to][0]}.")
        return to or next(iter(fitting), "jsonl")

    def _write_records(self, records: Iterable[Record], per_entity: bool, keep_empty: bool) -> None:
        if self.format in _JSON:
            with self.text() as file:
                return write_json(records, file, lines=self.format == "jsonl")
        records = Spool(records)  # A table's columns must be known before its first row.
        if not per_entity:
            with self.binary() as binary:
                return spreadsheets.write_parquet(lambda: records, {"text": "", "entities": [_ENTITY]}, binary)
        numbered = spreadsheets.told_apart(records, keep_empty)
        columns = spreadsheets.table_columns(numbered())

        def rows() -> Iterator[Record]:
            return spreadsheets.entity_rows(numbered(), keep_empty)

        self.write_rows(rows, dict.fromkeys(columns) | {"text": "", **_ENTITY, "word": "", "score": 0.0})

    def _write_conll(self, examples: Iterable[Example], scheme: str, layers: bool, lossy: bool, notes: bool) -> None:
        tags, losses, depth, widths = scheme_named(scheme), Report(), 1, set()
        for example in examples:
            depth = max(depth, len(exporting.fit_conll(example, tags, layers, losses)[1]))
            widths.add(exporting.feature_width(example))
        self._refuse_or_warn(losses, lossy)
        with self.text() as file:
            exporting.write_conll(examples, file, tags, depth, widths.pop() if len(widths) == 1 else 0, notes)

    def _write_for_tool(self, examples: Iterable[Example], lossy: bool, notes: bool) -> None:
        fit = {"brat": exporting.fit_brat, "spacy": exporting.fit_spacy}.get(self.format, exporting.fit_spans)
        losses = Report()
        ids = [fit(example, losses).id for example in examples]
        self._refuse_or_warn(losses, lossy)
        fitted = (fit(example, Report()) for example in examples)
        if self.format == "brat":
            with self.folder() as folder:
                exporting.write_brat(fitted, ids, folder, notes)
        elif self.format == "spacy":
            flat = all(a.end <= b.start for example in examples for a, b in pairwise(example.entities))
            if not flat:
                logger.info("Some entities overlap, so all are in doc.spans['sc'] and none in doc.ents.")
            with self.binary() as binary:
                binary.write(exporting.to_docbin(fitted, flat))
        elif self.format == "doccano":
            with self.text() as file:
                write_json(map(exporting.to_doccano, fitted), file)
        else:
            self._write_label_studio(fitted, examples)

    def _write_label_studio(self, fitted: Iterable[Example], examples: Iterable[Example]) -> None:
        scored = any(entity.score is not None for example in examples for entity in example.entities)
        if self._command != "predict" and (scored or any(example.is_partial for example in examples)):
            logger.info("Scored and partial labels are written as predictions: --tag_column predictions reads them.")
        tasks = (exporting.to_label_studio(example, scored or self._command == "predict") for example in fitted)
        self.write_tasks(tasks, self.types | types_in(examples))

    def _refuse_or_warn(self, losses: Report, lossy: bool) -> None:
        name, counts = _TITLES.get(self.format, self.format), "; ".join(map(str, losses.problems.values()))
        if counts and not lossy:
            cure = "pass --lossy" if self._command == "convert" else "run `hf-ner convert --lossy` on that"
            raise NerError(f"{name} cannot hold {counts}. Write plain JSONL, which can, or {cure} to go without.")
        if counts:
            logger.warning("Left out or changed, as %s cannot hold them: %s", name, counts)


def convert(
    data: Sources,
    output: Source | None = None,
    *,
    to: Format | None = None,
    split: str | None = None,
    rename: Mapping[str, str] | None = None,
    drop: Iterable[str] = (),
    to_scheme: str | None = None,
    layers: bool = False,
    lossy: bool = False,
    no_notes: bool = False,
    overwrite: bool = False,
    **read_options: Any,
) -> None:
    """Rewrite labelled text for another tool, or with other types. Training needs no conversion.

    ```python
    hf_ner.convert("train.conll", "tasks.json", to="label-studio", rename={"PER": "Person"})
    ```

    Args:
        data: A file, a folder, a Hub dataset, or `-` for standard input. Several are read as one.
        output: A file, or a folder for brat. Its extension decides the format. The default is standard output.
        to: The format, where the extension leaves a choice.
        split: Which split of `data`, if it has several.
        rename: The new name of each type that gets one. Types that get the same name are merged.
        drop: The types to leave out.
        to_scheme: The tags of CoNLL, such as `bioes`. By default `scheme`, what the extension says, or `iob2`.
        layers: Write nested entities as further columns of CoNLL.
        lossy: Go without the entities and marks that the format cannot hold, instead of refusing.
        no_notes: Keep no record of spacing, ids and other fields in CoNLL or brat.
        overwrite: Replace a file that is not an unedited output of `convert`.
        read_options: The fields of `ReadOptions`, such as `encoding` or `tag_column`.
    """
    options, relabelling = ReadOptions(**read_options), Relabelling(rename, drop)
    target = ExampleOutput(output, "convert", listed(data), overwrite, to)
    if target.format != "conll" and (to_scheme or layers):
        raise NerError("--to_scheme and --layers are for --to conll.")
    if to_scheme:
        scheme_named(to_scheme)
    elif target.format == "conll":  # `--to conll --scheme bioes` speaks of the output.
        to_scheme, options = options.scheme, replace(options, scheme=None)
    examples: Iterable[Example] = Rereadable(data, target.reading(options), split)
    if relabelling:
        relabelling.check(types := types_in(examples))
        examples = relabelling.examples(examples, types)
    target.write(examples, to_scheme, layers, lossy, notes=not no_notes)
    if target.path:
        logger.info("Wrote %s", target.path)
