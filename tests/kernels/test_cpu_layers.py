import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from hf_ner.kernels.cpu_layers import fast_cpu_layers

needs_avx512 = pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="needs AVX-512")


class OneDnnCalls(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += func.namespace == "mkldnn"
        return func(*args, **(kwargs or {}))


def large_input():
    return torch.linspace(-1, 1, 7 * 31 * 192).sin().view(31, 7, 192).transpose(0, 1)


@needs_avx512
@pytest.mark.parametrize("bias", [True, False])
def test_linear_runs_in_onednn_and_equals_torchs(bias):
    torch.manual_seed(0)
    layer, inputs, upstream = nn.Linear(192, 320, bias=bias), large_input().requires_grad_(), torch.randn(7, 31, 320)

    def output_and_gradients():
        output = layer(inputs)
        return [output, *torch.autograd.grad(output, [inputs, *layer.parameters()], upstream)]

    with OneDnnCalls() as calls, fast_cpu_layers():
        fast = output_and_gradients()
    assert calls.count == 3
    assert type(layer) is nn.Linear
    torch.testing.assert_close(fast, output_and_gradients(), rtol=1e-4, atol=1e-4)


def test_small_products_and_autocast_stay_with_torch():
    layer = nn.Linear(192, 320)
    with OneDnnCalls() as calls, fast_cpu_layers():
        layer(large_input()[0])
        with torch.autocast("cpu", torch.bfloat16):
            assert layer(large_input()).dtype == torch.bfloat16
    assert calls.count == 0


def test_an_exported_graph_holds_only_torchs_own_operations():
    class Model(nn.Sequential):
        def forward(self, inputs):
            with fast_cpu_layers():
                return super().forward(inputs)

    graph = torch.export.export(Model(nn.Linear(192, 320), nn.Dropout(0.1)), (large_input(),)).graph
    called = [node.target for node in graph.nodes if node.op == "call_function"]
    assert called == [torch.ops.aten.linear.default, torch.ops.aten.dropout.default]


@pytest.mark.parametrize("share", [0.1, 0.5])
@pytest.mark.parametrize("autocasts", [False, True])
def test_dropout_drops_its_share_anew_and_keeps_the_mean(share, autocasts):
    layer, ones = nn.Dropout(share), torch.ones(100_003, 4)
    torch.manual_seed(0)
    with torch.autocast("cpu", enabled=autocasts), fast_cpu_layers():
        output, again = layer(ones), layer(ones)
        assert torch.equal(layer.eval()(ones), ones)
    assert (output == 0).float().mean(0).tolist() == pytest.approx([share] * 4, abs=0.01)
    assert ((output == 0) & (again == 0)).float().mean().item() == pytest.approx(share**2, abs=0.003)
    assert output.mean().item() == pytest.approx(1, abs=0.01)


def test_dropout_draws_once_for_four_values():
    torch.manual_seed(0)
    with fast_cpu_layers():
        nn.Dropout(0.5)(torch.ones(400))
    after = torch.get_rng_state()
    torch.manual_seed(0)
    torch.empty(101, dtype=torch.int64).random_(-(2**63), None)
    assert torch.equal(after, torch.get_rng_state())


@pytest.mark.parametrize("is_boolean", [True, False])
def test_attention_in_bf16_equals_torchs_and_drops_its_share(is_boolean):
    torch.manual_seed(0)
    query, key, value = inputs = torch.randn(3, 2, 4, 40, 16, requires_grad=True).unbind()
    visible = (torch.rand(2, 1, 40, 40) < 0.5) | torch.eye(40, dtype=torch.bool)
    mask = visible if is_boolean else torch.zeros(visible.shape).masked_fill(~visible, -torch.inf)
    attend = nn.functional.scaled_dot_product_attention
    with torch.autocast("cpu", torch.bfloat16), fast_cpu_layers():
        fast = attend(query, key, value, attn_mask=mask, dropout_p=1e-9, scale=0.2)
        weights = attend(query, key, torch.eye(40), attn_mask=mask, dropout_p=0.25)
    exact = attend(query, key, value, attn_mask=mask, scale=0.2)
    ours, theirs = ([out.float(), *torch.autograd.grad(out.square().sum(), inputs)] for out in (fast, exact))
    torch.testing.assert_close(ours, theirs, atol=0.08, rtol=0.03)
    assert (weights[visible.expand_as(weights)] == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert not weights[~visible.expand_as(weights)].any()
