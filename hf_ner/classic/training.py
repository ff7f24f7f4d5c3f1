"""From labelled files and settings to a trained classic model in a folder."""

import json
import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from hf_ner.classic.casing import has_case, lowered
from hf_ner.classic.features import Extractor, Templates, parse_column_names
from hf_ner.classic.hmm import Hmm, Symbols
from hf_ner.classic.hmm_training import baum_welch, labelled_counts, smoothing_counts
from hf_ner.classic.linear import Memm, TemplateCrf, check_tag_count
from hf_ner.classic.linear_training import Objective, crf_loss, fit, memm_loss
from hf_ner.classic.model import ClassicConfig, ClassicModel
from hf_ner.classic.options import ClassicOptions, HmmOptions, TemplateOptions
from hf_ner.classic.sentences import DictionaryColumn, Sentence, rule_for_words, split_sentence
from hf_ner.classic.tags import PLAIN
from hf_ner.data.atomic import atomic_write
from hf_ner.data.cleaning import clean
from hf_ner.data.example import Entity, Example
from hf_ner.data.flattening import flattened, report_fragments, report_overlaps, without_fragments
from hf_ner.data.options import ReadOptions
from hf_ner.data.reading import as_gold, read_parts
from hf_ner.data.report import Report, UnlabelledError
from hf_ner.data.schemes import SCHEMES, WordSpan
from hf_ner.data.splits import Sources, listed, named_splits
from hf_ner.data.tagging import ColumnText, predictions
from hf_ner.data.texts import read_texts
from hf_ner.evaluation.scores import HISTORY_NAME, Figures, tally
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.nesting import depths
from hf_ner.modeling.spans import UNTYPED, Range, outer_first
from hf_ner.modeling.text import STANDS_ALONE, WORD_RULES, line_breaks, overlapping, split_words
from hf_ner.taggers.dictionary import read_dictionary

logger = logging.getLogger(__name__)

# Paths are not saved, and the number of threads changes nothing.
_NOT_RECORDED = ("template", "dictionary", "unlabelled", "threads")
_SAMPLE_SIZE = 2000
# Up to this share of entities may be at odds with the words by mistake.
_STRAY_SHARE = 0.02


class Trained(NamedTuple):
    model: ClassicModel
    scores: Mapping[str, Figures]  # by split


def train_classic(
    kind: str,
    folder: Path,
    *,
    train: Sources | None,
    validation: Sources | None,
    test: Sources | None,
    options: TemplateOptions | HmmOptions,
    reading: ReadOptions,
    name: str,
    **card: str | None,
) -> Trained:
    """What `hf_ner.train` runs for a `"template-crf"`, an `"memm"` or an `"hmm"`: it trains, saves and scores.

    `name` is for the card, as are `language`, `license` and `dataset_name` in `card`.
    """
    if isinstance(options, HmmOptions) and options.states:
        if train or not options.unlabelled:
            raise NerError("--states starts at random, so it needs --unlabelled and no --train.")
    elif not train:
        raise NerError("--train is required." + " To learn from raw text alone, give --states." * (kind == "hmm"))
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise NerError(f"--model {kind} trains in one process. Run `hf-ner train` without a launcher.")
    data, scheme = _read_splits(train, validation, test, reading)
    # Tags that do not mark every entity's start are harder to learn, and only a CRF++ user may count on them.
    if scheme in ("io", "iob1", "ioe2") and not getattr(options, "template", None):
        scheme = None
    model, losses = fit_classic(kind, data.get("train", []), options, scheme, reading)
    # Saved at once, so that a fault in the test data cannot cost the model.
    model.save_pretrained(folder)
    with atomic_write(folder / HISTORY_NAME) as history:
        json.dump([{"step": step, "loss": loss} for step, loss in enumerate(losses, 1)], history)
    ner = Recognizer(model)
    scores = {split: tally(predictions(ner, data[split])).scores() for split in data if split != "train"}
    contents = {split: _counts(examples) for split, examples in data.items()}
    model.card = model.render_card(name, contents=contents, scores=scores, **card)
    model.save_pretrained(folder)
    if model.required_column:
        logger.warning("The model reads columns that raw text lacks, so it tags only data that has them.")
    return Trained(model, scores)


def fit_classic(
    kind: str,
    examples: Sequence[Example],
    options: TemplateOptions | HmmOptions,
    scheme: str | None = None,
    reading: ReadOptions | None = None,
) -> tuple[ClassicModel, list[float]]:
    """The model, and its loss at each iteration. `scheme` is that of the examples' file, if it has tags."""
    scheme = options.tag_scheme or scheme
    if isinstance(options, TemplateOptions):
        model, losses = _fit_linear(kind, examples, options, scheme)
    else:
        # Where there is labelled data, the flags for reading describe that.
        model, losses = _fit_hmm(examples, options, scheme, ReadOptions() if examples or not reading else reading)
    settings = asdict(options) | {"tag_scheme": scheme} | model.config.training | {"iterations": len(losses)}
    model.config.training = {
        name: value for name, value in settings.items() if name not in _NOT_RECORDED and value is not None
    }
    return model, losses


