"""The BERT family's forward pass for tagging on a GPU in fp16, where the time goes to launching kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, scaled_dot_product_attention
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput, TokenClassifierOutput
from transformers.utils import ModelOutput

from hf_ner.kernels.packed import Names, Words

_MASK_ALIGNMENT = 16  # or else each layer would copy the mask

_lock = Lock()
_found: list[bool] = []


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """On recent GPUs torch may choose it, and it compiles anew for each shape, which nearly every batch changes.

    The setting is the whole process's, so the last thread to leave puts back what the first one found.
    """
    with _lock:
        _found.append(torch.backends.cuda.cudnn_sdp_enabled())
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        with _lock:
            torch.backends.cuda.enable_cudnn_sdp(_found.pop())


class HalfEncoder:
    """Call it under fp16 autocast, whose results it gives: products are in fp16, and sums and norms in fp32.

    Autocast would convert each weight with a launch of its own. Here one call converts them all, before every pass,
    so the copies are never out of date.
    """

    def __init__(self, encoder: PreTrainedModel, names: Names) -> None:
        self.heads = encoder.config.num_attention_heads
        self.weights: list[Tensor] = []
        self.copies: list[Tensor] = []
        self.layers: list[tuple[Any, ...]] = []
        for layer in encoder.get_submodule(names.layers):
            part: Any = layer.get_submodule
            groups = names.qkv, [names.merge], [names.widen], [names.narrow]
            products = [self._product([part(name) for name in group]) for group in groups]
            norms = map(part, (names.first_norm, names.last_norm))
            self.layers.append((*products, *((n.normalized_shape, n.weight, n.bias, n.eps) for n in norms)))

    @torch.inference_mode(False)  # The copies are written to at each call, in any mode.
    def _product(self, linears: list[nn.Linear]) -> list[Tensor]:
        """The weight and bias, in fp16, of one product for layers that read the same input."""
        joined = []
        for parts in [each.weight for each in linears], [each.bias for each in linears]:
            joined.append(torch.cat([*parts]).detach().half())
            self.weights += parts
            self.copies += joined[-1].chunk(len(parts))
        return joined

    def __call__(
        self,
        network: PreTrainedModel,
        words: Words,
        input_ids: Tensor | None,
        attention_mask: Tensor,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool = False,
        return_dict: bool = True,
    ) -> ModelOutput:
        torch._foreach_copy_(self.copies, self.weights)
        encoder, (rows, length) = network.base_model, attention_mask.shape
        states = encoder.embeddings(input_ids=input_ids, inputs_embeds=inputs_embeds)
        states = (encoder.embeddings_project(states) if "embeddings_project" in encoder._modules else states).float()
        mask = states.new_zeros(rows, 1, 1, length + -length % _MASK_ALIGNMENT, dtype=torch.float16)[..., :length]
        mask.masked_fill_(attention_mask[:, None, None] == 0, -torch.inf)

        hidden_states = []
        for qkv, merge, widen, narrow, first_norm, last_norm in self.layers:
            hidden_states += [states] if output_hidden_states else []
            by_head = linear(states.half(), *qkv).view(rows, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
            queries, keys, values = by_head.unbind()
            attended = scaled_dot_product_attention(queries, keys, values, mask).transpose(1, 2).flatten(2)
            states = torch.layer_norm(states + linear(attended, *merge), *first_norm)
            states = torch.layer_norm(states + linear(gelu(linear(states.half(), *widen)), *narrow), *last_norm)
        if encoder is not network:
            return TokenClassifierOutput(logits=network.classifier(states))
        return BaseModelOutput(states, (*hidden_states, states) if output_hidden_states else None)
