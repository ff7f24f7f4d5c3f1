"""Scoring a file of predictions against a file of gold labels, and the steps that scoring a model shares with it."""

import json
import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from wcwidth import wcswidth

from hf_ner.data.example import Entity, Example
from hf_ner.data.files import TextFile, data_suffix
from hf_ner.data.options import ReadOptions
from hf_ner.data.output import Output
from hf_ner.data.paths import user_path
from hf_ner.data.reading import as_gold, read_examples
from hf_ner.data.relabelling import Relabelling, types_in
from hf_ner.data.report import Report as ReadingReport
from hf_ner.data.splits import Source, Sources, listed
from hf_ner.data.yaml_files import read_hierarchy
from hf_ner.evaluation.report import Report, build_report
from hf_ner.evaluation.tables import printable
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.tree import parents_in

logger = logging.getLogger(__name__)

SCORED_SPLITS = ("test", "validation")
_CURE = "Both files must hold the same texts in the same order; only the spaces in a text may differ."
_SHOWN_AROUND = 30

Pair = tuple[Example, Sequence[Entity]]
Numbered = tuple[int, Example]


def score(
    gold: Source,
    predicted: Source,
    *,
    split: str | None = None,
    against: Sources = (),
    strict: bool = False,
    hierarchy: Sources = (),
    predicted_tag_column: str | int | None = None,
    train: Sources = (),
    precision: float | None = None,
    rename: Mapping[str, str] | None = None,
    drop: Iterable[str] = (),
    html: Source | None = None,
    overwrite: bool = False,
    **read_options: Any,
) -> Report:
    """Score the output of any tagger. To score a model, use `hf_ner.evaluate`.

    ```python
    hf_ner.score("test.conll", "found.jsonl", rename={"PERSON": "PER"}).to_dict()["f1"]
    # 0.9
    ```

    Args:
        gold: Labelled text: a file, a folder or a Hub dataset.
        predicted: The same texts with predicted labels, in any format. `-` is standard input.
        split: Of data that has several. The default is test, or else validation.
        against: One or more other files of predictions, each for a paired test and a list of what has changed.
        strict: An ill-formed run of predicted tags is no entity, instead of being repaired.
        hierarchy: One or more YAML trees of types, to score each level. They name the types as `rename` leaves them.
        predicted_tag_column: Where the predictions are, if not in `tag_column`.
        train: The training data, to score seen and unseen names and rare types apart.
        precision: Find the lowest score threshold that reaches this precision, such as 0.95.
        rename: The new name of each type that gets one, in all files.
        drop: The types to leave out, of all files.
        html: Where to write a page that shows each error in its text.
        overwrite: Replace a file at `html` that is not an earlier report.
        read_options: The fields of `ReadOptions`, such as `encoding` or `tag_column`.
    """
    options, relabelling = ReadOptions(**read_options), Relabelling(rename, drop)
    check_precision(precision)
    page = page_output(html, [gold, predicted, *listed(against), *listed(hierarchy), *listed(train)], overwrite)
    parents = _read_hierarchies(listed(hierarchy))
    examples = gold_examples(gold, options, split)

    def lined_up(source: Source) -> list[Pair]:
        # The options describe the gold file. They would misread what `predict` wrote, which needs none.
        own = ReadOptions() if _is_from_predict(source) else options.unmarked()
        own = replace(own, strict=strict, tag_column=predicted_tag_column or own.tag_column)
        found = read_examples(source, own, prefer=[split] if split else SCORED_SPLITS)
        return line_up(examples, found, str(gold), str(source))

    systems = [lined_up(source) for source in (predicted, *listed(against))]
    relabelling.check(types_in(examples) | {e.label for pairs in systems for _, found in pairs for e in found})
    first, *others = (relabelled(pairs, relabelling) for pairs in systems)
    report = build_report(first, parents=parents, train=training_examples(train, options, relabelling))
    for source, pairs in zip(listed(against), others, strict=True):
        report = report.compared_with(build_report(pairs), str(source))
    _warn_if_types_differ(report)
    if precision is not None:
        report = report.at_precision(precision)
    write_page(report, page, title=f"{Path(predicted).name} against {Path(gold).name}")
    return report


def relabelled(pairs: Sequence[Pair], relabelling: Relabelling) -> Sequence[Pair]:
    if not relabelling:
        return pairs
    examples = [example for example, _ in pairs]
    changed = relabelling.examples(examples, types_in(examples))
    return [(example, relabelling.entities(found)) for example, (_, found) in zip(changed, pairs, strict=True)]


def gold_examples(data: Sources, options: ReadOptions, split: str | None) -> list[Example]:
    report = ReadingReport()
    return list(as_gold(read_examples(data, options, split, prefer=SCORED_SPLITS, report=report), report))


def training_examples(train: Sources, options: ReadOptions, relabelling: Relabelling) -> list[Example] | None:
    if not listed(train):
        return None
    return list(relabelling.examples(read_examples(train, options.unmarked(), prefer=["train"]), types=()))


def check_precision(precision: float | None) -> None:
    if precision is not None and not 0 < precision <= 1:
        raise NerError(f"--precision {precision:g} is not a share above 0 and up to 1, such as 0.95.")


def page_output(path: Source | None, inputs: Iterable[Source | None], overwrite: bool) -> Output | None:
    """Where the page goes, checked before the work starts."""
    if path is None:
        return None
    output = Output(path, "evaluate", inputs, overwrite)
    if output.path and data_suffix(output.path) not in (".html", ".htm", ""):
        raise NerError(f"{path} is not a name for a page. End it in .html.")
    return output


