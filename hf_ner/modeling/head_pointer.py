"""Nested entities generated one after another by a pointer decoder.

Entities come in a fixed order: by start, then longest first, then by label. Each step may point only past the one
before, so nothing is repeated and decoding always ends. The start is chosen by walking right and asking at each
word whether to stop there, which, unlike a softmax over all words, means the same in a text of any length.
"""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, gelu, logsigmoid

from .decoding import Network
from .heads import NestedHead, NestedModel, SpanVectors, WidthLimitedConfig, log_unlabelled, pooled_missing
from .model import Targets
from .pointer_decoding import PointerDecoder

# Where a word lies against the previous entity: out of its reach, at its start, inside it, right after it, near it.
_PLACES = 5
# The decoder's state counts for this many words past an entity. With no limit, a model trained on sentences of one
# entity would learn that none comes after the first, and find only that one in a long text.
_REACH = 3


class BertPointerConfig(WidthLimitedConfig):
    model_type = "hf-ner-generative"


class PointerHead(NestedHead):
    """A previous entity is (start, end, label), and (-1, 0, 0) before the first."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.size = size = config.head_size
        self.spans = SpanVectors(self.hidden_size, size)
        self.start_keys = nn.Linear(self.hidden_size, size)
        self.label_vectors = nn.Embedding(len(config.labels), size)
        self.memory = nn.GRU(size, size, batch_first=True)
        self.queries = nn.Linear(size, 2 * size)
        self.start_places = nn.Embedding(_PLACES, size)
        self.end_places = nn.Embedding(3 * _PLACES, size)
        self.stop = nn.Linear(size, 1)
        self.entity = nn.Linear(size, len(config.labels))

    def init_weights(self) -> None:
        self.memory.reset_parameters()

    def forward(self, words: Tensor) -> Tensor:
        return torch.cat([self.start_keys(words), self.spans(words)], dim=-1)

    def loss(self, features: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        keys, parts = features.split([self.size, self.spans.feature_size], dim=-1)
        spans, lengths = targets.spans, mask.sum(1)
        rows, starts, ends, labels = spans.unbind(1)
        counts = torch.bincount(rows, minlength=len(mask))
        turns = torch.arange(len(spans), device=spans.device) - (counts.cumsum(0) - counts)[rows]

        # Index t of a row holds the entity, and the decoder's state, after t entities.
        history = spans.new_tensor([-1, 0, 0]).repeat(len(mask), int(counts.max()) + 2, 1)
        history[rows, turns + 1] = spans[:, 1:]
        inputs = features.new_zeros(len(mask), history.shape[1] - 1, self.size)
        table = self.spans.from_starts(parts.flatten(0, 1), rows * mask.shape[1] + starts, self._width(lengths))
        inputs[rows, turns] = self._entity_vectors(table, spans[:, 1:])
        states = nn.functional.pad(self.memory(inputs)[0], (0, 0, 1, 0))

        # The walk leaves each word once, after all the entities that start at or before it.
        word_rows, words = mask.nonzero(as_tuple=True)
        begun = torch.zeros_like(mask, dtype=torch.long).index_put_((rows, starts), rows.new_ones(()), accumulate=True)
        passed = (word_rows, begun.cumsum(1)[mask])
        leaving = self._stop_logits(keys[mask], words, states[passed], history[passed])
        missing = targets.missing
        if missing is not None:
            missing = pooled_missing(missing, self.config, list(range(missing.shape[2])))[mask]
        left = log_unlabelled(leaving, missing)
        left = left[(history[passed][:, 0] != words) | ~self._exhausts_start(history[passed])]

        state, previous = states[rows, turns], history[rows, turns]
        stopping = self._stop_logits(keys[rows, starts], starts, state, previous)
        choices = self._entity_logits(table, starts, lengths[rows], state, previous).flatten(1)
        chosen = (ends - starts - 1) * self.entity.out_features + labels
        choosing = nn.functional.cross_entropy(choices, chosen, reduction="sum")
        return choosing - logsigmoid(stopping).sum() - left.sum()

    def logits(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """(texts, words): whether an entity starts at each word, where none has come just before."""
        place = torch.zeros(1, dtype=torch.long, device=features.device)
        return self.stop(gelu(features[..., : self.size] + self.start_places(place)))[..., 0]

    def decoder(self) -> PointerDecoder:
        return PointerDecoder(**self.decoder_settings, widest=self.config.widest_entity(), state_size=self.size)

    def network(self) -> Network:
        """The decoder works on the CPU."""
        if all(weight.is_cpu for weight in self.parameters()):
            return super().network()
        copy = deepcopy(self, {id(self.config): self.config}).cpu()
        for layer in copy.modules():  # A `device_map` wraps each `forward`, to send the inputs to its GPU.
            vars(layer).pop("forward", None)
        return NestedHead.network(copy)

    def steps(self) -> dict[str, tuple[Tensor, ...]]:
        features, starts = self(torch.zeros(5, self.hidden_size)), torch.arange(2)
        walks = starts, starts + 3, torch.zeros(2, self.size), torch.tensor([[-1, 0, 0]] * 2)
        run = torch.tensor([[0, 1, 0], [1, 3, 0]]), torch.zeros(1, self.size)
        return {"free_stops": (features,), "next_entities": (features, *walks), "remember": (features, *run)}

    def free_stops(self, features: Tensor) -> Tensor:
        return self.logits(features).sigmoid()

    def next_entities(
        self, features: Tensor, starts: Tensor, limits: Tensor, states: Tensor, previous: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """One step of some walks that have stopped at `starts`, in texts that end at `limits`.

        Returns each one's entity, its probability, the state after it, and the probability of stopping at each word
        from `starts` to beyond the entity's reach.
        """
        keys, parts = features.split([self.size, self.spans.feature_size], dim=-1)
        table = self.spans.from_starts(parts, starts, self._width(limits - starts))
        probability, choice = self._entity_logits(table, starts, limits, states, previous).flatten(1).softmax(1).max(1)
        types = self.entity.out_features
        entities = torch.stack([starts, starts + choice // types + 1, choice % types], dim=1)
        states = self.memory(self._entity_vectors(table, entities)[:, None], states[None])[1][0]

        near = self._width(entities[:, 1] - starts) + _REACH
        words = starts[:, None] + torch.arange(near, device=starts.device)  # (count, near)
        ahead = embedding(words.clamp(max=features.shape[0] - 1), keys)
        stops = self._stop_logits(ahead, words, states[:, None], entities[:, None]).sigmoid()
        is_open = (words >= (starts + self._exhausts_start(entities))[:, None]) & (words < limits[:, None])
        return entities, probability, states, stops * is_open

    def remember(self, features: Tensor, entities: Tensor, state: Tensor) -> Tensor:
        """The states (count, size) after each of one walk's `entities` (count, 3), from `state` (1, size)."""
        starts, ends, _ = entities.unbind(1)
        table = self.spans.from_starts(features[:, self.size :], starts, self._width(ends - starts))
        return self.memory(self._entity_vectors(table, entities)[None], state[None])[0][0]

    def _width(self, room: Tensor) -> int:
        """The most words of an entity that has so much room. A graph has one width for texts of any length."""
        widest = self.config.widest_entity()
        return widest if torch.compiler.is_exporting() else int(room.max().clamp(1, widest))

    def _exhausts_start(self, entities: Tensor) -> Tensor:
        """After one word with the last label nothing is left at that start, so the walk moves on unasked."""
        starts, ends, labels = entities.unbind(1)
        return (ends - starts == 1) & (labels == self.entity.out_features - 1)

    def _entity_vectors(self, table: Tensor, entities: Tensor) -> Tensor:
        """`table` (count, width, size) has the vectors of all the spans from each entity's start."""
        starts, ends, labels = entities.unbind(1)
        return gelu(table[torch.arange(table.shape[0]), ends - starts - 1]) + self.label_vectors(labels)

    def _stop_logits(self, keys: Tensor, words: Tensor, states: Tensor, previous: Tensor) -> Tensor:
        place = _place(words, previous)
        query, in_reach = self.queries(states)[..., : self.size], (place > 0).to(keys)[..., None]
        return self.stop(gelu((keys + self.start_places(place)).addcmul_(query, in_reach)))[..., 0]

    def _entity_logits(self, table: Tensor, starts: Tensor, limits: Tensor, states: Tensor, previous: Tensor) -> Tensor:
        """(count, width, types) for entities from `starts`; -inf for those that may not come next."""
        ends = starts[:, None] + torch.arange(1, table.shape[1] + 1, device=starts.device)  # (count, width)
        last_start, last_end, last_label = previous[:, :, None].unbind(1)  # each (count, 1)
        place = _place(starts, previous)[:, None]
        places = 3 * place + (ends - last_end).sign() + 1
        query = (self.queries(states)[:, self.size :] * (place > 0))[:, None]
        logits = self.entity(gelu((table + query).add_(self.end_places(places))))

        same_start = starts[:, None] == last_start
        closed = (ends > limits[:, None]) | (same_start & (ends > last_end))
        used_labels = torch.arange(logits.shape[2], device=starts.device) <= last_label  # (count, types)
        used = (same_start & (ends == last_end))[..., None] & used_labels[:, None]
        return logits.masked_fill(closed[..., None] | used, -torch.inf)


def _place(words: Tensor, previous: Tensor) -> Tensor:
    start, end = previous[..., 0], previous[..., 1]
    return ((start >= 0) & (words < end + _REACH)) * (1 + (words > start).long() + (words >= end) + (words > end))


class BertPointerForNestedNER(NestedModel):
    config_class, head_class = BertPointerConfig, PointerHead
