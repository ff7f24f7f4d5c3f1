"""Rules behind the calling conventions of a pipeline, alone or merged with a model's entities."""

from collections.abc import Callable, Mapping, Sequence, Sized
from itertools import tee
from typing import Any

from hf_ner.data.example import Entity
from hf_ner.modeling.documents import is_one_input, overlapping, text_of
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import Overlap, Range, keep_compatible, outer_first

Result = list[dict[str, Any]]
Finder = Callable[[str, Sequence[Range], bool], list[Entity]]

PREFERENCES = ("rules", "model", "longer")
# The options that mean something to rules, or nothing that they could get wrong.
_OPTIONS = ("is_split_into_words", "delimiter", "ignore_labels", "aggregation_strategy", "min_score", "batch_size")


class RulePipeline:
    """Made by `Rules.wrap`. `pipeline` is the model's own, and `labels` has the types of the model and the rules."""

    def __init__(self, find: Finder, pipeline: Any = None, prefer: str = "rules", labels: Sequence[str] = ()) -> None:
        if prefer not in PREFERENCES:
            raise NerError(f"prefer must be one of {', '.join(PREFERENCES)}, not {prefer!r}.")
        self.pipeline, self.labels = pipeline, list(labels)
        self._find, self._prefer = find, prefer

    @property
    def model(self) -> Any:
        return self.pipeline.model

    def __call__(self, inputs: Any, **options: Any) -> Any:
        settings = self._settings(options)
        is_single = is_one_input(inputs, settings.get("is_split_into_words", False))
        items = [inputs] if is_single else inputs
        if self.pipeline is None:
            results = (self._tag(item, [], settings) for item in items)
        else:
            ours, theirs = tee(items)
            found = self.pipeline(theirs, **options)
            results = (self._tag(item, entities, settings) for entities, item in zip(found, ours, strict=True))
        if is_single:
            return next(results)
        return list(results) if isinstance(inputs, Sized) else results

    def _settings(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options of this call over those that the pipeline was made with."""
        if self.pipeline is None and (unknown := options.keys() - _OPTIONS):
            raise NerError(f"Rules have no option {min(unknown)}.")
        settings = {} if self.pipeline is None else self.pipeline._preprocess_params | self.pipeline._postprocess_params
        settings |= {name: value for name, value in options.items() if value is not None}
        strategy = settings.get("aggregation_strategy", settings.get("strategy", ""))
        if getattr(strategy, "value", strategy).lower() == "none":
            raise NerError('Rules give whole entities, so they cannot be used with aggregation_strategy="none".')
        return settings

    def _tag(self, item: Any, found: Result, settings: Mapping[str, Any]) -> Result:
        text, words = text_of(item, settings.get("is_split_into_words", False), settings.get("delimiter"))
        widen = self.pipeline is None or not self.model.config.observed.cuts_given_words
        ruled = [
            _as_result(entity, text, words)
            for entity in self._find(text, words or (), widen)
            if entity.label not in settings.get("ignore_labels", ())
        ]
        if not ruled or not found:
            return ruled or found
        entities = [entity for entity in found if entity["entity_group"] is not None]
        merged = _merged(ruled, entities, self._prefer, self.model.config.allowed_overlap())
        # Near misses have no type and come last. One that a rule has found is none any more.
        places = {(entity["start"], entity["end"]) for entity in merged}
        return merged + [miss for miss in found[len(entities) :] if (miss["start"], miss["end"]) not in places]


def _as_result(entity: Entity, text: str, words: Sequence[Range] | None) -> dict[str, Any]:
    start, end = entity.start, entity.end
    result = {"entity_group": entity.label, "score": 1.0, "word": text[start:end], "start": start, "end": end}
    if words is not None:
        result["start_word"], result["end_word"] = overlapping(words, start, end)
    return result


def _merged(ruled: Result, found: Result, prefer: str, overlap: Overlap) -> Result:
    """Best first, each entity rules out those of the other side that have its span or may not overlap it."""
    sides = (found, ruled) if prefer == "model" else (ruled, found)
    ranked = [(side, entity) for side, entities in enumerate(sides) for entity in entities]
    if prefer == "longer":
        ranked.sort(key=lambda pair: pair[1]["start"] - pair[1]["end"])
    covering: tuple[dict[int, list[Range]], ...] = ({}, {})
    kept = []
    for side, entity in ranked:
        span = entity["start"], entity["end"]
        rivals = {rival for position in range(*span) for rival in covering[1 - side].get(position, ())}
        if all(len(keep_compatible([rival, span], overlap)) == 2 for rival in rivals):
            kept.append(entity)
            for position in range(*span):
                covering[side].setdefault(position, []).append(span)
    return sorted(kept, key=lambda entity: outer_first((entity["start"], entity["end"], entity["entity_group"])))