def _fit_linear(
    kind: str, examples: Sequence[Example], options: TemplateOptions, scheme: str | None
) -> tuple[ClassicModel, list[float]]:
    templates = Templates.from_file(options.template) if options.template else None
    dictionary = DictionaryColumn.from_entries(read_dictionary(options.dictionary or []), options.normalize_text)
    config, sentences, tags = _tag_examples(examples, options, scheme, by_rows=templates is not None)
    config.column_names = parse_column_names(options.column_names)
    if not options.constrained and config.scheme != PLAIN:
        config.scheme = None
    if templates is None:
        templates = Templates.default(_reads_characters(sentences, config), bool(dictionary.types), options.jieba)
        if any(sentence.features for sentence in sentences):
            logger.info("The default template reads only the words. A --template can read the file's other columns.")
    extractor, size = Extractor(templates, config.column_names, dictionary), len(config.tags)
    extractor.check_sources(options.jieba)
    check_tag_count(templates, size)
    for sentence in sentences:
        extractor.check(sentence)

    texts = len(sentences)
    cased = [index for index, sentence in enumerate(sentences) if has_case(sentence.text)]
    if cased and (not options.template and 2 * len(cased) > texts if options.caseless is None else options.caseless):
        # A model that always has capitals to go by learns little else, so it also learns each text without them.
        sentences += [sentences[index]._replace(text=lowered(sentences[index].text), caseless=True) for index in cased]
        tags += [tags[index] for index in cased]
        config.training_data["caseless"] = True

    model_class, loss = (Memm, memm_loss) if kind == "memm" else (TemplateCrf, crf_loss)
    objective = Objective(loss, extractor, sentences, tags, size, options.freq, options.all_pairs)
    if not len(objective.counts):
        raise NerError(f"No feature occurs {options.freq} times. Lower --freq.")
    pairs = "every tag" if objective.all_pairs else "the tags that it occurs with; --all_pairs adds the others"
    figures = f"{texts:,} texts, {size} tags, {len(objective.counts):,} features"
    logger.info("%s (each string with %s).", figures, pairs)
    vector, losses = fit(objective, options)
    config.training = {"all_pairs": objective.all_pairs, "features": len(vector), "objective": round(losses[-1], 4)}
    return model_class(config, extractor, *objective.weights(vector)), losses


def _fit_hmm(
    examples: Sequence[Example], options: HmmOptions, scheme: str | None, reading: ReadOptions
) -> tuple[ClassicModel, list[float]]:
    """Counts in `examples`, then runs Baum-Welch on any unlabelled text. With no examples, it starts at random."""
    texts = [text for source in listed(options.unlabelled) for text in read_texts(source, reading, prefer=["train"])]

    def unlabelled(rule: str) -> list[list[str]]:
        documents = map(ColumnText.from_example, texts)
        return [split_sentence(document, rule, False, options.normalize_text).tokens() for document in documents]

    if examples:
        config, sentences, tags = _tag_examples(examples, options, scheme)
        sequences, raw = [sentence.tokens() for sentence in sentences], unlabelled(config.word_rule)
        # Words that only the raw text has stay in their classes, which know more about them than a flat start.
        symbols = Symbols.of(sequences)
        counts = labelled_counts(config, symbols, options.smoothing, sequences, tags)
        model = Hmm(config, symbols, counts.logarithms())
    else:
        raw = unlabelled(rule := options.word_rule or "words")
        model = Hmm.random(raw, options.states or 1, options.seed)
        model.config = replace(model.config, word_rule=rule, keeps_words=False, normalize_text=options.normalize_text)
        counts = smoothing_counts(model.config, model.symbols, options.smoothing)
    # The labelled counts stay in every estimate, or the states would drift away from what their tags mean.
    model, history = baum_welch(model, raw, options.maxiter, counts) if texts else (model, [])
    return model, [-value for value in history]


def _read_splits(
    train: Sources | None, validation: Sources | None, test: Sources | None, options: ReadOptions
) -> tuple[dict[str, list[Example]], str | None]:
    """The examples of each split, and the tag scheme of the training data if it has tags."""
    data, scheme = {}, None
    for name, parts in named_splits(None, train, validation, test, options).items():
        report, is_train = Report(), name == "train"
        try:
            # CRF++ learns the tag of a row that is white space, so such entities stay as the file has them.
            found = read_parts(parts, options if is_train else options.unmarked(), report, verbatim=is_train)
            examples = list(as_gold(found, report))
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


