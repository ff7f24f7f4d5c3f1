"""Many types in a tree: a small CRF finds the spans, and each span is then typed down the tree."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from .chain import CRF
from .errors import NerError, option
from .head_crf import IMPOSSIBLE, FlatConfig, FlatHead, TagSet, read_spans
from .heads import (
    ClassWeighting,
    ImbalanceOptions,
    SizeOptions,
    SpanVectors,
    ThresholdedConfig,
    class_weights,
    focal_loss,
    pooled_missing,
)
from .model import NerModel, Targets
from .span_decoding import HierarchicalDecoder
from .spans import Schema
from .tree import parents_from_names, parents_in, path_to

# A CRF costs the square of its tags. With more top-level types than this, it finds untyped spans.
_MAX_CHAIN_TYPES = 32
# The CRF teaches the top level too, and nothing else teaches those below it.
_FINER_LEVEL_WEIGHT = 2.0


class BertHierarchicalConfig(ImbalanceOptions, SizeOptions, ThresholdedConfig, FlatConfig):
    """`labels` has the types of the tags in `id2label`, and then any of their parents that those lack."""

    model_type = "hf-ner-hierarchical"
    untuned_threshold: ClassVar = 0.0
    head_defaults: ClassVar = {"pooling": "mean", "word_dropout": 0.0}

    hierarchy: dict[str, Any] | None = option(None, "Parent → children. By default, read from the labels' names.")
    class_weights: ClassWeighting = option("effective", "Weigh types by effective number, inverse frequency or not.")
    coarse_to_fine: float = option(0.05, "The share of training over which each finer level fades in.", within=(0, 1))
    type_smoothing: float = option(0.1, "The share of the typing loss that aims at all siblings alike.", within=(0, 1))

    @property
    def labels(self) -> list[str]:
        return list(self._tree())

    @property
    def schema(self) -> Schema:
        return super().schema._replace(parents={label: parent for label, parent in self._tree().items() if parent})

    def _tree(self) -> dict[str, str | None]:
        """Each type's parent. Those that the data does not have could never be learned, and are left out."""
        labels = super().labels
        tree = parents_from_names(labels) if self.hierarchy is None else parents_in(self.hierarchy)
        if missing := [label for label in labels if label not in tree]:
            raise NerError(f"The hierarchy lacks these labels of the data: {', '.join(missing)}. Add them to it.")
        return {label: tree[label] for label in [*labels, *(up for label in labels for up in path_to(label, tree))]}


