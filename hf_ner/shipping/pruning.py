"""A smaller copy of a model: its first layers, each with the feed-forward units that matter most."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers import PreTrainedModel

from hf_ner.kernels.cpu_layers import fast_cpu_layers
from hf_ner.modeling.model import pool_words
from hf_ner.shipping.teaching import Inputs, Network, encoder_of, mixed_precision

_WIDTH_NAMES = ("hidden_dim", "intermediate_size")
# Matrix products are fastest in blocks of this many units.
_BLOCK = 64
# How strongly a refitted layer is held to its old weights, as a share of its inputs' variance.
_RIDGE = 0.01


class Size(NamedTuple):
    layers: int
    units: int  # in each feed-forward block


class FeedForward(NamedTuple):
    up: list[nn.Linear]  # a gated block has two, or one that is twice as wide
    down: nn.Linear


class Sizes:
    """The sizes that a model can be pruned to, and what they cost. An encoder of another build has only its own."""

    def __init__(self, model: Network) -> None:
        encoder = encoder_of(model)
        blocks = feed_forwards(encoder)
        self.can_shrink = bool(blocks)
        self.full = Size(encoder.config.num_hidden_layers, blocks[0].down.in_features if blocks else 0)
        self._hidden = encoder.config.hidden_size
        # Weights in a layer: for each of its units, and in its attention.
        self._unit = _weights([*blocks[0].up, blocks[0].down]) / self.full.units if blocks else 0
        self._attention = _weights(layers_of(encoder)[0].modules()) - self._unit * self.full.units if blocks else 1

    def work(self, size: Size) -> float:
        """The multiplications for a subword, as a share of the full size's."""
        return size.layers * self._layer(size.units) / (self.full.layers * self._layer(self.full.units))

    def nearest(self, work: float, within: Size) -> Size:
        """The size that does about that share of the `work`, and can be pruned from `within`.

        Units are cheaper to lose than layers, until there are about as few as the hidden size.
        """
        weights = work * self.full.layers * self._layer(self.full.units)
        layers = round(min(self.full.layers * work ** (1 / 3), weights / self._layer(self._hidden)))
        layers = min(max(layers, 1), within.layers)
        block = min(_BLOCK, self._hidden // 4)
        units = round((weights / layers - self._attention) / self._unit / block) * block
        return Size(layers, min(max(units, block), within.units))

    def _layer(self, units: int) -> float:
        return self._attention + self._unit * units


def prune(model: Network, size: Size, sample: Sequence[Inputs]) -> Network:
    """A copy of `model` at `size`, which is still a model of its class.

    What is left is refitted by least squares on `sample`, so that it gives what the whole gave: the units that stay
    stand in for those that go, and the head learns to read an earlier layer.
    """
    targets = {name: outputs for name, (_, outputs) in _head_activity(model, sample).items()}
    model = deepcopy(model).requires_grad_(False)
    encoder = encoder_of(model)
    blocks = feed_forwards(encoder)[: size.layers]
    del layers_of(encoder)[size.layers :]
    _resize_configs(model, size)
    if (head := model.classifier).layer_mix is not None and size.layers < len(head.layer_mix):
        head.layer_mix = nn.Parameter(head.layer_mix[-size.layers :].clone()) if size.layers > 1 else None
        model.config.mixed_layers = size.layers
    _refit_head(model, sample, targets)
    for block, (activations, importance) in zip(blocks, _measure_units(model, blocks, sample), strict=True):
        _keep_units(block, importance.topk(size.units).indices.sort().values, activations)
    _refit_head(model, sample, targets)
    return model


def layers_of(encoder: PreTrainedModel) -> nn.ModuleList:
    """The encoder's layers, or none if they are not in one list, as where they share their weights."""
    count = getattr(encoder.config, "num_hidden_layers", None)
    lists = [module for module in encoder.modules() if isinstance(module, nn.ModuleList) and len(module) == count]
    return lists[0] if len(lists) == 1 else nn.ModuleList()


def feed_forwards(encoder: PreTrainedModel) -> list[FeedForward]:
    """Each layer's block, or none. Whatever they are called, they are what grows with that width in the config."""
    setting = next((name for name in _WIDTH_NAMES if isinstance(getattr(encoder.config, name, None), int)), None)
    if setting is None or not layers_of(encoder):
        return []
    config = deepcopy(encoder.config)
    setattr(config, setting, getattr(config, setting) + 1)
    with torch.device("meta"):
        wider = type(encoder)(config)
    blocks = []
    for layer, wider_layer in zip(layers_of(encoder), layers_of(wider), strict=True):
        own = {name: module for name, module in layer.named_modules() if isinstance(module, nn.Linear)}
        pairs = [(module, wider_layer.get_submodule(name)) for name, module in own.items()]
        up = [module for module, other in pairs if module.out_features != other.out_features]
        down = [module for module, other in pairs if module.in_features != other.in_features]
        if not up or len(down) != 1:
            return []
        blocks.append(FeedForward(up, down[0]))
    return blocks


def _resize_configs(model: Network, size: Size) -> None:
    for config in (encoder_of(model).config, model.config.encoder_config):
        config.num_hidden_layers = size.layers
        setattr(config, next(name for name in _WIDTH_NAMES if hasattr(config, name)), size.units)
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[: size.layers]


def _measure_units(
    model: Network, blocks: Sequence[FeedForward], sample: Sequence[Inputs]
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each block, its activations (subwords, units), and how far losing each unit would move the features."""
    activations: list[list[Tensor]] = [[] for _ in blocks]
    importance = torch.zeros(len(blocks), blocks[0].down.in_features, device=model.device)
    random = torch.Generator().manual_seed(0)
    blocks[0].up[0].requires_grad_(True)  # so that all that follows it has a gradient
    for inputs in sample:
        with recording(block.down for block in blocks) as calls, mixed_precision(model.device):
            features = model.encode(**inputs)[0]
        units = [calls[block.down][0] for block in blocks]
        # Along a random direction, the squared slope is on average that of all the features together.
        direction = torch.randn(features.shape, generator=random).to(features)
        for index, slopes in enumerate(torch.autograd.grad(features, units, direction)):
            activations[index].append(units[index].detach().flatten(0, -2))
            importance[index] += (activations[index][-1].float() * slopes.flatten(0, -2)).square().sum(0)
    return zip(map(torch.cat, activations), importance, strict=True)


@torch.no_grad()
def _keep_units(block: FeedForward, kept: Tensor, activations: Tensor) -> None:
    down = block.down
    with mixed_precision(kept.device):
        outputs = down(activations)
    for up in block.up:
        rows = torch.cat([kept + start for start in range(0, up.out_features, down.in_features)])
        up.weight, up.out_features = nn.Parameter(up.weight[rows]), len(rows)
        up.bias = None if up.bias is None else nn.Parameter(up.bias[rows])
    down.weight, down.in_features = nn.Parameter(down.weight[:, kept]), len(kept)
    _refit(down, activations[:, kept], outputs)


@torch.no_grad()
def _head_activity(model: Network, sample: Sequence[Inputs]) -> dict[str, tuple[Tensor, Tensor]]:
    """By name, what goes into and comes out of the linear layers that read the encoder's output, at each word."""
    inside = set(encoder_of(model).modules())
    names: dict[nn.Module, str] = {module: name for name, module in model.named_modules() if type(module) is nn.Linear}
    activity = defaultdict(list)
    for inputs in sample:
        with recording(names.keys() - inside) as calls, mixed_precision(model.device):
            model.encode(**inputs)
        words = next(iter(calls.values()), [None])[0]
        for module, call in calls.items():
            if call[0] is words:
                # A stock classifier reads every subword, and only each word's first one counts.
                pooled = [pool_words(x, inputs["word_positions"], "first") if x.ndim == 3 else x for x in call]
                activity[names[module]].append(pooled)
    return {name: (torch.cat([x for x, _ in rows]), torch.cat([y for _, y in rows])) for name, rows in activity.items()}


def _refit_head(model: Network, sample: Sequence[Inputs], targets: dict[str, Tensor]) -> None:
    for name, (inputs, _) in _head_activity(model, sample).items():
        _refit(cast(nn.Linear, model.get_submodule(name)), inputs, targets[name])


@torch.no_grad()
def _refit(layer: nn.Linear, inputs: Tensor, outputs: Tensor) -> None:
    """Changes `layer` to give `outputs` for `inputs` as nearly as it can, by ridge regression on its present errors."""
    with fast_cpu_layers():
        inputs = inputs.float()
        errors = outputs - layer(inputs)
        mean = inputs.mean(0) * (layer.bias is not None)
        columns = (inputs - mean).T.contiguous()  # (inputs, samples)
        gram, products = linear(columns, columns), linear(columns, errors.T.contiguous())
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + torch.finfo().eps)
    change = torch.linalg.solve(gram, products).T
    layer.weight.add_(change)
    if layer.bias is not None:
        layer.bias.add_(errors.mean(0) - change @ mean)


@contextmanager
def recording(modules: Iterable[nn.Module]) -> Iterator[dict[nn.Module, tuple[Tensor, Tensor]]]:
    """The input and output of each of `modules` that is called in the block, in the order of the calls."""
    calls: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def record(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor | tuple[Tensor, ...]) -> None:
        calls[module] = inputs[0], output[0] if isinstance(output, tuple) else output

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(record))
        yield calls


def _weights(modules: Iterable[nn.Module]) -> int:
    return sum(module.weight.numel() for module in modules if isinstance(module, nn.Linear))