def _tag_examples(
    examples: Sequence[Example], options: ClassicOptions, scheme: str | None, by_rows: bool = False
) -> tuple[ClassicConfig, list[Sentence], list[list[int]]]:
    """A config that suits the examples, their sentences, and the index of each word's tag.

    With `by_rows`, the words that the file marks are tagged as they are, unless a rule is named.
    """
    if partial := next((example for example in examples if example.is_partial), None):
        raise NerError(
            f"{partial.origin or 'An example'} is only partly labelled, and this model would learn that every "
            "other word is outside an entity. Use --model crf or bilstm-crf, or label the data in full."
        )
    if discontinuous := sum(bool(entity.fragments) for example in examples for entity in example.entities):
        report_fragments(discontinuous)
        examples = list(map(without_fragments, examples))
    rule, keeps_words = (options.word_rule, False) if options.word_rule else _choose_words(examples, by_rows)
    scheme = scheme or "bioes"
    sentences, tags = [], []
    labels, across_lines, totals = Counter[str](), Counter[str](), Counter[str]()
    for example in examples:
        edges = [edge for entity in example.entities for edge in (entity.start, entity.end)]
        sentence = split_sentence(ColumnText.from_example(example), rule, keeps_words, options.normalize_text, edges)
        covered = ((*overlapping(sentence.words, e.start, e.end), e.label) for e in example.entities)
        spans = sorted((span for span in covered if span[0] < span[1]), key=outer_first)
        flat = flattened(spans, options.flatten)
        totals["blank"] += len(example.entities) - len(spans)
        totals["flattened"] += len(spans) - len(flat)
        totals["overlapping"] += sum(depth > 0 for depth in depths([span[:2] for span in flat]))
        totals["inside_given"] += _count_inside_words(example.entities, example.words) if example.words else 0
        totals["merged"] += scheme == "io" and sum(a[1:] == (b[0], b[2]) for a, b in pairwise(flat))
        labels.update(label for *_, label in flat)
        across_lines.update(e.label for e in example.entities if any(line_breaks(example.text, e.start, e.end)))
        sentences.append(sentence)
        tags.append(encode_tags(flat, len(sentence.words), scheme))
    _check_totals(totals, labels)
    names = sorted({tag for row in tags for tag in row})
    numbers = {name: number for number, name in enumerate(names)}
    observed = {
        "label_counts": dict(sorted(labels.items())),
        "words": sum(map(len, tags)),
        "cuts_given_words": totals["inside_given"] > _STRAY_SHARE * labels.total(),
        "multiline": sorted(label for label, count in across_lines.items() if count > _STRAY_SHARE * labels[label]),
    }
    config = ClassicConfig(names, scheme, rule, keeps_words, options.normalize_text, training_data=observed)
    return config, sentences, [[numbers[tag] for tag in row] for row in tags]


def _choose_words(examples: Sequence[Example], by_rows: bool) -> tuple[str, bool]:
    """The rule for raw text, and whether given words are kept."""
    sample = examples[:: -(-len(examples) // _SAMPLE_SIZE) or 1]
    if given := [example.text[start:end] for example in sample for start, end in example.words]:
        rule = rule_for_words([unicodedata.normalize("NFC", word) for word in given])
        if rule == "characters" or by_rows:
            # A stray row of two characters is still one row.
            single = rule == "characters" and all(b - a == 1 for example in examples for a, b in example.words)
            return rule, by_rows and not single
    entities = sum(len(example.entities) for example in sample)
    for rule in WORD_RULES:
        inside = sum(
            _count_inside_words(each.entities, split_words(each.text, rule, skip_invisible=True)) for each in sample
        )
        if inside <= _STRAY_SHARE * entities:
            break
    if inside and rule != "characters":
        logger.warning(
            "Some training entities start or end inside a word. They are trained on, but in new text only "
            "--word_rule characters could find such a boundary."
        )
    return rule, False


def _count_inside_words(entities: Sequence[Entity], words: Sequence[Range]) -> int:
    edges = {edge for word in words for edge in word} if entities else set()
    return sum(entity.start not in edges or entity.end not in edges for entity in entities)


def _check_totals(totals: Counter[str], labels: Counter[str]) -> None:
    report_overlaps(totals["overlapping"], totals["flattened"])
    if not labels:
        raise NerError("The training data has no entities, so there is nothing to learn.")
    if totals["merged"]:
        logger.warning("IO tags join %d training entities to their neighbours. Other schemes do not.", totals["merged"])
    if totals["blank"]:
        logger.warning("%d training entities cover no word, and are left out.", totals["blank"])


def encode_tags(spans: Sequence[WordSpan], length: int, scheme: str) -> list[str]:
    """The tags of `length` words, spelled as files spell them: `B` where there are no types."""
    if scheme == PLAIN:
        return [tag.removeprefix("I-") for tag in SCHEMES["io"].encode(spans, length)]
    return [tag[0] if tag[2:] == UNTYPED else tag for tag in SCHEMES[scheme].encode(spans, length)]


def _reads_characters(sentences: Sequence[Sentence], config: ClassicConfig) -> bool:
    """Whether most words are single characters, as in Chinese."""
    tokens = [token for sentence in sentences[:1000] for token in sentence.tokens()]
    alone = sum(bool(STANDS_ALONE.fullmatch(token)) for token in tokens)
    return config.word_rule == "characters" or (config.word_rule != "jieba" and 2 * alone > len(tokens))


def _counts(examples: Sequence[Example]) -> SimpleNamespace:
    labels = Counter(entity.label for example in examples for entity in example.entities)
    return SimpleNamespace(examples=len(examples), label_counts=labels)
