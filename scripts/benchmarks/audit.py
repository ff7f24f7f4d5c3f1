"""How many of the first suspects of `hf-ner audit` are mistakes that were put there, beside cleanlab.

Each draw takes whole documents of a corpus, spoils some labels at random, and trains across folds with the audit's
defaults. cleanlab gets the same models' probabilities. What the models gave is kept in `--work`, so a second run only
ranks. Needs cleanlab.
"""

import argparse
import pickle
import random
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import MINILM, corpus, print_table, tokens_and_tags
from scipy.optimize import minimize

from hf_ner.auditing.findings import Finding, examine
from hf_ner.auditing.folds import deal, learner, outside
from hf_ner.auditing.judges import Judge, NeuralJudge
from hf_ner.auditing.ranking import FITTED_SHARE, WEIGHTS, Evidence, Suspect, rank
from hf_ner.data.example import Entity, Example, in_order
from hf_ner.data.reading import read_examples
from hf_ner.data.relabelling import types_in
from hf_ner.modeling.head_crf import tag_names
from hf_ner.modeling.lattice import Lattice
from hf_ner.modeling.spans import Document
from hf_ner.modeling.text import overlapping

KINDS = ("wrong_type", "wrong_boundary", "missed", "spurious")

# The number of a text, and a range of its characters.
Place = tuple[int, int, int]


class Draw(NamedTuple):
    """`size` sentences, after `skip` of the shuffled corpus. Each of `kinds` befalls `share` of the labels."""

    folder: str
    file: str
    skip: int
    size: int
    kinds: Sequence[str]
    share: float
    settings: Mapping[str, str] = {"encoder": MINILM}


DRAWS = {
    "tuning": Draw("conll2003", "eng.train.gz", 0, 2500, KINDS, FITTED_SHARE),
    "types": Draw("conll2003", "eng.train.gz", 11_000, 3000, KINDS[:1], 0.05),
    "mixed": Draw("conll2003", "eng.train.gz", 7000, 3000, KINDS, 0.03),
    "chinese": Draw("resume", "train.char.bmes.gz", 0, 1000, KINDS, 0.03, {"model": "template-crf"}),
}


class Mistake(NamedTuple):
    kind: str
    true: Entity | None
    given: Entity | None


def sample(draw: Draw) -> list[Example]:
    numbered = enumerate(read_examples(corpus(draw.folder, draw.file)))
    documents = [[each for _, each in run] for _, run in groupby(numbered, lambda pair: pair[1].document_id or pair[0])]
    random.Random(0).shuffle(documents)
    return [example for document in documents for example in document][draw.skip : draw.skip + draw.size]


def spoil(examples: Sequence[Example], draw: Draw) -> tuple[list[Example], list[list[Mistake]]]:
    generator, spoiled, mistakes = random.Random(draw.skip), [], []
    types = sorted(types_in(examples))
    for example in examples:
        entities, own = set(example.entities), []
        for entity in example.entities:
            if generator.random() >= draw.share * len(draw.kinds):
                continue
            kind = generator.choice(draw.kinds)
            true = None if kind == "spurious" else entity
            others = entities - {true}
            free = [
                wrong
                for wrong in wrong_labels(kind, entity, example, types)
                if not (wrong and any(wrong.start < other.end and other.start < wrong.end for other in others))
            ]
            if free:
                own.append(Mistake(kind, true, generator.choice(free)))
                entities = others | {own[-1].given} - {None}
        spoiled.append(replace(example, entities=tuple(in_order(entities))))
        mistakes.append(own)
    return spoiled, mistakes


def wrong_labels(kind: str, entity: Entity, example: Example, types: Sequence[str]) -> list[Entity | None]:
    """Another type; an edge moved by a word; nothing; or the type on some other word of the sentence."""
    words = example.words
    if kind == "wrong_type":
        return [replace(entity, label=label) for label in types if label != entity.label]
    if kind == "wrong_boundary":
        first, stop = overlapping(words, entity.start, entity.end)
        moved = (first - 1, stop), (first + 1, stop), (first, stop - 1), (first, stop + 1)
        return [Entity(words[a][0], words[b - 1][1], entity.label) for a, b in moved if 0 <= a < b <= len(words)]
    if kind == "missed":
        return [None]
    return [Entity(start, end, entity.label) for start, end in words if example.text[start:end].isalpha()]


