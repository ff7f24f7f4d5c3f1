"""From what the user named to the parts that make up each split."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from hf_ner.modeling.errors import NerError

from .files import COMPRESSION_SUFFIXES, HEAD_LENGTH, TextFile, data_suffix
from .formats import arrow, brat
from .options import ReadOptions
from .paths import is_model_file, is_model_folder, sibling, user_path

logger = logging.getLogger(__name__)

Source = str | os.PathLike[str]
# Several sources add up.
Sources = Source | Sequence[Source]
Part = Path | brat.Collection | arrow.Table
# The key of data that is not divided into splits.
WHOLE = ""
_SPLIT_NAMES = {
    "train": "train(?:ing|set)?",
    "validation": "validation|valid|val|dev(?:el|elopment|set)?|testa",
    "test": "test(?:b|ing|set)?|held-?out|hold-?out",
}
_SPLIT = re.compile("(?<![a-z])(?:{})(?![a-z])".format("|".join(f"(?P<{k}>{v})" for k, v in _SPLIT_NAMES.items())))
_HUB_NAME = re.compile(r"(?P<name>(?:\w[\w.-]*/)?\w[\w.-]*)(?::(?P<config>[\w.-]+))?", re.ASCII)
_DATA_SUFFIX = re.compile(
    r"\.(conll\w*|jsonl?|ndjson|[ct]sv|txt|xlsx|parquet|ann|iob2?|bio|bmes|bioes|data|train|dev|test[ab]?"
    r"|xml|spacy|ya?ml|pubtator)"
)
_YEDDA = re.compile(rb"(?![TREAMN#]\d+\t).*?#[^#\n]{1,60}\*\]", re.DOTALL)
_RASA = re.compile(rb"^(\xef\xbb\xbf)?nlu:", re.MULTILINE)
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation|template|dataset_infos?|labels?|tags|classes|vocab)(\..*)?"
    r"|.*\.(md|rst|dtd|key|toml|conf|cfg|ini|py|pyc|ipynb|sh|pl|pdf|html|png|jpe?g|zip|tar|log|lock|notes|bak)"
    r"|.*~|~\$.*"
)


def find_splits(source: Source, options: ReadOptions, labelled: bool = True) -> dict[str, list[Part]]:
    """The parts of each split, with train, validation and test first and under those names."""
    path = user_path(source)
    if str(source) == "-":
        return {WHOLE: [path]}
    if not str(source) or not path.exists():
        return _named_splits(_load_from_hub(str(source), options))
    if not path.is_dir():
        annotations = sibling(path, ".ann")
        if path.suffix.lower() in (".ann", ".txt") and annotations.is_file() and _are_brat([annotations], options):
            return {WHOLE: [brat.Collection(path.parent, (annotations,))]}
        return {WHOLE: [path]}
    if arrow.is_saved_dataset(path):
        return _named_splits(arrow.load_saved(path))
    return _folder_splits(path, options, labelled)


def find_parts(
    sources: Sources, options: ReadOptions, split: str | None = None, prefer: Sequence[str] = ()
) -> list[Part]:
    """The parts of one split of each source. Beside a source that has splits, one that has none is taken whole."""
    found = [(source, find_splits(source, options)) for source in listed(sources)]
    if not found:
        raise NerError("No data was named. Give a file, a folder or a Hub dataset.")
    divided = any(WHOLE not in splits for _, splits in found)
    return [
        part
        for source, splits in found
        for part in choose_split(splits, source, None if divided and WHOLE in splits else split, prefer)
    ]


def named_splits(
    path: Sources | None, train: Sources | None, validation: Sources | None, test: Sources | None, options: ReadOptions
) -> dict[str, list[Part]]:
    """The splits that `path`, or else `train`, brings along, each replaced by any sources of its name."""
    named = {"train": listed(train), "validation": listed(validation), "test": listed(test)}
    splits: dict[str, list[Part]] = defaultdict(list)
    for source in listed(path) or named.pop("train"):
        found = find_splits(source, options)
        if named.get("train"):
            if WHOLE in found:
                raise NerError(
                    f"Both {source} and {named['train'][0]} would be the training data. Give only one of them."
                )
        elif len(found) == 1:
            found = {"train": next(iter(found.values()))}
        elif "train" not in found:
            raise NerError(f"{source} has no train split, only {', '.join(found)}. Name the file to train on.")
        for name, parts in found.items():
            splits[name] += parts
    for name, sources in named.items():
        if sources:
            splits[name] = []
        for source in sources:
            found = find_splits(source, options)
            splits[name] += choose_split(found, source, name if len(found) > 1 else None)
    return {name: splits[name] for name in _SPLIT_NAMES if name in splits}


def listed(sources: Sources | None) -> list[Source]:
    return [sources] if isinstance(sources, str | os.PathLike) else list(sources or ())


def choose_split(
    splits: dict[str, list[Part]], source: Source, split: str | None, prefer: Sequence[str] = ()
) -> list[Part]:
    if split is not None:
        name = split if split in splits else split_named(split)
        if name in splits:
            return splits[name]
        known = f"It has: {', '.join(splits)}." if WHOLE not in splits else "It is not divided: leave out --split."
        raise NerError(f"{source} has no split {split!r}. {known}")
    if len(splits) == 1:
        return next(iter(splits.values()))
    for name in prefer:
        if name in splits:
            logger.info("%s: using the %s split", source, name)
            return splits[name]
    raise NerError(f"{source} has the splits {', '.join(splits)}. Choose one with --split.")


def split_named(name: str) -> str:
    """`dev` as `validation`, and so on. Other names stay."""
    match = _SPLIT.fullmatch(name.lower())
    return str(match.lastgroup) if match else name


def list_files(folder: Path, options: ReadOptions) -> list[Path]:
    """The files under `folder` that may hold data, with `doc2` before `doc10`."""
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__"))]
        folders[:] = [name for name in folders if not is_model_folder(Path(parent, name))]
        neighbours = set(names)
        files += [Path(parent, name) for name in names if _may_be_data(Path(parent, name), neighbours)]
    if left_out := {user_path(path).resolve() for path in options.leave_out}:
        files = [path for path in files if path.resolve() not in left_out]
    return sorted((path for path in files if not is_model_file(path)), key=natural_order)


def _may_be_data(path: Path, neighbours: Collection[str]) -> bool:
    name = path.name
    if data_suffix(path) in (".yml", ".yaml"):  # Most are settings.
        return not name.startswith(".") and path.is_file() and bool(_RASA.search(_first_bytes(path)))
    is_paired = f"{path.stem}.ann" in neighbours or f"{path.stem}.ANN" in neighbours
    annotated = is_paired and path.suffix.lower() in (".ann", ".txt")
    return not name.startswith(".") and (annotated or not _NOT_DATA.fullmatch(name.lower()))


def natural_order(path: Source) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _load_from_hub(source: str, options: ReadOptions) -> dict[str, arrow.Table]:
    path, match = Path(source), _HUB_NAME.fullmatch(source)
    is_file_name = path.suffix.lower() in COMPRESSION_SUFFIXES or _DATA_SUFFIX.fullmatch(path.suffix.lower())
    if match is None or is_file_name or ("/" in source and path.parent.is_dir()):
        raise NerError(f"{source or repr(source)} does not exist. Give a file, a folder or the name of a Hub dataset.")
    return arrow.load_from_hub(match["name"], options.dataset_config or match["config"])


def _named_splits(tables: dict[str, arrow.Table]) -> dict[str, list[Part]]:
    splits: dict[str, list[Part]] = {}
    for name, table in tables.items():
        usual = split_named(name)
        splits[name if usual in tables or usual in splits else usual] = [table]
    return _in_order(splits)


def _in_order(splits: dict[str, list[Part]]) -> dict[str, list[Part]]:
    return {name: splits[name] for name in (*_SPLIT_NAMES, *splits) if name in splits}


def _folder_splits(folder: Path, options: ReadOptions, labelled: bool) -> dict[str, list[Part]]:
    files = list_files(folder, options)
    if not files:
        raise NerError(f"{folder} has no data files in it.")
    annotated = {path.with_suffix("") for path in files if path.suffix.lower() == ".ann"}
    if annotated and options.format in (None, "brat", "yedda"):
        _say_left_out([path for path in files if path.with_suffix("") not in annotated], "with no .ann file")
        files = [path for path in files if path.suffix.lower() == ".ann"]
    is_brat = bool(annotated) and _are_brat(files, options)
    groups: dict[str, list[Path]] = defaultdict(list)
    homes: dict[str, Path] = {}
    for path in files:
        name, home = _split_of(path, folder, is_brat)
        groups[name].append(path)
        if homes.setdefault(name, home) != home and name != WHOLE:
            raise NerError(f"{folder} has {name} data in both {homes[name]} and {home}. Name one folder or file.")
    if len(groups) == 2 and WHOLE in groups:
        # One file in a folder of documents may well be called `train_strike.txt`.
        if not labelled:
            return {WHOLE: _parts(WHOLE, {WHOLE: files}, folder, is_brat)}
        name = max(groups)
        if set(map(data_suffix, groups[WHOLE])) & set(map(data_suffix, groups[name])):
            raise NerError(
                f"{folder} has {name} data ({_some(groups[name])}) beside files of no split ({_some(groups[WHOLE])}). "
                "Name the files themselves, or call them train, validation and test."
            )
    if len(groups) > 1:
        _say_left_out(groups.pop(WHOLE, []), "not named as train, validation or test")
    return _in_order({name: _parts(name, groups, homes[name] if name else folder, is_brat) for name in groups})


def _are_brat(annotations: Sequence[Path], options: ReadOptions) -> bool:
    """YEDDA calls its files `.ann` too, but they hold the text itself."""
    if options.format is not None:
        return options.format == "brat"
    return not any(_YEDDA.match(_first_bytes(path)) for path in annotations[:10])


def _first_bytes(path: Path) -> bytes:
    with TextFile(path).open_bytes() as stream:
        return stream.read(HEAD_LENGTH).replace(b"\0", b"")  # So that ASCII is found in UTF-16 too.


def _split_of(path: Path, folder: Path, is_brat: bool) -> tuple[str, Path]:
    """The split that a file belongs to, and the folder that says so."""
    for parent in reversed(path.relative_to(folder).parents[:-1]):
        if (name := split_named(parent.name)) in _SPLIT_NAMES:
            return name, folder / parent
    names = [] if is_brat else [match.lastgroup for match in _SPLIT.finditer(path.name.lower())]
    return (str(names[-1]) if names else WHOLE), path.parent


def _parts(name: str, groups: dict[str, list[Path]], home: Path, is_brat: bool) -> list[Part]:
    files = groups[name]
    if is_brat:
        return [brat.Collection(home, tuple(files))]
    if arrow.is_saved_dataset(home):
        return list(arrow.load_saved(home).values())
    # `train_dev.tsv` beside `devel.tsv` would put the training data into the validation split.
    joined = [path for path in files if len({match.lastgroup for match in _SPLIT.finditer(path.name.lower())}) > 1]
    if name != WHOLE and len(joined) < len(files):
        _say_left_out(joined, "named as two splits")
        files = [path for path in files if path not in joined]
    suffixes = set(map(data_suffix, files))
    if name != WHOLE and len(suffixes) > 1:
        # Shards share their suffix. `test.conll` beside `test.jsonl` is the same data twice.
        shared = suffixes.intersection(*(map(data_suffix, group) for group in groups.values()))
        if len(shared) != 1:
            raise NerError(f"{home} has several {name} files: {_some(files)}. Name the files themselves.")
        _say_left_out([path for path in files if data_suffix(path) not in shared], "unlike the other splits")
        files = [path for path in files if data_suffix(path) in shared]
    if len(files) > 1:
        logger.info("%s: reading %d files as one: %s", home, len(files), _some(files))
    return list(files)


def _say_left_out(files: Sequence[Path], reason: str) -> None:
    if files:
        logger.warning("files left out, %s: %d (%s)", reason, len(files), _some(files))


def _some(files: Iterable[Path]) -> str:
    names = [path.name for path in files]
    return ", ".join(names[:4]) + ", ..." * (len(names) > 4)
