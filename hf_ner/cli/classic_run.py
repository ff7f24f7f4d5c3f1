"""From a command's settings to a trained template CRF, MEMM or HMM."""

import json
import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import Field, dataclass, fields
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hf_ner.classic.card import write_card
from hf_ner.classic.linear import Memm, TemplateCrf
from hf_ner.classic.options import HmmOptions, TemplateOptions
from hf_ner.classic.pipeline import ClassicPipeline
from hf_ner.classic.training import Trained, train_hmm, train_linear
from hf_ner.cli.classic_data import read_splits
from hf_ner.cli.settings import Settings, types_of
from hf_ner.data.atomic import atomic_write
from hf_ner.data.example import Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.tagging import predictions
from hf_ner.data.texts import read_texts
from hf_ner.evaluation.tables import format_table, type_table
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.hub import create_repo
from hf_ner.modeling.options import option
from hf_ner.supervision.dictionary_files import read_dictionary
from hf_ner.training.checkpoints import refuse_to_overwrite
from hf_ner.training.validation import HISTORY_NAME, tally

logger = logging.getLogger(__name__)

MODELS = ("template-crf", "memm", "hmm")


@dataclass
class Output:
    output_dir: str | None = option(None, "Where the model goes.")
    overwrite_output_dir: bool = option(False, "Replace a model in output_dir.")
    push_to_hub: bool = option(False, "Upload the model.")
    hub_model_id: str | None = option(None, "Its name on the Hub. By default, that of output_dir.")
    language: str | None = option(None, "For the model card: ISO codes, such as `zh` or `en,de`.")
    license: str | None = option(None, "For the model card: a Hub licence id, such as `apache-2.0`.")
    dataset_name: str | None = option(None, "For the model card: what to call the data.")


def setting_fields() -> dict[str, Sequence[Field[Any]]]:
    return {name: fields(HmmOptions if name == "hmm" else TemplateOptions) for name in MODELS}


def train(name: str, run: Any, reading: Mapping[str, Any], settings: Settings, owners: Mapping[str, str]) -> None:
    """`owners` says which runs each setting is for."""
    output = Output(**settings.take(types_of(fields(Output))))
    given = settings.take(types_of(setting_fields()[name]))
    settings.refuse_the_rest(owners)
    options = HmmOptions(**given) if name == "hmm" else TemplateOptions(**given)
    _check(name, run, output, options)
    folder = Path(output.output_dir or "")
    repo = output.hub_model_id or folder.absolute().name
    if output.push_to_hub:
        repo = create_repo(repo, private=not run.public)

    read_options = ReadOptions(**reading)
    data, scheme = read_splits(run, read_options)
    # Tags that do not mark every entity's start are harder to learn, and only a CRF++ user may count on them.
    if scheme not in ("io", "iob1", "ioe2") or given.get("template"):
        options.tag_scheme = options.tag_scheme or scheme
    model, losses = _fit(name, data.get("train", []), options, read_options)
    # Saved at once, so that a fault in the test data cannot cost the model.
    model.save_pretrained(folder)
    with atomic_write(folder / HISTORY_NAME) as history:
        json.dump([{"step": step, "loss": loss} for step, loss in enumerate(losses, 1)], history)

    ner = ClassicPipeline(model)
    scores = {split: tally(predictions(ner, data[split])).scores() for split in data if split != "train"}
    described = {key: getattr(output, key) for key in ("language", "license", "dataset_name")}
    model.card = write_card(model, repo, {split: _counts(data[split]) for split in data}, scores, **described)
    model.save_card(folder)
    for split, figures in scores.items():
        print(f"Scores on the {split} split\n{format_table(type_table(figures))}\n")
    logger.info("Saved the model in %s.", folder)
    if model.unbuildable_columns():
        logger.warning("It reads columns of the file that raw text lacks, so it tags only data that has them.")
    if output.push_to_hub:
        try:
            logger.info("Pushed it: %s", model.push_to_hub(repo, private=not run.public))
        except NerError as error:
            raise NerError(f"{error}\nTo try again: hf-ner push {folder} {repo}") from error


def _fit(name: str, examples: list[Example], options: HmmOptions | TemplateOptions, reading: ReadOptions) -> Trained:
    if isinstance(options, TemplateOptions):
        names = read_dictionary(options.dictionary or [])
        return train_linear(Memm if name == "memm" else TemplateCrf, examples, options, names)
    # Where there is labelled data, the flags for reading describe that.
    reading = ReadOptions() if examples else reading
    raw = list(read_texts(options.unlabelled, reading, prefer=["train"])) if options.unlabelled else []
    return train_hmm(examples, options, raw)


def _check(name: str, run: Any, output: Output, options: HmmOptions | TemplateOptions) -> None:
    if isinstance(options, HmmOptions) and options.states:
        if run.train or not options.unlabelled:
            raise NerError("--states starts at random, so it needs --unlabelled and no --train.")
    elif run.train is None:
        raise NerError("--train is required." + " To learn from raw text alone, give --states." * (name == "hmm"))
    if output.output_dir is None:
        raise NerError("--output_dir is required.")
    if run.encoder is not None:
        raise NerError(f"--model {name} has no encoder. Leave out --encoder.")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise NerError(f"--model {name} trains in one process. Run `hf-ner train` without a launcher.")
    refuse_to_overwrite(output)


def _counts(examples: Sequence[Example]) -> SimpleNamespace:
    labels = Counter(entity.label for example in examples for entity in example.entities)
    return SimpleNamespace(examples=len(examples), label_counts=labels)