def tag_probabilities(judge: Judge, examples: Sequence[Example], tags: Sequence[str]) -> list[np.ndarray]:
    """For each example, the CRF's marginals (words, tags) on the file's own words."""
    documents = [Document(example.text, example.words) for example in examples]
    if isinstance(judge, NeuralJudge):
        encoder, (decoder, _) = judge.tagger.text_encoder, judge.tagger.decoding()
        words = [encoder.split(document) for document in documents]
        windows = [each for text in zip(documents, words, strict=True) for each in encoder.cut(encoder.encode(*text))]
        emissions, lattice, names = judge.tagger.features(windows, None).numpy(), decoder.lattice, decoder.tag_names
    else:
        sentences = list(map(judge.model.split, documents))
        words, (emissions, _, *chain) = [sentence.words for sentence in sentences], judge.model.scores(sentences)
        lattice, names = Lattice(*chain, judge.model.config.tag_set.table), judge.model.config.tags
    lengths = np.array(list(map(len, words)))
    in_bio = np.eye(len(tags))[[tags.index(name[0].replace("S", "B").replace("E", "I") + name[1:]) for name in names]]
    beliefs = np.split(lattice.search(emissions, lengths).beliefs @ in_bio, lengths.cumsum()[:-1])
    texts = zip(examples, words, beliefs, strict=True)
    return [rows[[overlapping(own, *word)[0] for word in example.words]] for example, own, rows in texts]


def across_folds(examples: Sequence[Example], draw: Draw) -> tuple[list[Finding], dict[int, np.ndarray], float]:
    """The findings, each example's tag probabilities, and the CPU seconds that the audit's own part took."""
    findings, probabilities, seconds = [], {}, 0.0
    with tempfile.TemporaryDirectory() as folder:
        learn = learner(dict(draw.settings), examples, Path(folder))
        for fold in deal(examples, 3, seed=42):
            start, own = time.process_time(), {number: examples[number] for number in fold}
            judge = learn(outside(examples, fold))
            findings += examine(judge, own)
            seconds += time.process_time() - start
            probabilities |= zip(fold, tag_probabilities(judge, list(own.values()), tags_of(examples)), strict=True)
    return findings, probabilities, seconds


def tags_of(examples: Sequence[Example]) -> list[str]:
    return tag_names(sorted(types_in(examples)), "BIO")


