import copy

import pytest
import torch
from torch import nn

from hf_ner.modeling.cpu_layers import speed_up_on_cpu


@pytest.mark.parametrize("bias", [True, False])
def test_linear_equals_torchs(bias):
    torch.manual_seed(0)
    plain = nn.Linear(192, 320, bias=bias)
    fast = copy.deepcopy(plain)
    speed_up_on_cpu(fast)
    results = []
    for layer in (plain, fast):
        inputs = torch.linspace(-1, 1, 7 * 31 * 192).sin().view(31, 7, 192).transpose(0, 1).requires_grad_()
        output = layer(inputs)
        results.append([output, *torch.autograd.grad(output.square().mean(), [inputs, *layer.parameters()])])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    layer = nn.Dropout(share)
    speed_up_on_cpu(layer)
    torch.manual_seed(0)
    ones = torch.ones(100_003, 4)
    output = layer(ones)
    assert (output == 0).float().mean(0).tolist() == pytest.approx([share] * 4, abs=0.01)
    assert output.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(layer.eval()(ones), ones)
