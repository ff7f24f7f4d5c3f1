"""CRF++'s files: the text model that `crf_learn -t` writes, and the input and output of `crf_test`."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from hf_ner.classic.features import Extractor, Templates, parse_column_names
from hf_ner.classic.linear import Floats, TemplateCrf, Weights
from hf_ner.classic.model import BATCH_WORDS, ClassicConfig, ClassicModel
from hf_ner.classic.options import ClassicOptions, WordRule
from hf_ner.classic.sentences import DictionaryColumn, Sentence, rule_for_words
from hf_ner.data.example import Example
from hf_ner.data.files import TextFile
from hf_ner.data.formats.detect import detect_text_format
from hf_ner.data.formats.layout import find_layout
from hf_ner.data.formats.notes import NOTE_MARK
from hf_ner.data.formats.rows import Grid, find_separator, text_grid
from hf_ner.data.options import ReadOptions
from hf_ner.data.paths import output_path, user_path
from hf_ner.data.reading import open_file
from hf_ner.data.report import UnlabelledError
from hf_ner.data.splits import Source, Sources
from hf_ner.data.tagging import ColumnText
from hf_ner.data.texts import read_texts
from hf_ner.evaluation.scores import HISTORY_NAME
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.windows import batches_by_length, buffers
from hf_ner.shipping.saving import CONFIG_NAME, check_output_folder
from hf_ner.taggers.dictionary import read_dictionary
from hf_ner.taggers.protocol import Tagger

# Each with its line's number.
Lines = list[tuple[int, str]]
Marginals = Literal["best", "all"] | None
_CURE = "Give the .txt file that `crf_learn -t` writes beside the binary model."


def import_crfpp(
    path: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    *,
    overwrite_output_dir: bool = False,
    encoding: str | None = None,
    word_rule: WordRule | None = None,
    column_names: str | None = None,
    dictionary: Sources = (),
) -> TemplateCrf:
    """Converts a model that CRF++ trained to a template CRF that tags as `crf_test` does, and saves it.

    ```python
    hf_ner.import_crfpp("model.txt", "imported")
    ner = hf_ner.load("imported")
    ```

    Args:
        path: The text model that `crf_learn -t` wrote.
        output_dir: The folder to write.
        overwrite_output_dir: Replace a model there.
        encoding: Of the text model. By default it is recognised.
        word_rule: How to split raw text into rows. By default, as the model's words suggest.
        column_names: The built-in columns that rebuild columns 1, 2... of raw text, such as `"jieba_pos,shape"`.
        dictionary: Files of names for the `dictionary` column, each as `FILE` or `TYPE=FILE`.
    """
    folder = output_path(output_dir)
    check_output_folder(folder, f"hf-ner-{TemplateCrf.kind}", overwrite=overwrite_output_dir)
    ClassicOptions(word_rule=word_rule)  # Refuses an unknown rule.
    file = TextFile(user_path(path), ReadOptions(encoding=encoding).encoding)
    names = DictionaryColumn.from_entries(read_dictionary(dictionary), normalize_text=False)
    model = _read_model(file, word_rule, parse_column_names(column_names), names)
    model.card = model.render_card(folder.absolute().name)
    replaces_a_model = (folder / CONFIG_NAME).exists()
    model.save_pretrained(folder)
    if replaces_a_model:
        (folder / HISTORY_NAME).unlink(missing_ok=True)
    return model


def _read_model(file: TextFile, rule: str | None, column_names: list[str], names: DictionaryColumn) -> TemplateCrf:
    with file.open_bytes() as stream:
        # In UTF-16, the letters have zeros between them.
        if b"version:" not in stream.read(64).replace(b"\0", b""):
            raise NerError(f"{file.name} is not a CRF++ text model. {_CURE}")
    runs = groupby(file.lines(), key=lambda line: bool(line[1].strip(" \t")))
    sections = [list(lines) for filled, lines in runs if filled]
    if len(sections) != 5:
        raise NerError(f"{file.name} has {len(sections)} parts between empty lines, where a CRF++ model has 5. {_CURE}")
    header, tag_lines, template_lines, feature_lines, weight_lines = sections
    tags, templates = [line.strip(" \t") for _, line in tag_lines], Templates(template_lines, file.name)
    stated = {line.partition(":")[0]: _number(line.partition(":")[2], file, number) for number, line in header}
    weights = np.array([_number(line, file, number) for number, line in weight_lines], np.float32)
    if len(weights) != stated.get("maxid"):
        raise NerError(
            f"{file.name} has {len(weights):,} weights, which is not its maxid. It may be cut short: copy it again."
        )
    weights *= stated.get("cost-factor", 1)

    size = len(tags)
    unigrams = _weights(feature_lines, "U", size, weights, file)
    bigrams = _weights(feature_lines, "B", size * size, weights, file)
    transitions = np.zeros(size * size, np.float32)
    if templates.transition and templates.transition.line in bigrams.features.strings:
        transitions = bigrams.values[bigrams.features.strings.index(templates.transition.line)]
    rule = rule or rule_for_words(_known_words(templates, unigrams) or ["word"])
    config = ClassicConfig(
        tags,
        word_rule=rule,
        keeps_words=rule != "characters",
        column_names=column_names,
        training={"imported_from": "CRF++", "features": len(weights)},
    )
    extractor = Extractor(templates, column_names, names)
    extractor.check_sources()
    if not templates.bigrams:  # Its only row is the bare B's.
        bigrams = Weights.of([], bigrams.values[:0])
    return TemplateCrf(config, extractor, unigrams, bigrams, transitions.reshape(size, size))


def _number(text: str, file: TextFile, line: int) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise NerError(f"{file.name}:{line}: {text[:40]!r} is not a number. The model is damaged: copy it again.")
    return value


def _weights(lines: Lines, kind: str, width: int, weights: Floats, file: TextFile) -> Weights:
    """A feature's line gives the place of its first weight. A bigram's go by previous tag, then by tag."""
    features, places = [], []
    for number, line in lines:
        place, _, feature = line.partition(" ")
        is_ours = feature.startswith(kind)
        if not place.isdecimal() or feature[:1] not in ("U", "B") or (is_ours and int(place) + width > len(weights)):
            raise NerError(
                f"{file.name}:{number}: {line[:40]!r} is not a feature. The model is damaged: copy it again."
            )
        if is_ours:
            features.append(feature)
            places.append(int(place))
    return Weights.of(features, weights[np.array(places, np.int64)[:, None] + np.arange(width)])


def _known_words(templates: Templates, unigrams: Weights) -> list[str]:
    """The values of a template that reads nothing but the word."""
    for template in templates.unigrams:
        if template.cells == ((0, 0),):
            before, after = template.literals
            names = (name for name in unigrams.features.strings if name.startswith(before))
            words = (name.removeprefix(before).removesuffix(after) for name in names)
            return [word for word in words if not word.startswith(("_B-", "_B+"))]
    return []


class Rows(NamedTuple):
    """A sentence, and the cells to write before each word's tag."""

    sentence: Sentence
    cells: Sequence[Sequence[str]]


