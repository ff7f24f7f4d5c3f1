"""Every back end against the enumeration of all paths."""

import itertools
import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from hf_ner.modeling.chain import IGNORE, Chain
from hf_ner.modeling.errors import NerError

INF = math.inf
INSTALLED = ["torch", "numba", "pytorch-crf"]
# Full, padded, with holes, padded on the left, one step, empty.
MASK = torch.tensor([[1, 1, 1, 1], [1, 1, 1, 0], [1, 0, 1, 0], [0, 0, 1, 1], [0, 1, 0, 0], [0, 0, 0, 0]]).bool()


@pytest.fixture(autouse=True)
def plain_back_end(monkeypatch):
    """What a saved model runs where hf-ner is not installed."""
    installed = Chain.find_backend
    monkeypatch.setattr(Chain, "find_backend", lambda chain: Chain if chain.backend == "plain" else installed(chain))


@pytest.fixture(params=["plain", *INSTALLED])
def backend(request):
    return request.param


@pytest.fixture(params=["free", "bio", "sparse", "wide", "extreme", "extreme transitions"])
def case(request, backend):
    """A chain of three tags and emissions for MASK, with NaN wherever they must not be read."""
    torch.manual_seed(0)
    kind = request.param
    start, transitions, end, emissions = torch.randn(3), torch.randn(3, 3), torch.randn(3), torch.randn(6, 4, 3)
    if kind != "free":
        start[2] = transitions[0, 2] = -INF
    if kind == "sparse":
        end[1] = transitions[1, 0] = transitions[1, 1] = emissions[0, 1, 0] = emissions[2, 0, 1] = -INF
    if kind == "wide":
        emissions *= 40
    if kind == "extreme":
        emissions += 1000 * torch.randint(-1, 2, emissions.shape)
    if kind == "extreme transitions":
        transitions += 1000 * torch.randint(-1, 2, transitions.shape)
    emissions[~MASK] = math.nan
    start, transitions, end, emissions = (part.requires_grad_() for part in (start, transitions, end, emissions))
    return Chain(start, transitions, end, backend), emissions


def bio(backend):
    """O, B and I, with zero scores."""
    transitions = torch.zeros(3, 3)
    transitions[0, 2] = -INF
    return Chain(torch.tensor([0, 0, -INF]), transitions, torch.zeros(3), backend)


def enumerate_paths(chain, emissions, mask):
    """The allowed paths of one row (P, L), with IGNORE where masked, and their scores (P,) in float64."""
    positions = mask.nonzero()[:, 0]
    if not len(positions):
        return torch.full((1, len(mask)), IGNORE), torch.zeros(1, dtype=torch.float64)
    packed = torch.tensor(list(itertools.product(range(len(chain.start)), repeat=len(positions))))
    scores = chain.start.double()[packed[:, 0]] + chain.end.double()[packed[:, -1]]
    scores = scores + emissions.double()[positions, packed].sum(1)
    scores = scores + chain.transitions.double()[packed[:, :-1], packed[:, 1:]].sum(1)
    paths = torch.full((len(packed), len(mask)), IGNORE)
    paths[:, positions] = packed
    return paths[scores > -INF], scores[scores > -INF]


def enumerate_rows(chain, emissions):
    return [enumerate_paths(chain, row, mask) for row, mask in zip(emissions, MASK, strict=True)]


def assert_same_values_and_gradients(actual, expected, chain, emissions):
    assert_close(actual, expected.float(), atol=1e-5, rtol=1e-6)
    inputs = (emissions, chain.start, chain.transitions, chain.end)
    weights = torch.linspace(-1, 2, len(actual))
    gradients = [torch.autograd.grad((values * weights).sum(), inputs) for values in (actual, expected)]
    assert_close(*gradients, atol=2e-5, rtol=1e-5)


def test_log_partition(case):
    chain, emissions = case
    expected = torch.stack([scores.logsumexp(0) for _, scores in enumerate_rows(chain, emissions)])
    assert_same_values_and_gradients(chain.log_partition(emissions, MASK), expected, chain, emissions)


