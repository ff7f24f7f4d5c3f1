"""The Triton kernels against the torch back end, in Triton's interpreter."""

import math
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

import pytest
import torch
from torch.testing import assert_close

from hf_ner.modeling.chain import IGNORE, Chain
from hf_ner.modeling.errors import NerError

pytest.importorskip("triton")

from hf_ner.kernels import triton_backend

INF = math.inf
# Padded, with holes and padding on both sides, one step, empty.
MASK = torch.tensor([[1, 1, 1, 0, 0], [0, 1, 0, 1, 0], [0, 0, 0, 0, 1], [0, 0, 0, 0, 0]]).bool()


@pytest.fixture(scope="module")
def interpreted():
    """Calls a function in a process of its own: Triton chooses between interpreter and compiler as it is imported."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as worker:
        with patch.dict("os.environ", TRITON_INTERPRET="1"):
            worker.submit(warnings.simplefilter, "ignore", RuntimeWarning).result()  # NumPy's, about log(0)
        yield lambda function, *arguments: worker.submit(function, *arguments).result()


def random_inputs(size, mask):
    """Start, transition and end scores, and emissions with NaN wherever they must not be read."""
    torch.manual_seed(0)
    emissions = torch.randn(*mask.shape, size).masked_fill(~mask[..., None], math.nan)
    return [torch.randn(size), torch.randn(size, size), torch.randn(size), emissions]


def with_gradients(values, inputs):
    return values.detach(), torch.autograd.grad(values @ torch.linspace(-1, 2, len(values)).to(values), inputs)


def likelihood(backend, inputs, tags):
    inputs = [part.detach().requires_grad_() for part in inputs]
    return with_gradients(Chain(*inputs[:3], backend).log_likelihood(inputs[3], tags), inputs)


def partition(backend, inputs, mask):
    inputs = [part.detach().requires_grad_() for part in inputs]
    return with_gradients(Chain(*inputs[:3], backend).log_partition(inputs[3], mask), inputs)


def viterbi(backend, inputs, mask):
    return Chain(*inputs[:3], backend).viterbi(inputs[3], mask)


def entity_scores(backend, inputs, tags):
    runs, barred = torch.tensor([[0, 0, 2], [0, 1, 3], [1, 0, 4]]), torch.tensor([2, -1, 1])
    return Chain(*inputs[:3], backend).run_probabilities(inputs[3], tags, runs, barred, tags != IGNORE)


def without_kernels(function, *arguments):
    with patch.object(triton_backend, "launch", side_effect=AssertionError):
        return function(*arguments)


@pytest.fixture
def assert_agrees(interpreted):
    def check(function, *arguments, atol=2e-6):
        assert_close(interpreted(function, "triton", *arguments), function("torch", *arguments), atol=atol, rtol=1e-6)

    return check


@pytest.mark.parametrize("kind", ["forbidding", "extreme"])
def test_every_result(assert_agrees, kind):
    inputs = start, transitions, end, emissions = random_inputs(3, MASK)
    start[2] = transitions[0, 2] = transitions[1, 1] = end[1] = emissions[0, 1, 0] = -INF
    if kind == "extreme":
        emissions += 1000 * torch.randint(-1, 2, emissions.shape)
        transitions += 1000 * torch.randint(-1, 2, transitions.shape)
    tags = viterbi("torch", [*inputs[:3], torch.where(emissions.isneginf(), -INF, -emissions)], MASK)
    assert_agrees(likelihood, inputs, tags)
    assert_agrees(partition, inputs, MASK)
    assert_agrees(viterbi, inputs, MASK)
    assert_agrees(entity_scores, inputs, tags)


@pytest.mark.parametrize("size", [1, 16, 70])
def test_one_tag_a_full_tile_and_several_tiles(assert_agrees, size):
    mask = MASK[:1]
    inputs = random_inputs(size, mask)
    inputs[3][0, 1, -1] += 10  # the best path goes through the last tile
    assert_agrees(likelihood, inputs, torch.tensor([[size - 1, 0, size // 2, IGNORE, IGNORE]]))
    assert_agrees(viterbi, inputs, mask)


def test_tensors_that_are_not_contiguous(assert_agrees):
    mask = MASK[:2].T.contiguous().T
    start, transitions, end, emissions = random_inputs(3, mask)
    assert_agrees(viterbi, [start, transitions.T, end, emissions.mT.contiguous().mT], mask)


def test_ties_go_to_the_lower_tag(interpreted):
    inputs = [torch.zeros(3), torch.zeros(3, 3), torch.zeros(3), torch.tensor([[[0.0, 1, 1], [1, 0, 1]]])]
    assert interpreted(viterbi, "triton", inputs, None).tolist() == [[1, 0]]


def test_a_path_that_is_far_behind_from_both_ends_and_still_counts(assert_agrees):
    # At -100,000, float32 would keep two decimals of each step.
    mask = torch.ones(1, 20, dtype=torch.bool)
    start, _, end, emissions = random_inputs(2, mask)
    emissions[0, 0, 1] -= 1e5
    emissions[0, -1, 0] -= 1e5
    assert_agrees(likelihood, [start, torch.eye(2).log(), end, emissions], mask.long(), atol=1e-5)


def test_a_position_with_the_lowest_float_for_every_tag_spoils_no_other(assert_agrees):
    inputs = random_inputs(3, MASK[:1])
    inputs[3][0, 1] = torch.finfo(torch.float32).min
    assert_agrees(partition, inputs, MASK[:1])


@pytest.mark.parametrize("value", [math.nan, INF])
def test_an_overflowed_emission_spoils_only_its_own_row(interpreted, value):
    inputs = random_inputs(3, MASK[:2])
    inputs[3][0, 1, 1] = value
    values, gradients = interpreted(likelihood, "triton", inputs, torch.where(MASK[:2], 0, IGNORE))
    assert values.isfinite().tolist() == gradients[3].isfinite().flatten(1).all(1).tolist() == [False, True]
    assert set(interpreted(viterbi, "triton", inputs, MASK[:2])[0, :3].tolist()) <= {0, 1, 2}


@pytest.mark.parametrize("tag", [2, 3, -1], ids=["forbidden", "too high", "negative"])
def test_impossible_tags(interpreted, tag):
    inputs, tags = random_inputs(3, torch.ones(1, 2, dtype=torch.bool)), torch.tensor([[0, tag]])
    inputs[1][0, 2] = -INF
    with pytest.raises(NerError, match="row 0, position 1"):
        interpreted(likelihood, "triton", inputs, tags)


def test_a_row_with_no_allowed_path(interpreted, assert_agrees):
    mask = MASK[1:]
    inputs = random_inputs(3, mask)
    inputs[1][:] = -INF
    assert_agrees(partition, inputs, mask)
    with pytest.raises(NerError, match="Row 0 has no allowed sequence"):
        interpreted(viterbi, "triton", inputs, mask)


@pytest.mark.parametrize(("size", "dtype"), [(triton_backend.MAX_TAGS + 1, torch.float32), (3, torch.float64)])
def test_what_the_kernels_do_not_take_goes_to_the_cpu(interpreted, size, dtype):
    inputs = [part.to(dtype) for part in random_inputs(size, MASK)]
    for function, last in [(likelihood, torch.where(MASK, 0, IGNORE)), (partition, MASK), (viterbi, MASK)]:
        assert_close(interpreted(without_kernels, function, "triton", inputs, last), function("torch", inputs, last))


def test_the_trial_launch(interpreted):
    interpreted(triton_backend.try_launch, torch.device("cpu"))
