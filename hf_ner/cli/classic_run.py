"""From a command's settings to a trained template CRF, MEMM or HMM."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import Field, dataclass, fields
from pathlib import Path
from typing import Any

from hf_ner.classic.options import HmmOptions, TemplateOptions
from hf_ner.classic.training import train_classic
from hf_ner.cli.settings import Settings, types_of
from hf_ner.data.options import ReadOptions
from hf_ner.evaluation.tables import format_table, type_table
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.options import option
from hf_ner.shipping.hub import check_push
from hf_ner.training.checkpoints import refuse_to_overwrite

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
    _check(name, run, output)
    folder = Path(output.output_dir or "")
    repo = output.hub_model_id or folder.absolute().name
    if output.push_to_hub:
        repo = check_push(repo, private=not run.public)

    described = {key: getattr(output, key) for key in ("language", "license", "dataset_name")}
    splits = {"train": run.train, "validation": run.validation, "test": run.test}
    model, _, scores = train_classic(
        name, folder, **splits, options=options, reading=ReadOptions(**reading), name=repo, **described
    )
    for split, figures in scores.items():
        print(f"Scores on the {split} split\n{format_table(type_table(figures))}\n")
    logger.info("Saved the model in %s.", folder)
    if output.push_to_hub:
        try:
            logger.info("Pushed it: %s", model.push_to_hub(repo, private=not run.public))
        except NerError as error:
            raise NerError(f"{error}\nTo try again: hf-ner push {folder} {repo}") from error


def _check(name: str, run: Any, output: Output) -> None:
    if output.output_dir is None:
        raise NerError("--output_dir is required.")
    if run.encoder is not None:
        raise NerError(f"--model {name} has no encoder. Leave out --encoder.")
    refuse_to_overwrite(output)