class HierarchicalHead(FlatHead):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        labels, parents, *_ = config.schema
        index = {label: position for position, label in enumerate(labels)}
        self.paths = [[index[name] for name in path_to(label, parents)] for label in labels]
        self.leaves = sorted(set(index.values()) - {index[parent] for parent in parents.values()})
        self.tops = list(dict.fromkeys(path[0] for path in self.paths))
        self.typed_chain = len(self.tops) <= _MAX_CHAIN_TYPES
        chain_types = [labels[top] for top in self.tops] if self.typed_chain else ["ENTITY"]
        self.tags = TagSet(chain_types, config.tag_scheme)

        self.emissions = nn.Linear(self.hidden_size, len(self.tags.names))
        self.crf = CRF(len(self.tags.names), self.tags.constraints(), config.crf_backend)
        self.spans = SpanVectors(self.hidden_size, config.head_size)
        self.nodes = nn.Linear(config.head_size, len(labels))

    def forward(self, words: Tensor) -> Tensor:
        return torch.cat([self.emissions(words), self.spans(words)], dim=-1)

    def loss(self, features: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        emissions, parts = features.split([len(self.tags.names), self.spans.feature_size], dim=-1)
        spans, labels = targets.spans, targets.spans[:, 3]
        chain_spans = torch.cat([spans[:, :3], spans.new_tensor(self._chain_labels())[labels, None]], dim=1)
        finding = self.tags.loss(self.chain(), emissions, mask, chain_spans, self._chain_missing(targets.missing))

        # A label that is a parent has a short path, and so trains only the levels that it knows.
        families = spans.new_tensor(self._families(top_is_given=False))
        steps = self._step_log_probabilities(parts, spans, families)
        right = focal_loss(self._along_paths(steps, labels), self.config.focal_gamma)  # (count, levels)
        any_sibling = -self._along_paths(_among_siblings(steps, families, "mean"), labels)
        weights, smoothing = class_weights(self.config).to(steps)[labels, None], self.config.type_smoothing
        typing = (1 - smoothing) * weights * right + smoothing * any_sibling
        return finding + (typing * self._level_weights(targets.progress).to(steps)).sum()

    def tag_scores(self, features: Tensor, mask: Tensor) -> Tensor:
        """The CRF's score for each tag's top level, less what its type lacks of the best one for the word's span."""
        emissions, parts = features.split([len(self.tags.names), self.spans.feature_size], dim=-1)
        chain_scores = self.chain().max_marginals(emissions, mask)  # (texts, words, chain tags)
        spans = read_spans(self.chain().viterbi(emissions, mask), self.tags.table)
        totals = self._leaf_log_probabilities(parts, spans)[1]  # (count, leaves)
        typing = totals.new_full((len(spans) + 1, len(self.paths)), IMPOSSIBLE)
        typing[0, self.leaves] = 0  # for the words outside all spans
        typing[1:, self.leaves] = (totals - totals.amax(1, keepdim=True)).clamp(min=IMPOSSIBLE)
        # Tagged as a type of its own, each span gives its number to its words.
        numbered = torch.cat([spans[:, :3], torch.arange(len(spans), device=spans.device)[:, None]], dim=1)
        roles = self.tags.roles
        owners = (self.tags.encode(numbered, mask).clamp(min=0) + roles - 1) // roles  # (texts, words)
        columns = [0, *(1 + label * roles + role for label in self._chain_labels() for role in range(roles))]
        return chain_scores[..., columns] + pad(typing[owners].repeat_interleave(roles, dim=2), (1, 0))

    def decoder(self) -> HierarchicalDecoder:
        lattice = self.tags.lattice(self.crf)
        return HierarchicalDecoder(self.config.labels, lattice, self.paths, self.config.threshold_in_use())

    def steps(self) -> dict[str, tuple[Tensor, ...]]:
        return {"best_leaves": (self(torch.zeros(5, self.hidden_size)), torch.tensor([[0, 1, 0], [1, 3, 0]]))}

    def best_leaves(self, features: Tensor, spans: Tensor) -> tuple[Tensor, Tensor]:
        """For `spans` (count, 3) with the CRF's types: the likeliest leaf, and the probability of each level to it."""
        _, parts = features.split([len(self.tags.names), self.spans.feature_size], dim=-1)
        steps, totals = self._leaf_log_probabilities(parts[None], pad(spans, (1, 0)))
        best = spans.new_tensor(self.leaves)[totals.argmax(1)]
        return best, self._along_paths(steps, best).cumsum(1).exp()

    def _leaf_log_probabilities(self, parts: Tensor, spans: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the steps (count, nodes), and of the leaves (count, leaves) under the type that the CRF chose."""
        steps = self._step_log_probabilities(parts, spans, spans.new_tensor(self._families(self.typed_chain)))
        leaves = spans.new_tensor(self.leaves)
        totals = pad(steps, (0, 1))[:, self._padded_paths(spans.device)[leaves]].sum(2)
        return steps, totals.masked_fill(spans.new_tensor(self._chain_labels())[leaves] != spans[:, 3:], -torch.inf)

    def _families(self, top_is_given: bool) -> list[int]:
        """A number that each node shares with its siblings. A type that the CRF has chosen has none, so is certain."""
        nodes = len(self.paths)
        return [path[-2] if len(path) > 1 else nodes + top_is_given * path[0] for path in self.paths]

    def _step_log_probabilities(self, parts: Tensor, spans: Tensor, families: Tensor) -> Tensor:
        """log P(node | its parent) (count, nodes): a softmax among siblings."""
        logits = self.nodes(nn.functional.gelu(self.spans.between(parts, *spans[:, :3].unbind(1))))
        shifted = logits - _among_siblings(logits.detach(), families, "amax")
        return shifted - _among_siblings(shifted.exp(), families, "sum").log()

    def _along_paths(self, steps: Tensor, nodes: Tensor) -> Tensor:
        """(count, levels), with 0 below the end of a path."""
        return pad(steps, (0, 1)).gather(1, self._padded_paths(steps.device)[nodes])

    def _padded_paths(self, device: torch.device) -> Tensor:
        levels = max(map(len, self.paths))
        return torch.tensor([path + [len(self.paths)] * (levels - len(path)) for path in self.paths], device=device)

    def _chain_labels(self) -> list[int]:
        return [self.tops.index(path[0]) if self.typed_chain else 0 for path in self.paths]

    def _chain_missing(self, missing: Tensor | None) -> Tensor | None:
        if missing is None:
            return None
        owners = self._chain_labels()
        families = ([leaf for leaf in self.leaves if owners[leaf] == owner] for owner in range(max(owners) + 1))
        return torch.stack([pooled_missing(missing, self.config, leaves) for leaves in families], dim=2)

    def _level_weights(self, progress: float) -> Tensor:
        """The top level counts from the start. Each level below fades in once the one above it has."""
        levels = torch.arange(max(map(len, self.paths)))
        fade = min(self.config.coarse_to_fine, 1 / len(levels))
        shares = (progress / fade - levels + 1).clamp(0, 1) if fade else torch.ones(len(levels))
        return shares * torch.where(levels > 0, _FINER_LEVEL_WEIGHT, 1)


def _among_siblings(values: Tensor, families: Tensor, reduction: str) -> Tensor:
    """For each of `values` (count, nodes), the `reduction` over its family."""
    index = families.expand_as(values)
    blank = values.new_zeros(values.shape[0], 2 * len(families))
    return blank.scatter_reduce(1, index, values, reduction, include_self=False).gather(1, index)


class BertHierarchicalForFineGrainedNER(NerModel):
    config_class, head_class = BertHierarchicalConfig, HierarchicalHead
