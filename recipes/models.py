"""A recipe's models: training one from a config, and what the card of one says about it."""

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import yaml
from huggingface_hub import ModelCard, ModelCardData

from hf_ner import NerError
from hf_ner.cli.main import main as hf_ner_command
from hf_ner.data.options import ReadOptions
from hf_ner.data.reading import read_examples
from hf_ner.data.yaml_files import read_yaml_mapping
from hf_ner.options import take_arguments
from hf_ner.shipping.cards import CARD_NAME
from recipes.languages import language_of

ROOT = Path(__file__).resolve().parents[1]
CONFIGS = ROOT / "configs" / "recipes"
# A language with a smaller share of the training texts is a stray.
_LEAST_SHARE = 0.1


def settings_of(config: str) -> dict[str, str]:
    return read_yaml_mapping(CONFIGS / f"{config}.yaml")


def folder_of(config: str) -> Path:
    return ROOT / settings_of(config)["output_dir"]


def is_trained(folder: Path) -> bool:
    return (folder / "config.json").exists()


def languages_of(folder: Path) -> list[str]:
    """Those that the model's card names, with `zh-CN` as `zh`."""
    named = _card(folder).language or []
    return [code.partition("-")[0].lower() for code in ([named] if isinstance(named, str) else named)]


def describe(folder: Path) -> str:
    """What the model's card says that it was trained on, and scored."""
    card = _card(folder)
    sentences = ["Its card has no training data or scores."]
    if results := [result for result in card.eval_results or () if result.metric_type == "f1"]:
        data = results[0].dataset_name
        scores = ", ".join(f"{result.dataset_split} F1 {100 * result.metric_value:.1f}" for result in results)
        sentences = [f"It was trained on {data}, with {scores}."]
        if data.startswith("model-labelled"):
            sentences.append("That is a small sample: it has no score on real text, where it will do much worse.")
    if not card.language:
        sentences.append(f"Its language is a guess: state it in {CARD_NAME}, or with --language when you train.")
    return " ".join(sentences)


def _card(folder: Path) -> ModelCardData:
    path = folder / CARD_NAME
    try:
        return ModelCard.load(path).data if path.is_file() else ModelCardData()
    except (ValueError, yaml.YAMLError) as error:
        raise NerError(f"{path} does not start with a model card's metadata: {error}") from None


def train(config: str, folder: Path, flags: Sequence[str] = ()) -> None:
    """Runs `hf-ner train`, and exits if that fails. A config's paths start at the clone, and those in `flags` here."""
    settings = settings_of(config)
    own = {key: ROOT / settings[key] for key in ("train", "hierarchy") if key in settings} | {"output_dir": folder}
    # The user's files take the place of the recipe's, where a repeated flag would add to them.
    given = {flag.partition("=")[0].removeprefix("--") for flag in flags}
    if "train" in given:  # The card must not claim the sample's name and language.
        own |= {"dataset_name": "own-data", "language": _training_languages(flags) or settings["language"]}
    own_flags = [f"--{key}={value}" for key, value in own.items() if key not in given]
    with redirect_stdout(sys.stderr):
        if status := hf_ner_command(["train", str(CONFIGS / f"{config}.yaml"), *own_flags, *flags]):
            sys.exit(status)


def _training_languages(flags: Sequence[str]) -> str:
    from hf_ner.cli.settings import SettingsParser  # It imports torch.

    settings = SettingsParser().settings(list(flags))
    options = ReadOptions(**take_arguments(settings, ReadOptions))
    files = [source for source in settings["train"] if source != "-"]  # Standard input can be read only once.
    examples = (example for file in files for example in read_examples(file, options, prefer=["train"]))
    counts = Counter(language_of(example.text) for example in examples)
    return ",".join(code for code in ("zh", "en") if counts[code] > _LEAST_SHARE * counts.total())
