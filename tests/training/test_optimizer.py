import pytest
import torch

from hf_ner.training.optimizer import clip_within_step


@pytest.mark.parametrize("max_norm", [0.5, 100.0])
def test_clipping_within_the_step_equals_clipping_before_it(max_norm):
    torch.manual_seed(0)
    ours, stock = ([torch.nn.Parameter(torch.ones(size)) for size in (40, 3)] for _ in range(2))
    fused, plain = torch.optim.AdamW(ours, lr=0.1, fused=True), torch.optim.AdamW(stock, lr=0.1)
    for scale in (0.01, 5, 1):
        for own, other in zip(ours, stock, strict=True):
            own.grad = scale * torch.randn_like(own)
            other.grad = own.grad.clone()
        torch.testing.assert_close(clip_within_step(fused, max_norm), torch.nn.utils.clip_grad_norm_(stock, max_norm))
        fused.step()
        plain.step()
    torch.testing.assert_close(ours, stock)