def crf_test_input(model: Tagger, data: Source | Iterable[Example], options: ReadOptions) -> Iterator[Rows]:
    """The sentences of a file or of texts. A column file keeps its rows, gold tags and all; the rest is split up."""
    if not isinstance(model, ClassicModel):
        raise NerError(
            "--columns is for a template CRF, an MEMM or an HMM, with no dictionary or patterns beside it. "
            "Otherwise, use --to conll."
        )
    return _read_rows(model, user_path(data), options) if isinstance(data, str | os.PathLike) else _split(model, data)


def crf_test(
    model: ClassicModel, sentences: Iterable[Rows], marginals: Marginals = None, nbest: int | None = None
) -> Iterator[str]:
    """For each sentence, its rows with a tag added, and an empty line.

    Args:
        model: A template CRF, an MEMM or an HMM.
        sentences: From `crf_test_input`.
        marginals: Add the probability of the `"best"` tag (-v1), or of `"all"` tags too (-v2).
        nbest: Give this many of the likeliest taggings (-n).
    """
    for buffer in buffers(sentences, lambda rows: len(rows.cells) + 1, 3 * BATCH_WORDS):
        blocks = ["\n"] * len(buffer)
        for batch in batches_by_length([len(rows.cells) for rows in buffer], BATCH_WORDS // (nbest or 1)):
            for index, block in zip(batch, _blocks(model, [buffer[i] for i in batch], marginals, nbest), strict=True):
                blocks[index] = block
        yield from blocks


def _blocks(model: ClassicModel, batch: Sequence[Rows], marginals: Marginals, nbest: int | None) -> Iterator[str]:
    from hf_ner.classic.batch import Batch  # `import_crfpp` needs no torch.

    lattice, names = Batch.of(model.scores([rows.sentence for rows in batch])), model.config.tags
    if nbest:
        paths, log_probabilities = lattice.nbest(nbest)
    else:
        best = lattice.viterbi()
        paths, log_probabilities = best[:, None], lattice.log_likelihood(best)[:, None]
    shares = lattice.marginals() if marginals else None
    for row, (_, cells) in enumerate(batch):
        of_words = [] if shares is None else shares[row].tolist()
        lines = []
        for rank, (path, log_probability) in enumerate(zip(paths[row].tolist(), log_probabilities[row], strict=True)):
            if log_probability == -math.inf:  # The sentence has fewer paths.
                break
            if nbest or marginals:
                lines.append(f"# {f'{rank} ' if nbest else ''}{log_probability.exp():.6f}")
            for place, (given, tag) in enumerate(zip(cells, path, strict=False)):
                shown = [tag, *range(len(names))] if marginals == "all" else [tag]
                added = (f"{names[each]}/{of_words[place][each]:.6f}" if of_words else names[each] for each in shown)
                lines.append("\t".join([*given, *added]))
            lines.append("")
        yield "".join(f"{line}\n" for line in lines)


def _read_rows(model: ClassicModel, path: Path, options: ReadOptions) -> Iterator[Rows]:
    with open_file(path, options) as file:
        kind = options.format or detect_text_format(file, options)
        # Columns with no tags look like plain text, which is of no use to a model that needs columns.
        has_rows = kind == "conll" or (kind == "text" and not options.format and model.required_column)
        rows = _rows_in_file(file, options, model) if has_rows and file.suffix != ".csv" else None
        yield from rows or _split(model, read_texts(file.path, options))


def _split(model: ClassicModel, examples: Iterable[Example]) -> Iterator[Rows]:
    for example in examples:
        sentence = model.split(ColumnText.from_example(example))
        others = sentence.features or [()] * len(sentence.words)
        cells = [(example.text[slice(*word)], *rest) for word, rest in zip(sentence.words, others, strict=True)]
        yield Rows(sentence, cells)


def _rows_in_file(file: TextFile, options: ReadOptions, model: ClassicModel) -> Iterator[Rows] | None:
    """None if the rows are not laid out as CRF++ has them."""
    grid = text_grid(file, find_separator(file.head, "\t "))
    try:
        layout = find_layout(grid, options, any_tags=True)
    except UnlabelledError:
        return _sentences_of(grid, None, model)
    in_order = (layout.word, *layout.features) == tuple(range(len(layout.features) + 1))
    if not in_order or layout.header_line or layout.wrapping or any(line.startswith(NOTE_MARK) for line in file.head):
        return None
    return _sentences_of(grid, 1 + max(len(layout.features), model.required_column), model)


def _sentences_of(grid: Grid, width: int | None, model: ClassicModel) -> Iterator[Rows]:
    """The model sees the first `width` cells of each row."""
    for filled, run in groupby(grid.rows(), key=lambda row: bool(row[1])):
        if filled:
            numbers, rows = zip(*run, strict=True)
            for number, row in zip(numbers, rows, strict=True):
                if len(row) != len(rows[0]):
                    raise NerError(
                        f"{grid.name}:{number}: the row has {len(row)} columns, and its sentence's first has "
                        f"{len(rows[0])}. Give one word a row, with an empty row after each sentence."
                    )
            source = ColumnText.from_rows([row[:width] for row in rows])
            origin = f"{grid.name}:{numbers[0]}"
            sentence = Sentence(source.text, list(source.words), source.features, origin, model.config.normalize_text)
            yield Rows(model.prepared(sentence), rows)
