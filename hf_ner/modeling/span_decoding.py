"""The decoders of the heads that score spans. They search in NumPy, and call the head's `steps` for its scores."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import groupby, product
from operator import attrgetter
from typing import Any

import numpy as np

from .decoding import Decoder, Features, Network, doubted_words, on_host, spans_by_text
from .errors import NerError
from .lattice import Lattice, Path
from .spans import Overlap, Range, Schema, Span, TagOptions, outer_first
from .windows import batches_by_length

# Under this, every span of a text would be a candidate.
_LOWEST_THRESHOLD = 0.01
_MARGIN_WORDS = 100
# A CPU scores at once what stays in its cache, and a GPU what keeps it busy. A longer text is read in stretches.
_CPU_WORDS, _GPU_CELLS = 512, 2**18
FIRST_TYPE_CHANNEL = 2  # in a table that opens with fragments and gaps
_TURNS = ("fragment", "gap"), ("gap", "fragment")
# A dense table spells exponentially many entities. From one start, so many paths go on at each word, and so many end.
_PATHS_PER_WORD, _ENTITIES_PER_WORD = 4, 32


@dataclass(eq=False)
class SpanScoringDecoder(Decoder):
    """For a head with no tag for each word. A subclass can `search` for entities."""

    overlap: Overlap = field(default="flat", kw_only=True)
    shared_spans: bool = field(default=False, kw_only=True)

    @property
    def margin(self) -> int:
        return _MARGIN_WORDS

    @property
    def schema(self) -> Schema:
        return Schema(self.labels, overlap=self.overlap, shared_spans=self.shared_spans)

    def search(self, network: Network, features: Features, lengths: np.ndarray, least: float) -> list[list[Span]]:
        """Each text's entities. `least` is the caller's `min_score`, or 0."""
        raise NotImplementedError

    def candidates(self, network: Network, features: Features, lengths: np.ndarray, floor: float) -> list[list[Span]]:
        """Each text's entities that score at least `floor`, whether they fit together or not."""
        return self.search(network, features, lengths, floor)

    def near_misses(
        self, network: Network, features: Features, lengths: np.ndarray, options: TagOptions
    ) -> list[list[Span]]:
        """Where in each text an entity is at least as likely as `options` ask."""
        found = []
        for spans in self.candidates(network, features, lengths, options.near_misses or 1):
            places: dict[Range, dict[str | None, float]] = defaultdict(dict)
            for span in sorted(spans, key=attrgetter("score")):
                if span.label not in options.ignore_labels:
                    places[span[:2]][span.label] = span.score
            found.append([Span(*place, None, max(types.values()), {"types": types}) for place, types in places.items()])
        return found

    def find(self, network: Network, features: Features, lengths: np.ndarray, options: TagOptions) -> list[list[Span]]:
        if options.per_word:
            raise NerError('This model has no single tag per word, so it cannot serve aggregation_strategy="none".')
        found = self.search(network, features, lengths, options.min_score or 0)
        if options.near_misses:
            for spans, more in zip(found, self.near_misses(network, features, lengths, options), strict=True):
                spans += more
        return found


