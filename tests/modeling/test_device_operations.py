"""Off the CPU, no operation is repeated for each word. A subclass of `Tensor` stands in for the device."""

import pytest
import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from torch import Tensor
from torch.testing import assert_close

import hf_ner
from hf_ner.modeling.chain import Chain, HostChain
from hf_ner.modeling.spans import TagOptions
from tests import tiny


class OnDevice(Tensor):
    """Counts the operations on it, and on all that comes of it until that is fetched."""

    is_cpu, operations = False, 0

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        OnDevice.operations += 1
        result = super().__torch_function__(function, types, args, kwargs)
        return result.as_subclass(Tensor) if function is Tensor.cpu else result


def count(work, *arguments):
    OnDevice.operations = 0
    return work(*arguments), OnDevice.operations


@pytest.mark.parametrize("head", tiny.HEADS)
def test_decoding(trained, head):
    torch.manual_seed(0)
    model, counts = hf_ner.load(trained(head)).model, []
    if head == "fragments":  # It finds spans that cross their own copies, and rounding would choose among those.
        model.config.overlap = "crossing"
    decoder, network, encoder = model.classifier.decoder(), model.classifier.network(), model.text_encoder()
    with torch.no_grad():
        sentence, _ = model.encode(**tiny.inputs(encoder, "We met in Oslo"))
    for texts, copies in [(1, 5), (1, 240), (200, 5)]:
        features, lengths = sentence.repeat(texts * copies, 1), [copies * len(sentence)] * texts
        features += 0.01 * torch.randn_like(features)  # or else rival spans would tie
        found, operations = count(decoder.decode, network, features.as_subclass(OnDevice), lengths, TagOptions())
        expected = decoder.decode(network, features, lengths, TagOptions())
        assert [{span[:3] for span in row} for row in found] == [{span[:3] for span in row} for row in expected]
        assert len(found[0]) >= copies
        counts.append(operations)
    assert 0 < min(counts) == max(counts) < 200


def test_the_pointer_stays_on_the_cpu_under_a_device_map(trained, monkeypatch):
    model = hf_ner.load(trained("generative")).model
    with torch.no_grad():
        features, _ = model.encode(**tiny.inputs(model.text_encoder(), "We met in Oslo"))
    for layer in model.classifier.children():  # Each now sends its inputs away, as it would to its GPU.
        add_hook_to_module(layer, hook := AlignDevicesHook("cpu"))
        hook.execution_device = "meta"
    monkeypatch.setattr(torch.nn.Parameter, "is_cpu", False)
    (found,) = model.classifier.decoder().decode(model.classifier.network(), features, [4], TagOptions())
    assert [span[:3] for span in found] == [(3, 4, "LOC")]


@pytest.mark.parametrize("installed", [True, False])
def test_the_chain_on_a_device_with_no_kernel(monkeypatch, installed):
    if not installed:
        monkeypatch.setattr(Chain, "find_backend", lambda chain: Chain)

    def step(emissions, scores, chain_class):
        chain = Chain(*scores)
        chain.__class__ = chain_class or type(chain)
        tags = chain.viterbi(emissions, mask=None)
        loss = chain.log_likelihood(emissions, tags).sum() + chain.log_partition(emissions).sum()
        return tags, chain.marginals(emissions), chain.max_marginals(emissions), torch.autograd.grad(loss, scores)

    torch.manual_seed(0)
    scores, counts = [torch.randn(shape, requires_grad=True) for shape in [3, (3, 3), 3]], []
    for length in (4, 40):
        emissions = torch.randn(2, length, 3)
        results, operations = count(step, emissions.as_subclass(OnDevice), scores, HostChain)
        assert_close(results, step(emissions, scores, None))
        counts.append(operations)
    assert 0 < counts[0] == counts[1] < 20
