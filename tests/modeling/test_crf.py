"""The CRF layer, beside pytorch-crf."""

import math

import numpy as np
import pytest
import torch
import torchcrf
from torch.testing import assert_close
from transformers import PreTrainedConfig, PreTrainedModel

from hf_ner.modeling.chain import CRF, IGNORE, Chain, Constraints
from hf_ner.modeling.errors import NerError

BIO = Constraints(np.array([1, 1, 0], bool), np.array([[1, 1, 0], [1, 1, 1], [1, 1, 1]], bool), np.ones(3, bool))
TEMPTING_I = torch.tensor([[[5.0, 0, 0], [0, 4, 5]]])  # the argmax is O I


@pytest.fixture(params=["torch", "numba", "pytorch-crf"])
def backend(request):
    return request.param


@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
def test_equals_pytorch_crf(backend, reduction):
    torch.manual_seed(0)
    ours, theirs = CRF(7, backend=backend), torchcrf.CRF(7, batch_first=True)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    emissions, tags = torch.randn(5, 12, 7, requires_grad=True), torch.randint(7, (5, 12))
    mask = torch.arange(12) < torch.tensor([[12], [1], [7], [2], [11]])

    results = []
    for layer in (ours, theirs):
        likelihood = layer(emissions, tags, mask, reduction)
        results.append((likelihood, torch.autograd.grad(likelihood.sum(), [emissions, *layer.parameters()])))
    assert_close(*results, atol=1e-4, rtol=1e-5)
    assert [row[row != IGNORE].tolist() for row in ours.decode(emissions, mask)] == theirs.decode(emissions, mask)


def test_a_new_constrained_layer_loads_into_pytorch_crf_as_zeros():
    theirs = torchcrf.CRF(3)
    theirs.load_state_dict(CRF(3, BIO).state_dict())
    assert not any(parameter.any() for parameter in theirs.parameters())


def test_training_leaves_forbidden_transitions_alone(backend):
    crf = CRF(3, BIO, backend)
    with torch.inference_mode():  # validation may come first, and what it caches must still serve training
        assert crf.decode(TEMPTING_I).tolist() == [[0, 1]]
    crf(TEMPTING_I, torch.tensor([[1, 2]])).backward()
    assert (crf.transitions.grad != 0).tolist() == [[True, True, False], [True, True, True], [False, False, False]]
    assert (crf.start_transitions.grad != 0).tolist() == BIO.start.tolist()


def test_a_forbidden_gold_path_is_an_error(backend):
    with pytest.raises(NerError, match="may not follow the tag 0"):
        CRF(3, BIO, backend)(TEMPTING_I, torch.tensor([[0, 2]]))


@pytest.mark.parametrize("reduction", ["sum", "mean", "token_mean"])
def test_a_batch_with_nothing_to_score(backend, reduction):
    crf = CRF(3, BIO, backend)
    likelihood = crf(TEMPTING_I, torch.full((1, 2), IGNORE), reduction=reduction)
    likelihood.backward()
    assert likelihood == 0
    assert not any(parameter.grad.any() for parameter in crf.parameters())


def test_accumulated_gradients_do_not_depend_on_the_batch_size(backend):
    torch.manual_seed(0)
    emissions, tags = torch.randn(4, 6, 3), torch.randint(2, (4, 6))
    gradients = []
    for size in (1, 2):
        crf = CRF(3, BIO, backend)
        for batch in zip(emissions.split(size), tags.split(size), strict=True):
            crf(*batch).backward()
        gradients.append([parameter.grad for parameter in crf.parameters()])
    assert_close(*gradients)


def test_half_precision_parameters_compute_in_float32(backend):
    crf = CRF(3, backend=backend).bfloat16()
    likelihood = crf(torch.zeros(1, 100, 3, dtype=torch.bfloat16), torch.zeros(1, 100, dtype=torch.long))
    likelihood.backward()
    assert likelihood.item() == pytest.approx(-100 * math.log(3))
    assert crf.transitions.grad[0].tolist() == pytest.approx([88, -11, -11])


class Tagger(PreTrainedModel):
    config_class = PreTrainedConfig

    def __init__(self, config):
        super().__init__(config)
        self.crf = CRF(3, BIO)
        self.post_init()


def test_scores_and_constraints_survive_from_pretrained(tmp_path):
    model = Tagger(PreTrainedConfig())
    torch.nn.init.constant_(model.crf.transitions, 0.25)
    model.save_pretrained(tmp_path)
    crf = Tagger.from_pretrained(tmp_path).crf
    assert crf.chain().transitions.tolist() == [[0.25, 0.25, -math.inf], [0.25] * 3, [0.25] * 3]
    assert crf.decode(TEMPTING_I).tolist() == [[0, 1]]


def test_constraints_follow_the_parameters_off_the_meta_device():
    with torch.device("meta"):
        crf = CRF(3, BIO)
        crf.chain()
    crf.load_state_dict(CRF(3).state_dict(), assign=True)
    assert crf.decode(TEMPTING_I).tolist() == [[0, 1]]


def test_a_chain_of_constraints_alone(backend):
    chain = Chain.from_constraints(BIO, "cpu", backend)
    assert chain.backend == backend
    assert chain.log_partition(torch.zeros(1, 2, 3)).item() == pytest.approx(math.log(5))


def test_the_back_end_can_be_changed():
    crf = CRF(3, BIO, "fastest")
    with pytest.raises(NerError, match="no CRF back end 'fastest'"):
        crf.decode(TEMPTING_I)
    crf.backend = "torch"
    assert crf.decode(TEMPTING_I).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CRF(0), "at least one tag"),
        (lambda: CRF(4, BIO), "constraints must be for its 4 tags"),
        (lambda: CRF(3)(TEMPTING_I, torch.tensor([[0, 0]]), reduction="average"), "no reduction 'average'"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(NerError, match=message):
        call()
