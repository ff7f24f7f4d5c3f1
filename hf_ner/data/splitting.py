"""Dividing labelled text into train, validation and test, with nothing in common between them."""

import logging
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from hashlib import blake2b
from typing import Any

from hf_ner.modeling.errors import NerError

from .example import Example
from .options import ReadOptions
from .output import Output
from .paths import output_path
from .reading import Rereadable
from .splits import Source, Sources, listed
from .writing import write_jsonl

logger = logging.getLogger(__name__)

_PLACE_IN_FILE = re.compile(r":\d+|, \w+ \d+")


def split(
    data: Sources,
    output: Source,
    *,
    by: str | None = None,
    validation_share: float = 0.1,
    test_share: float = 0.1,
    seed: int = 42,
    split: str | None = None,
    overwrite: bool = False,
    **read_options: Any,
) -> dict[str, int]:
    """Write `train.jsonl`, `validation.jsonl` and `test.jsonl`, for data that came as one file.

    The sentences of a document stay together, and so do copies of a text: either would flatter the scores.

    ```python
    hf_ner.split("notes.jsonl", "data", by="patient")
    # {'train': 800, 'validation': 100, 'test': 100}
    ```

    Args:
        data: A file, a folder, a Hub dataset, or `-` for standard input. Several are read as one.
        output: The folder for the three files.
        by: A field, such as `patient` or `author`, or `file`. Records with the same value stay together too.
        validation_share: The share of the examples to validate on. At 0 there is no such file.
        test_share: Likewise, to test on.
        seed: Decides what goes where.
        split: Which split of `data` to divide, if it has several.
        overwrite: Replace files that are not unedited outputs of `split`.
        read_options: The fields of `ReadOptions`, such as `encoding` or `tag_column`.

    Returns:
        The number of examples in each split.
    """
    if not (validation_share >= 0 and test_share >= 0 and 0 < validation_share + test_share < 1):
        raise NerError("--validation_share and --test_share must be at least 0, with a sum above 0 and below 1.")
    shares = {"train": 1 - validation_share - test_share, "validation": validation_share, "test": test_share}
    paths = {name: output_path(output) / f"{name}.jsonl" for name in shares}
    outputs = {name: Output(path, "split", listed(data), overwrite) for name, path in paths.items()}
    options = ReadOptions(**read_options)
    for each in outputs.values():
        options = each.reading(options)
    examples = Rereadable(data, options, split)
    groups = _groups(examples, by)
    places = _assign(Counter(groups), shares, seed)
    with ExitStack() as stack:
        files = {name: stack.enter_context(outputs[name].text()) for name in shares if shares[name]}
        for example, group in zip(examples, groups, strict=True):
            write_jsonl([example], files[places[group]])
    for name in shares.keys() - files.keys():
        paths[name].unlink(missing_ok=True)  # What an earlier run put there is now in another split.
    sizes = Counter(places[group] for group in groups)
    for name in ("validation", "test"):
        if 2 * abs(sizes[name] - (wanted := shares[name] * len(groups))) > max(wanted, 2):
            logger.warning("%s has %d examples for the %d asked, as groups are kept whole.", name, sizes[name], wanted)
    return {name: sizes[name] for name in files}


def text_key(text: str) -> bytes:
    """The same for two copies of a text, whatever their spacing, letter case and Unicode form."""
    plain = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    return blake2b(plain.encode(errors="replace"), digest_size=12).digest()


def _groups(examples: Iterable[Example], by: str | None) -> list[int]:
    """For each example, the number of the first one that it is linked to, directly or through others."""
    parents: list[int] = []
    first_with: dict[Hashable, int] = {}

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    without, names = 0, dict[str, None]()
    for number, example in enumerate(examples):
        parents.append(number)
        fields = {"id": example.id, "document_id": example.document_id} | example.fields
        fields.setdefault("file", _PLACE_IN_FILE.split(example.origin)[0])
        names |= dict.fromkeys(name for name, value in fields.items() if value is not None)
        values = list(_values(fields.get(by))) if by else []
        without += not values
        keys: list[Hashable] = [("field", value) for value in values]
        keys += [("document", example.document_id)] * (example.document_id not in (None, ""))
        keys += [text_key(example.text)] * bool(example.text.strip())
        for key in keys:
            first, second = sorted((root(first_with.setdefault(key, number)), root(number)))
            parents[second] = first
    if by and without == len(parents):
        raise NerError(f"No record has a value for --by {by}. Their fields: {', '.join(list(names)[:20]) or 'none'}.")
    if by and without:
        logger.warning("%d records have no %s, and are grouped only by their document and text.", without, by)
    return [root(number) for number in range(len(parents))]


def _values(field: object) -> Iterator[str]:
    """A list, such as of authors, links its record to each of them. 7 and "7" are one value."""
    texts = (str(value).strip() for value in (field if isinstance(field, list) else [field]) if value is not None)
    return filter(None, texts)


def _assign(sizes: Mapping[int, int], shares: Mapping[str, float], seed: int) -> dict[int, str]:
    """Each held-out split takes, in a random order, the groups that bring it closer to its share."""
    wanted = {name: shares[name] * sum(sizes.values()) for name in ("test", "validation") if shares[name]}
    if len(sizes) <= len(wanted):
        raise NerError(
            f"The examples form only {len(sizes)} groups that share no document, text or --by value, and "
            f"{len(wanted) + 1} splits need one each. Give more data, or a finer --by."
        )
    free = list(sizes)
    random.Random(seed).shuffle(free)
    places = dict.fromkeys(free, "train")
    for turn, (name, size) in enumerate(wanted.items()):
        spare, taken = len(free) - (len(wanted) - turn), list[int]()
        for group in free:
            if sizes[group] < 2 * size and len(taken) < spare:
                taken.append(group)
                size -= sizes[group]
        places |= dict.fromkeys(taken or [min(free, key=sizes.__getitem__)], name)
        free = [group for group in free if places[group] == "train"]
    return places
