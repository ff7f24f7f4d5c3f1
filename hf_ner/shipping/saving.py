"""Writing a model's folder whole or not at all, and touching only the files that hf-ner wrote there."""

import filecmp
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_ner.data.paths import output_path
from hf_ner.modeling.errors import NerError
from hf_ner.shipping.cards import CARD_NAME, is_edited, is_generated, with_licence_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

CONFIG_NAME = "config.json"
GENERATED_CARD_NAME = "README.generated.md"
STAGING_PREFIX = ".saving-"
# transformers quotes a model type that it does not know. So it says what to call, even where hf-ner is not installed.
EXPORT_TYPE = "hf-ner-onnx: open it with hf_ner.load"
EXPORT_VERSION = 3

_WEIGHTS_NAME = "model.safetensors"
_INDEX_NAMES = ("model.safetensors.index.json", "pytorch_model.bin.index.json")
_OTHER_WEIGHTS_NAMES = {"pytorch_model.bin", "tf_model.h5", "flax_model.msgpack"}
_TOKENIZER_NAMES = {"tokenizer.json", "tokenizer_config.json"}
# transformers applies these to whichever tokenizer lies beside them.
TOKENIZER_PATCHES = {"special_tokens_map.json", "added_tokens.json"}
_VOCABULARY_NAMES = {"vocab.txt", "vocab.json", "merges.txt", "sentencepiece.bpe.model", "spiece.model", "spm.model"}
_NEURAL_NAMES = {_WEIGHTS_NAME, *_TOKENIZER_NAMES}
_OTHER_NAMES = {
    "hf-ner-template-crf": {_WEIGHTS_NAME, "features.json", "template.txt"},
    "hf-ner-memm": {_WEIGHTS_NAME, "features.json", "template.txt"},
    "hf-ner-hmm": {_WEIGHTS_NAME, "features.json"},
    EXPORT_TYPE: {"model.onnx", "head.safetensors", "runner.py", "runner.json", *_TOKENIZER_NAMES},
}
# Up to 0.2.0, a config did not list its model's files, and each code file began with this.
_CODE_MARK = b"# Part of a model that hf-ner saved."
# Names our files while the folder has no config, so that a save that was killed does not make them a stranger's.
_JOURNAL_NAME = ".unfinished-save.json"


@contextmanager
def writing_model(directory: str | os.PathLike[str]) -> Iterator[Path]:
    """An empty folder to write a model's files in, with config.json and any README.md. They then move to `directory`.

    The files of an earlier hf-ner model there are removed, and all others stay. If one of those others is in the way,
    or the block fails, nothing changes. The saved config lists the model's files under `files`.

    ```python
    with writing_model("out") as staging:
        model.config.save_pretrained(staging)
    ```
    """
    directory = model_folder(directory)
    with _work_folder(directory) as work:
        staging, aside = work / "new", work / "old"
        staging.mkdir()
        aside.mkdir()
        yield staging
        names = _names(staging)
        _write_json(staging / CONFIG_NAME, _read_json(staging / CONFIG_NAME) | {"files": sorted(names)})
        old = own_files(directory)
        for name in _shared_tokenizer(staging, directory, old):
            (staging / name).unlink(missing_ok=True)
            names.discard(name)
        same = {name for name in names & _names(directory) - old if _same(staging / name, directory / name)}
        _refuse_strangers(directory, names - same, old)
        _swap(staging, directory, aside, old | same | _place_card(staging, directory))


def check_output_folder(
    directory: str | os.PathLike[str],
    model_type: str = "",
    *,
    overwrite: bool = False,
    tokenizer: "PreTrainedTokenizerBase | None" = None,
) -> None:
    """Refuses, before any work is done, a folder that `writing_model` would refuse after it.

    Args:
        directory: Where the model will be saved.
        model_type: That of a classic model, such as `hf-ner-hmm`, or of an export. Any other stands for a neural model.
        overwrite: Allow an earlier hf-ner model there.
        tokenizer: A neural model's. A copy of it in the folder is not in the way.
    """
    directory = model_folder(directory)
    if not directory.exists():
        return
    old = own_files(directory)
    if CONFIG_NAME in old and not overwrite:
        raise NerError(
            f"{directory} already holds a model. Choose another --output_dir, or add --overwrite_output_dir."
        )
    code = {file.name for file in Path(__file__).parents[1].glob("modeling/[!_]*.py")}
    names = {CONFIG_NAME} | _OTHER_NAMES.get(model_type, _NEURAL_NAMES | code)
    if tokenizer is not None and (directory / "tokenizer.json").exists():
        with tempfile.TemporaryDirectory() as folder:
            save_tokenizer(tokenizer, Path(folder))
            names -= _shared_tokenizer(Path(folder), directory, old)
    _refuse_strangers(directory, names, old)


