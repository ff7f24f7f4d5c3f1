"""From examples and settings to a trained classic model."""

import json
import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from hf_ner.classic.card import write_card
from hf_ner.classic.corpus import Corpus
from hf_ner.classic.default_templates import default_templates
from hf_ner.classic.dictionary import Dictionary
from hf_ner.classic.features import Extractor
from hf_ner.classic.hmm import Hmm, Symbols
from hf_ner.classic.hmm_training import add_labelled_counts, baum_welch, smoothing_counts
from hf_ner.classic.linear import LinearModel, Memm, TemplateCrf, check_tag_count
from hf_ner.classic.model import ClassicModel
from hf_ner.classic.objective import Objective
from hf_ner.classic.optimizer import fit
from hf_ner.classic.options import OPTIONS, ClassicOptions, HmmOptions, TemplateOptions, parse_column_names
from hf_ner.classic.pipeline import ClassicPipeline
from hf_ner.classic.sentences import split_sentence
from hf_ner.classic.tags import PLAIN
from hf_ner.classic.templates import Templates
from hf_ner.data.atomic import atomic_write
from hf_ner.data.cleaning import clean
from hf_ner.data.example import Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.reading import read_parts
from hf_ner.data.report import Report, UnlabelledError
from hf_ner.data.splits import Sources, named_splits
from hf_ner.data.tagging import ColumnText, predictions
from hf_ner.data.texts import read_texts
from hf_ner.evaluation.scores import Tally
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.words import STANDS_ALONE
from hf_ner.taggers.dictionary import read_dictionary

logger = logging.getLogger(__name__)

# Paths are not saved, and the number of threads changes nothing.
_NOT_RECORDED = ("template", "dictionary", "unlabelled", "threads")


class Trained(NamedTuple):
    model: ClassicModel
    # What was minimised, at each iteration.
    losses: list[float]
    # By split.
    scores: Mapping[str, Mapping[str, Any]] = {}


def train_classic(
    kind: str,
    output_dir: str | os.PathLike[str],
    *,
    train: Sources | None = None,
    validation: Sources | None = None,
    test: Sources | None = None,
    options: TemplateOptions | HmmOptions | None = None,
    reading: ReadOptions | None = None,
    name: str | None = None,
    language: str | None = None,
    license: str | None = None,
    dataset_name: str | None = None,
) -> Trained:
    """Trains a `"template-crf"`, an `"memm"` or an `"hmm"` on files, saves it with its card, and scores it."""
    options, reading, folder = options or OPTIONS[kind](), reading or ReadOptions(), Path(output_dir)
    if isinstance(options, HmmOptions) and options.states:
        if train or not options.unlabelled:
            raise NerError("--states starts at random, so it needs --unlabelled and no --train.")
    elif train is None:
        raise NerError("--train is required." + " To learn from raw text alone, give --states." * (kind == "hmm"))
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise NerError(f"--model {kind} trains in one process. Run `hf-ner train` without a launcher.")
    data, scheme = _read_splits(train, validation, test, reading)
    # Tags that do not mark every entity's start are harder to learn, and only a CRF++ user may count on them.
    if scheme not in ("io", "iob1", "ioe2") or getattr(options, "template", None):
        options = replace(options)
        options.tag_scheme = options.tag_scheme or scheme
    examples = data.get("train", [])
    if isinstance(options, TemplateOptions):
        names = read_dictionary(options.dictionary or [])
        model, losses, _ = train_linear(Memm if kind == "memm" else TemplateCrf, examples, options, names)
    else:
        # Where there is labelled data, the flags for reading describe that.
        raw_reading = ReadOptions() if examples else reading
        raw = list(read_texts(options.unlabelled, raw_reading, prefer=["train"])) if options.unlabelled else []
        model, losses, _ = train_hmm(examples, options, raw)
    # Saved at once, so that a fault in the test data cannot cost the model.
    model.save_pretrained(folder)
    with atomic_write(folder / "training_history.json") as history:
        json.dump([{"step": step, "loss": loss} for step, loss in enumerate(losses, 1)], history)
    scores = {split: _score(model, data[split]) for split in data if split != "train"}
    contents = {split: _counts(data[split]) for split in data}
    described = {"language": language, "license": license, "dataset_name": dataset_name}
    model.card = write_card(model, name or folder.absolute().name, contents, scores, **described)
    model.save_pretrained(folder)
    if model.unbuildable_columns():
        logger.warning("The model reads columns that raw text lacks, so it tags only data that has them.")
    return Trained(model, losses, scores)


def _read_splits(
    train: Sources | None, validation: Sources | None, test: Sources | None, options: ReadOptions
) -> tuple[dict[str, list[Example]], str | None]:
    """The examples of each split, and the tag scheme of the training data if it has tags."""
    data, scheme = {}, None
    for name, parts in named_splits(None, train, validation, test, options).items():
        report, is_train = Report(), name == "train"
        try:
            # CRF++ learns the tag of a row that is white space, so such entities stay as the file has them.
            examples = list(read_parts(parts, options if is_train else options.unmarked(), report, verbatim=is_train))
        except UnlabelledError as error:
            if name != "test" or test is not None:
                raise
            logger.warning("The test split has no labels, and is left out. %s", error)
            continue
        if is_train:
            scheme = report.scheme
            examples = examples if scheme else list(clean(examples, report))
        data[name] = examples
        report.warn()
    return data, scheme