def test_log_likelihood(case):
    chain, emissions = case
    rows = enumerate_rows(chain, emissions)
    tags = torch.stack([paths[len(paths) // 2] for paths, _ in rows])
    expected = torch.stack([scores.log_softmax(0)[len(scores) // 2] for _, scores in rows])
    actual = chain.log_likelihood(emissions, tags)
    assert_same_values_and_gradients(actual, expected, chain, emissions)
    assert torch.equal(chain.log_likelihood(emissions, tags.masked_fill(~MASK, 77), MASK.long()), actual)


def test_marginals(case):
    chain, emissions = case
    rows = enumerate_rows(chain, emissions)
    expected = torch.stack(
        [(scores.softmax(0)[:, None, None] * (paths[..., None] == torch.arange(3))).sum(0) for paths, scores in rows]
    )
    assert_close(chain.marginals(emissions, MASK), expected.float(), atol=1e-5, rtol=0)


def test_max_marginals(case):
    chain, emissions = case
    expected = torch.zeros(6, 4, 3, dtype=torch.float64)
    for row, (paths, scores) in enumerate(enumerate_rows(chain, emissions)):
        through = torch.where(paths[..., None] == torch.arange(3), scores[:, None, None], -INF)
        expected[row, MASK[row]] = (through.max(0).values - scores.max())[MASK[row]]
    actual = chain.max_marginals(emissions, MASK)
    assert torch.equal(actual.argmax(2)[MASK], chain.viterbi(emissions, MASK)[MASK])
    assert not actual.amax(2).any()
    assert_close(actual, expected.float(), atol=2e-4, rtol=1e-6)

    possible = expected > -INF
    inputs, weights = (emissions, chain.start, chain.transitions, chain.end), torch.randn(int(possible.sum()))
    assert_close(*(torch.autograd.grad((values[possible] * weights).sum(), inputs) for values in (actual, expected)))


def test_viterbi(case):
    chain, emissions = case
    expected = torch.stack([paths[scores.argmax()] for paths, scores in enumerate_rows(chain, emissions)])
    assert torch.equal(chain.viterbi(emissions, MASK), expected)


@pytest.mark.parametrize("backend", INSTALLED)
@pytest.mark.parametrize("n", [1, 5, 27])
def test_nbest(case, n):
    chain, emissions = case
    tags, log_probabilities = chain.nbest(emissions, n, MASK)
    assert tags.shape == (6, n, 4)
    for row, (paths, scores) in enumerate(enumerate_rows(chain, emissions)):
        best = scores.argsort(descending=True)[:n]
        assert torch.equal(tags[row, : len(best)], paths[best])
        assert_close(log_probabilities[row, : len(best)], scores.log_softmax(0)[best].float(), atol=1e-5, rtol=1e-6)
        assert (tags[row, len(best) :] == IGNORE).all()
        assert log_probabilities[row, len(best) :].isneginf().all()


@pytest.mark.parametrize("source", ["viterbi", "random"])
def test_run_probabilities(case, source):
    chain, emissions = case
    tags = chain.viterbi(emissions, MASK) if source == "viterbi" else torch.randint(3, MASK.shape)
    tags = tags.masked_fill(~MASK, IGNORE)
    runs, barred, expected = [], [], []
    for row, (paths, scores) in enumerate(enumerate_rows(chain, emissions)):
        for (start, end), tag in itertools.product(itertools.combinations(range(5), 2), range(-1, 3)):
            if MASK[row, start:end].any():
                matches = (paths[:, start:end] == tags[row, start:end]).all(1)
                matches &= (paths[:, end:][:, MASK[row, end:]][:, :1] != tag).all(1)
                runs.append((row, start, end))
                barred.append(tag)
                expected.append(scores.softmax(0)[matches].sum())
    actual = chain.run_probabilities(emissions, tags, torch.tensor(runs), torch.tensor(barred), MASK)
    assert_close(actual, torch.stack(expected).float(), atol=1e-5, rtol=0)


def test_a_run_over_a_tag_that_does_not_exist_has_no_probability():
    runs, tags = torch.tensor([[0, 0, 1], [0, 0, 2], [0, 1, 3]]), torch.tensor([[0, IGNORE, 0]])
    scores = bio("torch").run_probabilities(torch.zeros(1, 3, 3), tags, runs, torch.full((3,), -1))
    assert scores.tolist() == pytest.approx([5 / 13, 0, 0])


def test_ignored_labels_are_skipped(backend):
    chain = Chain(torch.zeros(3), torch.zeros(3, 3), torch.zeros(3), backend)
    likelihood = chain.log_likelihood(torch.zeros(1, 4, 3), torch.tensor([[-100, 1, 2, -100]]))
    assert -likelihood.item() == pytest.approx(2 * math.log(3))


def test_a_hole_acts_as_the_packed_sequence(backend):
    torch.manual_seed(0)
    chain = Chain(torch.randn(3), torch.randn(3, 3), torch.randn(3), backend)
    emissions, tags = torch.randn(1, 3, 3), torch.tensor([[1, 0, 2]])
    holed = chain.log_likelihood(emissions, tags, torch.tensor([[1, 0, 1]]))
    assert_close(holed, chain.log_likelihood(emissions[:, ::2], tags[:, ::2]))


def test_viterbi_obeys_the_constraints_where_argmax_does_not(backend):
    assert bio(backend).viterbi(torch.tensor([[[5.0, 0, 0], [0, 4, 5]]])).tolist() == [[0, 1]]


def test_a_row_is_the_same_alone_and_beside_a_longer_one(backend):
    torch.manual_seed(0)
    chain, emissions = bio(backend), torch.randn(2, 30, 3)
    mask = torch.arange(30) < torch.tensor([[7], [30]])
    assert torch.equal(chain.viterbi(emissions, mask)[:1, :7], chain.viterbi(emissions[:1, :7]))
    assert_close(chain.marginals(emissions, mask)[:1, :7], chain.marginals(emissions[:1, :7]), atol=1e-7, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_emissions_near_200_under_autocast(backend, dtype):
    torch.manual_seed(0)
    emissions = (200 + torch.randn(2, 512, 3)).to(dtype).requires_grad_()
    chain = Chain(torch.randn(3), torch.randn(3, 3, requires_grad=True), torch.randn(3), backend)
    tags = torch.randint(3, (2, 512))
    with torch.autocast("cpu", dtype=dtype):
        actual = chain.log_likelihood(emissions, tags)
        gradients = torch.autograd.grad(actual.sum(), (emissions, chain.transitions))
    expected = replace(chain, backend="torch").log_likelihood(emissions.double(), tags)
    assert_close(actual, expected.float(), atol=1e-3, rtol=0)
    expected_gradients = torch.autograd.grad(expected.sum(), (emissions, chain.transitions))
    assert_close(gradients[0], expected_gradients[0], atol=1e-2, rtol=0)
    assert_close(gradients[1], expected_gradients[1], atol=1e-3, rtol=0)


def test_autocast_changes_no_result(backend):
    torch.manual_seed(0)
    chain = Chain(torch.randn(3), torch.randn(3, 3), torch.randn(3), backend)
    emissions = torch.randn(2, 9, 3).bfloat16()

    def results():
        tags = chain.viterbi(emissions)
        scores = chain.run_probabilities(emissions, tags, torch.tensor([[1, 2, 5]]), torch.tensor([0]))
        return tags, scores, chain.max_marginals(emissions), chain.marginals(emissions)

    with torch.autocast("cpu", dtype=torch.bfloat16):
        actual = results()
    assert_close(actual, results(), atol=0, rtol=0)


@pytest.mark.parametrize("backend", ["plain", "torch", "numba"])
def test_torch_compile_does_not_unroll_the_positions(backend):
    torch.manual_seed(0)
    transitions, sizes = torch.randn(3, 3, requires_grad=True), []

    def step(emissions):
        chain, emissions = Chain(torch.zeros(3), transitions, torch.zeros(3), backend), emissions.sin()
        loss = chain.log_likelihood(emissions, chain.viterbi(emissions)) + chain.log_partition(emissions)
        return loss.sum() + (chain.max_marginals(emissions) * chain.marginals(emissions)).sum()

    def count_nodes(graph, inputs):
        sizes.append(len(graph.graph.nodes))
        return graph

    torch.compiler.reset()
    emissions = torch.randn(2, 500, 3)
    losses = [function(emissions) for function in (torch.compile(step, backend=count_nodes), step)]
    assert_close(*[(loss, torch.autograd.grad(loss, transitions)) for loss in losses])
    assert 0 < sum(sizes) < 500


def test_float64_passes_a_numerical_gradient_check(backend):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [3, (3, 3), 3, (1, 3, 3)]]
    tags = torch.tensor([[2, 0, 1]])
    assert torch.autograd.gradcheck(lambda *parts: Chain(*parts[:3], backend).log_likelihood(parts[3], tags), inputs)


def test_a_path_that_underflows_at_both_ends_and_wins_in_between(backend):
    # Neither pass alone keeps tag 1, and no single step looks extreme to the tag that survives.
    chain = Chain(torch.zeros(2), torch.eye(2).log(), torch.zeros(2), backend)
    emissions = torch.zeros(1, 252, 2)
    emissions[0, :, 1] = torch.tensor([-1000] + [10] * 250 + [-1000])
    assert chain.log_partition(emissions).item() == pytest.approx(500)
    assert_close(chain.marginals(emissions)[0, :, 1], torch.ones(252))


def test_what_is_forbidden_has_probability_zero(backend):
    emissions = torch.zeros(1, 3, 3)
    emissions[0, 1, 1] = -INF
    marginals = bio(backend).marginals(emissions)
    assert marginals[0, 0, 2] == marginals[0, 1, 1] == 0


@pytest.mark.parametrize(("backend", "length"), [("plain", 10_000), ("torch", 20_000), ("numba", 300_000)])
def test_a_long_text_keeps_its_accuracy(backend, length):
    # Each block of 10 steps opens with a forced O, so it is independent of the others and can be checked alone.
    torch.manual_seed(0)
    blocks = 3 * torch.randn(length // 10, 10, 3) + 500
    blocks[:, 0, 1:] = -INF
    chain = replace(bio(backend), transitions=bio(backend).transitions + torch.randn(3, 3))
    chain = replace(chain, end=chain.transitions[:, 0])
    alone = replace(chain, backend="torch")
    tags = alone.viterbi(blocks.double())
    index = torch.arange(len(blocks))
    zero, barred = torch.zeros_like(index), torch.full_like(index, 2)
    expected = alone.run_probabilities(blocks.double(), tags, torch.stack([index, zero + 3, zero + 6], 1), barred)

    text, runs = blocks.view(1, length, 3), torch.stack([zero, 10 * index + 3, 10 * index + 6], 1)
    assert (chain.viterbi(text) != tags.view(1, length)).sum() == 0
    assert_close(chain.max_marginals(text).view_as(blocks), alone.max_marginals(blocks), atol=1e-4, rtol=0)
    assert_close(chain.run_probabilities(text, tags.view(1, length), runs, barred), expected.float(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("batch", "length"), [(0, 4), (2, 0), (0, 0)])
def test_empty_axes(backend, batch, length):
    chain = bio(backend)
    chain.transitions.requires_grad_()
    emissions, tags = torch.zeros(batch, length, 3), torch.zeros(batch, length, dtype=torch.long)
    likelihood = chain.log_likelihood(emissions, tags)
    likelihood.sum().backward()
    assert likelihood.tolist() == chain.log_partition(emissions).tolist() == [0] * batch
    assert torch.equal(chain.transitions.grad, torch.zeros(3, 3))
    assert chain.marginals(emissions).shape == chain.max_marginals(emissions).shape == emissions.shape
    assert_close(chain.viterbi(emissions), tags)


@pytest.mark.parametrize(("batch", "length"), [(0, 4), (2, 0), (0, 0)])
@pytest.mark.parametrize("backend", INSTALLED)
def test_searches_over_empty_axes(backend, batch, length):
    chain, emissions, tags = bio(backend), torch.zeros(batch, length, 3), torch.zeros(batch, length, dtype=torch.long)
    paths, log_probabilities = chain.nbest(emissions, 2)
    assert paths.shape == (batch, 2, length)
    assert log_probabilities.tolist() == [[0, -INF]] * batch
    assert chain.run_probabilities(emissions, tags, torch.zeros(0, 3), torch.zeros(0)).shape == (0,)


def test_a_row_with_no_allowed_path(backend):
    chain, emissions = bio(backend), torch.zeros(2, 2, 3)
    emissions[1] = torch.tensor([[0, -INF, -INF], [-INF, -INF, 0]])
    assert chain.log_partition(emissions).tolist() == pytest.approx([math.log(5), -INF])
    assert chain.marginals(emissions).sum((1, 2)).tolist() == pytest.approx([2, 0])
    assert chain.max_marginals(emissions)[1].isneginf().all()
    with pytest.raises(NerError, match="Row 1 has no allowed sequence"):
        chain.viterbi(emissions)
    with pytest.raises(NerError, match="break the constraints" if backend == "plain" else "row 1, position 1 may not"):
        chain.log_likelihood(emissions, torch.tensor([[0, 0], [0, 2]]))


@pytest.mark.parametrize("value", [math.nan, INF])
def test_an_overflowed_emission_spoils_its_own_row_without_an_error(backend, value):
    # A gradient scaler counts on seeing this and skipping the step.
    emissions = torch.zeros(2, 3, 3)
    emissions[0, 1, 1] = value
    likelihood = bio(backend).log_likelihood(emissions, torch.zeros(2, 3, dtype=torch.long))
    assert likelihood.isfinite().tolist() == [False, True]


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([IGNORE, 2, 0], "tag 2 in row 1, position 1 may not start"),
        ([0, IGNORE, 2], "tag 2 in row 1, position 2 may not follow the tag 0"),
        ([0, 1, IGNORE], "tag 1 in row 1, position 1 may not end"),
        ([1, 0, 0], "tag 1 in row 1, position 0 has an emission of -inf"),
        ([0, 3, 0], "tag 3 in row 1, position 1 does not exist"),
        ([0, -1, 0], "tag -1 in row 1, position 1 does not exist"),
    ],
)
@pytest.mark.parametrize("backend", INSTALLED)
def test_an_impossible_gold_path_is_explained(backend, tags, message):
    chain, emissions = replace(bio(backend), end=torch.tensor([0, -INF, 0])), torch.zeros(2, 3, 3)
    emissions[1, 0, 1] = -INF
    with pytest.raises(NerError, match=message):
        chain.log_likelihood(emissions, torch.tensor([[0, 0, 0], tags]))


ZEROS, TAGS = torch.zeros(1, 2, 3), torch.zeros(1, 2, dtype=torch.long)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda chain: replace(chain, end=torch.zeros(4)), r"must be \(K,\)"),
        (lambda chain: chain.viterbi(torch.zeros(1, 2, 4)), r"shape \(batch, length, 3\)"),
        (lambda chain: chain.viterbi(ZEROS.long()), "must be floats"),
        (lambda chain: chain.viterbi(ZEROS.to("meta")), "emissions are on meta"),
        (lambda chain: chain.viterbi(ZEROS, torch.ones(2, 1)), "mask must have shape"),
        (lambda chain: chain.log_likelihood(ZEROS, TAGS.float()), "Tags must be integers"),
        (lambda chain: chain.nbest(ZEROS, 0), "at least 1"),
        (lambda chain: chain.run_probabilities(ZEROS, TAGS, [[0, 0, 1]], [-1, -1]), r"\(N, 3\) and \(N,\)"),
        (lambda chain: chain.run_probabilities(ZEROS, TAGS, [[0, 0, 1]], [3]), "tags from 0 to 2"),
        (lambda chain: chain.run_probabilities(ZEROS, TAGS, [[0, 1, 3]], [-1]), r"run \[0, 1, 3\]"),
        (lambda chain: chain.run_probabilities(ZEROS, TAGS, [[0, 0, 1]], [-1], TAGS), "unmasked position"),
        (lambda chain: replace(chain, backend="fast").viterbi(ZEROS), "no CRF back end 'fast'.*torch"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(NerError, match=message):
        call(bio("torch"))
