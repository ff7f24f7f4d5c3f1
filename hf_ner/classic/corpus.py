"""Labelled examples as sentences with a tag for each word."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from hf_ner.classic.configuration import ClassicConfig
from hf_ner.classic.options import ClassicOptions
from hf_ner.classic.sentences import Sentence, rule_for_words, split_sentence
from hf_ner.classic.tags import encode
from hf_ner.data.example import Entity, Example
from hf_ner.data.flattening import flattened, report_overlaps
from hf_ner.data.schemes import WordSpan
from hf_ner.data.tagging import ColumnText
from hf_ner.modeling.documents import overlapping
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import depths, outer_first
from hf_ner.modeling.words import WORD_RULES, split_words

logger = logging.getLogger(__name__)

_SAMPLE_SIZE = 2000
# Up to this share of entities may be at odds with the words by mistake.
_STRAY_SHARE = 0.02


@dataclass
class Corpus:
    config: ClassicConfig
    sentences: list[Sentence]
    tags: list[list[int]]

    @classmethod
    def of(cls, examples: Sequence[Example], options: ClassicOptions, by_rows: bool = False) -> Self:
        """With `by_rows`, the words that the file marks are tagged as they are, unless a rule is named."""
        if partial := next((example for example in examples if example.is_partial), None):
            raise NerError(
                f"{partial.origin or 'An example'} is only partly labelled, and this model would learn that every "
                "other word is outside an entity. Use --model crf or bilstm-crf, or label the data in full."
            )
        rule, keeps_words = (options.word_rule, False) if options.word_rule else _choose_words(examples, by_rows)
        scheme = options.tag_scheme or "bioes"
        sentences, tags, labels, totals = [], [], Counter[str](), Counter[str]()
        for example in examples:
            edges = [edge for entity in example.entities for edge in (entity.start, entity.end)]
            sentence = split_sentence(ColumnText.from_example(example), rule, keeps_words, edges)
            spans = _word_spans(example.entities, sentence)
            flat = flattened(spans, options.flatten)
            totals["blank"] += len(example.entities) - len(spans)
            totals["flattened"] += len(spans) - len(flat)
            totals["overlapping"] += sum(depth > 0 for depth in depths([span[:2] for span in flat]))
            totals["inside_given"] += _misfits(example.entities, example.words) if example.words else 0
            totals["merged"] += scheme == "io" and sum(a[1:] == (b[0], b[2]) for a, b in pairwise(flat))
            labels.update(label for *_, label in flat)
            sentences.append(sentence)
            tags.append(encode(flat, len(sentence.words), scheme))
        _report(totals, labels)
        names = sorted({tag for row in tags for tag in row})
        numbers = {name: number for number, name in enumerate(names)}
        observed = {
            "label_counts": dict(sorted(labels.items())),
            "words": sum(map(len, tags)),
            "cuts_given_words": totals["inside_given"] > _STRAY_SHARE * labels.total(),
        }
        config = ClassicConfig(names, scheme, rule, keeps_words, training_data=observed)
        return cls(config, sentences, [[numbers[tag] for tag in row] for row in tags])


def _choose_words(examples: Sequence[Example], by_rows: bool) -> tuple[str, bool]:
    """The rule for raw text, and whether given words are kept."""
    sample = examples[:: -(-len(examples) // _SAMPLE_SIZE) or 1]
    if given := [example.text[start:end] for example in sample for start, end in example.words]:
        rule = rule_for_words(given)
        if rule == "characters" or by_rows:
            # A stray row of two characters is still one row.
            single = rule == "characters" and all(b - a == 1 for example in examples for a, b in example.words)
            return rule, by_rows and not single
    entities = sum(len(example.entities) for example in sample)
    for rule in WORD_RULES:
        misfits = sum(_misfits(example.entities, split_words(example.text, rule)) for example in sample)
        if misfits <= _STRAY_SHARE * entities:
            break
    if misfits and rule != "characters":
        logger.warning(
            "Some training entities start or end inside a word. They are trained on, but in new text only "
            "--word_rule characters could find such a boundary."
        )
    return rule, False


def _misfits(entities: Sequence[Entity], words: Sequence[tuple[int, int]]) -> int:
    edges = {edge for word in words for edge in word} if entities else set()
    return sum(entity.start not in edges or entity.end not in edges for entity in entities)


def _word_spans(entities: Sequence[Entity], sentence: Sentence) -> list[WordSpan]:
    spans = ((*overlapping(sentence.words, entity.start, entity.end), entity.label) for entity in entities)
    return sorted((span for span in spans if span[0] < span[1]), key=outer_first)


def _report(totals: Counter[str], labels: Counter[str]) -> None:
    report_overlaps(totals["overlapping"], totals["flattened"])
    if not labels:
        raise NerError("The training data has no entities, so there is nothing to learn.")
    if totals["merged"]:
        logger.warning("IO tags join %d training entities to their neighbours. Other schemes do not.", totals["merged"])
    if totals["blank"]:
        logger.warning("%d training entities cover no word, and are left out.", totals["blank"])