def _score(model: ClassicModel, examples: Sequence[Example]) -> dict[str, Any]:
    tally = Tally()
    for example, found in predictions(ClassicPipeline(model), examples):
        tally.add(example.entities, example.judged(found))
    return tally.scores()


def _counts(examples: Sequence[Example]) -> SimpleNamespace:
    labels = Counter(entity.label for example in examples for entity in example.entities)
    return SimpleNamespace(examples=len(examples), label_counts=labels)


def train_linear(
    model_class: type[LinearModel],
    examples: Sequence[Example],
    options: TemplateOptions,
    names: Iterable[tuple[str, str]] = (),
) -> Trained:
    """A template CRF or an MEMM. `names` are the dictionary's names with their types."""
    templates = Templates.from_file(options.template) if options.template else None
    column_names, dictionary = parse_column_names(options.column_names), Dictionary.from_entries(names)
    corpus = Corpus.of(examples, options, by_rows=templates is not None)
    config = replace(corpus.config, column_names=column_names)
    if not options.constrained and config.scheme != PLAIN:
        config.scheme = None
    extractor = Extractor(templates or _default_templates(corpus, dictionary, options), column_names, dictionary)
    check_columns(extractor, options.jieba)
    check_tag_count(extractor.templates, len(config.tags))
    for sentence in corpus.sentences:
        extractor.check(sentence)

    size = len(config.tags)
    objective = Objective(
        model_class.loss, extractor, corpus.sentences, corpus.tags, size, options.freq, options.all_pairs
    )
    if not len(objective.counts):
        raise NerError(f"No feature occurs {options.freq} times. Lower --freq.")
    pairs = "every tag" if objective.all_pairs else "the tags that it occurs with; --all_pairs adds the others"
    figures = f"{len(corpus.sentences):,} texts, {size} tags, {len(objective.counts):,} features"
    logger.info("%s (each string with %s).", figures, pairs)
    vector, losses = fit(objective, options)
    config.training = _recorded(options) | {
        "all_pairs": objective.all_pairs,
        "features": len(vector),
        "iterations": len(losses),
        "objective": round(losses[-1], 4),
    }
    return Trained(model_class(config, extractor, *objective.weights(vector)), losses)


def train_hmm(examples: Sequence[Example], options: HmmOptions, unlabelled: Sequence[Example] = ()) -> Trained:
    """Counts in `examples`, then runs Baum-Welch on `unlabelled`. With no examples, it starts at random."""
    corpus = Corpus.of(examples, options) if examples else None
    rule = corpus.config.word_rule if corpus else options.word_rule or "words"
    raw = [split_sentence(ColumnText.from_example(example), rule, False).tokens() for example in unlabelled]
    if corpus is None:
        model = Hmm.random(raw, options.states or 1, options.seed)
        model.config = replace(model.config, word_rule=rule, keeps_words=False)
        counts = smoothing_counts(model.config, model.symbols, options.smoothing)
    else:
        sequences = [sentence.tokens() for sentence in corpus.sentences]
        # Words that only the raw text has stay in their classes, which know more about them than a flat start.
        symbols = Symbols.of(sequences)
        counts = smoothing_counts(corpus.config, symbols, options.smoothing)
        add_labelled_counts(counts, symbols, sequences, corpus.tags)
        model = Hmm(corpus.config, symbols, counts.logarithms())
    # The labelled counts stay in every estimate, or the states would drift away from what their tags mean.
    model, history = baum_welch(model, raw, options.maxiter, counts) if unlabelled else (model, [])
    model.config.training = _recorded(options) | {"iterations": len(history)}
    return Trained(model, [-value for value in history])


def check_columns(extractor: Extractor, jieba: bool = False) -> None:
    """Stops where a column has no source, or a source has no template that reads it."""
    read = extractor.templates.columns()
    for number, name in enumerate(extractor.column_names, 1):
        if number in read:
            read[name] = read[number]
    if "dictionary" in read and not extractor.dictionary.types:
        raise NerError(f"{read['dictionary'].where}: this template reads a dictionary. Give one with --dictionary.")
    if extractor.dictionary.types and "dictionary" not in read:
        raise NerError("No template reads the dictionary. Add a line such as U90:%x[0,dictionary].")
    if jieba and not any(str(column).startswith("jieba") for column in read):
        raise NerError("--jieba only extends the default template. In your own, add a line like U91:%x[0,jieba_pos].")


def _default_templates(corpus: Corpus, dictionary: Dictionary, options: TemplateOptions) -> Templates:
    if any(sentence.features for sentence in corpus.sentences):
        logger.info("The default template reads only the words. A --template can read the file's other columns.")
    tokens = [token for sentence in corpus.sentences[:1000] for token in sentence.tokens()]
    alone = sum(bool(STANDS_ALONE.fullmatch(token)) for token in tokens)
    by_character = corpus.config.word_rule != "jieba" and (
        corpus.config.word_rule == "characters" or 2 * alone > len(tokens)
    )
    return default_templates(by_character, bool(dictionary.types), options.jieba)


def _recorded(options: ClassicOptions) -> dict[str, Any]:
    return {name: value for name, value in asdict(options).items() if name not in _NOT_RECORDED and value is not None}