def local_config(directory: str | os.PathLike[str]) -> dict[str, Any]:
    """The config of the model in a local folder, read without transformers, or else nothing."""
    config = _read_json(Path(directory, CONFIG_NAME).expanduser())
    return config if "model_type" in config else {}


def model_folder(directory: str | os.PathLike[str]) -> Path:
    """The folder that saving in `directory` would write to."""
    if (path := output_path(directory)).is_file():
        raise NerError(f"{path} is a file. Give a folder to save the model in.")
    return path


def save_tokenizer(tokenizer: "PreTrainedTokenizerBase", folder: Path) -> None:
    """Like `tokenizer.save_pretrained`, but with no local paths, and in a form that transformers 4 reads too."""
    tokenizer.save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    _write_json(path, _tokenizer_settings(path))


def own_files(directory: Path) -> set[str]:
    """The names of the files in `directory` that belong to an hf-ner model, apart from its card."""
    present = _names(directory)
    own = {_JOURNAL_NAME, *_read_json(directory / _JOURNAL_NAME).get("files", ())}
    config = _read_json(directory / CONFIG_NAME)
    card = (directory / CARD_NAME).read_text("utf-8", "replace") if CARD_NAME in present else ""
    if str(config.get("model_type")).startswith("hf-ner-"):
        own |= model_files(present, lambda name: (directory / name).read_bytes())
    elif "files" in config and is_generated(card):  # A plain model is ours for as long as it has our card.
        own |= set(config["files"]) - {CARD_NAME}
    return own & present


def model_files(names: Collection[str], read: Callable[[str], bytes]) -> set[str]:
    """Which of the files of a folder or Hub repo make up the model that its config.json describes, card aside."""
    config = _parse(read(CONFIG_NAME)) if CONFIG_NAME in names else {}
    if "model_type" not in config:
        return set()
    model_type = str(config["model_type"])
    if not model_type.startswith("hf-ner-"):
        files = _NEURAL_NAMES | _VOCABULARY_NAMES | _OTHER_WEIGHTS_NAMES | _shards(_INDEX_NAMES, names, read)
    elif "files" in config:
        files = set(config["files"])
    else:
        code = {name for name in names if re.fullmatch(r"\w+\.py", name) and read(name).startswith(_CODE_MARK)}
        shards = set() if _WEIGHTS_NAME in names else _shards(_INDEX_NAMES[:1], names, read)
        files = _OTHER_NAMES.get(model_type, _NEURAL_NAMES) | code | shards
    files |= {CONFIG_NAME} | (TOKENIZER_PATCHES if "tokenizer_config.json" in files else set())
    return files.intersection(names) - {CARD_NAME}


def _shards(indexes: Collection[str], names: Collection[str], read: Callable[[str], bytes]) -> set[str]:
    """Those of `indexes` that are among `names`, and the files of weights that they list."""
    present = set(indexes).intersection(names)
    return present.union(*(_parse(read(index)).get("weight_map", {}).values() for index in present))