def cleanlab_lists(examples: Sequence[Example], probabilities: Mapping[int, np.ndarray]) -> Iterator[list[Place]]:
    """Its words by each of its scores, with and without its filter, on tags and with B and I merged."""
    from cleanlab.token_classification.filter import find_label_issues
    from cleanlab.token_classification.rank import get_label_quality_scores, issues_from_scores

    tags = tags_of(examples)
    given = [np.array(list(map(tags.index, tokens_and_tags(example)[1]))) for example in examples]
    for classes in (np.arange(len(tags)), (np.arange(len(tags)) + 1) // 2):
        labels = [classes[row].tolist() for row in given]
        merged = [probabilities[number] @ np.eye(classes[-1] + 1)[classes] for number in range(len(examples))]
        for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy"):
            of_texts, of_words = get_label_quality_scores(labels, merged, token_score_method=method)
            ranked = issues_from_scores(of_texts, token_scores=of_words, threshold=0.7)
            filtered = find_label_issues(labels, merged, return_indices_ranked_by=method, n_jobs=1)
            for words in (ranked, filtered):
                yield [(number, *examples[number].words[word]) for number, word in words]


def places_of(suspects: Iterable[Suspect | Finding]) -> list[Place]:
    return [(number, min(each.entities).start, max(e.end for e in each.entities)) for number, each, _ in suspects]


def touched(place: Place, mistakes: Sequence[Sequence[Mistake]]) -> list[tuple[int, Mistake]]:
    number, start, end = place
    return [
        (number, mistake)
        for mistake in mistakes[number]
        if any(entity and entity.start < end and start < entity.end for entity in mistake[1:])
    ]


def measure(places: Iterable[Place], mistakes: Sequence[Sequence[Mistake]]) -> list[float]:
    """The real ones among the first 100, average precision, and each kind's share found in as many places as mistakes.

    A place that touches an earlier one, or an earlier mistake, is free: cleanlab lists each word of an entity.
    """
    seen, listed, hits = set(), defaultdict(list), []
    for number, start, end in places:
        own = touched((number, start, end), mistakes)
        if new := [each for each in own if each not in seen]:
            seen.add(new[0])
            hits.append(new[0][1].kind)
        elif not own and not any(left <= end + 1 and start <= right + 1 for left, right in listed[number]):
            hits.append("")
        listed[number].append((start, end))
    totals, is_real = Counter(mistake.kind for own in mistakes for mistake in own), np.array(hits) != ""
    precisions = is_real.cumsum() / np.arange(1, len(hits) + 1)
    shares = [100 * hits[: totals.total()].count(kind) / totals[kind] if totals[kind] else np.nan for kind in KINDS]
    return [is_real[:100].sum(), 100 * precisions[is_real].sum() / totals.total(), *shares]


def fit(findings: Sequence[Finding], examples: Sequence[Example], mistakes: Sequence[Sequence[Mistake]]) -> None:
    evidence, disputed = Evidence(findings, examples), [finding for finding in findings if finding.log_odds > 0]
    terms = np.array([[evidence.terms(finding)[name] for name in WEIGHTS] for finding in disputed])
    signs = np.array([1 if touched(place, mistakes) else -1 for place in places_of(disputed)])
    weights = minimize(lambda weights: np.logaddexp(0, -signs * (terms @ weights)).sum(), np.zeros(len(WEIGHTS))).x
    print(dict(zip(WEIGHTS, weights.round(2).tolist(), strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("draws", nargs="+", choices=DRAWS)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--fit", action="store_true", help="also fit the ranking's weights; meant for `tuning`")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    for name in args.draws:
        examples, mistakes = spoil(sample(DRAWS[name]), DRAWS[name])
        if not (kept := args.work / f"{name}.pickle").exists():
            kept.write_bytes(pickle.dumps(across_folds(examples, DRAWS[name])))
        findings, probabilities, seconds = pickle.loads(kept.read_bytes())
        if args.fit:
            fit(findings, examples, mistakes)
        suspects, disputed = rank(findings, examples), [finding for finding in findings if finding.log_odds > 0]
        by_score = sorted(disputed, key=lambda each: -getattr(each.outcome.predicted, "score", 0))
        results = {
            "hf-ner audit": measure(places_of(suspects), mistakes),
            "by the odds alone": measure(places_of(sorted(disputed, key=lambda each: -each.log_odds)), mistakes),
            "by the prediction's score alone": measure(places_of(by_score), mistakes),
            "cleanlab": np.max([measure(each, mistakes) for each in cleanlab_lists(examples, probabilities)], axis=0),
        }
        truths = [{(mistake.given, mistake.true) for mistake in own} for own in mistakes]
        exact = sum((each.gold, each.predicted) in truths[number] for number, each, _ in suspects[:100])
        print(
            f"\n{name}: {sum(map(len, mistakes))} mistakes, {sum(len(each.entities) for each in examples)} labels, "
            f"{len(suspects)} suspects, {seconds:.0f} CPU seconds. {exact} of the first 100 suggestions are exact."
        )
        rows = (
            [ranking, *(f"{figure:.0f}".replace("nan", "") for figure in figures)]
            for ranking, figures in results.items()
        )
        print_table(["ranking", "real in the first 100", "average precision", *KINDS], rows)


if __name__ == "__main__":
    main()