@dataclass(eq=False)
class SpanDecoder(SpanScoringDecoder):
    """Picks among the cells of a table that has a probability for each start, width and type."""

    widest: int
    threshold: float
    inner_share: float

    @property
    def margin(self) -> int:
        return max(_MARGIN_WORDS, self.widest)

    def search(self, network: Network, features: Features, lengths: np.ndarray, least: float) -> list[list[Span]]:
        threshold, schema = least or max(self.threshold, _LOWEST_THRESHOLD), self.schema
        candidates = self.candidates(network, features, lengths, least or threshold * self.inner_share)
        return [schema.resolve(sure_spans(spans, threshold, self.inner_share)) for spans in candidates]

    def candidates(self, network: Network, features: Features, lengths: np.ndarray, floor: float) -> list[list[Span]]:
        return spans_by_text(self.cells(network, features, lengths, floor), self.labels, lengths)

    def cells(self, network: Network, features: Features, lengths: np.ndarray, floor: float) -> tuple[np.ndarray, ...]:
        """The start, end, channel and probability (count,) of the cells that reach `floor`, for `spans_by_text`."""
        is_cpu = getattr(features, "is_cpu", True)
        budget = max(4 * self.widest, _CPU_WORDS if is_cpu else _GPU_CELLS // self.widest)
        size, ends = budget - self.widest + 1, lengths.cumsum()
        firsts = np.concatenate([np.arange(end - length, end, size) for end, length in zip(ends, lengths, strict=True)])
        stops = np.minimum(firsts + budget, ends[np.searchsorted(ends, firsts, side="right")])
        found = []
        for batch in batches_by_length((stops - firsts).tolist(), budget):
            places = np.arange(stops[batch[0]] - firsts[batch[0]])
            cells, scores = network(
                "cells", features, firsts[batch], stops[batch], places, np.array([floor], np.float32)
            )
            rows, starts, offsets, channels = cells[own := cells[:, 1] < size].T
            starts = starts + firsts[batch][rows]
            found.append((starts, starts + offsets + 1, channels, scores[own]))
        return tuple(map(np.concatenate, zip(*found, strict=True)))


def sure_spans(spans: Iterable[Span], threshold: float, inner_share: float) -> Iterator[Span]:
    """Those that reach `threshold`, or that share of it if they lie inside one that does."""
    furthest_end = furthest_start = 0
    for span in sorted(spans, key=outer_first):
        is_inside_sure = span.end <= furthest_end and span[:2] != (furthest_start, furthest_end)
        if span.score >= threshold and span.end > furthest_end:
            furthest_start, furthest_end = span[:2]
        if span.score >= threshold * (inner_share if is_inside_sure else 1):
            yield span


@dataclass(eq=False)
class FragmentDecoder(SpanDecoder):
    """A discontinuous entity is a path of fragments and gaps through an extent, and scores the product of them all."""

    detail = "fragments"

    def candidates(self, network: Network, features: Features, lengths: np.ndarray, floor: float) -> list[list[Span]]:
        starts, ends, channels, scores = self.cells(network, features, lengths, floor)
        types, has_gap = np.divmod(channels - FIRST_TYPE_CHANNEL, 2)
        is_part = channels < FIRST_TYPE_CHANNEL
        is_whole, is_extent = ~is_part & (has_gap == 0), ~is_part & (has_gap == 1)
        reach = np.zeros(lengths.sum(), int)
        np.maximum.at(reach, starts[is_extent], ends[is_extent])
        is_part &= ends <= np.maximum.accumulate(reach)[starts]  # Outside the extents, their scores mean nothing.

        def chosen(where: np.ndarray, kinds: np.ndarray, names: Sequence[Any]) -> list[list[Span]]:
            return spans_by_text((starts[where], ends[where], kinds[where], scores[where]), names, lengths)

        found = chosen(is_whole, types, self.labels)
        extents, parts = chosen(is_extent, types, self.labels), chosen(is_part, channels, ("fragment", "gap"))
        for spans, own_extents, own_parts in zip(found, extents, parts, strict=True):
            spans += _fill_extents(own_extents, own_parts, floor)
        return found


def _fill_extents(extents: list[Span], parts: list[Span], floor: float) -> Iterator[Span]:
    """The likeliest entities that one text's `extents` and its fragments and gaps spell, down to `floor`."""
    from_word = defaultdict(list)
    for part in parts:
        from_word[part.label, part.start].append(part)
    for start, group in groupby(sorted(extents, key=outer_first), attrgetter("start")):
        own = list(group)
        stop, least = own[0].end, floor / max(extent.score for extent in own)
        # By the kind of part that comes next and its first word: the paths that lead there, with their edges.
        paths: dict[tuple[str, int], list[tuple[float, tuple[int, ...]]]] = defaultdict(list)
        paths["fragment", start].append((1.0, (start,)))
        for word, (kind, following) in product(range(start, stop), _TURNS):
            for score, edges in nlargest(_PATHS_PER_WORD, paths.get((kind, word), ())):
                for part in from_word[kind, word]:
                    if part.end <= stop and score * part.score >= least:
                        paths[following, part.end].append((score * part.score, (*edges, part.end)))
        filled = (
            (score * extent.score, edges, extent.label)
            for extent in own
            for score, edges in paths["gap", extent.end]
            if len(edges) > 2 and score * extent.score >= floor
        )
        for score, edges, label in nlargest(_ENTITIES_PER_WORD, filled):
            yield Span(start, edges[-1], label, score).over(list(zip(edges[::2], edges[1::2], strict=True)))


@dataclass(eq=False)
class LayeredDecoder(SpanScoringDecoder):
    lattices: list[Lattice]  # from the outermost layer in

    def search(self, network: Network, features: Features, lengths: np.ndarray, least: float) -> list[list[Span]]:
        layers = [lattice.entities(path, lengths) for lattice, path in self._paths(network, features, lengths)]
        candidates = spans_by_text(map(np.concatenate, zip(*layers, strict=True)), self.labels, lengths)
        return list(map(self.schema.resolve, candidates))

    def near_misses(
        self, network: Network, features: Features, lengths: np.ndarray, options: TagOptions
    ) -> list[list[Span]]:
        *_, outermost = self._paths(network, features, lengths)
        return doubted_words(*outermost, lengths, self.labels, options)

    def _paths(self, network: Network, features: Features, lengths: np.ndarray) -> Iterator[tuple[Lattice, Path]]:
        inputs, seams = [features], lengths.cumsum()[:-1]
        for depth, lattice in reversed(list(enumerate(self.lattices))):
            (emissions,) = network(f"layers.{depth}", *inputs)
            path = lattice.search(emissions, lengths)
            yield lattice, path
            if depth:
                beliefs = np.pad(path.beliefs.astype(np.float32), ((1, 1), (0, 0)))
                around = np.stack([beliefs[:-2], beliefs[1:-1], beliefs[2:]], axis=2)  # (words, tags, 3)
                around[seams, :, 0] = around[seams - 1, :, 2] = 0
                inputs = [features, around]


@dataclass(eq=False)
class HierarchicalDecoder(SpanScoringDecoder):
    """Its features open with the scores of the lattice's tags."""

    lattice: Lattice
    paths: list[list[int]]  # for each label, the labels from the top of the tree down to it
    threshold: float
    detail = "path"

    def search(self, network: Network, features: Features, lengths: np.ndarray, least: float) -> list[list[Span]]:
        starts, ends, tops, scores = self.lattice.entities(self._path(features, lengths), lengths)
        if not len(starts):
            return [[] for _ in lengths]
        leaves, shares = network("best_leaves", features, np.stack([starts, ends, tops], axis=1))
        typed = zip(leaves.tolist(), (scores[:, None] * shares).astype(np.float32).tolist(), strict=True)
        found = spans_by_text((starts, ends, leaves, scores), self.labels, lengths)
        return [[own for span in spans if (own := self._typed(span, next(typed), least))] for spans in found]

    def _typed(self, span: Span, best: tuple[int, list[float]], least: float) -> Span | None:
        """`best` is a leaf, with a score for each level. Under `least` a type backs off to a coarser one."""
        levels = zip(self.paths[best[0]], best[1], strict=False)
        sure = [(self.labels[node], score) for node, score in levels if score >= least]
        if not sure or sure[-1][1] < (least or self.threshold):
            return None
        path = [{"label": label, "score": score} for label, score in sure]
        return Span(span.start, span.end, *sure[-1], {"path": path})

    def near_misses(
        self, network: Network, features: Features, lengths: np.ndarray, options: TagOptions
    ) -> list[list[Span]]:
        tops = list(dict.fromkeys(self.labels[path[0]] for path in self.paths))
        is_typed = self.lattice.table[:, 0].max() + 1 == len(tops)
        words = doubted_words(self.lattice, self._path(features, lengths), lengths, tops if is_typed else (), options)
        spans = super().near_misses(network, features, lengths, options)
        return [own + more for own, more in zip(spans, words, strict=True)]

    def rescore(self, span: Span, change: Callable[[float], float]) -> Span:
        path = [step | {"score": change(step["score"])} for step in span.details["path"]]
        return Span(span.start, span.end, span.label, path[-1]["score"], {"path": path})

    def _path(self, features: Features, lengths: np.ndarray) -> Path:
        return self.lattice.search(on_host(features[:, : len(self.lattice.start)]), lengths)
