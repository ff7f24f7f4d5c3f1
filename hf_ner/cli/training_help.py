"""What `--help_all` prints."""

from collections import ChainMap
from dataclasses import MISSING, Field, fields
from typing import Any

from hf_ner.cli import classic_run
from hf_ner.cli.reading import READ_FLAGS
from hf_ner.cli.training_run import Augmenting, BiLstm, Run, owners_of_settings
from hf_ner.modeling.models import MODELS
from hf_ner.training.arguments import NerTrainingArguments


def describe_settings() -> str:
    owners = owners_of_settings()
    options = ChainMap(*(model.config_class.options() for model in MODELS.values()))
    sections = {
        "The run": map(_describe, fields(Run)),
        "Reading data": (f"  --{name}\n      {summary}" for name, summary in READ_FLAGS.items()),
        "Neural models": (f"{_describe(field)}\n      For {owners[name]}." for name, field in options.items()),
        "The BiLSTM encoder": map(_describe, fields(BiLstm)),
        **{f"--model {name}": map(_describe, own) for name, own in classic_run.setting_fields().items()},
        "Augmentation": map(_describe, fields(Augmenting)),
        "Training neural models": (_describe(field) for field in fields(NerTrainingArguments) if field.init),
    }
    return "\n\n".join("\n".join([title, *lines]) for title, lines in sections.items())


def _describe(field: Field[Any]) -> str:
    default = "" if field.default in (None, MISSING) else f" ({field.default})"
    return f"  --{field.name}{default}\n      {field.metadata.get('help', '')}".rstrip()