def write_page(report: Report, page: Output | None, **sections: Any) -> None:
    """`sections` are the keywords of `render_html`."""
    if page:
        from hf_ner.evaluation.html import render_html  # Jinja would slow every start.

        with page.text() as file:
            file.write(render_html(report, **sections))
        logger.info("Wrote %s", page.path)


def line_up(
    gold: Iterable[Example], predicted: Iterable[Example], gold_name: str = "gold", predicted_name: str = "predicted"
) -> list[Pair]:
    """Each gold example with the predictions for it, their offsets moved onto the gold text.

    Spacing is ignored, so tokenised text lines up with raw text, and so are blank texts. Texts are paired by id where
    both sides have the same ids, and otherwise by position.
    """
    wanted, found = _numbered(gold), _numbered(predicted)
    found = _in_order_of_ids(wanted, found)
    names = gold_name, predicted_name
    pairs: list[Pair] = []
    for ours, theirs in zip(wanted, found, strict=False):
        example, prediction = ours[1], theirs[1]
        if example.text == prediction.text:
            pairs.append((example, prediction.entities))
        elif _unspaced(example.text) == _unspaced(prediction.text):
            pairs.append((example, _moved(prediction, example.text)))
        else:
            raise NerError(_difference(ours, theirs, names))
    for name, numbered in zip(names, (wanted, found), strict=True):
        if len(numbered) > len(pairs):
            number, example = numbered[len(pairs)]
            raise NerError(
                f"{gold_name} has {len(wanted):,} texts and {predicted_name} has {len(found):,}. The first without "
                f"a partner is\n  {_place(name, number, example)} {_excerpt(example.text, 0)[0]}\n{_CURE}"
            )
    return pairs


def _numbered(examples: Iterable[Example]) -> list[Numbered]:
    return [(number, example) for number, example in enumerate(examples, 1) if example.text.strip()]


def _in_order_of_ids(wanted: list[Numbered], found: list[Numbered]) -> list[Numbered]:
    by_id = {example.id: (number, example) for number, example in found}
    ids = [example.id for _, example in wanted]
    are_the_same = None not in by_id and len(ids) == len(by_id) == len(found) and by_id.keys() == set(ids)
    return [by_id[id_] for id_ in ids] if are_the_same else found


def _unspaced(text: str) -> str:
    return "".join(text.split())


def _non_space_offsets(text: str) -> list[int]:
    return [offset for offset, character in enumerate(text) if not character.isspace()]


def _moved(prediction: Example, text: str) -> tuple[Entity, ...]:
    source, target = _non_space_offsets(prediction.text), _non_space_offsets(text)

    def move(start: int, end: int) -> tuple[int, int]:
        first, stop = bisect_left(source, start), bisect_left(source, end)
        end = target[stop - 1] + 1 if stop else 0
        return target[first] if first < stop else end, end

    return tuple(entity.over([move(*part) for part in entity.parts]) for entity in prediction.entities)


def _difference(ours: Numbered, theirs: Numbered, names: tuple[str, str]) -> str:
    left, right = _unspaced(ours[1].text), _unspaced(theirs[1].text)
    shorter = min(len(left), len(right))
    shared = next((index for index in range(shorter) if left[index] != right[index]), shorter)
    lines = [f"{names[0]} and {names[1]} do not line up. The first difference is"]
    for name, (number, example) in zip(names, (ours, theirs), strict=True):
        excerpt, column = _excerpt(example.text, [*_non_space_offsets(example.text), len(example.text)][shared])
        lines += [f"  {_place(name, number, example)}", f"    {excerpt}", f"    {' ' * column}^"]
    if shared == shorter:
        lines.append("One text ends where the other goes on, so the files may break sentences in different places.")
    return "\n".join([*lines, _CURE])


def _place(name: str, number: int, example: Example) -> str:
    return printable(f"{example.origin or name}, text {number:,}:")


def _excerpt(text: str, offset: int) -> tuple[str, int]:
    """A line's worth of `text`, and the column at which `offset` is in it."""
    start, end = max(0, offset - _SHOWN_AROUND), offset + _SHOWN_AROUND
    before = "..." * (start > 0) + printable(text[start:offset])
    return before + printable(text[offset:end]) + "..." * (end < len(text)), wcswidth(before)


def _read_hierarchies(paths: Sequence[Source]) -> dict[str, str]:
    """`parents_in` checks that the files together still form a tree."""
    children = defaultdict(list)
    for path in paths:
        for child, parent in read_hierarchy(path).items():
            children[parent].append(child)
    return {child: parent for child, parent in parents_in(children).items() if parent}


def _is_from_predict(source: Source) -> bool:
    """Whether `source` is standard input, or starts with a record as `predict` writes them."""
    if not (path := user_path(source)).is_file():
        return str(source) == "-"
    with TextFile(path).open_bytes() as file:
        line = file.readline()
        line = file.readline().rstrip(b",\n") if line == b"[\n" else line
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(record, dict) and record.keys() >= {"text", "entities"}


def _warn_if_types_differ(report: Report) -> None:
    """`PER` against `PERSON` scores zero, and looks like a bad model."""
    gold, predicted = report.tally.gold.keys(), report.tally.predicted.keys()
    if predicted - gold and gold - predicted:
        logger.warning(
            "Only the predictions have the types %s, and only the gold data has %s. "
            "If they are spelled differently, pass --rename OLD=NEW.",
            sorted(predicted - gold)[:5],
            sorted(gold - predicted)[:5],
        )
