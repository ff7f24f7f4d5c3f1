"""Fitting entities to a Label Studio project, whose labelling config names its text's field and its types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from xml.etree import ElementTree

from hf_ner.data.example import Entity
from hf_ner.data.exporting import label_studio_prediction
from hf_ner.data.writing import Record
from hf_ner.modeling.errors import NerError

_UNNAMED_FIELD = "$undefined$"  # where Label Studio keeps the lines of an imported text file


@dataclass(frozen=True)
class Control:
    """A `<Labels>` tag on a `<Text>` tag. `labels` gives the project's name for each type of the model that it has."""

    name: str
    text_name: str
    field: str
    labels: Mapping[str, str]

    def text_of(self, data: Mapping[str, Any]) -> str:
        """A task's text. The field may be nested, as in `$message.body`."""
        value: Any = data
        for key in [self.field] if self.field in data else self.field.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        value = data.get(_UNNAMED_FIELD) if value is None else value
        return value if isinstance(value, str) else ""


def read_controls(config: str, types: Sequence[str]) -> list[Control]:
    """The controls of a labelling config that offer any of `types`."""
    if "<!ENTITY" in config:
        raise NerError("The labelling config declares XML entities. Remove them.")
    try:
        root = ElementTree.fromstring(config)
    except (ElementTree.ParseError, UnicodeError) as error:
        raise NerError(f"The labelling config is not XML: {error}.") from None
    fields = {
        tag.get("name"): tag.attrib["value"][1:]
        for tag in root.iter("Text")
        if tag.get("value", "").startswith("$") and tag.get("valueType", "").lower() != "url"
    }
    controls = [
        Control(tag.get("name", ""), target, fields[target], labels)
        for tag in root.iter("Labels")
        for target in map(str.strip, tag.get("toName", "").split(","))
        if target in fields and (labels := _offered(tag, types))
    ]
    if not controls:
        raise NerError(
            'The labelling config needs a <Labels> tag on a <Text value="$FIELD"> tag that holds the text itself, '
            f"with a <Label> for at least one of the model's types: {', '.join(types)}."
        )
    return controls


def prediction(controls: Sequence[Control], data: Mapping[str, Any], found: Mapping[str, list[Record]]) -> Record:
    """A task's prediction, from what was `found` in each text."""
    regions: list[Record] = []
    for control in controls:
        text = control.text_of(data)
        entities = map(Entity.from_prediction, found[text])
        renamed = [replace(each, label=control.labels[each.label]) for each in entities if each.label in control.labels]
        regions += label_studio_prediction(text, renamed, control.name, control.text_name)["result"]
    numbered = [region | {"id": f"e{number}"} for number, region in enumerate(regions, 1)]
    return {"result": numbered, "score": min((region["score"] for region in regions), default=None)}


def _offered(tag: ElementTree.Element, types: Sequence[str]) -> dict[str, str]:
    """A `<Label>` takes the types that its `value`, `alias` or `predicted_values` name, in any letter case."""
    if tag.get("value"):  # Each task brings its own labels.
        return {name: name for name in types}
    offered: dict[str, str] = {}
    for label in tag.iter("Label"):
        value, alias = label.get("value", ""), label.get("alias", "")
        for name in (value, alias, *label.get("predicted_values", "").split(",")):
            offered[name.strip()] = alias or value
    offered = {name.casefold(): label for name, label in offered.items()} | offered
    return {name: own for name in types if (own := offered.get(name) or offered.get(name.casefold()))}