@contextmanager
def _work_folder(directory: Path) -> Iterator[Path]:
    """A temporary folder inside `directory`, so on the same disk. A `directory` that was made in vain goes with it."""
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    for leftover in directory.glob(f"{STAGING_PREFIX}model-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        with tempfile.TemporaryDirectory(prefix=f"{STAGING_PREFIX}model-", dir=directory) as work:
            yield Path(work)
    finally:
        if is_new and not any(directory.iterdir()):
            directory.rmdir()


def _refuse_strangers(directory: Path, names: set[str], own: set[str]) -> None:
    """Stops if someone else's file would be replaced by one of `names`, or loaded in its place."""
    strangers = {file.name for file in directory.iterdir()} - own - {CARD_NAME}
    if replaced := sorted(strangers & names):
        raise NerError(
            f"Saving a model in {directory} would replace {directory / replaced[0]}, which hf-ner did not write. "
            "Move that file, or give the model a folder of its own."
        )
    preferred = TOKENIZER_PATCHES if "tokenizer.json" in names else set()
    if mixed := sorted(strangers & (preferred | {_WEIGHTS_NAME} if _INDEX_NAMES[0] in names else preferred)):
        raise NerError(
            f"{directory / mixed[0]}, which hf-ner did not write, would be loaded as part of a model saved there. "
            "Move that file, or give the model a folder of its own."
        )


def _tokenizer_settings(path: Path) -> dict[str, Any]:
    settings = {key: value for key, value in _read_json(path).items() if not key.endswith(("_file", "_path"))}
    if settings.get("tokenizer_class") == "TokenizersBackend":
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    if isinstance(settings.get("extra_special_tokens"), list):
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    return settings


def _shared_tokenizer(staging: Path, directory: Path, own: set[str]) -> set[str]:
    """The tokenizer's files, if the user has already saved the same tokenizer in `directory`. Those can stay."""
    if "tokenizer.json" in own:
        return set()
    new, present = (_read_json(folder / "tokenizer.json") for folder in (staging, directory))
    is_same = new and all(new.get(part) == present.get(part) for part in ("model", "added_tokens", "normalizer"))
    return _TOKENIZER_NAMES & _names(directory) if is_same else set()


def _place_card(staging: Path, directory: Path) -> set[str]:
    """Renames the new card if the present one has been edited. Returns the cards in `directory` that may go."""
    cards = {
        name: (directory / name).read_text(encoding="utf-8", errors="replace")
        for name in _names(directory) & {CARD_NAME, GENERATED_CARD_NAME}
    }
    replaceable = {name for name, card in cards.items() if is_generated(card)}
    new = staging / CARD_NAME
    if not new.exists() or CARD_NAME in replaceable or CARD_NAME not in cards:
        return replaceable
    card, present = new.read_text(encoding="utf-8"), cards[CARD_NAME]
    if not is_edited(present):
        new.write_text(with_licence_of(present, card), encoding="utf-8", newline="\n")
        return replaceable | {CARD_NAME}
    if card == present or GENERATED_CARD_NAME in cards.keys() - replaceable:
        new.unlink()
    else:
        logger.warning(
            "%s has been edited, so it stays. The new card is %s.", directory / CARD_NAME, GENERATED_CARD_NAME
        )
        new.replace(staging / GENERATED_CARD_NAME)
    return replaceable


def _swap(staging: Path, directory: Path, aside: Path, old: set[str]) -> None:
    """Moves the `old` files aside and the staged ones in, or on an error moves them all back."""
    # Without its config a folder is not a model. It goes first and comes last, so old and new never load together.
    leaving = sorted(old - {_JOURNAL_NAME}, key=lambda name: name != CONFIG_NAME)
    arriving = sorted(_names(staging), key=lambda name: name == CONFIG_NAME)
    for name in arriving:
        # safetensors writes for its owner alone, which would lock a serving account out.
        shutil.copymode(staging / CONFIG_NAME, staging / name)
    moves = [(directory / name, aside / name) for name in leaving]
    moves += [(staging / name, directory / name) for name in arriving]
    journal = directory / _JOURNAL_NAME
    _write_json(journal, {"files": sorted({*leaving, *arriving} - {CARD_NAME, GENERATED_CARD_NAME})})
    try:
        with ExitStack() as undo:
            for source, target in moves:
                source.replace(target)
                undo.callback(target.replace, source)
            undo.pop_all()
    finally:
        if (directory / CONFIG_NAME).exists() or not old:
            journal.unlink()


def _names(folder: Path) -> set[str]:
    return {file.name for file in folder.iterdir() if file.is_file()}


def _same(new: Path, present: Path) -> bool:
    if new.name == "tokenizer_config.json" and (settings := _read_json(new)):
        return settings == _tokenizer_settings(present)
    return new.name != CARD_NAME and filecmp.cmp(new, present, shallow=False)


def _parse(content: bytes) -> dict[str, Any]:
    """The JSON object in `content`. Anything else is no file of a model, and reads as empty."""
    try:
        value = json.loads(content)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _read_json(path: Path) -> dict[str, Any]:
    return _parse(path.read_bytes()) if path.is_file() else {}


def _write_json(path: Path, value: dict[str, Any]) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
